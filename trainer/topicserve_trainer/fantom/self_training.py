"""Losses from pseudo-labels: for unlabelled documents, and for the topics within a label."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from topicserve_core.io.arrays import Floats
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.fantom.init import PseudoLabeller
from topicserve_trainer.nn.losses import margin_cross_entropy
from topicserve_trainer.nn.sparse import Batch

# A target mixes the encoder's own log-probabilities with those of the pseudo-label.
_ENCODER_WEIGHT, _PSEUDO_LABEL_WEIGHT = 1.1, 0.4
_MARGIN = 2.0
# How quickly the classes' proportions are corrected, and by how much at most, in log-odds.
_BALANCING_RATE, _MAX_BALANCING = 0.3, 3.0
_WARMUP_STEPS = 100


class SelfTraining(nn.Module):
    """It lasts for one training. `shares` are the labeller's pseudo-labels for the dataset."""

    def __init__(
        self, dataset: Dataset, labeller: PseudoLabeller, shares: Floats, membership: Tensor
    ) -> None:
        super().__init__()
        self._labeller = labeller
        self._set_pseudo_labels(dataset, shares)
        unlabelled = dataset.training[dataset.labels[dataset.training].sum(axis=1) == 0]
        proportions = self.pseudo_labels[unlabelled].mean(dim=0) @ membership
        self.membership = nn.Buffer(membership, persistent=False)
        self.proportions = nn.Buffer(proportions, persistent=False)
        self.offsets: Tensor = nn.Buffer(torch.zeros_like(proportions), persistent=False)
        self._has_unlabelled = len(unlabelled) > 0
        # Otherwise the targets are the pseudo-labels as they are.
        self._refines_targets = len(unlabelled) < len(shares) and not dataset.multi_label
        self._steps = 0

    def on_shard(self, shard: Dataset) -> None:
        self._set_pseudo_labels(shard, self._labeller.predict(shard))

    def _set_pseudo_labels(self, shard: Dataset, shares: Floats) -> None:
        # [documents, topics]; zeros for held-out documents.
        self.pseudo_labels = nn.Buffer(
            torch.zeros(len(shard.rows), shares.shape[1]), persistent=False
        )
        self.pseudo_labels[shard.training] = torch.as_tensor(shares, dtype=torch.float32)

    def get_extra_state(self) -> Any:
        """For resuming. The checkpoint's weights file leaves it out, since it is no tensor."""
        return self._steps, self.offsets

    def set_extra_state(self, state: Any) -> None:
        self._steps, self.offsets = state[0], state[1].to(self.offsets)

    def losses(
        self,
        batch: Batch,
        topic_log_probs: Tensor,
        class_log_probs: Tensor,
        predictions: Callable[[], Tensor],
    ) -> dict[str, Tensor]:
        """`predictions` gives the class log-probabilities of the texts with no terms dropped."""
        pseudo, losses = self.pseudo_labels[batch.rows], {}
        if self.membership.shape[0] > self.membership.shape[1]:
            within_label = topic_log_probs - class_log_probs @ self.membership.T
            losses["within_label"] = -(pseudo * within_label).sum(dim=1)
        if self._has_unlabelled:
            unlabelled = ~batch.labels.any(dim=1, keepdim=True)
            targets = pseudo @ self.membership * unlabelled
            if self._refines_targets:
                with torch.no_grad():
                    targets = self._refine(predictions(), targets, unlabelled)
                self._steps += 1
                loss = margin_cross_entropy(class_log_probs, targets, _MARGIN)
                losses["unlabelled"] = min(self._steps / _WARMUP_STEPS, 1) * loss
            else:
                losses["unlabelled"] = -(targets * class_log_probs).sum(dim=1)
        return losses

    def _refine(self, predictions: Tensor, pseudo: Tensor, unlabelled: Tensor) -> Tensor:
        """The offsets keep the classes in proportion, or large ones would absorb small ones."""
        logits = _ENCODER_WEIGHT * predictions + _PSEUDO_LABEL_WEIGHT * (pseudo + 1e-6).log()
        targets = (logits + self.offsets).softmax(dim=1) * unlabelled
        found, wanted = targets.sum(dim=0), self.proportions * unlabelled.sum()
        slack = 0.02 * len(targets)
        self.offsets += _BALANCING_RATE * ((wanted + slack) / (found + slack)).log()
        self.offsets.clamp_(-_MAX_BALANCING, _MAX_BALANCING)
        return targets
