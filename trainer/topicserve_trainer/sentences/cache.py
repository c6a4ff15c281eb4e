"""Sentence vectors, each worked out once: embedding is nearly all the cost of training CTM."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import numpy as np
import torch

from topicserve_core.arrays import Floats, read_arrays, write_arrays
from topicserve_core.cores import usable_cores
from topicserve_core.runtime import choose_device
from topicserve_core.sentences.encoder import SentenceEncoder
from topicserve_trainer.progress import Progress, silent
from topicserve_trainer.resume import Resume

_VECTORS_FILE = "sentence_vectors.safetensors"
_RESUME_FILE = "sentences.pt"
# Few enough that progress is reported, and a cancelled job stops, every few seconds.
_TEXTS_A_TASK = {"cpu": 32, "cuda": 2_048}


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
        self._known: dict[bytes, Floats] = {}

    @classmethod
    def of_pretrained(cls, name: str, folder: Path, device: torch.device) -> Self:
        """Export a model on Hugging Face, or in a folder, to `folder`."""
        # Imported late: other backbones, and every fine-tune, do without transformers.
        from topicserve_trainer.sentences.export import export_sentence_encoder

        export_sentence_encoder(name, folder)
        return cls(folder, device)

    def embed(self, texts: Sequence[str], progress: Progress = silent) -> Floats:
        keys = [self._key(text) for text in texts]
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in self._known}
        order = sorted(new, key=lambda key: len(self.opening(new[key])))
        size = _TEXTS_A_TASK[self._device]
        tasks = [order[start : start + size] for start in range(0, len(order), size)]
        run = super().embed
        pool = ThreadPoolExecutor(min(torch.get_num_threads(), usable_cores()))
        try:
            results = pool.map(lambda task: run([new[key] for key in task]), tasks)
            for done, (task, vectors) in enumerate(zip(tasks, results, strict=True), start=1):
                self._known.update(zip(task, vectors, strict=True))
                progress("Embedding the documents", done / len(tasks))
        finally:
            pool.shutdown(cancel_futures=True)
        return np.array([self._known[key] for key in keys], np.float32).reshape(-1, self.dimensions)

    def save(self, texts: Sequence[str], checkpoint: Path) -> None:
        """Only these texts' vectors, so that nothing is left of a removed document."""
        keys = np.frombuffer(b"".join(map(self._key, texts)), np.uint8).reshape(len(texts), -1)
        write_arrays(checkpoint / _VECTORS_FILE, {"keys": keys, "vectors": self.embed(texts)})

    def recall(self, checkpoint: Path) -> Self:
        """Take in the vectors that `save` wrote."""
        arrays = read_arrays(checkpoint / _VECTORS_FILE)
        vectors = arrays["vectors"].copy()  # The file may be written again.
        self._known.update(zip(map(bytes, arrays["keys"]), vectors, strict=True))
        return self

    def resuming(self, resume: Resume, progress: Progress) -> Progress:
        """Take in an interrupted run's vectors. Give the result to `embed`, to keep this run's."""
        if saved := resume.load(torch.device("cpu"), _RESUME_FILE):
            self._known.update(zip(map(bytes.fromhex, saved[0]), saved[1].numpy(), strict=True))

        def save_and_report(stage: str, done: float) -> None:
            if resume.is_due or done == 1:
                vectors = torch.as_tensor(np.array(list(self._known.values())))
                resume.save(([key.hex() for key in self._known], vectors), _RESUME_FILE)
            progress(stage, done)

        return save_and_report

    def _key(self, text: str) -> bytes:
        digest = self._identity.copy()
        digest.update(self.opening(text).encode())
        return digest.digest()
