"""The steps of expectation-maximisation (EM) for multinomial naive Bayes.

Arrays have topics on their first axis, which makes sums over topics several times quicker.
"""

import numpy as np

from topicserve_core.io.arrays import Floats, Mask
from topicserve_trainer.nn.sparse import SparseMatrix


class NaiveBayes:
    """inputs: [documents, terms], rows summing to 1; allowed: [topics, documents]"""

    def __init__(self, inputs: SparseMatrix, allowed: Mask) -> None:
        self.inputs = inputs
        self._mask = log_mask(allowed)
        self._background = np.sqrt(inputs.csr.sum(axis=0) + 1e-9)

    def m_step(self, posteriors: Floats, smoothing: float) -> tuple[Floats, Floats]:
        """Each topic's smoothed term probabilities, and its expected counts: [topics, terms].

        posteriors: [topics, documents], times any document weights
        """
        counts = np.ascontiguousarray((self.inputs.T @ posteriors.T).T)
        prior = smoothing * self._background / self._background.sum()
        return counts / (counts.sum(axis=1, keepdims=True) + 1e-9) + prior, counts

    def logits(self, log_odds: Floats) -> Floats:
        """[topics, documents], from [topics, terms]. Their softmax is the E-step."""
        return np.ascontiguousarray((self.inputs @ log_odds.T).T) + self._mask


def log_mask(allowed: Mask) -> Floats:
    """Added to logits, it leaves only the allowed entries."""
    return np.where(allowed, np.float32(0), np.float32(-np.inf))
