"""The SDK's exceptions, and how a gRPC status becomes one."""

import json
from collections.abc import Sequence
from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2


class TopicError(Exception):
    """A call failed. Every exception of the SDK is one of these."""

    status = grpc.StatusCode.UNKNOWN

    def __init__(
        self, message: str, *, reason: str = "", field: str = "", suggestions: Sequence[str] = ()
    ) -> None:
        super().__init__(message)
        self.message = message
        self.reason = reason  # A constant to branch on, where the server gives one.
        self.field = field  # What was at fault, such as "documents[3].text".
        self.suggestions = list(suggestions)  # Near matches for a name that was not found.
        self.request_id = ""  # Finds the call in the server's log.

    def __str__(self) -> str:
        return self.message


class InvalidArgumentError(TopicError, ValueError):
    """The arguments are wrong, whatever the server holds."""

    status = grpc.StatusCode.INVALID_ARGUMENT


class NotFoundError(TopicError, LookupError):
    """There is no such model, version, topic, author or job."""

    status = grpc.StatusCode.NOT_FOUND


class AlreadyExistsError(TopicError):
    """A fine-tune's request id was used before, for other edits."""

    status = grpc.StatusCode.ALREADY_EXISTS


class FailedPreconditionError(TopicError):
    """The model or the server cannot do this."""

    status = grpc.StatusCode.FAILED_PRECONDITION


class UnauthenticatedError(TopicError):
    """The server needs a token, and was given none that it knows."""

    status = grpc.StatusCode.UNAUTHENTICATED


class PermissionDeniedError(TopicError):
    """The call needs an admin token."""

    status = grpc.StatusCode.PERMISSION_DENIED


class UnavailableError(TopicError):
    """The server could not be reached, or was still overloaded after the retries."""

    status = grpc.StatusCode.UNAVAILABLE


class DeadlineExceededError(TopicError, TimeoutError):
    """The answer did not come in time."""

    status = grpc.StatusCode.DEADLINE_EXCEEDED


class JobFailedError(TopicError):
    """The job that was waited for failed. The live version is as it was."""

    status = grpc.StatusCode.ABORTED


class JobCancelledError(TopicError):
    """The job that was waited for was cancelled."""

    status = grpc.StatusCode.CANCELLED


# A job's errors are raised by its handle, never by a status from the server.
_RPC_ERRORS = set(TopicError.__subclasses__()) - {JobFailedError, JobCancelledError}
_BY_STATUS = {kind.status: kind for kind in _RPC_ERRORS}


def invalid(field: str, problem: str) -> InvalidArgumentError:
    """The error for an argument that cannot be sent."""
    return InvalidArgumentError(f"{field} {problem}", reason="INVALID_ARGUMENT", field=field)


def from_rpc(failure: grpc.RpcError) -> TopicError:
    """The exception for a failed RPC, with what its google.rpc.ErrorInfo says."""
    info = error_details_pb2.ErrorInfo()
    pairs: Any = failure.trailing_metadata() or ()
    trailers = dict(iter(pairs))
    for detail in status_pb2.Status.FromString(
        trailers.get("grpc-status-details-bin", b"")
    ).details:
        detail.Unpack(info)  # Leaves `info` alone if the detail is of another type.
    status = failure.code()
    error = _BY_STATUS.get(status, TopicError)(
        failure.details() or status.name,
        reason=info.reason,
        field=info.metadata.get("field", ""),
        suggestions=json.loads(info.metadata.get("suggestions", "[]")),
    )
    error.status = status
    error.request_id = trailers.get("x-request-id", "")
    return error
