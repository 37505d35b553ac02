"""The least of one resource with which any scheduler could meet a wait target.

Give each moment a weight, with a sum of 1. A fleet has at least the weighted mean of what is in use. A job that starts
in time is sure to run from its latest start to its earliest end, and so adds at least the weight of that span times its
request. Leave out as many jobs as may be late, those that add most: the rest is a bound, for any weights.
"""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Floats

_ROUNDS = 150
"""Each round moves weight to the moments at which the jobs that are in time use most."""
_STEP = 0.5


def least_capacity(arrival: Floats, duration: Floats, size: Floats, wait: float, most_late: int) -> float:
    """The least capacity of one resource with which all jobs run, and at most `most_late` wait over `wait`."""
    best = float(size.max())
    ends = arrival + duration
    if np.isfinite(ends).any():
        # With even weights over a time that holds every run, a job adds the same wherever it starts.
        work = np.where(np.isfinite(ends), duration, 0) * size
        span = ends[np.isfinite(ends)].max() + wait - arrival.min()
        best = max(best, float(work @ _in_time(work, most_late)) / span if span else 0.0)
    # Rounded as the clock is, so that a job that ends as another starts is not counted beside it.
    latest_starts = (arrival + wait).round(9)
    moments = np.unique(latest_starts)
    first = moments.searchsorted(latest_starts)
    last = np.maximum(moments.searchsorted(ends.round(9)), first)

    def in_use(sizes: Floats) -> Floats:
        changes = np.bincount(first, sizes, len(moments) + 1) - np.bincount(last, sizes, len(moments) + 1)
        return changes.cumsum()[:-1]

    weights = np.zeros(len(moments))
    weights[in_use(size).argmax()] = 1
    scores = np.zeros(len(moments))
    for _ in range(_ROUNDS if most_late else 1):
        summed = np.concatenate([[0], weights.cumsum()])
        added = size * (summed[last] - summed[first])
        kept = _in_time(added, most_late)
        best = max(best, float(added @ kept))
        load = in_use(size * kept)
        scores += _STEP * load / max(load.max(), 1e-9)
        weights = np.exp(scores - scores.max())
        weights /= weights.sum()
    return best


def _in_time(added: Floats, most_late: int) -> Floats:
    """(jobs,): 0 for the `most_late` jobs that add most, and 1 for the others."""
    kept = np.ones(len(added))
    if most_late:
        kept[np.argsort(-added, kind="stable")[:most_late]] = 0
    return kept
