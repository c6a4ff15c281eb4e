"""A stream outlives the version that it began on."""

import asyncio
from itertools import groupby, islice

import pytest

from tests.support import Server, republish
from topicserve_client import AsyncTopicClient, NotFoundError, TopicClient
from topicserve_core.store.store import Store

DOCUMENTS = [{"id": str(n), "text": "hockey"} for n in range(200)]


def replace_version(client, store, name):
    client.promote(name, republish(store, name, name).version)
    client.prune(name, keep=1)


def assert_complete(results, versions):
    assert [result.id for result in results] == [document["id"] for document in DOCUMENTS]
    assert [version for version, _ in groupby(result.version for result in results)] == versions


@pytest.mark.parametrize("in_flight", [1, 4])
def test_a_stream_goes_on_after_a_prune_and_holds_its_new_version(store, in_flight):
    with (
        Server(store.objects.root, "--processes", "2") as server,
        TopicClient(server.address) as client,
    ):
        stream = client.stream_topics("news", DOCUMENTS, batch_size=5, in_flight=in_flight)
        results = list(islice(stream, 20))
        replace_version(client, store, "news")
        for _ in range(10):  # On each process.
            with pytest.raises(NotFoundError):
                client.infer_topics("news@1", ["hockey"])
        results += islice(stream, 80)
        client.promote("news", republish(store, "news", "news").version)
        assert_complete([*results, *stream], [1, 2])


def test_an_asynchronous_stream_goes_on_too(server, client, new_model):
    async def read():
        results = []
        async with AsyncTopicClient(server.address) as streaming:
            async for result in streaming.stream_topics(new_model, DOCUMENTS, batch_size=5):
                results.append(result)
                if len(results) == 20:
                    replace_version(client, Store(server.store), new_model)
        return results

    assert_complete(asyncio.run(read()), [1, 2])


def test_a_stream_ends_if_nothing_is_left_of_what_it_named(server, client, new_model):
    numbered, bare = (
        client.stream_topics(model, DOCUMENTS, batch_size=5)
        for model in (f"{new_model}@1", new_model)
    )
    assert next(numbered).version == next(bare).version == 1
    replace_version(client, Store(server.store), new_model)
    with pytest.raises(NotFoundError, match="no version 1"):
        list(numbered)
    client.delete_model(new_model)
    with pytest.raises(NotFoundError, match="no model"):
        list(bare)
