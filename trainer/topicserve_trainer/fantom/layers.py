"""The last layers of FANToM's encoders. Each gives the log of the Dirichlet's mean, up to scale."""

import numpy as np
from torch import Tensor, nn

from topicserve_trainer.nn.encoder import ExportableLayer
from topicserve_trainer.nn.onnx_graph import Graph

_TINY = 1e-20


class LogSoftplus(ExportableLayer):
    """The paper's concentration is a softplus (appendix A)."""

    def forward(self, value: Tensor) -> Tensor:
        return (nn.functional.softplus(value) + 1e-4).log()

    def to_onnx(self, graph: Graph, value: str) -> str:
        return graph.op("Log", graph.op("Add", graph.op("Softplus", value), 1e-4))


class HierarchicalSoftmax(ExportableLayer):
    """Concatenated class and topic logits to log p(class) + log p(topic | class).

    With separate logits, learning to split a label into topics cannot blur the labels.
    """

    def __init__(self, membership: Tensor) -> None:
        """membership: [topics, classes]"""
        super().__init__()
        self.membership = nn.Buffer(membership, persistent=False)
        self.siblings = nn.Buffer(membership @ membership.T, persistent=False)

    def forward(self, value: Tensor) -> Tensor:
        class_logits, topic_logits = value.split(list(self.membership.T.shape), dim=1)
        odds = topic_logits.softmax(dim=1) + _TINY
        logits: Tensor = class_logits @ self.membership.T + (odds / (odds @ self.siblings)).log()
        return logits

    def to_onnx(self, graph: Graph, value: str) -> str:
        topics, classes = self.membership.shape
        class_logits = graph.op("Gather", value, self.membership.argmax(dim=1), axis=1)
        topic_logits = graph.op("Gather", value, np.arange(classes, classes + topics), axis=1)
        odds = graph.op("Add", graph.op("Softmax", topic_logits, axis=1), _TINY)
        shares = graph.op("Div", odds, graph.op("MatMul", odds, self.siblings))
        return graph.op("Add", class_logits, graph.op("Log", shares))
