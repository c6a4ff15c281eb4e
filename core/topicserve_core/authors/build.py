"""Build the author index of a corpus. Nothing in it is trained, so every version rebuilds it.

Documents are read a block at a time, and whatever grows with their length goes straight to disk.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array, get_index_dtype

from topicserve_core.authors import rare_words, style_features
from topicserve_core.authors.bylines import Bylines, credit_of
from topicserve_core.authors.external_sort import ExternalSort
from topicserve_core.authors.layout import SpilledMatrix, Strings, write_tables
from topicserve_core.authors.names import author_id, loose_id, search_key
from topicserve_core.authors.vectors import largest, unit_rows
from topicserve_core.corpus import Document
from topicserve_core.io.arrays import Floats, Ints, Mask, Spill

_BLOCK_DOCUMENTS = 4096
# Terms in more documents than both of these say little, and would be most of a search's work.
_COMMON_SHARE = 0.1
_COMMON_COUNT = 1000
_STYLE_TERMS = 256
# Above 1, since rare terms say more about who wrote a text than about its topic.
_IDF_POWER = 1.3
_PHRASE_WEIGHT = 0.5
_MIN_WEIGHED_SHARE = 0.9

_Block_co = TypeVar("_Block_co", covariant=True)
# Some of the fields of AuthorTables.
_Tables = dict[str, Any]


class Rows(Protocol[_Block_co]):
    """A matrix with one row a document, which need not be in memory."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice, /) -> _Block_co: ...


def write_author_index(
    folder: Path,
    documents: Iterable[Document],
    *,
    counts: Rows[csr_array],
    topics: Rows[Floats],
    word_count: int,
    describable: Mask,
    keep_rare_words: bool = True,
    weighed_documents: int | None = None,
    block_documents: int = _BLOCK_DOCUMENTS,
) -> int:
    """Write the index into a bundle's folder, and return how many authors it has.

    counts: [documents, terms], where the first `word_count` terms are words and the rest phrases
    topics: [documents, topics]
    describable: [terms], true for those fit to display
    keep_rare_words: they are kept as hashes, from which a text could be pieced together
    weighed_documents: compute IDF from only the first so many, so that appending documents
        leaves earlier rows unchanged and versions can share them
    """
    with ExitStack() as files:
        build = _Build(folder, files, counts, topics, block_documents)
        bylines, tables = build.read(documents, keep_rare_words)
        if not len(bylines):
            return 0
        tables |= _author_tables(bylines)
        del bylines  # It holds every name.
        tables |= build.document_tables(word_count, tables["bylines"], weighed_documents)
        write_tables(folder, tables | {"describable": describable})
    return len(tables["ids"])


def _author_tables(gathered: Bylines) -> _Tables:
    names, bylines = gathered.numbered()
    ids, loose_ids = (
        np.fromiter((int(identify(name), 16) for name in names), np.uint64)
        for identify in (author_id, loose_id)
    )
    credit = credit_of(bylines)
    return {
        "names": Strings.of(names),
        "search_keys": Strings.of(f" {search_key(name)} " for name in names),
        "ids": ids,
        "id_order": np.argsort(ids),
        "loose_ids": loose_ids,
        "loose_id_order": np.argsort(loose_ids, kind="stable"),
        "document_counts": np.diff(credit.indptr).astype(np.int32),
        "credit": credit,
        "bylines": bylines,
    }


