"""Every RPC and command, on a small model and a large one."""

import asyncio
import inspect
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import grpc

from benchmarks.harness import CORES, corpus_file, note, run, table
from benchmarks.serving import peers
from benchmarks.serving.servers import running
from benchmarks.serving.workload import Corpus, batches
from tests.support import COMMAND, SAMPLE
from topicserve.v1 import topics_pb2, topics_pb2_grpc
from topicserve_client import AsyncTopicClient, TopicClient
from topicserve_core.corpus import Document, read_corpus

# A call is repeated until it has been made this often, or has taken this long in all.
_REPEATS, _SECONDS = 20, 0.3


@dataclass(frozen=True)
class Case:
    model: str
    store: Path  # A copy, since fine-tunes and promotions change it.
    file: Path
    documents: list[Document]
    many: int  # How many documents or authors a large request holds.


def report(corpus: Corpus) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        small = Case("sample", folder / "small", SAMPLE, list(read_corpus(SAMPLE)), 10)
        training = run(COMMAND, "train", SAMPLE, "--name", small.model, "--store", small.store)
        file = corpus_file(corpus.name, "test")
        large = Case(corpus.name, folder / "large", file, corpus.test, 1_000)
        for prefix in ("models", "training"):
            shutil.copytree(corpus.store / prefix / large.model, large.store / prefix / large.model)

        calls, commands = [], []
        for case in (small, large):
            note(f"{case.model}: every RPC and command")
            start = time.perf_counter()
            with running(peers.topicserve(case.store, case.model, worker=True), CORES) as server:
                ready = time.perf_counter() - start
                server.wait_until_idle()
                calls += asyncio.run(_both_clients(server.target, case))
            commands.append({"serve, to its first answer": ready} | _commands(case, folder))

    rows = (
        [name, *(f"{column[name] * 1e3:,.1f}" if name in column else "" for column in calls)]
        for name in calls[0] | calls[2]
    )
    header = [f"{case.model}, {kind}" for case in (small, large) for kind in ("sync", "async")]
    title = f"Every RPC, in ms. Many is {small.many} on sample and {large.many:,} on {large.model}"
    table(title, ["call", *header], rows)
    rows = ([f"`{name}`", *(f"{column[name]:.2f}" for column in commands)] for name in commands[0])
    header = [f"{case.model} ({len(case.documents):,} documents)" for case in (small, large)]
    trained = ["`train`", f"{training:.2f}", ""]
    table("Every command, in seconds", ["command", *header], [trained, *rows])


async def _both_clients(target: str, case: Case) -> list[dict[str, float]]:
    # Both draw on one supply, so that the second does not meet the texts of the first.
    documents = cycle(case.documents)
    with TopicClient(target, timeout=120) as client:
        blocking = await _reads(client, case, documents) | await _changes(client, case, documents)
    blocking["StreamInferTopics, many documents (generated stub)"] = _stream(
        target, case, [document.text for document in islice(documents, case.many)]
    )
    async with AsyncTopicClient(target, timeout=120) as other:
        awaited = await _reads(other, case, documents) | await _changes(other, case, documents)
    return [blocking, awaited]


