"""Batches of documents, cut from sparse matrices that stay on the training device."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from topicserve_core.arrays import Ints
from topicserve_trainer.dataset import Dataset

# Repeated rows come round this many times more, but add at most this share to a batch.
_REPEATS, _MAX_REPEATED_SHARE = 3, 0.25


def repeated_share(dataset: Dataset) -> float:
    """How many repeated rows are added to a batch, as a share of its size."""
    return min(_REPEATS * len(dataset.repeated) / len(dataset.training), _MAX_REPEATED_SHARE)


class SparseRows:
    """A CSR matrix as tensors. Entry i is `values[i]` at (`rows[i]`, `columns[i]`)."""

    def __init__(self, matrix: csr_array, device: torch.device) -> None:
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
        """Without a random `share` of the entries, and with the rest raised to make up for them."""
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


@dataclass(frozen=True)
class Batch:
    # The documents' row numbers in the dataset.
    rows: Tensor
    # [documents, table rows]: the encoder's input, with and without term dropout.
    inputs: SparseRows
    whole_inputs: SparseRows
    counts: SparseRows
    authors: SparseRows
    # [documents, labels]; all false where a document has no label.
    labels: Tensor


class Batcher:
    """Copies the dataset to the device once. After that, only row numbers travel."""

    def __init__(self, dataset: Dataset, device: torch.device, random_seed: int) -> None:
        self._dataset = dataset
        self._device = device
        self._random = np.random.default_rng(random_seed)
        self.generator = torch.Generator(device).manual_seed(random_seed)
        self._inputs = SparseRows(dataset.features @ dataset.term_rows, device)
        self._counts = SparseRows(dataset.counts, device)
        self._authors = SparseRows(dataset.authors, device)
        self._labels = torch.as_tensor(dataset.labels.astype(bool).toarray(), device=device)

    def batch(self, rows: Ints, term_dropout: float = 0.0) -> Batch:
        chosen = torch.as_tensor(rows, dtype=torch.int64, device=self._device)
        inputs = self._inputs.take(chosen)
        return Batch(
            rows=chosen,
            inputs=inputs.dropout(term_dropout, self.generator) if term_dropout else inputs,
            whole_inputs=inputs,
            counts=self._counts.take(chosen),
            authors=self._authors.take(chosen),
            labels=self._labels[chosen],
        )

    def training_rows(self, batch_size: int, labelled_share: float = 0.0) -> Iterator[Ints]:
        """Endless batches, all full. The dataset's repeated rows come round more often.

        So do labelled documents, where they are less than `labelled_share` of the corpus.
        """
        training, repeated = self._dataset.training, self._dataset.repeated
        labelled = training[np.diff(self._dataset.labels.indptr)[training] > 0]
        lacking = max(round(batch_size * (labelled_share - len(labelled) / len(training))), 0)
        streams = [
            (self._shuffled(training), batch_size),
            (self._shuffled(labelled), min(len(labelled), lacking)),
            (self._shuffled(repeated), math.ceil(batch_size * repeated_share(self._dataset))),
        ]
        while True:
            yield np.array([row for rows, count in streams for row in islice(rows, count)])

    def _shuffled(self, rows: Ints) -> Iterator[int]:
        while len(rows):
            yield from self._random.permutation(rows).tolist()
