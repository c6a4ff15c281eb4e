"""What a method sends and how its replies are read, with no I/O: both clients run these plans."""

import re
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from topicserve_client import arguments
from topicserve_client.errors import NotFoundError, TopicError, invalid

T = TypeVar("T")

# Far below the server's limit, so that a retry is cheap and other callers get their turn.
_CHUNK_BYTES = 1 << 20


@dataclass(slots=True)
class Call(Generic[T]):
    """One request."""

    method: str
    request: Any
    convert: Callable[[Any], T]
    timeout: float | None
    amend: Callable[[TopicError], None] | None = None  # Adds what only the SDK knows to an error.
    # Changes the request, and returns True, if sending it again can fix the error.
    recover: Callable[[Any, TopicError], bool] = lambda request, error: False


class Pages(Generic[T]):
    """A list RPC, asked again for as long as it gives a page token."""

    def __init__(
        self, method: str, request: Any, convert: Callable[[Any], list[T]], timeout: float | None
    ) -> None:
        self.call: Call[list[T]] | None = Call(method, request, self._next_page, timeout)
        self._request = request
        self._convert = convert

    def _next_page(self, reply: Any) -> list[T]:
        self._request.page_token = reply.next_page_token
        if not reply.next_page_token:
            self.call = None
        elif hasattr(reply, "version"):
            self._request.model = _pinned(reply)
        return self._convert(reply)


@dataclass(kw_only=True)
class Chunks(Generic[T]):
    """Any number of items, cut into requests.

    The version that answers the first answers all. If it is deleted, its successor takes over.
    """

    method: str
    model: str
    field: str  # The request field that holds the items.
    items: Any  # What the caller passed.
    read: Callable[[Any, str], tuple[Any, int]]  # An item for the wire, and its size in bytes.
    build: Callable[..., Any]  # The request, from `model` and `field`.
    convert: Callable[[Any], list[T]]
    timeout: float | None
    batch_size: int
    in_flight: int = 4
    follow: bool = False  # Let each request find out afresh what an alias means.
    streaming: bool = False  # Answer the items read so far before raising an error in the input.

    def __post_init__(self) -> None:
        # How many requests may be unanswered. The first goes alone, to learn the version.
        self.window = 1
        self._pin: str | None = None
        self._batch: list[Any] = []
        self._bytes = 0
        self._sent = 0
        self._error: Exception | None = None

    def calls(self) -> Iterator[Call[list[T]]]:
        """The requests, reading no further into the items than each needs."""
        try:
            for item in arguments.each(self.items, self.field):
                yield from self._add(item)
        except Exception as error:
            self._defer(error)
        if self._batch:
            yield self._flush()

    async def async_calls(self) -> AsyncIterator[Call[list[T]]]:
        """The same, where the items may be an asynchronous iterable."""
        if not isinstance(self.items, AsyncIterable):
            for call in self.calls():
                yield call
            return
        try:
            async for item in self.items:
                for call in self._add(item):
                    yield call
        except Exception as error:
            self._defer(error)
        if self._batch:
            yield self._flush()

    def finish(self) -> None:
        """Raise the error that ended the input early, if one did. Call it after the last reply."""
        if self._error:
            raise self._error

    def _defer(self, error: Exception) -> None:
        if not self.streaming:
            raise error
        self._error = error

    def _add(self, item: Any) -> Iterator[Call[list[T]]]:
        place = f"{self.field}[{self._sent + len(self._batch)}]"
        item, size = self.read(item, place)
        if size > arguments.MAX_MESSAGE_BYTES - _CHUNK_BYTES:
            raise invalid(place, f"is too large to send ({size:,} bytes). Split it.")
        if self._batch and self._bytes + size > _CHUNK_BYTES:
            yield self._flush()
        self._batch.append(item)
        self._bytes += size
        if len(self._batch) >= self.batch_size:
            yield self._flush()

    def _flush(self) -> Call[list[T]]:
        request = self.build(model=self._pin or self.model, **{self.field: self._batch})
        amend = partial(_shift_indexes, self.field, self._sent)
        self._sent += len(self._batch)
        self._batch, self._bytes = [], 0
        return Call(self.method, request, self._receive, self.timeout, amend, self._repin)

    def _receive(self, reply: Any) -> list[T]:
        self.window = self.in_flight
        if not (self.follow or self._pin):
            self._pin = _pinned(reply)
        return self.convert(reply)

    def _repin(self, request: Any, error: TopicError) -> bool:
        is_gone = isinstance(error, NotFoundError) and error.field == "model"
        if not is_gone or request.model == self.model:
            return False
        if self._pin == request.model:  # Or an earlier request has already found the successor.
            self._pin = None
        request.model = self._pin or self.model
        return True


def _pinned(reply: Any) -> str:
    return f"{reply.model}@{reply.version}"


def _shift_indexes(field: str, offset: int, error: TopicError) -> None:
    """Make an error count from the start of the caller's items, not of one chunk."""
    shift = partial(
        re.sub, rf"\b{field}\[(\d+)\]", lambda found: f"{field}[{int(found[1]) + offset}]"
    )
    error.message, error.field = shift(error.message), shift(error.field)
