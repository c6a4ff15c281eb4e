"""CTM beside DVAE, with and without label alignment, on random samples of the corpora.

Embedding is most of the cost, so each text is embedded once, and the vectors are kept in the cache.
"""

import argparse
import random
import tempfile
from itertools import product
from pathlib import Path

import torch

from benchmarks.harness import note, table
from benchmarks.quality.corpora import read
from tests.support import ROOT
from topicserve_core.corpus import Document
from topicserve_core.engine import Engine
from topicserve_core.store.store import Store
from topicserve_trainer.predictions import LabelQuality, judge, predict
from topicserve_trainer.sentences.cache import SentenceCache
from topicserve_trainer.settings import DEFAULT_SENTENCE_ENCODER, TrainSettings
from topicserve_trainer.train import train

SAMPLE_SIZES = {"20ng": (4_000, 2_000), "agnews": (6_000, 3_000)}
MODELS = {
    "ctm": {"backbone": "ctm"},
    "dvae": {"backbone": "dvae"},
    "ctm-paper": {"backbone": "ctm", "preset": "paper"},
}


def measure(
    training: list[Document], test: list[Document], settings: TrainSettings, cache: SentenceCache
) -> LabelQuality:
    sentences = cache if settings.reads_sentences else None
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder), create=True)
        manifest = train(training, "m", store, settings, device="cpu", sentences=sentences).manifest
        engine = Engine(manifest, store.bundle(manifest), sentence_encoder=sentences)
        return judge(predict(engine, [document.text for document in test]), test)


def corpus_rows(corpus: str, options: argparse.Namespace, cache: SentenceCache) -> list[list[str]]:
    parts = [read(f"{corpus}.train"), read(f"{corpus}.test")]
    if not options.whole:
        sizes = zip(parts, SAMPLE_SIZES[corpus], strict=True)
        parts = [random.Random(0).sample(part, size) for part, size in sizes]
    training, test = parts
    (vectors := options.cache / corpus).mkdir(exist_ok=True)
    if any(vectors.iterdir()):
        cache.recall(vectors)
    cache.save([document.text for document in (*training, *test)], vectors)
    topics = len({label for document in training for label in document.labels})
    rows = []
    for model, aligned in product(options.models, (True, False)):
        settings = TrainSettings(
            **MODELS[model], ignore_labels=not aligned, topics=topics, keep_documents=False
        )
        found = measure(training, test, settings, cache)
        by_label = (found.accuracy, found.macro_f1) if aligned else (None, None)
        figures = ["–" if x is None else f"{x:.3f}" for x in (*by_label, found.purity, found.nmi)]
        rows.append([corpus, model, "yes" if aligned else "no", *figures])
        note(" ".join(rows[-1]))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ctm", description=__doc__)
    add = parser.add_argument
    add("--corpora", nargs="+", choices=SAMPLE_SIZES, default=list(SAMPLE_SIZES))
    add("--models", nargs="+", choices=MODELS, default=list(MODELS))
    add("--whole", action="store_true", help="use the whole files")
    add("--cache", type=Path, default=ROOT / ".cache" / "ctm", help="default: .cache/ctm")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        cpu = torch.device("cpu")
        cache = SentenceCache.of_pretrained(DEFAULT_SENTENCE_ENCODER, Path(folder), cpu)
        rows = [row for corpus in options.corpora for row in corpus_rows(corpus, options, cache)]
    table("CTM", ["corpus", "model", "aligned", "accuracy", "macro F1", "purity", "NMI"], rows)


if __name__ == "__main__":
    main()
