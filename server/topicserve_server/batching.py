"""Runs the documents of waiting calls together, without a timer.

A batch is whatever has arrived, up to a budget, so a lone call never waits for company. Small
calls have a queue of their own, so no large one holds them up. Large ones take turns, a batch at a
time, but only the oldest few do, so that a long queue does not make them all late.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from topicserve_core.analysis.punctuation import count_punctuation
from topicserve_core.engine import Options, Result, Scores
from topicserve_core.errors import Overloaded
from topicserve_server.registry import Served
from topicserve_server.telemetry import metrics
from topicserve_server.transport.calls import seconds_left

# Costs are in characters. Beyond its text, a document costs a little, and so does its answer.
_DOCUMENT_COST = 90
_LISTED_TOPIC_COST = 20
_EXPLANATION_COST = 1_500
# For each mark beyond the share that prose has, and that the analyzer's cache answers.
_PUNCTUATION_COST = 30
_CHARACTERS_PER_FREE_MARK = 10
_TURN_TAKERS = 8
# The share of its time that a call may be expected to spend waiting. The rest is for error.
_DEADLINE_SHARE = 0.5
# How many batches the estimate of speed remembers.
_MEMORY = 50

Deliver = Callable[[list[Result]], None]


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
    # The cost of the texts that are still to be taken into batches, and how many have been.
    cost: int
    taken: int = 0


class _Queue(deque[_Call]):
    cost = 0


_Parts = list[tuple[_Call, list[str]]]


class Batcher:
    """Used only on the event loop.

    `gather` lets calls that have reached the process join the queue, before each batch; it is told
    whether large calls are waiting. With `in_thread`, batches run off the loop, one at a time.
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
        # Not the loop's own threads, which may all be waiting for an unreachable store.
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
                # Gathering counts, so that an overload's own cost is allowed for.
                self._recent_seconds += time.perf_counter() - began - self._recent_seconds / _MEMORY
                self._recent_cost += cost + 1 - self._recent_cost / _MEMORY
        finally:
            self._running = None

    def _take(self) -> tuple[dict[tuple[Served, Options], _Parts], int]:
        """A batch and its cost, from the two queues by turns, so that neither can starve."""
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
                queue.insert(0 if small_turn else _TURN_TAKERS, call)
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
