"""The confusion matrix and the calibration curve, on held-out documents."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from topicserve_core.corpus import Document
from topicserve_core.io.arrays import Floats, Mask
from topicserve_trainer.evaluation.metrics import confidence_bins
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
    """Some documents' number and accuracy, with their mean or their least confidence."""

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


def check_labels(predictions: Predictions, documents: Sequence[Document]) -> LabelCheck | None:
    """None unless both the model and some of the documents have labels."""
    rows = [row for row, document in enumerate(documents) if document.labels]
    if not rows or not predictions.labels:
        return None
    others = {label for row in rows for label in documents[row].labels} - set(predictions.labels)
    labels = [*predictions.labels, *sorted(others)]
    number = {label: column for column, label in enumerate(labels)}
    own = [[number[label] for label in documents[row].labels] for row in rows]

    scores = predictions.scores[rows]
    best = np.where(predictions.topics[rows] == -1, -1, scores.argmax(axis=1)).tolist()
    # A document with several labels counts once: under the predicted one, if that is among them.
    pairs = [(b if b in given else given[0], b) for given, b in zip(own, best, strict=True)]
    cells = [Cell(*pair, count) for pair, count in Counter(pairs).most_common()]

    right = np.array([given == predicted for given, predicted in pairs])
    confidence = scores.max(axis=1).clip(0, 1)
    bins, answered = confidence_bins(confidence), ~predictions.abstained[rows]
    return LabelCheck(
        documents=len(rows),
        quality=classification_metrics(predictions, documents),
        labels=labels,
        model_label_count=len(predictions.labels),
        cells=cells,
        rows=_label_rows(labels, own, predictions.selected[rows], cells),
        bins=[_band(confidence[bins == n].mean(), right[bins == n]) for n in np.unique(bins)],
        thresholds=_thresholds(confidence[answered], right[answered]),
    )


def _band(confidence: float, right: Mask) -> Band:
    return Band(float(confidence), float(right.mean()), len(right))


def _thresholds(confidence: Floats, right: Mask) -> list[Band]:
    return [_band(t, right[confidence >= t]) for t in _THRESHOLDS if (confidence >= t).any()]


def _label_rows(
    labels: list[str], own: list[list[int]], selected: Mask, cells: list[Cell]
) -> list[LabelRow]:
    """`cells` are in falling order of size."""
    chosen = [np.flatnonzero(row).tolist() for row in selected]
    given, picked = (Counter(n for row in rows for n in row) for rows in (own, chosen))
    hits = Counter(n for a, b in zip(own, chosen, strict=True) for n in a if n in b)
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
