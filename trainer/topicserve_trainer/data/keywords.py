"""Finds the terms that keywords stand for, however people write them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, islice, product

import Stemmer

from topicserve_core.analysis.analyzer import Analyzer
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
    keywords: Mapping[str, Sequence[str]], corpus_words: Sequence[str], language: str
) -> dict[str, list[tuple[str, ...]]]:
    """Each keyword, given as its words, to the ways that the corpus might write it.

    The keyword as it was typed is first. The others have other endings, or differ in hyphens.
    """
    if not keywords:
        return {}
    typed = list({word for words in keywords.values() for word in words})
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

    return {keyword: forms(words) for keyword, words in keywords.items()}


@dataclass(frozen=True)
class TopicTerms:
    """A topic's keywords and banned words as term ids."""

    # For each keyword that occurs, its forms; the one closest to what was typed is first.
    keywords: list[list[int]]
    banned: list[int]

    @property
    def forms(self) -> list[int]:
        return [term for forms in self.keywords for term in forms]


def match_keywords(
    topics: Sequence[Topic], terms: Mapping[str, Sequence[int]], analyzer: Analyzer, public: Mask
) -> tuple[list[TopicTerms], list[str]]:
    """Each topic's terms, and a warning for each keyword that no training document holds.

    `terms` and `public` are the dataset's. A new topic none of whose keywords occurs is an error.
    """
    vocabulary = analyzer.vocabulary

    def as_term(keyword: str) -> int:
        return vocabulary.find(analyzer.tokenizer.words(keyword))

    def hint(keyword: str) -> str:
        is_phrase = len(analyzer.tokenizer.words(keyword)) > 1
        known = compress(vocabulary.terms if is_phrase else vocabulary.words, public)
        return did_you_mean(near_matches(keyword, list(known)))

    # A form that one topic spells out is not another's: "windows" can differ from "window".
    spelt_out = {as_term(keyword) for topic in topics for keyword in topic.keywords}
    matched, warnings, unusable = [], [], []
    for topic in topics:
        name = quoted(topic.name or topic.label or "")
        own = set(map(as_term, topic.keywords))
        banned = [t for word in topic.banned_keywords for t in terms[word] if t not in own]
        keywords, taken = [], set(banned)
        for keyword in topic.keywords:
            forms = [t for t in terms[keyword] if t in own or t not in spelt_out] or terms[keyword]
            if forms := [term for term in forms if term not in taken]:
                keywords.append(forms)
                taken.update(forms)
        matched.append(TopicTerms(keywords, banned))
        if topic.keywords and not keywords and not topic.id:
            hints = "".join(hint(keyword) for keyword in topic.keywords[:3] if not terms[keyword])
            listed = ", ".join(map(quoted, topic.keywords[:10]))
            unusable.append(f"No training document holds any keyword of {name} ({listed}).{hints}")
            continue
        for kind, words in (("keyword", topic.keywords), ("banned word", topic.banned_keywords)):
            warnings += [
                f"No training document holds the {kind} {quoted(word)} of {name}.{hint(word)}"
                for word in words
                if not terms[word]
            ]
    if unusable:
        advice = "Give each topic a word that its documents use."
        raise InvalidInput(" ".join([*unusable[:5], advice]), field="keywords")
    return matched, warnings


def keyword_document(keyword: str) -> StoredDocument:
    """What a fine-tune stores for a keyword that no document holds, so that it becomes a term."""
    return StoredDocument(f"keyword-{text_digest(keyword).hex()}", keyword, correction=True)
