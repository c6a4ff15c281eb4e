"""Say why ranked authors match a query."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.authors.ranking import Comparison, Ranked, mean_topics, works_of
from topicserve_core.io.arrays import Floats, Ints

_TOPICS = 3
_MIN_TOPIC_WEIGHT = 0.02
_TERMS = 8
_DOCUMENTS = 3


class Reasons(NamedTuple):
    """Each list is strongest first. Topics are (column, shared weight)."""

    topics: list[tuple[int, float]]
    terms: list[int]
    document_ids: list[str]


def explain(comparison: Comparison, ranked: Ranked) -> list[Reasons]:
    works = works_of(comparison.tables, ranked.authors)
    term_use = comparison.term_use(works) if ranked.term_use is None else ranked.term_use
    return list(
        map(
            Reasons,
            _shared_topics(comparison, works),
            _shared_terms(comparison, term_use),
            _closest_documents(comparison, works),
        )
    )


def _shared_topics(comparison: Comparison, works: csr_array) -> list[list[tuple[int, float]]]:
    theirs = mean_topics(comparison.tables, works)
    columns, weights = _strongest_by_row(np.minimum(theirs, comparison.topics), _TOPICS)
    return [
        [pair for pair in zip(*row, strict=True) if pair[1] >= _MIN_TOPIC_WEIGHT]
        for row in zip(columns.tolist(), weights.tolist(), strict=True)
    ]


def _shared_terms(comparison: Comparison, term_use: Floats) -> list[list[int]]:
    ids, weights = comparison.terms
    shown = weights * comparison.tables.describable[ids]
    columns, gains = _strongest_by_row(term_use * shown, _TERMS)
    counts = np.count_nonzero(gains, axis=1)
    return [row[:count] for row, count in zip(ids[columns].tolist(), counts.tolist(), strict=True)]


def _closest_documents(comparison: Comparison, works: csr_array) -> list[list[str]]:
    owners = np.repeat(np.arange(works.shape[0]), np.diff(works.indptr))
    documents = works.indices[np.lexsort((-comparison.similarities[works.indices], owners))]
    ids, starts = comparison.tables.document_ids, works.indptr.tolist()
    return [
        [ids[document] for document in documents[start:end][:_DOCUMENTS].tolist()]
        for start, end in pairwise(starts)
    ]


def _strongest_by_row(values: Floats, count: int) -> tuple[Ints, Floats]:
    columns = np.argsort(-values, axis=1)[:, :count]
    return columns, np.take_along_axis(values, columns, axis=1)
