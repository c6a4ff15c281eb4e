"""From an encoder's outputs to topic weights and label scores."""

from collections.abc import Sequence

import numpy as np

from topicserve_core.arrays import Floats, Ints
from topicserve_core.manifest import Topic, labels_of

# No weight is exactly 0, so labels can be compared even when a topic with no label takes all.
_LEAST_LOGIT = -600.0


def topic_groups(topics: Sequence[Topic]) -> Ints:
    """Each topic's group: first one for each label, then one for each topic with no label."""
    groups = {label: group for group, label in enumerate(labels_of(topics))}
    unlabelled = iter(range(len(groups), len(groups) + len(topics)))
    return np.array([next(unlabelled) if t.label is None else groups[t.label] for t in topics])


class TopicScorer:
    """A label's score is the weight of its topics, as a share of all topics that have a label.

    The temperature sharpens or flattens the weights of whole groups, and leaves each label's
    split between its topics alone. So calibrating never changes which label is best.
    """

    def __init__(self, topics: Sequence[Topic], temperature: float = 1.0) -> None:
        self._temperature = temperature
        self._label_count = len(labels_of(topics))
        self._groups = topic_groups(topics)
        self._membership = np.eye(self._groups.max() + 1)[self._groups]

    def __call__(self, logits: Floats) -> tuple[Floats, Floats]:
        """[documents, topics] to weights [documents, topics] and scores [documents, labels]."""
        odds = _relative_odds(logits.astype(np.float64))
        group_odds = odds @ self._membership
        groups = _relative_odds(np.log(group_odds) / self._temperature)
        groups /= groups.sum(axis=1, keepdims=True)
        labels = groups[:, : self._label_count]
        return odds * (groups / group_odds)[:, self._groups], labels / labels.sum(1, keepdims=True)


def _relative_odds(logits: Floats) -> Floats:
    odds: Floats = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), _LEAST_LOGIT))
    return odds
