"""FineTune through the SDK: how soon it answers, what corrections gain, and what callers notice."""

import argparse
import asyncio
import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.corex import AnchoredCorex
from benchmarks.harness import CORES, are_correct, note, read, run_train, table
from benchmarks.serving import load, peers
from benchmarks.serving.servers import LOAD_CORE, SERVER_CORE, Server, running
from topicserve_client import AsyncTopicClient, JobResult, TopicClient
from topicserve_core.corpus import Document
from topicserve_core.store.store import Store

# Each run swaps 3 of the 12 keywords of agnews: a fifth, rounded up.
SWAPS = (
    {
        "World": ("war", "minister"),
        "Sports": ("athlete", "hockey"),
        "Business": ("market", "profit"),
    },
    {
        "Sports": ("basketball", "coach"),
        "Business": ("stock", "oil"),
        "Sci/Tech": ("telescope", "web"),
    },
    {
        "World": ("military", "troops"),
        "Business": ("industry", "bank"),
        "Sci/Tech": ("computer", "internet"),
    },
)
CORRECTIONS = 200
ROUNDS = 5
_LONGEST_JOB_SECONDS = 120


@contextmanager
def serving(store: Path, corpus: str, cores: Sequence[int] = CORES) -> Iterator[Server]:
    """A default server, with its worker, whose model was trained from the corpus's seeds alone."""
    models = Store(store, create=True)
    if not models.aliases(corpus).live:
        run_train(corpus, corpus, store, seeds=True)
    models.promote(models.manifest(f"{corpus}@1"))
    with running(peers.topicserve(store, corpus, worker=True), cores) as server:
        server.wait_until_idle()
        yield server


def are_right(client: TopicClient, model: str, documents: Sequence[Document]) -> list[bool]:
    return are_correct(client.infer_topics(model, [d.text for d in documents]), documents)


def accuracy(client: TopicClient, model: str, documents: Sequence[Document]) -> float:
    return statistics.fmean(are_right(client, model, documents))


def timed(client: TopicClient, model: str, **edits: Any) -> tuple[float, JobResult]:
    """The seconds from the RPC to the new version's first answer."""
    start = time.perf_counter()
    result = client.fine_tune(model, **edits).wait(10 * _LONGEST_JOB_SECONDS)
    name = model.partition("@")[0]
    [answer] = client.infer_topics(name if result.live else f"{name}@candidate", ["news"])
    assert answer.version == result.version
    return time.perf_counter() - start, result


def swapping(swaps: dict[str, tuple[str, str]]) -> dict[str, Any]:
    return {
        "remove_keywords": {topic: [old] for topic, (old, _) in swaps.items()},
        "add_keywords": {topic: [new] for topic, (_, new) in swaps.items()},
    }


def speed(store: Path) -> None:
    texts, test = [d.text for d in read("agnews", "train")], read("agnews", "test")
    rows = []
    with serving(store, "agnews") as server, TopicClient(server.target) as client:
        before = accuracy(client, "agnews", test)
        for swaps in SWAPS:
            changed = ", ".join(f"{old} → {new}" for old, new in swaps.values())
            note(changed)
            seconds, result = timed(client, "agnews@1", **swapping(swaps))
            topics = Store(store).manifest(f"agnews@{result.version}").topics
            refit = AnchoredCorex(texts, [topic for topic in topics if topic.keywords]).fit_seconds
            after = accuracy(client, f"agnews@{result.version}", test)
            times = (f"{figure:.2f}" for figure in (seconds, refit, seconds / refit))
            rows.append(
                [changed, *times, f"{before:.3f} → {after:.3f}", result.reason or "went live"]
            )
    header = ["keywords", "FineTune s", "CorEx s", "ratio", "test accuracy", "outcome"]
    table("agnews: from the RPC to the new version answering (target: ratio ≤ 0.5)", header, rows)


