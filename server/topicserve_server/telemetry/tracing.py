"""A span for each call, when OpenTelemetry's own variables name a collector."""

import os
from collections.abc import Mapping

import grpc
from opentelemetry import propagate, trace

# By OpenTelemetry's conventions, the other codes are the caller's doing.
_SERVER_FAULTS = {
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
}


def start_span(
    tracer: trace.Tracer, service: str, method: str, metadata: Mapping[str, str]
) -> trace.Span:
    """A child of the caller's span, if the metadata names one."""
    attributes = {"rpc.system": "grpc", "rpc.service": service, "rpc.method": method}
    parent = propagate.extract(metadata)
    return tracer.start_span(f"{service}/{method}", parent, trace.SpanKind.SERVER, attributes)


def end_span(span: trace.Span, code: grpc.StatusCode, request_id: str) -> str:
    """Returns the trace's id, for the log."""
    span.set_attributes({"rpc.grpc.status_code": code.value[0], "request.id": request_id})
    if code in _SERVER_FAULTS:
        span.set_status(trace.StatusCode.ERROR)
    span.end()
    return trace.format_trace_id(span.get_span_context().trace_id)


def start_tracing() -> trace.Tracer | None:
    variables = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    if not any(map(os.environ.get, variables)):
        return None
    # Imported late, since most servers never need them.
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    os.environ.setdefault("OTEL_SERVICE_NAME", "topicserve")
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider.get_tracer("topicserve")
