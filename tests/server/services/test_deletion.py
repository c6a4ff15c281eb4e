"""A server follows its store when models and versions are deleted."""

import asyncio
import os
import shutil
import weakref
from pathlib import Path

import pytest

from tests.support import Server, republish, wait_until
from topicserve_client import NotFoundError, TopicClient
from topicserve_core.errors import NotFound, Unavailable
from topicserve_core.store.prune import prune
from topicserve_core.store.store import Store, manifest_key
from topicserve_server.process.siblings import Siblings
from topicserve_server.registry import Registry


def delete(store, name):
    for folder in ("models", "training"):
        shutil.rmtree(store.objects.root / folder / name)


def polled(store):
    registry = Registry(store, "cpu", Siblings(1))
    asyncio.run(registry.refresh_all())
    return registry


def test_a_model_that_is_trained_again_between_two_polls_is_the_new_one(store):
    republish(store, "news", "news")
    registry = polled(store)
    old = [weakref.ref(asyncio.run(registry.get(f"news@{n}")).engine) for n in (1, 2)]
    delete(store, "news")
    new = [republish(store, "plain", "news") for _ in range(2)]
    asyncio.run(registry.refresh_all())
    for reference, expected in (("news", new[0]), ("news@1", new[0]), ("news@2", new[1])):
        assert asyncio.run(registry.get(reference)).manifest.created == expected.created
    assert [engine() for engine in old] == [None, None]


def test_a_broken_model_that_is_trained_again_loads_at_once(store):
    (store.bundle(store.manifest("news")).path / "encoder.onnx").write_bytes(b"cut short")
    registry = polled(store)
    delete(store, "news")
    republish(store, "plain", "news")
    asyncio.run(registry.refresh_all())
    assert set(registry.live) == {"news", "plain"}


def test_a_pruned_version_stops_answering_though_it_was_live_at_the_last_poll(store):
    registry = polled(store)
    store.promote(republish(store, "news", "news"))
    prune(store, "news", keep=1)
    asyncio.run(registry.refresh_all())
    assert asyncio.run(registry.get("news")).manifest.version == 2
    with pytest.raises(NotFound, match="no version 1"):
        asyncio.run(registry.get("news@1"))


def test_what_was_not_deleted_stays_loaded(store):
    registry, root = polled(store), store.objects.root
    loaded = dict(registry.live)
    os.utime(root / manifest_key("news", 1), (0, 0))  # As a restored backup would.
    (root / manifest_key("plain", 1)).write_text("{")
    asyncio.run(registry.refresh_all())
    root.rename(root.with_name("unmounted"))
    with pytest.raises(Unavailable):
        asyncio.run(registry.refresh_all())
    assert registry.live == loaded


def test_a_deleted_model_answers_no_call_and_leaves_memory(store):
    def is_gone():
        try:
            return not client.infer_topics("news", ["hockey"])
        except NotFoundError:
            return True

    def is_mapped():
        return "models/news" in Path(f"/proc/{server.process.pid}/maps").read_text()

    republish(store, "news", "news")
    with Server(store.objects.root) as server, TopicClient(server.address) as client:
        calls = [
            lambda model: client.infer_topics(model, ["hockey"]),
            lambda model: client.similar_authors(model, text="hockey"),
            lambda model: client.author_interests(model, "Ada Quillfeather"),
            lambda model: list(client.list_authors(model)),
        ]
        pairs = [(call, model) for call in calls for model in ("news", "news@1", "news@2")]
        assert all(call(model) for call, model in pairs) and is_mapped()
        delete(Store(server.store), "news")
        wait_until(is_gone)
        for call, model in pairs:
            with pytest.raises(NotFoundError):
                call(model)
        wait_until(lambda: not is_mapped(), 10)
        wait_until(lambda: server.metric("topicserve_loaded_versions", model="news") == 0)
        assert server.metric("topicserve_live_version", model="news") == 0
        assert server.metric("topicserve_model_down") == 0
