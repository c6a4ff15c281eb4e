"""ECRTM (Wu et al., 2023): ETM, with each topic at the centre of its own cluster of words."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from topicserve_trainer.fantom.etm import Etm
from topicserve_trainer.nn.sparse import Batch

_INVERSE_TEMPERATURE = 20
_SINKHORN_ROUNDS = 20


class Ecrtm(Etm):
    def backbone_losses(self, batch: Batch, topic_logits: Tensor) -> dict[str, Tensor]:
        cost = clustering_loss(self.topic_vectors, self.word_vectors)
        return {"clustering": self.preset.clustering_weight * cost}


def clustering_loss(topic_vectors: Tensor, word_vectors: Tensor) -> Tensor:
    """The cost of the cheapest plan that gives every topic an equal share of the words.

    Distances are between directions: otherwise shrinking every vector would be cheapest of all.
    At the best plan, the gradient of the entropy-regularised cost is the plan itself, so nothing
    need flow back through Sinkhorn's rounds.
    """
    lengths = word_vectors.square().sum(dim=1).add(1e-12).sqrt()
    squared_distances = 2 - 2 * (normalize(topic_vectors) @ word_vectors.T) / lengths
    return (sinkhorn_plan(squared_distances) * squared_distances).sum()


@torch.no_grad()
def sinkhorn_plan(costs: Tensor) -> Tensor:
    """The transport plan with uniform marginals. costs: [topics, words]"""
    topics, words = costs.shape
    # Shifting a word's costs leaves the plan as it is, and keeps the kernel within float32.
    kernel = (-_INVERSE_TEMPERATURE * costs).softmax(dim=0) + 1e-20
    word_scales = costs.new_ones(words)
    for _ in range(_SINKHORN_ROUNDS):
        topic_scales = 1 / (topics * (kernel @ word_scales))
        word_scales = 1 / (words * (topic_scales @ kernel))
    plan: Tensor = topic_scales[:, None] * kernel * word_scales
    return plan
