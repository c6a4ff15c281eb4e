"""Score authors against a query. docs/authors.md explains the design.

The constants were fitted on a held-out tenth of the arXiv training corpus. A score is a product,
so they do not depend on how large similarities run in a corpus.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.authors import style_features
from topicserve_core.authors.index import Writing
from topicserve_core.authors.layout import AuthorTables
from topicserve_core.authors.vectors import Terms, largest, matrix_over
from topicserve_core.io.arrays import Floats, Ints, Mask

_QUERY_TERMS = 512
_NEIGHBOURS = 200
_SHORTLIST = 200
_NEIGHBOUR_DISCOUNT = 3.0
_TERM_POWER = 0.65
_COUNT_PRIOR_DOCUMENTS = 2.0
_PRIOR_DOCUMENTS = 5.0
_FULL_CREDIT_AUTHORS = 20
_WORDING_SCALE = 3.0
_BREADTH_FLOOR = 1e-3
_TOPIC_FLOOR = 0.05
# Keeps a score above zero, so that topics still order the authors who share no word.
_TINY = 1e-6
_WEIGHTS = {
    "closeness": 0.42,
    "breadth": 0.27,
    "wording": 0.63,
    "style": 0.22,
    "topics": 0.16,
    "volume": -0.16,
    "count_prior": 0.4,
}


class Ranked(NamedTuple):
    """Author numbers, best first, and their scores."""

    authors: Ints
    scores: Floats
    # Their rows of Comparison.term_use, if ranking already worked them out.
    term_use: Floats | None = None


class Comparison:
    """One query's similarity to every document."""

    def __init__(self, tables: AuthorTables, writing: Writing) -> None:
        self.tables = tables
        self.topics = writing.topics.astype(np.float32)
        self.style, self.wording = writing.style, writing.wording
        terms = writing.terms.strongest(_QUERY_TERMS)
        self.postings: csr_array = tables.postings[terms.ids]  # [query terms, documents]
        self.terms = Terms(terms.ids, self._distinctive(terms.weights))
        self.similarities: Floats = self.terms.weights @ self.postings  # [documents]

    @cached_property
    def topic_overlaps(self) -> Floats:
        """[documents]"""
        return self.tables.document_topics @ self.topics

    def term_use(self, works: csr_array) -> Floats:
        """[authors, query terms]: the root of each term's total weight in an author's documents.

        The root favours using many of the query's terms over using a few of them often.
        """
        use: Floats = np.sqrt((self.postings @ works.T).toarray().T)
        return use

    def _distinctive(self, weights: Floats) -> Floats:
        """Discount the terms that the closest documents all have: they mark only the field."""
        similarities = weights @ self.postings
        neighbours = np.zeros(len(similarities), bool)
        neighbours[largest(similarities, _NEIGHBOURS)] = True
        (hits,) = neighbours.take(self.postings.indices).nonzero()
        shares = np.diff(hits.searchsorted(self.postings.indptr)) / _NEIGHBOURS
        kept: Floats = weights**_TERM_POWER / (1 + _NEIGHBOUR_DISCOUNT * shares)
        kept /= np.linalg.norm(kept) or 1
        return kept.astype(np.float32)


def by_documents(comparison: Comparison, allowed: Mask, top_k: int) -> Ranked:
    """Scan all authors by their closest documents, then rescore the best by their vocabulary.

    allowed: a mask over a prefix of the authors
    """
    tables = comparison.tables
    counts = tables.document_counts[: len(allowed)].astype(np.float32)
    # The fourth power lets one very close document outweigh many that are vaguely related.
    close = _sum_over_documents(tables, np.square(np.square(comparison.similarities)), len(allowed))
    count_prior = counts / (counts + _COUNT_PRIOR_DOCUMENTS)
    shortlist = _best(close * np.square(count_prior), allowed, top_k + _SHORTLIST).authors

    works = tables.credit[shortlist]
    # Each co-author gets full credit, unless the document has very many authors.
    np.minimum(works.data * _FULL_CREDIT_AUTHORS, 1, out=works.data)
    term_use = comparison.term_use(works)
    evidence = _evidence(comparison, shortlist, works, term_use)
    evidence["closeness"] = np.log(close[shortlist] + _TINY**4) / 4
    scores = np.exp(sum(_WEIGHTS[name] * values for name, values in evidence.items()))
    best = largest(scores, top_k)
    return Ranked(shortlist[best], scores[best], term_use[best])


