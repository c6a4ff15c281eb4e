"""How a server is set up. `topicserve serve --help` describes each setting."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from topicserve_core.system.logs import LogSettings
from topicserve_server.process.child_worker import Command


@dataclass(frozen=True)
class AccessSettings:
    read_tokens: tuple[str, ...] = field(repr=False)
    admin_tokens: tuple[str, ...] = field(repr=False)
    tls_cert: Path | None
    tls_key: Path | None
    tls_client_ca: Path | None
    allow_unauthenticated: bool


@dataclass(frozen=True)
class ServerSettings:
    store: str
    host: str
    port: int
    metrics_port: int
    processes: int
    device: Literal["auto", "cpu", "cuda"]
    max_queue_seconds: float
    stop_delay: float
    access: AccessSettings
    logs: LogSettings
    jobs_url: str | None = field(repr=False)
    # Starts the worker to keep running beside the server, if there is to be one.
    worker: Command | None = field(repr=False)
