"""A corpus's rows, written out again as JSON Lines with nothing lost."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from topicserve_core.corpus.columns import fold
from topicserve_core.corpus.source import Row
from topicserve_core.corpus.values import Number, as_text
from topicserve_core.io.output import whole_file


def with_fields(row: Row, fields: dict[str, Any]) -> Row:
    """The row with these fields, in place of any other spelling of them."""
    replaced = set(map(fold, fields))
    return {name: value for name, value in row.items() if fold(name) not in replaced} | fields


def write_rows(rows: Iterable[Row], path: Path) -> None:
    with whole_file(path) as file:
        # Half of a surrogate pair goes back to the escape that it was read from.
        file.writelines(f"{_dump(row)}\n".encode(errors="backslashreplace") for row in rows)


def _dump(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_dump(str(k))}: {_dump(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_dump, value)) + "]"
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, Number):
        return value
    if isinstance(value, float) and not math.isfinite(value):
        return "null"
    return json.dumps(value, ensure_ascii=False, default=as_text)
