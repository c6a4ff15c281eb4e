"""Limits, and the checks that several RPCs share."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from topicserve_core.analysis.punctuation import count_punctuation
from topicserve_core.errors import InvalidInput

MAX_MESSAGE_BYTES = 64 * 2**20
MAX_DOCUMENTS = 10_000
MAX_TEXT_LENGTH = 2_000_000
MAX_PUNCTUATION = 500_000
# Topics, labels and words. The SDK sizes its batches to fit.
MAX_REPLY_ENTRIES = 2_000_000

_PAGE_SIZE = 100
_MAX_PAGE_SIZE = 1_000
_T = TypeVar("_T")


class Paged(Protocol):
    page_size: int
    page_token: str


def count_or(value: int, default: int, field: str) -> int:
    """A count from a request, where 0 means the default."""
    if value < 0:
        raise InvalidInput(f"{field} is {value}, and cannot be negative.", field=field)
    return value or default


def check_count(count: int, field: str) -> None:
    if not 1 <= count <= MAX_DOCUMENTS:
        raise InvalidInput(
            f"The request has {count:,} {field}. Send from 1 to {MAX_DOCUMENTS:,}.", field=field
        )


def check_texts(texts: Sequence[str], field: str, suffix: str = "") -> None:
    """`suffix` is the path to the text within an item, such as ".text"."""
    check_count(len(texts), field)
    for i, text in enumerate(texts):
        if len(text) > MAX_PUNCTUATION:
            check_size([text], MAX_TEXT_LENGTH, f"{field}[{i}]{suffix}")


def check_size(texts: Sequence[str], max_length: int, field: str) -> None:
    """Of texts that are analysed in one go, which nothing can interrupt."""
    for measure, limit, unit in (
        (len, max_length, "characters"),
        (count_punctuation, MAX_PUNCTUATION, "punctuation marks and symbols"),
    ):
        if (size := sum(map(measure, texts))) > limit:
            raise InvalidInput(
                f"{field} has {size:,} {unit}, and the limit is {limit:,}. Split it.", field=field
            )


def check_reply(count: int, field: str, top_k: int | None, lists: Sequence[int]) -> None:
    """Refuse `count` answers that each hold the `top_k` best of lists as long as these."""
    each = sum(min(top_k or length, length) for length in lists)
    if count * each > MAX_REPLY_ENTRIES:
        raise InvalidInput(
            f"The reply would have {each:,} entries for each of {count:,} {field}, and the limit "
            f"is {MAX_REPLY_ENTRIES:,} in all. Send up to {MAX_REPLY_ENTRIES // each:,} {field} a "
            "call, or give a smaller top_k.",
            field=field,
        )


def page_bounds(request: Paged) -> tuple[int, int]:
    """Where the page starts, and how long it may be."""
    token = request.page_token or "0"
    if not (token.isascii() and token.isdigit() and len(token) < 10):
        raise InvalidInput("page_token is not one that this server gave.", field="page_token")
    return int(token), min(count_or(request.page_size, _PAGE_SIZE, "page_size"), _MAX_PAGE_SIZE)


def page(items: Sequence[_T], request: Paged) -> tuple[Sequence[_T], str]:
    """One page of the items, and the token of the next."""
    start, size = page_bounds(request)
    return items[start : start + size], str(start + size) if start + size < len(items) else ""
