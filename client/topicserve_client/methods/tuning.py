"""Fine-tuning, and the jobs that do it."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias
from uuid import uuid4

from topicserve.v1 import jobs_pb2, topics_pb2
from topicserve_client import arguments, replies
from topicserve_client.arguments import Documents, Name, Names
from topicserve_client.errors import DeadlineExceededError, TopicError, UnavailableError, invalid
from topicserve_client.plans import Call, Pages
from topicserve_client.results import JobStatus

# The keys are topics' names or ids. Mapping's key type is invariant, so a union would fit neither.
Keywords: TypeAlias = Mapping[Any, Names]


def fine_tune(
    model: str,
    *,
    documents: Documents = (),
    add_keywords: Keywords | None = None,
    remove_keywords: Keywords | None = None,
    ban_keywords: Keywords | None = None,
    add_topics: Keywords | None = None,
    rename_topics: Mapping[Any, str] | None = None,
    merge_topics: Mapping[Any, Name] | None = None,
    remove_topics: Names = (),
    remove_documents: Names = (),
    remove_authors: Names = (),
    candidate_only: bool = False,
    request_id: str | None = None,
    timeout: float | None = None,
) -> Call[JobStatus]:
    """Queue the job that builds a new version from these edits. They apply together or not at all.

    documents: strings, or mappings with "text" and perhaps "id", "labels" and "authors". One
        with the id or the text of a stored document corrects it.
    add_keywords, remove_keywords, ban_keywords, add_topics: {topic: [keyword, ...]}.
    rename_topics: {topic: new name}.
    merge_topics: {topic: the topic to fold it into}.
    remove_documents: the ids of stored documents.
    candidate_only: leave the new version as the candidate, however well it does.
    request_id: becomes the job's id, and makes a repeat of the call return the same job.
    """
    request = topics_pb2.FineTuneRequest(
        model=arguments.name(model, "model"),
        # Made here and not by the server, so that a retry cannot queue the job twice.
        request_id=arguments.name(request_id or uuid4(), "request_id"),
        candidate_only=candidate_only,
        add_keywords=_keywords(add_keywords, "add_keywords"),
        remove_keywords=_keywords(remove_keywords, "remove_keywords"),
        ban_keywords=_keywords(ban_keywords, "ban_keywords"),
        add_topics=_keywords(add_topics, "add_topics"),
        rename_topics=[
            topics_pb2.TopicRename(topic=topic, new_name=arguments.name(new_name, place))
            for topic, new_name, place in _by_topic(rename_topics, "rename_topics")
        ],
        merge_topics=[
            topics_pb2.TopicMerge(topic=topic, into=arguments.name(into, place))
            for topic, into, place in _by_topic(merge_topics, "merge_topics")
        ],
        remove_topics=arguments.names(remove_topics, "remove_topics"),
        documents=[
            _training_document(document, f"documents[{i}]")
            for i, document in enumerate(arguments.each(documents, "documents"))
        ],
        remove_documents=arguments.names(remove_documents, "remove_documents"),
        remove_authors=arguments.names(remove_authors, "remove_authors"),
    )
    if (size := request.ByteSize()) > arguments.MAX_MESSAGE_BYTES:
        problem = f"make a request of {size >> 20} MiB, and the most is 64."
        raise invalid("documents", f"{problem} Send them in several fine-tunes.")

    def say_how_to_repeat(error: TopicError) -> None:
        if isinstance(error, DeadlineExceededError | UnavailableError):
            error.message += (
                f" The job may have been queued: repeat with request_id={request.request_id!r}."
            )

    return Call("FineTune", request, _status, timeout, say_how_to_repeat)


def get_job(id: str, *, timeout: float | None = None) -> Call[JobStatus]:
    """Get a job by its id, from any server on the same store."""
    return Call("GetJob", jobs_pb2.GetJobRequest(id=arguments.name(id, "id")), _status, timeout)


def cancel_job(id: str, *, timeout: float | None = None) -> Call[JobStatus]:
    """Cancel a job. One that has ended is returned as it is."""
    request = jobs_pb2.CancelJobRequest(id=arguments.name(id, "id"))
    return Call("CancelJob", request, _status, timeout)


def list_jobs(
    model: str | None = None, *, page_size: int | None = None, timeout: float | None = None
) -> Pages[JobStatus]:
    """Iterate over jobs, newest first: those of one model, or of all."""
    request = jobs_pb2.ListJobsRequest(
        model=arguments.name(model or "", "model"),
        page_size=arguments.count(page_size, "page_size"),
    )
    return Pages("ListJobs", request, lambda reply: [*map(replies.job, reply.jobs)], timeout)


def _status(reply: Any) -> JobStatus:
    return replies.job(reply.job)


def _by_topic(edits: object, field: str) -> Iterator[tuple[str, object, str]]:
    """Each edit's topic, its value, and how an error names it."""
    if edits is None:
        return
    if not isinstance(edits, Mapping):
        raise invalid(field, f"must be a dictionary keyed by topic, not {type(edits).__name__}.")
    for topic, value in edits.items():
        place = f"{field}[{topic!r}]"
        yield arguments.name(topic, place), value, place


def _keywords(edits: object, field: str) -> list[topics_pb2.TopicKeywords]:
    return [
        topics_pb2.TopicKeywords(topic=topic, keywords=arguments.names(keywords, place))
        for topic, keywords, place in _by_topic(edits, field)
    ]


def _training_document(value: object, field: str) -> topics_pb2.TrainingDocument:
    document = topics_pb2.TrainingDocument(**arguments.document(value, field))
    if isinstance(value, Mapping):
        # Other keys are ignored, so the singulars must count too, or a correction would be lost.
        for key in ("labels", "label"):
            document.labels.extend(arguments.names(value.get(key), f"{field}.{key}"))
        for key in ("authors", "author"):
            document.authors.extend(arguments.names(value.get(key), f"{field}.{key}"))
    return document
