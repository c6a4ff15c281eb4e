"""Locks on files and folders (flock). The kernel releases them however a process ends."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def file_lock(path: Path, *, exclusive: bool = True) -> Iterator[None]:
    """Wait for the lock on a file, which is created if need be."""
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600)) as file:
        fcntl.flock(file, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
        yield


def lock_folder(folder: Path, kind: int = fcntl.LOCK_EX | fcntl.LOCK_NB) -> int | None:
    """A descriptor that holds the lock, or None if the folder is gone or in use."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except FileNotFoundError:
        return None
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(descriptor, kind)
        if os.path.samestat(os.fstat(descriptor), folder.stat()):  # It was not deleted meanwhile.
            return descriptor
    os.close(descriptor)
    return None


def keep_folder(folder: Path) -> int:
    """Create a folder that `delete_if_unlocked` spares until the returned descriptor is closed."""
    while (lock := lock_folder(folder, fcntl.LOCK_SH)) is None:
        folder.mkdir(0o700, exist_ok=True)
    return lock


def is_locked(folder: Path) -> bool:
    if (lock := lock_folder(folder)) is not None:
        os.close(lock)
    return lock is None and folder.exists()


def delete_if_unlocked(path: Path) -> bool:
    if (lock := lock_folder(path)) is not None:
        if path.is_file():
            path.unlink()
        shutil.rmtree(path, ignore_errors=True)
        os.close(lock)
    return lock is not None
