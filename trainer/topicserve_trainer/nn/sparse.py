"""Sparse matrices and their products with dense ones, and a batch of documents."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from topicserve_core.io.arrays import Floats


class SparseRows:
    """A CSR matrix as tensors. Entry i is `values[i]` at (`rows[i]`, `columns[i]`)."""

    def __init__(self, matrix: csr_array, device: torch.device | str = "cpu") -> None:
        self.values = torch.as_tensor(matrix.data, dtype=torch.float32, device=device)
        self.columns = torch.as_tensor(matrix.indices, dtype=torch.int32, device=device)
        self.offsets = torch.as_tensor(matrix.indptr, dtype=torch.int64, device=device)

    @classmethod
    def _of(cls, values: Tensor, columns: Tensor, offsets: Tensor) -> Self:
        rows = cls.__new__(cls)
        rows.values, rows.columns, rows.offsets = values, columns, offsets
        return rows

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __matmul__(self, dense: Tensor) -> Tensor:
        return torch.nn.functional.embedding_bag(
            self.columns,
            dense,
            self.offsets.int(),
            mode="sum",
            per_sample_weights=self.values,
            include_last_offset=True,
        )

    @cached_property
    def rows(self) -> Tensor:
        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self.values))

    @cached_property
    def transposed(self) -> tuple[Tensor, Self]:
        """The columns that have entries, and those columns as rows."""
        columns, order = self.columns.sort(stable=True)
        used, sizes = columns.unique_consecutive(return_counts=True)
        values, rows = self.values.index_select(0, order), self.rows.index_select(0, order)
        return used.long(), self._of(values, rows.int(), _offsets(sizes))

    def take(self, rows: Tensor) -> Self:
        starts = self.offsets[rows]
        sizes = self.offsets[rows + 1] - starts
        offsets = _offsets(sizes)
        entries = (starts - offsets[:-1]).repeat_interleave(sizes)
        entries += torch.arange(len(entries), device=entries.device)
        return self._with_entries(entries, offsets)

    def dropout(self, share: float, generator: torch.Generator) -> Self:
        """Drop a random `share` of the entries, and scale up the rest."""
        draws = torch.rand(len(self.values), generator=generator, device=self.values.device)
        entries = (draws >= share).nonzero()[:, 0]
        kept = self._with_entries(entries, torch.searchsorted(entries, self.offsets))
        kept.values /= 1 - share
        return kept

    def with_values(self, values: Tensor) -> Self:
        return self._of(values, self.columns, self.offsets)

    def row_sums(self, entries: Tensor) -> Tensor:
        """Sum one number for each entry into one for each row."""
        return entries.new_zeros(len(self)).index_add(0, self.rows, entries)

    def _with_entries(self, entries: Tensor, offsets: Tensor) -> Self:
        values, columns = (part.index_select(0, entries) for part in (self.values, self.columns))
        return self._of(values, columns, offsets)


def _offsets(sizes: Tensor) -> Tensor:
    return torch.nn.functional.pad(sizes.cumsum(0), (1, 0))


class SparseLinear(torch.autograd.Function):
    """inputs @ weight, with one gradient row for each term. embedding_bag has one an entry."""

    @staticmethod
    def forward(context: Any, weight: Tensor, inputs: SparseRows) -> Tensor:
        context.inputs, context.shape = inputs, weight.shape
        return inputs @ weight.detach()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        used, transposed = context.inputs.transposed
        rows = transposed @ gradients[0].contiguous()
        gradient = torch.sparse_coo_tensor(
            used[None], rows, context.shape, is_coalesced=True, check_invariants=False
        )
        return gradient, None


class SparseMatrix:
    """Multiplies NumPy arrays by PyTorch's kernel: SciPy's is not vectorised, and far slower."""

    def __init__(self, csr: csr_array) -> None:
        self.csr, self._rows = csr, SparseRows(csr)

    def __matmul__(self, dense: Floats) -> Floats:
        return (self._rows @ torch.as_tensor(np.ascontiguousarray(dense, np.float32))).numpy()

    @cached_property
    def T(self) -> Self:
        return type(self)(self.csr.T.tocsr())


@dataclass(frozen=True)
class Batch:
    # The documents' row numbers in the dataset.
    rows: Tensor
    # [documents, table rows]: the encoder's input, with and without term dropout.
    inputs: SparseRows
    clean_inputs: SparseRows
    counts: SparseRows
    authors: SparseRows
    # [documents, labels]; all false where a document has no label.
    labels: Tensor
