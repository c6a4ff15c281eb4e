"""The lock that keeps deleting apart from publishing and promoting.

Writers share it, and a deleter has it alone. So whatever no manifest or job lists then is
abandoned, however new it is. A folder has a file lock. A bucket has none, and uses leases.
"""

import fcntl
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from topicserve_core.errors import Unavailable
from topicserve_core.store import disk
from topicserve_core.store.objects import Objects

_LEASES = "jobs/leases"
_LEASE = timedelta(seconds=20)
_RENEW_SECONDS = 2.0
_POLL_SECONDS = 0.2


@contextmanager
def store_lock(objects: Objects, *, exclusive: bool = False) -> Iterator[None]:
    """Waits for its turn. It is not reentrant."""
    if objects.folder is None:
        with _lease(objects, exclusive):
            yield
        return
    with objects.translate_errors():
        disk.make_private(objects.folder)
        descriptor = os.open(objects.folder / disk.LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def _lease(objects: Objects, exclusive: bool) -> Iterator[None]:
    """Each side writes its lease before it looks for the other's, so one of them must see both."""
    key = f"{_LEASES}/{'exclusive' if exclusive else 'shared'}-{uuid.uuid4().hex}"
    done = threading.Event()

    def renew() -> None:
        while not done.wait(_RENEW_SECONDS):
            with suppress(Unavailable):
                objects.touch(key)

    while rivals := _rivals(objects, key, exclusive):
        # Exclusive keys sort first. The first stands its ground, and the others make way.
        if min(rivals) < key:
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


def _rivals(objects: Objects, key: str, exclusive: bool) -> list[str]:
    """Write a lease, and return the living ones that conflict with it, by the bucket's clock."""
    objects.touch(key)
    leases = objects.keys(_LEASES)
    cutoff = max(leases.values()) - _LEASE
    for expired in [other for other, renewed in leases.items() if renewed < cutoff]:
        objects.delete(expired)
        del leases[expired]
    return [other for other in leases if other != key and (exclusive or "/exclusive-" in other)]
