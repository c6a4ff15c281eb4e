"""Versions change under load."""

from dataclasses import replace
from functools import partial

import grpc
import pytest

from tests.support import Server, republish
from tests.traffic import Traffic
from topicserve.v1.topics_pb2 import InferTopicsRequest
from topicserve.v1.topics_pb2_grpc import TopicServiceStub
from topicserve_client import TopicClient
from topicserve_core.engine import Engine

pytestmark = pytest.mark.faults

ROUNDS = 50
# More than a server keeps loaded, so that each promotion loads one and drops another.
OTHER_VERSIONS = range(2, 10)


@pytest.fixture
def unlike_versions(store, sample):
    """Every later version of `news` has labels in capitals, and other weights than the first."""
    from topicserve_trainer.config.settings import TrainSettings
    from topicserve_trainer.train import train

    shouted = [replace(d, labels=tuple(map(str.upper, d.labels))) for d in sample[:300]]
    train(shouted, "shouted", store, TrainSettings(random_seed=1), device="cpu")
    for _ in OTHER_VERSIONS:
        republish(store, "shouted", "news")
    return store


def test_no_call_fails_and_no_reply_mixes_versions(unlike_versions, sample):
    store, texts = unlike_versions, [document.text for document in sample] * 2
    first, other = (Engine.open(store, f"news@{n}").infer(texts) for n in (1, 2))
    assert sum(a.label == b.label for a, b in zip(first, other, strict=True)) == 0

    def check(version, results, count):
        assert len(results) == count
        for result, expected in zip(results, first if version == 1 else other, strict=False):
            assert result.label == expected.label
            assert abs(result.confidence - expected.confidence) < 1e-5
        return version

    def by_sdk(count):
        results = client.infer_topics("news", texts[:count])
        [version] = {result.version for result in results}
        return check(version, results, count)

    def in_one_call():  # It takes several batches, and the stub does not retry.
        reply = stub.InferTopics(request, timeout=60)
        return check(reply.version, reply.results, len(texts))

    def authors():
        profile = client.author_interests("news", "Ada Quillfeather")
        assert {label.name.isupper() for label in profile.labels} == {profile.version > 1}
        return profile.version

    request = InferTopicsRequest(model="news", documents=[{"text": text} for text in texts])
    sdk_calls = [partial(by_sdk, count) for count in (1, 1, 16, len(texts))]
    with (
        Server(store.objects.root, "--processes", "2") as server,
        TopicClient(server.address) as client,
        grpc.insecure_channel(server.address) as channel,
    ):
        stub = TopicServiceStub(channel)
        with Traffic(*sdk_calls, in_one_call, authors) as traffic:
            for round in range(ROUNDS):
                version = OTHER_VERSIONS[round % len(OTHER_VERSIONS)]
                client.promote("news", version)
                assert by_sdk(1) == version
                traffic.goes_on(1)
                client.rollback("news")
                assert by_sdk(1) == 1
        handled = server.metric("grpc_server_handled_total")
        assert handled == server.metric("grpc_server_handled_total", grpc_code="OK")
    assert set(traffic.outcomes) == {1, *OTHER_VERSIONS}
    print(f"{traffic.outcomes.total():,} calls")
