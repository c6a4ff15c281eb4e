"""Which of the commonest terms a document uses, beyond what its topics would suggest.

They are too common to search by, but "we prove", "observed" and "propose" tell kinds of work apart.
"""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.io.arrays import Floats, Ints

# The features lie between -1 and 1, and are stored as bytes.
SCALE = 127


class CommonTerms:
    def __init__(self, term_ids: Ints, term_count: int) -> None:
        self._count = len(term_ids)
        self._columns = np.full(term_count, -1, np.int16)
        self._columns[term_ids] = np.arange(len(term_ids))

    def usage(self, counts: csr_array) -> Floats:
        """[documents, common terms]: which of them each document has, in rows of length 1 or 0."""
        # The last column takes all other terms.
        used = np.zeros((counts.shape[0], self._count + 1), np.float32)
        rows = np.arange(len(used)).repeat(np.diff(counts.indptr))
        used[rows, self._columns.take(counts.indices)] = 1
        return _unit(used[:, :-1])


def usage_by_topic(blocks: Iterable[tuple[Floats, Floats]]) -> Floats:
    """[topics, common terms]: the mean usage, from blocks of documents' usage and topics."""
    sums, sizes = zip(
        *((topics.T @ used, topics.sum(axis=0)) for used, topics in blocks), strict=True
    )
    means: Floats = np.sum(sums, axis=0) / np.maximum(np.sum(sizes, axis=0), 1e-9)[:, None]
    return means.astype(np.float32)


def residuals(used: Floats, topics: Floats, by_topic: Floats) -> Floats:
    """[documents, common terms]. A document with no common term has all zeros."""
    return _unit((used - topics @ by_topic) * used.any(axis=1, keepdims=True))


def _unit(rows: Floats) -> Floats:
    rows /= np.maximum(np.sqrt(np.einsum("ij,ij->i", rows, rows)), 1e-9)[:, None]
    return rows
