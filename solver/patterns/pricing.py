"""Find what one node of each class should hold, given a value for each shape: quickly, by a randomised greedy."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import UNLIMITED, Bools, Floats, Ints, group_rows
from podfit.solver.budget import Budget
from podfit.solver.patterns.node_classes import DeviceKnapsacks, Knapsacks
from podfit.solver.verify.device_packing import pack_devices


@dataclass(frozen=True)
class Patterns:
    node_class: Ints
    """(patterns,)."""
    counts: Ints
    """(patterns, shapes)."""


def thinned(patterns: Patterns, rng: np.random.Generator) -> Patterns:
    """Each pattern without one to three of its pods, as a start for `greedy_patterns`."""
    counts = patterns.counts.copy()
    rows = np.arange(len(patterns.counts))
    for chance in (1.0, 0.7, 0.35):
        ends = np.cumsum(np.sqrt(counts, dtype=np.float32), axis=1)
        shape = (ends > rng.random((len(rows), 1), np.float32) * ends[:, -1:]).argmax(axis=1)
        counts[rows, shape] -= (counts[rows, shape] > 0) & (rng.random(len(rows)) < chance)
    return Patterns(patterns.node_class, counts)


def greedy_patterns(
    knapsacks: Knapsacks, value: Floats, limit: Ints, start: Patterns, rng: np.random.Generator, budget: Budget
) -> Patterns:
    """Fill up each of the patterns of `start`, all at once. `value` and `limit` are (classes, shapes).

    Each step takes the shape with the most value for the share of the remaining room that it uses, so that a
    resource that is running out weighs more. Each pattern sees the values through its own noise. Where GPUs are shared,
    the patterns must start empty.
    """
    node_class = start.node_class
    counts = start.counts.copy()
    shapes = np.flatnonzero(((value > 0) & (limit > 0)).any(axis=0))
    if not len(shapes):
        return start
    demand = knapsacks.demand[shapes]
    clash = knapsacks.clash[np.ix_(shapes, shapes)]
    worth = value[:, shapes].astype(np.float32)[node_class]
    left = limit[:, shapes][node_class] - counts[:, shapes]
    room = knapsacks.room[node_class] - counts @ knapsacks.demand
    noise = (0.3 * rng.random((len(node_class), 1)) ** 3).astype(np.float32)
    appeal = worth * (left > 0) * (1 + noise * rng.random(worth.shape, np.float32))
    if clashing := knapsacks.clash.any():
        appeal *= counts.astype(np.float32) @ knapsacks.clash[:, shapes].astype(np.float32) == 0
    # Added to each share, this favours large pods: small ones are the likeliest to fit in what is left at the end.
    size_bias = (4 * rng.random((len(node_class), 1)) ** 6).astype(np.float32) + np.float32(1e-9)
    sizes = demand.T.astype(np.float32)
    rows = np.arange(len(node_class))
    gpus = knapsacks.devices and _PatternDevices(knapsacks.devices, node_class, shapes)
    while len(rows):
        budget.count_arrays(8, appeal.size)
        for column in range(demand.shape[1]):
            appeal *= demand[:, column] <= room[:, column, None]
        share = (1 / np.maximum(room, 1)).astype(np.float32) @ sizes + size_bias
        if gpus:
            budget.count_arrays(6 * gpus.free.shape[1], appeal.size)
            fits, stranded = gpus.judge(rows)
            appeal *= fits
            share += stranded
        row = np.arange(len(rows))
        choice = (appeal / share).argmax(axis=1)
        most = np.where(demand[choice] > 0, room // np.maximum(demand[choice], 1), UNLIMITED).min(axis=1)
        most = np.minimum(most, left[row, choice])
        # Where little more would fit, the most valuable single pod may be worth more than the densest.
        most_valuable = appeal.argmax(axis=1)
        ending = share[row, choice] - size_bias[:, 0] > demand.shape[1] / 4
        ending &= worth[rows, most_valuable] > worth[rows, choice] * most
        choice = np.where(ending, most_valuable, choice)
        growing = appeal[row, choice] > 0
        taken = np.where(ending, 1, np.maximum(most * rng.random(len(rows)) * 0.7, 1).astype(np.int64)) * growing
        if gpus:
            taken = gpus.take(rows, choice, taken)
        counts[rows, shapes[choice]] += taken
        room = room - taken[:, None] * demand[choice]
        left[row, choice] -= taken
        appeal[row, choice] *= left[row, choice] > 0
        if clashing:
            appeal *= ~clash[choice]
        if not growing.all():
            rows, room, left, appeal, size_bias = (each[growing] for each in (rows, room, left, appeal, size_bias))
    return Patterns(node_class, counts)


class _PatternDevices:
    """The GPUs of each pattern's node. Shapes that take the same of a GPU are judged once."""

    def __init__(self, devices: DeviceKnapsacks, node_class: Ints, shapes: Ints) -> None:
        needs = devices.need[:, shapes].transpose(1, 0, 2).reshape(len(shapes), -1)
        first, self._size_of = group_rows(devices.count[shapes], needs)
        self.free = devices.free[node_class]
        self._need = devices.need[:, shapes[first]][node_class]
        self._count = devices.count[shapes[first]]

    def judge(self, rows: Ints) -> tuple[Bools, Floats]:
        """(rows, shapes): whether a pod fits, and the part of the free GPUs that it would leave too small to use."""
        free = self.free[rows]
        need = self._need[rows]
        left = free[:, None] - need[:, :, None]
        fits = (left >= 0).all(axis=3)
        tightest = left[..., -1].min(axis=2, where=fits, initial=np.iinfo(np.int64).max)
        smallest = need[:, self._count > 0, -1].min(axis=1, keepdims=True, initial=np.iinfo(np.int64).max)
        stranded = tightest * ((tightest < smallest) & (self._count > 0))
        enough = fits.sum(axis=2) >= self._count
        share = stranded * enough / np.maximum(np.maximum(free[..., -1], 0).sum(axis=1, keepdims=True), 1)
        return enough[:, self._size_of], share[:, self._size_of].astype(np.float32)

    def take(self, rows: Ints, shape: Ints, copies: Ints) -> Ints:
        """Put one pod at most on the tightest devices. Returns the copies that were really taken."""
        size = self._size_of[shape]
        need = self._need[rows, size]
        count = self._count[size] * (copies > 0)
        free = self.free[rows]
        left = np.where((free >= need[:, None]).all(axis=2), free[..., -1], np.iinfo(np.int64).max)
        chosen = left.argsort(axis=1, kind="stable").argsort(axis=1) < count[:, None]
        self.free[rows] -= chosen[:, :, None] * need[:, None]
        return np.where(count > 0, 1, copies)


def that_fit_devices(knapsacks: Knapsacks, patterns: Patterns) -> Patterns:
    """The patterns, each without the smallest shares that its devices have no room for."""
    devices = knapsacks.devices
    counts = patterns.counts.copy()
    assert devices is not None
    for node_class, row in zip(patterns.node_class.tolist(), counts, strict=True):
        need = devices.need[node_class]
        shapes = np.repeat(np.arange(len(row)), row * (devices.count > 0))
        shapes = shapes[np.argsort(-need[shapes, -1], kind="stable")]
        shares = tuple(zip(map(tuple, need[shapes].tolist()), devices.count[shapes].tolist(), strict=True))
        packed = pack_devices(tuple(map(tuple, devices.free[node_class].tolist())), shares, most_tries=4 * len(shares))
        np.subtract.at(row, shapes[len(packed) :], 1)
    return Patterns(patterns.node_class, counts)
