"""How good the served answers are, given nothing but the texts."""

from dataclasses import dataclass

import numpy as np

from topicserve_client import TopicClient
from topicserve_core.corpus import Document
from topicserve_trainer.metrics import calibration_error


@dataclass(frozen=True)
class Quality:
    documents: int
    accuracy: float  # Of the best-scored label. A document with no labels counts as wrong.
    calibration_error: float
    abstained_share: float  # Of documents that got no `label`.


def measure(target: str, model: str, documents: list[Document]) -> Quality:
    with TopicClient(target) as client:
        results = client.infer_topics(model, [document.text for document in documents], top_k=1)
    right = np.array(
        [
            bool(result.labels) and result.labels[0].name in document.labels
            for result, document in zip(results, documents, strict=True)
        ]
    )
    confidence = np.array([result.confidence for result in results])
    return Quality(
        documents=len(results),
        accuracy=float(right.mean()),
        calibration_error=calibration_error(confidence, right),
        abstained_share=sum(result.label is None for result in results) / len(results),
    )
