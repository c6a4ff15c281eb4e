"""Binds the gRPC and metrics ports, or says why it cannot."""

import logging
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from wsgiref.types import StartResponse, WSGIEnvironment

import prometheus_client

from topicserve_core.errors import NotReady

_log = logging.getLogger(__name__)


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@contextmanager
def reserved(host: str, port: int) -> Iterator[int]:
    """Check that nothing listens on the port, and keep it from being given out as a free one.

    gRPC cannot check this for processes that share a port: it would share it with a stranger too.
    """
    with _explain_failure("--port", host, port):
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, place = min(found)  # IPv4 first: a machine may lack IPv6.
        with socket.create_server(place, family=family) as probe:
            place = probe.getsockname()
    with socket.socket(family) as reservation:  # It never listens, so it gets no connections.
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(place)
        yield place[1]


def serve_metrics(
    host: str, port: int, registry: prometheus_client.CollectorRegistry = prometheus_client.REGISTRY
) -> int:
    """Answer /metrics from a thread, and return its port."""
    with _explain_failure("--metrics-port", host, port):
        server, _ = prometheus_client.start_http_server(port, host, registry)
    metrics = prometheus_client.make_wsgi_app(registry)

    def route(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        if request["PATH_INFO"] == "/metrics":
            return metrics(request, respond)  # type: ignore[no-any-return]
        # Or a probe of /healthz would always pass.
        respond("404 Not Found", [("Content-Type", "text/plain")])
        return [b"Only /metrics is here. For health, use the gRPC port.\n"]

    server.set_app(route)
    return server.server_port


def announce(host: str, port: int, metrics_port: int) -> None:
    _log.info(
        "Serving on %s, with metrics at http://%s/metrics",
        address(host, port),
        address(host, metrics_port),
    )


@contextmanager
def _explain_failure(flag: str, host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise NotReady(
            f"Cannot listen on {address(host, port)}: {cause}. Choose another with {flag}."
        ) from None