class _Build:
    """The passes over a corpus. `read` is first, and finds the documents that have an author."""

    def __init__(
        self,
        folder: Path,
        files: ExitStack,
        counts: Rows[csr_array],
        topics: Rows[Floats],
        block_documents: int,
    ) -> None:
        self._folder, self._files = folder, files
        self._counts, self._topics = counts, topics
        self._block_documents = block_documents
        self._has_author = np.zeros(counts.shape[0], bool)
        # As many as there are blocks, so that a partition is about as large as a block.
        self._partition_count = len(self._has_author) // block_documents + 1

    def read(self, documents: Iterable[Document], keep_rare_words: bool) -> tuple[Bylines, _Tables]:
        bylines, ids = Bylines(), []

        def authored_texts() -> Iterator[str]:
            for row, document in enumerate(documents):
                if bylines.add(document.authors):
                    self._has_author[row] = True
                    ids.append(document.id)
                    yield document.text if keep_rare_words else ""

        rare_uses, texts = self._spill(np.uint64), authored_texts()
        with closing(self._spill(np.uint64)) as all_uses:
            partitions = ExternalSort([all_uses], rare_words.edges(self._partition_count))
            while block := list(islice(texts, self._block_documents)):
                partitions.add(rare_words.uses(block, first_row=len(ids) - len(block)))
            for [uses] in partitions:
                rare_uses.append(rare_words.without_common(uses, len(ids)))
        return bylines, {"document_ids": Strings.of(ids), "rare_uses": rare_uses}

    def document_tables(self, word_count: int, bylines: csr_array, weighed: int | None) -> _Tables:
        if (count := int(self._has_author[:weighed].sum())) < _MIN_WEIGHED_SHARE * bylines.shape[0]:
            count = bylines.shape[0]
        frequencies, early = np.zeros((2, self._counts.shape[1]), np.int64)
        left = count
        for counts in self._blocks(self._counts):
            frequencies += np.bincount(counts.indices, minlength=len(frequencies))
            early += np.bincount(counts[: max(left, 0)].indices, minlength=len(frequencies))
            left -= counts.shape[0]
        weights, common = _term_weights(np.maximum(early, frequencies > 0), count, word_count)
        frequencies[weights == 0] = 0
        tables, totals = self._term_tables(weights, frequencies)
        return {
            **tables,
            **self._style_tables(common),
            **self._topic_tables(bylines),
            "term_totals": totals @ bylines,
        }

    def _term_tables(self, weights: Floats, frequencies: Ints) -> tuple[_Tables, Floats]:
        """With the sum of each document's row."""
        entries, shape = frequencies.sum(), (int(self._has_author.sum()), len(weights))
        index = get_index_dtype(maxval=entries)
        term_starts = np.concatenate([[0], frequencies.cumsum()]).astype(index)
        edges = term_starts.searchsorted(np.linspace(0, entries, self._partition_count + 1)[1:-1])
        partitions = ExternalSort(
            [self._spill(np.int32), self._spill(index), self._spill(np.float32)], edges
        )

        values, terms = self._spill(np.float32), self._spill(index)
        sizes, totals, first_row = [[0]], [], 0
        for counts in self._blocks(self._counts):
            rows = unit_rows(counts, weights)
            values.append(rows.data)
            terms.append(rows.indices)
            sizes.append(np.diff(rows.indptr))
            totals.append(rows.sum(axis=1))
            by_term = rows.tocsc().tocoo()
            partitions.add(by_term.col, by_term.row + first_row, by_term.data)
            first_row += rows.shape[0]
        document_terms = SpilledMatrix(
            values, terms, np.concatenate(sizes).cumsum(dtype=index), shape
        )

        postings = SpilledMatrix(
            self._spill(np.float32), self._spill(index), term_starts, shape[::-1]
        )
        for term_ids, documents, data in partitions:
            block = csr_array((data, (term_ids, documents)), postings.shape)
            postings.data.append(block.data)
            postings.indices.append(block.indices)
        tables = {"term_weights": weights, "document_terms": document_terms, "postings": postings}
        return tables, np.concatenate(totals)

    def _style_tables(self, common: Ints) -> _Tables:
        usage = style_features.CommonTerms(common, self._counts.shape[1]).usage

        def blocks() -> Iterator[tuple[Floats, Floats]]:
            usages = map(usage, self._blocks(self._counts))
            return zip(usages, self._blocks(self._topics), strict=True)

        by_topic = style_features.usage_by_topic(blocks())
        stored = self._spill(np.int8, len(common))
        for used, topics in blocks():
            stored.append(
                np.rint(style_features.residuals(used, topics, by_topic) * style_features.SCALE)
            )
        return {"common_terms": common, "topic_usage": by_topic, "document_styles": stored}

    def _topic_tables(self, bylines: csr_array) -> _Tables:
        topics = np.concatenate(list(self._blocks(self._topics)), dtype=np.float32)
        works, step = bylines.T.tocsr(), 16 * self._block_documents
        norms = [
            np.linalg.norm(works[start : start + step] @ topics, axis=1)
            for start in range(0, works.shape[0], step)
        ]
        return {"document_topics": topics, "topic_norms": np.concatenate(norms)}

    def _blocks(self, matrix: Rows[Any]) -> Iterator[Any]:
        """The rows of the documents that have an author."""
        for start in range(0, len(self._has_author), self._block_documents):
            span = slice(start, min(start + self._block_documents, len(self._has_author)))
            if (rows := self._has_author[span]).any():
                yield matrix[span] if rows.all() else matrix[span][rows]

    def _spill(self, dtype: DTypeLike, *row_shape: int) -> Spill:
        return self._files.enter_context(closing(Spill(self._folder, dtype, row_shape)))


def _term_weights(frequencies: Ints, documents: int, word_count: int) -> tuple[Floats, Ints]:
    """Each term's weight, and the commonest of the terms that are given none."""
    weights = np.log((documents + 1) / (frequencies + 0.5)).astype(np.float32) ** _IDF_POWER
    weights[word_count:] *= _PHRASE_WEIGHT
    common = np.flatnonzero(frequencies > max(_COMMON_SHARE * documents, _COMMON_COUNT))
    weights[common] = 0
    return weights, common[largest(frequencies[common], _STYLE_TERMS)]
