"""The author similarity matrix (FANToM, figure 9)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from sklearn.feature_extraction import DictVectorizer
from sklearn.metrics.pairwise import cosine_similarity

from topicserve_core.authors.directory import Author
from topicserve_core.authors.queries import author_interests
from topicserve_core.engine import Engine
from topicserve_trainer.report.topics import TopicCard

_AUTHORS = 30
# So that each shown topic has a block of authors, however many topics there are.
_TOPICS = 10
_COMPARED_WORDS = 2_000


@dataclass(frozen=True)
class AuthorMatrix:
    """Authors of one topic are adjacent. Both matrices hold cosines."""

    authors: list[Author]
    # The id of each author's main topic.
    topics: list[int]
    by_topics: list[list[float]]
    by_words: list[list[float]]


def author_matrix(engine: Engine, cards: Sequence[TopicCard]) -> AuthorMatrix | None:
    """Of the largest topics' top authors. None if there are not two."""
    ranks = zip_longest(*[card.authors for card in cards if card.authors][:_TOPICS])
    ids = list(dict.fromkeys(author.id for rank in ranks for author in rank if author))
    if len(ids) < 2:
        return None
    place = {card.topic.id: (card.group, number) for number, card in enumerate(cards)}
    profiles = author_interests(engine, ids[:_AUTHORS], _COMPARED_WORDS)
    profiles.sort(key=lambda profile: place[profile.topics[0][0].id])
    return AuthorMatrix(
        authors=[profile.author for profile in profiles],
        topics=[profile.topics[0][0].id for profile in profiles],
        by_topics=_cosines({t.name: weight for t, weight in p.topics} for p in profiles),
        by_words=_cosines({"": 0.0, **dict(p.words)} for p in profiles),
    )


def _cosines(vectors: Iterable[dict[str, float]]) -> list[list[float]]:
    matrix = DictVectorizer(sparse=False).fit_transform(vectors)
    cosines: list[list[float]] = cosine_similarity(matrix).round(3).tolist()
    return cosines
