"""The embedded topic model (Dieng et al., 2020): topics, words and authors share one space."""

from pathlib import Path

import torch
from torch import Tensor, nn

from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.fantom.model import Fantom
from topicserve_trainer.fantom.space import SharedSpace
from topicserve_trainer.fantom.word_vectors import initial_word_vectors
from topicserve_trainer.nn.decoders import RARE_LOGIT
from topicserve_trainer.nn.embeddings import extend_embeddings, word_features
from topicserve_trainer.nn.model import Axes
from topicserve_trainer.nn.ridge import ridge

_RIDGE = 1e-3


class Etm(Fantom):
    """An item's logit is its overall frequency, plus its vector's product with the topic's.

    Word vectors start with entries of about 1, so that Adam's steps only refine them.
    """

    def __init__(self, dataset: Dataset, settings: TrainSettings) -> None:
        super().__init__(dataset, settings)
        size = self.preset.embedding_size
        words, authors = len(dataset.topic_words), len(dataset.author_ids)
        self.topic_vectors = nn.Parameter(0.1 * torch.randn(len(dataset.topics), size))
        self.word_vectors = nn.Parameter(torch.zeros(words, size))
        self.author_vectors = nn.Parameter(0.1 * torch.randn(authors, size))
        self.word_frequencies = nn.Parameter(torch.full((words,), RARE_LOGIT))
        self.author_frequencies = nn.Parameter(torch.full((authors,), RARE_LOGIT))
        self._scale: float = size**-0.5

    def word_logits(self) -> Tensor:
        return self._scale * self.topic_vectors @ self.word_vectors.T + self.word_frequencies

    def author_logits(self) -> Tensor:
        return self._scale * self.topic_vectors @ self.author_vectors.T + self.author_frequencies

    @torch.no_grad()
    def initialize(self, dataset: Dataset, *, warm: bool) -> None:
        vectors = (self.word_vectors * self._scale).numpy()
        if not warm:
            vectors = initial_word_vectors(dataset, self.settings, self.preset.embedding_size)
        vectors = extend_embeddings(word_features(dataset), vectors)
        self.word_vectors.copy_(torch.as_tensor(vectors) / self._scale)
        super().initialize(dataset, warm=warm)

    def init_topics(self, word_log_probs: Tensor, author_log_probs: Tensor) -> None:
        self.word_frequencies.copy_(word_log_probs.mean(dim=0))
        self.author_frequencies.copy_(author_log_probs.mean(dim=0))
        lifts = (word_log_probs - self.word_frequencies).T / self._scale
        self.topic_vectors.copy_(_least_squares(self.word_vectors, lifts))
        lifts = (author_log_probs - self.author_frequencies) / self._scale
        self.author_vectors.copy_(_least_squares(self.topic_vectors, lifts))

    def axes(self) -> Axes:
        return super().axes() | {
            "topic_vectors": ("topics",),
            "word_vectors": ("topic_words",),
            "word_frequencies": ("topic_words",),
            "author_vectors": ("authors",),
            "author_frequencies": ("authors",),
        }

    def write_extras(self, dataset: Dataset, bundle: Path) -> None:
        SharedSpace(
            words=dataset.topic_word_texts(),
            author_ids=dataset.author_ids,
            topic_vectors=self.topic_vectors.numpy(force=True),
            word_vectors=self.word_vectors.numpy(force=True),
            author_vectors=self.author_vectors.numpy(force=True),
        ).write(bundle)


def _least_squares(inputs: Tensor, outputs: Tensor) -> Tensor:
    penalty = _RIDGE * float(inputs.square().sum()) + 1e-6
    return torch.as_tensor(ridge(inputs.numpy(force=True), outputs.numpy(force=True), penalty).T)
