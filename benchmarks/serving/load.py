"""Closed-loop load: each caller sends its next request as soon as its last is answered."""

import asyncio
import gc
import time
from dataclasses import dataclass

import grpc
import numpy as np
import uvloop

from benchmarks.serving.peers import Peer, Server
from benchmarks.serving.workload import Shape, Workload


@dataclass(frozen=True)
class Measurement:
    peer: str
    shape: str
    calls: int
    documents_per_second: float
    p50_ms: float
    p99_ms: float
    cpu_us_per_document: float
    memory_mib: float


def measure(peer: Peer, server: Server, texts: Workload) -> list[Measurement]:
    """Warm a server up in every shape, then measure it in each."""

    async def run() -> list[Measurement]:
        async with grpc.aio.insecure_channel(server.target) as channel:
            for shape, batches in texts.warm_up.items():
                await _drive(peer, server, channel, shape, batches)
            return [
                await _drive(peer, server, channel, shape, batches)
                for shape, batches in texts.measured.items()
            ]

    gc.freeze()  # Or a collection that walks the corpus would count as the server's latency.
    return uvloop.run(run())


async def _drive(
    peer: Peer, server: Server, channel: grpc.aio.Channel, shape: Shape, batches: list[list[str]]
) -> Measurement:
    # Requests are encoded before the clock starts and replies read after it stops, so that a
    # figure is the server's and not its client library's.
    method = channel.unary_unary(peer.wire.method)
    requests = iter([peer.wire.encode(batch) for batch in batches])
    replies: list[bytes] = []
    latencies: list[float] = []

    async def caller() -> None:
        for request in requests:
            sent = time.perf_counter()
            replies.append(await method(request, timeout=60))
            latencies.append(time.perf_counter() - sent)

    cpu_before = server.cpu_seconds()
    start = time.perf_counter()
    await asyncio.gather(*(caller() for _ in range(shape.callers)))
    seconds = time.perf_counter() - start
    cpu_seconds = server.cpu_seconds() - cpu_before

    if any(peer.wire.count_results(reply) != shape.batch_size for reply in replies):
        raise SystemExit(f"{peer.name} did not return one result for each document.")
    documents = len(batches) * shape.batch_size
    p50, p99 = np.percentile(latencies, [50, 99]) * 1e3
    return Measurement(
        peer=peer.name,
        shape=shape.name,
        calls=len(batches),
        documents_per_second=documents / seconds,
        p50_ms=float(p50),
        p99_ms=float(p99),
        cpu_us_per_document=cpu_seconds / documents * 1e6,
        memory_mib=server.memory_bytes() / 2**20,
    )
