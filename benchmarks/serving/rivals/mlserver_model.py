"""The dense model as an MLServer runtime."""

import os
from functools import cache
from pathlib import Path

from mlserver import MLModel
from mlserver.codecs import NumpyCodec, StringCodec
from mlserver.types import InferenceRequest, InferenceResponse

from benchmarks.serving.rivals.dense_model import DenseModel


@cache
def _shared_model() -> DenseModel:
    """The runtime is served with and without batching, and both use one warm tokenizer."""
    return DenseModel(Path(os.environ["DENSE_MODEL"]))


class DenseRuntime(MLModel):
    async def load(self) -> bool:
        self._model = _shared_model()
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        weights = self._model(StringCodec.decode_input(payload.inputs[0]))
        outputs = [NumpyCodec.encode_output("weights", weights)]
        return InferenceResponse(model_name=self.name, outputs=outputs)
