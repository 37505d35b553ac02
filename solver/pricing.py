"""Find what one node of each class should hold, given a value for each shape: quickly, by a randomised greedy."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import Floats, Ints
from podfit.solver.budget import Budget
from podfit.solver.node_classes import Knapsacks


@dataclass(frozen=True)
class Patterns:
    node_class: Ints
    """(patterns,)."""
    counts: Ints
    """(patterns, shapes)."""


def greedy_patterns(
    knapsacks: Knapsacks, value: Floats, limit: Ints, lanes: Ints, rng: np.random.Generator, budget: Budget
) -> Patterns:
    """Fill a node for each entry of `lanes`, a class, all at once. `value` and `limit` are (classes, shapes).

    Each step takes the shape with the most value for the share of the remaining room that it uses, so that a
    resource that is running out weighs more. Each lane sees the values through its own noise.
    """
    shapes = np.flatnonzero(((value > 0) & (limit > 0)).any(axis=0))
    counts = np.zeros((len(lanes), len(knapsacks.demand)), np.int64)
    if not len(shapes):
        return Patterns(lanes, counts)
    demand, clash = knapsacks.demand[shapes], knapsacks.clash[np.ix_(shapes, shapes)]
    worth = value[:, shapes][lanes].astype(np.float32)
    left, room = limit[:, shapes][lanes], knapsacks.room[lanes]
    spread = (0.3 * rng.random((len(lanes), 1)) ** 3).astype(np.float32)
    appeal = worth * (left > 0) * (1 + spread * rng.random(worth.shape, np.float32))
    sizes, rows = demand.T.astype(np.float32), np.arange(len(lanes))
    # Small pods are the likeliest to fit in what is left at the end, so some lanes hold them back.
    power = 1 - 0.5 * spread * rng.random((len(lanes), 1), np.float32)
    while len(rows):
        budget.count_arrays(12, appeal.size)
        for column in range(demand.shape[1]):
            appeal *= demand[:, column] <= room[:, column, None]
        share = (1 / np.maximum(room, 1)).astype(np.float32) @ sizes + np.float32(1e-9)
        choice = (appeal / share**power).argmax(axis=1)
        lane = np.arange(len(rows))
        most = np.where(demand[choice] > 0, room // np.maximum(demand[choice], 1), left.max()).min(axis=1)
        # Where little more would fit, the most valuable single pod may be worth more than the densest.
        richest = (worth * (appeal > 0)).argmax(axis=1)
        most = np.minimum(most, left[lane, choice])
        ending = (share[lane, choice] > demand.shape[1] / 4) & (worth[lane, richest] > worth[lane, choice] * most)
        choice = np.where(ending, richest, choice)
        going = appeal[lane, choice] > 0
        taken = np.where(ending, 1, np.maximum(most * rng.random(len(rows)) * 0.7, 1).astype(np.int64)) * going
        counts[rows, shapes[choice]] += taken
        room = room - taken[:, None] * demand[choice]
        left[lane, choice] -= taken
        appeal[lane, choice] *= left[lane, choice] > 0
        if clash.any():
            appeal *= ~clash[choice]
        if not going.all():
            rows, room, left, appeal, worth, power = (each[going] for each in (rows, room, left, appeal, worth, power))
    return Patterns(lanes, counts)
