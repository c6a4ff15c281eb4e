"""Decoders: from a document's topic weights to its words, or to its authors.

A decoder is the likelihood alone. Its `logits` [topics, items] come from the model, which may
hold them outright or work them out from embeddings.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from topicserve_trainer.nn.model import Axes, Axis
from topicserve_trainer.nn.sparse import SparseRows


class Decoder(nn.Module, ABC):
    def __init__(self, items: int) -> None:
        super().__init__()
        self.items = items

    @abstractmethod
    def forward(self, topic_weights: Tensor, logits: Tensor, counts: SparseRows) -> Tensor:
        """Each document's negative log-likelihood.

        topic_weights: [documents, topics]; counts: [documents, items]
        """

    @abstractmethod
    def log_probs(self, logits: Tensor) -> Tensor:
        """[topics, items]"""

    @abstractmethod
    def initial_logits(self, topics: int) -> Tensor:
        """What suits this decoder when nothing is known of the items."""

    def axes(self, prefix: str, items: Axis) -> Axes:
        """Its part of TopicModel.axes, when it is the attribute named `prefix`."""
        entries = self.state_dict(prefix=f"{prefix}.")
        return {name: (items,) for name, value in entries.items() if value.dim()}


def mixture_loss(topic_weights: Tensor, item_probs: Tensor, counts: SparseRows) -> Tensor:
    """Negative log-likelihood when each item is drawn from one topic. It reads only the entries.

    topic_weights: [documents, topics]; item_probs: [topics, items]
    """
    by_item = item_probs.T.contiguous().index_select(0, counts.columns)
    probs = (topic_weights.index_select(0, counts.rows) * by_item).sum(dim=1)
    return -counts.row_sums(counts.values * (probs + 1e-12).log())


class MixtureDecoder(Decoder):
    """Each topic is a distribution over the items, as in LDA."""

    def forward(self, topic_weights: Tensor, logits: Tensor, counts: SparseRows) -> Tensor:
        return mixture_loss(topic_weights, logits.softmax(dim=1), counts)

    def log_probs(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(dim=1)

    def initial_logits(self, topics: int) -> Tensor:
        # A new item starts as unlikely as a rare one, whatever the topic.
        return torch.full((topics, self.items), -12.0)


class ProductDecoder(Decoder):
    """A linear layer, batch normalisation and a softmax over all items (FANToM, appendix A)."""

    def __init__(self, items: int) -> None:
        super().__init__(items)
        self.norm = nn.BatchNorm1d(items, affine=False)
        self.bias = nn.Parameter(torch.zeros(items))

    def forward(self, topic_weights: Tensor, logits: Tensor, counts: SparseRows) -> Tensor:
        log_probs = (self.norm(topic_weights @ logits) + self.bias).log_softmax(dim=1)
        return -counts.row_sums(counts.values * log_probs[counts.rows, counts.columns])

    def log_probs(self, logits: Tensor) -> Tensor:
        logits = nn.functional.batch_norm(logits, self.norm.running_mean, self.norm.running_var)
        return (logits + self.bias).log_softmax(dim=1)

    def initial_logits(self, topics: int) -> Tensor:
        return 0.05 * torch.randn(topics, self.items)
