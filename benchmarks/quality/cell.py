"""One experiment: a method, trained on a corpus in some way and scored on its test file."""

from dataclasses import dataclass, fields
from typing import Any, Literal

Figures = dict[str, Any]
# Which labels training is given. "categories" are arXiv's cross-lists, several to a paper.
# "expert" is the zero-shot expert's labels for a sample, and "sample" that sample's true labels.
Labels = Literal["all", "none", "5%", "50%", "categories", "expert", "sample"]


@dataclass(frozen=True)
class Cell:
    # One of FANToM's backbones, or a key of `results.OTHER_METHODS`.
    method: str
    corpus: str
    labels: Labels = "all"
    # Whether training sees the authors, if the corpus has any.
    authors: bool = True
    # None leaves it to the defaults. Each label gets one, and any others have no label.
    topics: int | None = None
    preset: str = "default"
    # Whether both files are cut down to `corpora.SUBSET_SIZES`, for CTM's sake.
    subset: bool = False
    # Decides the model's randomness, and which labels are kept.
    seed: int = 0

    @property
    def name(self) -> str:
        """Such as dvae,20ng,labels=5%,seed=1: what has its default value is left out."""
        changed = (f.name for f in fields(self)[2:] if getattr(self, f.name) != f.default)
        return ",".join([self.method, self.corpus, *(f"{n}={getattr(self, n)}" for n in changed)])
