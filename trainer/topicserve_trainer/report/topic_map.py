"""Topics, words and authors on one plane (FANToM, figure 6)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial import KDTree
from sklearn.manifold import TSNE
from sklearn.preprocessing import minmax_scale, normalize

from topicserve_core.authors.queries import author_interests
from topicserve_core.engine import Engine
from topicserve_core.io.arrays import Floats
from topicserve_trainer.fantom.space import SharedSpace
from topicserve_trainer.report.topics import TopicCard

# The number of points in all, and the range for one topic.
_WORDS, _WORDS_EACH = 280, (2, 14)
_AUTHORS, _AUTHORS_EACH = 80, (1, 5)
_DESCRIBING_WORDS = 20
_JITTER = 1e-3
# The gap between neighbours, as a share of what an even spread over the whole map would give.
_GAP = 0.75
# A name is wider than it is tall, so the page stretches this upright plane sideways.
_PLANE = (1.0, 1.4)
_SPREADING_ROUNDS = 200


class Point(NamedTuple):
    kind: Literal["topic", "word", "author"]
    name: str
    # The id of the topic that it was chosen for.
    topic: int
    author_id: str = ""


@dataclass(frozen=True)
class TopicMap:
    # In the order in which their names should get room.
    points: list[Point]
    positions: list[list[float]]
    # Whether they are placed by embeddings that the model learned, or by the encoder's answers.
    embedded: bool


def topic_map(engine: Engine, cards: Sequence[TopicCard], space: SharedSpace | None) -> TopicMap:
    points = _choose_points(cards)
    if space:
        points, vectors = _embeddings(space, cards, points)
    else:
        vectors = _logit_shifts(engine, cards, points)
    return TopicMap(points, _spread(_project(vectors)).round(4).tolist(), embedded=bool(space))


def _choose_points(cards: Sequence[TopicCard]) -> list[Point]:
    """A word or author of several topics appears once, for the one that ranks it highest."""
    word_count = np.clip(_WORDS // len(cards), *_WORDS_EACH)
    author_count = np.clip(_AUTHORS // len(cards), *_AUTHORS_EACH)
    lists: list[Sequence[Point | None]] = []
    for card in cards:
        topic = card.topic
        words = [Point("word", word, topic.id) for word, _ in topic.words[:word_count]]
        authors = [Point("author", a.name, topic.id, a.id) for a in card.authors[:author_count]]
        lists += [[Point("topic", topic.name, topic.id), *words], [None, *authors]]
    chosen: dict[tuple[str, str], Point] = {}
    for rank in zip_longest(*lists):
        for point in filter(None, rank):
            chosen.setdefault((point.kind, point.name), point)
    return list(chosen.values())


def _embeddings(
    space: SharedSpace, cards: Sequence[TopicCard], points: Sequence[Point]
) -> tuple[list[Point], Floats]:
    """The points that have an embedding. An author needs several documents to get one."""
    vectors = {
        "topic": {card.topic.name: space.topic_vectors[card.column] for card in cards},
        "word": dict(zip(space.words, space.word_vectors, strict=True)),
        "author": dict(zip(space.author_ids, space.author_vectors, strict=True)),
    }
    known = [p for p in points if (p.author_id or p.name) in vectors[p.kind]]
    return known, np.array([vectors[p.kind][p.author_id or p.name] for p in known])


def _logit_shifts(engine: Engine, cards: Sequence[TopicCard], points: Sequence[Point]) -> Floats:
    """How a word alone, or a topic's or an author's words, move the encoder's logits."""
    words = {("topic", card.topic.name): card.topic.words for card in cards}
    if authors := [point for point in points if point.kind == "author"]:
        profiles = author_interests(engine, [a.author_id for a in authors], _DESCRIBING_WORDS)
        words |= {("author", p.author.name): tuple(p.words) for p in profiles}
    texts = [
        " ".join(word for word, _ in words[point.kind, point.name][:_DESCRIBING_WORDS])
        if point.kind != "word"
        else point.name
        for point in points
    ]
    logits = engine.score([*texts, ""]).logits
    shifts = logits[:-1] - logits[-1]
    centred: Floats = shifts - shifts.mean(axis=1, keepdims=True)
    return centred


def _project(vectors: Floats) -> Floats:
    """t-SNE of their directions. Equal vectors would land on one spot, so each is nudged."""
    noise = np.random.default_rng(0).normal(0, _JITTER, (len(vectors), vectors.shape[1] + 1))
    directions = np.pad(normalize(vectors), ((0, 0), (0, 1))) + noise
    perplexity = min(30, len(vectors) / 3)
    positions: Floats = TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(
        directions
    )
    return positions.astype(np.float64)


def _spread(positions: Floats) -> Floats:
    """Push close points apart. t-SNE packs a distinct topic into a spot with no room for names."""
    spread: Floats = minmax_scale(positions) * _PLANE
    gap = _GAP * np.sqrt(np.prod(_PLANE) / len(spread))
    for _ in range(_SPREADING_ROUNDS):
        first, second = KDTree(spread).query_pairs(gap, output_type="ndarray").T
        apart = spread[first] - spread[second]
        pushes = 0.1 * apart * (gap / (np.linalg.norm(apart, axis=1, keepdims=True) + 1e-9) - 1)
        np.add.at(spread, first, pushes)
        np.subtract.at(spread, second, pushes)
    return spread
