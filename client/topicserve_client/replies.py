"""Turns the server's messages into results."""

from collections.abc import Iterable, Mapping, MutableSequence
from dataclasses import fields
from datetime import UTC
from typing import Any, TypeVar

from google.protobuf.timestamp_pb2 import Timestamp

from topicserve.v1 import jobs_pb2, models_pb2, topics_pb2
from topicserve_client.results import (
    Author,
    AuthorMatch,
    AuthorMatches,
    AuthorProfile,
    Deletion,
    DocumentStatus,
    DocumentTopics,
    DroppedEdits,
    JobResult,
    JobState,
    JobStatus,
    LabelScore,
    Model,
    ModelDescription,
    ModelVersion,
    Ranked,
    Topic,
    TopicWeight,
    WordWeight,
)

T = TypeVar("T")

_STATUSES = {
    topics_pb2.DocumentStatus.Value(f"DOCUMENT_STATUS_{s.name}"): s for s in DocumentStatus
}
_STATES = {jobs_pb2.JobState.Value(f"JOB_STATE_{s.name}"): s for s in JobState}


def documents(reply: topics_pb2.InferTopicsResponse) -> list[DocumentTopics]:
    name, version, calibrated = reply.model, reply.version, reply.calibrated
    return [
        DocumentTopics(
            result.id,
            _STATUSES.get(result.status, DocumentStatus.UNSPECIFIED),
            result.label if result.HasField("label") else None,
            result.confidence,
            calibrated,
            _topic_weights(result.topics),
            _label_scores(result.labels),
            result.known_word_share,
            _word_weights(result.words),
            name,
            version,
        )
        for result in reply.results
    ]


def profiles(reply: topics_pb2.AuthorInterestsResponse) -> list[AuthorProfile]:
    return [
        AuthorProfile(
            *_author_fields(profile.author, reply),
            _topic_weights(profile.topics),
            _label_scores(profile.labels),
            _word_weights(profile.words),
        )
        for profile in reply.profiles
    ]


def matches(reply: topics_pb2.SimilarAuthorsResponse) -> AuthorMatches:
    found = (
        AuthorMatch(
            *_author_fields(match.author, reply),
            match.score,
            _topic_weights(match.shared_topics),
            match.shared_words[:],
            match.document_ids[:],
        )
        for match in reply.matches
    )
    ranked = AuthorMatches(found, reply.model, reply.version)
    ranked.unknown_authors = reply.unknown_authors[:]
    return ranked


def authors(reply: topics_pb2.ListAuthorsResponse) -> list[Author]:
    return [Author(*_author_fields(author, reply)) for author in reply.authors]


def model(message: models_pb2.Model) -> Model:
    return Model(message.name, message.live_version, message.candidate_version or None)


def switched(reply: models_pb2.PromoteVersionResponse | models_pb2.RollbackModelResponse) -> Model:
    result, lost = model(reply.model), reply.dropped
    if reply.HasField("dropped"):
        fine_tunes = dict(sorted(lost.fine_tunes.items()))
        result.dropped = DroppedEdits(fine_tunes, lost.restores_documents, lost.restores_authors)
    return result


def deletion(reply: models_pb2.DeleteModelResponse | models_pb2.PruneModelResponse) -> Deletion:
    return _copied(Deletion, reply.deletion)


def versions(reply: models_pb2.ListVersionsResponse) -> list[ModelVersion]:
    return [
        _copied(ModelVersion, v, parent_version=v.parent_version or None) for v in reply.versions
    ]


def description(reply: models_pb2.GetModelResponse) -> ModelDescription:
    return _copied(
        ModelDescription,
        reply.version,
        parent_version=reply.version.parent_version or None,
        live_version=reply.model.live_version,
        candidate_version=reply.model.candidate_version or None,
    )


def topic(
    message: models_pb2.Topic, reply: models_pb2.GetTopicResponse | models_pb2.ListTopicsResponse
) -> Topic:
    return Topic(
        id=message.id,
        name=message.name,
        label=message.label if message.HasField("label") else None,
        share=message.share,
        words=_word_weights(message.words),
        keywords=message.keywords[:],
        banned_keywords=message.banned_keywords[:],
        model=reply.model,
        version=reply.version,
    )


def keywords(reply: models_pb2.SuggestKeywordsResponse) -> Ranked[WordWeight]:
    return Ranked(_word_weights(reply.keywords), reply.model, reply.version)


def job(message: jobs_pb2.Job) -> JobStatus:
    state, result = _STATES.get(message.state, JobState.UNSPECIFIED), None
    if message.HasField("result"):
        result = _copied(JobResult, message.result, model=message.model)
    return _copied(JobStatus, message, state=state, result=result)


def _copied(kind: type[T], message: Any, **given: Any) -> T:
    """A dataclass with the message's fields of the same names. Too slow for documents' results."""
    names = (field.name for field in fields(kind) if field.name not in given)  # type: ignore[arg-type]
    return kind(**given, **{name: _plain(getattr(message, name)) for name in names})


def _plain(value: Any) -> Any:
    if isinstance(value, Timestamp):
        return value.ToDatetime(UTC)
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, MutableSequence) else value


def _author_fields(author: topics_pb2.Author, reply: Any) -> tuple[str, str, int, str, int]:
    return author.id, author.name, author.document_count, reply.model, reply.version


def _topic_weights(messages: Iterable[topics_pb2.TopicWeight]) -> list[TopicWeight]:
    return [TopicWeight(each.id, each.name, each.weight) for each in messages]


def _label_scores(messages: Iterable[topics_pb2.LabelScore]) -> list[LabelScore]:
    return [LabelScore(each.name, each.score, each.selected) for each in messages]


def _word_weights(messages: Iterable[models_pb2.WordWeight]) -> list[WordWeight]:
    return [WordWeight(each.word, each.weight) for each in messages]
