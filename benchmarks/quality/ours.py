"""topicserve: a model trained, published and then scored through the engine that serves it."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

from benchmarks.harness import cpu_seconds
from benchmarks.quality import corpora
from benchmarks.quality.cell import Cell, Figures
from tests.support import COMMAND, write_corpus
from topicserve_core.corpus import Document
from topicserve_core.engine import Engine
from topicserve_core.store.store import Store
from topicserve_trainer.config.settings import DEFAULT_SENTENCE_ENCODER, TrainSettings
from topicserve_trainer.evaluation.evaluate import evaluate_version
from topicserve_trainer.nn.sentences.cache import SentenceCache
from topicserve_trainer.train import train as train_model
from topicserve_trainer.training.device import choose_training_device

EXPERT_SAMPLE = 500
# Written once, before any figure was seen.
EXPERT_DESCRIPTIONS = {
    "World": "world politics",
    "Sports": "sports",
    "Business": "business",
    "Sci/Tech": "science or technology",
}


def fantom(cell: Cell, train: list[Document], test: list[Document]) -> Figures:
    labels = {label for document in train for label in document.labels}
    settings = TrainSettings(
        backbone=cell.method,
        preset=cell.preset,
        topics=cell.topics,
        unlabelled_topics=cell.topics and cell.topics - len(labels),
        random_seed=cell.seed,
        keep_documents=False,
    )
    sentences = _sentence_encoder()[0] if settings.reads_sentences else None
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder), create=True)
        started = cpu_seconds()
        manifest = train_model(train, "model", store, settings, sentences=sentences).manifest
        seconds = cpu_seconds() - started
        engine = Engine(manifest, store.bundle(manifest), sentence_encoder=sentences)
        figures = evaluate_version(store, manifest, engine, test, corpora.wikipedia())
    words = {topic["name"]: topic["words"] for topic in figures["topics"]}
    return figures | {"training_seconds": seconds, "words": words}


@cache
def _sentence_encoder() -> tuple[SentenceCache, tempfile.TemporaryDirectory]:
    """One for the whole run, so that each text is embedded once. The folder holds its files."""
    folder, device = (
        tempfile.TemporaryDirectory(),
        choose_training_device("auto", reads_sentences=True),
    )
    return SentenceCache.of_pretrained(DEFAULT_SENTENCE_ENCODER, Path(folder.name), device), folder


def label_sample(output: Path) -> None:
    """Run `topicserve label` on agnews's training texts, unless it has been. It resumes."""
    if output.exists():
        return
    with tempfile.TemporaryDirectory() as folder:
        rows = ({"id": d.id, "text": d.text} for d in corpora.read("agnews.train"))
        command = [COMMAND, "label", write_corpus(Path(folder, "texts.jsonl"), rows)]
        command += ["--labels", ",".join(EXPERT_DESCRIPTIONS), "--sample", str(EXPERT_SAMPLE)]
        command += [f"--describe={label}={words}" for label, words in EXPERT_DESCRIPTIONS.items()]
        subprocess.run([*command, "--output", output], stdout=subprocess.DEVNULL, check=True)


def expert(output: Path) -> Figures:
    """How its labels compare with the true ones, which it was not shown."""
    truth = {document.id: document.labels for document in corpora.read("agnews.train")}
    rows = corpora.expert_rows(output)
    right = [max(r["label_scores"], key=r["label_scores"].get) in truth[r["id"]] for r in rows]
    kept = [is_right for is_right, row in zip(right, rows, strict=True) if row["labels"]]
    return {
        "accuracy": sum(right) / len(rows),
        "labelled_share": len(kept) / len(rows),
        "labelled_accuracy": sum(kept) / len(kept),
    }
