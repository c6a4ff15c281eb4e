"""FANToM's loss terms. Each returns one value a document."""

import torch
from torch import Tensor

from topicserve_trainer.nn.losses import margin_cross_entropy


def alignment_loss(label_logits: Tensor, labels: Tensor, margin: float) -> Tensor:
    """Cross-entropy of the posterior's mass on a document's labels; 0 for one with none.

    The paper has no such term, and without it nothing teaches the encoder to label a new text.

    label_logits, labels: [documents, classes]
    """
    return margin_cross_entropy(label_logits, labels, margin) / labels.sum(dim=1).clamp(min=1)


def one_vs_rest_loss(label_logits: Tensor, labels: Tensor, margin: float) -> Tensor:
    """Multi-label alignment: a squared hinge for each label; 0 for a document with none.

    A label that applies must reach `margin`, and one that does not must stay below 0.

    label_logits, labels: [documents, classes]
    """
    shortfalls = torch.where(labels, margin - label_logits, label_logits).relu()
    return shortfalls.square().sum(dim=1) / margin * labels.any(dim=1)


def dirichlet_kl(concentration: Tensor, prior: float, allowed: Tensor) -> Tensor:
    """KL from the posterior to the expert-aligned prior (FANToM, eq. 2), over the allowed topics.

    concentration, allowed: [documents, topics]
    """
    concentration = torch.where(allowed, concentration, 1.0)
    total = (concentration * allowed).sum(dim=1)
    priors = torch.full_like(concentration, prior)
    per_topic = priors.lgamma() - concentration.lgamma()
    per_topic += (concentration - prior) * (concentration.digamma() - total.digamma()[:, None])
    return total.lgamma() - (prior * allowed.sum(dim=1)).lgamma() + (per_topic * allowed).sum(dim=1)


def sample_topic_weights(concentration: Tensor, allowed: Tensor, *, sample: bool) -> Tensor:
    """A reparameterised draw from the Dirichlet over the allowed topics, or its mean."""
    if sample:
        gamma = torch.distributions.Gamma(concentration, 1.0, validate_args=False)
        concentration = gamma.rsample() + 1e-10
    weights = concentration * allowed
    return weights / weights.sum(dim=1, keepdim=True)
