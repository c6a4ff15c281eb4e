"""Accuracy on subsets of the public corpora. Each floor is a point or so below today's figure."""

import random

import pytest

from topicserve_core.corpus import read_corpus
from topicserve_trainer.api import train
from topicserve_trainer.evaluation.author_ranking import measure_author_ranking
from topicserve_trainer.evaluation.predictions import classification_metrics, predict


def subsets(data, corpus, size):
    """To train on and to score on. The test file is kept for published figures."""
    documents = list(read_corpus(data / f"{corpus}.train.jsonl.gz"))
    random.Random(0).shuffle(documents)
    return documents[:size], documents[-2_000:]


def engine_of(documents, store, **options):
    rows = [
        {"id": d.id, "text": d.text, "labels": d.labels, "authors": d.authors} for d in documents
    ]
    return train(rows, "model", store=store, device="cpu", **options)._engine


def quality(engine, documents):
    return classification_metrics(
        predict(engine, [document.text for document in documents]), documents
    )


@pytest.mark.parametrize(
    ("corpus", "size", "floor"),
    [("20ng", 3_000, 0.88), ("agnews", 800, 0.785), ("banking77", 8_000, 0.893)],
)
def test_from_labels(data, tmp_path, corpus, size, floor):
    documents, unseen = subsets(data, corpus, size)
    found = quality(engine_of(documents, tmp_path), unseen)
    assert found.accuracy >= floor
    assert found.calibration_error <= (0.05 if size > 1_000 else 0.06)


@pytest.mark.parametrize(
    ("corpus", "size", "floor"),
    [("agnews", 8_000, 0.85), ("dblp", 16_000, 0.673), ("r8", 3_400, 0.887)],
)
def test_from_seeds(data, tmp_path, corpus, size, floor):
    documents, unseen = subsets(data, corpus, size)
    engine = engine_of(documents, tmp_path, seeds=data / f"{corpus}.seeds.yaml", ignore_labels=True)
    assert quality(engine, unseen).accuracy >= floor


def test_authors(data, tmp_path):
    documents, unseen = subsets(data, "arxiv", 6_000)
    engine = engine_of(documents, tmp_path)
    ranking = measure_author_ranking(engine, unseen)
    assert ranking.mean_reciprocal_rank >= 0.385
    assert quality(engine, unseen).accuracy >= 0.95
