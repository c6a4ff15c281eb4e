"""Decoders: from a document's topic weights to its words, or to its authors."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from topicserve_trainer.batches import SparseRows
from topicserve_trainer.model import Axes, Axis


class Decoder(nn.Module, ABC):
    @abstractmethod
    def forward(self, topic_weights: Tensor, counts: SparseRows) -> Tensor:
        """Each document's negative log-likelihood.

        topic_weights: [documents, topics]; counts: [documents, items]
        """

    @abstractmethod
    def log_probs(self) -> Tensor:
        """[topics, items]"""

    @abstractmethod
    def axes(self, prefix: str, items: Axis) -> Axes:
        """Its part of TopicModel.axes, when it is the attribute named `prefix`."""


def mixture_loss(topic_weights: Tensor, item_probs: Tensor, counts: SparseRows) -> Tensor:
    """Negative log-likelihood when each item is drawn from one topic. It reads only the entries.

    topic_weights: [documents, topics]; item_probs: [topics, items]
    """
    by_item = item_probs.T.contiguous().index_select(0, counts.columns)
    probs = (topic_weights.index_select(0, counts.rows) * by_item).sum(dim=1)
    return -counts.row_sums(counts.values * (probs + 1e-12).log())


class MixtureDecoder(Decoder):
    """Each topic is a distribution over the items, as in LDA."""

    def __init__(self, topics: int, items: int) -> None:
        super().__init__()
        # A new item starts as unlikely as a rare one, whatever the topic.
        self.logits = nn.Parameter(torch.full((topics, items), -12.0))

    @torch.no_grad()
    def start_from(self, counts: Tensor) -> None:
        """counts: [topics, items]. They are smoothed towards the corpus's own distribution."""
        background = (counts.sum(dim=0) + 1) / (counts.sum() + counts.shape[1])
        smoothed = counts + 0.05 * (counts.sum(dim=1, keepdim=True) + 1) * background
        self.logits.copy_(smoothed.log().log_softmax(dim=1))

    def forward(self, topic_weights: Tensor, counts: SparseRows) -> Tensor:
        return mixture_loss(topic_weights, self.logits.softmax(dim=1), counts)

    def log_probs(self) -> Tensor:
        return self.logits.log_softmax(dim=1)

    def axes(self, prefix: str, items: Axis) -> Axes:
        return {f"{prefix}.logits": ("topics", items)}


class ProductDecoder(Decoder):
    """A linear layer, batch normalisation and a softmax over all items (FANToM, appendix A)."""

    def __init__(self, topics: int, items: int) -> None:
        super().__init__()
        self.linear = nn.Linear(topics, items, bias=False)
        self.norm = nn.BatchNorm1d(items, affine=False)
        self.bias = nn.Parameter(torch.zeros(items))

    def forward(self, topic_weights: Tensor, counts: SparseRows) -> Tensor:
        log_probs = (self.norm(self.linear(topic_weights)) + self.bias).log_softmax(dim=1)
        return -counts.row_sums(counts.values * log_probs[counts.rows, counts.columns])

    def log_probs(self) -> Tensor:
        norm = self.norm
        logits = nn.functional.batch_norm(self.linear.weight.T, norm.running_mean, norm.running_var)
        return (logits + self.bias).log_softmax(dim=1)

    def axes(self, prefix: str, items: Axis) -> Axes:
        per_item = ("bias", "norm.running_mean", "norm.running_var")
        axes: Axes = {f"{prefix}.{name}": (items,) for name in per_item}
        axes[f"{prefix}.linear.weight"] = (items, "topics")
        return axes
