"""Random choices that the local searches share."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints


def draw(rng: np.random.Generator, weights: Floats | Ints | Bools, count: int = 1) -> Ints:
    """Up to `count` different positions, each as likely as its weight. One of weight 0 is never drawn."""
    possible = np.flatnonzero(weights > 0)
    with np.errstate(over="ignore"):
        keys = rng.exponential(size=len(possible)) / weights[possible]
    return possible[np.argsort(keys)[:count]]
