"""Files by key, in a folder or a bucket."""

import hashlib
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import obstore.exceptions
import obstore.store

from topicserve_core.errors import InvalidInput, NotReady, Unavailable
from topicserve_core.manifest import Files


class Folder:
    """Checked files on this machine. A downloaded copy is deleted along with this object."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or Path(tempfile.mkdtemp(prefix="topicserve-"))
        if path is None:
            weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class Objects:
    """A missing key is FileNotFoundError; any other failure of the store is Unavailable."""

    def __init__(self, location: str, *, create: bool) -> None:
        self.location = location
        # The store's folder, or None for a bucket.
        self.root = None if "://" in location else Path(location).expanduser().resolve()
        if self.root and not create and not self.root.is_dir():
            raise InvalidInput(
                f"There is no store at {location}. Check --store, or train a model into it first."
            )
        try:
            self._store = (
                obstore.store.LocalStore(self.root, mkdir=create)
                if self.root
                else obstore.store.from_url(location)
            )
        except (obstore.exceptions.BaseError, OSError, ValueError) as error:
            raise InvalidInput(f"Cannot open the store {location}: {_cause(error)}") from None

    @property
    def writable(self) -> bool:
        """Only a folder can tell. A bucket that is read-only fails at the first write."""
        return self.root is None or os.access(self.root, os.W_OK)

    def require_writable(self) -> None:
        if not self.writable:
            raise NotReady(f"The store {self.location} is read-only, and fine-tuning writes to it.")

    def read(self, key: str) -> bytes:
        with self._reaching():
            return bytes(self._store.get(key).bytes())

    def create(self, key: str, data: bytes) -> bool:
        """Write a whole file, unless the key is taken. Of racing writers, exactly one wins."""
        with self._reaching():
            try:
                self._store.put(key, data, mode="create")
            except obstore.exceptions.AlreadyExistsError:
                return False
        return True

    def delete(self, key: str) -> None:
        with self._reaching():
            self._store.delete(key)

    def folders(self, prefix: str) -> list[str]:
        with self._reaching():
            listing = self._store.list_with_delimiter(prefix)
        return sorted(path.rpartition("/")[2] for path in listing["common_prefixes"])

    def keys(self, prefix: str) -> dict[str, datetime]:
        """Every key under a prefix, and when it was written."""
        with self._reaching():
            return {o["path"]: o["last_modified"] for o in self._store.list(prefix).collect()}

    def numbers(self, prefix: str) -> list[int]:
        """The N of every N.json under a prefix, rising."""
        names = (key.removeprefix(f"{prefix}/").removesuffix(".json") for key in self.keys(prefix))
        return sorted(int(name) for name in names if name.isdecimal())

    def upload(self, folder: Path, prefix: str) -> Files:
        """Copy a folder's files to a new folder under `prefix`."""
        target = f"{prefix}/{uuid.uuid4().hex}"
        checksums = {}
        for path in sorted(folder.iterdir()):
            checksums[path.name] = _checksum(path)
            with self._reaching():
                self._store.put(f"{target}/{path.name}", path)
        return Files(folder=target, checksums=checksums)

    def fetch(self, files: Files, owner: str) -> Folder:
        """The files on this machine, each checked. `owner` names the version in errors."""
        folder = Folder(self.root / files.folder if self.root else None)
        for name, checksum in files.checksums.items():
            path = folder.path / name
            try:
                if not self.root:
                    with self._reaching(), path.open("wb") as file:
                        file.writelines(self._store.get(f"{files.folder}/{name}"))
                intact = _checksum(path) == checksum
            except FileNotFoundError:
                raise NotReady(f"{owner} is damaged: {name} is missing.") from None
            if not intact:
                raise NotReady(f"{owner} is damaged: {name} does not match its checksum.")
        return folder

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except (obstore.exceptions.BaseError, OSError) as error:
            raise Unavailable(f"The store {self.location} failed: {_cause(error)}") from error


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _cause(error: Exception) -> str:
    # obstore appends a dump of the Rust error.
    return str(error).partition("\n")[0]
