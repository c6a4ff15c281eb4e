"""InferTopics and StreamInferTopics."""

from collections.abc import AsyncIterator

from topicserve.v1 import topics_pb2 as pb
from topicserve_core.engine import Options, Result, Status
from topicserve_core.errors import InvalidInput
from topicserve_server.batching import Scheduler
from topicserve_server.registry import Registry
from topicserve_server.transport.requests import check_count, check_reply, check_texts, count_or

_TOP_K = 3
_STATUSES = {
    Status.OK: pb.DOCUMENT_STATUS_OK,
    Status.ABSTAINED: pb.DOCUMENT_STATUS_ABSTAINED,
    Status.NO_KNOWN_WORDS: pb.DOCUMENT_STATUS_NO_KNOWN_WORDS,
}


class InferenceService:
    def __init__(self, registry: Registry, scheduler: Scheduler) -> None:
        self._registry = registry
        self._scheduler = scheduler

    async def InferTopics(self, request: pb.InferTopicsRequest) -> pb.InferTopicsResponse:
        listed = request.documents
        check_count(len(listed), "documents")  # Millions would take seconds to unpack.
        documents = list(listed)
        texts = [document.text for document in documents]
        check_texts(texts, "documents", ".text")
        options = _options(request)
        served = await self._registry.get(request.model)
        manifest = served.manifest
        check_reply(len(texts), "documents", options.top_k, served.list_lengths)
        response = pb.InferTopicsResponse(
            model=manifest.model, version=manifest.version, calibrated=manifest.calibrated
        )
        unanswered = iter(documents)

        def deliver(results: list[Result]) -> None:
            for result in results:
                _add_result(response, next(unanswered).id, result)

        await self._scheduler.infer(served, texts, options, deliver)
        return response

    async def StreamInferTopics(
        self, requests: AsyncIterator[pb.StreamInferTopicsRequest]
    ) -> AsyncIterator[pb.StreamInferTopicsResponse]:
        async for item in requests:
            yield pb.StreamInferTopicsResponse(response=await self.InferTopics(item.request))


def _options(request: pb.InferTopicsRequest) -> Options:
    top_k = count_or(request.top_k, _TOP_K, "top_k")
    if not 0 <= request.min_confidence <= 1:
        raise InvalidInput(
            f"min_confidence is {request.min_confidence:g}, and must be from 0 to 1.",
            field="min_confidence",
        )
    return Options(None if request.all_topics else top_k, request.min_confidence, request.explain)


def _add_result(response: pb.InferTopicsResponse, document_id: str, result: Result) -> None:
    message = response.results.add(
        id=document_id,
        status=_STATUSES[result.status],
        label=result.label,
        confidence=result.confidence,
        known_word_share=result.known_word_share,
    )
    add_topic, add_label = message.topics.add, message.labels.add
    for topic, weight in result.topics:
        add_topic(id=topic.id, name=topic.name, weight=weight)
    for name, score in result.labels:
        add_label(name=name, score=score, selected=name in result.selected)
    for word, weight in result.words:
        message.words.add(word=word, weight=weight)
