"""Documents, and reading them from JSON Lines files."""

import gzip
import json
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from topicserve_core.errors import InvalidInput


@dataclass(frozen=True, slots=True)
class Document:
    id: str
    text: str
    labels: tuple[str, ...] = ()
    authors: tuple[str, ...] = ()


def read_corpus(path: Path) -> Iterator[Document]:
    """Read a JSON Lines file, plain or gzipped. A document with no id gets one like line-7."""
    empty = True
    for number, line in _lines(path):
        if line.strip():
            empty = False
            try:
                yield _parse(line, number)
            except ValueError as error:
                raise InvalidInput(f"{path}, line {number}: {error}") from None
    if empty:
        raise InvalidInput(f'{path} has no documents. Each line should be like {{"text": "..."}}.')


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as lines:
            yield from enumerate(lines, start=1)
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InvalidInput(f"Cannot read {path}: {reason}.") from None


def _parse(line: str, number: int) -> Document:
    try:
        # Numbers stay as typed, so that the id 2604.20 is not 2604.2.
        row = json.loads(line, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"not JSON ({error.msg}, column {error.colno}). Each line must be one JSON object."
        ) from None
    if not isinstance(row, dict):
        raise ValueError('expected an object like {"text": "..."}.')
    fields = {key.strip().lower(): value for key, value in row.items()}
    if "text" not in fields:
        raise ValueError(f'no "text" field (found: {", ".join(row) or "nothing"}).')
    return Document(
        id=_string(fields.get("id"), "id") or f"line-{number}",
        text=_string(fields["text"], "text"),
        labels=_names(fields.get("labels", fields.get("label")), "labels"),
        authors=_names(fields.get("authors", fields.get("author")), "authors"),
    )


def _string(value: object, field: str) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return json.dumps(value)
    if not isinstance(value, str):
        raise ValueError(f'"{field}" must hold text, not a nested list or object.')
    # JSON can spell half of a surrogate pair, as in a truncated post. UTF-8 cannot.
    return value if value.isascii() else value.encode(errors="replace").decode()


def _names(value: object, field: str) -> tuple[str, ...]:
    return clean_names([_string(v, field) for v in (value if isinstance(value, list) else [value])])


def clean_name(name: str) -> str:
    """A label or author without the differences that nobody can see."""
    return unicodedata.normalize("NFC", name.strip())


def clean_names(names: Iterable[str]) -> tuple[str, ...]:
    """Cleaned, in order, without blanks and repeats."""
    return tuple(dict.fromkeys(filter(None, map(clean_name, names))))
