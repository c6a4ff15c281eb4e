"""Writes to a folder that survive a loss of power. obstore's do not, since it never syncs."""

import os
import re
import secrets
import shutil
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

# obstore's name for a file that is still being written. Its listings leave these out.
_PARTIAL = re.compile(r".*#[0-9]+")


def create_file(path: Path, source: BinaryIO) -> bool:
    """Write a whole file, unless it exists. It has its name only once its data is on the disk."""
    make_folder(path.parent)
    partial = path.with_name(f"{path.name}#{secrets.randbits(63)}")
    try:
        with partial.open("xb") as file:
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
        path.mkdir(exist_ok=True)
        sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def delete_partial_files(folder: Path, before: datetime) -> None:
    """Those that a killed writer left, and the folders that then hold nothing."""
    for path in [path for path in folder.rglob("*#*") if _PARTIAL.fullmatch(path.name)]:
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < before.timestamp():
                path.unlink()
                delete_if_empty(path.parent)


def delete_if_empty(folder: Path) -> None:
    """Only an upload's own folder: another writer may be about to use any other."""
    if re.fullmatch(r"[0-9a-f]{32}", folder.name):
        with suppress(OSError):
            folder.rmdir()
