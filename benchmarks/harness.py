"""What the speed benchmarks share: the corpora, timed commands, and Markdown tables."""

import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from tests.support import DATA

# onnxruntime's wheels report to their maker unless this is set. Child processes inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
CORES = sorted(os.sched_getaffinity(0))


class Failed(Exception):
    """One measurement could not be taken."""


def corpus_file(name: str, split: str) -> Path:
    if not (path := DATA / f"{name}.{split}.jsonl.gz").exists():
        raise SystemExit(f"There is no {path}. Set TOPICSERVE_DATA to the corpora's folder.")
    return path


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


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]
    print(f"### {title}\n", *lines, "", sep="\n", flush=True)
