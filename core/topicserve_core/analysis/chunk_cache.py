"""A bounded cache of tokenizer results. A chunk is a run of text between white space."""

import threading
from collections.abc import Iterable, Mapping
from typing import TypeVar

_Words = TypeVar("_Words")


class ChunkCache(dict[str, _Words]):
    """spaCy splits each chunk without regard to its neighbours, so its results can be reused.

    The `lasting` chunks that come first stay, since common ones are met early. The rest are all
    evicted once there are more than `capacity` of them.
    """

    def __init__(
        self, known: Iterable[tuple[str, _Words]], *, lasting: int, capacity: int, max_length: int
    ) -> None:
        super().__init__(known)
        self._lasting, self._capacity, self._max_length = lasting, capacity, max_length
        self._lock = threading.Lock()

    def add(self, found: Mapping[str, _Words]) -> None:
        """A long chunk seldom comes again, and in Chinese it is a whole passage."""
        with self._lock:
            self.update(item for item in found.items() if len(item[0]) <= self._max_length)
            if len(self) > self._lasting + self._capacity:
                for _ in range(len(self) - self._lasting):
                    self.popitem()
