"""Options for reading a corpus, which override what is detected."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from topicserve_core.errors import InvalidInput, quoted

NONE = "none"
_SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "\\n": "\n"}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Each is also a flag of every command that reads a corpus.

    Parameters
    ----------
    text_column
        The column with the text. Give it more than once to join several.
    id_column
        The column with the ids, or none to number the documents.
    label_column
        The column with the labels, or none. Give it more than once to merge several.
    author_column
        The column with the authors, or none. Give it more than once to merge several.
    label_separator
        What stands between two labels in a cell, or none.
    author_separator
        What stands between two authors in a cell, or none.
    format
        For plain text: lines makes a document of each line, and text of each file.
    encoding
        The text's encoding, such as cp1252 or utf-16.
    separator
        The character between the cells of a CSV file, or tab.
    ignore_quotes
        Quotation marks in a CSV or TSV file are ordinary characters.
    header_row
        The line or row that names the columns. With 0 there is none, and they are 1, 2, 3...
    sheet
        The name of the workbook's sheet to read.
    """

    text_column: tuple[str, ...] = ()
    id_column: str | None = None
    label_column: tuple[str, ...] = ()
    author_column: tuple[str, ...] = ()
    label_separator: str | None = None
    author_separator: str | None = None
    format: Literal["csv", "json", "lines", "text"] | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    ignore_quotes: bool = False
    header_row: int | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        for name in ("text_column", "label_column", "author_column"):
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, (value,))
        for name in ("separator", "label_separator", "author_separator"):
            value = getattr(self, name)
            object.__setattr__(self, name, _SEPARATOR_WORDS.get(value, value))
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InvalidInput(f"--separator {quoted(self.separator)}: give one character, or tab.")
        if (self.header_row or 0) < 0:
            raise InvalidInput("--header-row counts from 1. Give 0 if there is no header.")
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise InvalidInput(
                f"--encoding {quoted(self.encoding)} is unknown. Give one such as cp1252 or utf-16."
            ) from None

    def text_only(self) -> Self:
        """For work that needs no labels or authors, which then cannot be in the way."""
        return replace(self, label_column=(NONE,), author_column=(NONE,))
