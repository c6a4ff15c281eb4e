"""Fits the temperature that makes a model's confidence match its accuracy."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize_scalar

from topicserve_core.arrays import Floats, Mask
from topicserve_core.manifest import Topic
from topicserve_core.scoring import TopicScorer
from topicserve_trainer.metrics import is_right

LEAST_LABELLED_DOCUMENTS = 30


def fit_temperature(topics: Sequence[Topic], logits: Floats, truth: Mask) -> float | None:
    """From labelled, held-out documents; None if they are too few, or there is but one label.

    logits: [documents, topics]; truth: [documents, labels]
    """
    if len(logits) < LEAST_LABELLED_DOCUMENTS or truth.shape[1] < 2:
        return None
    right = is_right(TopicScorer(topics)(logits)[1], truth)
    # Platt's targets: a few documents, all right, are no proof of certainty.
    targets = np.where(right, (right.sum() + 1) / (right.sum() + 2), 1 / ((~right).sum() + 2))

    def log_loss(log_temperature: float) -> float:
        scores = TopicScorer(topics, np.exp(log_temperature))(logits)[1]
        confidence = scores.max(axis=1).clip(1e-9, 1 - 1e-9)
        return float(-(targets @ np.log(confidence) + (1 - targets) @ np.log1p(-confidence)))

    return float(np.exp(minimize_scalar(log_loss, bounds=(-3, 4), method="bounded").x))
