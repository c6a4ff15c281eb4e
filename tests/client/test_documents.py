import asyncio
import itertools
import json
import time
from dataclasses import asdict
from uuid import UUID

import pytest

from tests.support import republish
from topicserve.v1 import topics_pb2
from topicserve_client import AsyncTopicClient, DocumentStatus, InvalidArgumentError
from topicserve_core.store.store import Store

SPORT = "The coach praised his striker after a late goal won the football match"
HEALTH = "Doctors say the new vaccine keeps older patients out of hospital"


def numbered(count, text=SPORT):
    return ({"id": number, "text": text} for number in range(count))


def sent(relay):
    return [topics_pb2.InferTopicsRequest.FromString(request) for _, request in relay.calls]


def test_a_result_says_what_the_wire_says(sdk, stub):
    [doc] = sdk.infer_topics("news", [{"id": "a", "text": SPORT}], top_k=2, explain=True)
    request = topics_pb2.InferTopicsRequest(
        model="news", documents=[{"text": SPORT}], top_k=2, explain=True
    )
    reply = stub.InferTopics(request)
    [wire] = reply.results
    assert json.loads(json.dumps(asdict(doc))) == {
        "id": "a",
        "status": "ok",
        "label": "Sports",
        "confidence": wire.confidence,
        "calibrated": reply.calibrated,
        "topics": [{"id": t.id, "name": t.name, "weight": t.weight} for t in wire.topics],
        "labels": [
            {"name": label.name, "score": label.score, "selected": label.selected}
            for label in wire.labels
        ],
        "known_word_share": wire.known_word_share,
        "words": [{"word": w.word, "weight": w.weight} for w in wire.words],
        "model": "news",
        "version": 1,
    }
    assert len(doc.topics) == 2 and doc.words


def test_a_document_without_a_label_has_none(sdk):
    unsure, unknown = sdk.infer_topics("news", ["the town", ""], min_confidence=1, all_topics=True)
    assert (unsure.status, unsure.label, len(unsure.labels)) == (DocumentStatus.ABSTAINED, None, 6)
    assert (unknown.status, unknown.label) == (DocumentStatus.NO_KNOWN_WORDS, None)


@pytest.mark.parametrize("lone", [SPORT, {"text": SPORT, "other": object()}])
def test_a_lone_document_is_one_item(sdk, lone):
    assert [doc.label for doc in sdk.infer_topics("news", lone)] == ["Sports"]


def test_no_documents_give_no_results(sdk, relay):
    assert sdk.infer_topics("news", []) == list(sdk.stream_topics("news", iter([]))) == []
    assert not relay.calls


def test_ids_come_back_as_strings(sdk):
    documents = ({"id": id, "text": SPORT} for id in [0, "Zoë", UUID(int=1), None])
    ids = [doc.id for doc in sdk.infer_topics("news", documents)]
    assert ids == ["0", "Zoë", str(UUID(int=1)), ""]


def test_half_an_emoji_fails_nothing(sdk):
    assert sdk.infer_topics("news", [f"{SPORT} \ud83d"])[0].label == "Sports"


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        (None, "documents[300]"),
        (float("nan"), "documents[300]"),
        (b"bytes", "documents[300]"),
        ({"body": SPORT}, "documents[300]"),
        ({"text": None}, "documents[300].text"),
        ({"text": SPORT, "id": 1.5}, "documents[300].id"),
        ({"text": SPORT, "id": "\ud83d"}, "documents[300].id"),
        pytest.param("x" * 2_000_001, "documents[300].text", id="refused by the server"),
    ],
)
def test_an_error_names_the_callers_index(sdk, bad, field):
    with pytest.raises(InvalidArgumentError) as caught:
        sdk.infer_topics("news", ["goal"] * 300 + [bad, "goal"])
    assert caught.value.field == field
    assert str(caught.value).startswith(f"{field} ")


def test_a_document_that_no_message_can_hold_is_named(sdk):
    with pytest.raises(InvalidArgumentError, match=r"documents\[1\] is too large"):
        sdk.infer_topics("news", ["goal", "x" * (64 << 20)])


