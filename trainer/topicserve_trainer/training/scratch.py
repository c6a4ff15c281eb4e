"""The temporary folder in which a version is built."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from topicserve_core.errors import NotReady, TopicserveError
from topicserve_core.store.copies import temporary_folder

_FULL = os.strerror(errno.ENOSPC)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """It is deleted afterwards; after a kill, by the next worker or prune on this machine."""
    with translate_disk_full(), temporary_folder() as folder:
        yield folder


@contextmanager
def translate_disk_full(folder: Path | None = None) -> Iterator[None]:
    """Turn a full disk under `folder`, or under TMPDIR, into an error that says what to do."""
    try:
        yield
    except Exception as error:
        # Each library that writes here raises its own type, so match on the message.
        if isinstance(error, TopicserveError) or _FULL not in f"{error} {error.__context__}":
            raise
        advice = "" if folder else ", or set TMPDIR to another folder"
        raise NotReady(
            f"Cannot build the model in {folder or tempfile.gettempdir()}: {_FULL}. "
            f"Make room there{advice}."
        ) from error
