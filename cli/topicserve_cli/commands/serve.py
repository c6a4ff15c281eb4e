"""topicserve serve"""

import logging
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from topicserve_cli.commands.worker import (
    JobsUrlOption,
    LogFormatOption,
    LogLevelOption,
    PriorityOption,
)
from topicserve_cli.extras import TRAIN_MODULES
from topicserve_cli.options import DEFAULT_STORE, Count, DeviceOption, StoreOption
from topicserve_core.system.logs import LogSettings, start_logging

_log = logging.getLogger(__name__)

_Port = Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65_535))]
_Seconds = Annotated[float, Parameter(validator=validators.Number(gte=0))]
_File = Annotated[Path | None, Parameter(group="Access")]
_Tokens = Annotated[str, Parameter(group="Access", show_default=False)]


def serve(
    *,
    store: StoreOption = DEFAULT_STORE,
    host: Annotated[str, Parameter(env_var="TOPICSERVE_HOST")] = "127.0.0.1",
    port: Annotated[_Port, Parameter(env_var="TOPICSERVE_PORT")] = 50051,
    metrics_port: Annotated[_Port, Parameter(env_var="TOPICSERVE_METRICS_PORT")] = 9464,
    processes: Annotated[Count, Parameter(env_var="TOPICSERVE_PROCESSES")] = 1,
    device: DeviceOption = "auto",
    max_queue_seconds: Annotated[_Seconds, Parameter(env_var="TOPICSERVE_MAX_QUEUE_SECONDS")] = 4,
    stop_delay: Annotated[_Seconds, Parameter(env_var="TOPICSERVE_STOP_DELAY")] = 0,
    read_tokens: Annotated[_Tokens, Parameter(env_var="TOPICSERVE_READ_TOKENS")] = "",
    admin_tokens: Annotated[_Tokens, Parameter(env_var="TOPICSERVE_ADMIN_TOKENS")] = "",
    tls_cert: Annotated[_File, Parameter(env_var="TOPICSERVE_TLS_CERT")] = None,
    tls_key: Annotated[_File, Parameter(env_var="TOPICSERVE_TLS_KEY")] = None,
    tls_client_ca: Annotated[_File, Parameter(env_var="TOPICSERVE_TLS_CLIENT_CA")] = None,
    allow_unauthenticated: Annotated[
        bool, Parameter(env_var="TOPICSERVE_ALLOW_UNAUTHENTICATED", group="Access")
    ] = False,
    jobs_url: JobsUrlOption = None,
    no_worker: Annotated[bool, Parameter(env_var="TOPICSERVE_NO_WORKER")] = False,
    worker_priority: PriorityOption = "idle",
    log_format: LogFormatOption = "text",
    log_level: LogLevelOption = "info",
) -> None:
    """Serve the store's models over gRPC.

    Parameters
    ----------
    host
        The address of both ports. Beyond loopback, callers must have tokens or certificates.
    port
        The gRPC port. With 0 a free one is taken, and logged.
    metrics_port
        The port of Prometheus's /metrics. With 0 a free one is taken, and logged.
    processes
        Each process uses one core, and holds its own copy of part of each model.
    max_queue_seconds
        Refuse a call that would wait longer than this, or than half of its deadline. More rides
        out longer bursts; less sends callers to another replica sooner.
    stop_delay
        After SIGTERM, go on answering for these seconds while reporting NOT_SERVING, so that a
        load balancer can turn away first.
    read_tokens
        Bearer tokens, separated by commas, that may make any call that changes nothing. Prefer
        the variable, since other users of the machine can read a command line.
    admin_tokens
        Tokens that may also fine-tune, cancel jobs, promote and roll back.
    tls_cert
        The server's certificate chain, in PEM.
    tls_key
        Its private key, in PEM.
    tls_client_ca
        Accept only clients with a certificate from one of these authorities, in PEM.
    allow_unauthenticated
        Listen beyond loopback with neither tokens nor client certificates.
    no_worker
        Start no worker. Fine-tunes then wait for a `topicserve worker` on the same store.
    """
    # Imported late, so that --help need not wait for gRPC.
    from topicserve_server.process import launch
    from topicserve_server.process.child_worker import Command
    from topicserve_server.settings import AccessSettings, ServerSettings

    logs = LogSettings(log_format, log_level)
    start_logging(logs)
    worker = None
    if not no_worker and _can_train():
        # By variables, since anyone can read a command line, and the URL may hold a password.
        variables = {
            "TOPICSERVE_STORE": store,
            "TOPICSERVE_JOBS_URL": jobs_url or "",
            # Serving on CUDA does not mean that torch was built for it.
            "TOPICSERVE_DEVICE": "cpu" if device == "cpu" else "auto",
            "TOPICSERVE_WORKER_PRIORITY": worker_priority,
            "TOPICSERVE_LOG_FORMAT": log_format,
            "TOPICSERVE_LOG_LEVEL": log_level,
        }
        command = [sys.executable, "-P", "-m", "topicserve_cli", "worker", "--stop-with-stdin"]
        worker = Command(command, variables)
    access = AccessSettings(
        read_tokens=_listed(read_tokens),
        admin_tokens=_listed(admin_tokens),
        tls_cert=tls_cert,
        tls_key=tls_key,
        tls_client_ca=tls_client_ca,
        allow_unauthenticated=allow_unauthenticated,
    )
    launch.serve(
        ServerSettings(
            store=store,
            host=host,
            port=port,
            metrics_port=metrics_port,
            processes=processes,
            device=device,
            max_queue_seconds=max_queue_seconds,
            stop_delay=stop_delay,
            access=access,
            logs=logs,
            jobs_url=jobs_url,
            worker=worker,
        )
    )


def _listed(tokens: str) -> tuple[str, ...]:
    return tuple(tokens.replace(",", " ").split())


def _can_train() -> bool:
    if not (installed := all(map(find_spec, TRAIN_MODULES))):
        _log.info("The train extra is not installed, so fine-tunes need a worker from elsewhere")
    return installed
