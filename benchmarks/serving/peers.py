"""The servers under test: how to start each, and how to speak to it.

A further peer is one more function here. Its command may run in an environment of its own, and
its `Wire` may be any unary gRPC method.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support import COMMAND
from topicserve.v1 import topics_pb2

_START_SECONDS = 120


@dataclass(frozen=True)
class Wire:
    method: str
    encode: Callable[[list[str]], bytes]
    count_results: Callable[[bytes], int]


@dataclass(frozen=True)
class Peer:
    name: str
    command: Callable[[int], list[str]]  # From the port to listen on.
    wire: Wire
    rival: bool = True  # Whether ratios are taken against it.


def topicserve(store: Path, model: str) -> Peer:
    def command(port: int) -> list[str]:
        ports = ["--port", str(port), "--metrics-port", "0"]
        options = ["--store", str(store), "--device", "cpu", "--no-worker"]
        return [COMMAND, "serve", *options, *ports]

    return Peer("topicserve", command, _infer_topics(model), rival=False)


def plain_grpcio(dense_model: Path) -> Peer:
    return Peer("plain grpcio", _module("plain_service", str(dense_model)), _infer_topics("dense"))


def empty_handler() -> Peer:
    return Peer("empty handler", _module("empty_service"), _infer_topics("empty"), rival=False)


def _module(name: str, *arguments: str) -> Callable[[int], list[str]]:
    return lambda port: [sys.executable, "-m", f"{__package__}.{name}", str(port), *arguments]


def _infer_topics(model: str) -> Wire:
    def encode(texts: list[str]) -> bytes:
        documents = [topics_pb2.Document(text=text) for text in texts]
        return topics_pb2.InferTopicsRequest(model=model, documents=documents).SerializeToString()

    return Wire(
        "/topicserve.v1.TopicService/InferTopics",
        encode,
        lambda reply: len(topics_pb2.InferTopicsResponse.FromString(reply).results),
    )


@dataclass(frozen=True)
class Server:
    """A running peer. Its costs include those of its child processes."""

    target: str
    process: psutil.Process

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._family())

    def memory_bytes(self) -> int:
        return sum(process.memory_full_info().pss for process in self._family())

    def _family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running(peer: Peer, core: int) -> Iterator[Server]:
    """Start a peer on one core, wait until it listens, and stop it afterwards."""
    port = _free_port()
    command = ["taskset", "--cpu-list", str(core), *peer.command(port)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise SystemExit(f"{peer.name} did not start:\n{log.read()}")
                time.sleep(0.1)
            yield Server(f"127.0.0.1:{port}", psutil.Process(process.pid))
        finally:
            process.terminate()


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
