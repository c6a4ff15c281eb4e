"""Puts handlers on the wire.

A handler is a method named after its RPC. It takes the request (or the stream of them), returns
or yields replies, and raises core's errors. Interceptors would do the same at a higher cost.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health
from grpc_reflection.v1alpha import reflection, reflection_pb2

from topicserve.v1 import topics_pb2
from topicserve_core.errors import InvalidInput
from topicserve_server.telemetry.metrics import RpcMetrics
from topicserve_server.transport.calls import Call, Calls, Context

SERVICE = topics_pb2.DESCRIPTOR.services_by_name["TopicService"]
_REFLECTION = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]


def add_handlers(server: grpc.aio.Server, calls: Calls, services: Iterable[object]) -> None:
    """Reflection is added in the same way, so that it too needs a token."""
    handlers = {
        method.name: getattr(service, method.name)
        for service in services
        for method in SERVICE.methods
        if hasattr(service, method.name)
    }
    _add(server, calls, SERVICE, handlers)
    names = [SERVICE.full_name, health.SERVICE_NAME, _REFLECTION.full_name]
    describe = reflection.aio.ReflectionServicer(names).ServerReflectionInfo
    _add(
        server, calls, _REFLECTION, {"ServerReflectionInfo": partial(describe, unused_context=None)}
    )


def _add(
    server: grpc.aio.Server, calls: Calls, service: ServiceDescriptor, handlers: dict[str, Any]
) -> None:
    wrapped = {
        name: _handler(service.methods_by_name[name], handle, calls)
        for name, handle in handlers.items()
    }
    # Unlike generic handlers, each has its own backlog in gRPC, so a flood of one spares the rest.
    server.add_registered_method_handlers(service.full_name, wrapped)


def _handler(
    method: MethodDescriptor, handle: Any, calls: Calls
) -> "grpc.RpcMethodHandler[Any, Any]":
    """Requests are parsed here and not by gRPC, which would answer a bad one with UNKNOWN."""
    parse = partial(_parse, GetMessageClass(method.input_type))
    serialize = GetMessageClass(method.output_type).SerializeToString
    metrics = partial(RpcMetrics, method.containing_service.full_name, method.name)
    if not method.server_streaming:
        unary = _unary(parse, handle, calls, metrics("unary"))
        return grpc.unary_unary_rpc_method_handler(unary, None, serialize)
    if not method.client_streaming:
        streaming = _streaming(parse, handle, calls, metrics("server_stream"))
        return grpc.unary_stream_rpc_method_handler(streaming, None, serialize)
    streaming = _streaming(parse, handle, calls, metrics("bidi_stream"))
    return grpc.stream_stream_rpc_method_handler(streaming, None, serialize)


def _parse(kind: type[Message], data: bytes) -> Message:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidInput(
            f"The request is no valid {kind.DESCRIPTOR.name}. Is all of its text UTF-8?"
        ) from None


def _unary(
    parse: Callable[[bytes], Message],
    handle: Callable[[Message], Awaitable[Message]],
    calls: Calls,
    metrics: RpcMetrics,
) -> Callable[[bytes, Context], Awaitable[Message]]:
    async def answer(request: bytes, context: Context) -> Message:
        with Call(calls, metrics, context) as call:
            call.admit()
            metrics.received()
            reply = await handle(parse(request))
            metrics.sent()
            return reply
        return await context.abort(*call.status)

    return answer


def _streaming(
    parse: Callable[[bytes], Message],
    handle: Callable[[Any], AsyncIterator[Message]],
    calls: Calls,
    metrics: RpcMetrics,
) -> Callable[[Any, Context], AsyncIterator[Message]]:
    def read(request: bytes) -> Message:
        metrics.received()
        return parse(request)

    async def answer(request: Any, context: Context) -> AsyncIterator[Message]:
        with Call(calls, metrics, context) as call:
            call.admit()
            single = isinstance(request, bytes)
            async for reply in handle(
                read(request) if single else (read(r) async for r in request)
            ):
                metrics.sent()
                yield reply
            return
        await context.abort(*call.status)

    return answer
