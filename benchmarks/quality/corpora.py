"""The public corpora, as each experiment is allowed to see them."""

import gzip
import json
import random
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

from benchmarks import harness
from benchmarks.quality.cell import Cell
from topicserve_core.corpus import Document, read_corpus
from topicserve_trainer.evaluation.coherence import ReferenceCorpus

MIN_PAPERS_IN_CATEGORY = 200
# Training documents, and test documents.
SUBSET_SIZES = (2_000, 1_000)
_LABELLED_SHARES = {"none": 0.0, "5%": 0.05, "50%": 0.5}


read = cache(harness.read)


@cache
def wikipedia() -> ReferenceCorpus:
    return ReferenceCorpus(document.text for document in read("wikipedia"))


def split(cell: Cell, model_labelled: Path) -> tuple[list[Document], list[Document]]:
    """The documents to train on, and those to score. model_labelled: the expert's output."""
    train, test = read(f"{cell.corpus}.train"), read(f"{cell.corpus}.test")
    if cell.subset:
        train, test = map(random.Random(0).sample, (train, test), SUBSET_SIZES)
    if cell.labels == "categories":
        train, test = _with_categories(cell.corpus, train, test)
    elif cell.labels in _LABELLED_SHARES:
        count = round(len(train) * _LABELLED_SHARES[cell.labels])
        kept = set(random.Random(cell.seed).sample(range(len(train)), count))
        train = [d if row in kept else replace(d, labels=()) for row, d in enumerate(train)]
    elif cell.labels == "expert":
        train = list(read_corpus(model_labelled))
    elif cell.labels == "sample":
        sample = {row["id"] for row in expert_rows(model_labelled)}
        train = [d if d.id in sample else replace(d, labels=()) for d in train]
    if not cell.authors:
        train = [replace(document, authors=()) for document in train]
    # Ranking authors has a benchmark of its own.
    return train, [replace(document, authors=()) for document in test]


def expert_rows(model_labelled: Path) -> list[dict]:
    """The rows that the expert read."""
    with model_labelled.open(encoding="utf-8") as lines:
        return [row for row in map(json.loads, lines) if "label_scores" in row]


def _with_categories(
    corpus: str, train: list[Document], test: list[Document]
) -> tuple[list[Document], list[Document]]:
    categories = {}
    for part in ("train", "test"):
        with gzip.open(harness.corpus_file(corpus, part)) as lines:
            categories |= {row["id"]: row["categories"] for row in map(json.loads, lines)}
    sizes = Counter(name for document in train for name in categories[document.id])

    def relabel(document: Document) -> Document:
        common = (n for n in categories[document.id] if sizes[n] >= MIN_PAPERS_IN_CATEGORY)
        return replace(document, labels=tuple(common))

    return list(map(relabel, train)), list(map(relabel, test))
