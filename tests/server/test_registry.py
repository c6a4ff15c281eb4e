import asyncio

import pytest
from prometheus_client import REGISTRY

from tests.support import topicserve
from topicserve.v1.models_pb2 import ListModelsRequest
from topicserve_core.errors import NotFound
from topicserve_server.process.siblings import Siblings
from topicserve_server.registry import Registry
from topicserve_server.services.catalogue import CatalogueService


def failures(model):
    return REGISTRY.get_sample_value("topicserve_load_failures_total", {"model": model})


def test_a_model_that_cannot_be_read_is_logged_once_and_counted(store, caplog):
    encoder = store.bundle(store.manifest("news")).path / "encoder.onnx"
    encoder.unlink()
    encoder.symlink_to(encoder)  # Even root cannot read this.
    registry, before = Registry(store, "cpu", Siblings(1)), failures("news") or 0
    for _ in range(2):
        asyncio.run(registry.refresh_all())
    assert [*registry.live] == ["plain"]
    assert caplog.text.count("Cannot serve the live version of news") == 1
    assert failures("news") == before + 2


def test_an_unknown_name_is_not_found_though_another_model_is_damaged(store):
    (store.objects.root / "models/plain/aliases/1.json").write_text("{")
    with pytest.raises(NotFound, match="Did you mean 'news'"):
        asyncio.run(Registry(store, "cpu", Siblings(1)).get("nwes@1"))
    assert failures("nwes") is None


def test_damaged_aliases_hide_no_other_model(store):
    (store.objects.root / "models/news/aliases/1.json").write_text("{")
    service = CatalogueService(Registry(store, "cpu", Siblings(1)))
    models = asyncio.run(service.ListModels(ListModelsRequest())).models
    assert [(model.name, model.live_version) for model in models] == [("news", 0), ("plain", 1)]
    listed = topicserve("models", "list", "--store", store.objects.root)
    assert [line.split()[0] for line in listed.stdout.splitlines()[1:]] == ["news@1", "plain@1"]
    assert "news's aliases are damaged" in listed.stderr
