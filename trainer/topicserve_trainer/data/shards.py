"""Cuts a corpus into shards: random samples that fit in memory, and that together cover it.

A model starts from the first shard, and is scored on it. Training passes over each in turn.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, overload

import numpy as np
from scipy.sparse import csr_array

from topicserve_core.io.arrays import Ints, Mask

_T = TypeVar("_T")

_MAX_ENTRIES = 16_000_000
_MAX_DOCUMENTS = 100_000
# Documents are assigned in runs, which a disk reads much faster than scattered rows.
_RUN = 16
_FEW_LABELLED = 10_000


def plan_shards(
    entry_count: int, labels: csr_array, always: Mask, needed: Sequence[int], random_seed: int
) -> list[Ints]:
    """The rows of each shard. One shard has the whole corpus, in order.

    Otherwise all start with the same rows: those marked `always`, and the labelled if they are few.
    The first also has the `needed` rows, and some of every label.
    """
    size = len(always)
    count = math.ceil(max(entry_count / _MAX_ENTRIES, size / _MAX_DOCUMENTS))
    labelled = np.diff(labels.indptr) > 0
    are_few = labelled.sum() * 2 * count <= size and labelled.sum() <= _FEW_LABELLED
    shared = always | (labelled & are_few)
    others = np.flatnonzero(~shared)
    run = max(min(_RUN, len(others) // (count * 1_000)), 1)
    runs = math.ceil(len(others) / run)
    if (count := min(count, runs // 2)) < 2:
        return [np.arange(size)]

    assigned = (np.random.default_rng(random_seed).permutation(runs) % count).repeat(run)
    assigned = assigned[: len(others)]
    order = assigned.argsort(kind="stable")
    own = np.split(others[order], assigned[order].searchsorted(np.arange(1, count)))
    by_label = labels[others].tocsc()
    quota = max(len(own[0]) // 10 // max(labels.shape[1], 1), 3)
    examples = [others[rows[:quota]] for rows in np.split(by_label.indices, by_label.indptr[1:-1])]
    first = np.unique(np.concatenate([own[0], np.array(needed, int), *examples]))
    own[0] = first[~shared[first]]
    return [np.concatenate([np.flatnonzero(shared), rows]) for rows in own]


class Selection(Sequence[_T]):
    """Some of a sequence's items, which are fetched only when they are asked for."""

    def __init__(self, items: Sequence[_T], rows: Ints) -> None:
        self._items, self._rows = items, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[_T]:
        return map(self._items.__getitem__, self._rows.tolist())

    @overload
    def __getitem__(self, index: int) -> _T: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[_T]: ...
    def __getitem__(self, index: Any) -> Any:
        rows = self._rows[index]
        return Selection(self._items, rows) if isinstance(index, slice) else self._items[rows]
