"""Private, durable writes to a folder. obstore never syncs its writes."""

import os
import re
import secrets
import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

LOCK_FILE = ".lock"
SQLITE_FILE = "jobs/jobs.sqlite"
UNFINISHED = ".unfinished"
_STORE_ENTRIES = {"models", "training", "jobs", UNFINISHED, LOCK_FILE}
# obstore's name for a file that is still being written. Its listings leave these out.
_PARTIAL = re.compile(r".*#[0-9]+")


def create_file(path: Path, source: BinaryIO) -> bool:
    """Write a whole file, unless it exists. It has its name only once its data is on the disk."""
    make_folder(path.parent)
    partial = path.with_name(f"{path.name}#{secrets.randbits(63)}")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            shutil.copyfileobj(source, file)
            file.flush()
            os.fsync(file.fileno())
        path.hardlink_to(partial)  # Unlike a rename, this never replaces a file.
    except FileExistsError:
        return False
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)
    return True


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(0o700, exist_ok=True)
        sync_folder(path.parent)


def make_private(root: Path) -> None:
    """Close a store to other users, as format 1 did not. What is not the store's is left alone."""
    entries = {path.name for path in root.iterdir()}
    for top in (root / entry for entry in entries & _STORE_ENTRIES):
        with suppress(FileNotFoundError):
            if top.stat().st_mode & 0o077:
                for path in (*top.rglob("*"), top):  # The top last, in case this is interrupted.
                    _close_to_others(path)
    if entries <= _STORE_ENTRIES:
        _close_to_others(root)


def _close_to_others(path: Path) -> None:
    with suppress(FileNotFoundError, PermissionError):  # Only its owner can.
        path.chmod(path.stat().st_mode & 0o700)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def delete_partial_files(folder: Path) -> int:
    """Those that a killed writer left, and the folders that then hold nothing."""
    paths = [path for path in folder.rglob("*#*") if _PARTIAL.fullmatch(path.name)]
    for path in paths:
        path.unlink(missing_ok=True)
        delete_if_empty(path.parent)
    return len(paths)


def delete_if_empty(folder: Path) -> None:
    """Only an upload's own folder: another writer may be about to use any other."""
    if re.fullmatch(r"[0-9a-f]{32}", folder.name):
        with suppress(OSError):
            folder.rmdir()
