"""The server as its operators see it: versions, health, metrics, ports and logs."""

import json
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support import Server, republish, topicserve, wait_until
from topicserve.v1.topics_pb2 import InferTopicsRequest
from topicserve_client import FailedPreconditionError, NotFoundError, TopicClient
from topicserve_core.store.store import Store

SERVICE = "topicserve.v1.TopicService"


def version(client, model):
    return client.infer_topics(model, ["hockey"])[0].version


def test_a_retrain_keeps_ids_and_waits_to_be_promoted(server, client, new_model, sample):
    from topicserve_trainer.config.settings import TrainSettings
    from topicserve_trainer.train import train

    store = Store(server.store)
    without_business = [d for d in sample if d.labels != ("Business",)]
    train(without_business, new_model, store, TrainSettings(random_seed=1), device="cpu")
    old, new = ({t.name: t.id for t in client.list_topics(f"{new_model}@{n}")} for n in (1, 2))
    assert new == {name: id for name, id in old.items() if name != "Business"}
    assert [version(client, new_model + at) for at in ("", "@candidate", "@2")] == [1, 2, 2]
    store.promote(store.promotable(new_model))
    wait_until(lambda: version(client, new_model) == 2)
    assert server.metric("topicserve_live_version", model=new_model) == 2


def test_no_call_fails_while_versions_change(server, stub, client, new_model):
    republish(Store(server.store), new_model, new_model)
    request = InferTopicsRequest(model=new_model, documents=[{"text": "hockey"}])
    done = threading.Event()

    def call():
        seen = set()
        while not done.is_set():
            seen.add(stub.InferTopics(request, timeout=30).version)
        return seen

    with ThreadPoolExecutor(2) as pool:
        callers = [pool.submit(call) for _ in range(2)]
        try:
            for _ in range(5):
                client.promote(new_model, 2)
                assert version(client, new_model) == 2
                client.rollback(new_model)
                assert version(client, new_model) == 1
        finally:
            done.set()
    assert set.union(*(caller.result() for caller in callers)) == {1, 2}


def test_a_version_that_does_not_load_never_replaces_one_that_serves(server, client, new_model):
    store = Store(server.store)
    assert version(client, new_model) == 1
    broken = republish(store, new_model, new_model, release=False)
    (server.store / broken.bundle.folder / "encoder.onnx").write_bytes(b"cut short")
    with pytest.raises(FailedPreconditionError, match=f"{new_model}@2 is damaged"):
        client.promote(new_model, 2)
    store.release(broken, promote=True)  # As if it were damaged after going live.
    wait_until(lambda: client.get_model(new_model).live_version == 2)
    with pytest.raises(FailedPreconditionError):
        client.promote(new_model, 2)
    assert version(client, new_model) == 1
    assert server.metric("topicserve_load_failures_total", model=new_model) >= 1
    client.rollback(new_model)


def test_calls_are_counted_and_no_callers_string_is_recorded(server, client):
    def handled(code):
        labels = {"grpc_service": SERVICE, "grpc_method": "InferTopics", "grpc_code": code}
        return server.metric("grpc_server_handled_total", grpc_type="unary", **labels)

    def unknown():
        return server.metric("topicserve_documents_total", model="news", status="no_known_words")

    before = handled("OK"), handled("NotFound"), unknown()
    client.infer_topics("news", ["hockey", "confidentialword"])
    with pytest.raises(NotFoundError):
        client.infer_topics("confidentialmodel", ["confidentialword"])
    assert (handled("OK"), handled("NotFound"), unknown()) == tuple(n + 1 for n in before)
    assert server.metric("grpc_server_handling_seconds_count", grpc_method="InferTopics") >= 2
    assert "confidential" not in server.metrics() + server.log()


def test_the_device_is_logged_and_is_a_metric(server):
    device = "cuda" if "Models run on cuda" in server.log() else "cpu"
    assert f"Models run on {device}" in server.log()
    assert server.metric("topicserve_device", device=device) == 1


def test_health(server):
    with grpc.insecure_channel(server.address) as channel:
        for service in ("", SERVICE):
            request = health_pb2.HealthCheckRequest(service=service)
            reply = health_pb2_grpc.HealthStub(channel).Check(request)
            assert reply.status == health_pb2.HealthCheckResponse.SERVING


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on PATH")
def test_grpcurl_lists_and_calls_by_reflection(server):
    def grpcurl(*arguments):
        return subprocess.check_output(["grpcurl", "-plaintext", *arguments], text=True)

    assert SERVICE in grpcurl(server.address, "list").split()
    request = json.dumps({"model": "news", "documents": [{"text": "hockey"}]})
    reply = json.loads(grpcurl("-d", request, server.address, f"{SERVICE}/InferTopics"))
    assert reply["results"][0]["label"] == "Sports"


def test_it_serves_without_torch_or_training_data_and_stops_cleanly(store, tmp_path):
    shutil.rmtree(store.objects.root / "training")
    hide = "import sys; sys.modules.update(torch=None, onnx=None, sklearn=None)"
    (tmp_path / "sitecustomize.py").write_text(hide)
    with Server(store.objects.root, env={"PYTHONPATH": str(tmp_path)}) as server:
        assert server.address.startswith("127.0.0.1:")
        with TopicClient(server.address) as client:
            assert client.infer_topics("news", ["hockey"])[0].label == "Sports"
            assert client.similar_authors("news", text="hockey")
        assert server.stop() == 0


def test_a_taken_port_is_an_error(server):
    port = server.address.rpartition(":")[2]
    result = topicserve("serve", "--store", server.store, "--port", port, "--metrics-port", 0)
    assert result.returncode == 1
    assert f"Cannot listen on {server.address}" in result.stderr


def test_load_and_model_health_are_measured(server, client, new_model):
    def metric(name, **labels):
        return server.metric(f"topicserve_{name}", model=new_model, **labels)

    results = client.infer_topics(new_model, ["hockey zzqx"] * 300 + [""])
    assert metric("unknown_word_share_total") == 300 * 0.5 + 1
    assert metric("confidence_total") == pytest.approx(sum(r.confidence for r in results))
    assert metric("unsure_documents_total") == sum(r.confidence < 0.5 for r in results)
    assert wait_until(lambda: metric("topic_drift")) > 0.4
    assert metric("loaded_versions") == 1
    for stage in ("queue", "analysis", "model"):
        assert server.metric("topicserve_stage_seconds_sum", stage=stage) > 0
    wait_until(lambda: server.metric("topicserve_workers") == 1)


def test_a_call_that_would_miss_its_deadline_is_refused_at_once(server, stub):
    large = InferTopicsRequest(model="news", documents=[{"text": "hockey " * 800}] * 10_000)
    medium = InferTopicsRequest(model="news", documents=large.documents[:10])
    before = server.metric("topicserve_documents_total")
    ahead = stub.InferTopics.future(large)
    wait_until(lambda: server.metric("topicserve_documents_total") > before)
    with pytest.raises(grpc.RpcError) as refused:
        stub.InferTopics(medium, timeout=1)
    ahead.cancel()
    assert refused.value.code() is grpc.StatusCode.UNAVAILABLE
    assert "grpc-retry-pushback-ms" in dict(refused.value.trailing_metadata())
    assert server.metric("topicserve_shed_calls_total") >= 1
