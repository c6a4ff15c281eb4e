import pytest

from tests.support import SAMPLE, Server, topicserve
from topicserve_client import TopicClient
from topicserve_core.engine import Engine
from topicserve_core.inference.parity import compare
from topicserve_core.inference.runtime import choose_device
from topicserve_core.store.store import Store

DEVICE, WHY_NOT = choose_device("auto")


def test_a_comparison_passes_equal_answers_and_fails_others(trained_store, sample):
    store, texts = Store(trained_store), [document.text for document in sample[:50]]
    engine, manifest = Engine.open(store, "news"), store.manifest("news")
    assert compare(engine, Engine.open(store, "news"), texts, 7).agrees
    flatter = manifest.model_copy(update={"temperature": manifest.temperature * 2})
    assert not compare(engine, Engine(flatter, store.bundle(manifest)), texts, 7).agrees


@pytest.mark.skipif(DEVICE == "cuda", reason="this machine has a GPU")
def test_asking_for_cuda_without_it_fails_with_the_cause(trained_store):
    ports = ["--port", 0, "--metrics-port", 0]
    for command in (["serve", "--device", "cuda", *ports], ["check-gpu", "news", SAMPLE]):
        result = topicserve(*command, "--store", trained_store)
        assert result.returncode == 1
        assert WHY_NOT[:20] in result.stderr


@pytest.mark.gpu
@pytest.mark.skipif(DEVICE != "cuda", reason=f"no GPU: {WHY_NOT}")
def test_cuda_serves_the_cpus_answers(store):
    result = topicserve("check-gpu", "news", SAMPLE, "--store", store.objects.root)
    assert result.returncode == 0, result.stderr
    with Server(store.objects.root, "--device", "cuda") as server, TopicClient(server.address) as c:
        assert c.infer_topics("news", ["hockey"])[0].label == "Sports"
        assert server.metric("topicserve_device", device="cuda") == 1
