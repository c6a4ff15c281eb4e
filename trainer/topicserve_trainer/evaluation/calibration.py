"""Temperature scaling, or Platt scaling and thresholds if multi-label, on out-of-sample logits.

logits: [documents, topics]; truth: [documents, labels]
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from topicserve_core.inference.scoring import TopicScorer
from topicserve_core.intervals import MIN_SCORED
from topicserve_core.io.arrays import Floats, Mask
from topicserve_core.manifest import ModelInfo, Topic
from topicserve_trainer.evaluation.metrics import best_labels, is_correct, is_precise

# An L2 prior on `spread_power`: it is near 1 on most corpora, and hard to fit on a few hundred.
_POWER_PRIOR = 5.0
_MAX_HITS_PER_MISS = 60
# Slope, normaliser weight and offset at which a label applies from about a quarter of the weight.
_DEFAULT_CURVE = np.array([1.0, 1.0, 1.4])
_THRESHOLDS = np.linspace(0.1, 0.9, 33)
# Shrinkage: with this many examples, a label's threshold is halfway to the one shared by all.
_SHRINKAGE_EXAMPLES = 100


def calibrate(info: ModelInfo, logits: Floats, truth: Mask) -> ModelInfo:
    """With too few documents, or only one label, the model stays uncalibrated."""
    enough = len(logits) >= MIN_SCORED and truth.shape[1] > 1
    predicted = best_labels(TopicScorer(info.topics)(logits)[1])
    accuracy = is_correct(predicted, truth).mean() if enough else 0.0
    info = info.model_copy(update={"calibrated": enough and is_precise(accuracy, len(logits))})
    if not info.multi_label:
        temperature, power = _fit_temperature(info.topics, logits, truth) if enough else (1.0, 0.0)
        return info.model_copy(update={"temperature": temperature, "spread_power": power})
    curve = _fit_curve(info.topics, logits, truth) if enough else _DEFAULT_CURVE
    slope, weight, offset = curve.tolist()
    info = info.model_copy(
        update={"temperature": 1 / slope, "normaliser_weight": weight, "label_offset": offset}
    )
    if not enough:
        return info
    thresholds = _fit_thresholds(TopicScorer.of(info)(logits)[1], truth).tolist()
    return info.model_copy(update={"thresholds": tuple(thresholds)})


def _fit_temperature(topics: Sequence[Topic], logits: Floats, truth: Mask) -> tuple[float, float]:
    """The temperature and `spread_power`, as TopicScorer takes them."""
    targets = _soft_targets(is_correct(best_labels(TopicScorer(topics)(logits)[1]), truth))

    def log_loss(trial: Floats) -> float:
        log_temperature, power = trial
        scores = TopicScorer(topics, np.exp(log_temperature), power)(logits)[1]
        # Not 1 - confidence, which rounds to 0 and would leave the optimiser no gradient.
        scores = np.partition(scores, -1, axis=1)
        confidence, rest = scores[:, -1], scores[:, :-1].sum(axis=1)
        loss = -(targets @ np.log(confidence) + (1 - targets) @ np.log(rest + 1e-300))
        return float(loss + _POWER_PRIOR * (power - 1) ** 2)

    log_temperature, power = minimize(log_loss, [1, 0.9], bounds=[(-3, 4), (0, 1)]).x
    return float(np.exp(log_temperature)), float(power)


def _fit_curve(topics: Sequence[Topic], logits: Floats, truth: Mask) -> Floats:
    """One logistic curve for all labels, so that it never changes which is best."""
    own, total = TopicScorer(topics).label_logits(logits)
    targets = _soft_targets(truth)

    def log_loss(curve: Floats) -> float:
        log_odds = curve[0] * (own - curve[1] * total) + curve[2]
        return float((np.logaddexp(0, log_odds) - targets * log_odds).sum(axis=1).mean())

    curve: Floats = minimize(log_loss, _DEFAULT_CURVE, bounds=[(0.02, 20), (0, 1), (-50, 50)]).x
    return curve


def _soft_targets(correct: Mask) -> Floats:
    """Platt's smoothed targets, so that a small sample with no mistakes does not give certainty."""
    hits, misses = int(correct.sum()), int((~correct).sum())
    # With no mistakes to bound it, confidence would grow until any word at all seemed certain.
    hits = min(hits, _MAX_HITS_PER_MISS * (misses + 1))
    return np.where(correct, (hits + 1) / (hits + 2), 1 / (misses + 2))


def _fit_thresholds(scores: Floats, truth: Mask) -> Floats:
    """Each label's best threshold for micro F1, shrunk towards the shared one if it is rare."""
    best = np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
    chosen = (best | (scores >= threshold) for threshold in _THRESHOLDS)
    # Both are [thresholds, labels].
    hits, given = np.array([[(c & truth).sum(0), c.sum(0)] for c in chosen]).swapaxes(0, 1)
    examples = truth.sum(axis=0)
    micro_f1 = 2 * hits.sum(1, keepdims=True) / (given + examples).sum(1, keepdims=True)
    # Each label's contribution to micro F1. Its own F1 would select a hard label at any score.
    gains = (2 * hits - micro_f1.max() * given) / np.maximum(2 * examples, 1)
    weight = examples / (examples + _SHRINKAGE_EXAMPLES)
    own, shared = logit(_best_threshold(gains)), logit(_best_threshold(micro_f1))
    thresholds: Floats = expit(weight * own + (1 - weight) * shared).round(3)
    return thresholds


def _best_threshold(gains: Floats) -> Floats:
    """The middle of the thresholds that come close to the best. gains: [thresholds, columns]"""
    close = gains >= gains.max(axis=0) - 0.005
    middle: Floats = _THRESHOLDS @ close / close.sum(axis=0)
    return middle
