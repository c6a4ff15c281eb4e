"""The one place where channels are made, with their retries and limits."""

import json
from types import ModuleType
from typing import Any

import grpc

from topicserve_client import errors
from topicserve_client.arguments import MAX_MESSAGE_BYTES
from topicserve_client.plans import Call

DEFAULT_TARGET = "localhost:50051"
DEFAULT_TIMEOUT = 30.0

_SERVICE = "topicserve.v1.TopicService"
_SERVICE_CONFIG = {
    "methodConfig": [
        {
            "name": [{"service": _SERVICE}],
            "waitForReady": True,  # A call made during a restart waits, up to its deadline.
            "retryPolicy": {
                "maxAttempts": 5,  # The most that gRPC allows.
                "initialBackoff": "0.1s",
                "backoffMultiplier": 3,
                "maxBackoff": "3s",
                "retryableStatusCodes": ["UNAVAILABLE"],
            },
        },
        {
            # If only the reply were lost, a retry would move the alias a second time.
            "name": [
                {"service": _SERVICE, "method": "PromoteVersion"},
                {"service": _SERVICE, "method": "RollbackModel"},
            ],
            "waitForReady": True,
        },
        # An open watch has no deadline to end its wait. The job handle reconnects instead.
        {"name": [{"service": _SERVICE, "method": "WatchJob"}], "waitForReady": False},
    ]
}
_OPTIONS = [
    ("grpc.service_config", json.dumps(_SERVICE_CONFIG)),
    ("grpc.max_receive_message_length", -1),
    # gRPC does not retry a request that is larger than this, and its default is 256 KiB.
    ("grpc.per_rpc_retry_buffer_size", MAX_MESSAGE_BYTES),
    # By default the pause between attempts to connect grows to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]


def open_channel(api: ModuleType, target: str) -> Any:
    """A channel from `grpc` or `grpc.aio`. It connects at the first call."""
    return api.insecure_channel(target, options=_OPTIONS)


def probe(channel: Any) -> Any:
    """Call without waiting for a connection, so as to fail with the cause if there is none.

    A call that waited in vain says only that its deadline passed.
    """
    return channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=0.1)


def explain(
    call: Call[Any], failure: grpc.RpcError, target: str, probed: grpc.RpcError | None
) -> errors.TopicError:
    """The exception for a failed call, given how the probe failed, if there was one and it did."""
    error = errors.from_rpc(failure)
    if probed and probed.code() is grpc.StatusCode.UNAVAILABLE:
        error = errors.UnavailableError(
            f"Could not reach a server at {target}. Check the address, and that "
            f"`topicserve serve` is running ({probed.details()})."
        )
    elif isinstance(error, errors.DeadlineExceededError):
        error.message = f"{target} did not answer {call.method} in time. Try a longer timeout."
    if call.amend:
        call.amend(error)
    error.args = (error.message,)
    return error
