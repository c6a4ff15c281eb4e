"""More tiny calls at once than gRPC will hold for a server that has not read them."""

import asyncio
import signal
from contextlib import ExitStack

import grpc
import pytest

from tests.support import Server
from topicserve.v1.models_pb2 import ListTopicsRequest
from topicserve.v1.topics_pb2 import InferTopicsRequest
from topicserve.v1.topics_pb2_grpc import TopicServiceStub
from topicserve_client import AsyncTopicClient

pytestmark = pytest.mark.faults


def test_a_flood_of_one_rpc_spares_health_checks_and_the_others(store):
    request = InferTopicsRequest(model="news", documents=[{"text": "hockey"}])
    with Server(store.objects.root) as server, ExitStack() as opened:
        own = [("grpc.use_local_subchannel_pool", 1)]
        channels = [grpc.insecure_channel(server.address, own) for _ in range(6)]
        for channel in map(opened.enter_context, channels):
            check = channel.unary_unary("/grpc.health.v1.Health/Check")
            check(b"")
        *flooders, stub = map(TopicServiceStub, channels)
        server.process.send_signal(signal.SIGSTOP)
        flood = [each.InferTopics.future(request) for each in flooders for _ in range(800)]
        others = [stub.ListTopics.future(ListTopicsRequest(model="news")) for _ in range(20)]
        others += [check.future(b"") for _ in range(20)]
        server.process.send_signal(signal.SIGCONT)
        assert {call.code().name for call in others} == {"OK"}
        assert {call.code().name for call in flood} <= {"OK", "CANCELLED"}  # The SDK retries it.


def test_one_clients_burst_waits_its_turn(store):
    async def burst(address):
        async with AsyncTopicClient(address, timeout=120) as client:
            calls = (client.infer_topics("news", ["hockey"]) for _ in range(8_000))
            return [result.label for [result] in await asyncio.gather(*calls)]

    with Server(store.objects.root) as server:
        assert asyncio.run(burst(server.address)) == ["Sports"] * 8_000
