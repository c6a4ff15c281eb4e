"""How sure a score is."""

import math

# With fewer documents, no score is given.
MIN_SCORED = 30


def wilson_interval(accuracy: float, count: float) -> tuple[float, float]:
    """The 95% interval of an accuracy on `count` documents."""
    prior = 1.96**2 / count
    margin = math.sqrt(prior * accuracy * (1 - accuracy) + prior**2 / 4)
    low, high = ((accuracy + prior / 2 + side * margin) / (1 + prior) for side in (-1, 1))
    return max(float(low), 0.0), min(float(high), 1.0)
