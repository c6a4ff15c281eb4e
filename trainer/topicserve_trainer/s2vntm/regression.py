"""Ridge regression on naive Bayes's surer answers.

Naive Bayes counts words that go together as separate evidence. Regression weighs them jointly.
"""

import numpy as np
from scipy.special import softmax

from topicserve_core.io.arrays import Floats
from topicserve_trainer.s2vntm.products import Products
from topicserve_trainer.s2vntm.supervision import Supervision

# This share of each topic's documents, the least sure, is left out.
_DOUBTED = 0.1
_PENALTY = 2
# Few steps also keep it from learning the mistakes of single documents.
_STEPS = 6


def regress(inputs: Products, logits: Floats, supervision: Supervision) -> Floats:
    """[table rows, topics], whose product with a document is near 1 for its topic, and else 0.

    inputs: [documents, table rows], each row summing to 1; logits: [documents, topics]
    """
    guided, labelled = supervision.guided, supervision.labels.any(axis=1)
    shares = softmax(np.where(guided, logits, -np.inf), axis=1)
    winners, sureness = shares.argmax(axis=1), shares.max(axis=1)
    sure = labelled.copy()
    for topic in np.unique(winners):
        own = winners == topic
        sure |= own & (sureness >= np.quantile(sureness[own], _DOUBTED))
    topics = np.arange(len(guided))
    targets = (winners[:, None] == topics).astype(np.float32)
    # An unseeded topic's document still has a best label, which the topic must outbid.
    targets += 2 * ((logits.argmax(axis=1)[:, None] == topics) & ~guided)
    targets[labelled] = supervision.first_guess[labelled]
    # As if every document were of unit length.
    weights = sure * supervision.weights / np.maximum(inputs.matrix.power(2).sum(axis=1), 1e-9)
    mean: Floats = np.average(targets, axis=0, weights=weights)
    return _ridge(inputs, targets - mean, weights[:, None]) + mean


def _ridge(inputs: Products, targets: Floats, weights: Floats) -> Floats:
    """By conjugate gradients, for all columns at once. SciPy's solvers take one at a time."""

    def dots(a: Floats, b: Floats) -> Floats:
        found: Floats = np.einsum("ij,ij->j", a, b) + 1e-20
        return found

    residual: Floats = inputs.by_column(weights * targets)
    solution, direction, size = np.zeros_like(residual), residual.copy(), dots(residual, residual)
    for _ in range(_STEPS):
        change = inputs.by_column(weights * inputs.by_row(direction)) + _PENALTY * direction
        step = size / dots(direction, change)
        solution += step * direction
        residual -= step * change
        size, before = dots(residual, residual), size
        direction = residual + size / before * direction
    return solution
