"""What a server gets done, and how soon it refuses the rest, when it is sent five times too much.

Nothing is retried. An overload takes more texts than a corpus has, so here they are sent again
and again, and the peak is taken on texts that the server has seen too.
"""

import asyncio
import itertools
import time
from collections import defaultdict
from collections.abc import Awaitable

import grpc
import numpy as np

from benchmarks.harness import note, table
from benchmarks.serving import load, peers
from benchmarks.serving.servers import Server, running
from benchmarks.serving.workload import Corpus, batches
from topicserve_client.transport.channel import DEFAULT_TIMEOUT

_FACTOR = 5
_SIZES = (256, 64, 8, 1)
_TEXTS = 2_048
_OK, _REFUSED = grpc.StatusCode.OK, grpc.StatusCode.UNAVAILABLE
_HEADER = [
    "documents a call",
    "peak documents/s",
    "sent / peak",
    "completed / peak",
    "answer p99 ms",
    "refused",
    "refusal p50, p99 ms",
    "failed otherwise",
    "health checks answered",
    "health p99 ms",
    "generator busy",
]


class Outcomes:
    def __init__(self) -> None:
        # By status, when each call ended and how long it took.
        self._calls: dict[grpc.StatusCode, list[tuple[float, float]]] = defaultdict(list)

    async def add(self, call: Awaitable[object]) -> None:
        sent, code = time.perf_counter(), _OK
        try:
            await call
        except grpc.aio.AioRpcError as error:
            code = error.code()
        self._calls[code].append((now := time.perf_counter(), now - sent))

    def count(self, *codes: grpc.StatusCode) -> int:
        return sum(len(self._calls[code]) for code in codes or list(self._calls))

    def rate(self, start: float, end: float) -> float:
        """Of the calls that succeeded between these times."""
        return sum(start <= ended < end for ended, _ in self._calls[_OK]) / (end - start)

    def milliseconds(self, code: grpc.StatusCode, *percents: int) -> str:
        seconds = [took for _, took in self._calls[code]]
        return ", ".join(f"{np.percentile(seconds, p) * 1e3:,.0f}" for p in percents if seconds)


def report(corpus: Corpus) -> None:
    rows = []
    for size in _SIZES:
        note(f"{corpus.name}: overload with {size} documents a call")
        with running(peers.topicserve(corpus.store, corpus.name)) as server:
            rows.append(load.drive(_row(server, corpus, size)))
    table(
        f"{corpus.name}: {_FACTOR} times the peak rate, or all that one core sends", _HEADER, rows
    )


async def _row(server: Server, corpus: Corpus, size: int) -> list[str]:
    texts, wire, seconds = corpus.unseen(0)[:_TEXTS], server.peer.wire, corpus.effort.seconds
    requests = itertools.cycle([wire.encode(batch) for batch in batches(texts, size)])
    own_connection = [("grpc.use_local_subchannel_pool", 1)]
    async with (
        load.warmed_up(server, texts) as channel,
        grpc.aio.insecure_channel(server.target, own_connection) as prober,
    ):
        method = channel.unary_unary(wire.method)
        check = prober.unary_unary("/grpc.health.v1.Health/Check")

        async def caller(outcomes: Outcomes, end: float) -> None:
            while time.perf_counter() < end:
                await outcomes.add(method(next(requests), timeout=DEFAULT_TIMEOUT))

        peak = 0.0
        for callers in (4, 64):
            closed, start = Outcomes(), time.perf_counter()
            await asyncio.gather(*(caller(closed, start + seconds) for _ in range(callers)))
            peak = max(peak, closed.rate(start, time.perf_counter()))

        calls, checks, sent, checked = Outcomes(), Outcomes(), 0, 0
        start, own_start = time.perf_counter(), time.process_time()
        async with asyncio.TaskGroup() as tasks:
            # Long enough that the queue is full for most of it.
            while (elapsed := time.perf_counter() - start) < 4 * seconds:
                # A few at a time, so that a generator that has fallen behind still reads replies.
                for _ in range(min(int(elapsed * peak * _FACTOR) - sent, 16)):
                    tasks.create_task(calls.add(method(next(requests), timeout=DEFAULT_TIMEOUT)))
                    sent += 1
                if checked < elapsed * 10:
                    tasks.create_task(checks.add(check(b"", timeout=3)))  # As our probes wait.
                    checked += 1
                await asyncio.sleep(0 if elapsed * peak * _FACTOR - sent > 1 else 0.001)
            busy = (time.process_time() - own_start) / elapsed
    return [
        str(size),
        f"{peak * size:,.0f}",
        f"{sent / elapsed / peak:.1f}",
        f"{calls.rate(start, start + elapsed) / peak:.0%}",
        calls.milliseconds(_OK, 99),
        f"{calls.count(_REFUSED) / sent:.0%}",
        calls.milliseconds(_REFUSED, 50, 99),
        f"{1 - calls.count(_OK, _REFUSED) / sent:.1%}",
        f"{checks.count(_OK)} of {checks.count()}",
        checks.milliseconds(_OK, 99),
        f"{busy:.0%}",
    ]
