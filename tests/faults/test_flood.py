"""More tiny calls at once than gRPC will hold for a server that has not read them."""

import signal

import grpc
import pytest

from tests.support import Server
from topicserve.v1.models_pb2 import ListTopicsRequest
from topicserve.v1.topics_pb2 import InferTopicsRequest
from topicserve.v1.topics_pb2_grpc import TopicServiceStub

pytestmark = pytest.mark.faults


def test_a_flood_of_one_rpc_spares_health_checks_and_the_others(store):
    request = InferTopicsRequest(model="news", documents=[{"text": "hockey"}])
    with Server(store.objects.root) as server, grpc.insecure_channel(server.address) as channel:
        stub, check = TopicServiceStub(channel), channel.unary_unary("/grpc.health.v1.Health/Check")
        check(b"")
        server.process.send_signal(signal.SIGSTOP)
        flood = [stub.InferTopics.future(request) for _ in range(4_000)]
        others = [stub.ListTopics.future(ListTopicsRequest(model="news")) for _ in range(20)]
        others += [check.future(b"") for _ in range(20)]
        server.process.send_signal(signal.SIGCONT)
        assert {call.code().name for call in others} == {"OK"}
        assert {call.code().name for call in flood} <= {"OK", "CANCELLED"}  # The SDK retries it.
