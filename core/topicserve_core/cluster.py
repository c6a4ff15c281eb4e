"""Runs a function over the parts of a corpus with Ray Data. parallel.py does so on one machine.

This process reads the corpus and takes the results, so the nodes share no files with it.
"""

import io
import logging
import os
import pickle
import socket
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.metadata import version
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from topicserve_core.errors import InvalidInput, NotReady, TopicserveError, Unavailable, quoted
from topicserve_core.parallel import Mapper, on_all_cores
from topicserve_core.startup import keep_torch_out

# Ray Data cannot draw from an iterator, so parts go in rounds. Each ends with some workers idle.
_PARTS_A_CORE = 8
_MOST_PARTS_A_ROUND = 256
# Ray Data's default is to try for ever, even a part that kills every worker it meets.
_RETRIES = 8

# In a worker: the function of the latest job, which keeps its caches from part to part.
_loaded: dict[str, Callable[[Any], Any]] = {}


@contextmanager
def mapper_for(address: str | None) -> Iterator[Mapper]:
    """On the Ray cluster at `address`. With none, on this machine's cores."""
    if not address:
        yield on_all_cores
        return
    _check_reachable(address)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray
    import ray.data

    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise Unavailable(f"Cannot join the Ray cluster at {address}: {error}") from None
    with redirect_stdout(_OnlyResults()):
        try:
            context = ray.data.DataContext.get_current()
            context.execution_options.preserve_order = True
            context.enable_progress_bars = False
            logging.getLogger("ray.data").setLevel(logging.CRITICAL)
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
            "on one of the cluster's nodes, since Ray Data does not work over ray://."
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

    # Parts and results travel as bytes, which Ray Data carries without converting them.
    job = uuid.uuid4().hex, ray.put(pickle.dumps(function)), version("topicserve")
    parts = iter(parts)
    try:
        while items := [{"part": pickle.dumps(part)} for part in islice(parts, _round_size())]:
            dataset: Any = ray.data.from_items(items, override_num_blocks=len(items))
            del items
            results = dataset.map_batches(
                _run, fn_args=job, batch_size=None, batch_format="pyarrow", max_retries=_RETRIES
            )
            for batch in results.iter_batches(batch_size=None, batch_format="pyarrow"):
                for result in map(pickle.loads, batch["result"].to_pylist()):
                    if isinstance(result, TopicserveError):
                        raise result
                    yield result
    except (ray.exceptions.RayError, TimeoutError) as error:
        cause = str(error).strip().rpartition("\n")[2] or f"{type(error).__name__}."
        raise Unavailable(
            f"The Ray cluster failed: {cause} Each node needs "
            f"topicserve {job[2]}, with the same extras as here."
        ) from error


def _round_size() -> int:
    import ray

    if not (cores := int(ray.cluster_resources().get("CPU", 0))):
        raise NotReady("The Ray cluster has no CPUs. Start a node with `ray start --address`.")
    return min(cores * _PARTS_A_CORE, _MOST_PARTS_A_ROUND)


def _run(batch: Any, job: str, function: Any, wanted_version: str) -> dict[str, list[bytes]]:
    import ray

    try:
        if (found := version("topicserve")) != wanted_version:
            raise NotReady(f"A Ray node has topicserve {found}. Install {wanted_version} on it.")
        if job not in _loaded:
            keep_torch_out()
            _loaded.clear()
            _loaded[job] = pickle.loads(ray.get(function))
        results = [_loaded[job](pickle.loads(part)) for part in batch["part"].to_pylist()]
    except TopicserveError as error:
        results = [error]
    return {"result": list(map(pickle.dumps, results))}
