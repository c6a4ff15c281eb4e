"""Classification losses with a margin, which generalise as a support vector machine does.

Each takes two tensors of [documents, columns], and returns one value a document.
"""

from torch import Tensor


def margin_loss(logits: Tensor, allowed: Tensor, margin: float) -> Tensor:
    """Negative log of the probability mass on the allowed columns; 0 if a document has none."""
    log_probs = _log_softmax_with_margin(logits, allowed, margin)
    return -log_probs.masked_fill(~allowed, -1e4).logsumexp(dim=1) * allowed.any(dim=1)


def margin_cross_entropy(logits: Tensor, targets: Tensor, margin: float) -> Tensor:
    """Cross-entropy against soft or multi-hot targets, where every target column counts."""
    return -(targets * _log_softmax_with_margin(logits, targets, margin)).sum(dim=1)


def _log_softmax_with_margin(logits: Tensor, targets: Tensor, margin: float) -> Tensor:
    """The targets' logits are lowered first, so they must win by `margin`."""
    return (logits - margin * targets).log_softmax(dim=1)
