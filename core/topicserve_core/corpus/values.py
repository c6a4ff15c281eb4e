"""One cell's value as text, or as a list of names."""

import ast
import datetime
import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from topicserve_core.corpus.limits import MAX_NAMES_CELL_LENGTH

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_QUOTED_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED.pattern})[\s,]*)*\]")
# How Semantic Scholar, OpenAlex, GitHub, Crossref and Zotero spell a name inside an object.
_NAME_KEYS = ("name", "display_name", "full_name", "literal", "author", "label", "login")
_NAME_PARTS = (("given", "family"), ("firstName", "lastName"), ("first_name", "last_name"))


class Number(str):
    """A JSON number as it was typed, so that the id 2604.20 does not become 2604.2."""

    __slots__ = ()


class Repeated(list[str]):
    """The cells of several columns that have one name."""


JSON = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=lambda _: None, strict=False
)


def row_maker(names: Sequence[Any]) -> Callable[[Sequence[Any]], dict[Any, Any]]:
    """Names a row's cells. Those that it lacks at its end are empty."""
    repeated = {name for name, count in Counter(names).items() if count > 1 and name != ""}
    places = [(i, name) for i, name in enumerate(names) if name in repeated]
    empty = dict.fromkeys(names, "")

    def to_row(cells: Sequence[Any]) -> dict[Any, Any]:
        row = empty | dict(zip(names, cells, strict=False))
        merged = {name: Repeated() for name in repeated}
        for i, name in places:
            merged[name] += cells[i : i + 1]
        return row | merged if merged else row

    return to_row


def as_text(value: Any) -> str:
    """The same whichever system or program saved it."""
    text: str = value if isinstance(value, str) else _spell(value)
    if not text.isascii():
        # JSON can spell half of a surrogate pair, as in a truncated post. UTF-8 cannot.
        text = unicodedata.normalize("NFC", text.encode(errors="replace").decode())
        text = text.replace("\N{NO-BREAK SPACE}", " ")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return (text.replace("\0", " ") if "\0" in text else text).strip()


def _spell(value: Any) -> str:
    match value:
        case _ if is_missing(value):
            return ""
        case Repeated():
            raise ValueError("is the name of several columns. Rename all but one")
        case list() | tuple():
            return "\n".join(map(as_text, value))
        case Mapping():
            raise ValueError("must hold text, not a nested object")
        case bool():
            return json.dumps(value)
        case float() if value.is_integer():  # Spreadsheets and dataframes hold 7 as 7.0.
            return str(int(value))
        case bytes():
            return value.decode()
        case _ if hasattr(value, "tolist"):  # NumPy's arrays and numbers.
            return as_text(value.tolist())
        case datetime.date():
            return value.isoformat()
    return str(value)


def is_missing(value: Any) -> bool:
    """None, NaN, and the two that pandas adds."""
    is_nan = isinstance(value, float) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def as_names(value: Any) -> list[str] | str:
    """The items of a list. Anything else is text that may yet have separators in it."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | set | frozenset):
        return [_name(item) for item in value]
    if isinstance(value, Mapping):
        return [_name(value)]
    if len(text := as_text(value)) > MAX_NAMES_CELL_LENGTH:
        raise ValueError(f"has over {MAX_NAMES_CELL_LENGTH:,} characters. Keep the main names.")
    # A dataframe saved as CSV has its lists written out.
    if text.startswith("["):
        with suppress(ValueError, RecursionError):
            return as_names(JSON.decode(text))
        # Python's parser says MemoryError when an expression is too complex.
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            if _QUOTED_LIST.fullmatch(text):  # NumPy puts no commas between the items.
                return [as_text(ast.literal_eval(item)) for item in _QUOTED.findall(text)]
            if text.startswith("[{"):
                return as_names(ast.literal_eval(text))
    return text


def _name(item: Any) -> str:
    if isinstance(item, list | tuple):
        raise ValueError("must hold names, not lists of lists")
    if not isinstance(item, Mapping):
        return as_text(item)
    for key in _NAME_KEYS:
        if item.get(key):
            return _name(item[key])
    for parts in _NAME_PARTS:
        if parts[1] in item:
            return " ".join(as_text(item.get(part)) for part in parts)
    if not item or item.keys() & _NAME_KEYS:
        return ""
    raise ValueError('holds an object that has no "name"')
