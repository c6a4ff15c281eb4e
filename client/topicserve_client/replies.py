"""Turns the server's messages into results."""

from collections.abc import Iterable
from datetime import UTC
from typing import Any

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
    message = reply.deletion
    return Deletion(
        model=message.model,
        versions=list(message.versions),
        file_count=message.file_count,
        job_count=message.job_count,
        cancelled_jobs=list(message.cancelled_jobs),
        interrupted_training=message.interrupted_training,
        stale_versions=list(message.stale_versions),
    )


def versions(reply: models_pb2.ListVersionsResponse) -> list[ModelVersion]:
    return [ModelVersion(**_version_fields(version)) for version in reply.versions]


def description(reply: models_pb2.GetModelResponse) -> ModelDescription:
    return ModelDescription(
        **_version_fields(reply.version),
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
    return JobStatus(
        id=message.id,
        model=message.model,
        state=_STATES.get(message.state, JobState.UNSPECIFIED),
        stage=message.stage,
        progress=message.progress,
        no_worker=message.no_worker,
        result=_job_result(message.model, message.result) if message.HasField("result") else None,
        error=message.error,
        create_time=message.create_time.ToDatetime(UTC),
        update_time=message.update_time.ToDatetime(UTC),
    )


def _job_result(name: str, message: jobs_pb2.JobResult) -> JobResult:
    return JobResult(
        model=name,
        version=message.version,
        base_version=message.base_version,
        live=message.live,
        reason=message.reason,
        before=dict(message.before),
        after=dict(message.after),
        moved_share=message.moved_share,
        warnings=message.warnings[:],
    )


def _version_fields(message: models_pb2.ModelVersion) -> dict[str, Any]:
    return {
        "model": message.model,
        "version": message.version,
        "parent_version": message.parent_version or None,
        "create_time": message.create_time.ToDatetime(UTC),
        "kind": message.kind,
        "language": message.language,
        "labels": message.labels[:],
        "topic_count": message.topic_count,
        "document_count": message.document_count,
        "author_count": message.author_count,
        "term_count": message.term_count,
        "calibrated": message.calibrated,
        "scores": dict(message.scores),
    }


def _author_fields(author: topics_pb2.Author, reply: Any) -> tuple[str, str, int, str, int]:
    return author.id, author.name, author.document_count, reply.model, reply.version


def _topic_weights(messages: Iterable[topics_pb2.TopicWeight]) -> list[TopicWeight]:
    return [TopicWeight(each.id, each.name, each.weight) for each in messages]


def _label_scores(messages: Iterable[topics_pb2.LabelScore]) -> list[LabelScore]:
    return [LabelScore(each.name, each.score, each.selected) for each in messages]


def _word_weights(messages: Iterable[models_pb2.WordWeight]) -> list[WordWeight]:
    return [WordWeight(each.word, each.weight) for each in messages]
