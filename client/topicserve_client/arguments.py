"""Reads the caller's values into what the wire takes, or says which one is wrong."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, TypeAlias
from uuid import UUID

from topicserve_client.errors import invalid

# A text, or a mapping with "text" and perhaps "id". Other keys are ignored.
Document: TypeAlias = str | Mapping[str, Any]
Documents: TypeAlias = Document | Iterable[Document]
# A name or an id.
Name: TypeAlias = str | int
Names: TypeAlias = Name | Iterable[Name]

MAX_MESSAGE_BYTES = 64 << 20
MAX_REPLY_ENTRIES = 2_000_000
_MAX_INT32 = 2**31 - 1


def each(values: object, field: str) -> Iterable[Any]:
    """The items of a collection. A lone string or mapping is one item, and None is none."""
    if isinstance(values, list):
        return values
    if values is None:
        return ()
    if hasattr(values, "columns"):
        # Iterating over a data frame would give its column names.
        raise invalid(field, "is a table. Pass one of its columns, or its rows as dictionaries.")
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        return (values,)
    return values


def name(value: object, field: str) -> str:
    """A name or id. These must come back as they were, so nothing in them is replaced."""
    if not isinstance(value, str):
        if isinstance(value, Integral | UUID):
            return str(value)
        raise invalid(field, f"must be a string or an integer, not {type(value).__name__}.")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise invalid(field, "has a lone surrogate. Check how it was decoded.") from None
    return value


def names(values: object, field: str) -> list[str]:
    return [name(value, f"{field}[{i}]") for i, value in enumerate(each(values, field))]


def text(value: object, field: str) -> str:
    """A text. Half of a cut emoji, which UTF-8 cannot carry, becomes "?" and fails nothing."""
    if not isinstance(value, str):
        raise invalid(field, f"must be a string, not {type(value).__name__}.")
    return value if value.isascii() else value.encode(errors="replace").decode()


def texts(values: object, field: str) -> list[str]:
    return [text(value, f"{field}[{i}]") for i, value in enumerate(each(values, field))]


def document(value: object, field: str) -> dict[str, Any]:
    """The "text" and "id" of a document."""
    if isinstance(value, str):
        return {"text": text(value, field), "id": ""}
    if not isinstance(value, Mapping):
        kind = type(value).__name__
        raise invalid(field, f'must be a string or a mapping with "text", not {kind}.')
    if "text" not in value:
        raise invalid(field, f'has no "text" key (found: {", ".join(map(str, [*value][:8]))}).')
    identifier = value.get("id")
    return {
        "text": text(value["text"], f"{field}.text"),
        "id": "" if identifier is None else name(identifier, f"{field}.id"),
    }


def count(value: object, field: str, *, minimum: int = 1) -> int:
    """A count, or 0 for None. The wire reads 0 as the default, so it can't be asked for."""
    if value is None:
        return 0
    if not isinstance(value, Integral) or int(value) < minimum:
        raise invalid(field, f"must be a whole number, {minimum} or more, not {value!r}.")
    return min(int(value), _MAX_INT32)
