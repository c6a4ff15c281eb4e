"""Runs plans over a blocking channel."""

from collections import deque
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any, TypeVar

import grpc

from topicserve_client.errors import TopicError
from topicserve_client.plans import Call, Chunks, Pages
from topicserve_client.transport import channel
from topicserve_client.transport.pool import Pool, PooledChannel

T = TypeVar("T")


class Connection:
    """Safe to share between threads: each plan holds its own state."""

    def __init__(self, endpoint: channel.Endpoint, timeout: float | None) -> None:
        self._endpoint = endpoint
        self.timeout = timeout
        self._pool = Pool(partial(endpoint.open, grpc))

    def close(self) -> None:
        for lane in self._pool.lanes:
            lane.channel.close()

    def run(self, call: Call[T]) -> T:
        lane = self._pool.pick()
        try:
            reply, ended = self._send(getattr(lane.stub, call.method).with_call, call)
        except grpc.RpcError as failure:
            return self._recover(call, self._explain(call, lane, failure))
        self._pool.learn(lane, ended.trailing_metadata())
        return call.convert(reply)

    def watch(self, request: Any, timeout: float) -> Any:
        stub = self._pool.pick().stub
        return stub.WatchJob(request, timeout=timeout, metadata=self._endpoint.metadata)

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
                lane = self._pool.pick()
                future = self._send(getattr(lane.stub, call.method).future, call)
                pending.append((call, lane, future))
                if len(pending) >= plan.window:
                    yield from self._collect(*pending.popleft())
            while pending:
                yield from self._collect(*pending.popleft())
            plan.finish()
        finally:
            for _, _, future in pending:
                future.cancel()

    def _send(self, method: Any, call: Call[Any]) -> Any:
        timeout = self.timeout if call.timeout is None else call.timeout
        return method(call.request, timeout=timeout, metadata=self._endpoint.metadata)

    def _collect(self, call: Call[T], lane: PooledChannel, future: Any) -> T:
        try:
            reply = future.result()
        except grpc.RpcError as failure:
            return self._recover(call, self._explain(call, lane, failure))
        self._pool.learn(lane, future.trailing_metadata())
        return call.convert(reply)

    def _recover(self, call: Call[T], error: TopicError) -> T:
        if not call.recover(call.request, error):
            raise error from None
        return self.run(call)

    def _explain(self, call: Call[Any], lane: PooledChannel, failure: grpc.RpcError) -> TopicError:
        try:
            if failure.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                channel.probe(lane.channel)
        except grpc.RpcError as probed:
            return channel.explain(call, failure, self._endpoint.target, probed)
        return channel.explain(call, failure, self._endpoint.target, None)
