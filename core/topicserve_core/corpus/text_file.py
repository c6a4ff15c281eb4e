"""Decoded text, read a line at a time or whole, and never past a limit."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import IO

from topicserve_core.corpus.limits import MAX_ROW_LENGTH, TOO_LONG
from topicserve_core.corpus.source import Source
from topicserve_core.io.spool import first_batch

_HEAD_LINES = 1_000


class TextFile:
    """`head` has the first lines, to tell the layout from. Then call `lines` or `read`, once."""

    def __init__(self, file: IO[str], source: Source) -> None:
        self._file, self._source = file, source
        self._rest = iter(partial(file.readline, MAX_ROW_LENGTH + 1), "")
        count = _HEAD_LINES + (source.options.header_row or 0)
        self.head = first_batch(islice(self._rest, count), len, MAX_ROW_LENGTH) or [""]
        self.head[0] = first = self.head[0].removeprefix("\ufeff")
        if first.count("\0") > len(first) / 4:  # UTF-16 can decode as UTF-8 without an error.
            raise UnicodeError

    def lines(self) -> Iterator[str]:
        for number, line in enumerate(chain(self.head, self._rest), start=1):
            # Not `>`: a first line that was cut short may also have lost a byte-order mark.
            if len(line) >= MAX_ROW_LENGTH:
                raise self._source.error(f"line {number}", f"it {TOO_LONG}")
            yield line

    def read(self, limit: int) -> str | None:
        """None if it has more characters than that."""
        blocks = chain(self.head, iter(partial(self._file.read, 2**20), ""))
        text = first_batch(blocks, len, limit + 1)
        return "".join(text) if sum(map(len, text)) <= limit else None
