"""topicserve beside its peers, under each shape of load."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import note, table
from benchmarks.serving import load, peers
from benchmarks.serving.load import Calls, Figures
from benchmarks.serving.rivals import dense_model
from benchmarks.serving.servers import Peer, Server, running
from benchmarks.serving.workload import Corpus


class Shape(NamedTuple):
    name: str
    callers: int | None  # None for a fixed arrival rate.
    batch_size: int
    share: float  # Of the texts. The faster shapes get more, so that none is over in a blink.


SHAPES = (
    Shape("1 caller, 1 document", 1, 1, 0.1),
    Shape("32 callers, 1 document each", 32, 1, 0.25),
    Shape("4 callers, 64 documents each", 4, 64, 0.6),
    Shape("{rate:g} calls a second, 1 document each", None, 1, 0.05),
)
_COLUMNS = {
    "calls": ",.0f",
    "documents/s": ",.0f",
    "p50 ms": ".2f",
    "p99 ms": ".2f",
    "CPU µs/document": ",.0f",
    "MiB": ",.0f",
    "generator busy": ".0%",
}


def report(corpus: Corpus, others: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if set(others) - {"empty"}:
            dense_model.write(Path(folder), corpus.training_texts)
        ours = peers.topicserve(corpus.store, corpus.name)
        servers = [ours, *(peers.OTHERS[name](Path(folder)) for name in others)]
        medians = {ours.name: _medians(ours, corpus, corpus.effort.rounds)}
        medians |= {p.name: _medians(p, corpus, corpus.effort.peer_rounds) for p in servers[1:]}

    ratios = []
    for shape in SHAPES:
        name = shape.name.format(rate=corpus.effort.arrival_rate)
        figures = {server: by_shape[shape] for server, by_shape in medians.items()}
        rows = ([server, *map(format, row, _COLUMNS.values())] for server, row in figures.items())
        table(f"{corpus.name}: {name}", ["server", *_COLUMNS], rows)
        if rivals := [figures[peer.name] for peer in servers if peer.rival]:
            own = figures[ours.name]
            rate = own.documents_per_second / max(each.documents_per_second for each in rivals)
            p50 = min(each.p50_ms for each in rivals) / own.p50_ms
            p99 = min(each.p99_ms for each in rivals) / own.p99_ms
            ratios.append(
                [name, f"{rate:.1f}" if shape.callers else "", f"{p50:.1f}", f"{p99:.1f}"]
            )
    if ratios:
        title = f"{corpus.name}: times better than the best peer in each column"
        table(title, ["load", "throughput", "p50", "p99"], ratios)


def _medians(peer: Peer, corpus: Corpus, rounds: int) -> dict[Shape, Figures]:
    measured = []
    for seed in range(rounds):
        note(f"{corpus.name}: {peer.name}, round {seed + 1}")
        with running(peer) as server:
            measured.append(load.drive(_round(server, corpus, seed)))
    return dict(zip(SHAPES, map(Figures._make, np.median(measured, axis=0)), strict=True))


async def _round(server: Server, corpus: Corpus, seed: int) -> list[Figures]:
    peer, effort, texts = server.peer, corpus.effort, corpus.unseen(seed)
    figures, start = [], 0
    async with load.warmed_up(server, corpus.warm_up()) as channel:
        for shape in SHAPES:
            end = start + int(len(texts) * shape.share)
            wire = (peer.crowd_wire or peer.wire) if shape.callers == 32 else peer.wire
            calls = Calls(channel, wire, texts[start:end], shape.batch_size)
            if shape.callers:
                send = partial(calls.closed_loop, shape.callers, effort.seconds)
            else:
                send = partial(calls.open_loop, effort.arrival_rate, effort.seconds)
            figures.append(await load.measure(server, calls, send))
            start = end
    return figures
