"""The models and texts that are measured. No server process is timed on a text that it has seen."""

import random
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.harness import read, run_train
from topicserve_core.corpus import Document
from topicserve_core.store.store import Store


@dataclass(frozen=True)
class Effort:
    rounds: int  # Fresh starts of topicserve. Medians are reported.
    peer_rounds: int
    seconds: float  # A load ends after this long, or when its share of the texts runs out.
    warm_up_texts: int
    arrival_rate: float  # Calls a second.
    max_texts: int | None = None


@dataclass(frozen=True)
class Corpus:
    """A public corpus, whose default model is in `store` under the same name."""

    name: str
    store: Path
    effort: Effort

    def train_if_missing(self) -> None:
        if not Store(self.store, create=True).aliases(self.name).live:
            run_train(self.name, self.name, self.store)

    @cached_property
    def training_texts(self) -> list[str]:
        return sorted({d.text for d in read(self.name, "train")})

    @cached_property
    def test(self) -> list[Document]:
        return read(self.name, "test")

    def warm_up(self) -> list[str]:
        """Training texts, which leaves every unseen text to be measured."""
        return _shuffled(self.training_texts, 0)[: self.effort.warm_up_texts]

    def unseen(self, seed: int) -> list[str]:
        texts = sorted({document.text for document in self.test} - set(self.training_texts))
        return _shuffled(texts, seed)[: self.effort.max_texts]


def batches(texts: list[str], size: int) -> list[list[str]]:
    """Full batches only."""
    return [texts[start : start + size] for start in range(0, len(texts) - size + 1, size)]


def _shuffled(texts: list[str], seed: int) -> list[str]:
    return random.Random(seed).sample(texts, len(texts))
