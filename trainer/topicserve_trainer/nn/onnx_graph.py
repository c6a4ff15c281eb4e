"""Builds an ONNX graph one operator at a time."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from torch import Tensor

from topicserve_core.io.arrays import Array

# The CUDA provider has kernels for every operator that we use at this opset.
OPSET = 17
_IR_VERSION = 8


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def op(self, operator: str, *inputs: str | Tensor | Array | float, **attributes: Any) -> str:
        """Add an operator and return its output's name. Inputs that are not names are constants."""
        output = f"{operator.lower()}_{len(self._nodes)}"
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def model(
        self, inputs: list[onnx.ValueInfoProto], output: onnx.ValueInfoProto, result: str
    ) -> onnx.ModelProto:
        """The finished model, whose `output` is the value named `result`."""
        nodes = [*self._nodes, helper.make_node("Identity", [result], [output.name])]
        model = helper.make_model(
            helper.make_graph(nodes, "encoder", inputs, [output]),
            producer_name="topicserve",
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )
        model.graph.initializer.extend(self._constants)  # Added last, so that they are copied once.
        return model

    def _constant(self, value: Tensor | Array | float) -> str:
        array = value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
        if array.dtype.kind == "f":
            array = array.astype(np.float32, copy=False)
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name
