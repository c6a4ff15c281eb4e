"""Runs plans over an asyncio channel."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from functools import cached_property
from typing import Any, TypeVar

import grpc

from topicserve.v1.topics_pb2_grpc import TopicServiceStub
from topicserve_client import channel
from topicserve_client.plans import Call, Chunks, Pages

T = TypeVar("T")


class AsyncConnection:
    """Belongs to the event loop of its first call, so it can be made before there is one."""

    def __init__(self, target: str, timeout: float | None) -> None:
        self._target = target
        self.timeout = timeout

    @cached_property
    def _channel(self) -> Any:
        return channel.open_channel(grpc.aio, self._target)

    @cached_property
    def stub(self) -> Any:
        return TopicServiceStub(self._channel)

    async def close(self) -> None:
        await self._channel.close()

    async def run(self, call: Call[T]) -> T:
        return await self._collect(call, self._start(call))

    async def pages(self, plan: Pages[T]) -> AsyncIterator[T]:
        while plan.call:
            for item in await self.run(plan.call):
                yield item

    async def chunks(self, plan: Chunks[T]) -> AsyncGenerator[list[T], None]:
        pending: deque[tuple[Call[list[T]], Any]] = deque()
        try:
            async for call in plan.async_calls():
                pending.append((call, self._start(call)))
                if len(pending) >= plan.window:
                    yield await self._collect(*pending.popleft())
            while pending:
                yield await self._collect(*pending.popleft())
            plan.finish()
        finally:
            for _, started in pending:
                started.cancel()

    def _start(self, call: Call[Any]) -> Any:
        timeout = self.timeout if call.timeout is None else call.timeout
        return getattr(self.stub, call.method)(call.request, timeout=timeout)

    async def _collect(self, call: Call[T], started: Any) -> T:
        try:
            reply = await started
        except grpc.RpcError as failure:
            try:
                if failure.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                    await channel.probe(self._channel)
            except grpc.RpcError as probed:
                raise channel.explain(call, failure, self._target, probed) from None
            raise channel.explain(call, failure, self._target, None) from None
        return call.convert(reply)
