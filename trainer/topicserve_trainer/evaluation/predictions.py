"""What a model said of some documents, and how that compares with their labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from topicserve_core.analysis.vocabulary import Features
from topicserve_core.corpus import Document
from topicserve_core.engine import Engine, Options, Scores
from topicserve_core.intervals import wilson_interval
from topicserve_core.io.arrays import Floats, Ints, Mask
from topicserve_core.record import Record
from topicserve_trainer.evaluation import metrics
from topicserve_trainer.evaluation.validation import engine_logits


class Predictions(NamedTuple):
    labels: list[str]
    # [documents, labels]. Minus infinity for a document that the model cannot read.
    scores: Floats
    # [documents, labels]: the labels said to apply.
    selected: Mask
    # [documents]: the heaviest topic, or -1.
    topics: Ints
    # [documents]: whether a caller would get no label.
    abstained: Mask


class LabelQuality(Record):
    """None where a measure does not apply. docs/evaluation.md defines each."""

    accuracy: float | None = None
    accuracy_low: float | None = None
    accuracy_high: float | None = None
    macro_f1: float | None = None
    micro_f1: float | None = None
    auc: float | None = None
    top_3_accuracy: float | None = None
    top_5_accuracy: float | None = None
    calibration_error: float | None = None
    abstained_share: float | None = None
    answered_accuracy: float | None = None
    purity: float | None = None
    nmi: float | None = None


def predict(engine: Engine, texts: Sequence[str], min_confidence: float = 0.0) -> Predictions:
    """The answers that a caller would get."""
    return predict_from_logits(engine, *engine_logits(engine, texts), min_confidence)


def predict_from_logits(
    engine: Engine, logits: Floats, readable: Mask, min_confidence: float = 0.0
) -> Predictions:
    labels = engine.info.labels
    weights, scores = engine.scorer(logits)
    no_terms = Features(np.empty(0), np.empty(0, int), np.zeros(len(logits) + 1, int))
    scored = Scores(no_terms, logits, weights, scores, readable.astype(float), 0.0)
    results = engine.results(scored, Options(1, min_confidence))
    selected = engine.scorer.selected(scores) if labels else scores > 0
    return Predictions(
        labels,
        np.where(readable[:, None], scores, -np.inf),
        selected & readable[:, None],
        np.where(readable, weights.argmax(axis=1), -1),
        np.array([result.label is None for result in results], bool),
    )


def classification_metrics(predictions: Predictions, documents: Sequence[Document]) -> LabelQuality:
    """Documents with no label count only towards the share of abstentions."""
    abstained_share = float(predictions.abstained.mean()) if predictions.labels else None
    rows = [row for row, document in enumerate(documents) if document.labels]
    if not rows:
        return LabelQuality(abstained_share=abstained_share)
    true_labels = [documents[row].labels for row in rows]
    # Labels that the model lacks come last. They are never offered, so they count against it.
    names = dict.fromkeys([*predictions.labels, *(name for own in true_labels for name in own)])
    columns = {name: column for column, name in enumerate(names)}
    first_labels = np.array([columns[own[0]] for own in true_labels])
    purity = metrics.purity(predictions.topics[rows], first_labels)
    nmi = metrics.normalized_mutual_information(predictions.topics[rows], first_labels)
    if not predictions.labels:
        return LabelQuality(purity=purity, nmi=nmi)

    truth = np.zeros((len(rows), len(names)), bool)
    for row, own in enumerate(true_labels):
        truth[row, [columns[name] for name in own]] = True
    padding = (0, 0), (0, len(names) - len(predictions.labels))
    scores = np.pad(predictions.scores[rows], padding, constant_values=-np.inf)
    best = scores.max(axis=1)
    right = metrics.is_right(scores, truth) & (best > -np.inf)
    answered = right[~predictions.abstained[rows]]
    macro_f1, micro_f1 = metrics.f1_scores(np.pad(predictions.selected[rows], padding), truth)
    low, high = wilson_interval(right.mean(), len(right))
    return LabelQuality(
        accuracy=right.mean(),
        accuracy_low=low,
        accuracy_high=high,
        macro_f1=macro_f1,
        micro_f1=micro_f1,
        auc=metrics.macro_auc(scores, truth),
        top_3_accuracy=metrics.top_k_accuracy(scores, truth, 3),
        top_5_accuracy=metrics.top_k_accuracy(scores, truth, 5),
        calibration_error=metrics.calibration_error(best.clip(0, 1), right),
        abstained_share=abstained_share,
        answered_accuracy=answered.mean() if len(answered) else None,
        purity=purity,
        nmi=nmi,
    )
