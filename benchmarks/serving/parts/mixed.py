"""Whether a small call is stuck behind a large one, and whether the served answers are right."""

import asyncio
from collections.abc import Sequence

import numpy as np

from benchmarks.harness import are_correct, note, table
from benchmarks.serving import load, peers
from benchmarks.serving.load import Calls
from benchmarks.serving.servers import Server, running
from benchmarks.serving.workload import Corpus
from topicserve_client import TopicClient

_LARGE = 1_000


def report(corpora: Sequence[Corpus]) -> None:
    latencies, accuracies = [], []
    for corpus in corpora:
        note(f"{corpus.name}: small calls beside large ones")
        with running(peers.topicserve(corpus.store, corpus.name)) as server:
            latencies.append([corpus.name, *load.drive(_latencies(server, corpus))])
            accuracies.append([corpus.name, *_accuracy(server, corpus)])
    header = ["idle p50 ms", "calls", "p50 ms", "p99 ms", "p99 / idle p50", "batch p50 ms"]
    title = f"One document, with a batch of {_LARGE:,} always in flight"
    table(title, ["corpus", *header], latencies)
    header = ["corpus", "documents", "accuracy", "given no label"]
    table("The test files, through the server", header, accuracies)


async def _latencies(server: Server, corpus: Corpus) -> list[str]:
    texts, wire = corpus.unseen(0), server.peer.wire
    first, second = len(texts) // 20, len(texts) // 3
    async with load.warmed_up(server, corpus.warm_up()) as channel:
        idle = Calls(channel, wire, texts[:first], 1)
        small = Calls(channel, wire, texts[first:second], 1)
        large = Calls(channel, wire, texts[second:], _LARGE)
        await idle.closed_loop(1)
        background = asyncio.create_task(large.closed_loop(1))
        await asyncio.sleep(0)
        while small and not background.done():
            await small.one()
        await background
    for calls in (idle, small, large):
        calls.check()
    usual, worst = idle.percentile_ms(50), small.percentile_ms(99)
    return [
        f"{usual:.2f}",
        f"{len(small.latencies):,}",
        f"{small.percentile_ms(50):.2f}",
        f"{worst:.2f}",
        f"{worst / usual:.1f}",
        f"{large.percentile_ms(50):,.0f}",
    ]


def _accuracy(server: Server, corpus: Corpus) -> list[str]:
    documents = corpus.test[: corpus.effort.max_texts]
    with TopicClient(server.target) as client:
        results = client.infer_topics(corpus.name, [d.text for d in documents], top_k=1)
    right = are_correct(results, documents)
    unlabelled = [result.label is None for result in results]
    return [f"{len(results):,}", f"{np.mean(right):.4f}", f"{np.mean(unlabelled):.2%}"]
