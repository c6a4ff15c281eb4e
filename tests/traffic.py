"""Callers that keep a server busy while a test does something to it."""

import threading
import time
from collections import Counter

from tests.support import wait_until

_LONGEST_SECONDS = 280


class Traffic:
    """Repeats each function in a thread of its own, for the length of a `with` block.

    Leaving the block raises the first exception of any of them. `outcomes` counts what they return.
    """

    def __init__(self, *calls, pause=0.002):
        self.outcomes = Counter()
        self._pause = pause
        self._counts = [0] * len(calls)
        self._failures = []
        self._lock = threading.Lock()
        self._done = threading.Event()
        self._threads = [threading.Thread(target=self._repeat, args=c) for c in enumerate(calls)]

    def _repeat(self, index, call):
        end = time.monotonic() + _LONGEST_SECONDS
        while not self._done.wait(self._pause) and time.monotonic() < end:
            try:
                outcome = call()
            except Exception as error:
                self._failures.append(error)
                return
            with self._lock:
                self.outcomes[outcome] += 1
            self._counts[index] += 1

    def goes_on(self, calls=2):
        """Wait until every function has been called this many more times."""
        goals = [count + calls for count in self._counts]
        wait_until(lambda: self._failures or all(map(int.__ge__, self._counts, goals)))
        if self._failures:
            raise self._failures[0]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()
        if self._failures:
            raise self._failures[0]
