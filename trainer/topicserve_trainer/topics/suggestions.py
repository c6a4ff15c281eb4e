"""Proposes keywords: words that many of a topic's documents hold, and few others do."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.io.arrays import Floats, Ints
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.data.keywords import stem_words

_KEPT = 50
# Smoothing: pseudo-documents for each word, split between the topics by their sizes.
_PRIOR_DOCUMENTS = 2
# A word's score is its recall times its precision to this power.
_PRECISION_POWER = 5

Suggestions = tuple[tuple[str, float], ...]


def suggest_keywords(dataset: Dataset, winners: Ints) -> list[Suggestions]:
    """For each topic, best first. `winners` is the heaviest topic of each training document.

    A suggestion's weight is the share of the topic's documents that hold it, less for a word
    that other topics' documents hold too.
    """
    words, language = dataset.topic_word_texts(), dataset.analyzer.tokenizer.rules.language
    words_of = dataset.vocabulary.words_of
    parts = list({part for word in words for part in words_of(word)})
    stem_of = dict(zip(parts, stem_words(parts, language), strict=True))

    def stems(terms: Iterable[str]) -> set[frozenset[str]]:
        return {frozenset(stem_of[part] for part in words_of(term)) for term in terms}

    def forms(keywords: Iterable[str]) -> set[frozenset[str]]:
        return stems(dataset.vocabulary.term(t) for k in keywords for t in dataset.keyword_terms[k])

    taken = forms(keyword for topic in dataset.topics for keyword in topic.keywords)

    def uncovered(scores: Floats, covered: set[frozenset[str]]) -> Iterator[tuple[str, float]]:
        """With "galaxy" covered, neither "galaxies" nor "dwarf galaxy" would find anything new."""
        for column in np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)].tolist():
            [own] = stems([words[column]])
            if own not in taken and not any(other <= own for other in covered):
                covered.add(own)
                yield words[column], float(f"{scores[column]:.4g}")

    return [
        tuple(islice(uncovered(scores, forms([*topic.keywords, *topic.banned_keywords])), _KEPT))
        for topic, scores in zip(dataset.topics, _scores(dataset, winners), strict=True)
    ]


def _scores(dataset: Dataset, winners: Ints) -> Floats:
    """[topics, topic words], from 0 to 1."""
    shape = len(dataset.topics), len(dataset.documents)
    members = csr_array((np.ones(len(winners), np.float32), (winners, dataset.training)), shape)
    hits = (members @ dataset.counts.sign()).toarray()
    sizes = members.sum(axis=1)[:, None]
    chance = sizes / (len(winners) + 1)
    precision = (hits + _PRIOR_DOCUMENTS * chance) / (hits.sum(axis=0) + _PRIOR_DOCUMENTS)
    beyond_chance = np.maximum(precision - chance, 0) / (1 - chance)
    scores: Floats = hits / np.maximum(sizes, 1) * beyond_chance**_PRECISION_POWER
    scores[:, ~dataset.public[dataset.topic_words]] = 0
    return scores
