"""topicserve serve"""

import logging
import sys
from importlib.util import find_spec
from typing import Annotated

from cyclopts import Parameter, validators

from topicserve_cli.display import start_logging
from topicserve_cli.extras import TRAIN_MODULES
from topicserve_cli.options import DEFAULT_STORE, DeviceOption, StoreOption
from topicserve_cli.worker import JobsUrlOption, PriorityOption

_log = logging.getLogger(__name__)

_Port = Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65_535))]


def serve(
    *,
    store: StoreOption = DEFAULT_STORE,
    host: Annotated[str, Parameter(env_var="TOPICSERVE_HOST")] = "127.0.0.1",
    port: Annotated[_Port, Parameter(env_var="TOPICSERVE_PORT")] = 50051,
    metrics_port: Annotated[_Port, Parameter(env_var="TOPICSERVE_METRICS_PORT")] = 9464,
    device: DeviceOption = "auto",
    allow_unauthenticated: Annotated[
        bool, Parameter(env_var="TOPICSERVE_ALLOW_UNAUTHENTICATED")
    ] = False,
    jobs_url: JobsUrlOption = None,
    no_worker: Annotated[bool, Parameter(env_var="TOPICSERVE_NO_WORKER")] = False,
    worker_priority: PriorityOption = "idle",
) -> None:
    """Serve the store's models over gRPC.

    Parameters
    ----------
    host
        The address of both ports. Any but a loopback address needs --allow-unauthenticated.
    port
        The gRPC port. With 0 a free one is taken, and logged.
    metrics_port
        The port of Prometheus's /metrics. With 0 a free one is taken, and logged.
    allow_unauthenticated
        Listen beyond this machine, although callers are not authenticated.
    no_worker
        Start no worker. Fine-tunes then wait for a `topicserve worker` on the same store.
    """
    # Imported late, so that --help need not wait for spaCy.
    from topicserve_server.app import ServerSettings
    from topicserve_server.app import serve as run_server
    from topicserve_server.child_worker import Command

    start_logging()
    worker = None
    if not no_worker and _can_train():
        # By variables, since anyone can read a command line, and the URL may hold a password.
        variables = {
            "TOPICSERVE_STORE": store,
            "TOPICSERVE_JOBS_URL": jobs_url or "",
            # Serving on CUDA does not mean that torch was built for it.
            "TOPICSERVE_DEVICE": "cpu" if device == "cpu" else "auto",
            "TOPICSERVE_WORKER_PRIORITY": worker_priority,
        }
        command = [sys.executable, "-P", "-m", "topicserve_cli", "worker", "--stop-with-stdin"]
        worker = Command(command, variables)
    run_server(
        ServerSettings(
            store=store,
            host=host,
            port=port,
            metrics_port=metrics_port,
            device=device,
            allow_unauthenticated=allow_unauthenticated,
            jobs_url=jobs_url,
            worker=worker,
        )
    )


def _can_train() -> bool:
    if not (installed := all(map(find_spec, TRAIN_MODULES))):
        _log.info("The train extra is not installed, so fine-tunes need a worker from elsewhere")
    return installed
