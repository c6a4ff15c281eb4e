"""The batches of a whole training: one pass over each shard of the corpus, round and round."""

import math
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from topicserve_core.io.arrays import Ints
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.nn.model import Schedule, TopicModel
from topicserve_trainer.nn.sparse import Batch, SparseRows

# Repeated rows come round this many times more, but add at most this share to a batch.
_REPEATS, _MAX_REPEATED_SHARE = 3, 0.25


def repeated_share(dataset: Dataset) -> float:
    """How many repeated rows are added to a batch, as a share of its size."""
    return min(_REPEATS * len(dataset.repeated) / len(dataset.training), _MAX_REPEATED_SHARE)


class Batcher:
    """Copies the dataset to the device once. After that, only row numbers travel."""

    def __init__(self, dataset: Dataset, device: torch.device, random_seed: int) -> None:
        self._dataset = dataset
        self._device = device
        self._random = np.random.default_rng(random_seed)
        self.generator = torch.Generator(device).manual_seed(random_seed)
        self._inputs = SparseRows(dataset.features @ dataset.term_rows, device)
        self._counts = SparseRows(dataset.counts, device)
        self._authors = SparseRows(dataset.authors, device)
        self._labels = torch.as_tensor(dataset.labels.astype(bool).toarray(), device=device)

    def batch(self, rows: Ints, term_dropout: float = 0.0) -> Batch:
        chosen = torch.as_tensor(rows, dtype=torch.int64, device=self._device)
        inputs = self._inputs.take(chosen)
        return Batch(
            rows=chosen,
            inputs=inputs.dropout(term_dropout, self.generator) if term_dropout else inputs,
            clean_inputs=inputs,
            counts=self._counts.take(chosen),
            authors=self._authors.take(chosen),
            labels=self._labels[chosen],
        )

    def training_rows(self, batch_size: int, labelled_share: float = 0.0) -> Iterator[Ints]:
        """Endless batches, all full. The dataset's repeated rows come round more often.

        So do labelled documents, where they are less than `labelled_share` of the corpus.
        """
        training, repeated = self._dataset.training, self._dataset.repeated
        labelled = training[np.diff(self._dataset.labels.indptr)[training] > 0]
        lacking = max(round(batch_size * (labelled_share - len(labelled) / len(training))), 0)
        streams = [
            (self._shuffled(training), batch_size),
            (self._shuffled(labelled), min(len(labelled), lacking)),
            (self._shuffled(repeated), math.ceil(batch_size * repeated_share(self._dataset))),
        ]
        while True:
            yield np.array([row for rows, count in streams for row in islice(rows, count)])

    def _shuffled(self, rows: Ints) -> Iterator[int]:
        while len(rows):
            yield from self._random.permutation(rows).tolist()


# Reads the shard of this number.
ReadShard = Callable[[int], Dataset]


class Loader:
    """Without `shards`, it stays on `dataset`. It can begin at any step."""

    def __init__(
        self,
        model: TopicModel,
        dataset: Dataset,
        shards: ReadShard | None,
        schedule: Schedule,
        device: torch.device,
    ) -> None:
        self._model, self._shards, self._schedule, self._device = model, shards, schedule, device
        self._seed = model.settings.random_seed
        self._count = dataset.shard_count if shards else 1
        a_pass = math.ceil(dataset.training_size / self._count / schedule.batch_size)
        self._steps_per_shard = a_pass if self._count > 1 else schedule.steps
        self.batcher = Batcher(dataset, device, self._seed)

    def batches(self, first_step: int = 0, dropout: Tensor | None = None) -> Iterator[Batch]:
        """`dropout` is what `dropout_state` was after `first_step` batches."""
        schedule = self._schedule
        turn, done = divmod(first_step, self._steps_per_shard)
        while True:
            if turn and self._shards:
                del self.batcher  # Or there would be two in memory.
                self.batcher = self._next_shard(self._shards(turn % self._count), turn)
            if done and dropout is not None:
                self.batcher.generator.set_state(dropout.cpu())
            rows = self.batcher.training_rows(schedule.batch_size, schedule.labelled_share)
            for chosen in islice(rows, done, self._steps_per_shard):
                yield self.batcher.batch(chosen, schedule.term_dropout)
            del rows
            turn, done = turn + 1, 0

    def dropout_state(self) -> Tensor:
        return self.batcher.generator.get_state()

    def _next_shard(self, shard: Dataset, turn: int) -> Batcher:
        with torch.no_grad():
            self._model.on_shard(shard)
        self._model.to(self._device)
        return Batcher(shard, self._device, self._seed + turn)
