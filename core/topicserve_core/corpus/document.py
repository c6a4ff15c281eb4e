"""What every format is read into."""

import hashlib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

_UNSEEN = str.maketrans(dict.fromkeys("\u00a0\u202f", " ") | dict.fromkeys("\u00ad\u200b\ufeff"))


@dataclass(frozen=True, slots=True)
class Document:
    id: str
    text: str
    labels: tuple[str, ...] = ()
    authors: tuple[str, ...] = ()

    def size(self) -> int:
        """About the bytes that it takes in memory."""
        return 200 + len(self.text) + 70 * len(self.authors)

    def __reduce__(self) -> tuple[Any, ...]:
        # A spool reads each document many times, and a dataclass's own way is four times slower.
        return type(self), tuple(getattr(self, name) for name in self.__match_args__)


def text_digest(text: str) -> bytes:
    """The same for texts that differ only in spacing."""
    return hashlib.blake2b(" ".join(text.split()).encode(), digest_size=8).digest()


def clean_name(name: str) -> str:
    """A label or author without the differences that nobody can see."""
    return unicodedata.normalize("NFC", name if name.isascii() else name.translate(_UNSEEN)).strip()


def clean_names(names: Iterable[str]) -> tuple[str, ...]:
    """Cleaned, in order, without blanks and repeats."""
    return tuple(dict.fromkeys(filter(None, map(clean_name, names))))
