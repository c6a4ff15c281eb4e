"""Starting a server under test, and reading what it costs."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import grpc
import psutil

from benchmarks.harness import CORES, Failed, on_cores
from benchmarks.serving.wires import Wire
from tests.support import ROOT, free_ports

SERVER_CORE, LOAD_CORE = CORES[0], CORES[-1]
_START_SECONDS = 180


@dataclass(frozen=True)
class Peer:
    name: str
    command: Callable[[int], list[object]]  # From the port to listen on.
    wire: Wire
    # For many callers with one document each, where the server has a better way to take them.
    crowd_wire: Wire | None = None
    variables: dict[str, str] = field(default_factory=dict)
    rival: bool = True  # Whether ratios are taken against it.


@dataclass(frozen=True)
class Server:
    """A running peer. Its costs include those of its child processes."""

    peer: Peer
    target: str
    process: psutil.Process

    def cpu_seconds(self) -> dict[int, float]:
        """By process id."""
        return {process.pid: sum(process.cpu_times()[:2]) for process in self.family()}

    def memory_mib(self) -> float:
        """Proportional set size, so that a page which its processes share counts once."""
        return sum(process.memory_full_info().pss for process in self.family()) / 2**20

    def wait_until_idle(self) -> None:
        """Until its processes, a worker among them, have finished starting."""
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            before = sum(self.cpu_seconds().values())
            time.sleep(0.3)
            if sum(self.cpu_seconds().values()) - before < 0.05:
                return

    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]


@contextmanager
def running(peer: Peer, cores: Sequence[int] = (SERVER_CORE,)) -> Iterator[Server]:
    """Start a peer, wait until it answers, and stop it afterwards."""
    [port] = free_ports(1)
    command = on_cores(cores, peer.command(port))
    variables = os.environ | peer.variables
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, cwd=ROOT, env=variables, stdout=log, stderr=log) as process,
    ):
        server = Server(peer, f"127.0.0.1:{port}", psutil.Process(process.pid))
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _answers(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise Failed("It did not start.")
                time.sleep(0.05)
            yield server
        except (Failed, grpc.RpcError) as error:
            log.seek(0)
            raise Failed(f"{peer.name}: {error}\n{log.read()[-4_000:]}") from None
        finally:
            _stop(server)


def _answers(server: Server) -> bool:
    with grpc.insecure_channel(server.target) as channel:
        try:
            for wire in filter(None, (server.peer.wire, server.peer.crowd_wire)):
                channel.unary_unary(wire.method)(wire.encode(["ready"]), timeout=10)
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.FAILED_PRECONDITION:  # The model does not load.
                raise
            return False
    return True


def _stop(server: Server) -> None:
    with suppress(psutil.NoSuchProcess):
        family = server.family()
        server.process.terminate()
        for straggler in psutil.wait_procs(family, timeout=5)[1]:
            with suppress(psutil.NoSuchProcess):
                straggler.kill()
