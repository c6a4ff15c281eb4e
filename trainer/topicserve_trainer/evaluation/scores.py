"""The scores in a manifest. Each comes with its count and its 95% interval."""

import math
from collections.abc import Callable

import numpy as np

from topicserve_core.inference.scoring import TopicScorer
from topicserve_core.intervals import MIN_SCORED, wilson_interval
from topicserve_core.io.arrays import Floats, Ints, Mask
from topicserve_core.manifest import ModelInfo
from topicserve_trainer.data.corpus import indicator
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.evaluation import metrics
from topicserve_trainer.evaluation.calibration import calibrate
from topicserve_trainer.evaluation.validation import Validation

_CALIBRATION_FOLDS = 4
_RESAMPLES = 100


def truth_of(validation: Validation, info: ModelInfo) -> Mask:
    """[documents, labels]"""
    return np.asarray(
        indicator([d.labels for d in validation.documents], info.labels).toarray() > 0
    )


def calibrate_and_score(info: ModelInfo, validation: Validation) -> ModelInfo:
    scored = validation[validation.is_scored]
    truth, readable = truth_of(scored, info), scored.readable

    def fitted_to(rows: Mask) -> ModelInfo:
        return calibrate(info, scored.logits[rows & readable], truth[rows & readable])

    # Cross-fitted, so that no document's confidence was fitted to its own label.
    scores, selected = np.zeros(truth.shape), np.zeros(truth.shape, bool)
    parts = np.arange(len(scored)) % _CALIBRATION_FOLDS
    for part in range(_CALIBRATION_FOLDS if len(scored) >= MIN_SCORED else 0):
        scorer, rows = TopicScorer.of(fitted_to(parts != part)), (parts == part) & readable
        scores[rows] = scorer(scored.logits[rows])[1]
        selected[rows] = scorer.selected(scores[rows])
    figures = {"held_out_documents": float(len(validation)), **label_scores(scores, truth)}
    if info.multi_label and len(scored) >= MIN_SCORED:
        figures |= bootstrapped(
            "micro_f1", lambda rows: metrics.f1_scores(selected[rows], truth[rows])[1], len(scored)
        )
    return fitted_to(readable).model_copy(update={"scores": figures})


def label_scores(scores: Floats, truth: Mask) -> dict[str, float]:
    """Both are [documents, labels]. A document with no known word scores 0, and counts as wrong."""
    figures = {"held_out_labelled": float(len(truth))}
    if len(truth) < MIN_SCORED:
        return figures
    confidence = scores.max(axis=1)
    right = metrics.is_right(scores, truth) & (confidence > 0)
    low, high = wilson_interval(right.mean(), len(right))
    figures |= {"accuracy": float(right.mean()), "accuracy_low": low, "accuracy_high": high}
    return figures | bootstrapped(
        "calibration_error",
        lambda rows: metrics.calibration_error(confidence[rows], right[rows]),
        len(right),
    )


def bootstrapped(name: str, measure: Callable[[Ints], float], count: int) -> dict[str, float]:
    """A measure of `count` documents, which it takes by row, and the ends of its interval."""
    value = measure(np.arange(count))
    resamples = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
    # Resampling shows no spread where nothing went wrong. The rule of three bounds that case.
    margin = max(1.96 * float(np.std(list(map(measure, resamples)))), 3 / count)
    low, high = max(value - margin, 0.0), value + margin
    return {name: value, f"{name}_low": low, f"{name}_high": high if value > 1 else min(high, 1.0)}


def perplexity(dataset: Dataset, weights: Floats, word_log_probs: Floats) -> dict[str, float]:
    """Of the held-out documents, whose topic weights are given. Nothing if they are too few."""
    counts = dataset.counts[dataset.held_out].tocoo()
    probs = np.einsum("nk,kn->n", weights[counts.row], np.exp(word_log_probs)[:, counts.col])
    losses = np.bincount(counts.row, -counts.data * np.log(probs + 1e-12))
    lengths = np.bincount(counts.row, counts.data)
    losses, lengths = losses[lengths > 0], lengths[lengths > 0]
    if len(lengths) < MIN_SCORED:
        return {}
    return {"perplexity_documents": len(lengths)} | bootstrapped(
        "perplexity", lambda rows: math.exp(losses[rows].sum() / lengths[rows].sum()), len(lengths)
    )
