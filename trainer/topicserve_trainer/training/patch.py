"""Corrects an encoder on a few documents by a minimal, closed-form update of its term tables.

Gradient steps would move every weight, and with them a few documents in each hundred. This moves
only the table rows of the documents' own terms, and least those that other documents use.
"""

import numpy as np
import torch
from torch import Tensor

from topicserve_core.io.arrays import Ints
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.nn.encoder import TermEncoder
from topicserve_trainer.nn.model import class_membership
from topicserve_trainer.nn.ridge import ridge
from topicserve_trainer.nn.sparse import SparseRows

# The log-odds by which a document's labels must beat the rest.
_MARGIN = 2.0
_NEWTON_STEPS = 20
_MAX_ROWS, _MAX_ROWS_PER_DOCUMENT = 3_000, 128
_MAX_OTHER_DOCUMENTS = 20_000
# An enforced document's weight in the regression. Any other weighs 1.
_CORRECTION_WEIGHT = 1e4
_RIDGE = 1.0


def patch(encoder: TermEncoder, dataset: Dataset, corrected: Ints) -> None:
    """Give the `corrected` rows their labels, and keep the other enforced rows fixed."""
    if not len(corrected):
        return
    membership = class_membership(dataset.topics)
    wanted = (
        torch.as_tensor(dataset.label_topics(dataset.labels[corrected])).float() @ membership > 0
    )
    own = dataset.features[corrected] @ dataset.term_rows
    embedded = encoder.embed(SparseRows(own)).detach()
    shifts = _shifts_to_margin(encoder, embedded, membership, wanted).numpy()
    if not len(moving := np.flatnonzero(shifts.any(axis=1))[-_MAX_ROWS // 4 :]):
        return

    # Skip the rows of stems and 4-grams, which would change every word that shares them.
    first_shared = len(dataset.vocabulary)
    chosen: list[int] = []
    for document in (own[[row]] for row in moving):
        order = document.indices[np.argsort(-np.abs(document.data), kind="stable")]
        order = order[(order < first_shared) | (order >= first_shared + len(dataset.shared_rows))]
        chosen += order[: min(_MAX_ROWS_PER_DOCUMENT, _MAX_ROWS // len(moving))].tolist()
    rows = np.unique(chosen)
    others = dataset.training[:: len(dataset.training) // _MAX_OTHER_DOCUMENTS + 1]
    documents = np.union1d(others, dataset.enforced)
    inputs = dataset.features[documents] @ dataset.term_rows
    weights = np.where(np.isin(documents, dataset.enforced), _CORRECTION_WEIGHT, 1.0)
    targets = np.zeros((len(documents), shifts.shape[1]))
    targets[documents.searchsorted(corrected[moving])] = shifts[moving]
    change = ridge(inputs[:, rows].astype(np.float64), targets, _RIDGE, weights[:, None])
    tables = encoder.term_tables()
    parts = torch.as_tensor(change).float().split([len(table.bias) for table in tables], dim=1)
    for table, part in zip(tables, parts, strict=True):
        table.weight.data[rows] += part


def _shifts_to_margin(
    encoder: TermEncoder, embedded: Tensor, membership: Tensor, wanted: Tensor
) -> Tensor:
    """How far the head's inputs [documents, width] must move. wanted: [documents, classes]"""
    shifts = torch.zeros_like(embedded, requires_grad=True)
    for _ in range(_NEWTON_STEPS):
        logits = encoder.head(embedded + shifts)[:, :, None] + membership.log()
        classes = logits.logsumexp(dim=1)
        weakest = -(-classes).masked_fill(~wanted, -1e4).logsumexp(dim=1)
        gap = weakest - classes.masked_fill(wanted, -1e4).logsumexp(dim=1)
        [slope] = torch.autograd.grad(gap.sum(), shifts)
        # Steps are bounded, since a head need not be linear.
        step = (_MARGIN - gap.detach()).clamp(0, _MARGIN) / (slope.square().sum(dim=1) + 1e-6)
        shifts.data += step[:, None] * slope
    return shifts.detach()
