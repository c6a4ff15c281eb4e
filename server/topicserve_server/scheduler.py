"""Shares the event loop between taking calls in and running the engine.

Most batches run on the loop itself: each takes a few milliseconds, less than handing it to a
thread and taking the GIL back would cost. Only what would stall the loop goes to a thread.
"""

import asyncio
import os
import time
from itertools import groupby

from topicserve_core.engine import Options
from topicserve_server.batching import Batcher, Deliver, text_cost
from topicserve_server.registry import Served
from topicserve_server.transport.calls import Calls

# In characters.
_BATCH_COST = 48_000
_SLOW_BATCH_COST = 8_000
# gRPC hands over one call at a time, and each takes several turns of the loop to arrive.
_QUIET_TURNS = 12
_GATHER_SECONDS = 0.008


class Scheduler:
    """Used only on the event loop."""

    def __init__(self, calls: Calls, max_wait: float) -> None:
        self._calls = calls
        self._quick = Batcher(_BATCH_COST, max_wait, self._gather)
        self._slow = Batcher(_SLOW_BATCH_COST, max_wait, self._gather, in_thread=True)
        self._long = Batcher(_BATCH_COST, max_wait, self._gather, in_thread=True)
        self._started_before = 0

    def queued_documents(self) -> int:
        return sum(batcher.queued_documents() for batcher in (self._quick, self._slow, self._long))

    async def infer(
        self, served: Served, texts: list[str], options: Options, deliver: Deliver
    ) -> None:
        """Pass the results to `deliver`, in order, a batch at a time."""
        costs = list(map(text_cost, texts))
        if served.engine.is_slow:
            await self._slow.infer(served, texts, costs, options, deliver)
        elif max(costs) <= _BATCH_COST:
            await self._quick.infer(served, texts, costs, options, deliver)
        else:
            for is_long, run in groupby(range(len(texts)), lambda i: costs[i] > _BATCH_COST):
                places = list(run)
                span = slice(places[0], places[-1] + 1)
                batcher = self._long if is_long else self._quick
                await batcher.infer(served, texts[span], costs[span], options, deliver)

    async def _gather(self, backlog: bool) -> None:
        """Let the loop turn for as long as calls keep arriving, within a limit."""
        calls, quiet = self._calls, 0
        alone = calls.started - self._started_before == 1 and not backlog
        self._started_before = calls.started
        if alone:  # Nothing suggests that another is coming.
            return
        deadline = time.perf_counter() + _GATHER_SECONDS
        while quiet < _QUIET_TURNS and time.perf_counter() < deadline:
            started = calls.started
            os.sched_yield()  # gRPC's own threads may be waiting for this core.
            await asyncio.sleep(0)
            quiet = quiet + 1 if calls.started == started else 0
