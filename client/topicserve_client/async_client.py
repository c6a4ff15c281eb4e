"""The asyncio client. Each method's parameters and docstring are in `methods`."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, Concatenate, ParamSpec, Self, TypeAlias, TypeVar, Unpack, overload

from topicserve_client.arguments import Name
from topicserve_client.jobs import AsyncJob
from topicserve_client.methods import authors, bind, documented_as, inference, models, tuning
from topicserve_client.methods.authors import InterestsOptions
from topicserve_client.plans import Call, Chunks, Pages
from topicserve_client.results import AuthorProfile, JobStatus
from topicserve_client.transport.channel import DEFAULT_TARGET, DEFAULT_TIMEOUT, Endpoint, Security
from topicserve_client.transport.connection import AsyncConnection

P = ParamSpec("P")
T = TypeVar("T")
Method: TypeAlias = Callable[Concatenate["AsyncTopicClient", P], T]
Awaited: TypeAlias = Coroutine[Any, Any, T]


def _awaited(plan: Callable[P, Any], run: Callable[[AsyncConnection, Any], Any]) -> Method[P, Any]:
    async def method(self: "AsyncTopicClient", /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return await run(self._connection, plan(*args, **kwargs))

    return documented_as(plan, method)


async def _gather(connection: AsyncConnection, plan: Chunks[T]) -> list[T]:
    return [item async for item in connection.chunks(plan)]


def _call(plan: Callable[P, Call[T]]) -> Method[P, Awaited[T]]:
    return _awaited(plan, AsyncConnection.run)


def _pages(plan: Callable[P, Pages[T]]) -> Method[P, AsyncIterator[T]]:
    return bind(plan, AsyncConnection.pages)


def _list(plan: Callable[P, Chunks[T]]) -> Method[P, Awaited[list[T]]]:
    return _awaited(plan, _gather)


def _stream(plan: Callable[P, Chunks[T]]) -> Method[P, AsyncGenerator[T, None]]:
    return bind(plan, AsyncConnection.chunks)


def _job(plan: Callable[P, Call[JobStatus]]) -> Method[P, Awaited[AsyncJob]]:
    async def run(connection: AsyncConnection, call: Call[JobStatus]) -> AsyncJob:
        return AsyncJob(connection, await connection.run(call))

    return _awaited(plan, run)


def _jobs(plan: Callable[P, Pages[JobStatus]]) -> Method[P, AsyncIterator[AsyncJob]]:
    def run(connection: AsyncConnection, pages: Pages[JobStatus]) -> AsyncIterator[AsyncJob]:
        return (AsyncJob(connection, status) async for status in connection.pages(pages))

    return bind(plan, run)


class AsyncTopicClient:
    """`TopicClient`, for asyncio. Make one, and share it between the tasks of one event loop.

    Use `async for` on `stream_topics` and the `list_` methods, and await the rest. Documents may
    also come from an asynchronous iterable.
    """

    def __init__(
        self,
        target: str = DEFAULT_TARGET,
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
        **security: Unpack[Security],
    ) -> None:
        self._connection = AsyncConnection(Endpoint(target, **security), timeout)

    async def close(self) -> None:
        await self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    infer_topics = _list(inference.infer_topics)
    stream_topics = _stream(inference.stream_topics)

    @overload
    async def author_interests(  # type: ignore[overload-overlap]  # A string is one name.
        self, model: str, author: Name | None = None, **options: Unpack[InterestsOptions]
    ) -> AuthorProfile: ...
    @overload
    async def author_interests(
        self, model: str, author: Iterable[Name], **options: Unpack[InterestsOptions]
    ) -> list[AuthorProfile]: ...
    async def author_interests(
        self, *args: Any, **kwargs: Any
    ) -> AuthorProfile | list[AuthorProfile]:
        plan = authors.author_interests(*args, **kwargs)
        if isinstance(plan, Call):
            return await self._connection.run(plan)
        return await _gather(self._connection, plan)

    documented_as(authors.author_interests, author_interests)
    similar_authors = _call(authors.similar_authors)
    list_authors = _pages(authors.list_authors)

    fine_tune = _job(tuning.fine_tune)
    get_job = _job(tuning.get_job)
    cancel_job = _job(tuning.cancel_job)
    list_jobs = _jobs(tuning.list_jobs)

    list_models = _pages(models.list_models)
    get_model = _call(models.get_model)
    list_versions = _pages(models.list_versions)
    list_topics = _pages(models.list_topics)
    get_topic = _call(models.get_topic)
    suggest_keywords = _call(models.suggest_keywords)
    promote = _call(models.promote)
    rollback = _call(models.rollback)
    delete_model = _call(models.delete_model)
    prune = _call(models.prune)
