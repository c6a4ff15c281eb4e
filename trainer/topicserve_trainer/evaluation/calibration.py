"""Fits what makes a model's scores match its accuracy, on out-of-sample answers.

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
from topicserve_trainer.evaluation.metrics import is_precise, is_right

# The spread's power is near 1 on most corpora, and a few hundred documents say little about it.
_POWER_PRIOR = 5.0
_MAX_HITS_PER_MISS = 60
# Slope, normaliser weight and offset at which a label applies from about a quarter of the weight.
_PLAIN_CURVE = np.array([1.0, 1.0, 1.4])
_THRESHOLDS = np.linspace(0.1, 0.9, 33)
# With this many held-out documents, a label's threshold is half its own and half the common one.
_HALF_TRUST = 100


def calibrate(info: ModelInfo, logits: Floats, truth: Mask) -> ModelInfo:
    """With too few documents, or but one label, it stays uncalibrated."""
    enough = len(logits) >= MIN_SCORED and truth.shape[1] > 1
    accuracy = is_right(TopicScorer(info.topics)(logits)[1], truth).mean() if enough else 0.0
    info = info.model_copy(update={"calibrated": enough and is_precise(accuracy, len(logits))})
    if not info.multi_label:
        temperature, power = _fit_temperature(info.topics, logits, truth) if enough else (1.0, 0.0)
        return info.model_copy(update={"temperature": temperature, "spread_power": power})
    curve = _fit_curve(info.topics, logits, truth) if enough else _PLAIN_CURVE
    slope, weight, offset = curve.tolist()
    info = info.model_copy(
        update={"temperature": 1 / slope, "normaliser_weight": weight, "label_offset": offset}
    )
    if not enough:
        return info
    thresholds = _fit_thresholds(TopicScorer.of(info)(logits)[1], truth).tolist()
    return info.model_copy(update={"thresholds": tuple(thresholds)})


def _fit_temperature(topics: Sequence[Topic], logits: Floats, truth: Mask) -> tuple[float, float]:
    """The temperature and the spread's power."""
    targets = _soft_targets(is_right(TopicScorer(topics)(logits)[1], truth))

    def log_loss(trial: Floats) -> float:
        log_temperature, power = trial
        scores = TopicScorer(topics, np.exp(log_temperature), power)(logits)[1]
        # Not 1 - confidence, which rounds to 0 and would leave the search no slope to follow.
        scores = np.partition(scores, -1, axis=1)
        confidence, doubt = scores[:, -1], scores[:, :-1].sum(axis=1)
        loss = -(targets @ np.log(confidence) + (1 - targets) @ np.log(doubt + 1e-300))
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

    curve: Floats = minimize(log_loss, _PLAIN_CURVE, bounds=[(0.02, 20), (0, 1), (-50, 50)]).x
    return curve


def _soft_targets(right: Mask) -> Floats:
    """Platt's targets: a few documents, all right, are no proof of certainty."""
    hits, misses = int(right.sum()), int((~right).sum())
    # With no mistakes to bound it, confidence would grow until any word at all seemed certain.
    hits = min(hits, _MAX_HITS_PER_MISS * (misses + 1))
    return np.where(right, (hits + 1) / (hits + 2), 1 / (misses + 2))


def _fit_thresholds(scores: Floats, truth: Mask) -> Floats:
    """Each label's best for micro F1, drawn towards the best for all where it has few examples."""
    best = np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
    chosen = (best | (scores >= threshold) for threshold in _THRESHOLDS)
    # Both are [thresholds, labels].
    hits, given = np.array([[(c & truth).sum(0), c.sum(0)] for c in chosen]).swapaxes(0, 1)
    examples = truth.sum(axis=0)
    micro_f1 = 2 * hits.sum(1, keepdims=True) / (given + examples).sum(1, keepdims=True)
    # A label's part in micro F1. Its own F1 would have a hard label given at almost any score.
    gains = (2 * hits - micro_f1.max() * given) / np.maximum(2 * examples, 1)
    trust = examples / (examples + _HALF_TRUST)
    log_odds = trust * logit(_peak(gains)) + (1 - trust) * logit(_peak(micro_f1))
    thresholds: Floats = expit(log_odds).round(3)
    return thresholds


def _peak(gains: Floats) -> Floats:
    """The middle of the thresholds that come close to the best. gains: [thresholds, columns]"""
    close = gains >= gains.max(axis=0) - 0.005
    middle: Floats = _THRESHOLDS @ close / close.sum(axis=0)
    return middle
