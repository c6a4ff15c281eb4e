"""Time and memory of `train` and `infer` as the corpus grows to a million abstracts.

    python -m benchmarks.scale                        # about 25 minutes, and 30 GB in TMPDIR
    python -m benchmarks.scale --sizes 10000 100000   # about 4 minutes

Each abstract is the start of one arXiv abstract and the end of another from its field. Some of its
words and authors are new, so the vocabulary and the list of authors never stop growing.
"""

import argparse
import gzip
import json
import multiprocessing
import os
import random
import shutil
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.harness import CORES, Failed, corpus_file, note, table
from tests.support import COMMAND

_NEW_WORDS = 4
_LETTERS = str.maketrans("0123456789", "bdfgklmnpt")


def mix(path: Path, size: int) -> None:
    """In another process, since a command's peak memory starts from its parent's."""
    with multiprocessing.Pool(1) as pool:
        pool.apply(_mix, (path, size))


def _mix(path: Path, size: int) -> None:
    """A smaller corpus is the start of a larger one."""
    with gzip.open(corpus_file("arxiv", "train"), "rt") as lines:
        papers = [json.loads(line) for line in lines]
    by_field = defaultdict(list)
    for paper in papers:
        by_field[paper["labels"][0]].append(paper["text"].split())
    draw = random.Random(0)

    def ending(most: int) -> str:
        return str(int(draw.random() ** 3 * most)).translate(_LETTERS)

    with path.open("w") as file:
        for row in range(size):
            paper = draw.choice(papers)
            start, end = paper["text"].split(), draw.choice(by_field[paper["labels"][0]])
            words = start[: len(start) // 2] + end[len(end) // 2 :]
            for place in draw.choices(range(len(words)), k=_NEW_WORDS):
                words[place] += ending(row // 100)
            authors = [
                name + ending(row // 10_000) if draw.random() < 0.5 else name
                for name in paper["authors"]
            ]
            text, labels = " ".join(words), paper["labels"]
            print(
                json.dumps({"id": row, "text": text, "labels": labels, "authors": authors}),
                file=file,
            )


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    # Resident bytes at their peak, mapped files included: of the largest process, and of all
    # together, where a page that they share counts once for each.
    largest: int
    together: int

    def cells(self) -> list[str]:
        memory = [f"{size / 1e9:.2f}" for size in (self.largest, max(self.largest, self.together))]
        return [f"{self.seconds:,.0f}", f"{self.cpu_seconds:,.0f}", *memory]


def measure(*arguments: object) -> Cost:
    start, together, said = time.perf_counter(), 0, []
    process = subprocess.Popen(
        [COMMAND, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    parent, ended = psutil.Process(process.pid), threading.Event()

    def watch() -> None:
        nonlocal together
        while not ended.wait(0.25):
            with suppress(psutil.Error):
                family = [parent, *parent.children()]
                together = max(together, sum(member.memory_info().rss for member in family))

    threading.Thread(target=watch, daemon=True).start()
    for line in process.stderr:
        said.append(line)
        with suppress(psutil.Error):
            cpu = sum(parent.cpu_times()[:4])
            note(f"  [{cpu:.0f} CPU s, {together / 1e9:.2f} GB at most] {line.strip()[:70]}")
    ended.set()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise Failed("".join(said))
    seconds, cpu_seconds = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return Cost(seconds, cpu_seconds, usage.ru_maxrss * 1024, together)


def accuracy(store: Path) -> float:
    test = corpus_file("arxiv", "test")
    command = [COMMAND, "infer", "papers", test, "--store", store]
    rows = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    with gzip.open(test) as lines:
        pairs = zip(map(json.loads, rows), map(json.loads, lines), strict=True)
        return sum(row["labels"][0]["name"] in paper["labels"] for row, paper in pairs) / len(rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument(
        "--parts", nargs="+", choices=["train", "infer"], default=["train", "infer"]
    )
    options = parser.parse_args()
    trainings, taggings = [], []
    with tempfile.TemporaryDirectory(prefix="topicserve-") as folder:
        corpus, store, tagger = (Path(folder, name) for name in ("mixed.jsonl", "store", "tagger"))
        if "infer" in options.parts:
            note("Training the model that tags")
            mix(corpus, 20_000)
            measure("train", corpus, "--name", "papers", "--store", tagger)
        for size in options.sizes:
            note(f"Mixing {size:,} abstracts")
            mix(corpus, size)
            if "train" in options.parts:
                cost = measure("train", corpus, "--name", "papers", "--store", store)
                stored = sum(path.stat().st_size for path in store.rglob("*"))
                trainings.append((size, cost, f"{stored / 1e9:.1f}", f"{accuracy(store):.3f}"))
                note(str(trainings[-1]))
                shutil.rmtree(store)
            if "infer" in options.parts:
                cost = measure("infer", "papers", corpus, "--store", tagger)
                taggings.append((size, cost, f"{cost.cpu_seconds / size * 1e6:.0f}"))

    header = ["abstracts", "seconds", "CPU seconds", "largest process, GB", "all processes, GB"]
    for title, rows, more in (
        ("train", trainings, ["store, GB", "accuracy on arxiv.test"]),
        ("infer", taggings, ["CPU µs an abstract"]),
    ):
        if rows:
            first = rows[0][1].seconds
            table(
                f"`{title}` on {len(CORES)} cores",
                [*header, "time over the first", *more],
                ([f"{n:,}", *c.cells(), f"{c.seconds / first:.1f}", *rest] for n, c, *rest in rows),
            )


if __name__ == "__main__":
    main()
