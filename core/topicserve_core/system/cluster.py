"""Runs a function over the parts of a corpus as Ray tasks. parallel.py does so on one machine.

This process reads the corpus and takes the results, so the nodes share no files with it.
"""

import io
import logging
import os
import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import lru_cache
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from topicserve_core.errors import InvalidInput, NotReady, TopicserveError, Unavailable, quoted
from topicserve_core.system.parallel import Mapper, on_all_cores, prefetch
from topicserve_core.system.startup import keep_torch_out

# Parts that are sent and not yet taken back. Enough that a slow one leaves no core idle.
_PARTS_PER_CORE = 4
_MAX_PARTS_IN_FLIGHT = 256
_MAX_RETRIES = 8
_TIMEOUT_SECONDS = 30 * 60


@contextmanager
def mapper_for(address: str | None) -> Iterator[Mapper]:
    """On the Ray cluster at `address`. With none, on this machine's cores."""
    if not address:
        yield on_all_cores
        return
    _check_reachable(address)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise Unavailable(f"Cannot join the Ray cluster at {address}: {error}") from None
    with redirect_stdout(_OnlyResults()):
        try:
            yield _on_ray
        finally:
            ray.shutdown()


class _OnlyResults(io.StringIO):
    """Standard output, less what is printed: Ray prints there when a worker dies."""

    def __init__(self) -> None:
        super().__init__()
        self._real = sys.stdout

    @property
    def buffer(self) -> Any:
        """Results are written as bytes."""
        return self._real.buffer

    def write(self, text: str) -> int:
        return sys.stderr.write(text)


def _check_reachable(address: str) -> None:
    """Ray takes many minutes to give up on an address where nothing listens."""
    if address == "auto":
        return
    try:
        place = urlsplit(f"//{address}")
        if not (place.hostname and place.port) or place.path:
            raise ValueError
        socket.create_connection((place.hostname, place.port), timeout=10).close()
    except ValueError:
        raise InvalidInput(
            f"--ray {quoted(address)}: give the head node's HOST:PORT, or auto. Run the command "
            "on one of the cluster's nodes: ray:// is not supported."
        ) from None
    except OSError as error:
        raise Unavailable(
            f"No Ray cluster answers at {address}: {error.strerror or error}. "
            "Start one with `ray start --head`."
        ) from None


def _on_ray(
    function: Callable[[Any], Any], parts: Iterable[Any], *, in_numpy: bool = False
) -> Iterator[Any]:
    import ray

    def max_in_flight() -> int:
        """Asked again for each part, since nodes come and go."""
        cores = int(ray.cluster_resources().get("CPU", 0))
        return min(cores * _PARTS_PER_CORE, _MAX_PARTS_IN_FLIGHT)

    if not max_in_flight():
        raise NotReady("The Ray cluster has no CPUs. Start a node with `ray start --address`.")
    task = ray.remote(max_retries=_MAX_RETRIES)(_run)
    # Inside a tuple, the function stays a reference: Ray does not unpack it for every part.
    job = ray.put(function), version("topicserve")
    try:
        for result in prefetch((task.remote(job, part) for part in parts), max_in_flight):
            yield ray.get(result, timeout=_TIMEOUT_SECONDS)
    except ray.exceptions.RayError as error:
        if isinstance(ours := getattr(error, "cause", None), TopicserveError):
            raise ours from None
        cause = str(error).strip().rpartition("\n")[2] or f"{type(error).__name__}."
        raise Unavailable(
            f"The Ray cluster failed: {cause} Each node needs "
            f"topicserve {job[1]}, with the same extras as here."
        ) from error


def _run(job: Any, part: Any) -> Any:
    return _load(*job)(part)


@lru_cache(maxsize=1)
def _load(function: Any, wanted_version: str) -> Any:
    """A worker keeps the latest job's function, and so its caches, from part to part."""
    import ray

    if (found := version("topicserve")) != wanted_version:
        raise NotReady(f"A Ray node has topicserve {found}. Install {wanted_version} on it.")
    keep_torch_out()
    return ray.get(function)
