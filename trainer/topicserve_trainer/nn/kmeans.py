"""Spherical k-means, with hard or soft assignments."""

from collections.abc import Callable

from topicserve_core.io.arrays import Floats
from topicserve_trainer.nn.embeddings import unit_rows


def spherical_kmeans(
    vectors: Floats,
    centres: Floats,
    assign: Callable[[Floats], Floats],
    rounds: int,
    inertia: float = 0.0,
) -> Floats:
    """The centres after `rounds`. With some `inertia`, one that has no vector stays where it is.

    `assign` maps cosines to membership weights, both [vectors, centres].
    """
    for _ in range(rounds):
        centres = unit_rows(assign(vectors @ centres.T).T @ vectors + inertia * centres)
    return centres
