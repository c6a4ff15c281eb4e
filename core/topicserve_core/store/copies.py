"""This machine's copies of the files in a bucket.

Processes that load the same files share one copy, and so share its memory-mapped pages. Each holds
a shared lock on it. A copy that nobody has locked is deleted, so a kill leaves nothing for long.
"""

import fcntl
import hashlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from topicserve_core.errors import NotReady
from topicserve_core.manifest import Files


class Folder:
    """Checked files on this machine."""

    def __init__(self, path: Path) -> None:
        self.path = path


class Copy(Folder):
    """The place for a copy of these files. It lasts for as long as this object does."""

    def __init__(self, files: Files) -> None:
        home = _home()
        content = repr(sorted(files.checksums.items())).encode()
        place = home / hashlib.sha256(content).hexdigest()[:32]
        super().__init__(place / "files")
        while (lock := _lock(place, fcntl.LOCK_SH)) is None:
            place.mkdir(exist_ok=True)
        weakref.finalize(self, _release, lock, home)
        _delete_unused(home)

    @contextmanager
    def filling(self) -> Iterator[Path]:
        """One process at a time downloads, by way of the path given. The rest find it done."""
        self.path.mkdir(exist_ok=True)
        with self.path.with_name("turn").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            yield self.path.with_name("partial")


def _home() -> Path:
    home = Path(tempfile.gettempdir(), f"topicserve-copies-{os.getuid()}")
    home.mkdir(mode=0o700, exist_ok=True)
    if home.is_symlink() or home.stat().st_uid != os.getuid():
        raise NotReady(f"{home} is a link, or another user's. Set TMPDIR to a folder of your own.")
    return home


def _lock(folder: Path, kind: int) -> int | None:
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


def _release(lock: int, home: Path) -> None:
    os.close(lock)
    _delete_unused(home)


def _delete_unused(home: Path) -> None:
    for folder in home.glob("*"):
        if (lock := _lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)) is not None:
            shutil.rmtree(folder, ignore_errors=True)
            os.close(lock)
