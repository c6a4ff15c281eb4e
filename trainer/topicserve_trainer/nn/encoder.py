"""The encoder that every model shares, and the only part of a model that is served."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from topicserve_trainer.nn.onnx_graph import Graph
from topicserve_trainer.nn.sparse import SparseLinear, SparseRows


class TermTable(nn.Module):
    """A linear layer on sparse input. A step reads and writes only the rows in its batch."""

    def __init__(self, rows: int, width: int, *, initial_scale: float = 0.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(rows, width))
        self.bias = nn.Parameter(torch.zeros(width))
        # RowAdagrad's accumulator. It is saved, so that a fine-tune moves known terms gently.
        self.squared_gradients = nn.Buffer(torch.zeros(rows))
        if initial_scale:
            nn.init.normal_(self.weight, std=initial_scale)

    def forward(self, inputs: SparseRows) -> Tensor:
        product: Tensor = SparseLinear.apply(self.weight, inputs)  # type: ignore[no-untyped-call]
        return product + self.bias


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
    """A custom layer of an encoder's head, which writes its own ONNX."""

    @abstractmethod
    def to_onnx(self, graph: Graph, value: str) -> str:
        """Add what `forward` does in evaluation mode, and return the result's name."""


class TermEncoder(nn.Module):
    """Term tables, concatenated, and then a head that gives topic logits [documents, topics].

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


def mlp_head(widths: Sequence[int], topics: int, dropout: float) -> list[nn.Module]:
    """The layers that follow a term table, which is itself the hidden layer of `widths[0]`."""
    layers: list[nn.Module] = [nn.ReLU()]
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return [*layers, nn.Dropout(dropout), nn.Linear(widths[-1], topics), nn.BatchNorm1d(topics)]
