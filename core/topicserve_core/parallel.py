"""Runs a function over the parts of a corpus, on every core. cluster.py does so on Ray."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from itertools import chain, islice
from typing import Any, Protocol, TypeVar

from topicserve_core.cores import usable_cores
from topicserve_core.errors import NotReady

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")

# One process merges the results, and more than this many would only wait for it.
_MOST_PROCESSES = 8

_function: Callable[[Any], Any]


class Mapper(Protocol):
    """Like `map`: lazy, and in order.

    Each worker has its own copy of `function`, which may keep a cache from one part to the next.
    A part may be run twice.
    """

    def __call__(
        self, function: Callable[[_Part], _Result], parts: Iterable[_Part], /
    ) -> Iterator[_Result]: ...


def on_all_cores(function: Callable[[_Part], _Result], parts: Iterable[_Part]) -> Iterator[_Result]:
    """Workers are forked, since a fresh process would take seconds to import spaCy."""
    parts = iter(parts)
    first = list(islice(parts, min(usable_cores(), _MOST_PROCESSES)))
    count, parts = len(first), chain(first, parts)
    # Neither gRPC nor macOS's libraries survive a fork, and a daemon may have no children.
    can_fork = sys.platform == "linux" and "grpc" not in sys.modules
    if count < 2 or not can_fork or multiprocessing.current_process().daemon:
        yield from map(function, parts)
        return
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start, (function,))
    try:
        running: deque[Future[_Result]] = deque()
        for part in parts:
            running.append(pool.submit(_run, part))
            if len(running) > 2 * count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    except BrokenProcessPool:
        raise NotReady(
            "A process that was analysing the text was killed. If memory ran out, use fewer "
            "cores, as with taskset."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A pool's workers would otherwise wait for ever for a parent that was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(part: Any) -> Any:
    return _function(part)
