"""What happens around every call: its token is checked, and it is counted, logged and traced."""

import logging
import re
import time
import uuid
from contextvars import ContextVar
from typing import Any

import grpc
from opentelemetry.trace import Span, Tracer

from topicserve_core.errors import Overloaded
from topicserve_server.process.siblings import Siblings
from topicserve_server.telemetry.metrics import SHED_CALLS, RpcMetrics
from topicserve_server.telemetry.tracing import end_span, start_span
from topicserve_server.transport.access import Tokens
from topicserve_server.transport.statuses import to_status

_log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]

_REQUEST_ID = "x-request-id"
_PLAIN_ID = re.compile(r"[\w.:=/+-]{1,128}", re.ASCII)
# gRPC rounds a timeout up by as much as 4%, so a client's cancellation can precede our deadline.
_DEADLINE_ERROR_SHARE = 0.05
_DEADLINE_ERROR_SECONDS = 0.01
_current: ContextVar[Context] = ContextVar("call")


def seconds_left() -> float | None:
    """Until the deadline of the call that is being handled, if it has one."""
    context = _current.get(None)
    return context.time_remaining() if context else None


class Calls:
    """What one process's calls share. Used only on the event loop."""

    def __init__(self, tokens: Tokens, tracer: Tracer | None, siblings: Siblings) -> None:
        self.tokens = tokens
        self.tracer = tracer
        self.logs_all = _log.isEnabledFor(logging.DEBUG)
        # SO_REUSEPORT assigns connections at random. With this, a client can find every process.
        place = f"{siblings.index + 1}/{siblings.count}"
        self.trailers = (("topicserve-process", place),) if siblings.count > 1 else ()
        self.started = 0
        self.active = 0


class Call:
    """Surrounds one call. It swallows an error, and leaves the `status` to abort the call with."""

    __slots__ = ("_calls", "_context", "_metrics", "_span", "_started", "status")

    def __init__(self, calls: Calls, metrics: RpcMetrics, context: Context) -> None:
        self._calls = calls
        self._metrics = metrics
        self._context = context
        self._span: Span | None = None

    def __enter__(self) -> "Call":
        self._calls.started += 1
        self._calls.active += 1
        self._metrics.start()
        self._started = time.perf_counter()
        _current.set(self._context)
        return self

    def admit(self) -> None:
        """Raises if the caller may not make this call."""
        calls, metrics = self._calls, self._metrics
        if calls.trailers:
            self._context.set_trailing_metadata(calls.trailers)
        if calls.tracer:
            self._span = start_span(calls.tracer, metrics.service, metrics.method, self._metadata())
        if calls.tokens.required:
            calls.tokens.check(metrics.method, self._metadata().get("authorization", ""))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        seconds = time.perf_counter() - self._started
        self._calls.active -= 1
        code = grpc.StatusCode.OK
        if (left := self._context.time_remaining()) is not None:
            # A cancellation can look like the end of the caller's stream.
            cut_short = error or self._metrics.reads_stream
            slack = _DEADLINE_ERROR_SHARE * seconds + _DEADLINE_ERROR_SECONDS if cut_short else 0
            if left <= slack:  # A reply that is too late is no success.
                code = grpc.StatusCode.DEADLINE_EXCEEDED
        if error or self._span or self._calls.logs_all or code is not grpc.StatusCode.OK:
            code = self._record(code, error, seconds)
        self._metrics.finish(seconds, code)
        return isinstance(error, Exception)

    def _record(
        self, code: grpc.StatusCode, error: BaseException | None, seconds: float
    ) -> grpc.StatusCode:
        given = self._metadata().get(_REQUEST_ID, "")
        request_id = given if _PLAIN_ID.fullmatch(given) else uuid.uuid4().hex
        if isinstance(error, Exception):
            code, message, trailers = to_status(error, request_id)
            self.status = code, message, (*trailers, (_REQUEST_ID, request_id))
        elif error and code is grpc.StatusCode.OK:
            code = grpc.StatusCode.CANCELLED
        # An error's message is left out, since it may quote the caller.
        fields: dict[str, object] = {"request_id": request_id, "seconds": round(seconds, 6)}
        if self._span:
            fields["trace_id"] = end_span(self._span, code, request_id)
        level = logging.DEBUG if code is grpc.StatusCode.OK else logging.INFO
        if isinstance(error, Overloaded):
            SHED_CALLS.inc()
            level = logging.DEBUG  # A line for each would only add to the overload.
        method = self._metrics.method
        _log.log(level, "Call ended", extra={"method": method, "code": code.name} | fields)
        return code

    def _metadata(self) -> dict[str, str]:
        pairs = self._context.invocation_metadata() or ()
        return {key: value for key, value in pairs if isinstance(value, str)}
