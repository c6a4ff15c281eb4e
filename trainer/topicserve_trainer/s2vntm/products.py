"""Products of one sparse matrix with many narrow dense ones, which are most of the start's time."""

import numpy as np
import torch
from scipy.sparse import csr_array

from topicserve_core.io.arrays import Floats
from topicserve_trainer.nn.sparse import SparseRows


class Products:
    """PyTorch's kernel takes a fraction of the time of SciPy's, which is not vectorised."""

    def __init__(self, matrix: csr_array) -> None:
        self.matrix = matrix
        self._rows = SparseRows(matrix, torch.device("cpu"))
        self._columns = SparseRows(matrix.T.tocsr(), torch.device("cpu"))

    def by_row(self, dense: Floats) -> Floats:
        """matrix @ dense"""
        return _product(self._rows, dense)

    def by_column(self, dense: Floats) -> Floats:
        """matrix.T @ dense"""
        return _product(self._columns, dense)


def _product(rows: SparseRows, dense: Floats) -> Floats:
    return (rows @ torch.as_tensor(np.ascontiguousarray(dense, np.float32))).numpy()
