"""The temporary folder in which a version is built."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from topicserve_core.errors import NotReady, TopicserveError

_FULL = os.strerror(errno.ENOSPC)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """It is deleted afterwards. If its disk fills up, the error says so."""
    try:
        with tempfile.TemporaryDirectory(prefix="topicserve-") as folder:
            yield Path(folder)
    except Exception as error:
        # Each library that writes here has its own kind of error, and they share only the words.
        if isinstance(error, TopicserveError) or _FULL not in str(error):
            raise
        raise NotReady(
            f"Cannot build the model in {tempfile.gettempdir()}: {_FULL}. Make room there, or set "
            "TMPDIR to another folder."
        ) from error
