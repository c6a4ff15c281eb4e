"""One server process: puts the services together, serves, and stops gracefully."""

import asyncio
import gc
import logging
import signal
import sys
from contextlib import suppress

import grpc
import uvloop
from grpc_health.v1 import health_pb2_grpc

from topicserve_core.errors import NotReady
from topicserve_core.inference.runtime import choose_device
from topicserve_core.store.store import Store
from topicserve_server.batching import Scheduler
from topicserve_server.process import ports
from topicserve_server.process.child_worker import ChildWorker
from topicserve_server.process.siblings import POLL_SECONDS, Siblings, Stage
from topicserve_server.registry import Registry
from topicserve_server.services.authors import AuthorService
from topicserve_server.services.catalogue import CatalogueService
from topicserve_server.services.inference import InferenceService
from topicserve_server.services.jobs import JobService
from topicserve_server.settings import ServerSettings
from topicserve_server.telemetry import metrics
from topicserve_server.telemetry.monitor import sample_process_metrics
from topicserve_server.telemetry.tracing import start_tracing
from topicserve_server.transport.access import Tokens, tls_credentials
from topicserve_server.transport.calls import Calls
from topicserve_server.transport.requests import MAX_MESSAGE_BYTES
from topicserve_server.transport.rpc import add_handlers

_log = logging.getLogger(__name__)

_DRAIN_SECONDS = 20
_FLUSH_SECONDS = 2
# An inference gives up the GIL dozens of times, and may wait this long for a thread each time.
_SWITCH_SECONDS = 0.0002
# Clients reconnect after this, between calls, and so find new replicas and replaced processes.
_CONNECTION_AGE_MS = 300_000
# Below the 1,000 unread calls at which gRPC starts to cancel them.
_CALLS_PER_CONNECTION = 900


def run_process(settings: ServerSettings, siblings: Siblings) -> None:
    """Serve until SIGINT or SIGTERM."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    uvloop.run(_serve(settings, siblings))


async def _serve(settings: ServerSettings, siblings: Siblings) -> None:
    first = siblings.index == 0  # It alone runs the worker and samples the job metrics.
    store = Store(settings.store)
    device, why_not_cuda = choose_device(settings.device)
    metrics.DEVICE.labels(device).set(1)
    if first:
        _log.info("Models run on %s%s", device, why_not_cuda and f", since {why_not_cuda}")
    registry = Registry(store, device, siblings)
    jobs = JobService(registry, settings.jobs_url)
    calls = Calls(Tokens(settings.access), start_tracing(), siblings)
    scheduler = Scheduler(calls, settings.max_queue_seconds)

    server = grpc.aio.server(
        options=[
            ("grpc.so_reuseport", int(siblings.count > 1)),
            ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
            ("grpc.max_connection_age_ms", _CONNECTION_AGE_MS),
            # Beyond this a client holds its calls back. Turning away a flood of small ones would
            # take more of the core than answering them.
            ("grpc.max_concurrent_streams", _CALLS_PER_CONNECTION),
            # On a starved machine, calls wait where the batcher cannot see them.
            ("grpc.server_max_unrequested_time_in_server", int(settings.max_queue_seconds) + 1),
        ]
    )
    inference = InferenceService(registry, scheduler)
    add_handlers(
        server, calls, [inference, CatalogueService(registry), AuthorService(registry), jobs]
    )
    health_pb2_grpc.add_HealthServicer_to_server(registry.health, server)

    background = []
    if first and settings.worker and not jobs.refusal and store.objects.writable:
        jobs.child = ChildWorker(settings.worker)
        background.append(asyncio.create_task(jobs.child.supervise()))
    await registry.refresh_all()
    gc.freeze()  # Collections need not walk the libraries and vocabularies again.
    background.append(asyncio.create_task(registry.follow()))
    background.append(asyncio.create_task(sample_process_metrics(registry, scheduler)))
    if first:
        background.append(asyncio.create_task(jobs.sample_metrics()))
    await siblings.start_together()

    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    _listen(server, settings)
    await server.start()
    starting = not siblings.all_reached(Stage.SERVING)
    siblings.reach(Stage.SERVING)
    if starting and siblings.all_reached(Stage.SERVING):
        ports.announce(settings.host, settings.port, settings.metrics_port)

    await stopping.wait()
    _log.info("Stopping")
    await registry.health.enter_graceful_shutdown()
    await asyncio.sleep(settings.stop_delay)
    jobs.stop()
    for task in background:
        task.cancel()
    siblings.reach(Stage.ABSENT)
    await _drain(server, calls)
    await asyncio.wait(background)


def _listen(server: grpc.aio.Server, settings: ServerSettings) -> None:
    address = ports.address(settings.host, settings.port)
    try:
        if credentials := tls_credentials(settings.access):
            server.add_secure_port(address, credentials)
        else:
            server.add_insecure_port(address)
    except RuntimeError:
        raise NotReady(f"Cannot listen on {address}. Choose another with --port.") from None


async def _drain(server: grpc.aio.Server, calls: Calls) -> None:
    """Refuse new calls and finish the rest. A health watch never ends, so it is not waited for."""
    stopped = asyncio.ensure_future(server.stop(_DRAIN_SECONDS))
    await asyncio.sleep(POLL_SECONDS)
    while calls.active and not stopped.done():
        await asyncio.sleep(POLL_SECONDS)
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.shield(stopped), _FLUSH_SECONDS)
    await server.stop(0)
