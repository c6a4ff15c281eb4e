"""What the model said of labelled documents before it learnt from them.

Small fine-tunes hold nothing out, so these answers are what calibrates a model that gets its
labels a few at a time. They come from earlier versions, so they err towards low confidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from topicserve_core.arrays import Floats, Ints, Mask, read_arrays, write_arrays
from topicserve_core.corpus import Document
from topicserve_core.manifest import ModelInfo, Topic
from topicserve_core.scoring import TopicScorer
from topicserve_trainer.build import Build
from topicserve_trainer.calibration import calibrate
from topicserve_trainer.metrics import is_right
from topicserve_trainer.split import text_digest
from topicserve_trainer.whole import indicator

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
        """Those kept with a version, over its topics."""
        if (checkpoint / _FILE).exists():
            return cls(**read_arrays(checkpoint / _FILE)).over(info.topics)
        ids = np.array([topic.id for topic in info.topics])
        return cls(ids, np.empty(0, np.uint64), np.empty((0, len(ids)), np.float32))

    def over(self, topics: Sequence[Topic]) -> Self:
        """Without the answers whose best topic is gone. A newer topic comes last in each."""
        ids = np.array([topic.id for topic in topics])
        kept = np.isin(self.topic_ids[self.logits.argmax(axis=1)], ids)
        logits = self.logits[kept].min(axis=1, keepdims=True).repeat(len(ids), axis=1)
        _, old, new = np.intersect1d(self.topic_ids, ids, return_indices=True)
        logits[:, new] = self.logits[kept][:, old]
        return replace(self, topic_ids=ids, digests=self.digests[kept], logits=logits)

    def adding(self, documents: Sequence[Document], logits: Floats) -> Self:
        digests = np.array([_digest(document) for document in documents], np.uint64)
        new = np.flatnonzero(~np.isin(digests, self.digests))
        new = new[np.sort(np.unique(digests[new], return_index=True)[1])]
        return replace(
            self,
            digests=np.concatenate([self.digests, digests[new]])[-_MOST_KEPT:],
            logits=np.concatenate([self.logits, logits[new].astype(np.float32)])[-_MOST_KEPT:],
        )

    def calibrate(self, info: ModelInfo, build: Build) -> ModelInfo:
        """Make up the number of a build's labelled held-out documents, and stay with its files."""
        if not (checkpoint := build.draft.checkpoint):
            return info
        write_arrays(checkpoint / _FILE, vars(self))
        labelled = [(row, d) for row, d in enumerate(build.draft.documents) if d.labels]
        taught = [d for _, d in labelled if d.correction and not d.held_out]
        logits, found = self.over(info.topics)._of(taught)
        if are_picked_mistakes(info, logits, found):
            return info
        held_out = {row: d for row, d in labelled if d.held_out}
        logits = np.vstack([logits, build.logits[list(held_out)]])
        return calibrate(info, logits, _truth(info, [*found, *held_out.values()]))

    def _of(self, documents: Sequence[Document]) -> tuple[Floats, list[Document]]:
        """The answers for any of these documents, and those documents."""
        by_digest = {_digest(document): document for document in documents}
        rows = [row for row, digest in enumerate(self.digests.tolist()) if digest in by_digest]
        return self.logits[rows], [by_digest[digest] for digest in self.digests[rows].tolist()]


def _digest(document: Document) -> int:
    return int.from_bytes(text_digest(document.text))


def _truth(info: ModelInfo, documents: Sequence[Document]) -> Mask:
    return np.asarray(indicator([d.labels for d in documents], info.labels).toarray() > 0)
