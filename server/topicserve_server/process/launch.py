"""Starts a server of one process, or supervises one of several."""

import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

import prometheus_client
from prometheus_client import multiprocess, values

from topicserve_core.errors import NotReady, TopicserveError
from topicserve_core.system.logs import start_logging
from topicserve_core.system.parallel import follow_parent
from topicserve_core.system.startup import keep_torch_out
from topicserve_server.process import ports
from topicserve_server.process.siblings import POLL_SECONDS, Siblings, Stage
from topicserve_server.settings import ServerSettings
from topicserve_server.transport.access import check_access

_log = logging.getLogger(__name__)

_RESTART_PAUSE_SECONDS = 1.0
# Beyond --stop-delay: time to drain, and to stop the worker.
_STOP_SECONDS = 28.0


def serve(settings: ServerSettings) -> None:
    """Serve until SIGINT or SIGTERM."""
    check_access(settings.access, settings.host)
    with ports.reserved(settings.host, settings.port) as port:
        settings = replace(settings, port=port)
        if settings.processes == 1:
            metrics_port = ports.serve_metrics(settings.host, settings.metrics_port)
            _run(replace(settings, metrics_port=metrics_port), Siblings(1))
            return
        with tempfile.TemporaryDirectory(prefix="topicserve-metrics-") as folder:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
            registry = prometheus_client.CollectorRegistry()
            multiprocess.MultiProcessCollector(registry)
            metrics_port = ports.serve_metrics(settings.host, settings.metrics_port, registry)
            _Supervisor(replace(settings, metrics_port=metrics_port), registry).run()


def _run(settings: ServerSettings, siblings: Siblings) -> None:
    keep_torch_out()
    # Imported late: the supervisor needs none of it, and metrics must know their process first.
    from topicserve_server.app import run_process

    run_process(settings, siblings)


def _run_child(settings: ServerSettings, siblings: Siblings) -> None:
    follow_parent()
    start_logging(settings.logs)
    # A replacement takes over its predecessor's counters, so their files do not pile up.
    values.ValueClass = values.MultiProcessValue(lambda: siblings.index)
    try:
        _run(settings, siblings)
    except TopicserveError as error:
        _log.error("%s", error)
        sys.exit(1)


class _Supervisor:
    """Children are spawned and not forked, since gRPC does not survive a fork."""

    def __init__(
        self, settings: ServerSettings, registry: prometheus_client.CollectorRegistry
    ) -> None:
        self._settings = settings
        self._siblings = Siblings(settings.processes)
        self._children: dict[int, BaseProcess] = {}
        self._restarts = prometheus_client.Counter(
            "topicserve_process_restarts", "Server processes that were replaced.", registry=registry
        )

    def run(self) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with suppress(KeyboardInterrupt):
                self._start_all()
                while True:
                    self._replace_dead()
        finally:
            self._stop_all()

    def _start_all(self) -> None:
        for index in range(self._settings.processes):
            self._start(index)
        while not self._siblings.all_reached(Stage.SERVING):
            if self._dead(POLL_SECONDS):
                raise NotReady("A server process did not start. The log above has the cause.")

    def _start(self, index: int) -> None:
        arguments = (self._settings, self._siblings.view_of(index))
        child = multiprocessing.get_context("spawn").Process(target=_run_child, args=arguments)
        child.start()
        self._children[index] = child

    def _dead(self, seconds: float | None) -> list[int]:
        """Wait for some children to end."""
        ended = wait([child.sentinel for child in self._children.values()], seconds)
        return [index for index, child in self._children.items() if child.sentinel in ended]

    def _replace_dead(self) -> None:
        dead = self._dead(None)
        for index in dead:
            child = self._children[index]
            child.join()
            _log.error("Process %d ended with status %s. Starting another", index, child.exitcode)
            self._siblings.view_of(index).reach(Stage.ABSENT)
            multiprocess.mark_process_dead(index)
            self._restarts.inc()
        time.sleep(_RESTART_PAUSE_SECONDS)
        for index in dead:
            self._start(index)

    def _stop_all(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        for child in self._children.values():
            child.terminate()
        deadline = time.monotonic() + self._settings.stop_delay + _STOP_SECONDS
        for child in self._children.values():
            child.join(max(deadline - time.monotonic(), 0))
            child.kill()
