"""AuthorInterests, SimilarAuthors and ListAuthors.

They run in threads of their own, replies and all, so that InferTopics never waits for one.
"""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from topicserve.v1 import topics_pb2 as pb
from topicserve_core.authors import queries
from topicserve_core.authors.directory import Author
from topicserve_core.engine import Engine
from topicserve_core.errors import InvalidInput, Overloaded
from topicserve_core.manifest import Topic
from topicserve_server.registry import Registry, Served
from topicserve_server.transport.requests import (
    check_reply,
    check_size,
    check_texts,
    count_or,
    page,
)

_TOP_K = 10
_MAX_MATCHES = 10_000
_MAX_PROFILES = 1_000
_MAX_NAME_LENGTH = 1_000
_MAX_QUERY_LENGTH = 16_000_000
# More than one, so that a large query does not hold up the small ones.
_THREADS = 2
_MAX_WAITING = 1_000
# Describing an author with no more documents than this is quicker than handing it to a thread.
_FEW_DOCUMENTS = 50
_T = TypeVar("_T")


class AuthorService:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="authors")
        self._waiting = 0

    async def AuthorInterests(
        self, request: pb.AuthorInterestsRequest
    ) -> pb.AuthorInterestsResponse:
        if bool(request.authors) == bool(request.texts):
            raise InvalidInput("Set exactly one of authors and texts.", field="authors")
        if len(request.authors) > _MAX_PROFILES:
            raise InvalidInput(
                f"The request has {len(request.authors):,} authors. Send up to {_MAX_PROFILES:,}.",
                field="authors",
            )
        served = await self._registry.get(request.model)
        if _is_quick(served.engine, request):
            return _interests(served, request)
        return await self._in_thread(_interests, served, request)

    async def SimilarAuthors(self, request: pb.SimilarAuthorsRequest) -> pb.SimilarAuthorsResponse:
        if request.WhichOneof("query") is None:
            raise InvalidInput("Set one of author, texts and topic.", field="query")
        if request.top_k > _MAX_MATCHES:
            raise InvalidInput(
                f"top_k is {request.top_k:,}, and the limit is {_MAX_MATCHES:,}.", field="top_k"
            )
        if request.ranking not in pb.Ranking.values():
            raise InvalidInput(f"This server has no ranking {request.ranking}.", field="ranking")
        return await self._in_thread(_similar, await self._registry.get(request.model), request)

    async def ListAuthors(self, request: pb.ListAuthorsRequest) -> pb.ListAuthorsResponse:
        if len(request.query) > _MAX_NAME_LENGTH:
            raise InvalidInput(
                f"query has {len(request.query):,} characters. Give a name, or part of one.",
                field="query",
            )
        return await self._in_thread(_listing, await self._registry.get(request.model), request)

    async def _in_thread(self, answer: Callable[[Served, Any], _T], *arguments: Any) -> _T:
        if self._waiting >= _MAX_WAITING:
            raise Overloaded
        self._waiting += 1
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._threads, answer, *arguments)
        finally:
            self._waiting -= 1


def _is_quick(engine: Engine, request: pb.AuthorInterestsRequest) -> bool:
    """An unknown name is not, since finding its near matches reads every name."""
    if len(request.authors) != 1 or request.top_k > 100:
        return False
    index, name = engine.authors, request.authors[0]
    number = index.directory.find(name) if len(name) <= _MAX_NAME_LENGTH else None
    return number is not None and index.tables.document_counts.item(number) <= _FEW_DOCUMENTS


def _interests(served: Served, request: pb.AuthorInterestsRequest) -> pb.AuthorInterestsResponse:
    manifest, engine = served.manifest, served.engine
    top_k = count_or(request.top_k, _TOP_K, "top_k")
    if request.texts:
        profiles = [queries.text_interests(engine, _checked(request.texts), top_k)]
    else:
        lengths = (*served.list_lengths, manifest.term_count)
        check_reply(len(request.authors), "authors", top_k, lengths)
        profiles = queries.author_interests(engine, request.authors, top_k)
    response = pb.AuthorInterestsResponse(model=manifest.model, version=manifest.version)
    for profile in profiles:
        message = response.profiles.add(author=_author(profile.author))
        _add_topics(message.topics.add, profile.topics)
        add_label, add_word = message.labels.add, message.words.add
        for name, score in profile.labels:
            add_label(name=name, score=score)
        for word, weight in profile.words:
            add_word(word=word, weight=weight)
    return response


def _similar(served: Served, request: pb.SimilarAuthorsRequest) -> pb.SimilarAuthorsResponse:
    manifest, engine = served.manifest, served.engine
    matches, unknown = queries.similar_authors(
        engine,
        author=request.author if request.HasField("author") else None,
        texts=_checked(request.texts.texts) if request.HasField("texts") else None,
        topic=request.topic if request.HasField("topic") else None,
        top_k=count_or(request.top_k, _TOP_K, "top_k"),
        filters=queries.Filters(
            request.candidates,
            request.exclude,
            request.exclude_coauthors_of,
            count_or(request.min_documents, 0, "min_documents"),
        ),
        topic_cosine=request.ranking == pb.RANKING_TOPIC_COSINE,
    )
    response = pb.SimilarAuthorsResponse(
        model=manifest.model, version=manifest.version, unknown_authors=unknown
    )
    for match in matches:
        message = response.matches.add(
            author=_author(match.author),
            score=match.score,
            shared_words=match.shared_words,
            document_ids=match.document_ids,
        )
        _add_topics(message.shared_topics.add, match.shared_topics)
    return response


def _listing(served: Served, request: pb.ListAuthorsRequest) -> pb.ListAuthorsResponse:
    manifest, directory = served.manifest, served.engine.authors.directory
    found = directory.search(request.query, count_or(request.min_documents, 0, "min_documents"))
    places, token = page(range(len(found)), request)
    return pb.ListAuthorsResponse(
        model=manifest.model,
        version=manifest.version,
        authors=[_author(directory.author(found.item(place))) for place in places],
        next_page_token=token,
        total_size=len(found),
    )


def _checked(field: Iterable[str]) -> list[str]:
    texts = list(field)
    check_texts(texts, "texts")
    check_size(texts, _MAX_QUERY_LENGTH, "texts")
    return texts


def _author(author: Author) -> pb.Author:
    return pb.Author(id=author.id, name=author.name, document_count=author.document_count)


def _add_topics(add: Callable[..., object], topics: list[tuple[Topic, float]]) -> None:
    for topic, weight in topics:
        add(id=topic.id, name=topic.name, weight=weight)
