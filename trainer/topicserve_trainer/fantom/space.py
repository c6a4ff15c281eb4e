"""The space that ETM and ECRTM place topics, words and authors in (FANToM, figure 6)."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from topicserve_core.io.arrays import Floats, read_arrays, write_arrays

_NAMES_FILE = "space.json"
_VECTORS_FILE = "space.safetensors"


@dataclass(frozen=True)
class SharedSpace:
    """Compare vectors by their cosine. Topics are in the manifest's order."""

    words: list[str]
    author_ids: list[str]
    topic_vectors: Floats
    word_vectors: Floats
    author_vectors: Floats

    def write(self, bundle: Path) -> None:
        vectors = dict(vars(self))
        names = {field: vectors.pop(field) for field in ("words", "author_ids")}
        (bundle / _NAMES_FILE).write_text(json.dumps(names), encoding="utf-8")
        write_arrays(bundle / _VECTORS_FILE, {k: v.astype(np.float16) for k, v in vectors.items()})

    @classmethod
    def read(cls, bundle: Path) -> Self | None:
        """None for a version whose backbone has no embeddings."""
        if not (bundle / _NAMES_FILE).exists():
            return None
        fields = json.loads((bundle / _NAMES_FILE).read_bytes())
        fields |= {k: v.astype(np.float32) for k, v in read_arrays(bundle / _VECTORS_FILE).items()}
        return cls(**fields)