def _evidence(
    comparison: Comparison, authors: Ints, works: csr_array, term_use: Floats
) -> dict[str, Floats]:
    """For each author, the logarithms of the factors of their score."""
    tables = comparison.tables
    counts = tables.document_counts[authors].astype(np.float32)
    topics = mean_topics(tables, works)
    evidence = {
        "breadth": np.log(term_use @ comparison.terms.weights + _BREADTH_FLOOR),
        "topics": np.log(np.sqrt(topics) @ np.sqrt(comparison.topics) + _TOPIC_FLOOR),
        "volume": np.log(tables.term_totals[authors] + 1),
        "count_prior": np.log(counts / (counts + _COUNT_PRIOR_DOCUMENTS)),
    }
    if comparison.wording is not None:
        shared = works @ comparison.wording / (counts + _PRIOR_DOCUMENTS)
        evidence["wording"] = np.log1p(_WORDING_SCALE * shared)
    if comparison.style is not None:
        # Chance cosines fall with the root of the number of terms, so this makes them about 1.
        query = comparison.style * (len(comparison.style) ** 0.5 / style_features.SCALE)
        alike = tables.document_styles.take(works.indices, axis=0).astype(np.float32) @ query
        sums = np.add.reduceat(alike * works.data, works.indptr[:-1])
        evidence["style"] = sums / (counts + _PRIOR_DOCUMENTS)
    return evidence


def by_topic_share(comparison: Comparison, allowed: Mask, top_k: int) -> Ranked:
    """Rank by how much an author wrote on the query's topic, and how much of their work that is."""
    tables, size = comparison.tables, len(allowed)
    written = _sum_over_documents(tables, comparison.topic_overlaps, size)
    share = _sum_over_documents(tables, comparison.topic_overlaps, size, whole=True)
    share /= tables.document_counts[:size]
    return _best(written * share, allowed, top_k)


def by_topic_cosine(comparison: Comparison, allowed: Mask, top_k: int) -> Ranked:
    """Rank as the FANToM paper does, by the cosine of topic weights."""
    tables, size = comparison.tables, len(allowed)
    lengths = tables.topic_norms[:size] * np.linalg.norm(comparison.topics)
    overlaps = _sum_over_documents(tables, comparison.topic_overlaps, size, whole=True)
    return _best(overlaps / np.maximum(lengths, _TINY), allowed, top_k)


def works_of(tables: AuthorTables, authors: Ints) -> csr_array:
    """[authors, documents]: 1 where they wrote it."""
    works = tables.credit[authors]
    works.data = np.ones_like(works.data)
    return works


def mean_topics(tables: AuthorTables, works: csr_array) -> Floats:
    """[authors, topics]: the mean over their documents, weighted by `works`."""
    sums: Floats = works @ tables.document_topics
    sums /= sums.sum(axis=1, keepdims=True)
    return sums


def _sum_over_documents(
    tables: AuthorTables, values: Floats, authors: int, *, whole: bool = False
) -> Floats:
    """For each of the first `authors`, the sum of their part in each document times its value.

    whole: count every part as 1
    """
    credit = tables.credit
    starts = credit.indptr[: authors + 1]
    # Slicing the matrix would copy it.
    parts = np.ones(starts[-1], np.float32) if whole else credit.data[: starts[-1]]
    sums: Floats = matrix_over(parts, credit.indices[: starts[-1]], starts, len(values)) @ values
    return sums


def _best(scores: Floats, allowed: Mask, count: int) -> Ranked:
    count = min(count, int(np.count_nonzero(allowed)))
    best = largest(np.where(allowed, scores, -1), count)
    return Ranked(best, scores[best])