async def _reads(client: Any, case: Case, documents: Iterator[Document]) -> dict[str, float]:
    model = case.model
    topic = (await _finish(client.list_topics(model)))[0].name

    def texts(count: int) -> list[str]:
        return [document.text for document in islice(documents, count)]

    calls: dict[str, Callable[[], Any]] = {
        "InferTopics, 1 document": lambda: client.infer_topics(model, texts(1)),
        "InferTopics, 1 document, explained": lambda: client.infer_topics(
            model, texts(1), explain=True
        ),
        "InferTopics, many documents": lambda: client.infer_topics(model, texts(case.many)),
        "InferTopics, many documents, explained": lambda: client.infer_topics(
            model, texts(case.many), explain=True
        ),
        "ListModels": client.list_models,
        "GetModel": lambda: client.get_model(model),
        "ListVersions": lambda: client.list_versions(model),
        "ListTopics": lambda: client.list_topics(model),
        "GetTopic": lambda: client.get_topic(model, topic),
        "SuggestKeywords": lambda: client.suggest_keywords(model, topic),
    }
    if case.documents[0].authors:
        known = await _finish(client.list_authors(model, min_documents=2))
        authors = [author.name for author in known[: case.many]]
        each = cycle(authors)
        calls |= {
            "AuthorInterests, 1 author": lambda: client.author_interests(model, next(each)),
            "AuthorInterests, many authors": lambda: client.author_interests(model, authors),
            "AuthorInterests, 10 texts": lambda: client.author_interests(model, texts=texts(10)),
            "SimilarAuthors, by author": lambda: client.similar_authors(model, next(each)),
            "SimilarAuthors, by topic": lambda: client.similar_authors(model, topic=topic),
            "SimilarAuthors, by text": lambda: client.similar_authors(model, texts=texts(1)),
            "SimilarAuthors, by text, top 100, no co-authors": lambda: client.similar_authors(
                model, texts=texts(1), top_k=100, exclude_coauthors_of=authors[:5]
            ),
            "ListAuthors, a search": lambda: client.list_authors(model, next(each)),
            "ListAuthors, all": lambda: client.list_authors(model),
        }
    return {name: await _typical(call) for name, call in calls.items()}


async def _changes(client: Any, case: Case, documents: Iterator[Document]) -> dict[str, float]:
    """Each is made once, in an order that leaves the model as it was."""
    seconds = {}

    async def once(name: str, call: Callable[[], Any]) -> Any:
        seconds[name], result = await _timed(call)
        return result

    model = case.model
    given = [{"text": d.text, "labels": d.labels} for d in islice(documents, case.many)]
    job = await once(
        "FineTune, many documents",
        lambda: client.fine_tune(model, documents=given, candidate_only=True),
    )
    await once("WatchJob, until that fine-tune ends", lambda: job.wait(600))
    await once("PromoteVersion", lambda: client.promote(model))
    await once("RollbackModel", lambda: client.rollback(model))
    seconds["GetJob"] = await _typical(lambda: client.get_job(job.id))
    seconds["ListJobs"] = await _typical(client.list_jobs)
    job = await once("FineTune, 1 document", lambda: client.fine_tune(model, documents=given[:1]))
    await once("CancelJob", job.cancel)
    return seconds


def _stream(target: str, case: Case, texts: list[str]) -> float:
    """The SDK streams by unary calls, so only a stub reaches this RPC."""
    requests = (
        topics_pb2.StreamInferTopicsRequest(
            request={"model": case.model, "documents": [{"text": text} for text in batch]}
        )
        for batch in batches(texts, case.many // 10)
    )
    with grpc.insecure_channel(target) as channel:
        grpc.channel_ready_future(channel).result(30)
        start = time.perf_counter()
        list(topics_pb2_grpc.TopicServiceStub(channel).StreamInferTopics(requests))
        return time.perf_counter() - start


def _commands(case: Case, folder: Path) -> dict[str, float]:
    model = case.model
    commands = {
        "infer": [model, case.file, "--output", folder / "out.jsonl"],
        "evaluate": [model, case.file],
        "report": [model, "--output", folder / "report.html"],
        "models list": [],
        "models show": [model],
        "models promote": [f"{model}@2"],
        "models rollback": [model],
        "models prune": [model, "--keep", 1],
    }
    return {
        name: run(COMMAND, *name.split(), *arguments, "--store", case.store)
        for name, arguments in commands.items()
    }


async def _typical(call: Callable[[], Any]) -> float:
    seconds: list[float] = []
    while len(seconds) < _REPEATS and sum(seconds) < _SECONDS:
        seconds.append((await _timed(call))[0])
    return median(seconds)


async def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = await _finish(call())
    return time.perf_counter() - start, result


async def _finish(result: Any) -> Any:
    """The whole result of a method of either client."""
    if isinstance(result, AsyncIterator):
        return [item async for item in result]
    if isinstance(result, Iterator):
        return list(result)
    return await result if inspect.isawaitable(result) else result
