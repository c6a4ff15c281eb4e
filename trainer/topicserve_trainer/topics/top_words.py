"""Gives trained topics their words and names."""

import re
from collections.abc import Sequence, Set

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.io.arrays import Floats
from topicserve_core.manifest import Topic
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.topics.suggestions import suggest_keywords

_KEPT_WORDS = 50
_NAMING_WORDS = 3
# Words rank by log p(word | topic) - emphasis * log p(word), as in LDAvis (Sievert and Shirley,
# 2014). Probability alone gives the corpus's filler words, and lift alone gives rare junk.
_WORD_EMPHASIS = 0.5
# The weights of the log of a word's context variety, and of its NPMI with the topic's best words.
_VARIETY_WEIGHT, _COHESION_WEIGHT = 2.0, 3.0
_MIN_VARIETY = 0.3
_BEST_WORDS = 10
_COUNTED_DOCUMENTS = 12_000


def describe_topics(dataset: Dataset, word_log_probs: Floats, weights: Floats) -> list[Topic]:
    """word_log_probs: [topics, topic words]; weights: [training documents, topics]"""
    words, word_ids = dataset.topic_word_texts(), dataset.vocabulary.word_ids
    variety = np.log(np.maximum(dataset.corpus.variety, _MIN_VARIETY)).tolist()
    shares, suggestions = weights.mean(axis=0), suggest_keywords(dataset, weights.argmax(axis=1))
    relevance = word_log_probs - _WORD_EMPHASIS * np.log(shares @ np.exp(word_log_probs) + 1e-12)
    parts = map(dataset.vocabulary.words_of, words)
    relevance += [_VARIETY_WEIGHT * min(variety[word_ids[p]] for p in own) for own in parts]
    counted = dataset.training[:: len(dataset.training) // _COUNTED_DOCUMENTS + 1]
    holders = dataset.counts[counted].sign().T.tocsr()

    described = []
    for number, topic in enumerate(dataset.topics):
        banned = [term for word in topic.banned_keywords for term in dataset.keyword_terms[word]]
        order = np.argsort(-relevance[number], kind="stable")
        shown = dataset.public[dataset.topic_words] & ~np.isin(dataset.topic_words, banned)
        order = order[shown[order]][:_KEPT_WORDS]
        scores = relevance[number, order] + _COHESION_WEIGHT * _cohesion(holders[order])
        order = order[np.argsort(-scores, kind="stable")]
        found = {
            "share": float(shares[number]),
            "words": tuple(
                (words[i], float(f"{np.exp(word_log_probs[number, i]):.4g}")) for i in order
            ),
            "suggestions": suggestions[number],
        }
        described.append(topic.model_copy(update=found))
    return described


def _cohesion(holders: csr_array) -> Floats:
    """Each word's mean NPMI with the first few. holders: [words, documents], 1 or 0."""
    total = holders.shape[1] + 1
    alone = (holders.sum(axis=1) + 0.1) / total
    together = ((holders @ holders[:_BEST_WORDS].T).toarray() + 0.1) / total
    npmi = np.log(together / np.outer(alone, alone[:_BEST_WORDS])) / -np.log(together)
    others = np.eye(npmi.shape[0], npmi.shape[1]) == 0
    cohesion: Floats = (npmi * others).sum(axis=1) / np.maximum(others.sum(axis=1), 1)
    return cohesion


def name_topics(topics: Sequence[Topic]) -> list[Topic]:
    """A label's only topic is named after it, and others after their words. Names are unique."""
    taken = {topic.name for topic in topics if topic.id and topic.name}
    labels = [topic.label for topic in topics]
    named = []
    for topic in topics:
        if not (topic.id and topic.name):
            base = ", ".join(_distinct([word for word, _ in topic.words])[:_NAMING_WORDS])
            if topic.label is not None:
                base = topic.label if labels.count(topic.label) == 1 else f"{topic.label}: {base}"
            base = topic.name or base or "Topic"
            candidates = (base, *(f"{base} ({n})" for n in range(2, len(topics) + 2)))
            taken.add(name := next(name for name in candidates if name not in taken))
            topic = topic.model_copy(update={"name": name})
        named.append(topic)
    return named


def without_erased_names(topics: Sequence[Topic], erased: Set[str]) -> list[Topic]:
    """A topic that was named after an erased term loses its name, to be named again."""

    def is_affected(topic: Topic) -> bool:
        words = re.sub(r" \(\d+\)$", "", topic.name.removeprefix(f"{topic.label}: "))
        return topic.name != topic.label and not erased.isdisjoint(words.split(", "))

    return [t.model_copy(update={"name": ""}) if is_affected(t) else t for t in topics]


def _distinct(words: list[str]) -> list[str]:
    """Without those that start like an earlier one, as "galaxies" does after "galaxy"."""
    kept: list[str] = []
    for word in words:
        if not any(word.startswith(k[:5]) or k.startswith(word[:5]) for k in kept):
            kept.append(word)
    return kept
