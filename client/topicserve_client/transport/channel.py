"""The one place where channels are made, with their retries and limits."""

import json
import re
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any, TypedDict, Unpack

import grpc

from topicserve_client import errors
from topicserve_client.arguments import MAX_MESSAGE_BYTES
from topicserve_client.plans import Call

DEFAULT_TARGET = "localhost:50051"
DEFAULT_TIMEOUT = 30.0

_SERVICE = "topicserve.v1.TopicService"
_SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "methodConfig": [
        {
            "name": [{"service": _SERVICE}],
            "waitForReady": True,  # A call made during a restart waits, up to its deadline.
            "retryPolicy": {
                "maxAttempts": 5,  # The most that gRPC allows.
                "initialBackoff": "0.1s",
                "backoffMultiplier": 3,
                "maxBackoff": "3s",
                # gRPC cancels calls that a stopping or swamped server has not begun.
                "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"],
            },
        },
        {
            # If only the reply were lost, a retry would move the alias a second time.
            "name": [
                {"service": _SERVICE, "method": "PromoteVersion"},
                {"service": _SERVICE, "method": "RollbackModel"},
                {"service": _SERVICE, "method": "DeleteModel"},
            ],
            "waitForReady": True,
        },
        # An open watch has no deadline to end its wait. The job handle reconnects instead.
        {"name": [{"service": _SERVICE, "method": "WatchJob"}], "waitForReady": False},
    ],
}
_OPTIONS = [
    ("grpc.service_config", json.dumps(_SERVICE_CONFIG)),
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),  # Or a pool's channels would share one connection.
    # gRPC does not retry a request that is larger than this, and its default is 256 KiB.
    ("grpc.per_rpc_retry_buffer_size", MAX_MESSAGE_BYTES),
    # By default the pause between attempts to connect grows to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Or after a quick rollout, calls would go to the old addresses for up to 30 seconds.
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # Servers allow a ping every five minutes. Setting it also makes Linux drop a connection whose
    # data goes unacknowledged for 20 seconds, not 15 minutes, as when a replica's machine is lost.
    ("grpc.keepalive_time_ms", 360_000),
]


class Security(TypedDict, total=False):
    """`TopicClient` describes these."""

    token: str | None
    tls: bool
    ca_cert: str | PathLike[str] | None
    client_cert: str | PathLike[str] | None
    client_key: str | PathLike[str] | None


class Endpoint:
    """Where a server is, and how to be let in."""

    def __init__(self, target: str, **security: Unpack[Security]) -> None:
        if unknown := sorted(security.keys() - Security.__annotations__.keys()):
            raise TypeError(f"The client has no option {unknown[0]!r}.")
        self.target = target
        self.metadata: tuple[tuple[str, str], ...] | None = None
        if (token := security.get("token")) is not None:
            if not re.fullmatch(r"[!-~]+", token := token.strip()):
                raise errors.invalid("token", "must be printable ASCII, and not empty.")
            self.metadata = (("authorization", f"Bearer {token}"),)
        paths = [security.get("ca_cert"), security.get("client_key"), security.get("client_cert")]
        if bool(paths[1]) != bool(paths[2]):
            raise errors.invalid("client_cert", "and client_key go together.")
        self._credentials = None
        if security.get("tls") or any(paths):
            files = (Path(path).read_bytes() if path else None for path in paths)
            self._credentials = grpc.ssl_channel_credentials(*files)

    def open(self, api: ModuleType) -> Any:
        """A channel from `grpc` or `grpc.aio`. It connects at the first call."""
        if self._credentials:
            return api.secure_channel(self.target, self._credentials, options=_OPTIONS)
        return api.insecure_channel(self.target, options=_OPTIONS)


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
            f"Could not reach a server at {target}. Check the address, that `topicserve serve` is "
            f"running, and that both ends use TLS or neither ({probed.details()})."
        )
    elif error.message.upper() == "CANCELLED":  # By the server. Closing a client says otherwise.
        error = errors.UnavailableError(f"{target} is overloaded or stopping. Retry shortly.")
    elif isinstance(error, errors.DeadlineExceededError):
        error.message = f"{target} did not answer {call.method} in time. Try a longer timeout."
    if call.amend:
        call.amend(error)
    error.args = (error.message,)
    return error
