"""This machine's temporary folders: copies of stored files, and the scratch space of fine-tunes.

Processes that load the same files share one copy, and so share its memory-mapped pages. Each holds
a shared lock on it. A folder that nobody has locked is deleted, so a kill leaves nothing for long.
"""

import hashlib
import os
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PosixPath

from topicserve_core.errors import NotReady
from topicserve_core.io.lock import delete_if_unlocked, file_lock, keep_folder
from topicserve_core.manifest import Files


class Folder:
    """Checked files on this machine."""

    def __init__(self, path: Path) -> None:
        self.path = path


class _WeakrefablePath(PosixPath):
    """Unlike a plain path, it can have a finalizer."""


class Copy(Folder):
    """The place for a copy of these files. It lasts for as long as its `path` is held."""

    def __init__(self, files: Files, origin: Path | None = None) -> None:
        """A copy that links into a folder store is not shared beyond its `origin` there."""
        home = _home()
        content = repr((origin, sorted(files.checksums.items()))).encode()
        place = home / hashlib.sha256(content).hexdigest()[:32]
        super().__init__(_WeakrefablePath(place, "files"))
        weakref.finalize(self.path, _release, _claim(place), home)

    @contextmanager
    def filling(self) -> Iterator[Path]:
        """Yields a temporary path to download to. Other processes wait, then find the files."""
        self.path.mkdir(exist_ok=True)
        with file_lock(self.path.with_name("turn")):
            yield self.path.with_name("partial")


@contextmanager
def temporary_folder() -> Iterator[Path]:
    place = _home() / uuid.uuid4().hex
    lock = _claim(place)
    try:
        yield place
    finally:
        _release(lock, place.parent)


def delete_unused(home: Path | None = None) -> None:
    """Clear away what killed processes left."""
    with suppress(OSError, NotReady):  # With no usable temporary folder, nothing was left there.
        for folder in (home or _home()).iterdir():
            delete_if_unlocked(folder)


def _home() -> Path:
    home = Path(tempfile.gettempdir(), f"topicserve-copies-{os.getuid()}")
    home.mkdir(mode=0o700, exist_ok=True)
    if home.is_symlink() or home.stat().st_uid != os.getuid():
        raise NotReady(f"{home} is a link, or another user's. Set TMPDIR to a folder of your own.")
    return home


def _claim(place: Path) -> int:
    lock = keep_folder(place)
    delete_unused(place.parent)
    return lock


def _release(lock: int, home: Path) -> None:
    os.close(lock)
    delete_unused(home)
