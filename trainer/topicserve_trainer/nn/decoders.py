"""Decoders: from a document's topic weights to its words, or to its authors.

A decoder is only the likelihood. The model passes it `logits` [topics, items], which are either
parameters or products of embeddings. It returns each document's negative log-likelihood.

topic_weights: [documents, topics]; counts: [documents, items]
"""

import torch
from torch import Tensor, nn

from topicserve_trainer.nn.sparse import SparseRows

# A word or author that a fine-tune adds starts as unlikely as a rare one.
RARE_LOGIT = -12.0


def mixture_loss(topic_weights: Tensor, item_probs: Tensor, counts: SparseRows) -> Tensor:
    """Each item is drawn from one topic. item_probs: [topics, items]"""
    by_item = item_probs.T.contiguous().index_select(0, counts.columns)
    probs = (topic_weights.index_select(0, counts.rows) * by_item).sum(dim=1)
    return -counts.row_sums(counts.values * (probs + 1e-12).log())


class MixtureDecoder(nn.Module):
    """Each topic is a distribution over the items, as in LDA."""

    def __init__(self, items: int) -> None:
        super().__init__()
        self.items = items

    def forward(self, topic_weights: Tensor, logits: Tensor, counts: SparseRows) -> Tensor:
        return mixture_loss(topic_weights, logits.softmax(dim=1), counts)

    def log_probs(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(dim=1)

    def initial_logits(self, topics: int) -> Tensor:
        return torch.full((topics, self.items), RARE_LOGIT)


class ProductDecoder(nn.Module):
    """A linear layer, batch normalisation and a softmax over all items (FANToM, appendix A)."""

    def __init__(self, items: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(items, affine=False)
        self.bias = nn.Parameter(torch.zeros(items))

    def forward(self, topic_weights: Tensor, logits: Tensor, counts: SparseRows) -> Tensor:
        log_probs = (self.norm(topic_weights @ logits) + self.bias).log_softmax(dim=1)
        return -counts.row_sums(counts.values * log_probs[counts.rows, counts.columns])

    def log_probs(self, logits: Tensor) -> Tensor:
        logits = nn.functional.batch_norm(logits, self.norm.running_mean, self.norm.running_var)
        return (logits + self.bias).log_softmax(dim=1)

    def initial_logits(self, topics: int) -> Tensor:
        return 0.05 * torch.randn(topics, len(self.bias))
