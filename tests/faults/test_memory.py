"""Words that the server has never seen must not pile up in it."""

import itertools
import string

import grpc
import psutil
import pytest

from tests.support import Server
from topicserve.v1.topics_pb2 import InferTopicsRequest
from topicserve.v1.topics_pb2_grpc import TopicServiceStub

pytestmark = [pytest.mark.faults, pytest.mark.timeout(900)]

PER_CALL = 1_000
# Enough to fill the cache of chunks, whose size then rises and falls.
WARM_UP = 100_000
DOCUMENTS = 1_000_000


def test_memory_is_flat_over_a_million_documents_of_new_words(store):
    words = map("".join, itertools.product(string.ascii_lowercase, repeat=8))

    def peak_mib(documents):
        peak = 0
        for _ in range(documents // PER_CALL):
            # Only the word with punctuation goes through spaCy. The known one makes the model run.
            texts = (f"{next(words)} hockey {next(words)}'s {next(words)}" for _ in range(PER_CALL))
            request = InferTopicsRequest(model="news", documents=[{"text": t} for t in texts])
            assert stub.InferTopics(request, timeout=60).results[-1].label == "Sports"
            peak = max(peak, process.memory_info().rss / 2**20)
        return peak

    with Server(store.objects.root) as server, grpc.insecure_channel(server.address) as channel:
        stub, process = TopicServiceStub(channel), psutil.Process(server.process.pid)
        warm, later = peak_mib(WARM_UP), peak_mib(DOCUMENTS)
    print(f"{warm:.1f} MiB after warm-up, then at most {later:.1f}")
    assert later < 1.1 * warm
