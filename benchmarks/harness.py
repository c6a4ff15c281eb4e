"""What the speed benchmarks share: the corpora, timed commands, and Markdown tables."""

import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tests.support import COMMAND, DATA
from topicserve_core.corpus import Document, read_corpus

# onnxruntime's wheels report to their maker unless this is set. Child processes inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
CORES = sorted(os.sched_getaffinity(0))


class Failed(Exception):
    """One measurement could not be taken."""


def corpus_file(*name: str) -> Path:
    """Such as ("20ng", "train") or ("wikipedia")."""
    if not (path := DATA / f"{'.'.join(name)}.jsonl.gz").exists():
        raise SystemExit(f"There is no {path}. Set TOPICSERVE_DATA to the corpora's folder.")
    return path


def read(*name: str) -> list[Document]:
    return list(read_corpus(corpus_file(*name)))


def run_train(corpus: str, name: str, store: Path, *flags: object, seeds: bool = False) -> float:
    """The seconds of `topicserve train` on a corpus's labels, or on its seed keywords alone."""
    note(f"Training {name}")
    if seeds:
        flags += ("--seeds", DATA / f"{corpus}.seeds.yaml", "--ignore-labels")
    return run(
        COMMAND, "train", corpus_file(corpus, "train"), "--name", name, "--store", store, *flags
    )


def are_correct(results: Iterable[Any], documents: Iterable[Document]) -> list[bool]:
    """Whether the best label in each of the SDK's results is one of its document's."""
    pairs = zip(results, documents, strict=True)
    return [bool(found.labels) and found.labels[0].name in given.labels for found, given in pairs]


def on_cores(cores: Sequence[int], command: Iterable[object]) -> list[str]:
    """The command confined to these cores, with its libraries' default number of threads."""
    unset = [word for variable in THREAD_VARIABLES for word in ("-u", variable)]
    return ["env", *unset, "taskset", "--cpu-list", ",".join(map(str, cores)), *map(str, command)]


def run(*command: object, cores: Sequence[int] = CORES) -> float:
    """Run a command to its end, and return the seconds that it took."""
    start = time.perf_counter()
    result = subprocess.run(on_cores(cores, command), capture_output=True, text=True)
    if result.returncode:
        raise Failed(f"{' '.join(map(str, command))} failed:\n{result.stderr[-2000:]}")
    return time.perf_counter() - start


def cpu_seconds() -> float:
    """Used so far by this process, and by those that it has started and seen end."""
    return sum(os.times()[:4])


def note(message: str) -> None:
    """Progress goes to standard error, which leaves the output pure Markdown."""
    print(f"{time.strftime('%H:%M:%S')} {message}", file=sys.stderr, flush=True)


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"### {title}\n\n{markdown(header, rows)}\n", flush=True)
