"""What the readers of all formats share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from topicserve_core.corpus.options import ReadOptions
from topicserve_core.errors import InvalidInput

Row = dict[str, Any]
# Each row with where it is, such as "line 7".
Rows = Iterator[tuple[str, Row]]
Note = Callable[[str], None]


def no_note(message: str) -> None:
    pass


@dataclass(frozen=True)
class Source:
    """One file, folder or dataframe."""

    name: str
    options: ReadOptions
    note: Note

    def say(self, message: str) -> None:
        self.note(f"{self.name}: {message}")

    def error(self, place: str, message: str) -> InvalidInput:
        return InvalidInput(f"{self.name}, {place}: {message}")
