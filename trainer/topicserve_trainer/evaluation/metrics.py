"""Measures of label quality. scores: [documents, labels]; truth: the same shape, true or false."""

import numpy as np

from topicserve_core.intervals import wilson_interval
from topicserve_core.io.arrays import Floats, Ints, Mask

_CALIBRATION_BINS = 15
_MAX_STANDARD_ERROR = 0.03


def is_right(scores: Floats, truth: Mask) -> Mask:
    """Whether each document's best label is one of its own."""
    right: Mask = truth[np.arange(len(scores)), scores.argmax(axis=1)]
    return right


def confidence_bins(confidence: Floats) -> Ints:
    """Which of 15 bins of equal width each falls in."""
    bins: Ints = np.minimum((confidence * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    return bins


def calibration_error(confidence: Floats, right: Mask) -> float:
    """The expected gap between confidence and accuracy, over the bins."""
    bins = confidence_bins(confidence)
    return float(np.abs(np.bincount(bins, right - confidence)).sum() / len(right))


def is_precise(accuracy: float, count: int) -> bool:
    """Whether so many documents pin an accuracy down well enough to calibrate confidence by."""
    low, high = wilson_interval(accuracy, max(count, 1))
    return high - low <= 2 * 1.96 * _MAX_STANDARD_ERROR


def top_k_accuracy(scores: Floats, truth: Mask, k: int) -> float:
    """The share of documents with one of their own labels among their k best.

    A label that scores minus infinity was never offered, however few the labels are.
    """
    best = (-scores).argsort(axis=1, kind="stable")[:, :k]
    return float(np.take_along_axis(truth & (scores > -np.inf), best, axis=1).any(axis=1).mean())


def f1_scores(selected: Mask, truth: Mask) -> tuple[float, float]:
    """Macro and micro F1. A label that is never true and never selected is left out."""
    hits = 2 * (selected & truth).sum(axis=0)
    totals = selected.sum(axis=0) + truth.sum(axis=0)
    return float((hits[totals > 0] / totals[totals > 0]).mean()), float(hits.sum() / totals.sum())


def macro_auc(scores: Floats, truth: Mask) -> float | None:
    """The mean ROC area of each label against the rest; None if no label has both sides."""
    areas = []
    for column, is_true in zip(scores.T, truth.T, strict=True):
        own, others = column[is_true], np.sort(column[~is_true])
        if len(own) and len(others):
            # A tie counts half.
            below = (others.searchsorted(own, "left") + others.searchsorted(own, "right")) / 2
            areas.append(below.mean() / len(others))
    return float(np.mean(areas)) if areas else None


def purity(clusters: Ints, classes: Ints) -> float:
    """The share of documents that are in their cluster's commonest class."""
    return float(_joint_shares(clusters, classes).max(axis=1).sum())


def normalized_mutual_information(clusters: Ints, classes: Ints) -> float:
    """Mutual information over the arithmetic mean of the two entropies."""
    joint = _joint_shares(clusters, classes)
    if joint.size == 1:
        return 1.0
    apart = _entropy(joint.sum(axis=0)) + _entropy(joint.sum(axis=1))
    return max(2 * (apart - _entropy(joint)) / apart, 0.0)


def _joint_shares(clusters: Ints, classes: Ints) -> Floats:
    rows, columns = (np.unique(ids, return_inverse=True)[1] for ids in (clusters, classes))
    counts = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(counts, (rows, columns), 1)
    return counts / len(rows)


def _entropy(shares: Floats) -> float:
    return float(-shares[shares > 0] @ np.log(shares[shares > 0]))
