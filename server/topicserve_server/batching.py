"""Dynamic batching: runs the documents of waiting calls together, without a timer.

A batch is whatever has arrived, up to a budget, so a lone call never waits. The Scheduler sends
each document to a Batcher. Most batches run on the event loop: each takes a few milliseconds, less
than a hand-over to a thread would cost. Only what would stall the loop runs in a thread.
"""

import asyncio
import os
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby

from topicserve_core.analysis.punctuation import count_punctuation
from topicserve_core.engine import Options, Result, Scores
from topicserve_core.errors import Overloaded
from topicserve_server.registry import Served
from topicserve_server.telemetry import metrics
from topicserve_server.transport.calls import Calls, seconds_left

# Costs are in characters. A document costs its text, a fixed overhead, and a share for its answer.
_BATCH_COST = 48_000
_SLOW_BATCH_COST = 8_000
_DOCUMENT_COST = 90
_LISTED_TOPIC_COST = 20
_EXPLANATION_COST = 1_500
# Punctuation beyond what prose has misses the analyzer's cache, so each such mark costs extra.
_PUNCTUATION_COST = 30
_CHARACTERS_PER_FREE_MARK = 10
# Only the oldest few large calls are served round-robin, or a long queue would make them all late.
_ROUND_ROBIN_CALLS = 8
# A call is refused if its expected wait is over this share of the time to its deadline.
_DEADLINE_SHARE = 0.5
# Throughput is an exponential moving average over about 50 batches.
_DECAY = 0.98
# gRPC hands over one call at a time, and each takes several loop iterations to arrive.
_QUIET_ITERATIONS = 12
_GATHER_SECONDS = 0.008

Deliver = Callable[[list[Result]], None]


class Scheduler:
    """A process's batchers. Used only on the event loop."""

    def __init__(self, calls: Calls, max_wait: float) -> None:
        self._calls = calls
        self._started_before = 0
        self._on_loop = Batcher(_BATCH_COST, max_wait, self._gather)
        # A thread each, so that one huge document does not hold up a sentence encoder's calls.
        self._long_texts = Batcher(_BATCH_COST, max_wait, self._gather, in_thread=True)
        self._slow_models = Batcher(_SLOW_BATCH_COST, max_wait, self._gather, in_thread=True)

    def queued_documents(self) -> int:
        batchers = (self._on_loop, self._long_texts, self._slow_models)
        return sum(batcher.queued_documents() for batcher in batchers)

    async def infer(
        self, served: Served, texts: list[str], options: Options, deliver: Deliver
    ) -> None:
        """Pass the results to `deliver`, in order, a batch at a time."""

        def batcher_for(cost: int) -> Batcher:
            if served.engine.is_slow:
                return self._slow_models
            return self._long_texts if cost > _BATCH_COST else self._on_loop

        end = 0
        for batcher, run in groupby(map(text_cost, texts), batcher_for):
            costs = list(run)
            start, end = end, end + len(costs)
            await batcher.infer(served, texts[start:end], costs, options, deliver)

    async def _gather(self, backlog: bool) -> None:
        """Yield to the event loop for as long as calls keep arriving, within a limit."""
        calls, quiet = self._calls, 0
        alone = calls.started - self._started_before == 1 and not backlog
        self._started_before = calls.started
        if alone:  # Nothing suggests that another is coming.
            return
        deadline = time.perf_counter() + _GATHER_SECONDS
        while quiet < _QUIET_ITERATIONS and time.perf_counter() < deadline:
            started = calls.started
            os.sched_yield()  # gRPC's own threads may be waiting for this core.
            await asyncio.sleep(0)
            quiet = quiet + 1 if calls.started == started else 0


@dataclass(slots=True, eq=False)
class _Call:
    served: Served
    texts: list[str]
    text_costs: list[int]
    options: Options
    deliver: Deliver
    done: asyncio.Future[None]
    arrived: float
    document_cost: int
    # The cost of the texts not yet in a batch, and how many texts are already batched.
    cost: int
    taken: int = 0


class _Queue(deque[_Call]):
    cost = 0


_Parts = list[tuple[_Call, list[str]]]


