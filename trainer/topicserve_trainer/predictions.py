"""What a model said of some documents, and how that compares with their labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from topicserve_core.arrays import Floats, Ints, Mask
from topicserve_core.corpus import Document
from topicserve_core.engine import Engine, Options
from topicserve_core.record import Record
from topicserve_trainer import metrics

_BATCH_SIZE = 256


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
    labels = engine.info.labels
    columns = {label: column for column, label in enumerate(labels)}
    # By identity, since the topics of a draft have no ids yet.
    positions = {id(topic): position for position, topic in enumerate(engine.info.topics)}
    scores = np.full((len(texts), len(labels)), -np.inf)
    selected = np.zeros(scores.shape, bool)
    topics, abstained = np.full(len(texts), -1), np.zeros(len(texts), bool)
    for start in range(0, len(texts), _BATCH_SIZE):
        results = engine.infer(texts[start : start + _BATCH_SIZE], Options(None, min_confidence))
        for row, result in enumerate(results, start):
            abstained[row] = result.label is None
            if result.topics:
                topics[row] = positions[id(result.topics[0][0])]
                for label, score in result.labels:
                    scores[row, columns[label]] = score
    if labels:
        read = topics != -1
        selected[read] = engine.scorer.selected(scores[read])
    return Predictions(labels, scores, selected, topics, abstained)


def judge(predictions: Predictions, documents: Sequence[Document]) -> LabelQuality:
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
    return LabelQuality(
        accuracy=right.mean(),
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
