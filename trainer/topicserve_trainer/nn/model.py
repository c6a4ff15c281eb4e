"""The interface between a topic model and the shared training loop."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn

from topicserve_core.inference.scoring import topic_classes
from topicserve_core.io.arrays import Mask
from topicserve_core.manifest import Topic
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.data.vocabulary import TermSettings
from topicserve_trainer.nn.encoder import TermEncoder
from topicserve_trainer.nn.sparse import Batch

# The tensor dimensions whose size and order can change from one version to the next.
Axis = Literal["table_rows", "topics", "classes", "topic_words", "authors"]
Axes = dict[str, tuple[Axis | None, ...]]


def axes_of(module: nn.Module, prefix: str, axis: Axis) -> Axes:
    """For a submodule all of whose tensors have `axis` first."""
    entries = module.state_dict(prefix=f"{prefix}.")
    return {name: (axis,) for name, value in entries.items() if value.dim()}


def class_membership(topics: Sequence[Topic]) -> Tensor:
    """One-hot [topics, classes]. A class is a label or, after the labels, an unlabelled topic."""
    return nn.functional.one_hot(torch.as_tensor(topic_classes(topics))).float()


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    # Adam's, for everything but the term tables.
    learning_rate: float
    # RowAdagrad's, for the term tables. With None they use Adam like the rest.
    table_learning_rate: float | None = None
    table_damping: float = 2.0
    term_dropout: float = 0.0
    # Where labelled documents are fewer than this share, each batch gets more of them.
    labelled_share: float = 0.0
    # "decay" holds the rates for half of the steps and then lowers them to zero.
    shape: Literal["constant", "decay", "one_cycle"] = "decay"
    validations: int = 12
    # Stop after this many validations without a better held-out loss. None runs every step.
    patience: int | None = 4


class TopicModel(nn.Module, ABC):
    """Built on the CPU for one dataset, initialized, and trained. Only its encoder is exported.

    `warnings` collects what the user should know, such as two topics with redundant keywords.
    """

    encoder: TermEncoder

    def __init__(self, dataset: Dataset, settings: TrainSettings) -> None:
        super().__init__()
        self.settings = settings
        self.warnings: list[str] = []

    @classmethod
    @abstractmethod
    def term_settings(cls, settings: TrainSettings) -> TermSettings: ...

    @abstractmethod
    def initialize(self, dataset: Dataset, *, warm: bool) -> None:
        """Data-dependent initialization. If `warm`, the parent's weights are already loaded."""

    def reset_rows(self, rows: Tensor) -> None:
        """Zero these rows of the term tables, before a warm start."""
        for table in self.encoder.term_tables():
            table.weight.data[rows] = 0
            table.squared_gradients[rows] = 0

    def reinitialize_topics(self, dataset: Dataset, members: Mask) -> None:
        """After a warm start: refit the decoder of each topic that has `members` to those alone.

        members: [documents, topics]
        """

    def on_shard(self, shard: Dataset) -> None:
        """Batches now come from another shard: recompute any per-document buffers."""

    @abstractmethod
    def schedule(self, dataset: Dataset, *, warm: bool) -> Schedule: ...

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Named terms whose sum is minimised, each a mean over the batch.

        Outside training mode it samples nothing, so that validations can be compared.
        """

    def on_train_end(self) -> None:
        """Called once training is over, before the export."""

    @abstractmethod
    def word_log_probs(self) -> Tensor:
        """[topics, topic words]"""

    @abstractmethod
    def axes(self) -> Axes:
        """The leading axes of each state_dict entry whose size depends on the dataset.

        A fine-tune uses them to carry each weight to its new place. Entries of TermTables need
        only be listed if their width is an axis too.
        """

    def write_extras(self, dataset: Dataset, bundle: Path) -> None:
        """Add any files of its own to the version's bundle."""
