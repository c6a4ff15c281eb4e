"""Files by key, in a folder or a bucket."""

import hashlib
import io
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import obstore.exceptions
import obstore.store

from topicserve_core.errors import InvalidInput, NotReady, Unavailable
from topicserve_core.manifest import Files, Source
from topicserve_core.store import deltas, disk
from topicserve_core.store.buckets import READ_TIMEOUT, WRITE_TIMEOUT, open_bucket
from topicserve_core.store.copies import Copy, Folder

_NUMBERED = re.compile(r"([1-9][0-9]*)\.json")
# A password or a signed query. Errors quote the store's URL, and servers send them to callers.
_SECRET_IN_URL = re.compile(r"(?!file:).*://(?:[^/]*:.*@|.*\?)")
# S3 may refuse a write that overlaps another to the same key, even if that one comes to nothing.
# obstore reports it as a taken key, and does not try again.
_CONFLICT_PAUSES = (0.1, 0.3, 1.0, 3.0, 0.0)
# A smaller file is not worth sharing.
_MIN_SHARED_BYTES = 16_384


class Objects:
    """A missing key is FileNotFoundError; any other failure of the store is Unavailable."""

    def __init__(self, location: str, *, create: bool) -> None:
        if _SECRET_IN_URL.match(location):
            raise InvalidInput(
                "--store must be a folder, or a URL such as s3://bucket/prefix with no password or "
                "query. Give credentials in the environment, as in AWS_SECRET_ACCESS_KEY."
            )
        self.location = location
        # The store's folder, or None for a URL.
        self.root = None if "://" in location else Path(location).expanduser().resolve()
        if self.root and not create and not self.root.is_dir():
            raise InvalidInput(
                f"There is no store at {location}. Check --store, or train a model into it first."
            )
        self._store: obstore.store.ObjectStore
        self._uploads: obstore.store.ObjectStore
        try:
            if self.root:
                disk.make_folder(self.root)
                self._store = self._uploads = obstore.store.LocalStore(self.root)
            else:
                self._store = open_bucket(location, READ_TIMEOUT)
                self._uploads = open_bucket(location, WRITE_TIMEOUT)
        except (obstore.exceptions.BaseError, OSError, ValueError) as error:
            raise InvalidInput(f"Cannot open the store {location}: {_cause(error)}") from None
        # Where writes must be synced: the folder, even if it is named by a file:// URL.
        local = self._store if isinstance(self._store, obstore.store.LocalStore) else None
        self.folder = local.prefix if local else None
        if create and not self.writable:  # Before the training whose result would be lost.
            raise InvalidInput(f"The store {location} is read-only. Choose another with --store.")

    @property
    def writable(self) -> bool:
        """Only a folder can tell. A bucket that is read-only fails at the first write."""
        return self.root is None or os.access(self.root, os.W_OK)

    @property
    def unfinished(self) -> Path:
        """The folder, on this machine, of each model's running or interrupted training."""
        if self.root:
            return self.root / disk.UNFINISHED
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser())
        return cache / "topicserve" / hashlib.sha256(self.location.encode()).hexdigest()[:16]

    def require_writable(self) -> None:
        if not self.writable:
            raise NotReady(f"The store {self.location} is read-only, and this would write to it.")

    def read(self, key: str) -> bytes:
        with self.translate_errors(missing_ok=True):
            return bytes(self._store.get(key).bytes())

    def exists(self, key: str) -> bool:
        with suppress(FileNotFoundError), self.translate_errors(missing_ok=True):
            return bool(self._store.head(key))
        return False

    def create(self, key: str, data: bytes) -> bool:
        """Write a whole file, unless the key is taken. Racing writers never both get theirs."""
        with self.translate_errors():
            if self.folder:
                return disk.create_file(self.folder / key, io.BytesIO(data))
            for pause in _CONFLICT_PAUSES:
                with suppress(obstore.exceptions.AlreadyExistsError):
                    self._uploads.put(key, data, mode="create")
                    return True
                # If only the answer was lost, the retry collides with our own first attempt.
                with suppress(FileNotFoundError):
                    return self.read(key) == data
                time.sleep(pause)
            raise OSError(f"it refuses {key} as taken, and yet has no such file")

    def touch(self, key: str) -> None:
        """Write an empty file in a bucket, or write it again."""
        with self.translate_errors():
            self._store.put(key, b"")

    def delete(self, key: str) -> None:
        """It is no error if the key is already gone."""
        with self.translate_errors(), suppress(FileNotFoundError):
            self._store.delete(key)
            if self.folder:
                disk.sync_folder((self.folder / key).parent)
                disk.delete_if_empty((self.folder / key).parent)

    def delete_partial_files(self, prefix: str) -> int:
        """Those of writers that were killed. No listing shows them."""
        with self.translate_errors():
            return disk.delete_partial_files(self.folder / prefix) if self.folder else 0

    def delete_folder(self, prefix: str) -> None:
        """What remains of a prefix once its keys are deleted."""
        if self.folder:
            with self.translate_errors(), suppress(FileNotFoundError):
                shutil.rmtree(self.folder / prefix)

    def folders(self, prefix: str) -> list[str]:
        with self.translate_errors():
            listing = self._store.list_with_delimiter(prefix)
        return sorted(path.rpartition("/")[2] for path in listing["common_prefixes"])

    def keys(self, prefix: str) -> dict[str, datetime]:
        """Every key under a prefix, and when it was written."""
        with self.translate_errors():
            return {o["path"]: o["last_modified"] for o in self._store.list(prefix).collect()}

    def numbers(self, prefix: str) -> list[int]:
        """The N of every N.json under a prefix, rising."""
        matches = (_NUMBERED.fullmatch(key.removeprefix(f"{prefix}/")) for key in self.keys(prefix))
        return sorted(int(match[1]) for match in matches if match)

    @contextmanager
    def uploading(
        self, folder: Path, prefix: str, parent: Files | None = None, *, as_deltas: bool = False
    ) -> Iterator[Files]:
        """Copy a folder's files to a new folder under `prefix`, and undo that on any failure.

        Those that `parent` has whole are shared. With `as_deltas`, so are those that are similar.
        """
        checksums = {path.name: _checksum(path) for path in sorted(folder.iterdir())}
        place, shared = f"{prefix}/{uuid.uuid4().hex}", {}
        try:
            for name, checksum in checksums.items():
                path, key = folder / name, f"{place}/{name}"
                if parent and (source := self._share(path, checksum, key, parent, as_deltas)):
                    shared[name] = source
                    continue
                with self.translate_errors(), path.open("rb") as file:
                    if self.folder:
                        disk.create_file(self.folder / key, file)
                    else:
                        self._uploads.put(key, file, max_concurrency=4)
            yield Files(folder=place, checksums=checksums, shared=shared)
        except BaseException:
            with suppress(Unavailable):  # What stays is pruned later.
                for key in self.keys(place):
                    self.delete(key)
            raise

    def check(self, files: Files, owner: str) -> None:
        """Read the files in the store itself, whatever copy there is. `owner` is for errors."""
        for name in files.checksums:
            _drain(self._checked_chunks(files, name, owner))

    def fetch(self, files: Files, owner: str) -> Folder:
        """The files on this machine, each checked. `owner` names the version in errors."""
        if self.root and not files.shared:
            self.check(files, owner)
            return Folder(self.root / files.folder)
        try:
            copy = Copy(files, self.root and self.root / files.folder)
            with copy.filling() as partial:
                for name, checksum in files.checksums.items():
                    path, source = copy.path / name, files.source(name)
                    if path.exists() and _checksum(path) == checksum:
                        continue
                    partial.unlink(missing_ok=True)
                    chunks = self._checked_chunks(files, name, owner)
                    # onnxruntime refuses a link that leads out of the model's folder.
                    if self.root and not source.delta and ".onnx" not in name:
                        _drain(chunks)
                        partial.symlink_to(self.root / source.key)
                    else:
                        with partial.open("wb") as file:
                            file.writelines(chunks)
                    partial.replace(path)
        except OSError as error:
            raise NotReady(
                f"Cannot copy {owner} to the temporary folder: {error.strerror}. Make room there, "
                "or set TMPDIR to another."
            ) from None
        return copy

    def _share(
        self, path: Path, checksum: str, key: str, parent: Files, as_deltas: bool
    ) -> Source | None:
        """How to make a file from the parent's. None if it must be stored whole."""
        name = path.name
        if name not in parent.checksums or path.stat().st_size < _MIN_SHARED_BYTES:
            return None
        source = parent.source(name)
        with suppress(NotReady):  # The parent's is damaged.
            if checksum == parent.checksums[name] and (as_deltas or not source.delta):
                _drain(self._checked_chunks(parent, name, ""))
                return source
            base = _checked(self._chunks(source.key), source.checksum, name)
            if as_deltas and (delta := deltas.encode(path, base)):
                self.create(f"{key}.delta", delta)
                return source.model_copy(update={"delta": f"{key}.delta"})
        return None

    def _checked_chunks(self, files: Files, name: str, owner: str) -> Iterator[memoryview]:
        """A file's content. The end raises if it was not what the manifest says."""
        source = files.source(name)

        def content() -> Iterator[memoryview]:
            whole = self._chunks(source.key)
            yield from deltas.decode(self.read(source.delta), whole) if source.delta else whole

        return _checked(content(), files.checksums[name], f"{owner} is damaged: {name}")

    def _chunks(self, key: str) -> Iterator[memoryview]:
        with self.translate_errors(missing_ok=True):
            for chunk in self._store.get(key):
                yield memoryview(chunk)

    @contextmanager
    def translate_errors(self, *, missing_ok: bool = False) -> Iterator[None]:
        try:
            yield
        except (obstore.exceptions.BaseError, OSError) as error:
            if missing_ok and isinstance(error, FileNotFoundError):
                raise
            advice = (
                "Check its disk's free space and its permissions."
                if self.folder
                else "Check the bucket's name, the credentials and the endpoint (for an http:// "
                "one, set AWS_ALLOW_HTTP=true)."
            )
            raise Unavailable(
                f"The store {self.location} failed: {_cause(error).rstrip('.')}. {advice}"
            ) from error


def _checked(chunks: Iterator[memoryview], checksum: str, subject: str) -> Iterator[memoryview]:
    digest = hashlib.sha256()
    try:
        for chunk in chunks:
            digest.update(chunk)
            yield chunk
    except FileNotFoundError:
        raise NotReady(f"{subject} is missing.") from None
    if digest.hexdigest() != checksum:
        raise NotReady(f"{subject} does not match its checksum.")


def _drain(chunks: Iterator[memoryview]) -> None:
    for _ in chunks:
        pass


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _cause(error: Exception) -> str:
    # obstore appends the reply's XML, and a dump of the Rust error.
    text = getattr(error, "strerror", None) or str(error).partition("\n\nDebug source")[0]
    return re.sub(r"<\?xml.*<Code>(\w+)</Code>.*", r"\1", text, flags=re.DOTALL)
