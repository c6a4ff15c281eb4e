"""Finds the terms that keywords stand for, however people write them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, islice, product

import Stemmer

from topicserve_core.analysis.analyzer import Analyzer
from topicserve_core.analysis.tokenizer import Tokenizer
from topicserve_core.analysis.vocabulary import UNKNOWN
from topicserve_core.corpus.document import text_digest
from topicserve_core.errors import InvalidInput, did_you_mean, near_matches, quoted
from topicserve_core.io.arrays import Mask
from topicserve_core.manifest import Topic
from topicserve_core.store.segments import StoredDocument

_FORMS_PER_KEYWORD = 64


def stem_words(words: Sequence[str], language: str) -> list[str]:
    try:
        stems: list[str] = Stemmer.Stemmer(language, 0).stemWords(words)
    except KeyError:  # Snowball has no stemmer for the language.
        return list(words)
    return stems


def keyword_forms(
    keywords: Iterable[str], corpus_words: Sequence[str], tokenizer: Tokenizer
) -> dict[str, list[tuple[str, ...]]]:
    """Each keyword to the ways that the corpus might write it, each as its words.

    The keyword as it was typed is first. The others have other endings, or differ in hyphens.
    """
    if not (words_of := {keyword: tokenizer.words(keyword) for keyword in keywords}):
        return {}
    typed, language = list(set().union(*words_of.values())), tokenizer.rules.language
    stem_of = dict(zip(typed, stem_words(typed, language), strict=True))
    wanted, relatives = set(stem_of.values()), defaultdict(list)
    for word, stem in zip(corpus_words, stem_words(corpus_words, language), strict=True):
        if stem in wanted:
            relatives[stem].append(word)

    def forms(words: Sequence[str]) -> list[tuple[str, ...]]:
        # The nearest in length come first, in case there are too many.
        choices = [
            sorted(relatives[stem_of[word]], key=lambda other: abs(len(other) - len(word)))
            for word in words
            if word != "-"
        ]
        found = [tuple(words)]
        for form in islice(product(*choices), _FORMS_PER_KEYWORD):
            found += [form, tuple(" - ".join(form).split())]
        return [form for form in dict.fromkeys(found) if form]

    return {keyword: forms(words) for keyword, words in words_of.items()}


def keyword_terms(keywords: Iterable[str], analyzer: Analyzer) -> dict[str, list[int]]:
    """Each keyword to the term ids of its forms that occur."""
    vocabulary = analyzer.vocabulary
    return {
        keyword: [term for term in map(vocabulary.find, forms) if term != UNKNOWN]
        for keyword, forms in keyword_forms(keywords, vocabulary.words, analyzer.tokenizer).items()
    }


@dataclass(frozen=True)
class TopicTerms:
    """A topic's keywords and banned words as term ids."""

    # For each keyword that occurs, its forms; the one closest to what was typed is first.
    keywords: list[list[int]]
    banned: list[int]

    @property
    def forms(self) -> list[int]:
        return [term for forms in self.keywords for term in forms]


def topic_terms(
    topics: Sequence[Topic], terms: Mapping[str, Sequence[int]], analyzer: Analyzer
) -> list[TopicTerms]:
    """`terms` comes from `keyword_terms`."""
    # A form that one topic spells out is not another's: "windows" can differ from "window".
    spelt_out = {analyzer.find(keyword) for topic in topics for keyword in topic.keywords}
    matched = []
    for topic in topics:
        own = set(map(analyzer.find, topic.keywords))
        banned = [t for word in topic.banned_keywords for t in terms[word] if t not in own]
        keywords, taken = [], set(banned)
        for keyword in topic.keywords:
            forms = [t for t in terms[keyword] if t in own or t not in spelt_out] or terms[keyword]
            if forms := [term for term in forms if term not in taken]:
                keywords.append(forms)
                taken.update(forms)
        matched.append(TopicTerms(keywords, banned))
    return matched


def check_keywords(
    topics: Sequence[Topic], terms: Mapping[str, Sequence[int]], analyzer: Analyzer, public: Mask
) -> list[str]:
    """A warning for each keyword that no document holds. A new topic with only those is an error.

    Only `public` terms are suggested in their place.
    """
    vocabulary = analyzer.vocabulary

    def hint(keyword: str) -> str:
        is_phrase = len(analyzer.tokenizer.words(keyword)) > 1
        known = compress(vocabulary.terms if is_phrase else vocabulary.words, public)
        return did_you_mean(near_matches(keyword, list(known)))

    warnings, unusable = [], []
    for topic, found in zip(topics, topic_terms(topics, terms, analyzer), strict=True):
        name = quoted(topic.name or topic.label or "")
        if topic.keywords and not found.keywords and not topic.id:
            hints = "".join(hint(keyword) for keyword in topic.keywords[:3] if not terms[keyword])
            listed = ", ".join(map(quoted, topic.keywords[:10]))
            unusable.append(f"No training document holds any keyword of {name} ({listed}).{hints}")
        for kind, words in (("keyword", topic.keywords), ("banned word", topic.banned_keywords)):
            warnings += [
                f"No training document holds the {kind} {quoted(word)} of {name}.{hint(word)}"
                for word in words
                if not terms[word]
            ]
    if unusable:
        advice = "Give each topic a word that its documents use."
        raise InvalidInput(" ".join([*unusable[:5], advice]), field="keywords")
    return warnings


def keyword_document(keyword: str) -> StoredDocument:
    """What a fine-tune stores for a keyword that no document holds, so that it becomes a term."""
    return StoredDocument(f"keyword-{text_digest(keyword).hex()}", keyword, correction=True)
