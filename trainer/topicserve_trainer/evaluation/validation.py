"""A version's out-of-sample logits, which all of its scores come from. Its checkpoint keeps them.

For a held-out document they are the version's own; for one in a fold, the fold's model's.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from topicserve_core.corpus.document import text_digest
from topicserve_core.engine import Engine
from topicserve_core.io.arrays import Floats, Ints, Mask, read_arrays, write_arrays
from topicserve_core.manifest import Manifest, ModelInfo
from topicserve_core.store.segments import StoredDocument
from topicserve_core.store.store import Store
from topicserve_trainer.evaluation.metrics import multi_hot

_FILE = "validation.safetensors"


@dataclass(frozen=True)
class Validation:
    # One for each distinct text.
    documents: Sequence[StoredDocument]
    logits: Floats  # [documents, topics]
    # False where the model knew no word. The logits then mean nothing.
    readable: Mask
    # The label, by position, that the most accurate version since the last training gave; or -1.
    best_labels: Ints

    @classmethod
    def of(cls, documents: Sequence[StoredDocument], logits: Floats, readable: Mask) -> Self:
        everything = cls(documents, logits, readable, np.full(len(documents), -1))
        return everything[np.sort(np.unique(everything.digests, return_index=True)[1])]

    @classmethod
    def by_engine(cls, engine: Engine, documents: Sequence[StoredDocument]) -> Self:
        """For documents whose labels the engine's version has not learnt."""
        return cls.of(documents, *engine_logits(engine, [document.text for document in documents]))

    @classmethod
    def read(cls, checkpoint: Path, documents: Iterable[StoredDocument], engine: Engine) -> Self:
        """The stored rows for these documents. `engine` is the same version's."""
        scored = [d for d in documents if d.held_out or d.fold is not None]
        if not (checkpoint / _FILE).exists():  # Format 1 held out all that it scored.
            return cls.by_engine(engine, [document for document in scored if document.held_out])
        arrays = read_arrays(checkpoint / _FILE)
        by_digest = {_digest(document): document for document in scored}
        digests = arrays.pop("digests").tolist()
        rows = [row for row, digest in enumerate(digests) if digest in by_digest]
        found = [by_digest[digests[row]] for row in rows]
        return cls(found, **{name: array[rows] for name, array in arrays.items()})

    @classmethod
    def stored(
        cls, store: Store, manifest: Manifest, documents: Sequence[StoredDocument], engine: Engine
    ) -> Self:
        """As `read`. A version that keeps no documents has none."""
        checkpoint = store.checkpoint(manifest) if documents else None
        if checkpoint is None:
            return cls.by_engine(engine, [])
        return cls.read(checkpoint.path, documents, engine)

    def write(self, checkpoint: Path) -> None:
        arrays = {name: value for name, value in vars(self).items() if name != "documents"}
        write_arrays(checkpoint / _FILE, arrays | {"digests": self.digests})

    def __len__(self) -> int:
        return len(self.documents)

    def __getitem__(self, rows: Ints | Mask) -> Self:
        documents = [self.documents[row] for row in np.arange(len(self))[rows].tolist()]
        return type(self)(documents, self.logits[rows], self.readable[rows], self.best_labels[rows])

    def __add__(self, other: Self) -> Self:
        """The union. For a text that both have, this one's row is kept."""
        other = other[~np.isin(other.digests, self.digests)]
        return type(self)(
            [*self.documents, *other.documents],
            np.concatenate([self.logits, other.logits]),
            np.concatenate([self.readable, other.readable]),
            np.concatenate([self.best_labels, other.best_labels]),
        )

    @property
    def digests(self) -> Ints:
        return np.array(list(map(_digest, self.documents)), np.uint64)

    @property
    def is_scored(self) -> Mask:
        """The documents that accuracy is taken on."""
        return np.array([d.fold is not None and bool(d.labels) for d in self.documents], bool)

    def truth(self, info: ModelInfo) -> Mask:
        """[documents, labels]"""
        return multi_hot((document.labels for document in self.documents), info.labels)


def engine_logits(engine: Engine, texts: Sequence[str]) -> tuple[Floats, Mask]:
    """[texts, topics], and which texts have a known word."""
    logits, readable = [np.empty((0, len(engine.info.topics)), np.float32)], [np.empty(0, bool)]
    for _, scores in engine.score_batches(texts):
        logits.append(scores.logits)
        readable.append(scores.readable)
    return np.concatenate(logits), np.concatenate(readable)


def _digest(document: StoredDocument) -> int:
    return int.from_bytes(text_digest(document.text))
