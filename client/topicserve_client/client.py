"""The blocking client. Each method's parameters and docstring are in `methods`."""

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeAlias, TypeVar, Unpack, overload

from topicserve_client.arguments import Name
from topicserve_client.jobs import Job
from topicserve_client.methods import authors, bind, documented_as, inference, models, tuning
from topicserve_client.methods.authors import InterestsOptions
from topicserve_client.plans import Call, Chunks, Pages
from topicserve_client.results import AuthorProfile, JobStatus
from topicserve_client.transport.channel import DEFAULT_TARGET, DEFAULT_TIMEOUT, Endpoint, Security
from topicserve_client.transport.connection import Connection

P = ParamSpec("P")
T = TypeVar("T")
Method: TypeAlias = Callable[Concatenate["TopicClient", P], T]


def _call(plan: Callable[P, Call[T]]) -> Method[P, T]:
    return bind(plan, Connection.run)


def _pages(plan: Callable[P, Pages[T]]) -> Method[P, Iterator[T]]:
    return bind(plan, Connection.pages)


def _list(plan: Callable[P, Chunks[T]]) -> Method[P, list[T]]:
    return bind(plan, lambda connection, chunks: list(connection.chunks(chunks)))


def _stream(plan: Callable[P, Chunks[T]]) -> Method[P, Generator[T, None, None]]:
    return bind(plan, Connection.chunks)


def _job(plan: Callable[P, Call[JobStatus]]) -> Method[P, Job]:
    return bind(plan, lambda connection, call: Job(connection, connection.run(call)))


def _jobs(plan: Callable[P, Pages[JobStatus]]) -> Method[P, Iterator[Job]]:
    def run(connection: Connection, pages: Pages[JobStatus]) -> Iterator[Job]:
        return (Job(connection, status) for status in connection.pages(pages))

    return bind(plan, run)


class TopicClient:
    """A client for a topicserve server. Make one, and share it between threads.

    target: "host:port". Calls are spread over all of the host's addresses. For several servers
        with no common name, write "ipv4:10.0.0.1:50051,10.0.0.2:50051".
    timeout: the seconds that each request may take, with its retries and any wait for the server
        to come up. Every method takes a `timeout` of its own. None here sets no limit.
    token: a bearer token, if the server needs one.
    tls: encrypt, trusting the usual authorities. Any of the files below implies it.
    ca_cert: a PEM file of the authorities to trust instead.
    client_cert, client_key: PEM files, if the server needs a client certificate.
    """

    def __init__(
        self,
        target: str = DEFAULT_TARGET,
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
        **security: Unpack[Security],
    ) -> None:
        self._connection = Connection(Endpoint(target, **security), timeout)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    infer_topics = _list(inference.infer_topics)
    stream_topics = _stream(inference.stream_topics)

    @overload
    def author_interests(  # type: ignore[overload-overlap]  # A string is one name.
        self, model: str, author: Name | None = None, **options: Unpack[InterestsOptions]
    ) -> AuthorProfile: ...
    @overload
    def author_interests(
        self, model: str, author: Iterable[Name], **options: Unpack[InterestsOptions]
    ) -> list[AuthorProfile]: ...
    def author_interests(self, *args: Any, **kwargs: Any) -> AuthorProfile | list[AuthorProfile]:
        plan = authors.author_interests(*args, **kwargs)
        if isinstance(plan, Call):
            return self._connection.run(plan)
        return list(self._connection.chunks(plan))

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
