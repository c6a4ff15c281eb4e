"""Regroup more records than fit in memory, by ranges of their keys."""

from collections.abc import Iterator, Sequence

import numpy as np

from topicserve_core.io.arrays import Array, Ints, Spill


class ExternalSort:
    """Takes sorted blocks of records, and gives back one range of keys at a time."""

    def __init__(self, columns: Sequence[Spill], edges: Ints) -> None:
        """The first column holds the keys. Each of `edges` is the first key of a partition."""
        self._columns = columns
        self._edges = edges
        self._cuts: list[Ints] = []

    def add(self, *block: Array) -> None:
        cuts = [0, *block[0].searchsorted(self._edges).tolist(), len(block[0])]
        self._cuts.append(np.array(cuts) + len(self._columns[0]))
        for column, values in zip(self._columns, block, strict=True):
            column.append(values)

    def __iter__(self) -> Iterator[list[Array]]:
        """The columns of each partition: its slice of every block, concatenated."""
        for part in range(len(self._edges) + 1 if self._cuts else 0):
            yield [
                np.concatenate([column.read(*cuts[part : part + 2]) for cuts in self._cuts])
                for column in self._columns
            ]
