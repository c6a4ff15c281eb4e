"""The topics of documents."""

from collections.abc import AsyncIterable
from functools import partial
from typing import Any

from topicserve.v1 import topics_pb2
from topicserve_client import arguments, replies
from topicserve_client.arguments import Document, Documents
from topicserve_client.errors import invalid
from topicserve_client.plans import Chunks
from topicserve_client.results import DocumentTopics

_BATCH_SIZE = 256
# The server's limits. A batch of the default size fits whatever is asked for.
_MAX_BATCH_SIZE = 10_000
_MAX_TOPICS = 2_000


def infer_topics(
    model: str,
    documents: Documents | AsyncIterable[Document],
    *,
    top_k: int | None = None,
    all_topics: bool = False,
    min_confidence: float = 0.0,
    explain: bool = False,
    timeout: float | None = None,
) -> Chunks[DocumentTopics]:
    """Find the topics and label of any number of documents: one result each, in order.

    A document is a string, or a mapping with "text" and perhaps "id". One version answers all,
    unless it is deleted meanwhile: then whichever `model` now means answers the rest.

    top_k: how many topics and labels to return; 3 by default, and every one with `all_topics`.
    min_confidence: below this, a document gets no label and the status ABSTAINED.
    explain: also return the words that drove each result.
    """
    if documents is None:
        raise invalid("documents", "is None. Pass a list of texts.")
    return Chunks(
        method="InferTopics",
        model=arguments.name(model, "model"),
        field="documents",
        items=documents,
        read=_read,
        build=partial(
            topics_pb2.InferTopicsRequest,
            top_k=arguments.count(top_k, "top_k"),
            all_topics=all_topics,
            min_confidence=min_confidence,
            explain=explain,
        ),
        convert=replies.documents,
        timeout=timeout,
        batch_size=_BATCH_SIZE,
    )


def stream_topics(
    model: str,
    documents: Documents | AsyncIterable[Document],
    *,
    top_k: int | None = None,
    all_topics: bool = False,
    min_confidence: float = 0.0,
    explain: bool = False,
    batch_size: int = _BATCH_SIZE,
    in_flight: int = 4,
    follow: bool = False,
    timeout: float | None = None,
) -> Chunks[DocumentTopics]:
    """Like `infer_topics`, but yield the results as they come, in constant memory.

    If `documents` raises, or holds something that is no document, the results before that point
    are yielded first.

    batch_size, in_flight: it reads ahead by at most their product. With both at 1, each result
        comes before the next document is read, which suits a slow feed.
    follow: move to a new version when one goes live. By default one version answers all.
    """
    plan = infer_topics(
        model,
        documents,
        top_k=top_k,
        all_topics=all_topics,
        min_confidence=min_confidence,
        explain=explain,
        timeout=timeout,
    )
    listed = _MAX_TOPICS if all_topics else min(top_k or 1, _MAX_TOPICS)
    fitting = arguments.MAX_REPLY_ENTRIES // (2 * listed)  # As many labels as topics, at most.
    plan.batch_size = min(arguments.count(batch_size, "batch_size"), _MAX_BATCH_SIZE, fitting)
    plan.in_flight = arguments.count(in_flight, "in_flight")
    plan.follow = follow
    plan.streaming = True
    return plan


def _read(value: object, field: str) -> tuple[dict[str, Any], int]:
    document = arguments.document(value, field)
    return document, len(document["text"].encode()) + len(document["id"].encode())
