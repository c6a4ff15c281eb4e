"""Runs the documents of waiting calls together, without a timer.

A batch is whatever has arrived, up to a budget, so a lone call never waits for company. Batches
run on the event loop itself: each takes a few milliseconds, less than handing it to a thread
and taking the GIL back would cost. A call that does not fit goes to the back of the queue with
what is left of it, so a large call cannot hold up small ones.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

from topicserve_core.engine import Engine, Options, Result
from topicserve_core.errors import Unavailable
from topicserve_server.metrics import BATCH_SIZE, QUEUED_DOCUMENTS

# Costs are in characters. Each document costs a little, however short it is.
_DOCUMENT_COST = 150
_BATCH_COST = 48_000
_QUEUE_COST = 200_000_000


@dataclass(slots=True, eq=False)
class _Call:
    engine: Engine
    texts: list[str]
    options: Options
    deliver: Callable[[list[Result]], None]
    done: asyncio.Future[None]
    # How many of the texts have been taken into batches.
    taken: int = 0


class Batcher:
    """Used only on the event loop."""

    def __init__(self, queue_cost: int = _QUEUE_COST) -> None:
        self._loop = asyncio.get_running_loop()
        self._queue: deque[_Call] = deque()
        self._room = self._queue_cost = queue_cost
        self._scheduled = False
        QUEUED_DOCUMENTS.set_function(lambda: sum(len(c.texts) - c.taken for c in [*self._queue]))

    async def infer(
        self,
        engine: Engine,
        texts: list[str],
        options: Options,
        deliver: Callable[[list[Result]], None],
    ) -> None:
        """Pass the results to `deliver`, in order, a batch at a time."""
        cost = sum(map(len, texts)) + _DOCUMENT_COST * len(texts)
        if cost > self._room and self._room < self._queue_cost:
            raise Unavailable("The server is overloaded. Retry shortly.")
        call = _Call(engine, texts, options, deliver, self._loop.create_future())
        self._room -= cost
        try:
            self._enqueue(call)
            await call.done
        finally:
            self._room += cost

    def _enqueue(self, call: _Call) -> None:
        self._queue.append(call)
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._run_batch)

    def _run_batch(self) -> None:
        for (engine, options), parts in self._take().items():
            texts = [text for _, part in parts for text in part]
            BATCH_SIZE.observe(len(texts))
            try:
                results = engine.infer(texts, options)
                start = 0
                for call, part in parts:
                    self._answer(call, results[start : start + len(part)])
                    start += len(part)
            except Exception as error:
                for call, _ in parts:
                    _fail(call, error)
        self._scheduled = bool(self._queue)
        if self._scheduled:
            self._loop.call_soon(self._run_batch)

    def _take(self) -> dict[tuple[Engine, Options], list[tuple[_Call, list[str]]]]:
        groups = defaultdict(list)
        budget = _BATCH_COST
        while self._queue and budget > 0:
            call = self._queue.popleft()
            if call.done.done():  # Cancelled, or past its deadline.
                continue
            start, texts = call.taken, call.texts
            while call.taken < len(texts) and budget > 0 and len(texts[call.taken]) <= _BATCH_COST:
                budget -= len(texts[call.taken]) + _DOCUMENT_COST
                call.taken += 1
            if call.taken > start:
                groups[call.engine, call.options].append((call, texts[start : call.taken]))
            else:
                self._run_in_thread(call)
        return groups

    def _run_in_thread(self, call: _Call) -> None:
        """For a single document that is over the budget, and would stall the loop."""
        text = call.texts[call.taken]
        call.taken += 1

        def finish(future: asyncio.Future[list[Result]]) -> None:
            try:
                self._answer(call, future.result())
            except Exception as error:
                _fail(call, error)

        running = self._loop.run_in_executor(None, call.engine.infer, [text], call.options)
        running.add_done_callback(finish)

    def _answer(self, call: _Call, results: list[Result]) -> None:
        if call.done.done():
            return
        call.deliver(results)
        if call.taken < len(call.texts):
            self._enqueue(call)
        else:
            call.done.set_result(None)


def _fail(call: _Call, error: Exception) -> None:
    if not call.done.done():
        call.done.set_exception(error)