class Batcher:
    """Runs one batch at a time, alternating between its queues of small and of large calls.

    `gather` is awaited before each batch, so that calls that have reached the process can join it.
    It is told whether large calls are waiting.
    """

    def __init__(
        self,
        batch_cost: int,
        max_wait: float,
        gather: Callable[[bool], Awaitable[None]],
        *,
        in_thread: bool = False,
    ) -> None:
        self._batch_cost = batch_cost
        self._max_wait = max_wait
        self._gather = gather
        # Not the default executor, whose threads may all be blocked on an unreachable store.
        self._thread = ThreadPoolExecutor(1, "batches") if in_thread else None
        self._small, self._large = _Queue(), _Queue()
        self._last = self._large
        self._running: asyncio.Task[None] | None = None
        self._recent_seconds, self._recent_cost = 0.0, 1.0

    def queued_documents(self) -> int:
        calls = (*self._small, *self._large)
        return sum(len(call.texts) - call.taken for call in calls if not call.done.done())

    async def infer(
        self, served: Served, texts: list[str], costs: list[int], options: Options, deliver: Deliver
    ) -> None:
        """Pass the results to `deliver`, in order, a batch at a time. `costs` are `text_cost`s."""
        each = _document_cost(served, options)
        cost = sum(costs) + each * len(texts)
        queue = self._small if cost <= self._batch_cost // 2 else self._large
        if queue.cost > self._batch_cost:
            self._admit(queue.cost)
        loop = asyncio.get_running_loop()
        now = time.perf_counter()
        call = _Call(served, texts, costs, options, deliver, loop.create_future(), now, each, cost)
        queue.append(call)
        queue.cost += cost
        if not self._running:
            self._running = loop.create_task(self._run())
        try:
            await call.done
        finally:
            queue.cost -= call.cost
            call.texts = []  # If it was cancelled, it stays in the queue until its turn.

    def _admit(self, cost_ahead: int) -> None:
        wait = cost_ahead * self._recent_seconds / self._recent_cost
        left = seconds_left()
        if wait > self._max_wait or (left is not None and wait > left * _DEADLINE_SHARE):
            raise Overloaded

    async def _run(self) -> None:
        try:
            while self._small or self._large:
                began = time.perf_counter()
                await self._gather(bool(self._large))
                groups, cost = self._take()
                for (served, options), parts in groups.items():
                    await self._answer(served, options, parts)
                # This includes gathering, which takes longer under overload.
                self._recent_seconds = _DECAY * self._recent_seconds + time.perf_counter() - began
                self._recent_cost = _DECAY * self._recent_cost + cost + 1
        finally:
            self._running = None

    def _take(self) -> tuple[dict[tuple[Served, Options], _Parts], int]:
        """The next batch, grouped by model and options, and its cost."""
        small_turn = self._small and not (self._large and self._last is self._small)
        queue = self._last = self._small if small_turn else self._large
        groups: dict[tuple[Served, Options], _Parts] = defaultdict(list)
        budget, now = self._batch_cost, time.perf_counter()
        while queue and budget > 0:
            if (call := queue.popleft()).done.done():  # Cancelled, or past its deadline.
                continue
            start, texts, before = call.taken, call.texts, budget
            if not start:
                metrics.QUEUE_TIME.observe(now - call.arrived)
            while call.taken < len(texts) and budget > 0:
                budget -= call.text_costs[call.taken] + call.document_cost
                call.taken += 1
            call.cost -= before - budget
            queue.cost -= before - budget
            groups[call.served, call.options].append((call, texts[start : call.taken]))
            if call.cost:
                queue.insert(0 if small_turn else _ROUND_ROBIN_CALLS, call)
        return groups, self._batch_cost - budget

    async def _answer(self, served: Served, options: Options, parts: _Parts) -> None:
        texts = [text for _, part in parts for text in part]
        try:
            if self._thread:
                work = self._thread.submit(_infer, served, texts, options)
                scores, results = await asyncio.wrap_future(work)
            else:
                scores, results = _infer(served, texts, options)
            served.health.observe(scores, results)
            start = 0
            for call, part in parts:
                if not call.done.done():
                    call.deliver(results[start : start + len(part)])
                    if not call.cost:
                        call.done.set_result(None)
                start += len(part)
        except Exception as error:
            for call, _ in parts:
                if not call.done.done():
                    call.done.set_exception(error)


def text_cost(text: str) -> int:
    excess = count_punctuation(text) - len(text) // _CHARACTERS_PER_FREE_MARK
    return len(text) + _PUNCTUATION_COST * max(excess, 0)


def _document_cost(served: Served, options: Options) -> int:
    topics = len(served.manifest.topics)
    listed = min(options.top_k or topics, topics)
    # An explanation runs the model on each term, and so grows with the topics too.
    explanation = (_EXPLANATION_COST + _LISTED_TOPIC_COST * topics) * options.explain
    return _DOCUMENT_COST + _LISTED_TOPIC_COST * listed + explanation


def _infer(served: Served, texts: list[str], options: Options) -> tuple[Scores, list[Result]]:
    began = time.perf_counter()
    scores = served.engine.score(texts)
    results = served.engine.results(scores, options)
    metrics.BATCH_SIZE.observe(len(texts))
    metrics.ANALYSIS_TIME.observe(scores.analysis_seconds)
    metrics.MODEL_TIME.observe(time.perf_counter() - began - scores.analysis_seconds)
    return scores, results