def corrections(store: Path) -> None:
    """Accuracy is the live version's, so a round that the gate refuses gains nothing."""
    rows = []
    for corpus in ("20ng", "dblp"):
        train, test = read(corpus, "train"), read(corpus, "test")
        random.Random(0).shuffle(train)
        with serving(store, corpus) as server, TopicClient(server.target) as client:
            for drawn in ("the model's mistakes", "at random"):
                note(f"{corpus}: {drawn}")
                client.promote(corpus, 1)
                unseen, scores, times = iter(train), [accuracy(client, corpus, test)], []
                for _ in range(ROUNDS):
                    source = unseen if drawn == "at random" else _mistakes(client, corpus, unseen)
                    given = [
                        {"text": d.text, "labels": d.labels} for d in islice(source, CORRECTIONS)
                    ]
                    times.append(timed(client, corpus, documents=given)[0])
                    scores.append(accuracy(client, corpus, test))
                cells = [*(f"{score:.3f}" for score in scores), f"{statistics.median(times):.1f}"]
                rows.append([corpus, drawn, *cells])
    rounds = [f"round {number + 1}" for number in range(ROUNDS)]
    header = ["corpus", "documents", "seeds only", *rounds, "seconds a round"]
    table(f"Test accuracy after each {CORRECTIONS} labelled training documents", header, rows)


def _mistakes(client: TopicClient, model: str, documents: Iterator[Document]) -> Iterator[Document]:
    while batch := list(islice(documents, 64)):
        pairs = zip(batch, are_right(client, model, batch), strict=True)
        yield from (document for document, is_right in pairs if not is_right)


def latency(store: Path) -> None:
    """The server and its worker share one core, and the load comes from another."""
    with serving(store, "agnews", [SERVER_CORE]) as server:
        os.sched_setaffinity(0, [LOAD_CORE])
        try:
            rate, samples = load.drive(_latencies(server))
        finally:
            os.sched_setaffinity(0, CORES)
    usual = np.percentile(samples["no job"], 99)
    rows = []
    for name, seconds in samples.items():
        p50, p99, most = np.percentile(seconds, [50, 99, 100])
        figures = (f"{figure:.2f}" for figure in (p50 * 1e3, p99 * 1e3, most * 1e3, p99 / usual))
        rows.append([name, f"{len(seconds):,}", *figures])
    header = ["during", "calls", "p50 ms", "p99 ms", "longest ms", "p99 ratio"]
    table(f"agnews at half load, {rate:,.0f} calls a second (target: ratio ≤ 2)", header, rows)


async def _latencies(server: Server) -> tuple[float, dict[str, list[float]]]:
    texts = [document.text for document in read("agnews", "test")]
    async with load.warmed_up(server, texts) as channel, AsyncTopicClient(server.target) as client:

        def calls(count: float) -> load.Calls:
            return load.Calls(channel, server.peer.wire, [*islice(cycle(texts), int(count))], 1)

        crowd = calls(len(texts))
        full = await load.measure(server, crowd, lambda: crowd.closed_loop(32))
        rate = full.documents_per_second / 2
        quiet, training, whole = [], [], []
        for swaps in SWAPS:
            note(f"{rate:,.0f} calls a second, without a job and with one")
            await (alone := calls(rate * 4)).open_loop(rate, 4)
            quiet += alone.latencies

            beside = calls(rate * _LONGEST_JOB_SECONDS)
            prepared = len(beside)
            sending = asyncio.create_task(beside.open_loop(rate, _LONGEST_JOB_SECONDS))
            job, answered = await client.fine_tune("agnews@1", **swapping(swaps)), 0
            async for status in job.watch():
                answered = answered if status.done else len(beside.latencies)
            await job.wait()
            sending.cancel()
            async with asyncio.timeout(_LONGEST_JOB_SECONDS):  # For the calls under way.
                await asyncio.sleep(0)
                while len(beside.latencies) + len(beside) < prepared:
                    await asyncio.sleep(0.01)
            beside.check()
            training += beside.latencies[:answered]
            whole += beside.latencies
    return rate, {"no job": quiet, "a job": training, "a job, and the switch to its version": whole}


PARTS = {"speed": speed, "corrections": corrections, "latency": latency}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.finetune", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="what to measure")
    parser.add_argument("--store", type=Path, help="keeps the trained models for the next run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in options.parts:
            PARTS[part]((options.store or Path(folder)).resolve())


if __name__ == "__main__":
    main()
