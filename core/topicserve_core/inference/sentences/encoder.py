"""Runs a bundle's sentence encoder, for the models that read word pieces."""

import shutil
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from topicserve_core.inference.runtime import Device, open_session
from topicserve_core.io.arrays import Floats

MODEL_FILE = "sentence_encoder.onnx"
TOKENIZER_FILE = "sentence_tokenizer.json"
# Inputs [documents, pieces], and output [documents, dimensions], each row of unit length.
PIECE_IDS, PIECE_MASK, VECTORS = "piece_ids", "piece_mask", "vectors"

# Bounds the tokenizer's work on a text with few spaces.
_MAX_CHARACTERS_PER_PIECE = 16
# Padded pieces in one run, and how far the lengths in one run may differ.
_TILE_CELLS = {"cpu": 512, "cuda": 16_384}
_LENGTH_STEP = {"cpu": 4, "cuda": 32}


class SentenceEncoder:
    """Safe to share between threads. The tokenizer and the model both release the GIL."""

    def __init__(self, folder: Path, device: Device) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self._tokenizer.encode_special_tokens = True  # "[SEP]" in a document is only text.
        truncation: Any = self._tokenizer.truncation
        self._max_pieces: int = truncation["max_length"]
        self._session = open_session(folder / MODEL_FILE, device)
        self._device = device
        self._files = [folder / MODEL_FILE, folder / TOKENIZER_FILE]
        self.dimensions: int = self._session.get_outputs()[0].shape[1]

    def opening(self, text: str) -> str:
        """All that the encoder can read of a text, however long it is."""
        words = text.split(maxsplit=self._max_pieces)[: self._max_pieces]
        opening = " ".join(words)[: self._max_pieces * _MAX_CHARACTERS_PER_PIECE]
        return opening.encode(errors="replace").decode()  # The tokenizer refuses half a surrogate.

    def pieces(self, texts: Sequence[str]) -> list[list[int]]:
        return [e.ids for e in self._tokenizer.encode_batch_fast([*map(self.opening, texts)])]

    def embed(self, texts: Sequence[str]) -> Floats:
        """[documents, dimensions]. Texts of like length run together, so little is padding."""
        pieces = self.pieces(texts)
        vectors = np.empty((len(texts), self.dimensions), np.float32)
        for rows in self._tiles([max(len(ids), 1) for ids in pieces]):
            vectors[rows] = self._run([pieces[row] for row in rows])
        return vectors

    def copy_to(self, folder: Path) -> None:
        for path in self._files:
            shutil.copyfile(path, folder / path.name)

    def _tiles(self, lengths: list[int]) -> Iterator[list[int]]:
        step = _LENGTH_STEP[self._device]
        by_length = sorted(range(len(lengths)), key=lengths.__getitem__)
        for _, group in groupby(by_length, lambda row: lengths[row] // step):
            rows = list(group)
            size = max(_TILE_CELLS[self._device] // lengths[rows[-1]], 1)
            yield from (rows[start : start + size] for start in range(0, len(rows), size))

    def _run(self, pieces: list[list[int]]) -> Floats:
        lengths = np.array([len(ids) for ids in pieces])
        mask = np.arange(max(lengths.max(), 1)) < lengths[:, None]
        padded = np.zeros(mask.shape, np.int64)
        padded[mask] = np.concatenate(pieces)
        vectors: Floats
        [vectors] = self._session.run(
            [VECTORS], {PIECE_IDS: padded, PIECE_MASK: mask.astype(np.int64)}
        )
        return vectors
