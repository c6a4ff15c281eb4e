"""Compares two engines of one version, such as on the CPU and on CUDA."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from topicserve_core.engine import Engine
from topicserve_core.io.arrays import Floats

# Absolute, on a topic's weight. Reordered float32 sums differ by about 1e-6.
TOLERANCE = 1e-4


class Parity(NamedTuple):
    # The first engine's, then the second's.
    documents_per_second: tuple[float, float]
    largest_difference: float

    @property
    def agrees(self) -> bool:
        return self.largest_difference <= TOLERANCE


def compare(first: Engine, second: Engine, texts: Sequence[str], batch_size: int) -> Parity:
    (weights, rate), (other_weights, other_rate) = (
        _run(engine, texts, batch_size) for engine in (first, second)
    )
    return Parity((rate, other_rate), float(np.abs(weights - other_weights).max()))


def _run(engine: Engine, texts: Sequence[str], batch_size: int) -> tuple[Floats, float]:
    began = time.perf_counter()
    batches = engine.score_batches(texts, batch_size=batch_size)
    weights = np.concatenate([scores.topics for _, scores in batches])
    return weights, len(texts) / (time.perf_counter() - began)