def test_a_table_is_not_read_as_its_column_names(sdk):
    class Table(dict):
        columns = ("id", "body")

    with pytest.raises(InvalidArgumentError, match="is a table"):
        sdk.infer_topics("news", Table())


@pytest.mark.parametrize("top_k", [0, -1, 2.5, "3"])
def test_a_bad_count_is_not_taken_for_the_default(sdk, top_k):
    with pytest.raises(InvalidArgumentError, match="top_k must be a whole number"):
        sdk.infer_topics("news", SPORT, top_k=top_k)


def test_more_than_the_server_takes_comes_back_in_order(sdk, relay):
    delays = iter([0, 0.2])  # The second chunk is overtaken by those behind it.
    relay.before = lambda *_: time.sleep(next(delays, 0))
    results = sdk.infer_topics("news", numbered(10_001, "football"), top_k=1)
    assert [doc.id for doc in results] == [str(number) for number in range(10_001)]


def test_chunks_are_cut_by_bytes(sdk, relay):
    assert len(sdk.infer_topics("news", ["goal" + "\u3000" * 100_000] * 10)) == 10
    assert sorted(len(request.documents) for request in sent(relay)) == [1, 3, 3, 3]


def test_a_reply_may_pass_grpcs_default_limit(sdk):
    [doc] = sdk.infer_topics("news", {"id": "x" * (5 << 20), "text": SPORT})
    assert len(doc.id) == 5 << 20


@pytest.fixture
def promoted_midway(client, server, new_model):
    """Documents that make version 2 live once some of them have been read."""
    republish(Store(server.store), new_model, new_model)

    def documents():
        yield from ["goal"] * 300
        client.promote(new_model, 2)
        yield from ["goal"] * 600

    return documents()


@pytest.mark.parametrize("method", ["infer_topics", "stream_topics"])
def test_one_version_answers_every_chunk(sdk, new_model, promoted_midway, method):
    results = list(getattr(sdk, method)(new_model, promoted_midway))
    assert [doc.version for doc in results] == [1] * 900
    assert sdk.infer_topics(new_model, "goal")[0].version == 2


def test_a_stream_can_follow_the_live_version(sdk, new_model, promoted_midway):
    results = list(sdk.stream_topics(new_model, promoted_midway, follow=True))
    assert (results[0].version, results[-1].version) == (1, 2)


@pytest.mark.parametrize(("batch_size", "in_flight"), [(1, 1), (10, 3)])
def test_an_endless_stream_reads_only_a_little_ahead(sdk, batch_size, in_flight):
    read = []
    feed = (read.append(number) or SPORT for number in itertools.count())
    results = sdk.stream_topics("news", feed, batch_size=batch_size, in_flight=in_flight)
    ahead = [len(read) - number for number, _ in enumerate(itertools.islice(results, 50))]
    assert max(ahead) == batch_size * in_flight


def test_a_stream_answers_all_that_it_read_before_its_source_failed(sdk):
    def feed():
        yield from numbered(25)
        raise OSError("the disk went away")

    ids = []
    with pytest.raises(OSError, match="the disk went away"):
        for doc in sdk.stream_topics("news", feed(), batch_size=10):
            ids.append(int(doc.id))
    assert ids == list(range(25))


def test_the_async_client_reads_async_iterables(server):
    client = AsyncTopicClient(server.address)  # Before there is an event loop.
    labels = []

    async def feed(*documents):
        for document in documents:
            yield document

    async def main():
        async with client:
            labels.extend(doc.label for doc in await client.infer_topics("news", feed(HEALTH)))
            async for doc in client.stream_topics("news", feed(*[SPORT] * 3, 7), batch_size=2):
                labels.append(doc.label)

    with pytest.raises(InvalidArgumentError, match=r"documents\[3\]"):
        asyncio.run(main())
    assert labels == ["Health", "Sports", "Sports", "Sports"]
