"""The RPCs that list and describe models and topics, and move aliases."""

import asyncio
from collections.abc import Iterable

from topicserve.v1 import models_pb2 as pb
from topicserve_core.manifest import Manifest, Topic
from topicserve_core.store.aliases import Aliases
from topicserve_core.store.references import Reference
from topicserve_core.store.store import Switch
from topicserve_server.registry import Registry
from topicserve_server.transport.requests import count_or, page

_WORDS = 10


class CatalogueService:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._store = registry.store

    async def ListModels(self, request: pb.ListModelsRequest) -> pb.ListModelsResponse:
        def read() -> pb.ListModelsResponse:
            found, token = page(list(self._store.models().items()), request)
            models = [_model(name, aliases) for name, aliases in found]
            return pb.ListModelsResponse(models=models, next_page_token=token)

        return await asyncio.to_thread(read)

    async def GetModel(self, request: pb.GetModelRequest) -> pb.GetModelResponse:
        manifest = await self._manifest(request.model)
        aliases = await asyncio.to_thread(self._store.aliases, manifest.model)
        return pb.GetModelResponse(
            model=_model(manifest.model, aliases), version=_version(manifest)
        )

    async def ListVersions(self, request: pb.ListVersionsRequest) -> pb.ListVersionsResponse:
        def read() -> pb.ListVersionsResponse:
            self._store.existing_aliases(request.model)
            numbers, token = page(self._store.versions(request.model)[::-1], request)
            manifests = map(self._store.reader(request.model), numbers)
            versions = [  # One that was just pruned, or is damaged, has only its number.
                _version(found) if found else pb.ModelVersion(model=request.model, version=number)
                for number, found in zip(numbers, manifests, strict=True)
            ]
            return pb.ListVersionsResponse(versions=versions, next_page_token=token)

        return await asyncio.to_thread(read)

    async def ListTopics(self, request: pb.ListTopicsRequest) -> pb.ListTopicsResponse:
        words = count_or(request.top_words, _WORDS, "top_words")
        manifest = await self._manifest(request.model)
        topics, token = page(sorted(manifest.topics, key=lambda topic: topic.id), request)
        return pb.ListTopicsResponse(
            model=manifest.model,
            version=manifest.version,
            topics=[_topic(topic, words) for topic in topics],
            next_page_token=token,
        )

    async def GetTopic(self, request: pb.GetTopicRequest) -> pb.GetTopicResponse:
        words = count_or(request.top_words, _WORDS, "top_words")
        manifest = await self._manifest(request.model)
        topic = manifest.topics[manifest.topic_index(request.topic)]
        return pb.GetTopicResponse(
            model=manifest.model, version=manifest.version, topic=_topic(topic, words)
        )

    async def SuggestKeywords(
        self, request: pb.SuggestKeywordsRequest
    ) -> pb.SuggestKeywordsResponse:
        top_k = count_or(request.top_k, _WORDS, "top_k")
        manifest = await self._manifest(request.model)
        topic = manifest.topics[manifest.topic_index(request.topic)]
        return pb.SuggestKeywordsResponse(
            model=manifest.model,
            version=manifest.version,
            keywords=_words(topic.suggestions[:top_k]),
        )

    async def PromoteVersion(self, request: pb.PromoteVersionRequest) -> pb.PromoteVersionResponse:
        manifest = await asyncio.to_thread(self._store.promotable, request.model)
        await self._registry.get(manifest.reference)
        lossless = not Reference.parse(request.model).is_numbered
        switch = await asyncio.to_thread(self._store.promote, manifest, lossless=lossless)
        await self._registry.settle(manifest.model)
        return pb.PromoteVersionResponse(
            model=_model(manifest.model, switch), dropped=_dropped(switch)
        )

    async def RollbackModel(self, request: pb.RollbackModelRequest) -> pb.RollbackModelResponse:
        switch = await asyncio.to_thread(self._store.rollback, request.model)
        await self._registry.settle(request.model)
        return pb.RollbackModelResponse(
            model=_model(request.model, switch), dropped=_dropped(switch)
        )

    async def _manifest(self, model: str) -> Manifest:
        """Of the version that InferTopics would use, without loading any other."""
        if "@" in model:
            return await asyncio.to_thread(self._store.manifest, model)
        return (await self._registry.get(model)).manifest


def _model(name: str, aliases: Aliases) -> pb.Model:
    return pb.Model(
        name=name, live_version=aliases.live or 0, candidate_version=aliases.candidate or 0
    )


def _dropped(switch: Switch) -> pb.DroppedEdits | None:
    return pb.DroppedEdits(**dict(switch.dropped)) if switch.dropped else None


def _version(manifest: Manifest) -> pb.ModelVersion:
    version = pb.ModelVersion(
        model=manifest.model,
        version=manifest.version,
        parent_version=manifest.parent_version or 0,
        kind=manifest.kind,
        language=manifest.language,
        labels=manifest.labels,
        topic_count=len(manifest.topics),
        document_count=manifest.document_count,
        author_count=manifest.author_count,
        term_count=manifest.term_count,
        calibrated=manifest.calibrated,
        scores=manifest.scores,
    )
    version.create_time.FromDatetime(manifest.created)
    return version


def _topic(topic: Topic, word_count: int) -> pb.Topic:
    return pb.Topic(
        id=topic.id,
        name=topic.name,
        label=topic.label,
        share=topic.share,
        words=_words(topic.words[:word_count]),
        keywords=topic.keywords,
        banned_keywords=topic.banned_keywords,
    )


def _words(words: Iterable[tuple[str, float]]) -> list[pb.WordWeight]:
    return [pb.WordWeight(word=word, weight=weight) for word, weight in words]
