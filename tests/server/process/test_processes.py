import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support import Server, republish, topicserve, wait_until
from topicserve.v1.topics_pb2 import InferTopicsRequest
from topicserve.v1.topics_pb2_grpc import TopicServiceStub
from topicserve_client import AsyncTopicClient, TopicClient
from topicserve_core.store.store import Store


@pytest.fixture(scope="module")
def pair(trained_store, tmp_path_factory):
    path = shutil.copytree(trained_store, tmp_path_factory.mktemp("pair") / "store")
    with Server(path, "--processes", "2") as running:
        yield running
        family = psutil.Process(running.process.pid).children(recursive=True)
        assert running.stop() == 0
        assert not psutil.wait_procs(family, timeout=10)[1] or all(map(is_dead, family))


def is_dead(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def listeners(server):
    children = psutil.Process(server.process.pid).children()
    return [c for c in children if any(s.status == "LISTEN" for s in c.net_connections())]


def version(client):
    return client.infer_topics("news", ["hockey"])[0].version


def test_one_client_reaches_both_processes_and_their_metrics_add_up(pair):
    def reached(client):
        return {pooled.process for pooled in client._connection._pool.channels}

    async def asynchronously():
        async with AsyncTopicClient(pair.address) as client:
            for _ in range(20):
                await client.infer_topics("plain", ["hockey"])
            return reached(client)

    with TopicClient(pair.address) as client:
        assert len(list(client.stream_topics("plain", ["hockey"] * 40, batch_size=1))) == 40
        assert reached(client) == asyncio.run(asynchronously()) == {"1", "2"}
    assert pair.metric("topicserve_documents_total", model="plain") == 60
    assert pair.metric("topicserve_processes") == 2
    assert pair.metric("topicserve_live_version", model="plain") == 1


def test_after_a_promotion_no_process_answers_with_the_old_version(pair):
    republish(Store(pair.store), "news", "news")
    with TopicClient(pair.address) as client:
        assert {version(client) for _ in range(20)} == {1}
        for _ in range(3):
            client.promote("news", 2)
            assert {version(client) for _ in range(4)} == {2}
            client.rollback("news")
            assert {version(client) for _ in range(4)} == {1}


@pytest.mark.parametrize("processes", [1, 2])
def test_a_port_that_processes_share_is_still_taken(pair, processes):
    port = pair.address.rpartition(":")[2]
    flags = ["--port", port, "--metrics-port", 0, "--processes", processes]
    result = topicserve("serve", "--store", pair.store, *flags)
    assert result.returncode == 1
    assert f"Cannot listen on {pair.address}" in result.stderr


def test_a_dead_process_is_replaced_and_no_call_fails(pair):
    with TopicClient(pair.address) as client:
        answered = sum(version(client) for _ in range(20))
        counted = pair.metric("topicserve_documents_total", model="news")
        victim = listeners(pair)[0]
        victim.kill()
        wait_until(lambda: version(client) and pair.metric("topicserve_process_restarts_total"))
        wait_until(lambda: version(client) and len(listeners(pair)) == 2)
    assert victim not in listeners(pair)
    assert pair.metric("topicserve_documents_total", model="news") > counted >= answered
    assert pair.metric("topicserve_processes") == 2


def test_processes_that_cannot_start_stop_the_server(tmp_path):
    flags = ["--port", 0, "--metrics-port", 0, "--processes", 2]
    result = topicserve("serve", "--store", tmp_path / "missing", *flags)
    assert result.returncode == 1
    assert "missing" in result.stderr


def test_sigterm_reports_not_serving_and_finishes_what_has_begun(store):
    request = InferTopicsRequest(model="news", documents=[{"text": "hockey " * 300}] * 5_000)
    with (
        Server(store.objects.root) as server,
        grpc.insecure_channel(server.address) as channel,
        ThreadPoolExecutor() as threads,
    ):
        health = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(health).status == health_pb2.HealthCheckResponse.SERVING
        reply = threads.submit(TopicServiceStub(channel).InferTopics, request)
        wait_until(lambda: server.metric("topicserve_documents_total"))
        server.process.terminate()
        assert next(health).status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert len(reply.result().results) == 5_000
        assert server.process.wait(60) == 0
