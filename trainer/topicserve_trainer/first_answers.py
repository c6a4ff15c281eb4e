"""What the model said of labelled documents before it learnt from them.

Small fine-tunes hold nothing out, so these answers are what calibrates a model that gets its
labels a few at a time. They come from earlier versions, so they err towards low confidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from topicserve_core.arrays import Floats, Ints, Mask, read_arrays, write_arrays
from topicserve_core.corpus import Document
from topicserve_core.manifest import ModelInfo
from topicserve_core.scoring import TopicScorer
from topicserve_trainer.dataset import indicator
from topicserve_trainer.metrics import is_right
from topicserve_trainer.split import text_digest

_FILE = "first_answers.safetensors"
_MOST_KEPT = 300
# Documents that the model got right less often than this were picked for being its mistakes.
_LEAST_ACCURACY = 0.25


def are_picked_mistakes(info: ModelInfo, logits: Floats, documents: Sequence[Document]) -> bool:
    """If so they are no sample of what the model sees, and must neither score nor calibrate it."""
    truth = _truth(info, documents)
    if not (known := truth.any(axis=1)).any():
        return False
    scores = TopicScorer.of(info)(logits[known])[1]
    return bool(is_right(scores, truth[known]).mean() < _LEAST_ACCURACY)


@dataclass(frozen=True)
class FirstAnswers:
    topic_ids: Ints
    # Of each document's text.
    digests: Ints
    logits: Floats  # [documents, topics]

    @classmethod
    def read(cls, checkpoint: Path, info: ModelInfo) -> Self:
        """Those that were given over the topics that `info` has."""
        ids = np.array([topic.id for topic in info.topics])
        if (checkpoint / _FILE).exists():
            kept = cls(**read_arrays(checkpoint / _FILE))
            if np.array_equal(kept.topic_ids, ids):
                return kept
        return cls(ids, np.empty(0, np.uint64), np.empty((0, len(ids)), np.float32))

    def write(self, checkpoint: Path) -> None:
        write_arrays(checkpoint / _FILE, vars(self))

    def adding(self, documents: Sequence[Document], logits: Floats) -> "FirstAnswers":
        digests = np.array([_digest(document) for document in documents], np.uint64)
        new = np.flatnonzero(~np.isin(digests, self.digests))
        new = new[np.sort(np.unique(digests[new], return_index=True)[1])]
        return FirstAnswers(
            self.topic_ids,
            np.concatenate([self.digests, digests[new]])[-_MOST_KEPT:],
            np.concatenate([self.logits, logits[new].astype(np.float32)])[-_MOST_KEPT:],
        )

    def evidence(self, info: ModelInfo, documents: Sequence[Document]) -> tuple[Floats, Mask]:
        """Logits and true labels, of those answers whose documents are among these."""
        by_digest = {_digest(document): document for document in documents if document.labels}
        rows = [row for row, digest in enumerate(self.digests.tolist()) if digest in by_digest]
        found = [by_digest[digest] for digest in self.digests[rows].tolist()]
        if are_picked_mistakes(info, self.logits[rows], found):
            rows, found = [], []
        return self.logits[rows], _truth(info, found)


def _digest(document: Document) -> int:
    return int.from_bytes(text_digest(document.text))


def _truth(info: ModelInfo, documents: Sequence[Document]) -> Mask:
    return np.asarray(indicator([d.labels for d in documents], info.labels).toarray() > 0)
