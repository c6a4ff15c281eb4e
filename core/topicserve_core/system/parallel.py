"""Runs a function over the parts of a corpus, on every core. cluster.py does so on Ray."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from itertools import chain, islice
from typing import Any, Protocol, TypeVar

from topicserve_core.errors import NotReady
from topicserve_core.system.cores import usable_cores

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")

# One process merges the results, and more than this many would only wait for it.
_MAX_WORKERS = 8

_function: Callable[[Any], Any]


class Mapper(Protocol):
    """Like `map`: lazy, and in order.

    Each worker has its own copy of `function`, which may keep a cache from one part to the next.
    A part may be run twice. A function that is `in_numpy` keeps nothing, and threads may share it.
    """

    def __call__(
        self,
        function: Callable[[_Part], _Result],
        parts: Iterable[_Part],
        /,
        *,
        in_numpy: bool = False,
    ) -> Iterator[_Result]: ...


def in_this_thread(
    function: Callable[[_Part], _Result], parts: Iterable[_Part], *, in_numpy: bool = False
) -> Iterator[_Result]:
    return map(function, parts)


def on_all_cores(
    function: Callable[[_Part], _Result], parts: Iterable[_Part], *, in_numpy: bool = False
) -> Iterator[_Result]:
    """Processes are forked, since a fresh one would take seconds to import spaCy."""
    parts = iter(parts)
    first = list(islice(parts, min(usable_cores(), _MAX_WORKERS)))
    count, parts = len(first), chain(first, parts)
    # Neither gRPC nor macOS's libraries survive a fork, and a daemon may have no children.
    can_fork = sys.platform == "linux" and "grpc" not in sys.modules
    pool: Executor
    if count > 1 and in_numpy:
        pool = ThreadPoolExecutor(count)
    elif count > 1 and can_fork and not multiprocessing.current_process().daemon:
        pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start, (function,))
        function = _run
    else:
        yield from map(function, parts)
        return
    try:
        futures = (pool.submit(function, part) for part in parts)
        yield from map(Future.result, prefetch(futures, lambda: 2 * count))
    except BrokenProcessPool:
        raise NotReady(
            "A process that was analysing the text was killed. If memory ran out, use fewer "
            "cores, as with taskset."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def prefetch(items: Iterable[_Part], count: Callable[[], int]) -> Iterator[_Part]:
    """Yield the items in order, having read `count()` ahead."""
    ahead: deque[_Part] = deque()
    for item in items:
        ahead.append(item)
        while len(ahead) > count():
            yield ahead.popleft()
    while ahead:
        yield ahead.popleft()


def _start(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    follow_parent()


def follow_parent() -> None:
    """In a child process: leave Ctrl-C to the parent, and end if the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(part: Any) -> Any:
    return _function(part)
