"""The Dirichlet VAE (Burkhardt and Kramer, 2019): a free weight for each topic and word."""

from torch import Tensor, nn

from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.fantom.model import Fantom
from topicserve_trainer.nn.model import Axes


class Dvae(Fantom):
    def __init__(self, dataset: Dataset, settings: TrainSettings) -> None:
        super().__init__(dataset, settings)
        topics = len(dataset.topics)
        self.topic_words = nn.Parameter(self.words.initial_logits(topics))
        if self.authors:
            self.topic_authors = nn.Parameter(self.authors.initial_logits(topics))

    def word_logits(self) -> Tensor:
        return self.topic_words

    def author_logits(self) -> Tensor:
        return self.topic_authors

    def init_topics(self, word_log_probs: Tensor, author_log_probs: Tensor) -> None:
        self.topic_words.copy_(word_log_probs)
        if self.authors:
            self.topic_authors.copy_(author_log_probs)

    def axes(self) -> Axes:
        return super().axes() | {
            "topic_words": ("topics", "topic_words"),
            "topic_authors": ("topics", "authors"),
        }
