"""Training batches: one pass over each of the corpus's shards in turn, for as long as needed."""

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

# Repeated rows are sampled this many extra times, but add at most this share to a batch.
_REPEATS, _MAX_REPEATED_SHARE = 3, 0.25


def repeated_share(dataset: Dataset) -> float:
    """How many repeated rows are added to a batch, as a share of its size."""
    return min(_REPEATS * len(dataset.repeated) / len(dataset.training), _MAX_REPEATED_SHARE)


class Batcher:
    """Copies the dataset to the device once. After that, a batch sends only row numbers."""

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
        """Endless batches, all full. The dataset's repeated rows are oversampled.

        So are labelled documents, where they are less than `labelled_share` of the corpus.
        """
        training, repeated = self._dataset.training, self._dataset.repeated
        labelled = training[np.diff(self._dataset.labels.indptr)[training] > 0]
        shortfall = max(round(batch_size * (labelled_share - len(labelled) / len(training))), 0)
        streams = [
            (self._shuffled(training), batch_size),
            (self._shuffled(labelled), min(len(labelled), shortfall)),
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
    """Cycles through `shards`, or stays on `dataset` if there are none."""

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
        steps_per_pass = math.ceil(dataset.training_size / self._count / schedule.batch_size)
        self._steps_per_shard = steps_per_pass if self._count > 1 else schedule.steps
        self.batcher = Batcher(dataset, device, self._seed)

    def batches(self, first_step: int = 0, rng_state: Tensor | None = None) -> Iterator[Batch]:
        """To resume, give the state that the batcher's generator had after `first_step` batches."""
        schedule = self._schedule
        shards_done, steps_done = divmod(first_step, self._steps_per_shard)
        while True:
            if shards_done and self._shards:
                self._load_shard(self._shards, shards_done)
            if steps_done and rng_state is not None:
                self.batcher.generator.set_state(rng_state)
            rows = self.batcher.training_rows(schedule.batch_size, schedule.labelled_share)
            for chosen in islice(rows, steps_done, self._steps_per_shard):
                yield self.batcher.batch(chosen, schedule.term_dropout)
            del rows
            shards_done, steps_done = shards_done + 1, 0

    @torch.no_grad()
    def _load_shard(self, read: ReadShard, shards_done: int) -> None:
        del self.batcher  # Or two shards would be in memory.
        shard = read(shards_done % self._count)
        self._model.on_shard(shard)
        self._model.to(self._device)
        self.batcher = Batcher(shard, self._device, self._seed + shards_done)
