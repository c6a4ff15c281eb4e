"""The folder in which a version is built."""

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
    with writing_in(), temporary_folder() as folder:
        yield folder


@contextmanager
def writing_in(folder: Path | None = None) -> Iterator[None]:
    """If the disk fills up, the error says so. By default it is that of TMPDIR."""
    try:
        yield
    except Exception as error:
        # Each library that writes here has its own kind of error, and they share only the words.
        if isinstance(error, TopicserveError) or _FULL not in f"{error} {error.__context__}":
            raise
        advice = "" if folder else ", or set TMPDIR to another folder"
        raise NotReady(
            f"Cannot build the model in {folder or tempfile.gettempdir()}: {_FULL}. "
            f"Make room there{advice}."
        ) from error
