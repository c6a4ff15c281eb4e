"""What every format is read into."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

_UNSEEN = str.maketrans(dict.fromkeys("\u00a0\u202f", " ") | dict.fromkeys("\u00ad\u200b\ufeff"))


@dataclass(frozen=True, slots=True)
class Document:
    id: str
    text: str
    labels: tuple[str, ...] = ()
    authors: tuple[str, ...] = ()


def clean_name(name: str) -> str:
    """A label or author without the differences that nobody can see."""
    return unicodedata.normalize("NFC", name if name.isascii() else name.translate(_UNSEEN)).strip()


def clean_names(names: Iterable[str]) -> tuple[str, ...]:
    """Cleaned, in order, without blanks and repeats."""
    return tuple(dict.fromkeys(filter(None, map(clean_name, names))))
