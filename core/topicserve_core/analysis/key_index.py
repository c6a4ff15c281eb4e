"""Finds many integers at once in a sorted array, several times faster than a binary search."""

import numpy as np

from topicserve_core.io.arrays import Ints

_MIXER = np.int64(-7_046_029_254_386_353_131)  # 2**64 over the golden ratio.
_SLOTS_PER_KEY = 8
_SHARED = -1


class KeyIndex:
    """A hash table with one place in each slot. Only keys that share a slot are searched for."""

    def __init__(self, sorted_keys: Ints) -> None:
        self._keys = sorted_keys
        bits = (len(sorted_keys) * _SLOTS_PER_KEY + 1).bit_length()
        self._shift = np.int64(64 - bits)
        self._places = np.zeros(2**bits, np.int32)
        slots, places = self._slots(sorted_keys), np.arange(len(sorted_keys))
        self._places[slots] = places
        self._places[slots[self._places[slots] != places]] = _SHARED

    def find(self, keys: Ints) -> tuple[Ints, Ints]:
        """Which of the keys are there, and the place of each of those."""
        places = self._places.take(self._slots(keys)).astype(np.int64)
        shared = (places == _SHARED).nonzero()[0]
        places[shared] = self._keys.searchsorted(keys[shared])
        hits = (self._keys.take(places, mode="clip") == keys).nonzero()[0]
        return hits, places[hits]

    def _slots(self, keys: Ints) -> Ints:
        """Half of them are negative, and count from the end."""
        return keys * _MIXER >> self._shift
