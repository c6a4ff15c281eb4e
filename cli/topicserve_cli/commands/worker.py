"""topicserve worker"""

import os
import signal
import sys
import threading
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from topicserve_cli.options import DEFAULT_STORE, DeviceOption, StoreOption
from topicserve_core.system.logs import LogFormat, LogLevel, LogSettings, start_logging

JobsUrlOption = Annotated[
    str | None,
    Parameter(
        env_var="TOPICSERVE_JOBS_URL",
        help="The job database, as postgresql://USER:PASSWORD@HOST/DATABASE. By default a folder "
        "store keeps it in SQLite, which suits one machine.",
    ),
]
PriorityOption = Annotated[
    Literal["idle", "normal"],
    Parameter(
        env_var="TOPICSERVE_WORKER_PRIORITY",
        help="idle gives jobs only the CPU time that nothing else wants, so inference stays quick "
        "but jobs crawl on a saturated machine. normal competes for every core.",
    ),
]
LogFormatOption = Annotated[
    LogFormat, Parameter(env_var="TOPICSERVE_LOG_FORMAT", help="json writes one object a line.")
]
LogLevelOption = Annotated[
    LogLevel,
    Parameter(
        env_var="TOPICSERVE_LOG_LEVEL",
        help="info logs the calls that fail, and debug every call. No level logs a document.",
    ),
]


def worker(
    *,
    store: StoreOption = DEFAULT_STORE,
    jobs_url: JobsUrlOption = None,
    device: DeviceOption = "auto",
    worker_priority: PriorityOption = "idle",
    log_format: LogFormatOption = "text",
    log_level: LogLevelOption = "info",
    health_file: Annotated[Path | None, Parameter(env_var="TOPICSERVE_HEALTH_FILE")] = None,
    stop_with_stdin: Annotated[bool, Parameter(env_var="TOPICSERVE_STOP_WITH_STDIN")] = False,
) -> None:
    """Run fine-tune jobs, one at a time.

    Parameters
    ----------
    health_file
        Touch this file for as long as the worker is ready for jobs, for a container's check.
    stop_with_stdin
        Stop when standard input closes. `serve` sets this, so that its worker cannot outlive it.
    """
    if stop_with_stdin:
        threading.Thread(target=_stop_at_end_of_input, daemon=True).start()
    # Imported late, so that --help need not wait for SQLAlchemy.
    from topicserve_trainer.worker import run_worker

    start_logging(LogSettings(log_format, log_level))
    run_worker(store, jobs_url, device, yielding=worker_priority == "idle", health_file=health_file)


def _stop_at_end_of_input() -> None:
    while os.read(sys.stdin.fileno(), 4_096):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
