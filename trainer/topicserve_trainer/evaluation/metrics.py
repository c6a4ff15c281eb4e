"""The one definition of each label metric. Importing scikit-learn's would cost `evaluate` 1.5 s.

scores: [documents, labels], from 0 to 1, where 0 means that the label was not offered at all.
truth: the same shape, true where the document has the label.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.special import entr

from topicserve_core.intervals import MIN_SCORED, wilson_interval
from topicserve_core.io.arrays import Floats, Ints, Mask
from topicserve_trainer.data.corpus import indicator

_CALIBRATION_BINS = 15
_MAX_STANDARD_ERROR = 0.03
_RESAMPLES = 100


def multi_hot(rows: Iterable[Sequence[str]], labels: Sequence[str]) -> Mask:
    """[rows, labels]"""
    return np.asarray(indicator(rows, labels).toarray() > 0)


def best_labels(scores: Floats | Mask) -> Ints:
    """Each document's best-scored column, or -1 if all score 0."""
    return np.asarray(np.pad(scores, ((0, 0), (1, 0))).argmax(axis=1) - 1)


def is_correct(labels: Ints, truth: Mask) -> Mask:
    """Whether each document's predicted label is one of its own. -1 never is."""
    return np.asarray((truth & (np.arange(truth.shape[1]) == labels[:, None])).any(axis=1))


def accuracy_figures(correct: Mask) -> dict[str, float]:
    """Accuracy and its 95% interval."""
    low, high = wilson_interval(correct.mean(), len(correct))
    return {"accuracy": float(correct.mean()), "accuracy_low": low, "accuracy_high": high}


def is_precise(accuracy: float, count: int) -> bool:
    """Whether an accuracy on `count` documents has an interval narrow enough to calibrate by."""
    low, high = wilson_interval(accuracy, max(count, 1))
    return high - low <= 2 * 1.96 * _MAX_STANDARD_ERROR


def confidence_bins(confidence: Floats) -> Ints:
    """Which of 15 bins of equal width each falls in."""
    bins: Ints = np.minimum((confidence * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    return bins


def calibration_error(confidence: Floats, correct: Mask) -> float:
    """Expected calibration error (ECE)."""
    bins = confidence_bins(confidence)
    return float(np.abs(np.bincount(bins, correct - confidence)).sum() / len(correct))


def top_k_accuracy(scores: Floats, truth: Mask, k: int) -> float:
    """The share of documents with one of their own labels among their k best."""
    best = (-scores).argsort(axis=1, kind="stable")[:, :k]
    return float(np.take_along_axis(truth & (scores > 0), best, axis=1).any(axis=1).mean())


def f1_scores(selected: Mask, truth: Mask) -> tuple[float, float]:
    """Macro and micro F1. A label that is never true and never selected is left out."""
    hits = 2 * (selected & truth).sum(axis=0)
    totals = selected.sum(axis=0) + truth.sum(axis=0)
    return float((hits[totals > 0] / totals[totals > 0]).mean()), float(hits.sum() / totals.sum())


def macro_auc(scores: Floats, truth: Mask) -> float | None:
    """The mean one-against-rest ROC AUC; None if no label has both positives and negatives."""
    areas = []
    for column, is_true in zip(scores.T, truth.T, strict=True):
        own, others = column[is_true], np.sort(column[~is_true])
        if len(own) and len(others):
            # A tie counts half.
            below = (others.searchsorted(own, "left") + others.searchsorted(own, "right")) / 2
            areas.append(below.mean() / len(others))
    return float(np.mean(areas)) if areas else None


def purity_and_nmi(clusters: Ints, classes: Ints) -> tuple[float, float]:
    """NMI is mutual information over the arithmetic mean of the two entropies."""
    rows, columns = (np.unique(ids, return_inverse=True)[1] for ids in (clusters, classes))
    joint = coo_array((np.ones(len(rows)), (rows, columns))).toarray() / len(rows)
    marginals = entr(joint.sum(axis=0)).sum() + entr(joint.sum(axis=1)).sum()
    nmi = max(2 * (1 - entr(joint).sum() / marginals), 0.0) if joint.size > 1 else 1.0
    return float(joint.max(axis=1).sum()), float(nmi)


def label_scores(scores: Floats, truth: Mask) -> dict[str, float]:
    """A manifest's accuracy and calibration error, unless there are too few documents."""
    figures = {"held_out_labelled": float(len(truth))}
    if len(truth) < MIN_SCORED:
        return figures
    confidence, correct = scores.max(axis=1), is_correct(best_labels(scores), truth)
    figures |= accuracy_figures(correct)
    return figures | bootstrapped(
        "calibration_error",
        lambda rows: calibration_error(confidence[rows], correct[rows]),
        len(correct),
    )


def bootstrapped(name: str, measure: Callable[[Ints], float], count: int) -> dict[str, float]:
    """A measure and its 95% interval. `measure` takes the rows of a resample of the documents."""
    value = measure(np.arange(count))
    resamples = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
    # With no mistakes, every resample is the same. The rule of three bounds that case.
    margin = max(1.96 * float(np.std(list(map(measure, resamples)))), 3 / count)
    low, high = max(value - margin, 0.0), value + margin
    return {name: value, f"{name}_low": low, f"{name}_high": high if value > 1 else min(high, 1.0)}
