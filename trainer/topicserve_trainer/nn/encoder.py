"""The encoder that every model shares, and the only part of a model that is served."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from topicserve_trainer.nn.onnx_graph import Graph
from topicserve_trainer.nn.sparse import SparseRows


class TermTable(nn.Module):
    """A linear layer on sparse input. A step reads and writes only the rows in its batch."""

    # Each row's sum of squared gradients. It is saved, so a fine-tune moves known terms gently.
    squared_gradients: Tensor

    def __init__(self, rows: int, width: int, *, initial_scale: float = 0.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(rows, width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("squared_gradients", torch.zeros(rows))
        if initial_scale:
            nn.init.normal_(self.weight, std=initial_scale)

    def forward(self, inputs: SparseRows) -> Tensor:
        product: Tensor = _SparseProduct.apply(self.weight, inputs)  # type: ignore[no-untyped-call]
        return product + self.bias


class _SparseProduct(torch.autograd.Function):
    """embedding_bag's own sparse gradient has a row for every entry; this has one a term."""

    @staticmethod
    def forward(context: Any, weight: Tensor, inputs: SparseRows) -> Tensor:
        context.inputs, context.shape = inputs, weight.shape
        return inputs @ weight.detach()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        used, transposed = context.inputs.transposed
        rows = transposed @ gradients[0].contiguous()
        gradient = torch.sparse_coo_tensor(
            used[None], rows, context.shape, is_coalesced=True, check_invariants=False
        )
        return gradient, None


class RowAdagrad(torch.optim.Optimizer):
    """Adagrad with one step size for each row of a table: rare terms learn from few examples."""

    def __init__(self, tables: Iterable[TermTable], learning_rate: float, damping: float) -> None:
        self._tables = list(tables)
        weights = [table.weight for table in self._tables]
        super().__init__(weights, {"lr": learning_rate, "damping": damping})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        [group] = self.param_groups
        for table in self._tables:
            if table.weight.grad is None:
                continue
            sparse = table.weight.grad
            if (sparse._indices().diff() <= 0).any():  # Autograd forgets when it is coalesced.
                sparse = sparse.coalesce()
            rows, gradient = sparse._indices()[0], sparse._values()
            squares = table.squared_gradients[rows] + torch.linalg.vector_norm(gradient, dim=1) ** 2
            table.squared_gradients[rows] = squares
            gradient *= (-group["lr"] / (squares.sqrt() + group["damping"]))[:, None]
            table.weight.index_copy_(0, rows, gradient.add_(table.weight.index_select(0, rows)))


class ExportableLayer(nn.Module, ABC):
    """A layer of our own in an encoder's head."""

    @abstractmethod
    def to_onnx(self, graph: Graph, value: str) -> str:
        """Add what `forward` does in evaluation mode, and return the result's name."""


class TermEncoder(nn.Module):
    """Tables side by side, then a head that ends in topic logits [documents, topics].

    The head may hold Linear, BatchNorm1d, ReLU, Dropout and any ExportableLayer.
    """

    def __init__(self, tables: dict[str, TermTable], *head: nn.Module) -> None:
        super().__init__()
        self.tables = nn.ModuleDict(tables)
        self.head = nn.Sequential(*head)

    def term_tables(self) -> list[TermTable]:
        return [table for table in self.tables.values() if isinstance(table, TermTable)]

    def embed(self, inputs: SparseRows) -> Tensor:
        return torch.cat([table(inputs) for table in self.term_tables()], dim=1)

    def forward(self, inputs: SparseRows) -> Tensor:
        logits: Tensor = self.head(self.embed(inputs))
        return logits
