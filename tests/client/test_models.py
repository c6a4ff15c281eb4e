from datetime import UTC, datetime, timedelta

import pytest

from tests.support import republish
from topicserve_client import FailedPreconditionError, InvalidArgumentError, Model, NotFoundError
from topicserve_core.store.store import Store


@pytest.fixture
def two_versions(server, new_model):
    republish(Store(server.store), new_model, new_model)
    return new_model


def test_a_model_is_described(sdk, sample):
    model = sdk.get_model("news")
    assert (model.model, model.version, model.kind, model.language) == ("news", 1, "fantom", "en")
    assert (model.live_version, model.candidate_version, model.parent_version) == (1, None, None)
    assert set(model.labels) == {label for document in sample for label in document.labels}
    assert model.document_count == len(sample)
    assert model.author_count == len({name for document in sample for name in document.authors})
    assert 0.5 < model.scores["accuracy"] <= 1
    assert timedelta(0) < datetime.now(UTC) - model.create_time < timedelta(hours=1)


def test_lists_page_by_themselves_and_only_as_needed(sdk, relay):
    topics = sdk.list_topics("news", page_size=2, top_words=4)
    first = next(topics)
    assert len(relay.calls) == 1
    assert [first, *topics] == list(sdk.list_topics("news", top_words=4))
    assert len(first.words) == 4
    assert Model("plain", 1, None) in sdk.list_models(page_size=1)


def test_every_page_comes_from_one_version(sdk, client, two_versions):
    topics = sdk.list_topics(two_versions, page_size=2)
    next(topics)
    client.promote(two_versions)
    assert {topic.version for topic in topics} == {1}


def test_a_topic_goes_by_name_or_id(sdk):
    topic = sdk.get_topic("news", "Sports")
    assert topic.label == "Sports"
    assert sdk.get_topic("news", topic.id) == topic
    assert next(sdk.list_topics("plain")).label is None
    with pytest.raises(NotFoundError) as caught:
        sdk.get_topic("news", "Sprots")
    assert "Sports" in caught.value.suggestions


def test_keywords_are_suggested(sdk):
    keywords = sdk.suggest_keywords("news", "Sports", top_k=4)
    assert (len(keywords), keywords.model, keywords.version) == (4, "news", 1)
    assert sdk.infer_topics("news", " ".join(k.word for k in keywords))[0].label == "Sports"


def test_promote_and_roll_back(sdk, two_versions):
    name = two_versions
    assert [version.version for version in sdk.list_versions(name, page_size=1)] == [2, 1]
    assert sdk.get_model(name).candidate_version == 2
    assert sdk.promote(name) == Model(name, 2, None)
    assert sdk.rollback(name).live_version == 1
    with pytest.raises(FailedPreconditionError):
        sdk.rollback(name)
    assert sdk.promote(name, 2).live_version == 2
    with pytest.raises(InvalidArgumentError, match="already names one"):
        sdk.promote(f"{name}@1", 2)


def test_a_promotion_names_the_edits_that_it_would_drop(sdk, client, two_versions):
    name = two_versions
    assert client.fine_tune(name, rename_topics={"Sports": "Games"}).wait(timeout=200).live
    with pytest.raises(FailedPreconditionError, match=f"lacks the edits of {name}@3"):
        sdk.promote(name)
    assert list(sdk.promote(name, 2).dropped.fine_tunes) == [3]
    assert sdk.rollback(name).dropped is None
    assert list(sdk.rollback(name).dropped.fine_tunes) == [3]


def test_delete_and_prune(sdk, two_versions):
    name = two_versions
    with pytest.raises(FailedPreconditionError, match="is live"):
        sdk.delete_model(f"{name}@1")
    sdk.promote(name)
    assert sdk.prune(name).versions == []
    assert sdk.prune(name, keep=1).versions == [1]
    assert sdk.delete_model(name).versions == [2]
    assert name not in [model.name for model in sdk.list_models()]
    with pytest.raises(NotFoundError):
        sdk.infer_topics(name, "hockey")
    with pytest.raises(NotFoundError):
        sdk.delete_model(name)
