"""Latency with one caller, beside an empty gRPC call. Requests are encoded beforehand."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle

import grpc
import numpy as np
from google.protobuf.message import Message

from benchmarks.harness import table
from benchmarks.serving.servers import Server
from topicserve.v1 import topics_pb2
from topicserve_client import TopicClient
from topicserve_trainer.evaluation.author_ranking import MIN_DOCUMENTS

CALLS = 500
_TURN = 50

Load = tuple[Server, str, list[Message]]


def report(server: Server, empty: Server, model: str, texts: list[str], calls: int) -> None:
    with TopicClient(server.target) as client:
        listed = client.list_authors(model, min_documents=MIN_DOCUMENTS)
        names = random.Random(0).choices([author.name for author in listed], k=calls)
        authors = client.get_model(model).author_count
    similar, infer = topics_pb2.SimilarAuthorsRequest, topics_pb2.InferTopicsRequest
    by_text = [similar(model=model, texts={"texts": [text]}) for text in texts[:calls]]
    by_author = [similar(model=model, author=name) for name in names]
    interests = [topics_pb2.AuthorInterestsRequest(model=model, authors=[name]) for name in names]
    # No text is sent twice, since the server would have its words cached.
    documents = [infer(model=model, documents=[{"text": text}]) for text in texts[calls:]]
    loads: dict[str, Load] = {
        "empty call": (empty, "InferTopics", [infer()]),
        "AuthorInterests": (server, "AuthorInterests", interests),
        "SimilarAuthors by author": (server, "SimilarAuthors", by_author),
        "SimilarAuthors by text": (server, "SimilarAuthors", by_text),
        "InferTopics": (server, "InferTopics", documents[:calls]),
    }
    latencies = _latencies(loads, calls)
    large = similar(model=model, texts={"texts": texts[-1000:]}, top_k=1000)
    crowds = {"SimilarAuthors": by_author, "SimilarAuthors of 1,000 texts and matches": [large]}
    for turn, (name, requests) in enumerate(crowds.items(), 1):
        with _calling(server, "SimilarAuthors", requests):
            beside = server, "InferTopics", documents[turn * calls :]
            latencies |= _latencies({f"InferTopics, beside nonstop {name}": beside}, calls)

    rows = []
    for name, seconds in latencies.items():
        p50, p99 = np.percentile(seconds, [50, 99])
        ratio = p50 / np.median(latencies["empty call"])
        rows.append([name, f"{p50 * 1e3:.2f}", f"{p99 * 1e3:.2f}", f"{ratio:.1f}"])
    memory = max(process.memory_info().rss for process in server.family()) / 2**20
    title = f"{authors:,} authors, served in {memory:,.0f} MiB of resident memory"
    table(title, ["call", "p50 ms", "p99 ms", "times the empty call"], rows)


def _latencies(loads: dict[str, Load], calls: int) -> dict[str, list[float]]:
    """The loads take turns, so that a slow spell of the machine falls on all of them."""
    timers = {name: _timed_calls(*load) for name, load in loads.items()}
    latencies: dict[str, list[float]] = {name: [] for name in loads}
    for _ in range(calls // _TURN):
        for name, timer in timers.items():
            latencies[name] += [next(timer) for _ in range(_TURN)]
    return latencies


def _timed_calls(server: Server, method: str, requests: list[Message]) -> Iterator[float]:
    with grpc.insecure_channel(server.target) as channel:
        call = channel.unary_unary(f"/topicserve.v1.TopicService/{method}")
        for request in cycle([request.SerializeToString() for request in requests]):
            start = time.perf_counter()
            call(request, timeout=60)
            yield time.perf_counter() - start


@contextmanager
def _calling(server: Server, method: str, requests: list[Message]) -> Iterator[None]:
    """Keep one more caller busy."""
    done = threading.Event()

    def call() -> None:
        for _ in _timed_calls(server, method, requests):
            if done.is_set():
                return

    thread = threading.Thread(target=call)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
