"""JSON Lines, which streams, and JSON, which is read whole."""

import json
import re
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any

from topicserve_core.corpus.columns import guess_columns
from topicserve_core.corpus.limits import MAX_JSON_LENGTH, MAX_VALUES, MAX_VALUES_PER_LINE
from topicserve_core.corpus.source import Row, Rows, Source
from topicserve_core.corpus.text_file import TextFile
from topicserve_core.corpus.values import JSON
from topicserve_core.errors import InvalidInput, quoted

# A byte-order mark is left in the middle when files are joined.
_BLANK = "\ufeff \t\r\n"
_NOT_BLANK = re.compile(f"[^{_BLANK}]")


def json_rows(file: TextFile, source: Source) -> Rows:
    """It is JSON Lines, whatever its name, if it starts with an object on a line of its own."""
    filled = list(islice((line for line in file.head if line.strip(_BLANK)), 2))
    if len(filled) == 2 and _is_object(filled[0]):
        return _lines(file.lines(), source)
    text = file.read(MAX_JSON_LENGTH)
    if text is None or _has_more_values(text, MAX_VALUES):
        raise InvalidInput(
            f"{source.name} is too large to read whole: the limits are {MAX_JSON_LENGTH:,} "
            f"characters and {MAX_VALUES:,} values. Save it as JSON Lines, with one document a "
            "line, as `jq -c '.[]'` does."
        )
    return _whole(text, source)


def _has_more_values(text: str, limit: int) -> bool:
    """Each takes up to 100 bytes, however short. Counting inside strings too is quick and safe."""
    return len(text) > limit and sum(map(text.count, ",[{")) > limit


def _is_object(line: str) -> bool:
    try:
        return not _has_more_values(line, MAX_VALUES_PER_LINE) and type(JSON.decode(line)) is dict
    except json.JSONDecodeError:
        return False


def _lines(lines: Iterable[str], source: Source) -> Rows:
    for number, line in enumerate(lines, start=1):
        place = f"line {number}"
        if _has_more_values(line, MAX_VALUES_PER_LINE):
            raise source.error(
                place, f"it has over {MAX_VALUES_PER_LINE:,} values. Leave out unused fields."
            )
        if line := line.strip(_BLANK):
            try:
                row, end = JSON.raw_decode(line)
                if end < len(line):
                    raise json.JSONDecodeError("More after the object", line, end)
            except json.JSONDecodeError as error:
                raise _not_json(source, number, error) from None
            yield place, row if isinstance(row, dict) else _row(row, place, source)


def _whole(text: str, source: Source) -> Rows:
    values, end = [], 0
    try:
        while start := _NOT_BLANK.search(text, end):  # jq prints one value after another.
            value, end = JSON.raw_decode(text, start.start())
            values.append(value)
    except json.JSONDecodeError as error:
        raise _not_json(source, error.lineno, error) from None
    items = _items(values[0], source) if len(values) == 1 else values
    for number, item in enumerate(items, start=1):
        yield f"item {number}", _row(item, f"item {number}", source)


def _items(value: Any, source: Source) -> Iterable[Any]:
    """The documents in the one value of a file."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]

    def has_text(item: Any) -> bool:
        return isinstance(item, dict) and bool(guess_columns(item, source.options).text)

    # One document, whatever lists it has. A wrapper may have a title, but no id or labels.
    own = guess_columns(value, source.options)
    if any(type(value[n]) is str for n in own.text) and (own.id or own.labels or "text" in value):
        return [value]
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        return (dict(zip(map(str, value["columns"]), row, strict=False)) for row in value["data"])
    # An API's reply, like {"total": 2, "results": [...]}.
    lists = {k: v for k, v in value.items() if isinstance(v, list) and any(map(has_text, v[:100]))}
    if len(lists) == 1:
        [(key, items)] = lists.items()
        source.say(f"reading the list {quoted(key)}.")
        return items
    if lists:
        found = " and ".join(map(quoted, lists))
        raise InvalidInput(f"{source.name} has documents in {found}. Save each list on its own.")
    # Documents by their ids.
    if value and all(map(has_text, value.values())):
        return [{"key": key} | item for key, item in value.items()]
    # Columns, as pandas writes by default.
    if value and all(isinstance(column, dict) for column in value.values()):
        keys = dict.fromkeys(chain.from_iterable(value.values()))
        return ({name: column.get(key) for name, column in value.items()} for key in keys)
    if value and all(isinstance(column, list) for column in value.values()) and has_text(value):
        if len(set(map(len, value.values()))) > 1:
            raise InvalidInput(f"{source.name} has columns of different lengths.")
        return [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
    # A lone list whose text column has an unusual name.
    records = [v for v in value.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    return records[0] if len(records) == 1 and not has_text(value) else [value]


def _row(item: Any, place: str, source: Source) -> Row:
    if isinstance(item, dict):
        return item
    if type(item) is str:
        return {"text": item}
    raise source.error(place, 'expected an object like {"text": "..."}.')


def _not_json(source: Source, line: int, error: json.JSONDecodeError) -> InvalidInput:
    rest = error.doc[error.pos : error.pos + 30].partition("\n")[0]
    found = quoted(rest) if rest else "the end"
    return source.error(f"line {line}", f"not JSON ({error.msg}, column {error.colno}: {found}).")
