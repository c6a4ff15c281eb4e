"""The author index, which works on author numbers and term ids. queries.py maps names to them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.authors import style_features
from topicserve_core.authors.directory import Directory
from topicserve_core.authors.layout import AuthorTables
from topicserve_core.authors.rare_words import shared_wording
from topicserve_core.authors.vectors import Terms, largest, sum_rows, unit_rows
from topicserve_core.io.arrays import Array, Floats, Mask

# An author's or a topic's words come from at most this many documents, to bound a query's cost.
_MAX_DOCUMENTS = 200


class Writing(NamedTuple):
    """The features of a set of documents, as a query or a profile."""

    terms: Terms  # the mean of their rows
    topics: Floats  # [topics]
    # Only new texts have these.
    style: Floats | None = None  # [common terms]
    wording: Floats | None = None  # [documents], the rare wording that each shares with them


class AuthorIndex:
    """Opening one only maps a file. It never changes, so any thread may use it."""

    def __init__(self, folder: Path) -> None:
        self.tables = AuthorTables.read(folder)
        self.directory = Directory(self.tables)
        term_count = len(self.tables.term_weights)
        self._common = style_features.CommonTerms(self.tables.common_terms, term_count)

    def interests(self, author: int) -> Writing:
        """An author's documents, all counted alike, in the terms that are fit to show."""
        tables = self.tables
        documents = tables.credit.indices[self._span(author)]
        sample = _evenly_spaced(documents)
        ids, weights = sum_rows(tables.document_terms, sample, only=tables.describable)
        topics = tables.document_topics.take(documents, axis=0).sum(axis=0) / len(documents)
        return Writing(Terms(ids, weights / len(sample)), topics)

    def writing_of_author(self, author: int) -> Writing:
        """An author as a query. Their small part in a huge collaboration says little about them."""
        tables, span = self.tables, self._span(author)
        documents, parts = tables.credit.indices[span], np.sqrt(tables.credit.data[span])
        weights = _evenly_spaced(parts)
        terms = sum_rows(
            tables.document_terms, _evenly_spaced(documents), weights=weights / weights.sum()
        )
        return Writing(terms, tables.document_topics[documents].mean(axis=0))

    def interests_of_texts(self, counts: csr_array, topics: Floats) -> Writing:
        """As `interests`, for new texts."""
        return Writing(self._mean_terms(counts, self.tables.describable), topics.mean(axis=0))

    def writing_of_texts(self, texts: Sequence[str], counts: csr_array, topics: Floats) -> Writing:
        """New texts as a query, given their term counts and topic weights."""
        tables = self.tables
        styles = style_features.residuals(self._common.usage(counts), topics, tables.topic_usage)
        return Writing(
            self._mean_terms(counts),
            topics.mean(axis=0),
            styles.mean(axis=0, dtype=np.float32),
            shared_wording(tables.rare_uses, texts, len(tables.document_topics)),
        )

    def writing_of_topics(self, columns: Sequence[int]) -> Writing:
        """Topics as a query, in the terms of the documents that have most of them."""
        tables = self.tables
        topics = np.zeros(tables.document_topics.shape[1], np.float32)
        topics[list(columns)] = 1
        shares = tables.document_topics @ topics
        documents = largest(shares, _MAX_DOCUMENTS)
        terms = sum_rows(
            tables.document_terms,
            documents,
            weights=shares[documents] / len(documents),
            only=tables.describable,
        )
        return Writing(terms, topics)

    def allowed(
        self,
        *,
        min_documents: int,
        candidates: Sequence[int],
        excluded: Sequence[int],
        with_coauthors: Sequence[int],
    ) -> Mask:
        """Who may be ranked. The mask stops at the last author who has enough documents."""
        allowed = np.full(len(self.directory), not candidates)
        allowed[list(candidates)] = True
        allowed[list(excluded)] = False
        if with_coauthors:
            documents = np.unique(self.tables.credit[list(with_coauthors)].indices)
            allowed[self.tables.bylines[documents].indices] = False
        return allowed[: self.directory.count_with(min_documents)]

    def _mean_terms(self, counts: csr_array, only: Mask | None = None) -> Terms:
        rows = unit_rows(counts, self.tables.term_weights)
        ids, weights = sum_rows(rows, np.arange(rows.shape[0]), only=only)
        return Terms(ids, weights / rows.shape[0])

    def _span(self, author: int) -> slice:
        starts = self.tables.credit.indptr
        return slice(starts.item(author), starts.item(author + 1))


def _evenly_spaced(values: Array) -> Array:
    return values[:: -(-len(values) // _MAX_DOCUMENTS)]
