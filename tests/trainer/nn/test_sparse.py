import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

from topicserve_trainer.nn.encoder import TermTable
from topicserve_trainer.nn.sparse import SparseRows

# It has an empty row and an empty column.
DENSE = np.array([[1, 0, 2, 0], [0, 0, 0, 0], [0, 3, 4, 0], [5, 0, 0, 0]], np.float32)


def sparse(dense):
    return SparseRows(csr_array(dense), torch.device("cpu"))


@pytest.mark.parametrize("rows", [[2, 1, 2, 0], [1], []])
def test_rows_are_taken_in_any_order(rows):
    taken = sparse(DENSE).take(torch.tensor(rows, dtype=torch.int64))
    assert (taken @ torch.eye(4)).tolist() == DENSE[rows].tolist()


def test_a_tables_gradient_is_the_dense_one():
    table, upstream = TermTable(4, 3), torch.arange(12.0).reshape(4, 3)
    table(sparse(DENSE)).backward(upstream)
    assert torch.equal(table.weight.grad.to_dense(), torch.tensor(DENSE).T @ upstream)


def test_dropout_keeps_entries_in_their_places_and_their_mean():
    dense = np.tile(DENSE, (2_000, 1))
    kept = (sparse(dense).dropout(0.5, torch.Generator().manual_seed(0)) @ torch.eye(4)).numpy()
    assert ((kept == 0) | (kept == 2 * dense)).all()
    assert kept.mean(axis=0) == pytest.approx(DENSE.mean(axis=0), rel=0.06)
