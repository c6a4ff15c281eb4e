"""Sentence vectors, each worked out once: embedding is nearly all the cost of training CTM."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import numpy as np
import torch

from topicserve_core.inference.runtime import choose_device
from topicserve_core.inference.sentences.encoder import SentenceEncoder
from topicserve_core.io.arrays import Floats, read_arrays, write_arrays
from topicserve_core.system.cores import usable_cores
from topicserve_trainer.progress import Progress, silent

_VECTORS_FILE = "sentence_vectors.safetensors"
# Few enough that progress is reported, and a cancelled job stops, every few seconds.
_TEXTS_PER_TASK = {"cpu": 32, "cuda": 2_048}


class SentenceCache(SentenceEncoder):
    """The serving encoder, with a memory. So training reads the very vectors that serving will.

    `folder` holds the encoder's files, and must last as long as this does.
    """

    def __init__(self, folder: Path, device: torch.device) -> None:
        super().__init__(folder, choose_device("cuda" if device.type == "cuda" else "cpu")[0])
        # Keys depend on the encoder too, so another encoder's vectors are never found.
        self._identity = hashlib.sha256()
        for path in self._files:
            self._identity.update(path.read_bytes())
        self.known: dict[bytes, Floats] = {}

    @classmethod
    def of_pretrained(cls, name: str, folder: Path, device: torch.device) -> Self:
        """Export a model on Hugging Face, or in a folder, to `folder`."""
        # Imported late: other backbones, and every fine-tune, do without transformers.
        from topicserve_trainer.nn.sentences.export import export_sentence_encoder

        export_sentence_encoder(name, folder)
        return cls(folder, device)

    def embed(self, texts: Sequence[str], progress: Progress = silent) -> Floats:
        keys = [self._key(text) for text in texts]
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in self.known}
        order = sorted(new, key=lambda key: len(self.opening(new[key])))
        size = _TEXTS_PER_TASK[self._device]
        tasks = [order[start : start + size] for start in range(0, len(order), size)]
        run = super().embed
        pool = ThreadPoolExecutor(min(torch.get_num_threads(), usable_cores()))
        try:
            results = pool.map(lambda task: run([new[key] for key in task]), tasks)
            for done, (task, vectors) in enumerate(zip(tasks, results, strict=True), start=1):
                self.known.update(zip(task, vectors, strict=True))
                progress("Embedding the documents", done / len(tasks))
        finally:
            pool.shutdown(cancel_futures=True)
        return np.array([self.known[key] for key in keys], np.float32).reshape(-1, self.dimensions)

    def save(self, texts: Sequence[str], checkpoint: Path) -> None:
        """Only these texts' vectors, so that nothing is left of a removed document."""
        keys = np.frombuffer(b"".join(map(self._key, texts)), np.uint8).reshape(len(texts), -1)
        write_arrays(checkpoint / _VECTORS_FILE, {"keys": keys, "vectors": self.embed(texts)})

    def recall(self, checkpoint: Path) -> Self:
        """Take in the vectors that `save` wrote."""
        arrays = read_arrays(checkpoint / _VECTORS_FILE)
        vectors = arrays["vectors"].copy()  # The file may be written again.
        self.known.update(zip(map(bytes, arrays["keys"]), vectors, strict=True))
        return self

    def _key(self, text: str) -> bytes:
        digest = self._identity.copy()
        digest.update(self.opening(text).encode())
        return digest.digest()
