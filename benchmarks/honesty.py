"""Whether the scores stay true however the labels are picked: `python -m benchmarks.honesty`.

Each sequence sends fine-tunes to a fresh copy of a model, and then sets what the model reports
beside what the test file gives, and beside a slice of the training file that it never saw.
"""

import argparse
import json
import math
import random
import shutil
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import corpus_file, note, table
from tests.support import DATA
from topicserve_core.corpus import Document, read_corpus
from topicserve_core.edits.schema import Edits
from topicserve_core.engine import Engine
from topicserve_core.store.store import Store
from topicserve_trainer.config.seeds import read_seeds
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.evaluation.predictions import classification_metrics, predict
from topicserve_trainer.finetune.finetune import fine_tune
from topicserve_trainer.train import train

_SEEDS = {"20ng": "20ng.seeds", "dblp": "dblp.seeds", "queues": "banking77.queues"}
_SLICE = 2_000
_MAX_DOCUMENTS = 16_000


def read(corpus: str, split: str) -> list[Document]:
    if corpus != "queues":
        return list(read_corpus(corpus_file(corpus, split)))
    queues = json.loads((DATA / "banking77.intents-by-queue.json").read_text())
    queue_of = {intent: queue for queue, intents in queues.items() for intent in intents}
    return [replace(d, labels=(queue_of[d.labels[0]],)) for d in read("banking77", split)]


class Team:
    """People who know the true labels of `documents`, and send some of them."""

    def __init__(self, store: Store, documents: list[Document], seed: int) -> None:
        self.store, self.unsent, self.random = store, list(documents), random.Random(seed)
        self.held_back = 0

    def answers(self) -> list[tuple[float, bool, Document]]:
        """For the unsent documents, in a random order: the confidence, and whether it is right."""
        self.random.shuffle(self.unsent)
        results = Engine.open(self.store, "model").infer([d.text for d in self.unsent])
        return [
            (r.confidence, bool(r.labels) and r.labels[0][0] in d.labels, d)
            for r, d in zip(results, self.unsent, strict=True)
        ]

    def pick(self, mistakes: int, confirmed: int = 0) -> list[Document]:
        answers = self.answers()
        wrong, right = ([d for _, ok, d in answers if ok == wanted] for wanted in (False, True))
        return wrong[:mistakes] + right[:confirmed]

    def send(self, documents: list[Document]) -> None:
        sent = {document.id for document in documents}
        self.unsent = [document for document in self.unsent if document.id not in sent]
        result = fine_tune(self.store, "model", Edits(), documents, job_id=uuid.uuid4().hex)
        self.held_back += not result.live


def mistakes_by_twenty(team: Team) -> None:
    for _ in range(6):
        team.send(team.pick(20))


def mistakes_at_once(team: Team) -> None:
    team.send(team.pick(400))


def wrong_labels(team: Team) -> None:
    labels = team.store.manifest("model").labels
    for _ in range(12):
        chosen = team.random.sample(team.unsent, 45)
        team.send([replace(d, labels=(team.random.choice(labels),)) for d in chosen])


def least_confident(team: Team) -> None:
    for _ in range(3):
        team.send([d for *_, d in sorted(team.answers(), key=lambda answer: answer[0])[:100]])


def mistakes_and_confirmed(team: Team) -> None:
    for _ in range(5):
        team.send(team.pick(40, 20))


def random_at_once(team: Team) -> None:
    team.send(team.random.sample(team.unsent, 300))


def random_by_fifty(team: Team) -> None:
    for _ in range(6):
        team.send(team.random.sample(team.unsent, 50))


_SEQUENCES: dict[str, list[Callable[[Team], None]]] = {
    "labels": [mistakes_by_twenty, mistakes_at_once, wrong_labels],
    "seeds": [least_confident, mistakes_and_confirmed, random_at_once, random_by_fifty],
}


def figures(store: Store, *unseen: list[Document]) -> list[str]:
    engine = Engine.open(store, "model")
    scores, count = engine.info.scores, engine.info.scores["held_out_labelled"]
    reported = scores.get("accuracy")
    cells = ["none" if reported is None else f"{reported:.3f} of {count:,.0f}"]
    for documents in unseen:
        quality = classification_metrics(predict(engine, [d.text for d in documents]), documents)
        cells += [f"{quality.accuracy:.3f}", f"{quality.calibration_error:.3f}"]
        if reported is not None:
            variances = [
                p * (1 - p) / n for p, n in ((reported, count), (quality.accuracy, len(documents)))
            ]
            cells[-2] += f" ({(reported - quality.accuracy) / math.sqrt(np.sum(variances)):+.1f})"
    return [*cells, "yes" if engine.info.calibrated else "no"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpora", nargs="+", default=list(_SEEDS), choices=_SEEDS)
    parser.add_argument("--only", default="", help="a part of the sequences' names")
    parser.add_argument("--seed", type=int, default=0)
    options, rows = parser.parse_args(), []
    for corpus in options.corpora:
        documents, test = read(corpus, "train"), read(corpus, "test")
        random.Random(options.seed).shuffle(documents)
        unseen, documents = documents[:_SLICE], documents[_SLICE:][:_MAX_DOCUMENTS]
        for start, sequences in _SEQUENCES.items():
            if not (sequences := [s for s in sequences if options.only in s.__name__]):
                continue
            with tempfile.TemporaryDirectory() as folder:
                first = Store(Path(folder, "first"), create=True)
                if start == "labels":
                    # The model has learnt the first part, so most mistakes are on the rest.
                    train(documents[: len(documents) * 4 // 5], "model", first)
                else:
                    settings = TrainSettings(kind="s2vntm", ignore_labels=True)
                    seeded = read_seeds(DATA / f"{_SEEDS[corpus]}.yaml")
                    train(documents, "model", first, settings, seeded=seeded)
                rows.append([corpus, f"from {start}", *figures(first, test, unseen), ""])
                note(" | ".join(rows[-1]))
                for sequence in sequences:
                    store = Store(shutil.copytree(Path(folder, "first"), Path(folder, "copy")))
                    sequence(team := Team(store, documents, options.seed))
                    name = sequence.__name__.replace("_", " ")
                    rows.append([corpus, name, *figures(store, test, unseen), str(team.held_back)])
                    note(" | ".join(rows[-1]))
                    shutil.rmtree(Path(folder, "copy"))
    header = ["corpus", "sequence", "reported", "test accuracy", "test calibration error"]
    header += ["slice accuracy", "slice calibration error", "calibrated", "jobs held back"]
    table("In brackets: the reported accuracy's excess, in standard errors", header, rows)


if __name__ == "__main__":
    main()
