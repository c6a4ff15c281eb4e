"""Starts the server, and stops it gracefully."""

import asyncio
import gc
import ipaddress
import logging
import signal
from dataclasses import dataclass

import grpc
import prometheus_client
import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from topicserve_core.errors import InvalidInput, NotReady
from topicserve_core.runtime import DeviceChoice, choose_device
from topicserve_core.store.store import Store
from topicserve_server.authors import AuthorService
from topicserve_server.batcher import Batcher
from topicserve_server.catalogue import CatalogueService
from topicserve_server.child_worker import ChildWorker, Command
from topicserve_server.inference import InferenceService
from topicserve_server.jobs import JobService
from topicserve_server.metrics import DEVICE
from topicserve_server.registry import Registry
from topicserve_server.requests import MAX_MESSAGE_BYTES
from topicserve_server.rpc import SERVICE, add_handlers

_log = logging.getLogger(__name__)

_DRAIN_SECONDS = 20


@dataclass(frozen=True)
class ServerSettings:
    store: str
    host: str
    port: int
    metrics_port: int
    device: DeviceChoice
    allow_unauthenticated: bool
    jobs_url: str | None
    # Starts the worker to keep running beside the server, if there is to be one.
    worker: Command | None


def serve(settings: ServerSettings) -> None:
    """Serve until SIGINT or SIGTERM."""
    if not (settings.allow_unauthenticated or _is_loopback(settings.host)):
        raise InvalidInput(
            f"--host {settings.host} would let anyone who can reach it read and change your "
            "models. If the network itself is protected, add --allow-unauthenticated."
        )
    uvloop.run(_serve(settings))


async def _serve(settings: ServerSettings) -> None:
    store = Store(settings.store)
    device, why_not_cuda = choose_device(settings.device)
    DEVICE.labels(device).set(1)
    _log.info("Models run on %s%s", device, why_not_cuda and f", since {why_not_cuda}")
    registry = Registry(store, device)
    jobs = JobService(registry, settings.jobs_url)

    server = grpc.aio.server(
        options=[
            ("grpc.so_reuseport", 0),  # Or a second server would silently share the port.
            ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
        ]
    )
    add_handlers(
        server,
        [
            InferenceService(registry, Batcher()),
            CatalogueService(registry),
            AuthorService(registry),
            jobs,
        ],
    )
    health_service = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
    names = [SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(names, server)
    address, metrics_address = _listen(server, settings)

    background = []
    if settings.worker and not jobs.refusal and store.objects.writable:
        jobs.child = ChildWorker(settings.worker)
        background.append(asyncio.create_task(jobs.child.supervise()))
    await registry.refresh_all()
    gc.freeze()  # Collections need not walk the libraries and vocabularies again.
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    await health_service.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
    await server.start()
    _log.info("Serving on %s, with metrics at http://%s/metrics", address, metrics_address)

    background.append(asyncio.create_task(registry.follow()))
    await stopping.wait()
    _log.info("Stopping")
    jobs.stop()
    for task in background:
        task.cancel()
    await health_service.enter_graceful_shutdown()
    await server.stop(_DRAIN_SECONDS)
    await asyncio.wait(background)


def _listen(server: grpc.aio.Server, settings: ServerSettings) -> tuple[str, str]:
    """Take both ports, and return their addresses."""
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    try:
        port = server.add_insecure_port(f"{host}:{settings.port}")
    except RuntimeError:
        raise NotReady(
            f"Cannot listen on {host}:{settings.port}. Is it taken? Choose another with --port."
        ) from None
    try:
        metrics, _ = prometheus_client.start_http_server(settings.metrics_port, settings.host)
    except OSError as error:
        raise NotReady(
            f"Cannot listen on {host}:{settings.metrics_port}: {error.strerror}. Choose another "
            "with --metrics-port."
        ) from None
    return f"{host}:{port}", f"{host}:{metrics.server_port}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
