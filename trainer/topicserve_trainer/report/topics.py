"""Each topic's top authors and most typical documents."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from topicserve_core.authors.directory import Author
from topicserve_core.authors.queries import similar_authors
from topicserve_core.engine import Engine
from topicserve_core.inference.scoring import topic_classes
from topicserve_core.manifest import Topic
from topicserve_trainer.report.sample import Sample

_AUTHORS = 5
_DOCUMENTS = 3
_EXCERPT_LENGTH = 220
# Someone with less of their work in a topic only ranks there because nobody else does.
_MIN_AUTHOR_WEIGHT = 0.05


@dataclass(frozen=True)
class Exemplar:
    id: str
    weight: float
    # Empty unless text was asked for, so that no template can show it by mistake.
    excerpt: str


@dataclass(frozen=True)
class TopicCard:
    topic: Topic
    # Its position in the manifest's topics.
    column: int
    # The same for all topics of one label, and from 0 up in the order of the cards.
    group: int
    authors: list[Author]
    documents: list[Exemplar]


def topic_cards(engine: Engine, sample: Sample | None, *, include_text: bool) -> list[TopicCard]:
    """The largest topic is first."""
    winners = sample.weights.argmax(axis=1) if sample else np.empty(0)
    topics, cards = engine.info.topics, []
    groups = topic_classes(topics).tolist()
    numbers: dict[int, int] = {}
    for column, topic in sorted(enumerate(topics), key=lambda item: -item[1].share):
        documents = []
        if sample and (rows := np.flatnonzero(winners == column).tolist()):
            documents = list(islice(_typical(sample, column, rows, include_text), _DOCUMENTS))
        group = numbers.setdefault(groups[column], len(numbers))
        cards.append(TopicCard(topic, column, group, _top_authors(engine, topic), documents))
    return cards


def _top_authors(engine: Engine, topic: Topic) -> list[Author]:
    if not engine.info.author_count:
        return []
    return [
        match.author
        for match in similar_authors(engine, topic=topic.name, top_k=_AUTHORS).matches
        if any(t.id == topic.id and w >= _MIN_AUTHOR_WEIGHT for t, w in match.shared_topics)
    ]


def _typical(
    sample: Sample, column: int, rows: list[int], include_text: bool
) -> Iterator[Exemplar]:
    """Best first. Many weights are nearly 1, so closeness to the topic's mean document decides."""
    terms, weights = sample.terms[rows], sample.weights[rows, column]
    closeness = terms @ (weights @ terms)
    seen = set()
    for place in np.argsort(-weights * closeness, kind="stable").tolist():
        document = sample.documents[rows[place]]
        text = " ".join(document.text.split())
        if (key := text or document.id) not in seen:
            seen.add(key)
            excerpt = text[:_EXCERPT_LENGTH] + "…" * (len(text) > _EXCERPT_LENGTH)
            yield Exemplar(document.id, float(weights[place]), excerpt if include_text else "")
