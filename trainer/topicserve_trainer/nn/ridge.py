"""Ridge regression with no intercept.

inputs: [samples, features]; targets: [samples, outputs]; weights: [samples, 1]
"""

import numpy as np
from scipy import sparse
from scipy.linalg import solve

from topicserve_core.io.arrays import Floats
from topicserve_trainer.nn.sparse import SparseMatrix


def ridge(
    inputs: Floats | sparse.csr_array, targets: Floats, penalty: float, weights: Floats | float = 1
) -> Floats:
    """The exact coefficients [features, outputs], for up to a few thousand features."""
    weighted = (inputs * weights).T
    gram = weighted @ inputs + penalty * np.eye(inputs.shape[1])
    coefficients: Floats = solve(gram, weighted @ targets, assume_a="pos")
    return coefficients


def ridge_cg(
    inputs: SparseMatrix, targets: Floats, penalty: float, weights: Floats, steps: int
) -> Floats:
    """By conjugate gradients, for all outputs at once. SciPy's solvers take one at a time."""

    def dots(a: Floats, b: Floats) -> Floats:
        found: Floats = np.einsum("ij,ij->j", a, b) + 1e-20
        return found

    residual = inputs.T @ (weights * targets)
    solution, direction, size = np.zeros_like(residual), residual.copy(), dots(residual, residual)
    for _ in range(steps):
        change = inputs.T @ (weights * (inputs @ direction)) + penalty * direction
        step = size / dots(direction, change)
        solution += step * direction
        residual -= step * change
        size, before = dots(residual, residual), size
        direction = residual + size / before * direction
    return solution
