"""Time the whole `topicserve train` beside a plain PyTorch loop, and beside Anchored CorEx."""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.corex import AnchoredCorex
from benchmarks.dense_loop import EPOCHS, DenseLoop
from benchmarks.harness import CORES, cpu_seconds, note, read, run_train, table
from tests.support import DATA
from topicserve_core.engine import Engine
from topicserve_core.store.store import Store
from topicserve_trainer.config.seeds import read_seeds
from topicserve_trainer.evaluation.predictions import classification_metrics, predict

_COLUMNS = ["corpus", "`topicserve train`, s", "its CPU s", "test accuracy"]


class Trained(NamedTuple):
    seconds: float
    cells: list[str]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.training",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--fantom", nargs="*", default=["20ng", "arxiv"], help="corpora to train on labels")
    add("--s2vntm", nargs="*", default=["agnews"], help="corpora to train on seeds alone")
    add("--seconds", type=float, default=5, help="how long each timing of the plain loop lasts")
    add("--store", type=Path, help="a new folder to keep the models in, for benchmarks.serving")
    options = parser.parse_args()
    if options.store and options.store.exists():
        parser.error(f"{options.store} exists. A retrain does other work, so choose a new folder.")
    return options


def main() -> None:
    options = parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        store = options.store or Path(folder)
        # The commands go first, while this process has no threads that could compete with them.
        fantom = {name: _train(name, name, store) for name in options.fantom}
        s2vntm = {n: _train(n, f"{n}-seeds", store, seeds=True) for n in options.s2vntm}
    if fantom:
        _beside_dense_loop(fantom, options.seconds)
    if s2vntm:
        _beside_corex(s2vntm)
    note("Finished")


def _train(corpus: str, name: str, store: Path, *, seeds: bool = False) -> Trained:
    before = cpu_seconds()
    seconds = run_train(corpus, name, store, "--device", "cpu", seeds=seeds)
    cpu, test = cpu_seconds() - before, read(corpus, "test")
    predictions = predict(Engine.open(Store(store), name), [document.text for document in test])
    accuracy = classification_metrics(predictions, test).accuracy
    return Trained(seconds, [corpus, f"{seconds:.1f}", f"{cpu:.1f}", f"{accuracy:.3f}"])


def _beside_dense_loop(models: dict[str, Trained], seconds: float) -> None:
    rows = []
    first, baseline = next(iter(models.items()))
    for corpus, trained in models.items():
        note(f"The plain loop on {corpus}")
        loop = DenseLoop(read(corpus, "train"))
        row = [*trained.cells, f"{trained.seconds / baseline.seconds:.1f}", f"{loop.words:,}"]
        for threads in (1, len(CORES)):
            scaled = loop.scaled_seconds(threads, seconds)
            row += [f"{scaled:,.0f}", f"{scaled / trained.seconds:.1f}"]
        rows.append(row)
    header = [*_COLUMNS, f"times {first}'s time", "loop's words"]
    for cores in ("1 core", f"{len(CORES)} cores"):
        header += [f"loop on {cores}, s", "times faster"]
    table(f"FANToM on {len(CORES)} cores, beside {EPOCHS} epochs of a plain loop", header, rows)


def _beside_corex(models: dict[str, Trained]) -> None:
    rows = []
    for corpus, trained in models.items():
        note(f"CorEx on {corpus}")
        texts = [document.text for document in read(corpus, "train")]
        seconds = AnchoredCorex(texts, read_seeds(DATA / f"{corpus}.seeds.yaml")).fit_seconds
        rows.append([*trained.cells, f"{seconds:.1f}", f"{trained.seconds / seconds:.2f}"])
    header = [*_COLUMNS, "CorEx's fit alone, s", "times CorEx's time"]
    table("S2vNTM from seeds alone, beside Anchored CorEx", header, rows)


if __name__ == "__main__":
    main()
