"""Registers the services' handlers with gRPC.

A handler is a method named after its RPC. It takes the request (or the stream of them), returns
or yields replies, and raises core's errors. Interceptors would do the same at a higher cost.
"""

from collections.abc import AsyncIterator, Iterable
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
    request_type = GetMessageClass(method.input_type)
    serialize = GetMessageClass(method.output_type).SerializeToString
    metrics = RpcMetrics(method)

    def parse(data: bytes) -> Message:
        """Not left to gRPC, which would answer a malformed request with UNKNOWN."""
        metrics.received()
        try:
            return request_type.FromString(data)
        except DecodeError:
            raise InvalidInput(
                f"The request is no valid {method.input_type.name}. Is all of its text UTF-8?"
            ) from None

    async def unary(request: bytes, context: Context) -> Any:
        with Call(calls, metrics, context) as call:
            call.admit()
            reply = await handle(parse(request))
            metrics.sent()
            return reply
        return await context.abort(*call.status)

    async def streaming(request: Any, context: Context) -> AsyncIterator[Message]:
        with Call(calls, metrics, context) as call:
            call.admit()
            parsed = (parse(r) async for r in request) if metrics.reads_stream else parse(request)
            async for reply in handle(parsed):
                metrics.sent()
                yield reply
            return
        await context.abort(*call.status)

    if method.client_streaming:
        return grpc.stream_stream_rpc_method_handler(streaming, None, serialize)
    if method.server_streaming:
        return grpc.unary_stream_rpc_method_handler(streaming, None, serialize)
    return grpc.unary_unary_rpc_method_handler(unary, None, serialize)
