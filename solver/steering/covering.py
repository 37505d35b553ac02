"""A greedy set cover."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Floats


def covering_columns(cost: Floats) -> list[int]:
    """A few columns such that each row is finite in one. Each covers most of the rows left, at the least cost."""
    columns: list[int] = []
    while len(cost):
        covers = np.isfinite(cost)
        columns.append(int(np.lexsort((np.where(covers, cost, 0).sum(axis=0), -covers.sum(axis=0)))[0]))
        assert covers[:, columns[-1]].any(), "a row is finite in no column"
        cost = cost[~covers[:, columns[-1]]]
    return columns
