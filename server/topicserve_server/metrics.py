"""Prometheus metrics. No label ever holds a string that a caller chose."""

import time
from collections import Counter as Tally
from collections.abc import Iterable

import grpc
from prometheus_client import Counter, Gauge, Histogram

# The names and labels of go-grpc-prometheus, which dashboards already know.
_RPC = ("grpc_type", "grpc_service", "grpc_method")
_STARTED = Counter("grpc_server_started", "RPCs started.", _RPC)
_HANDLED = Counter("grpc_server_handled", "RPCs completed, by status.", (*_RPC, "grpc_code"))
_RECEIVED = Counter("grpc_server_msg_received", "Request messages received.", _RPC)
_SENT = Counter("grpc_server_msg_sent", "Reply messages sent.", _RPC)
_SECONDS = Histogram(
    "grpc_server_handling_seconds",
    "Time from the start of an RPC to its end.",
    _RPC,
    buckets=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)

_DOCUMENTS = Counter("topicserve_documents", "Documents answered.", ("model", "status"))
BATCH_SIZE = Histogram(
    "topicserve_batch_documents",
    "Documents in one run of the engine.",
    buckets=(1, 2, 4, 8, 16, 32, 64, 128, 256, 512),
)
QUEUED_DOCUMENTS = Gauge("topicserve_queued_documents", "Documents waiting for the engine.")
LIVE_VERSION = Gauge("topicserve_live_version", "The version that a bare name gets.", ("model",))
LOAD_FAILURES = Counter("topicserve_load_failures", "Versions that did not load.", ("model",))
DEVICE = Gauge("topicserve_device", "1 for the device that models run on.", ("device",))


class RpcMetrics:
    """One method's metrics, with their labels looked up once."""

    def __init__(self, kind: str, service: str, method: str) -> None:
        self._labels = (kind, service, method)
        self.received = _RECEIVED.labels(*self._labels).inc
        self.sent = _SENT.labels(*self._labels).inc
        self._started = _STARTED.labels(*self._labels)
        self._seconds = _SECONDS.labels(*self._labels)
        self._succeeded = _HANDLED.labels(*self._labels, "OK")

    def start(self) -> float:
        self._started.inc()
        return time.perf_counter()

    def finish(self, started: float, code: grpc.StatusCode) -> None:
        self._seconds.observe(time.perf_counter() - started)
        if code is grpc.StatusCode.OK:
            self._succeeded.inc()
        else:
            go_name = code.name.title().replace("_", "").replace("Cancelled", "Canceled")
            _HANDLED.labels(*self._labels, go_name).inc()


def count_documents(model: str, statuses: Iterable[str]) -> None:
    for status, count in Tally(statuses).items():
        _DOCUMENTS.labels(model, status).inc(count)
