"""A model's predictions for some documents, and their classification metrics."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from topicserve_core.corpus import Document
from topicserve_core.engine import Engine
from topicserve_core.inference.scoring import TopicScorer
from topicserve_core.io.arrays import Floats, Ints, Mask
from topicserve_core.manifest import ModelInfo
from topicserve_core.record import Record
from topicserve_trainer.evaluation import metrics
from topicserve_trainer.evaluation.validation import engine_logits


class Predictions(NamedTuple):
    labels: list[str]
    # [documents, labels], from 0 to 1. All 0 for a document with no known word.
    scores: Floats
    # [documents, labels]: the labels said to apply.
    selected: Mask
    # [documents]: the heaviest topic, or -1.
    topics: Ints
    # [documents]: whether a caller would get no label.
    abstained: Mask

    @classmethod
    def of(cls, info: ModelInfo, logits: Floats, readable: Mask, min_confidence: float = 0) -> Self:
        """What `Engine.results` says, as arrays."""
        scorer = TopicScorer.of(info)
        weights, scores = scorer(logits)
        scores, topics = scores * readable[:, None], weights.argmax(axis=1)
        selected = scorer.selected(scores) & readable[:, None] if info.labels else scores > 0
        has_label = np.array([topic.label is not None for topic in info.topics])[topics]
        answered = readable & has_label & (scores.max(axis=1, initial=0) >= min_confidence)
        return cls(info.labels, scores, selected, np.where(readable, topics, -1), ~answered)

    def against(self, documents: Sequence[Document]) -> tuple[Self, Mask]:
        """The rows of the documents that have labels, and their truth [rows, labels].

        Labels that the model lacks are added as last columns. They score 0, and so count as wrong.
        """
        rows = [row for row, document in enumerate(documents) if document.labels]
        unknown = {label for document in documents for label in document.labels} - {*self.labels}
        labels, padding = [*self.labels, *sorted(unknown)], ((0, 0), (0, len(unknown)))
        scores, selected = np.pad(self.scores[rows], padding), np.pad(self.selected[rows], padding)
        labelled = type(self)(labels, scores, selected, self.topics[rows], self.abstained[rows])
        return labelled, metrics.multi_hot((documents[row].labels for row in rows), labels)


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
    return Predictions.of(engine.info, *engine_logits(engine, texts), min_confidence)


def classification_metrics(predictions: Predictions, documents: Sequence[Document]) -> LabelQuality:
    """Documents with no label count only towards the share of abstentions."""
    abstained_share = float(predictions.abstained.mean()) if predictions.labels else None
    labelled, truth = predictions.against(documents)
    if not len(truth):
        return LabelQuality(abstained_share=abstained_share)
    classes = np.array([labelled.labels.index(d.labels[0]) for d in documents if d.labels])
    purity, nmi = metrics.purity_and_nmi(labelled.topics, classes)
    if not predictions.labels:
        return LabelQuality(purity=purity, nmi=nmi)

    scores = labelled.scores
    correct = metrics.is_correct(metrics.best_labels(scores), truth)
    answered = correct[~labelled.abstained]
    macro_f1, micro_f1 = metrics.f1_scores(labelled.selected, truth)
    return LabelQuality(
        **metrics.accuracy_figures(correct),
        macro_f1=macro_f1,
        micro_f1=micro_f1,
        auc=metrics.macro_auc(scores, truth),
        top_3_accuracy=metrics.top_k_accuracy(scores, truth, 3),
        top_5_accuracy=metrics.top_k_accuracy(scores, truth, 5),
        calibration_error=metrics.calibration_error(scores.max(axis=1), correct),
        abstained_share=abstained_share,
        answered_accuracy=answered.mean() if len(answered) else None,
        purity=purity,
        nmi=nmi,
    )
