"""S2vNTM from seed keywords alone: beside Anchored CorEx and the paper, and part by part."""

import argparse
import json
import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.corex import AnchoredCorex
from benchmarks.harness import corpus_file, note, table
from benchmarks.quality.results import NOT_RUN, save
from tests.support import DATA
from topicserve_core.corpus import Document, read_corpus
from topicserve_core.engine import Engine
from topicserve_core.manifest import Topic
from topicserve_core.store.store import Store
from topicserve_trainer.config.seeds import read_seeds
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.evaluation.predictions import Predictions, classification_metrics, predict
from topicserve_trainer.s2vntm.presets import PRESETS
from topicserve_trainer.train import train

Figures = dict[str, float]

CORPORA = ("agnews", "r8", "dblp", "dbpedia14", "20ng")
# Table 1 of "S2vNTM: Semi-supervised vMF Neural Topic Modeling", on its own splits and seeds.
PUBLISHED = {
    "accuracy": {"agnews": 0.795, "r8": 0.651, "dblp": 0.598},
    "macro_f1": {"agnews": 0.792, "r8": 0.362, "dblp": 0.545},
    "auc": {"agnews": 0.902, "r8": 0.813, "dblp": 0.793},
}
TERMS = PRESETS["default"].terms
# The hyperparameters that switch each part off.
WITHOUT: dict[str, dict[str, Any]] = {
    "keyword-loss": {"keyword_weight": 0},
    "negative-sampling": {"negative_weight": 0},
    "temperature": {"temperature": 1},
    "seeded-init": {"seeded_init": False, "self_training_weight": 0},
    "self-training": {"self_training_weight": 0},
    "topic-sizes": {"topic_size_weight": 0},
    "keyword-trust": {"trust_power": 0},
    "regression": {"bayes_weight": 1, "regression_weight": 0},
    "phrases": {"terms": replace(TERMS, max_phrase_length=1)},
    "stems": {"terms": replace(TERMS, stem_weight=0)},
    "lead-boost": {"terms": replace(TERMS, lead_boost=0)},
}
# Each variant's name, and how its settings and hyperparameters differ from the defaults.
ABLATION: dict[str, dict[str, Any]] = {
    **{f"without {part}": {"hyperparameters": changes} for part, changes in WITHOUT.items()},
    "temperature learned": {"temperature": "learned"},
    "temperature per-topic": {"temperature": "per-topic"},
}
PAPER_ABLATION: dict[str, dict[str, Any]] = {
    f"paper preset without {part}": {"preset": "paper", "hyperparameters": WITHOUT[part]}
    for part in ("negative-sampling", "temperature")
}
VARIANTS = {"default": {}, "paper preset": {"preset": "paper"}, **ABLATION, **PAPER_ABLATION}
COREX = "Anchored CorEx"
DROPPED = "one group dropped"
PARTS = {
    "default": ["default"],
    "corex": [COREX],
    "paper": ["paper preset"],
    "ablation": list(ABLATION),
    "paper-ablation": list(PAPER_ABLATION),
    "unseeded": [DROPPED],
}


@cache
def read(corpus: str, split: str) -> list[Document]:
    return list(read_corpus(corpus_file(corpus, split)))


def measure(variant: str, corpus: str, random_seed: int) -> Figures:
    """Train on the train file without its labels, and score the test file."""
    seeded, test = read_seeds(DATA / f"{corpus}.seeds.yaml"), read(corpus, "test")
    if variant == COREX:
        return classification_metrics(_corex(corpus, seeded, random_seed), test).model_dump()
    # Each random seed drops another group, spread over the file.
    dropped = seeded.pop(random_seed * 3 % len(seeded)) if variant == DROPPED else None
    options = dict(VARIANTS.get(variant, {}))
    changes = options.pop("hyperparameters", {})
    settings = TrainSettings(kind="s2vntm", ignore_labels=True, random_seed=random_seed, **options)
    preset = {settings.preset: replace(PRESETS[settings.preset], **changes)}
    with tempfile.TemporaryDirectory() as folder, patch.dict(PRESETS, preset):
        store = Store(folder, create=True)
        train(read(corpus, "train"), "model", store, settings, seeded=seeded, device="cpu")
        engine = Engine.open(store, "model")
        predictions = predict(engine, [document.text for document in test])
    if dropped:
        missed = np.array([dropped.label in document.labels for document in test])
        taken = predictions.abstained
        return {"found": taken[missed].mean(), "swallowed": taken[~missed].mean()}
    words = [word for topic in engine.info.topics for word, _ in topic.words[:25]]
    return classification_metrics(predictions, test).model_dump() | {
        "diversity": len(set(words)) / len(words)
    }


