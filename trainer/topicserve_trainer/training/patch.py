"""Teaches an encoder a few documents by the least change that will do.

Gradient steps would move every weight, and with them a few documents in each hundred. This moves
only the table rows of the documents' own terms, and least those that other documents use.
"""

import numpy as np
import torch
from scipy.linalg import solve
from torch import Tensor

from topicserve_core.inference.scoring import topic_groups
from topicserve_core.io.arrays import Ints
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.nn.encoder import TermEncoder
from topicserve_trainer.nn.sparse import SparseRows

# The log-odds by which a document's labels must beat the rest.
_MARGIN = 2.0
_NEWTON_STEPS = 20
_MAX_ROWS, _MAX_ROWS_PER_DOCUMENT = 3_000, 128
_MAX_OTHER_DOCUMENTS = 20_000
# In the regression, where any other document weighs 1.
_CORRECTION_WEIGHT = 1e4
_RIDGE = 1.0


def patch(encoder: TermEncoder, dataset: Dataset, taught: Ints) -> None:
    """Give the `taught` rows of the dataset their labels, and leave other pinned rows alone."""
    if not len(taught):
        return
    groups = topic_groups(dataset.topics)
    membership = torch.eye(groups.max() + 1)[groups]
    wanted = torch.as_tensor(dataset.label_topics(dataset.labels[taught])).float() @ membership > 0
    own = dataset.features[taught] @ dataset.term_rows
    embedded = encoder.embed(SparseRows(own, torch.device("cpu"))).detach()
    shifts = _shifts_to_margin(encoder, embedded, membership, wanted).numpy()
    if not len(moving := np.flatnonzero(shifts.any(axis=1))[-_MAX_ROWS // 4 :]):
        return

    # A shared row would change all of its words in the exported table.
    first_shared = len(dataset.vocabulary)
    chosen: list[int] = []
    for document in (own[[row]] for row in moving):
        order = document.indices[np.argsort(-np.abs(document.data), kind="stable")]
        order = order[(order < first_shared) | (order >= first_shared + len(dataset.shared_rows))]
        chosen += order[: min(_MAX_ROWS_PER_DOCUMENT, _MAX_ROWS // len(moving))].tolist()
    rows = np.unique(chosen)
    others = dataset.training[:: len(dataset.training) // _MAX_OTHER_DOCUMENTS + 1]
    documents = np.union1d(others, dataset.pinned)
    inputs = dataset.features[documents] @ dataset.term_rows
    design = inputs[:, rows].astype(np.float64)
    weights = np.where(np.isin(documents, dataset.pinned), _CORRECTION_WEIGHT, 1.0)
    gram = (design.T @ (design * weights[:, None])).toarray() + _RIDGE * np.eye(len(rows))
    change = solve(
        gram, _CORRECTION_WEIGHT * own[moving][:, rows].T @ shifts[moving], assume_a="pos"
    )
    tables = encoder.term_tables()
    parts = torch.as_tensor(change).float().split([len(table.bias) for table in tables], dim=1)
    for table, part in zip(tables, parts, strict=True):
        table.weight.data[rows] += part


def _shifts_to_margin(
    encoder: TermEncoder, embedded: Tensor, membership: Tensor, wanted: Tensor
) -> Tensor:
    """How far the head's inputs [documents, width] must move. wanted: [documents, groups]"""
    shifts = torch.zeros_like(embedded, requires_grad=True)
    for _ in range(_NEWTON_STEPS):
        logits = encoder.head(embedded + shifts)[:, :, None] + membership.log()
        groups = logits.logsumexp(dim=1)
        weakest = -(-groups).masked_fill(~wanted, -1e4).logsumexp(dim=1)
        lead = weakest - groups.masked_fill(wanted, -1e4).logsumexp(dim=1)
        [slope] = torch.autograd.grad(lead.sum(), shifts)
        # Steps are bounded, since a head need not be linear.
        step = (_MARGIN - lead.detach()).clamp(0, _MARGIN) / (slope.square().sum(dim=1) + 1e-6)
        shifts.data += step[:, None] * slope
    return shifts.detach()
