"""Drift metrics, which need no labels: confidence, unknown words and the topic mix."""

from collections.abc import Sequence

import numpy as np

from topicserve_core.engine import Result, Scores, Status
from topicserve_core.manifest import Manifest
from topicserve_server.telemetry import metrics

_UNSURE_BELOW = 0.5
# The topic mix is a moving average over about this many documents.
_MIX_DOCUMENTS = 5_000
_MIN_DOCUMENTS = 200


class ModelHealth:
    """Of one version. Used only on the event loop."""

    def __init__(self, manifest: Manifest) -> None:
        name = manifest.model
        self._documents = {
            status: metrics.DOCUMENTS.labels(name, status.value) for status in Status
        }
        self._unknown_words = metrics.UNKNOWN_WORDS.labels(name)
        self._confidence = metrics.CONFIDENCE.labels(name)
        self._unsure = metrics.UNSURE.labels(name)
        self._trained_mix = np.array([topic.share for topic in manifest.topics])
        self._mix = np.zeros(len(manifest.topics))

    def observe(self, scores: Scores, results: Sequence[Result]) -> None:
        statuses = [result.status for result in results]
        for status in set(statuses):
            self._documents[status].inc(statuses.count(status))
        confidences = [result.confidence for result in results]
        self._confidence.inc(sum(confidences))
        if unsure := sum(confidence < _UNSURE_BELOW for confidence in confidences):
            self._unsure.inc(unsure)
        self._unknown_words.inc(sum(1 - result.known_word_share for result in results))
        self._mix *= (1 - 1 / _MIX_DOCUMENTS) ** len(results)
        self._mix += np.sign(scores.known_word_share) @ scores.topics

    def drift(self) -> float:
        """The total variation distance between the recent topic mix and the training corpus's."""
        if (documents := self._mix.sum()) < _MIN_DOCUMENTS:
            return 0.0
        return float(np.abs(self._mix / documents - self._trained_mix).sum() / 2)
