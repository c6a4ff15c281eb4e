"""Keeps each topic's id and name when a model is retrained."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from topicserve_core.manifest import Topic

# Below this similarity of their words, two topics with no label are different topics.
_MIN_SIMILARITY = 0.3


def inherit_start(planned: Sequence[Topic], live: Sequence[Topic]) -> list[Topic]:
    """Before training: give each planned topic the words of a live one of its label to start from.

    Where fine-tunes edited that topic's keywords, the edits are made again, and they fix its id.
    """
    waiting = defaultdict(list)
    for topic in sorted(live, key=lambda topic: not topic.keyword_edits):
        waiting[topic.label].append(topic)
    topics = []
    for topic in planned:
        if waiting[topic.label]:
            old = waiting[topic.label].pop(0)
            fixed = {"id": old.id, "name": old.name} if old.keyword_edits else {}
            topic = topic.model_copy(update={"words": old.words, **fixed})
            topic = topic.with_keyword_edits(old.keyword_edits)
        topics.append(topic)
    return topics


def inherit_ids(trained: Sequence[Topic], live: Sequence[Topic]) -> list[Topic]:
    """After training: match topics by label, then by their words. The rest stay new."""
    result = list(trained)
    kept_ids = {topic.id for topic in trained}
    for label in {topic.label for topic in trained}:
        places = [i for i, t in enumerate(trained) if t.label == label and not t.id]
        earlier = [t for t in live if t.label == label and t.id not in kept_ids]
        similarity = np.array([[_similarity(trained[i], old) for old in earlier] for i in places])
        similarity = similarity.reshape(len(places), len(earlier))
        for row, column in zip(*linear_sum_assignment(similarity, maximize=True), strict=True):
            if label is not None or similarity[row, column] >= _MIN_SIMILARITY:
                identity = {"id": earlier[column].id, "name": earlier[column].name}
                result[places[row]] = trained[places[row]].model_copy(update=identity)
    return result


def _similarity(first: Topic, second: Topic) -> float:
    """The Bhattacharyya coefficient of their top words, from 0 to 1."""
    a, b = dict(first.words), dict(second.words)
    shared = sum(math.sqrt(a[word] * b[word]) for word in a.keys() & b.keys())
    return shared and shared / math.sqrt(sum(a.values()) * sum(b.values()))
