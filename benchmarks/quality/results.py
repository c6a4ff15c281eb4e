"""Runs a cell when a table first asks for it, and keeps its figures in a folder."""

import json
import re
import statistics
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import cpu_seconds
from benchmarks.quality import corpora, ours, peers
from benchmarks.quality.cell import Cell, Figures
from tests.support import ROOT
from topicserve_core.io.output import whole_file

NOT_RUN = "–"
OTHER_METHODS = {
    "svm": peers.svm,
    "tomotopy": peers.labelled_lda,
    "atm": peers.author_topic_model,
    "coherence": peers.coherence,
}


class Results:
    """Runs up to `seeds` seeds of the cells that match `only`, and reports all that it has."""

    def __init__(self, folder: Path, seeds: int, only: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.seeds = seeds
        self._only = re.compile(only)
        self._model_labelled = folder / "agnews.model-labelled.jsonl"
        # By name, each cell that a table has asked for: its figures, or None if it was not run.
        self.asked: dict[str, Figures | None] = {}

    def wanted(self, name: str) -> bool:
        return self.seeds > 0 and bool(self._only.search(name))

    def runs(self, cell: Cell, max_seeds: int | None = None) -> list[Figures]:
        """The figures of each seed, from 0 up to the first that is missing."""
        found: list[Figures] = []
        while max_seeds is None or len(found) < max_seeds:
            seeded = replace(cell, seed=len(found))
            path = self.folder / f"{seeded.name}.json"
            if not path.exists() and seeded.seed < self.seeds and self.wanted(seeded.name):
                self._run(seeded, path)
            if not path.exists():
                break
            found.append(json.loads(path.read_text()))
            self.asked[seeded.name] = found[-1]
        self.asked.setdefault(cell.name, None)
        return found

    def figure(self, cell: Cell, key: str, digits: int = 3, max_seeds: int | None = None) -> str:
        """The mean. With several seeds, also their standard deviation and (their number)."""
        values = [run[key] for run in self.runs(cell, max_seeds) if run.get(key) is not None]
        if len(values) < 2:
            return f"{values[0]:.{digits}f}" if values else NOT_RUN
        mean, spread = statistics.mean(values), statistics.stdev(values)
        return f"{mean:.{digits}f} ± {spread:.{digits}f} ({len(values)})"

    def _run(self, cell: Cell, path: Path) -> None:
        print(f"Running {cell.name}", file=sys.stderr, flush=True)
        started = cpu_seconds()
        if cell.method == "expert" or cell.labels in ("expert", "sample"):
            ours.label_sample(self._model_labelled)
        if cell.method == "expert":
            figures = ours.expert(self._model_labelled)
        else:
            method = OTHER_METHODS.get(cell.method, ours.fantom)
            figures = method(cell, *corpora.split(cell, self._model_labelled))
        figures |= {"cpu_seconds": cpu_seconds() - started, "commit": _commit()}
        save(path, json.dumps(figures, indent=1))


def save(path: Path, text: str) -> None:
    """Whole or not at all, so that a stopped run can resume."""
    with whole_file(path) as file:
        file.write(text.encode())


def _commit() -> str:
    command = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
