"""Measure how well a model finds the authors of documents that it has not seen.

Each document's text is a query, and it is scored by the best rank among its true authors.
"""

import math
from collections.abc import Collection, Iterable
from itertools import islice

from topicserve_core.authors.names import author_id
from topicserve_core.authors.queries import Filters, similar_authors
from topicserve_core.corpus import Document
from topicserve_core.engine import Engine
from topicserve_core.errors import InvalidInput
from topicserve_core.record import Record

MIN_DOCUMENTS = 5
QUERIES = 2000
# An author ranked lower counts as not found, which costs the mean less than 1 / DEPTH.
DEPTH = 100


class AuthorRanking(Record):
    """`queries` documents were each set against the `authors` with `min_documents` or more."""

    mean_reciprocal_rank: float
    top_10_rate: float
    queries: int
    authors: int
    min_documents: int


def measure_author_ranking(engine: Engine, documents: Collection[Document]) -> AuthorRanking | None:
    """Score a model, or return None if it knows none of these documents' authors.

    Authors need MIN_DOCUMENTS to be ranked; if none of the documents has one, all are ranked.
    """
    if not engine.info.author_count:
        return None
    directory = engine.authors.directory
    for min_documents in (MIN_DOCUMENTS, 1):
        ids = {directory.author(n).id for n in range(directory.count_with(min_documents))}
        if queries := select_queries(documents, ids):
            rankings = (_rank(engine, query.text, min_documents) for query in queries)
            return score_rankings(queries, rankings, len(ids), min_documents)
    return None


def select_queries(documents: Iterable[Document], author_ids: Collection[str]) -> list[Document]:
    """The first QUERIES documents that one of these authors wrote."""
    eligible = (d for d in documents if any(author_id(name) in author_ids for name in d.authors))
    return list(islice(eligible, QUERIES))


def score_rankings(
    queries: Collection[Document],
    rankings: Iterable[Iterable[str]],
    authors: int,
    min_documents: int = MIN_DOCUMENTS,
) -> AuthorRanking:
    """rankings: for each query, author ids, best first."""
    ranks = [_best_rank(query, ranking) for query, ranking in zip(queries, rankings, strict=True)]
    return AuthorRanking(
        mean_reciprocal_rank=sum(1 / rank for rank in ranks) / len(queries),
        top_10_rate=sum(rank <= 10 for rank in ranks) / len(queries),
        queries=len(queries),
        authors=authors,
        min_documents=min_documents,
    )


def _best_rank(query: Document, ranking: Iterable[str]) -> float:
    true_ids = set(map(author_id, query.authors))
    return next((rank for rank, id in enumerate(ranking, 1) if id in true_ids), math.inf)


def _rank(engine: Engine, text: str, min_documents: int) -> list[str]:
    filters = Filters(min_documents=min_documents)
    try:
        found = similar_authors(engine, texts=[text], top_k=DEPTH, filters=filters)
    except InvalidInput:  # The model knows none of its words, which is a miss.
        return []
    return [match.author.id for match in found.matches]
