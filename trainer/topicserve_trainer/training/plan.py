"""What to build, and where. A training and a fine-tune differ only in their plans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import torch

from topicserve_core.io.arrays import Ints
from topicserve_core.manifest import Topic
from topicserve_core.store.segments import StoredDocument
from topicserve_core.system.parallel import Mapper, on_all_cores
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.nn.sentences.cache import SentenceCache
from topicserve_trainer.progress import Progress, silent
from topicserve_trainer.training.resume import Resume
from topicserve_trainer.training.warm_start import Checkpoint


@dataclass(frozen=True)
class FineTuneTargets:
    """What a fine-tune asks of the model. Values are row and topic indexes."""

    # The request's documents, and those of them whose labels the parent has not learnt.
    sent: Sequence[int] = ()
    unlearnt: Sequence[int] = ()
    # From each document of a merged topic to the topic that it joins.
    merged: Mapping[int, int] = field(default_factory=dict)
    # Documents that should keep the parent's topic weights.
    distilled: Sequence[int] = ()
    # Keywords and bans that were removed, and must be unlearnt.
    removed_keywords: Sequence[str] = ()

    def within(self, rows: Ints) -> Self:
        """Renumbered for a shard that has these rows of the corpus."""
        place = {row: index for index, row in enumerate(rows.tolist())}
        return replace(
            self,
            sent=[place[row] for row in self.sent],
            unlearnt=[place[row] for row in self.unlearnt],
            merged={place[row]: topic for row, topic in self.merged.items() if row in place},
            distilled=[place[row] for row in self.distilled],
        )


@dataclass(frozen=True)
class TrainingPlan:
    documents: Sequence[StoredDocument]
    topics: Sequence[Topic]
    settings: TrainSettings
    parent: Checkpoint | None = None
    targets: FineTuneTargets = field(default_factory=FineTuneTargets)
    # So little changed that the parent's weights are patched, and not trained.
    patch_only: bool = False
    # The folds' labels may have been picked, and must be tested for selection bias.
    test_labels: bool = False


@dataclass(frozen=True)
class Workspace:
    """With `resume`, whatever an interrupted run left in `folder` is not redone."""

    folder: Path
    device: torch.device
    progress: Progress = silent
    # CTM's sentence encoder.
    sentences: SentenceCache | None = None
    # Runs the text analysis.
    mapper: Mapper = on_all_cores
    resume: Resume | None = None

    @property
    def bundle(self) -> Path:
        return self.folder / "bundle"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint"
