"""What the encoder is taught about a document where its labels are silent."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from topicserve_trainer.nn.sparse import Batch

# The weights of the encoder's own predictions and of the first guess, and the margin to win by.
_OWN, _GUESSED, _MARGIN = 1.1, 0.4, 2.0
# How quickly the labels' proportions are corrected, and by how much at most, in log-odds.
_BALANCING_RATE, _MAX_BALANCING = 0.3, 3.0
# Unlabelled documents reach their full weight after this many steps, once the labels have spoken.
_RAMP_STEPS = 100


class SelfTraining(nn.Module):
    """Holds the first guess. It lasts for one training, so nothing of it is saved."""

    guess: Tensor  # [documents, topics]; zeros for held-out documents
    membership: Tensor  # [topics, groups]
    proportions: Tensor  # [groups]
    offsets: Tensor  # [groups]

    def __init__(
        self, guess: Tensor, membership: Tensor, unlabelled_rows: Tensor, *, self_trains: bool
    ) -> None:
        """Unless it `self_trains`, a document with no label is taught the guess as it is."""
        super().__init__()
        buffers = {
            "guess": guess,
            "membership": membership,
            "proportions": guess[unlabelled_rows].mean(dim=0) @ membership,
            "offsets": torch.zeros(membership.shape[1]),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)
        self._has_unlabelled, self._self_trains = len(unlabelled_rows) > 0, self_trains
        self._steps = 0

    def get_extra_state(self) -> Any:
        """For resuming. The checkpoint's weights file leaves it out, since it is no tensor."""
        return self._steps, self.offsets

    def set_extra_state(self, state: Any) -> None:
        self._steps, self.offsets = state[0], state[1].to(self.offsets)

    def losses(
        self,
        batch: Batch,
        topic_log_probs: Tensor,
        group_log_probs: Tensor,
        predictions: Callable[[], Tensor],
    ) -> dict[str, Tensor]:
        """`predictions` gives the group log-probabilities of the texts with no terms dropped."""
        guess, losses = self.guess[batch.rows], {}
        if self.membership.shape[0] > self.membership.shape[1]:
            within_label = topic_log_probs - group_log_probs @ self.membership.T
            losses["division"] = -(guess * within_label).sum(dim=1)
        if self._has_unlabelled:
            unlabelled = ~batch.labels.any(dim=1, keepdim=True)
            targets = guess @ self.membership * unlabelled
            if self._self_trains:
                with torch.no_grad():
                    targets = self._agree(predictions(), targets, unlabelled)
                group_log_probs = (group_log_probs - _MARGIN * targets).log_softmax(dim=1)
                self._steps += 1
                targets = targets * min(self._steps / _RAMP_STEPS, 1)
            losses["unlabelled"] = -(targets * group_log_probs).sum(dim=1)
        return losses

    def _agree(self, predictions: Tensor, guess: Tensor, unlabelled: Tensor) -> Tensor:
        """Left alone, large labels would swallow small ones; offsets keep them in proportion."""
        logits = _OWN * predictions + _GUESSED * (guess + 1e-6).log() + self.offsets
        targets = logits.softmax(dim=1) * unlabelled
        found, wanted = targets.sum(dim=0), self.proportions * unlabelled.sum()
        slack = 0.02 * len(targets)
        self.offsets += _BALANCING_RATE * ((wanted + slack) / (found + slack)).log()
        self.offsets.clamp_(-_MAX_BALANCING, _MAX_BALANCING)
        return targets
