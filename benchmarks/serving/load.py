"""The load generator.

Requests are encoded before the clock starts and replies are read after it stops, so that a figure
is the server's and not its client library's.
"""

import asyncio
import gc
import math
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, TypeVar

import grpc
import numpy as np
import uvloop

from benchmarks.harness import Failed
from benchmarks.serving.servers import Server
from benchmarks.serving.wires import Wire
from benchmarks.serving.workload import batches

T = TypeVar("T")


class Figures(NamedTuple):
    calls: float
    documents_per_second: float
    p50_ms: float
    p99_ms: float
    cpu_us_per_document: float
    memory_mib: float
    # Near 1, the generator was the limit, and the server could have done more.
    generator_busy: float


class Calls:
    """Prepared calls to one server, each of which is made at most once."""

    def __init__(self, channel: grpc.aio.Channel, wire: Wire, texts: list[str], size: int) -> None:
        self.size = size
        self.latencies: list[float] = []
        self._wire = wire
        self._method = channel.unary_unary(wire.method)
        self._waiting = [wire.encode(batch) for batch in reversed(batches(texts, size))]
        self._replies: list[bytes] = []

    def __len__(self) -> int:
        return len(self._waiting)

    async def one(self) -> None:
        request = self._waiting.pop()
        sent = time.perf_counter()
        self._replies.append(await self._method(request, timeout=120))
        self.latencies.append(time.perf_counter() - sent)

    async def closed_loop(self, callers: int, seconds: float = math.inf) -> None:
        """Each caller sends its next request as soon as its last is answered."""
        end = time.perf_counter() + seconds

        async def caller() -> None:
            while self._waiting and time.perf_counter() < end:
                await self.one()

        await asyncio.gather(*(caller() for _ in range(callers)))

    async def open_loop(self, rate: float, seconds: float) -> None:
        """Calls arrive as a Poisson process, whether or not earlier ones have been answered."""
        gaps = random.Random(0)
        due = time.perf_counter()
        sent = []
        for _ in range(min(len(self), round(rate * seconds))):
            due += gaps.expovariate(rate)
            await asyncio.sleep(due - time.perf_counter())
            sent.append(asyncio.create_task(self.one()))
        await asyncio.gather(*sent)

    def percentile_ms(self, percent: float) -> float:
        return float(np.percentile(self.latencies, percent)) * 1e3

    def check(self) -> None:
        if any(self._wire.count_results(reply) != self.size for reply in self._replies):
            raise Failed("It did not return one result for each document.")


async def measure(server: Server, calls: Calls, load: Callable[[], Awaitable[None]]) -> Figures:
    cpu_before = sum(server.cpu_seconds().values())
    start, own_start = time.perf_counter(), time.process_time()
    await load()
    seconds, own_seconds = time.perf_counter() - start, time.process_time() - own_start
    cpu_seconds = sum(server.cpu_seconds().values()) - cpu_before
    calls.check()
    documents = len(calls.latencies) * calls.size
    return Figures(
        calls=len(calls.latencies),
        documents_per_second=documents / seconds,
        p50_ms=calls.percentile_ms(50),
        p99_ms=calls.percentile_ms(99),
        cpu_us_per_document=cpu_seconds / documents * 1e6,
        memory_mib=server.memory_mib(),
        generator_busy=own_seconds / seconds,
    )


@asynccontextmanager
async def warmed_up(server: Server, texts: list[str]) -> AsyncIterator[grpc.aio.Channel]:
    """A channel to a server that has answered these texts, in every shape of call."""
    peer, few = server.peer, min(128, len(texts) // 4)
    async with grpc.aio.insecure_channel(server.target) as channel:
        await Calls(channel, peer.wire, texts[2 * few :], 64).closed_loop(4)
        await Calls(channel, peer.crowd_wire or peer.wire, texts[:few], 1).closed_loop(32)
        await Calls(channel, peer.wire, texts[few : 2 * few], 1).closed_loop(1)
        yield channel


def drive(work: Coroutine[Any, Any, T]) -> T:
    gc.freeze()  # Or a collection that walks the corpora would count as the server's latency.
    return uvloop.run(work)
