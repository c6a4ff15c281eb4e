"""Sparse-vector steps for the query path, where making a SciPy matrix would be most of the cost."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.io.arrays import Array, Floats, Ints, Mask


class Terms(NamedTuple):
    """Term ids, and a weight for each."""

    ids: Ints
    weights: Floats

    def strongest(self, count: int) -> "Terms":
        best = largest(self.weights, count)
        return Terms(self.ids[best], self.weights[best])


def largest(values: Floats | Ints, count: int) -> Ints:
    """The positions of the `count` largest values, largest first. Ties go to the earlier."""
    if not count or len(values) <= max(count, 256):
        return (-values).argsort(kind="stable")[:count]
    # The maxima of `count` or more separate blocks give a floor, with no need to partition all.
    blocks = min(len(values), 8 * count)
    maxima = values[: len(values) // blocks * blocks].reshape(-1, blocks).max(axis=0)
    (kept,) = (values >= np.partition(maxima, -count)[-count]).nonzero()
    best: Ints = kept[(-values[kept]).argsort(kind="stable")[:count]]
    return best


def matrix_over(data: Array, indices: Ints, indptr: Ints, width: int) -> csr_array:
    """A matrix on these very arrays. SciPy's constructor copies a small view of a large buffer."""
    matrix = csr_array((len(indptr) - 1, width), dtype=data.dtype)
    matrix.data, matrix.indices, matrix.indptr = data, indices, indptr
    return matrix


def sum_rows(
    matrix: csr_array, rows: Ints, *, weights: Floats | None = None, only: Mask | None = None
) -> Terms:
    """Add up some rows, each times its weight, in `only` some columns."""
    starts, ends = matrix.indptr[rows], matrix.indptr[1:][rows]
    spans = list(map(slice, starts.tolist(), ends.tolist()))
    columns = np.concatenate([matrix.indices[span] for span in spans])
    values = np.concatenate([matrix.data[span] for span in spans])
    if weights is not None:
        values *= weights.repeat(ends - starts)
    if only is not None:
        (kept,) = only.take(columns).nonzero()
        columns, values = columns[kept], values[kept]
    if len(spans) == 1 or not len(columns):
        return Terms(columns, values)
    order = columns.argsort()
    columns = columns[order]
    (firsts,) = np.concatenate([[True], columns[1:] != columns[:-1]]).nonzero()
    return Terms(columns[firsts], np.add.reduceat(values[order], firsts))


def unit_rows(counts: csr_array, term_weights: Floats) -> csr_array:
    """(1 + log count) * weight, in rows of length 1, without the terms that weigh nothing."""
    values = np.log(counts.data, dtype=np.float32)
    values += 1
    values *= term_weights.take(counts.indices)
    rows = csr_array(
        (values, counts.indices.astype(np.int32), counts.indptr.astype(np.int32)),
        shape=counts.shape,
    )
    rows.eliminate_zeros()
    sizes = np.diff(rows.indptr)
    filled = sizes > 0
    lengths = np.sqrt(np.add.reduceat(rows.data**2, rows.indptr[:-1][filled]))
    rows.data /= np.repeat(lengths, sizes[filled])
    return rows
