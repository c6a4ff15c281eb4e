"""Runs plans over an asyncio channel."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from functools import cached_property, partial
from typing import Any, TypeVar

import grpc

from topicserve_client.plans import Call, Chunks, Pages
from topicserve_client.transport import channel
from topicserve_client.transport.pool import Pool, PooledChannel

T = TypeVar("T")


class AsyncConnection:
    """Belongs to the event loop of its first call, so it can be made before there is one."""

    def __init__(self, endpoint: channel.Endpoint, timeout: float | None) -> None:
        self._endpoint = endpoint
        self.timeout = timeout

    @cached_property
    def _pool(self) -> Pool:
        return Pool(partial(self._endpoint.open, grpc.aio))

    async def close(self) -> None:
        for lane in self._pool.lanes:
            await lane.channel.close()

    async def run(self, call: Call[T]) -> T:
        return await self._collect(call, *self._start(call))

    def watch(self, request: Any, timeout: float) -> Any:
        stub = self._pool.pick().stub
        return stub.WatchJob(request, timeout=timeout, metadata=self._endpoint.metadata)

    async def pages(self, plan: Pages[T]) -> AsyncIterator[T]:
        while plan.call:
            for item in await self.run(plan.call):
                yield item

    async def chunks(self, plan: Chunks[T]) -> AsyncGenerator[list[T], None]:
        pending: deque[tuple[Call[list[T]], PooledChannel, Any]] = deque()
        try:
            async for call in plan.async_calls():
                pending.append((call, *self._start(call)))
                if len(pending) >= plan.window:
                    yield await self._collect(*pending.popleft())
            while pending:
                yield await self._collect(*pending.popleft())
            plan.finish()
        finally:
            for _, _, started in pending:
                started.cancel()

    def _start(self, call: Call[Any]) -> tuple[PooledChannel, Any]:
        lane = self._pool.pick()
        timeout = self.timeout if call.timeout is None else call.timeout
        method = getattr(lane.stub, call.method)
        return lane, method(call.request, timeout=timeout, metadata=self._endpoint.metadata)

    async def _collect(self, call: Call[T], lane: PooledChannel, started: Any) -> T:
        try:
            reply = await started
        except grpc.RpcError as failure:
            try:
                if failure.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                    await channel.probe(lane.channel)
            except grpc.RpcError as probed:
                raise channel.explain(call, failure, self._endpoint.target, probed) from None
            error = channel.explain(call, failure, self._endpoint.target, None)
            if not call.recover(call.request, error):
                raise error from None
            return await self.run(call)
        self._pool.learn(lane, await started.trailing_metadata())
        return call.convert(reply)
