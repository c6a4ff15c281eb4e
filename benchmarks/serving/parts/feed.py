"""Tagging many documents through the SDK and the command line, beside the bare engine."""

import gc
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.harness import note, run, table
from benchmarks.serving import load, peers
from benchmarks.serving.servers import SERVER_CORE, running
from benchmarks.serving.workload import Corpus
from tests.support import COMMAND, write_corpus
from topicserve_client import AsyncTopicClient, TopicClient
from topicserve_core.engine import Engine, Options
from topicserve_core.store.store import Store

# As little as opens the connection, since `topicserve infer` cannot be warmed up at all.
_WARM_UP = ["warm up"]


def report(corpus: Corpus) -> None:
    ways = {
        "the engine, in process": _engine,
        "`TopicClient.stream_topics`": partial(_served, asynchronous=False),
        "`AsyncTopicClient.stream_topics`": partial(_served, asynchronous=True),
    }
    rounds = []
    for seed in range(corpus.effort.rounds):
        note(f"{corpus.name}: a feed, round {seed + 1}")
        texts = corpus.unseen(seed)
        whole, start_up = _command(corpus, texts), _command(corpus, _WARM_UP)
        rounds.append([*(way(corpus, texts) for way in ways.values()), whole - start_up, whole])
    names = [*ways, "`topicserve infer`, less its start-up", "`topicserve infer`, whole command"]
    seconds = [median(column) for column in zip(*rounds, strict=True)]
    rows = (
        [name, f"{taken:.2f}", f"{len(texts) / taken:,.0f}", f"{seconds[0] / taken:.0%}"]
        for name, taken in zip(names, seconds, strict=True)
    )
    header = ["through", "seconds", "documents/s", "of the engine's rate"]
    table(f"{corpus.name}: a feed of {len(texts):,} documents", header, rows)


def _engine(corpus: Corpus, texts: list[str]) -> float:
    engine = Engine.open(Store(corpus.store), corpus.name)
    engine.infer(_WARM_UP)
    gc.freeze()
    start = time.perf_counter()
    for _, scores in engine.score_batches(texts):
        engine.results(scores, Options())
    return time.perf_counter() - start


def _served(corpus: Corpus, texts: list[str], *, asynchronous: bool) -> float:
    with running(peers.topicserve(corpus.store, corpus.name)) as server:
        if asynchronous:
            return load.drive(_stream_asynchronously(server.target, corpus.name, texts))
        with TopicClient(server.target) as client:
            client.infer_topics(corpus.name, _WARM_UP)
            start = time.perf_counter()
            for _ in client.stream_topics(corpus.name, texts):
                pass
            return time.perf_counter() - start


async def _stream_asynchronously(target: str, model: str, texts: list[str]) -> float:
    async with AsyncTopicClient(target) as client:
        await client.infer_topics(model, _WARM_UP)
        start = time.perf_counter()
        async for _ in client.stream_topics(model, texts):
            pass
        return time.perf_counter() - start


def _command(corpus: Corpus, texts: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        file = write_corpus(Path(folder, "feed.jsonl"), ({"text": text} for text in texts))
        options = ["--store", corpus.store, "--output", Path(folder, "out.jsonl")]
        return run(COMMAND, "infer", corpus.name, file, *options, cores=[SERVER_CORE])
