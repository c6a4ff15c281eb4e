"""Writes an encoder as ONNX, and checks the result against PyTorch.

torch.onnx would turn the sparse first layer into a loop, so the graph is built directly.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto
from onnx.external_data_helper import set_external_data
from onnx.helper import make_tensor_value_info
from torch import nn

from topicserve_core.engine import Engine
from topicserve_core.errors import NotReady
from topicserve_core.inference.runtime import (
    ENCODER_DATA_FILE,
    ENCODER_FILE,
    TERM_IDS,
    TERM_WEIGHTS,
    TOPIC_LOGITS,
)
from topicserve_trainer.data.dataset import Dataset
from topicserve_trainer.nn.encoder import ExportableLayer, TermEncoder
from topicserve_trainer.nn.onnx_graph import Graph
from topicserve_trainer.nn.sparse import SparseRows

_CHECKED_DOCUMENTS = 256
_TOLERANCE = 1e-4


@torch.no_grad()
def export_encoder(encoder: TermEncoder, dataset: Dataset, folder: Path) -> None:
    tables = encoder.term_tables()
    # Fold the rows of stems and 4-grams into the rows of their words.
    table = dataset.term_rows @ torch.cat([t.weight for t in tables], dim=1).numpy(force=True)
    graph = Graph()
    rows = graph.op("Gather", table, TERM_IDS)
    value = graph.op("MatMul", graph.op("Unsqueeze", TERM_WEIGHTS, np.array([1])), rows)
    value = graph.op("Squeeze", value, np.array([1]))
    value = graph.op("Add", value, torch.cat([t.bias for t in tables]))
    for layer in encoder.head:
        value = _export_layer(layer, graph, value)
    inputs = [
        make_tensor_value_info(TERM_IDS, TensorProto.INT64, ["documents", "terms"]),
        make_tensor_value_info(TERM_WEIGHTS, TensorProto.FLOAT, ["documents", "terms"]),
    ]
    output_shape: list[str | int] = ["documents", len(dataset.topics)]
    output = make_tensor_value_info(TOPIC_LOGITS, TensorProto.FLOAT, output_shape)
    model = graph.model(inputs, output, value)
    set_external_data(model.graph.initializer[0], ENCODER_DATA_FILE)  # The table.
    (folder / ENCODER_DATA_FILE).write_bytes(b"")  # onnx appends to it.
    onnx.save(model, folder / ENCODER_FILE)


def _export_layer(layer: nn.Module, graph: Graph, value: str) -> str:
    match layer:
        case ExportableLayer():
            return layer.to_onnx(graph, value)
        case nn.Linear():
            return graph.op("Gemm", value, layer.weight, layer.bias, transB=1)
        case nn.BatchNorm1d(running_mean=torch.Tensor() as mean, running_var=torch.Tensor() as var):
            scale = (layer.weight if layer.affine else 1) / (var + layer.eps).sqrt()
            shift = (layer.bias if layer.affine else 0) - mean * scale
            return graph.op("Add", graph.op("Mul", value, scale), shift)
        case nn.ReLU():
            return graph.op("Relu", value)
        case nn.Dropout():
            return value
    raise TypeError(f"{type(layer).__name__} has no ONNX form.")


@torch.no_grad()
def check_export(engine: Engine, encoder: TermEncoder, dataset: Dataset) -> None:
    """The engine, from raw text, must give the topic weights that PyTorch gave in training."""
    rows = np.arange(len(dataset.documents))[:: len(dataset.documents) // _CHECKED_DOCUMENTS + 1]
    inputs = SparseRows(dataset.features[rows] @ dataset.term_rows)
    expected = encoder(inputs).softmax(dim=1).numpy()
    logits = engine.score([dataset.documents[row].text for row in rows]).logits
    difference = np.abs(torch.from_numpy(logits).softmax(dim=1).numpy() - expected).max()
    if not difference <= _TOLERANCE:
        raise NotReady(
            f"The exported model's topic weights differ from PyTorch's by {difference:.2g}, so "
            "nothing was published. If you set --learning-rate, lower it."
        )
