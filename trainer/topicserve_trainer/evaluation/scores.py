"""The scores in a manifest. Each comes with its count and its 95% interval."""

import math

import numpy as np

from topicserve_core.inference.scoring import TopicScorer
from topicserve_core.intervals import MIN_SCORED
from topicserve_core.io.arrays import Floats, Mask
from topicserve_core.manifest import ModelInfo
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.evaluation.calibration import calibrate
from topicserve_trainer.evaluation.metrics import bootstrapped, f1_scores, label_scores
from topicserve_trainer.evaluation.validation import Validation

_CALIBRATION_FOLDS = 4


def calibrate_and_score(info: ModelInfo, validation: Validation) -> ModelInfo:
    scored = validation[validation.is_scored]
    truth, readable = scored.truth(info), scored.readable

    def fitted_to(rows: Mask) -> ModelInfo:
        return calibrate(info, scored.logits[rows & readable], truth[rows & readable])

    # Cross-fitted, so that no document's confidence was fitted to its own label.
    scores, selected = np.zeros(truth.shape), np.zeros(truth.shape, bool)
    folds = np.arange(len(scored)) % _CALIBRATION_FOLDS
    for fold in range(_CALIBRATION_FOLDS if len(scored) >= MIN_SCORED else 0):
        scorer, rows = TopicScorer.of(fitted_to(folds != fold)), (folds == fold) & readable
        scores[rows] = scorer(scored.logits[rows])[1]
        selected[rows] = scorer.selected(scores[rows])
    figures = {"held_out_documents": float(len(validation)), **label_scores(scores, truth)}
    if info.multi_label and len(scored) >= MIN_SCORED:
        figures |= bootstrapped(
            "micro_f1", lambda rows: f1_scores(selected[rows], truth[rows])[1], len(scored)
        )
    return fitted_to(readable).model_copy(update={"scores": figures})


def perplexity(dataset: Dataset, weights: Floats, word_log_probs: Floats) -> dict[str, float]:
    """Held-out perplexity, unless too few have words. weights: [held-out documents, topics]"""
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
