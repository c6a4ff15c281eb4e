"""Turns a pretrained sentence encoder into ONNX and a tokenizer file, and checks the result."""

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from torch import Tensor, nn
from transformers.utils.hub import cached_file

from topicserve_core.errors import NotReady, quoted
from topicserve_core.inference.sentences.encoder import (
    MODEL_FILE,
    PIECE_IDS,
    PIECE_MASK,
    TOKENIZER_FILE,
    VECTORS,
    SentenceEncoder,
)
from topicserve_trainer.nn.onnx_graph import OPSET

# What the default model was trained on. The cost of a document grows with it.
_MAX_PIECES = 128
_MAX_PARAMETERS = 500_000_000  # One ONNX file holds 2 GB.
_TOLERANCE = 1e-4
# Every short length, so that some are padded, and one text that is cut.
_CHECKED_TEXTS = ["a " * words + "topic." for words in (*range(8), 2 * _MAX_PIECES)]


class _Pooled(nn.Module):
    """A transformer, pooled as its sentence-transformers settings say, or else by the mean."""

    def __init__(self, transformer: nn.Module, pooling: dict[str, Any]) -> None:
        super().__init__()
        self.transformer = transformer
        self.by_first = (
            pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls"
        )

    def forward(self, piece_ids: Tensor, mask: Tensor) -> Tensor:
        states = self.transformer(input_ids=piece_ids, attention_mask=mask).last_hidden_state
        pooled: Tensor = states[:, 0] if self.by_first else (states * mask[..., None]).sum(dim=1)
        return pooled / ((pooled * pooled).sum(dim=1, keepdim=True) + 1e-12).sqrt()


def export_sentence_encoder(name: str, folder: Path) -> None:
    """`name` is a model on Hugging Face, or a folder."""
    try:
        model, tokenizer = _load(name)
        tokenizer.save(str(folder / TOKENIZER_FILE))
        _export(model, folder / MODEL_FILE)
        _check(model, SentenceEncoder(folder, "cpu"))
    except Exception as error:  # The hub, transformers and ONNX share no base class.
        raise NotReady(
            f"Cannot use {quoted(name)} as a sentence encoder. Give --sentence-encoder a name on "
            "Hugging Face, or a folder, that holds a text encoder such as BERT with safetensors "
            f"weights. The cause: {error}",
            field="sentence_encoder",
        ) from None


def _load(name: str) -> tuple[_Pooled, Any]:
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    transformer = transformers.AutoModel.from_pretrained(
        name,
        trust_remote_code=False,
        use_safetensors=True,
        dtype=torch.float32,
        attn_implementation="eager",
    )
    if transformer.num_parameters() > _MAX_PARAMETERS:
        raise ValueError(f"it has more than {_MAX_PARAMETERS:,} parameters.")
    loaded: Any = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if len(loaded) <= len(loaded.all_special_ids):  # What transformers makes of missing files.
        raise ValueError("it has no tokenizer.")
    # Some models reserve their first two positions.
    positions = getattr(transformer.config, "max_position_embeddings", _MAX_PIECES + 2) - 2
    tokenizer = loaded.backend_tokenizer
    tokenizer.no_padding()
    tokenizer.enable_truncation(min(_MAX_PIECES, loaded.model_max_length, positions))
    path = cached_file(name, "1_Pooling/config.json", _raise_exceptions_for_missing_entries=False)
    pooling = json.loads(Path(path).read_bytes()) if path else {}
    return _Pooled(transformer, pooling).eval(), tokenizer


@torch.no_grad()
def _export(model: _Pooled, path: Path) -> None:
    # One row is padded, or the trace might leave the mask out.
    example = (
        torch.zeros(2, 5, dtype=torch.int64),
        (torch.arange(5) < torch.tensor([[5], [3]])).long(),
    )
    with warnings.catch_warnings(action="ignore"):  # _check settles the tracer's doubts.
        torch.onnx.export(
            model,
            example,
            path,
            input_names=[PIECE_IDS, PIECE_MASK],
            output_names=[VECTORS],
            dynamic_axes={
                PIECE_IDS: {0: "documents", 1: "pieces"},
                PIECE_MASK: {0: "documents", 1: "pieces"},
                VECTORS: {0: "documents"},
            },
            opset_version=OPSET,
            dynamo=False,
        )
    # The tracer loses track of the width, and the engine reads it from the graph.
    exported = onnx.load(path)
    exported.graph.output[0].type.tensor_type.shape.dim[1].dim_value = model(*example).shape[1]
    onnx.save(exported, path)


@torch.no_grad()
def _check(model: _Pooled, exported: SentenceEncoder) -> None:
    """In a batch, the exported encoder must give what PyTorch gives for each text alone."""
    alone = (torch.tensor([ids]) for ids in exported.pieces(_CHECKED_TEXTS))
    expected = torch.cat([model(ids, torch.ones_like(ids)) for ids in alone]).numpy()
    difference = np.abs(exported.embed(_CHECKED_TEXTS) - expected).max()
    if not difference <= _TOLERANCE:
        raise ValueError(f"as ONNX, its vectors differ from PyTorch's by {difference:.2g}.")
