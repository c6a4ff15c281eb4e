"""Coordinates the processes of one server through shared memory: start-up, and alias changes.

Each process writes only its own slots, so there is no lock for a killed one to leave held.
"""

import asyncio
import math
import multiprocessing
import time
from collections.abc import Callable
from copy import copy
from enum import IntEnum
from typing import Self

POLL_SECONDS = 0.02
# A process that is stuck for longer than this does not hold up the others' replies.
_SYNC_TIMEOUT_SECONDS = 20.0


class Stage(IntEnum):
    ABSENT = 0
    LOADED = 1
    SERVING = 2


class Siblings:
    """One process's view. Times are from the monotonic clock, which a machine's processes share."""

    def __init__(self, count: int) -> None:
        shared = multiprocessing.get_context("spawn")
        self.count = count
        self.index = 0
        self._stages = shared.RawArray("b", count)
        self._started = shared.RawValue("b", False)
        self._changed_at = shared.RawArray("d", count)
        self._read_at = shared.RawArray("d", [math.inf] * count)

    def view_of(self, index: int) -> Self:
        view = copy(self)
        view.index = index
        return view

    def reach(self, stage: Stage) -> None:
        self._stages[self.index] = stage
        if stage is Stage.ABSENT:
            self._read_at[self.index] = math.inf
        elif self.all_reached(Stage.SERVING):
            self._started.value = True

    def all_reached(self, stage: Stage) -> bool:
        """Whether all have got this far at some time, even if one has died since."""
        return bool(self._started.value or min(self._stages) >= stage)

    async def start_together(self) -> None:
        """A barrier. Without it, the first process to listen would get every waiting connection."""
        self.reach(Stage.LOADED)
        await _until(lambda: self.all_reached(Stage.LOADED), math.inf)

    async def announce_change(self) -> None:
        """Say that an alias has moved, and wait until every other process has followed it."""
        now = self._changed_at[self.index] = time.monotonic()
        others = [i for i in range(self.count) if i != self.index]
        await _until(lambda: all(self._read_at[i] >= now for i in others), _SYNC_TIMEOUT_SECONDS)

    async def next_change(self, seconds: float) -> None:
        """Wait until a process announces a change that this one has not read, or time is up."""
        if self.count == 1:
            await asyncio.sleep(seconds)
        else:
            await _until(lambda: max(self._changed_at) > self._read_at[self.index], seconds)

    def has_read(self, began: float) -> None:
        """This process serves what the store held at that time, or something later."""
        self._read_at[self.index] = began


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)
