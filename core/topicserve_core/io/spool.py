"""A list that moves to disk as it grows, so that a corpus need not fit in memory."""

import os
import pickle
import tempfile
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar, overload

from topicserve_core.errors import NotReady

_T = TypeVar("_T")

_BYTES_IN_MEMORY = 100_000_000
_BYTES_PER_BATCH = 1_000_000


def batches(items: Iterable[_T], size: Callable[[_T], int], limit: int) -> Iterator[list[_T]]:
    """Runs of items, each ending once their sizes add up to `limit`."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        if (total := total + size(item)) >= limit:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def first_batch(items: Iterable[_T], size: Callable[[_T], int], limit: int) -> list[_T]:
    """The rest of an iterator is left unread."""
    return next(batches(items, size, limit), [])


class Spool(Sequence[_T]):
    """The first 100 MB stay in memory. The rest is in a nameless file in TMPDIR.

    `size` is about the bytes that an item takes. Reading in order is quick; a jump loads a batch.
    """

    def __init__(self, items: Iterable[_T], size: Callable[[_T], int]) -> None:
        self._starts = [0]
        self._kept: list[list[_T]] = []
        self._offsets = [0]
        self._last: tuple[int, list[_T]] = (-1, [])
        room = _BYTES_IN_MEMORY
        for batch in batches(items, size, _BYTES_PER_BATCH):
            self._starts.append(len(self) + len(batch))
            if room > 0:
                self._kept.append(batch)
                room -= sum(map(size, batch))
            else:
                self._write(batch)

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[_T]:
        return chain.from_iterable(map(self._batch, range(len(self._starts) - 1)))

    @overload
    def __getitem__(self, index: int) -> _T: ...
    @overload
    def __getitem__(self, index: slice) -> list[_T]: ...
    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[row] for row in place]
        number = bisect_right(self._starts, place) - 1
        return self._batch(number)[place - self._starts[number]]

    def _write(self, batch: list[_T]) -> None:
        try:
            if len(self._offsets) == 1:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            data = memoryview(pickle.dumps(batch, pickle.HIGHEST_PROTOCOL))
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise NotReady(
                f"Cannot write to {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with room for the corpus."
            ) from None
        self._offsets.append(self._file.tell())

    def _batch(self, number: int) -> list[_T]:
        if (written := number - len(self._kept)) < 0:
            return self._kept[number]
        if (last := self._last)[0] != number:
            start, end = self._offsets[written : written + 2]
            data = os.pread(self._file.fileno(), end - start, start)
            # The file has no name, so only this process's own pickles are ever loaded.
            self._last = last = number, pickle.loads(data)
        return last[1]
