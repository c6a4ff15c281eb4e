"""Runs plans over a blocking channel."""

from collections import deque
from collections.abc import Generator, Iterator
from typing import Any, TypeVar

import grpc

from topicserve.v1.topics_pb2_grpc import TopicServiceStub
from topicserve_client import channel
from topicserve_client.errors import TopicError
from topicserve_client.plans import Call, Chunks, Pages

T = TypeVar("T")


class Connection:
    """Safe to share between threads: each plan holds its own state."""

    def __init__(self, target: str, timeout: float | None) -> None:
        self._target = target
        self.timeout = timeout
        self._channel = channel.open_channel(grpc, target)
        self.stub = TopicServiceStub(self._channel)

    def close(self) -> None:
        self._channel.close()

    def run(self, call: Call[T]) -> T:
        try:
            reply = getattr(self.stub, call.method)(call.request, timeout=self._seconds(call))
        except grpc.RpcError as failure:
            raise self._explain(call, failure) from None
        return call.convert(reply)

    def pages(self, plan: Pages[T]) -> Iterator[T]:
        while plan.call:
            yield from self.run(plan.call)

    def chunks(self, plan: Chunks[T]) -> Generator[T, None, None]:
        pending: deque[tuple[Call[list[T]], Any]] = deque()
        try:
            for call in plan.calls():
                if plan.window == 1:  # A future would cost a thread, and most inputs end here.
                    yield from self.run(call)
                    continue
                method = getattr(self.stub, call.method)
                pending.append((call, method.future(call.request, timeout=self._seconds(call))))
                if len(pending) >= plan.window:
                    yield from self._collect(*pending.popleft())
            while pending:
                yield from self._collect(*pending.popleft())
            plan.finish()
        finally:
            for _, future in pending:
                future.cancel()

    def _collect(self, call: Call[T], future: Any) -> T:
        try:
            reply = future.result()
        except grpc.RpcError as failure:
            raise self._explain(call, failure) from None
        return call.convert(reply)

    def _seconds(self, call: Call[Any]) -> float | None:
        return self.timeout if call.timeout is None else call.timeout

    def _explain(self, call: Call[Any], failure: grpc.RpcError) -> TopicError:
        try:
            if failure.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                channel.probe(self._channel)
        except grpc.RpcError as probed:
            return channel.explain(call, failure, self._target, probed)
        return channel.explain(call, failure, self._target, None)
