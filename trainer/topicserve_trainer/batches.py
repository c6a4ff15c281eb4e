"""Batches of documents, kept sparse on the training device."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from topicserve_core.arrays import Array, Ints
from topicserve_trainer.dataset import Dataset


class SparseRows:
    """A CSR matrix as tensors. Entry i is `values[i]` at (`rows[i]`, `columns[i]`)."""

    def __init__(self, matrix: csr_array, device: torch.device) -> None:
        self.matrix = matrix
        self.device = device
        self.values = torch.as_tensor(matrix.data, dtype=torch.float32, device=device)
        self.columns = self._indexes(matrix.indices)
        self.offsets = self._indexes(matrix.indptr)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __matmul__(self, dense: Tensor) -> Tensor:
        return torch.nn.functional.embedding_bag(
            self.columns,
            dense,
            self.offsets,
            mode="sum",
            per_sample_weights=self.values,
            include_last_offset=True,
        )

    @cached_property
    def rows(self) -> Tensor:
        return self._indexes(np.arange(len(self)).repeat(np.diff(self.matrix.indptr)))

    @cached_property
    def transposed(self) -> tuple[Tensor, "SparseRows"]:
        """The columns that have entries, and those columns as rows."""
        by_column = self.matrix.tocsc()
        used = np.flatnonzero(by_column.indptr[1:] != by_column.indptr[:-1])
        offsets = np.append(by_column.indptr[used], by_column.nnz)
        matrix = csr_array((by_column.data, by_column.indices, offsets), (len(used), len(self)))
        return self._indexes(used), SparseRows(matrix, self.device)

    def row_sums(self, entries: Tensor) -> Tensor:
        """Sum one number for each entry into one for each row."""
        return entries.new_zeros(len(self)).index_add(0, self.rows, entries)

    def _indexes(self, array: Array) -> Tensor:
        return torch.as_tensor(array, dtype=torch.int64, device=self.device)


@dataclass(frozen=True)
class Batch:
    # The documents' row numbers in the dataset.
    rows: Tensor
    # [documents, table rows]: the encoder's input.
    inputs: SparseRows
    counts: SparseRows
    authors: SparseRows
    # [documents, labels]; all false where a document has no label.
    labels: Tensor


class Batcher:
    def __init__(self, dataset: Dataset, device: torch.device, random_seed: int) -> None:
        self._dataset = dataset
        self._device = device
        self._random = np.random.default_rng(random_seed)
        self._inputs = dataset.features @ dataset.term_rows

    def batch(self, rows: Ints, term_dropout: float = 0.0) -> Batch:
        inputs = self._inputs[rows]
        if term_dropout:
            kept = self._random.random(inputs.nnz, np.float32) >= term_dropout
            inputs.data *= kept / np.float32(1 - term_dropout)
            inputs.eliminate_zeros()
        return Batch(
            rows=torch.as_tensor(rows, device=self._device),
            inputs=SparseRows(inputs, self._device),
            counts=SparseRows(self._dataset.counts[rows], self._device),
            authors=SparseRows(self._dataset.authors[rows], self._device),
            labels=torch.as_tensor(self._dataset.labels[rows].toarray() > 0, device=self._device),
        )

    def training_rows(self, batch_size: int) -> Iterator[Ints]:
        """Endless batches, all full. Corrections come round far more often than the rest."""
        training, corrections = self._dataset.training, self._dataset.corrections
        ordinary, corrected = self._shuffled(training), self._shuffled(corrections)
        extra = min(len(corrections), batch_size // 4)
        while True:
            yield np.array([*islice(ordinary, batch_size), *islice(corrected, extra)])

    def _shuffled(self, rows: Ints) -> Iterator[int]:
        while len(rows):
            yield from self._random.permutation(rows).tolist()
