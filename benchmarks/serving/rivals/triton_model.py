"""The dense model for Triton's Python backend, which loads a copy of this file as model.py."""

import os
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from benchmarks.serving.rivals.dense_model import DenseModel


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        self._model = DenseModel(Path(os.environ["DENSE_MODEL"]))

    def execute(self, requests: list[Any]) -> list[Any]:
        """Run all that the dynamic batcher has gathered as one batch."""
        inputs = [triton.get_input_tensor_by_name(r, "text").as_numpy().ravel() for r in requests]
        weights = self._model([text.decode() for texts in inputs for text in texts])
        parts = np.split(weights, list(accumulate(map(len, inputs)))[:-1])
        return [triton.InferenceResponse([triton.Tensor("weights", part)]) for part in parts]