def _corex(corpus: str, seeded: Sequence[Topic], random_seed: int) -> Predictions:
    model = AnchoredCorex([d.text for d in read(corpus, "train")], seeded, random_seed)
    scores = model.scores([document.text for document in read(corpus, "test")])
    best = scores.argmax(axis=1)
    selected = np.eye(len(seeded), dtype=bool)[best]
    return Predictions([t.name for t in seeded], scores, selected, best, ~selected.any(axis=1))


class Runs:
    """Figures in a folder, one file a run, so that a stopped benchmark can resume."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder

    def ensure(self, variant: str, corpus: str, random_seed: int) -> None:
        path = self._folder / f"{variant}.{corpus}.{random_seed}.json"
        if not path.exists():
            note(f"{variant}, {corpus}, seed {random_seed}")
            save(path, json.dumps(measure(variant, corpus, random_seed)))

    def row(self, name: str, variant: str, key: str) -> list[str]:
        """For each corpus the mean; with several seeds, their deviation and (their number)."""
        cells = [name]
        for corpus in CORPORA:
            paths = self._folder.glob(f"{variant}.{corpus}.*.json")
            values = [json.loads(path.read_text())[key] for path in paths]
            cells.append(f"{statistics.mean(values):.3f}" if values else NOT_RUN)
            if len(values) > 1:
                cells[-1] += f" ± {statistics.stdev(values):.3f} ({len(values)})"
        return cells


def report(runs: Runs) -> None:
    def show(title: str, rows: list[list[str]]) -> None:
        if rows := [row for row in rows if set(row[1:]) != {NOT_RUN}]:
            table(title, ["", *CORPORA], rows)

    for key, title in (("accuracy", "Accuracy"), ("macro_f1", "Macro F1"), ("auc", "ROC area")):
        published = [str(PUBLISHED[key].get(corpus, NOT_RUN)) for corpus in CORPORA]
        rows = [runs.row(name, name, key) for name in ("default", "paper preset", COREX)]
        show(f"{title} from seed keywords alone", [*rows, ["S2vNTM as published", *published]])
    variants = ["default", *ABLATION, "paper preset", *PAPER_ABLATION]
    show("Ablation: accuracy", [runs.row(name, name, "accuracy") for name in variants])
    tempered = [n for n in variants if n.endswith(("default", "preset")) or "temperature" in n]
    show("Ablation: calibration error", [runs.row(n, n, "calibration_error") for n in tempered])
    decoders = [n for n in variants if n.endswith(("default", "preset", "-sampling", "-loss"))]
    show("Ablation: topic diversity", [runs.row(name, name, "diversity") for name in decoders])
    show(
        "The share of test documents that get no label",
        [
            runs.row("every group seeded", "default", "abstained_share"),
            runs.row("one group dropped: its documents", DROPPED, "found"),
            runs.row("one group dropped: the others", DROPPED, "swallowed"),
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.seeded",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--parts", nargs="*", choices=PARTS, default=["default", "corex", "paper"], help="to run")
    add("--corpora", nargs="+", choices=CORPORA, default=CORPORA, help="to run on")
    add("--seeds", type=int, default=5, help="how many random seeds")
    add("--cache", type=Path, help="a folder that keeps each run; all that it holds is reported")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runs = Runs(options.cache or Path(folder))
        for random_seed in range(options.seeds):
            for variant in (variant for part in options.parts for variant in PARTS[part]):
                for corpus in options.corpora:
                    runs.ensure(variant, corpus, random_seed)
        report(runs)


if __name__ == "__main__":
    main()
