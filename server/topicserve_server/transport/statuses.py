"""The one place where an error becomes a gRPC status."""

import json
import logging
import random

import grpc
from google.rpc import error_details_pb2, status_pb2

from topicserve_core import errors

_log = logging.getLogger(__name__)

_CODES = {
    errors.InvalidInput: grpc.StatusCode.INVALID_ARGUMENT,
    errors.NotFound: grpc.StatusCode.NOT_FOUND,
    errors.Conflict: grpc.StatusCode.ALREADY_EXISTS,
    errors.NotReady: grpc.StatusCode.FAILED_PRECONDITION,
    errors.Unavailable: grpc.StatusCode.UNAVAILABLE,
    errors.Unauthenticated: grpc.StatusCode.UNAUTHENTICATED,
    errors.NotAllowed: grpc.StatusCode.PERMISSION_DENIED,
}
# Spread out, so that callers who were refused together do not return together.
_RETRY_AFTER_MS = (100, 700)
# A client drops a status whose trailers pass 8 KB, and non-ASCII text is escaped in them.
_MESSAGE_BYTES = 900
_SUGGESTION_BYTES = 200
_Trailers = tuple[tuple[str, str | bytes], ...]


def to_status(error: Exception, request_id: str) -> tuple[grpc.StatusCode, str, _Trailers]:
    """The code, message and trailers to end a call with."""
    if not isinstance(error, errors.TopicserveError):
        frames = errors.safe_traceback(error)
        _log.error("A call failed with %s", frames, extra={"request_id": request_id})
        message = f"The server failed. Its log has the cause, under the request id {request_id}."
        return grpc.StatusCode.INTERNAL, message, ()

    code = next(code for kind, code in _CODES.items() if isinstance(error, kind))
    message = str(error).encode()[:_MESSAGE_BYTES].decode(errors="ignore")
    status = status_pb2.Status(code=code.value[0], message=message)
    reason = "OVERLOADED" if isinstance(error, errors.Overloaded) else code.name
    info = error_details_pb2.ErrorInfo(reason=reason, domain="topicserve")
    if suggestions := [s for s in error.suggestions if len(s.encode()) <= _SUGGESTION_BYTES]:
        info.metadata["suggestions"] = json.dumps(suggestions, ensure_ascii=False)
    if error.field:
        info.metadata["field"] = error.field
    status.details.add().Pack(info)
    if error.field:
        violation = error_details_pb2.BadRequest.FieldViolation(
            field=error.field, description=message
        )
        status.details.add().Pack(error_details_pb2.BadRequest(field_violations=[violation]))
    details = ("grpc-status-details-bin", status.SerializeToString())
    if code is grpc.StatusCode.UNAVAILABLE:
        pause = str(random.randint(*_RETRY_AFTER_MS))
        return code, message, (details, ("grpc-retry-pushback-ms", pause))
    return code, message, (details,)
