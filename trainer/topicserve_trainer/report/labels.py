"""The confusion matrix and the calibration curve, on held-out documents."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from topicserve_core.corpus import Document
from topicserve_core.io.arrays import Floats, Mask
from topicserve_trainer.evaluation.metrics import best_labels, confidence_bins, is_correct
from topicserve_trainer.evaluation.predictions import (
    LabelQuality,
    Predictions,
    classification_metrics,
)

_THRESHOLDS = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


class Cell(NamedTuple):
    """Positions in `LabelCheck.labels`. A document with no known word is predicted as -1."""

    given: int
    predicted: int
    documents: int


class LabelRow(NamedTuple):
    name: str
    documents: int
    precision: float | None
    recall: float | None
    # The label that its documents most often get in error, and how many do.
    mistaken_for: str
    mistakes: int


class Band(NamedTuple):
    """A bin of the calibration curve with its mean confidence, or all above a threshold."""

    confidence: float
    accuracy: float
    documents: int


@dataclass(frozen=True)
class LabelCheck:
    documents: int
    quality: LabelQuality
    # The model's labels, and then those that only the documents have.
    labels: list[str]
    model_label_count: int
    cells: list[Cell]
    # The lowest recall is first.
    rows: list[LabelRow]
    bins: list[Band]
    thresholds: list[Band]


def check_labels(predictions: Predictions, documents: Sequence[Document]) -> LabelCheck:
    """The model must have labels, and so must some of the documents."""
    labelled, truth = predictions.against(documents)
    labels, predicted = labelled.labels, best_labels(labelled.scores)
    correct = is_correct(predicted, truth)
    # A document with several labels counts once: under the predicted one, if that is among them.
    given = np.where(correct, predicted, [labels.index(d.labels[0]) for d in documents if d.labels])
    pairs = Counter(zip(given.tolist(), predicted.tolist(), strict=True))
    cells = [Cell(*pair, count) for pair, count in pairs.most_common()]

    confidence = labelled.scores.max(axis=1)
    bins, answered = confidence_bins(confidence), ~labelled.abstained
    return LabelCheck(
        documents=len(truth),
        quality=classification_metrics(predictions, documents),
        labels=labels,
        model_label_count=len(predictions.labels),
        cells=cells,
        rows=_label_rows(labels, truth, labelled.selected, cells),
        bins=[_band(confidence[bins == n].mean(), correct[bins == n]) for n in np.unique(bins)],
        thresholds=_thresholds(confidence[answered], correct[answered]),
    )


def _band(confidence: float, correct: Mask) -> Band:
    return Band(float(confidence), float(correct.mean()), len(correct))


def _thresholds(confidence: Floats, correct: Mask) -> list[Band]:
    return [_band(t, correct[confidence >= t]) for t in _THRESHOLDS if (confidence >= t).any()]


def _label_rows(
    labels: list[str], truth: Mask, selected: Mask, cells: list[Cell]
) -> list[LabelRow]:
    """`cells` are sorted by size, largest first."""
    given, picked, hits = (m.sum(axis=0).tolist() for m in (truth, selected, truth & selected))
    worst = {c.given: c for c in reversed(cells) if c.predicted not in (c.given, -1)}
    rows = [
        LabelRow(
            name,
            given[n],
            precision=hits[n] / picked[n] if picked[n] else None,
            recall=hits[n] / given[n] if given[n] else None,
            mistaken_for=labels[worst[n].predicted] if n in worst else "",
            mistakes=worst[n].documents if n in worst else 0,
        )
        for n, name in enumerate(labels)
    ]
    return sorted(rows, key=lambda row: (row.recall is None, row.recall or 0, -row.documents))
