"""Gives trained topics their words and names."""

from collections.abc import Sequence

import numpy as np

from topicserve_core.arrays import Floats
from topicserve_core.manifest import Topic
from topicserve_trainer.dataset import Dataset
from topicserve_trainer.suggestions import suggest_keywords

_KEPT_WORDS = 50
_NAMING_WORDS = 3
# Words rank by log p(word | topic) - emphasis * log p(word), as in LDAvis (Sievert and Shirley,
# 2014). Probability alone gives the corpus's filler words, and lift alone gives rare junk.
_WORD_EMPHASIS = 0.6


def describe_topics(dataset: Dataset, word_log_probs: Floats, weights: Floats) -> list[Topic]:
    """word_log_probs: [topics, topic words]; weights: [training documents, topics]"""
    words = dataset.topic_word_texts()
    totals = dataset.counts[dataset.training].sum(axis=0) + 1
    background = np.log(totals / totals.sum())

    def as_terms(keywords: Sequence[str]) -> set[str]:
        return {dataset.vocabulary.term(t) for k in keywords for t in dataset.keyword_terms[k]}

    def best(log_probs: Floats, skip: set[str]) -> tuple[tuple[str, float], ...]:
        order = np.argsort(_WORD_EMPHASIS * background - log_probs)[: _KEPT_WORDS + len(skip)]
        found = [(words[i], float(f"{np.exp(log_probs[i]):.4g}")) for i in order]
        return tuple(item for item in found if item[0] not in skip)[:_KEPT_WORDS]

    shares, suggestions = weights.mean(axis=0), suggest_keywords(dataset, weights.argmax(axis=1))
    described = []
    for number, topic in enumerate(dataset.topics):
        found = {
            "share": float(shares[number]),
            "words": best(word_log_probs[number], as_terms(topic.banned_keywords)),
            "suggestions": suggestions[number],
        }
        described.append(topic.model_copy(update=found))
    return described


def name_topics(topics: Sequence[Topic]) -> list[Topic]:
    """A label's only topic is named after it, and others after their words. Names are unique."""
    taken = {topic.name for topic in topics if topic.id}
    labels = [topic.label for topic in topics]
    named = []
    for topic in topics:
        if not topic.id:
            base = ", ".join(_distinct([word for word, _ in topic.words])[:_NAMING_WORDS])
            if topic.label is not None:
                base = topic.label if labels.count(topic.label) == 1 else f"{topic.label}: {base}"
            base = topic.name or base
            candidates = (base, *(f"{base} ({n})" for n in range(2, len(topics) + 2)))
            taken.add(name := next(name for name in candidates if name not in taken))
            topic = topic.model_copy(update={"name": name})
        named.append(topic)
    return named


def _distinct(words: list[str]) -> list[str]:
    """Without those that start like an earlier one, as "galaxies" does after "galaxy"."""
    kept: list[str] = []
    for word in words:
        if not any(word.startswith(k[:5]) or k.startswith(word[:5]) for k in kept):
            kept.append(word)
    return kept
