"""The batches of a whole training: one pass over each window of the corpus, round and round."""

import math
from collections.abc import Callable, Iterator
from itertools import islice

import torch
from torch import Tensor

from topicserve_trainer.batches import Batch, Batcher
from topicserve_trainer.dataset import Dataset
from topicserve_trainer.model import Schedule, TopicModel

# Reads the window of this number.
Windows = Callable[[int], Dataset]


class Feed:
    """Without `windows`, it stays on `dataset`. It can begin at any step."""

    def __init__(
        self,
        model: TopicModel,
        dataset: Dataset,
        windows: Windows | None,
        schedule: Schedule,
        device: torch.device,
    ) -> None:
        self._model, self._windows, self._schedule, self._device = model, windows, schedule, device
        self._seed = model.settings.random_seed
        self._count = len(dataset.whole.windows) if windows else 1
        a_pass = math.ceil(dataset.training_size / self._count / schedule.batch_size)
        self._steps_a_turn = a_pass if self._count > 1 else schedule.steps
        self.batcher = Batcher(dataset, device, self._seed)

    def batches(self, first_step: int = 0, dropout: Tensor | None = None) -> Iterator[Batch]:
        """`dropout` is what `dropout_state` was after `first_step` batches."""
        schedule = self._schedule
        turn, done = divmod(first_step, self._steps_a_turn)
        while True:
            if turn and self._windows:
                del self.batcher  # Or there would be two in memory.
                self.batcher = self._turn_to(self._windows(turn % self._count), turn)
            if done and dropout is not None:
                self.batcher.generator.set_state(dropout.cpu())
            rows = self.batcher.training_rows(schedule.batch_size, schedule.labelled_share)
            for chosen in islice(rows, done, self._steps_a_turn):
                yield self.batcher.batch(chosen, schedule.term_dropout)
            del rows
            turn, done = turn + 1, 0

    def dropout_state(self) -> Tensor:
        return self.batcher.generator.get_state()

    def _turn_to(self, window: Dataset, turn: int) -> Batcher:
        with torch.no_grad():
            self._model.turn_to(window)
        self._model.to(self._device)
        return Batcher(window, self._device, self._seed + turn)
