"""A corpus's lines, written out again with nothing lost."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from topicserve_core.corpus import _lines
from topicserve_core.errors import InvalidInput
from topicserve_core.tagging import _output


class _Number(str):
    """A number as it was typed, so that the id 2604.20 does not become 2604.2."""


def read_rows(corpus: Path) -> Iterable[str]:
    """One for each document of `read_corpus`."""
    return (line.strip() for _, line in _lines(corpus) if line.strip())


def with_fields(row: str, fields: dict[str, Any]) -> str:
    """The row with these fields, in place of any of the same name in any letter case."""
    old = json.loads(row, parse_int=_Number, parse_float=_Number)
    return _dump({k: v for k, v in old.items() if k.strip().lower() not in fields} | fields)


def write_rows(rows: Iterable[str], path: Path) -> None:
    try:
        with _output(path) as file:
            # Half of a surrogate pair goes back to the escape that it was read from.
            file.writelines(f"{row}\n".encode(errors="backslashreplace") for row in rows)
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}.") from None


def _dump(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_dump(k)}: {_dump(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_dump, value)) + "]"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
