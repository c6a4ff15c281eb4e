"""What probes and Prometheus are told when things go wrong."""

import os
import random
import shutil
import threading
import urllib.error
import urllib.request

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support import Server, republish, topicserve, wait_until
from topicserve.v1 import topics_pb2 as pb

SERVICE = "topicserve.v1.TopicService"
TIMEOUT = 2.001  # gRPC rounds it up to 2.01.


def outcomes(server, method):
    return {
        code: server.metric("grpc_server_handled_total", grpc_method=method, grpc_code=code)
        for code in ("OK", "Canceled", "DeadlineExceeded")
    }


def counted(server, method, before, calls):
    wait_until(lambda: sum(outcomes(server, method).values()) == sum(before.values()) + calls)
    return {
        code: n - before[code] for code, n in outcomes(server, method).items() if n > before[code]
    }


def test_streams_that_time_out_are_counted_so(server, stub):
    done = threading.Event()

    def requests():
        yield pb.StreamInferTopicsRequest(request={"model": "news", "documents": [{"text": "a"}]})
        done.wait(60)

    before = outcomes(server, "StreamInferTopics")
    streams = [stub.StreamInferTopics(requests(), timeout=TIMEOUT) for _ in range(5)]
    assert counted(server, "StreamInferTopics", before, len(streams)) == {"DeadlineExceeded": 5}
    done.set()


@pytest.mark.parametrize("timeout, code", [(TIMEOUT, "DeadlineExceeded"), (600, "Canceled")])
def test_a_timeout_is_told_from_a_cancellation(server, stub, timeout, code):
    marks = random.Random(0)  # Several times the timeout's worth of work.
    documents = [{"text": "".join(marks.choices("!?;)", k=800))} for _ in range(10_000)]
    before, answered = outcomes(server, "InferTopics"), server.metric("topicserve_documents_total")
    request = pb.InferTopicsRequest(model="news", documents=documents)
    call = stub.InferTopics.future(request, timeout=timeout)
    if code == "Canceled":
        wait_until(lambda: server.metric("topicserve_documents_total") > answered)
        call.cancel()
    assert counted(server, "InferTopics", before, 1) == {code: 1}


@pytest.mark.parametrize("path", ["/", "/healthz", "/favicon.ico", "/metrics/more"])
def test_the_metrics_port_has_no_other_path(server, path):
    with pytest.raises(urllib.error.HTTPError, match="404"):
        urllib.request.urlopen(server.metrics_url.removesuffix("/metrics") + path, timeout=10)


def test_health_follows_each_model(store):
    def damage(manifest):
        (root / manifest.bundle.folder / "encoder.onnx").write_bytes(b"cut short")
        return manifest

    def down():
        names = ("", SERVICE, "liveness", "models", "models/news", "models/plain")
        replies = {name: check(health_pb2.HealthCheckRequest(service=name)) for name in names}
        return {name for name, reply in replies.items() if reply.status != reply.SERVING}

    def command(*flags):
        port = server.address.split(":")[1]
        result = topicserve("health", *flags, env=os.environ | {"TOPICSERVE_PORT": port})
        return result.returncode, result.stdout + result.stderr

    root = store.objects.root
    republish(store, "news", "news")
    damage(store.manifest("news@1"))
    with Server(root) as server, grpc.insecure_channel(server.address) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        assert down() == {"models", "models/news"}
        assert server.metric("topicserve_model_down", model="news") == 1
        assert server.metric("topicserve_model_down", model="plain") == 0
        status, output = command()
        assert status == 0 and "does not load" in output
        assert command("--service", "models")[0] == 1
        assert "has no health name 'models/nwes'" in command("--service", "models/nwes")[1]

        shutil.rmtree(root / "models/plain")
        wait_until(lambda: down() == {"", SERVICE, "models", "models/news", "models/plain"})
        assert command() == (1, f"Error: {server.address} is not serving.\n")

        store.promote(store.manifest("news@2"))
        wait_until(lambda: down() == {"models/plain"})
        wait_until(lambda: server.metric("topicserve_model_down") == 0)

        store.release(damage(republish(store, "news", "news", release=False)), promote=True)
        wait_until(lambda: down() == {"models", "models/plain"})  # Version 2 answers for news.
