"""Prometheus metrics. No label ever holds a string that a caller chose.

A gauge's mode says how the values of several server processes become one.
"""

from typing import Literal

import grpc
from google.protobuf.descriptor import MethodDescriptor
from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_MODEL = ("model",)
_Mode = Literal["livesum", "livemin", "livemax"]


def _gauge(name: str, meaning: str, mode: _Mode, labels: tuple[str, ...] = ()) -> Gauge:
    return Gauge(f"topicserve_{name}", meaning, labels, multiprocess_mode=mode)


def _counter(name: str, meaning: str, labels: tuple[str, ...] = ()) -> Counter:
    return Counter(f"topicserve_{name}", meaning, labels)


# The names and labels of go-grpc-prometheus, which dashboards already know.
_RPC = ("grpc_type", "grpc_service", "grpc_method")
_STARTED = Counter("grpc_server_started", "RPCs started.", _RPC)
_HANDLED = Counter("grpc_server_handled", "RPCs completed, by status.", (*_RPC, "grpc_code"))
_RECEIVED = Counter("grpc_server_msg_received", "Request messages received.", _RPC)
_SENT = Counter("grpc_server_msg_sent", "Reply messages sent.", _RPC)
_HANDLING = Histogram(
    "grpc_server_handling_seconds", "Time from an RPC's start to its end.", _RPC, buckets=_SECONDS
)

# Load
BATCH_SIZE = Histogram(
    "topicserve_batch_documents",
    "Documents in one run of the engine.",
    buckets=(1, 2, 4, 8, 16, 32, 64, 128, 256, 512),
)
_STAGES = Histogram(
    "topicserve_stage_seconds",
    "A call's wait in the queue, and a batch's time in analysis and in the model.",
    ("stage",),
    buckets=(0.0001, 0.00025, *_SECONDS),
)
QUEUE_TIME, ANALYSIS_TIME, MODEL_TIME = map(_STAGES.labels, ("queue", "analysis", "model"))
QUEUED_DOCUMENTS = _gauge("queued_documents", "Documents waiting for the engine.", "livesum")
SHED_CALLS = _counter("shed_calls", "Calls refused because the server was overloaded.")
PROCESSES = _gauge("processes", "Server processes that are running.", "livesum")
CPU_SECONDS = _counter("cpu_seconds", "CPU time used by the server processes.")
MEMORY = _gauge("resident_memory_bytes", "Resident memory of the largest process.", "livemax")

# Models
DEVICE = _gauge("device", "1 for the device that models run on.", "livemax", ("device",))
LIVE_VERSION = _gauge("live_version", "The version that a bare name gets.", "livemin", _MODEL)
LOADED_VERSIONS = _gauge("loaded_versions", "Versions in memory.", "livemax", _MODEL)
LOAD_FAILURES = _counter("load_failures", "Attempts to load a version that failed.", _MODEL)
MODEL_DOWN = _gauge("model_down", "1 if a live model has no version loaded.", "livemax", _MODEL)
STORE_UP = _gauge("store_up", "1 if the store could be read when last tried.", "livemin")

# Model health
DOCUMENTS = _counter("documents", "Documents answered.", ("model", "status"))
UNKNOWN_WORDS = _counter("unknown_word_share", "Sum of documents' unknown-word shares.", _MODEL)
CONFIDENCE = _counter("confidence", "Sum of the confidence in each document.", _MODEL)
UNSURE = _counter("unsure_documents", "Documents with a confidence under 0.5.", _MODEL)
DRIFT = _gauge(
    "topic_drift", "How far the topic mix is from training's, 0 to 1.", "livemax", _MODEL
)

# Jobs. Only the first process sets these.
JOB_DATABASE_FAILURES = _counter("job_database_failures", "Failed samples of the job database.")
JOBS = _gauge("jobs", "Fine-tune jobs in the database.", "livemax", ("state",))
OLDEST_JOB = _gauge("oldest_queued_job_seconds", "How long a job has been waiting.", "livemax")
WORKERS = _gauge("workers", "Workers that are alive.", "livemax")
HEARTBEAT = _gauge(
    "worker_heartbeat_timestamp_seconds", "When a worker was last heard from, or 0.", "livemax"
)


class RpcMetrics:
    """One method's metrics, with their labels looked up once."""

    def __init__(self, method: MethodDescriptor) -> None:
        self.service = method.containing_service.full_name
        self.method = method.name
        self.reads_stream = method.client_streaming
        stream_type = "bidi_stream" if self.reads_stream else "server_stream"
        kind = stream_type if method.server_streaming else "unary"
        self._labels = (kind, self.service, self.method)
        self.start = _STARTED.labels(*self._labels).inc
        self.received = _RECEIVED.labels(*self._labels).inc
        self.sent = _SENT.labels(*self._labels).inc
        self._seconds = _HANDLING.labels(*self._labels)
        self._succeeded = _HANDLED.labels(*self._labels, "OK")
        # Prometheus sees no increase in a series whose first value is the first failure.
        for code in ("Internal", "Unavailable", "DeadlineExceeded"):
            _HANDLED.labels(*self._labels, code)

    def finish(self, seconds: float, code: grpc.StatusCode) -> None:
        self._seconds.observe(seconds)
        if code is grpc.StatusCode.OK:
            self._succeeded.inc()
        else:
            go_name = code.name.title().replace("_", "").replace("Cancelled", "Canceled")
            _HANDLED.labels(*self._labels, go_name).inc()
