"""The shapes of load, and which texts go to each. A server process sees no text twice."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    name: str
    callers: int
    batch_size: int
    share: float  # Of the texts. The faster shapes get more, so that none is over in a blink.


SHAPES = (
    Shape("1 caller, 1 document", callers=1, batch_size=1, share=0.1),
    Shape("32 callers, 1 document each", callers=32, batch_size=1, share=0.3),
    Shape("4 callers, 64 documents each", callers=4, batch_size=64, share=0.6),
)
WARM_UP_TEXTS = 12_800

Batches = dict[Shape, list[list[str]]]


@dataclass(frozen=True)
class Workload:
    warm_up: Batches
    measured: Batches


def divide(train: list[str], test: list[str], seed: int, quick: bool) -> Workload:
    """Warm up on training texts, which leaves every unseen text to be measured."""
    known = set(train)
    warm_up, unseen = sorted(known), sorted(set(test) - known)
    random.Random(seed).shuffle(warm_up)
    random.Random(seed).shuffle(unseen)
    if quick:
        return Workload(_deal(warm_up[:500]), _deal(unseen[:1000]))
    return Workload(_deal(warm_up[:WARM_UP_TEXTS]), _deal(unseen))


def _deal(texts: list[str]) -> Batches:
    batches: Batches = {}
    start = 0
    for shape in SHAPES:
        size = shape.batch_size
        end = start + int(len(texts) * shape.share) // size * size
        batches[shape] = [texts[i : i + size] for i in range(start, end, size)]
        start = end
    return batches
