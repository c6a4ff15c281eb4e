"""The last layer of S2vNTM's encoder, and its decoder."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from topicserve_trainer.config.settings import Temperature
from topicserve_trainer.nn.encoder import ExportableLayer
from topicserve_trainer.nn.onnx_graph import Graph
from topicserve_trainer.nn.ridge import ridge

_TINY = 1e-12
_BANNED_LOGIT = -50.0


class TemperedDirection(ExportableLayer):
    """The vMF's mean direction times the temperature (eq. 9), as topic logits.

    A softmax of a unit vector alone is nearly flat: at most 0.23 on one of ten topics.
    """

    def __init__(self, topics: int, temperature: float, kind: Temperature) -> None:
        super().__init__()
        initial = torch.full((topics if kind == "per-topic" else 1,), math.log(temperature))
        self.log_temperature = nn.Parameter(initial, requires_grad=kind != "fixed")

    def forward(self, value: Tensor) -> Tensor:
        return self.temper(self.direction(value))

    def direction(self, value: Tensor) -> Tensor:
        return value / (value.square().sum(dim=1, keepdim=True) + _TINY).sqrt()

    def temper(self, direction: Tensor) -> Tensor:
        return direction * self.log_temperature.exp()

    def to_onnx(self, graph: Graph, value: str) -> str:
        squares = graph.op("ReduceSum", graph.op("Mul", value, value), np.array([1]))
        direction = graph.op("Div", value, graph.op("Sqrt", graph.op("Add", squares, _TINY)))
        return graph.op("Mul", direction, self.log_temperature.exp())


class EmbeddingDecoder(nn.Module):
    """A topic's words are a softmax of its embedding against frozen word embeddings (eq. 4)."""

    def __init__(self, background: Tensor, banned: Tensor, dimension: int) -> None:
        super().__init__()
        topics, words = banned.shape
        self.topic_embeddings = nn.Parameter(0.1 * torch.randn(topics, dimension))
        # Of unit length.
        self.word_embeddings = nn.Buffer(torch.zeros(words, dimension))
        # [words]: the log-probabilities of a topic whose embedding is zero.
        self.background = nn.Buffer(background.log_softmax(dim=0), persistent=False)
        self.banned = nn.Buffer(banned, persistent=False)

    def forward(self) -> Tensor:
        """[topics, words] of log-probabilities."""
        logits = self.topic_embeddings @ self.word_embeddings.T + self.background
        return logits.masked_fill(self.banned, _BANNED_LOGIT).log_softmax(dim=1)

    @torch.no_grad()
    def fit_counts(self, counts: Tensor) -> None:
        """Fit the topics to expected word counts, [topics, words]."""
        lift = counts / counts.sum(dim=1, keepdim=True).clamp(min=_TINY) / self.background.exp()
        # Least squares on the log of the lift, with more weight on the frequent words.
        weights = (self.background / 4).exp()[:, None]
        design = nn.functional.pad(self.word_embeddings, (0, 1), value=1.0) * weights
        targets = (lift.T + 0.1).log() * weights
        penalty = 1e-3 * float(design.square().sum(dim=0).mean())
        solution = ridge(design.numpy(), targets.numpy(), penalty)
        self.topic_embeddings.copy_(torch.as_tensor(solution[:-1].T))
