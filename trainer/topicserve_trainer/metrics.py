"""Measures of label quality. scores: [documents, labels]; truth: the same shape, true or false."""

import numpy as np

from topicserve_core.arrays import Floats, Mask

_CALIBRATION_BINS = 15


def is_right(scores: Floats, truth: Mask) -> Mask:
    """Whether each document's best label is one of its own."""
    right: Mask = truth[np.arange(len(scores)), scores.argmax(axis=1)]
    return right


def calibration_error(confidence: Floats, right: Mask) -> float:
    """The expected gap between confidence and accuracy, over 15 bins of equal width."""
    bins = np.minimum((confidence * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, right - confidence)).sum() / len(right))


def label_scores(scores: Floats, truth: Mask) -> dict[str, float]:
    right = is_right(scores, truth)
    return {
        "accuracy": float(right.mean()),
        "calibration_error": calibration_error(scores.max(axis=1), right),
    }
