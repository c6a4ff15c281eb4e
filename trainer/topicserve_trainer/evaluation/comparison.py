"""Pairs two versions' out-of-sample predictions, for the promotion gate and the report."""

from dataclasses import replace

import numpy as np

from topicserve_core.manifest import NEW_TOPIC, ModelInfo
from topicserve_trainer.evaluation.predictions import Predictions
from topicserve_trainer.evaluation.validation import Validation


class Comparison:
    """Every array has one row for each text that both versions were validated on."""

    def __init__(
        self, base: ModelInfo, before: Validation, info: ModelInfo, after: Validation
    ) -> None:
        _, base_rows, self.rows = np.intersect1d(before.digests, after.digests, return_indices=True)
        after = after[self.rows]
        # The base version's rows, with the documents as they are labelled now.
        self.before = before = replace(before[base_rows], documents=after.documents)
        self.old = Predictions.of(base, before.logits, before.readable)
        self.new = Predictions.of(info, after.logits, after.readable)
        # The id of the heaviest topic. NEW_TOPIC also stands for -1: no known word.
        self.old_ids = np.array([*(topic.id for topic in base.topics), NEW_TOPIC])[self.old.topics]
        self.new_ids = np.array([*(topic.id for topic in info.topics), NEW_TOPIC])[self.new.topics]
