"""Lets rows be read several times, from any source and in constant memory."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice

from topicserve_core.corpus.source import Rows
from topicserve_core.errors import NotReady

_BATCH_SIZE = 256
_IN_MEMORY = 2**20


@contextmanager
def spooled(rows: Rows) -> Iterator[Callable[[], Rows]]:
    """Reads all the rows. Each call of the result gives them again."""
    # The file has no name, so only this process's own pickles are ever loaded.
    with tempfile.SpooledTemporaryFile(_IN_MEMORY) as file:
        starts = []
        while batch := list(islice(rows, _BATCH_SIZE)):
            starts.append(file.tell())
            try:
                pickle.dump(batch, file)
                file.flush()
            except OSError as error:
                raise NotReady(
                    f"Cannot write to {tempfile.gettempdir()}: {error.strerror}. "
                    "Set TMPDIR to a folder with room for the corpus."
                ) from None

        def replay() -> Rows:
            for start in starts:
                file.seek(start)
                yield from pickle.load(file)

        yield replay
