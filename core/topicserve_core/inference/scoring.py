"""From an encoder's outputs to topic weights and label scores."""

from collections.abc import Sequence

import numpy as np

from topicserve_core.io.arrays import Floats, Ints, Mask
from topicserve_core.manifest import ModelInfo, Topic, labels_of

# No weight is exactly 0, so labels can be compared even when a topic with no label takes all.
_MIN_LOGIT = -600.0
# The standard deviation of a document's label logits at which the temperature applies as it is.
_TYPICAL_SPREAD = 3.0


def topic_classes(topics: Sequence[Topic]) -> Ints:
    """Each topic's group: first one for each label, then one for each topic with no label."""
    groups = {label: group for group, label in enumerate(labels_of(topics))}
    unlabelled = iter(range(len(groups), len(groups) + len(topics)))
    return np.array([next(unlabelled) if t.label is None else groups[t.label] for t in topics])


class TopicScorer:
    """A label's score is the weight of its topics, as a share of all topics that have a label.

    The temperature sharpens or flattens the weights of whole groups, and leaves each label's
    split between its topics alone. So calibrating never changes which label is best.

    A document's temperature rises with the spread of its label logits, to the power `spread_power`:
    a lead counts for less where all the logits are far apart.
    """

    def __init__(
        self, topics: Sequence[Topic], temperature: float = 1.0, spread_power: float = 0.0
    ) -> None:
        self._temperature, self._spread_power = temperature, spread_power
        self._label_count = len(labels_of(topics))
        self._groups = topic_classes(topics)
        self._membership = np.eye(self._groups.max() + 1)[self._groups]

    @staticmethod
    def of(info: ModelInfo) -> "TopicScorer":
        """The scorer that a version answers with."""
        if info.multi_label:
            return MultiLabelScorer(info)
        return TopicScorer(info.topics, info.temperature, info.spread_power)

    def __call__(self, logits: Floats) -> tuple[Floats, Floats]:
        """[documents, topics] to weights [documents, topics] and scores [documents, labels]."""
        odds = _relative_odds(logits.astype(np.float64))
        group_odds = odds @ self._membership
        group_logits = np.log(group_odds)
        groups = _relative_odds(group_logits / self._temperatures(group_logits))
        groups /= groups.sum(axis=1, keepdims=True)
        labels = groups[:, : self._label_count]
        return odds * (groups / group_odds)[:, self._groups], labels / labels.sum(1, keepdims=True)

    def selected(self, scores: Floats) -> Mask:
        """The labels that apply, given their scores [documents, labels]. The best always does."""
        best: Mask = np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
        return best

    def label_logits(self, logits: Floats) -> tuple[Floats, Floats]:
        """The log of each label's odds [documents, labels], and of all labels' [documents, 1]."""
        odds = (_relative_odds(logits.astype(np.float64)) @ self._membership)[
            :, : self._label_count
        ]
        shift = logits.max(axis=1, keepdims=True)
        return np.log(odds) + shift, np.log(odds.sum(axis=1, keepdims=True)) + shift

    def _temperatures(self, group_logits: Floats) -> Floats | float:
        if not self._spread_power:
            return self._temperature
        # np.std would take several times as long on one document.
        labels, count = group_logits[:, : self._label_count], self._label_count
        centred = labels - labels.sum(axis=1, keepdims=True) / count
        spread = np.sqrt((centred * centred).sum(axis=1, keepdims=True) / count)
        factors: Floats = ((1 + spread) / (1 + _TYPICAL_SPREAD)) ** self._spread_power
        return self._temperature * factors


class MultiLabelScorer(TopicScorer):
    """A label's score is the probability that it applies, so several can be near 1.

    The labels share the document's topic weight in proportion to their scores.
    """

    def __init__(self, info: ModelInfo) -> None:
        super().__init__(info.topics, info.temperature)
        self._normaliser_weight, self._offset = info.normaliser_weight, info.label_offset
        self._thresholds = np.array(info.thresholds)

    def __call__(self, logits: Floats) -> tuple[Floats, Floats]:
        weights, _ = super().__call__(logits)
        own, total = self.label_logits(logits)
        log_odds = (own - self._normaliser_weight * total) / self._temperature + self._offset
        scores = 1 / (1 + np.exp(-np.maximum(log_odds, _MIN_LOGIT)))
        before = weights @ self._membership
        after = before.copy()
        labelled = after[:, : self._label_count]
        labelled[:] = scores / scores.sum(1, keepdims=True) * labelled.sum(1, keepdims=True)
        return weights / np.maximum(before, 1e-300)[:, self._groups] * after[
            :, self._groups
        ], scores

    def selected(self, scores: Floats) -> Mask:
        return super().selected(scores) | (scores >= self._thresholds)


def _relative_odds(logits: Floats) -> Floats:
    odds: Floats = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), _MIN_LOGIT))
    return odds
