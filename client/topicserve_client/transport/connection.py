"""Runs plans over a pool of channels, blocking or with asyncio."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from functools import cached_property, partial
from typing import Any, TypeVar

import grpc

from topicserve_client.plans import Call, Chunks, Pages
from topicserve_client.transport.channel import Endpoint, explain, probe
from topicserve_client.transport.pool import Pool, PooledChannel

T = TypeVar("T")


class _BaseConnection:
    _pool: Pool

    def __init__(self, endpoint: Endpoint, timeout: float | None) -> None:
        self._endpoint = endpoint
        self.timeout = timeout

    def watch(self, request: Any, timeout: float) -> Any:
        stub = self._pool.pick().stub
        return stub.WatchJob(request, timeout=timeout, metadata=self._endpoint.metadata)

    def _send(self, method: Any, call: Call[Any]) -> Any:
        timeout = self.timeout if call.timeout is None else call.timeout
        return method(call.request, timeout=timeout, metadata=self._endpoint.metadata)

    def _raise_unless_retryable(
        self, call: Call[Any], failure: grpc.RpcError, probed: grpc.RpcError | None
    ) -> None:
        error = explain(call, failure, self._endpoint.target, probed)
        if not call.recover(call.request, error):
            raise error from None


class Connection(_BaseConnection):
    """Safe to share between threads: each plan holds its own state."""

    def __init__(self, endpoint: Endpoint, timeout: float | None) -> None:
        super().__init__(endpoint, timeout)
        self._pool = Pool(partial(endpoint.open, grpc))

    def close(self) -> None:
        for pooled in self._pool.channels:
            pooled.channel.close()

    def run(self, call: Call[T]) -> T:
        pooled = self._pool.pick()
        try:
            reply, ended = self._send(getattr(pooled.stub, call.method).with_call, call)
        except grpc.RpcError as failure:
            return self._recover(call, pooled, failure)
        self._pool.record_process(pooled, ended.trailing_metadata())
        return call.convert(reply)

    def pages(self, plan: Pages[T]) -> Iterator[T]:
        while plan.call:
            yield from self.run(plan.call)

    def chunks(self, plan: Chunks[T]) -> Generator[T, None, None]:
        pending: deque[tuple[Call[list[T]], PooledChannel, Any]] = deque()
        try:
            for call in plan.calls():
                if plan.window == 1:  # A future would cost a thread, and most inputs end here.
                    yield from self.run(call)
                    continue
                pooled = self._pool.pick()
                future = self._send(getattr(pooled.stub, call.method).future, call)
                pending.append((call, pooled, future))
                if len(pending) >= plan.window:
                    yield from self._collect(*pending.popleft())
            while pending:
                yield from self._collect(*pending.popleft())
            plan.finish()
        finally:
            for _, _, future in pending:
                future.cancel()

    def _collect(self, call: Call[T], pooled: PooledChannel, future: Any) -> T:
        try:
            reply = future.result()
        except grpc.RpcError as failure:
            return self._recover(call, pooled, failure)
        self._pool.record_process(pooled, future.trailing_metadata())
        return call.convert(reply)

    def _recover(self, call: Call[T], pooled: PooledChannel, failure: grpc.RpcError) -> T:
        probed = None
        try:
            if failure.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                probe(pooled.channel)
        except grpc.RpcError as error:
            probed = error
        self._raise_unless_retryable(call, failure, probed)
        return self.run(call)


class AsyncConnection(_BaseConnection):
    """Belongs to the event loop of its first call, so it can be made before there is one."""

    @cached_property
    def _pool(self) -> Pool:  # type: ignore[override]
        return Pool(partial(self._endpoint.open, grpc.aio))

    async def close(self) -> None:
        for pooled in self._pool.channels:
            await pooled.channel.close()

    async def run(self, call: Call[T]) -> T:
        return await self._collect(*self._start(call))

    async def pages(self, plan: Pages[T]) -> AsyncIterator[T]:
        while plan.call:
            for item in await self.run(plan.call):
                yield item

    async def chunks(self, plan: Chunks[T]) -> AsyncGenerator[T, None]:
        pending: deque[tuple[Call[list[T]], PooledChannel, Any]] = deque()
        try:
            async for call in plan.async_calls():
                pending.append(self._start(call))
                if len(pending) >= plan.window:
                    for item in await self._collect(*pending.popleft()):
                        yield item
            while pending:
                for item in await self._collect(*pending.popleft()):
                    yield item
            plan.finish()
        finally:
            for _, _, started in pending:
                started.cancel()

    def _start(self, call: Call[T]) -> tuple[Call[T], PooledChannel, Any]:
        pooled = self._pool.pick()
        return call, pooled, self._send(getattr(pooled.stub, call.method), call)

    async def _collect(self, call: Call[T], pooled: PooledChannel, started: Any) -> T:
        try:
            reply = await started
        except grpc.RpcError as failure:
            probed = None
            try:
                if failure.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                    await probe(pooled.channel)
            except grpc.RpcError as error:
                probed = error
            self._raise_unless_retryable(call, failure, probed)
            return await self.run(call)
        self._pool.record_process(pooled, await started.trailing_metadata())
        return call.convert(reply)
