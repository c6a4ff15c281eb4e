"""The last layers of FANToM's encoders. Each gives the log of the Dirichlet's mean, up to scale."""

import numpy as np
import torch
from torch import Tensor

from topicserve_core.io.arrays import Ints
from topicserve_trainer.nn.encoder import ExportableLayer
from topicserve_trainer.nn.onnx_graph import Graph

_TINY = 1e-20


class LogSoftplus(ExportableLayer):
    """The paper's concentration is a softplus (appendix A)."""

    def forward(self, value: Tensor) -> Tensor:
        return (torch.nn.functional.softplus(value) + 1e-4).log()

    def to_onnx(self, graph: Graph, value: str) -> str:
        return graph.op("Log", graph.op("Add", graph.op("Softplus", value), 1e-4))


class LabelThenTopic(ExportableLayer):
    """Group logits and topic logits, side by side, to log p(group) + log p(topic | group).

    With the two apart, learning what divides a label's topics cannot blur the labels.
    """

    membership: Tensor
    siblings: Tensor

    def __init__(self, groups: Ints) -> None:
        super().__init__()
        membership = torch.eye(int(groups.max()) + 1)[groups]  # [topics, groups]
        self.register_buffer("membership", membership, persistent=False)
        self.register_buffer("siblings", membership @ membership.T, persistent=False)

    def forward(self, value: Tensor) -> Tensor:
        group_logits, topic_logits = value.split(list(self.membership.T.shape), dim=1)
        odds = topic_logits.softmax(dim=1) + _TINY
        logits: Tensor = group_logits @ self.membership.T + (odds / (odds @ self.siblings)).log()
        return logits

    def to_onnx(self, graph: Graph, value: str) -> str:
        topics, groups = self.membership.shape
        group_logits = graph.op("Gather", value, self.membership.argmax(dim=1), axis=1)
        topic_logits = graph.op("Gather", value, np.arange(groups, groups + topics), axis=1)
        odds = graph.op("Add", graph.op("Softmax", topic_logits, axis=1), _TINY)
        shares = graph.op("Div", odds, graph.op("MatMul", odds, self.siblings))
        return graph.op("Add", group_logits, graph.op("Log", shares))
