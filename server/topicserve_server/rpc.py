"""Puts handlers on the wire, with metrics and error statuses.

A handler is a method named after its RPC. It takes the request (or the stream of them), returns
or yields replies, and raises core's errors. Interceptors would do the same at a higher cost.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from topicserve.v1 import topics_pb2
from topicserve_server.metrics import RpcMetrics
from topicserve_server.statuses import to_status

SERVICE = topics_pb2.DESCRIPTOR.services_by_name["TopicService"]

_Context = grpc.aio.ServicerContext[Any, Any]


def add_handlers(server: grpc.aio.Server, services: Iterable[object]) -> None:
    handlers = {
        method.name: _handler(method, getattr(service, method.name))
        for service in services
        for method in SERVICE.methods
        if hasattr(service, method.name)
    }
    generic = grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)
    server.add_generic_rpc_handlers([generic])


def _handler(method: MethodDescriptor, handle: Any) -> "grpc.RpcMethodHandler[Any, Any]":
    codec: dict[str, Any] = {
        "request_deserializer": GetMessageClass(method.input_type).FromString,
        "response_serializer": GetMessageClass(method.output_type).SerializeToString,
    }
    if not method.server_streaming:
        metrics = RpcMetrics("unary", SERVICE.full_name, method.name)
        return grpc.unary_unary_rpc_method_handler(_unary(handle, metrics), **codec)
    if not method.client_streaming:
        metrics = RpcMetrics("server_stream", SERVICE.full_name, method.name)
        return grpc.unary_stream_rpc_method_handler(_streaming(handle, metrics), **codec)
    metrics = RpcMetrics("bidi_stream", SERVICE.full_name, method.name)
    return grpc.stream_stream_rpc_method_handler(_streaming(handle, metrics), **codec)


def _unary(
    handle: Callable[[Message], Awaitable[Message]], metrics: RpcMetrics
) -> Callable[[Message, _Context], Awaitable[Message]]:
    async def call(request: Message, context: _Context) -> Message:
        with _Call(metrics, context) as outcome:
            metrics.received()
            reply = await handle(request)
            metrics.sent()
            return reply
        return await context.abort(*outcome.status)

    return call


def _streaming(
    handle: Callable[[Any], AsyncIterator[Message]], metrics: RpcMetrics
) -> Callable[[Any, _Context], AsyncIterator[Message]]:
    async def counted(requests: AsyncIterator[Message]) -> AsyncIterator[Message]:
        async for request in requests:
            metrics.received()
            yield request

    async def call(request: Any, context: _Context) -> AsyncIterator[Message]:
        with _Call(metrics, context) as outcome:
            if isinstance(request, Message):
                metrics.received()
            else:
                request = counted(request)
            async for reply in handle(request):
                metrics.sent()
                yield reply
            return
        await context.abort(*outcome.status)

    return call


class _Call:
    """Counts one call. It swallows an error, and leaves the `status` to abort the call with."""

    __slots__ = ("_context", "_metrics", "_started", "status")

    def __init__(self, metrics: RpcMetrics, context: _Context) -> None:
        self._metrics = metrics
        self._context = context

    def __enter__(self) -> "_Call":
        self._started = self._metrics.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        code = grpc.StatusCode.OK
        if isinstance(error, Exception):
            self.status = to_status(error)
            code = self.status[0]
        elif isinstance(error, asyncio.CancelledError | GeneratorExit):
            remaining = self._context.time_remaining()
            expired = remaining is not None and remaining <= 0
            code = grpc.StatusCode.DEADLINE_EXCEEDED if expired else grpc.StatusCode.CANCELLED
        self._metrics.finish(self._started, code)
        return isinstance(error, Exception)
