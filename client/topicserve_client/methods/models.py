"""Models, their versions and their topics."""

from topicserve.v1 import models_pb2
from topicserve_client import arguments, replies
from topicserve_client.arguments import Name
from topicserve_client.errors import invalid
from topicserve_client.plans import Call, Pages
from topicserve_client.results import (
    Deletion,
    Model,
    ModelDescription,
    ModelVersion,
    Ranked,
    Topic,
    WordWeight,
)


def list_models(*, page_size: int | None = None, timeout: float | None = None) -> Pages[Model]:
    """Iterate over the models in the store, by name."""
    request = models_pb2.ListModelsRequest(page_size=arguments.count(page_size, "page_size"))
    return Pages("ListModels", request, lambda reply: [*map(replies.model, reply.models)], timeout)


def get_model(model: str, *, timeout: float | None = None) -> Call[ModelDescription]:
    """Describe one version of a model, and say which versions are live and the candidate."""
    request = models_pb2.GetModelRequest(model=arguments.name(model, "model"))
    return Call("GetModel", request, replies.description, timeout)


def list_versions(
    model: str, *, page_size: int | None = None, timeout: float | None = None
) -> Pages[ModelVersion]:
    """Iterate over a model's versions, newest first."""
    request = models_pb2.ListVersionsRequest(
        model=arguments.name(model, "model"), page_size=arguments.count(page_size, "page_size")
    )
    return Pages("ListVersions", request, replies.versions, timeout)


def list_topics(
    model: str,
    *,
    top_words: int | None = None,
    page_size: int | None = None,
    timeout: float | None = None,
) -> Pages[Topic]:
    """Iterate over a version's topics, by id, each with its `top_words` (10 by default)."""
    request = models_pb2.ListTopicsRequest(
        model=arguments.name(model, "model"),
        top_words=arguments.count(top_words, "top_words"),
        page_size=arguments.count(page_size, "page_size"),
    )
    return Pages(
        "ListTopics",
        request,
        lambda reply: [replies.topic(topic, reply) for topic in reply.topics],
        timeout,
    )


def get_topic(
    model: str, topic: Name, *, top_words: int | None = None, timeout: float | None = None
) -> Call[Topic]:
    """Describe the topic with this name or id."""
    request = models_pb2.GetTopicRequest(
        model=arguments.name(model, "model"),
        topic=arguments.name(topic, "topic"),
        top_words=arguments.count(top_words, "top_words"),
    )
    return Call("GetTopic", request, lambda reply: replies.topic(reply.topic, reply), timeout)


def suggest_keywords(
    model: str, topic: Name, *, top_k: int | None = None, timeout: float | None = None
) -> Call[Ranked[WordWeight]]:
    """Propose keywords for a topic (10 by default), to pass to `fine_tune`."""
    request = models_pb2.SuggestKeywordsRequest(
        model=arguments.name(model, "model"),
        topic=arguments.name(topic, "topic"),
        top_k=arguments.count(top_k, "top_k"),
    )
    return Call("SuggestKeywords", request, replies.keywords, timeout)


def promote(model: str, version: int | None = None, *, timeout: float | None = None) -> Call[Model]:
    """Make a version live: `version`, the one in "news@3", or else the candidate.

    The candidate is refused if it lacks edits of the live version. One named by its number is
    not, and the result's `dropped` says what it lacks.
    """
    model = arguments.name(model, "model")
    if version is not None:
        if "@" in model:
            raise invalid("version", f"cannot go with {model!r}, which already names one.")
        model = f"{model}@{arguments.count(version, 'version')}"
    request = models_pb2.PromoteVersionRequest(model=model)
    return Call("PromoteVersion", request, replies.switched, timeout)


def rollback(model: str, *, timeout: float | None = None) -> Call[Model]:
    """Make the version that was live before this one live again. Repeat to go further back."""
    request = models_pb2.RollbackModelRequest(model=arguments.name(model, "model"))
    return Call("RollbackModel", request, replies.switched, timeout)


def delete_model(model: str, *, timeout: float | None = None) -> Call[Deletion]:
    """Delete "news" with all of its versions and jobs, or only "news@3" or "news@candidate"."""
    request = models_pb2.DeleteModelRequest(model=arguments.name(model, "model"))
    return Call("DeleteModel", request, replies.deletion, timeout)


def prune(model: str, *, keep: int | None = None, timeout: float | None = None) -> Call[Deletion]:
    """Delete all but `keep` versions (3 by default). With 1, what was removed is then gone."""
    request = models_pb2.PruneModelRequest(
        model=arguments.name(model, "model"), keep=arguments.count(keep, "keep")
    )
    return Call("PruneModel", request, replies.deletion, timeout)
