"""What a topic model gives the shared training loop."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from torch import Tensor, nn

from topicserve_core.io.arrays import Mask
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.data.vocabulary import TermSettings
from topicserve_trainer.nn.encoder import TermEncoder
from topicserve_trainer.nn.sparse import Batch

# What a dimension of a tensor runs over. These change from version to version.
Axis = Literal["table_rows", "topics", "groups", "topic_words", "authors"]
Axes = dict[str, tuple[Axis | None, ...]]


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
    """Built on the CPU for one dataset; then `start`, the loop, and export of its encoder.

    `warnings` collects what the user should hear, such as a keyword that no document holds.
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
        """Set the starting point. If `warm`, the parent version's weights are already loaded."""

    def reset_rows(self, rows: Tensor) -> None:
        """Unlearn these rows of the term tables, before a warm start."""
        for table in self.encoder.term_tables():
            table.weight.data[rows] = 0
            table.squared_gradients[rows] = 0

    def reinitialize_topics(self, dataset: Dataset, members: Mask) -> None:
        """After a warm start: describe each topic that has `members` by them alone.

        members: [documents, topics]
        """

    def on_shard(self, shard: Dataset) -> None:
        """Batches now come from another shard: renew whatever is kept for each document."""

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
