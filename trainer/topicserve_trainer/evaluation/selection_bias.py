"""Tests whether labelled documents are a random sample, and so may score and calibrate a model.

People label what the model got wrong, or was unsure of, or sent to one queue. Such documents rank
unevenly among the rest, by confidence or by topic, where a random sample ranks uniformly.
"""

import math
from collections.abc import Sequence

import numpy as np

from topicserve_core.io.arrays import Floats
from topicserve_core.store.segments import PrequentialScore
from topicserve_trainer.evaluation.metrics import is_precise

# Fewer labels hide too large a bias.
MIN_TESTED = 100
# Critical z values, for p of about 0.01 and 0.001.
_Z_WEAK, _Z_STRONG = 2.5, 3.3
# The Kolmogorov-Smirnov critical value for p = 0.001.
_KS_STRONG = 1.95
# A floor, so that a very large sample is not rejected for a harmless shift.
_MIN_STANDARD_ERROR = 0.012
# Below this accuracy the documents are mostly mistakes, and above the other only confirmations.
_MIN_ACCURACY, _MAX_ACCURACY = 0.25, 0.98


def percentile_ranks(weights: Floats, reference: Floats) -> Floats:
    """[documents, 2]: each one's percentile in the reference by confidence, and by topic.

    Both are topic weights [documents, topics], with zeros for a document with no known word.
    """
    random = np.random.default_rng(0)  # It breaks ties.
    ranks = []
    for by_topic in (0, 2):
        own, others = (w.max(axis=1) + by_topic * w.argmax(axis=1) for w in (weights, reference))
        below, up_to = (np.sort(others).searchsorted(own, side) for side in ("left", "right"))
        ranks.append((below + random.random(len(own)) * (up_to - below + 1)) / (len(others) + 1))
    return np.column_stack(ranks)


def is_plainly_biased(sample: Sequence[PrequentialScore], reference_size: int) -> bool:
    """Whether the bias is clear. The test is strict enough to repeat as the sample grows."""
    noise = _standard_error(len(sample), reference_size) * math.sqrt(12)
    ranks = np.sort([(a.confidence_rank, a.topic_rank) for a in sample], axis=0)
    uniform = (np.arange(len(ranks))[:, None] + 0.5) / len(ranks)
    correct = _known_outcomes(sample)
    shortfall = _MIN_ACCURACY * len(correct) - sum(correct)
    return bool(
        abs(_confidence_z(sample, reference_size)) > _Z_STRONG
        or np.abs(ranks - uniform).max() > _KS_STRONG * noise
        or shortfall > _Z_WEAK * math.sqrt(len(correct) * _MIN_ACCURACY * (1 - _MIN_ACCURACY))
    )


def is_large_enough(sample: Sequence[PrequentialScore], already_scored: int) -> bool:
    """Whether the sample is large enough to test. A lower accuracy needs more documents."""
    correct = _known_outcomes(sample)
    accuracy = float(np.mean(correct)) if correct else 1.0
    return len(sample) >= MIN_TESTED and is_precise(accuracy, len(sample) + already_scored)


def looks_random(sample: Sequence[PrequentialScore], reference_size: int) -> bool:
    correct, z = _known_outcomes(sample), _confidence_z(sample, reference_size)
    limit = _Z_WEAK / 2 if correct and np.mean(correct) >= _MAX_ACCURACY else _Z_WEAK
    return -_Z_WEAK < z < limit and not is_plainly_biased(sample, reference_size)


def _confidence_z(sample: Sequence[PrequentialScore], reference_size: int) -> float:
    """How much more confident the model was than usual, in standard errors (Mann-Whitney)."""
    mean = float(np.mean([score.confidence_rank for score in sample]))
    return (mean - 0.5) / _standard_error(len(sample), reference_size)


def _standard_error(count: int, reference_size: int) -> float:
    """Of the mean rank."""
    return max(math.sqrt((1 / count + 1 / max(reference_size, 1)) / 12), _MIN_STANDARD_ERROR)


def _known_outcomes(sample: Sequence[PrequentialScore]) -> list[bool]:
    return [score.was_right for score in sample if score.was_right is not None]
