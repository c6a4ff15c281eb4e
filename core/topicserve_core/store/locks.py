"""The lock that keeps deleting apart from publishing and promoting.

Writers take it shared and deleters exclusive, so a deleter knows that any file that no manifest or
job lists is garbage, however new. A folder store uses a file lock, and a bucket uses leases.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta

from topicserve_core.errors import Unavailable
from topicserve_core.io.lock import file_lock
from topicserve_core.store import disk
from topicserve_core.store.objects import Objects

_LEASES = "jobs/leases"
_LEASE = timedelta(seconds=20)
_RENEW_SECONDS = 2.0
_POLL_SECONDS = 0.2


@contextmanager
def store_lock(objects: Objects, *, exclusive: bool = False) -> Iterator[None]:
    """Blocks until it is acquired. It is not reentrant."""
    with ExitStack() as stack:
        if folder := objects.folder:
            with objects.translate_errors():
                disk.make_private(folder)
                stack.enter_context(file_lock(folder / disk.LOCK_FILE, exclusive=exclusive))
        else:
            stack.enter_context(_lease(objects, exclusive))
        yield


@contextmanager
def _lease(objects: Objects, exclusive: bool) -> Iterator[None]:
    """Each side writes its lease before it looks for the other's, so one of them must see both."""
    key = f"{_LEASES}/{'exclusive' if exclusive else 'shared'}-{uuid.uuid4().hex}"
    done = threading.Event()

    def renew() -> None:
        while not done.wait(_RENEW_SECONDS):
            with suppress(Unavailable):
                objects.touch(key)

    while conflicts := _conflicts(objects, key, exclusive):
        # Exclusive keys sort first. The lowest key keeps its lease, and the others back off.
        if min(conflicts) < key:
            objects.delete(key)
        time.sleep(_POLL_SECONDS)
    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield
    finally:
        done.set()
        renewing.join()
        with suppress(Unavailable):  # It expires.
            objects.delete(key)


def _conflicts(objects: Objects, key: str, exclusive: bool) -> list[str]:
    """Write a lease, and return the living ones that conflict with it, by the bucket's clock."""
    objects.touch(key)
    leases = objects.keys(_LEASES)
    cutoff = max(leases.values()) - _LEASE
    for expired in [other for other, renewed in leases.items() if renewed < cutoff]:
        objects.delete(expired)
        del leases[expired]
    return [other for other in leases if other != key and (exclusive or "/exclusive-" in other)]
