"""Rank nodes, and their GPUs, by how little a pod takes from what later pods could use.

It knows the mix of shapes that the cluster serves, and nothing of which comes next. A node is worth the GPUs that it
can still be expected to hand out, and a pod goes where that worth falls least.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from podfit.encoding.arrays import Floats, Ints
from podfit.encoding.encode import Encoding, RuleSet
from podfit.encoding.scorers import Scorer
from podfit.encoding.spec import GPU, WHOLE_DEVICE
from podfit.encoding.state import State

_MOST_SHAPES = 40
_LUCK = 0.05
"""The part of a gap's worth that is the chance of the next pod fitting it, and not what a best packing pays."""
_INTACT = 0.2
"""The weight of keeping GPUs together for pods that need several."""
_FULLER = 1e-3
"""Among equals, the fuller node and the fuller device."""
_GRID = 10
_RANK_STEPS = 2**10


class FragmentationRanking:
    """`mix` is (signatures,): how common each is. Some of it must ask for GPUs: see `applies`."""

    def __init__(self, encoding: Encoding, mix: Ints) -> None:
        resources = encoding.resources
        self._devices = encoding.devices
        self._column = resources.names.index(GPU)
        self._demand = resources.demand
        self._unit = resources.unit(GPU)
        gpus = np.maximum(resources.column(GPU), 0) * (WHOLE_DEVICE / self._unit)
        count = self._devices.count if self._devices else resources.column(GPU)
        users = np.flatnonzero((gpus > 0) & (mix > 0))
        weight = mix[users] * gpus[users] / (mix[users] @ gpus[users])
        sizes = np.clip(np.round(gpus[users] / count[users]), 1, WHOLE_DEVICE).astype(np.int64)
        pieces = np.bincount(sizes, mix[users] * count[users], WHOLE_DEVICE + 1)
        self._gap = _worth_of_gaps(tuple((pieces / pieces.sum()).round(4).tolist()))

        installed = resources.allocatable[:, self._column] // self._unit
        several = (count[users] > 1) & (sizes == WHOLE_DEVICE)
        self._together = np.arange(min(int(installed.max(initial=0)), 1024) + 1)[:, None]
        self._together = self._together // count[users][several] * count[users][several] @ weight[several]
        self._together *= _INTACT * WHOLE_DEVICE

        # Where some pods are held to a few nodes, those nodes are in greater demand than the rest, and worth more.
        self._pressure = np.zeros(len(installed))
        for signature, share in zip(users.tolist(), weight.tolist(), strict=True):
            allowed = encoding.rules(signature).allowed
            self._pressure += allowed * (share * installed.sum() / max(installed @ allowed, 1))
        common = np.argsort(-weight, kind="stable")[:_MOST_SHAPES]
        suits = np.array([encoding.rules(each).allowed for each in users[common].tolist()]).T * weight[common]
        self._suits = suits / np.maximum(suits.sum(axis=1, keepdims=True), 1e-12)
        """(nodes, shapes): the mix that each node can expect."""
        self._yields = gpus[users[common]] / np.maximum(resources.demand[users[common], :2].T, 1e-9)
        """(2, shapes): the GPU that each shape uses for a unit of CPU, and of memory."""

    @staticmethod
    def applies(encoding: Encoding, mix: Ints) -> bool:
        return bool((encoding.resources.column(GPU)[mix > 0] > 0).any())

    def scorers(self, rules: RuleSet) -> Sequence[Scorer]:
        return ()

    def load(self, state: State, signature: int, nodes: Ints, copies: int) -> Ints:
        """A ranking that chooses devices is asked about one pod at a time."""
        room = state.free[nodes, :2]
        if self._devices is None:
            whole = np.maximum(state.free[nodes, self._column], 0)
            whole_after = np.maximum(whole - self._demand[signature, self._column], 0)
            gaps, gaps_after = (each * self._gap[WHOLE_DEVICE] for each in (whole, whole_after))
        else:
            before, after, _ = self._taking(state, signature, nodes)
            gaps, gaps_after = (self._gap[each].sum(axis=1) for each in (before, after))
            whole, whole_after = (np.count_nonzero(each == WHOLE_DEVICE, axis=1) for each in (before, after))
        loss = self._worth(nodes, room, gaps, whole)
        loss -= self._worth(nodes, room - self._demand[signature, :2], gaps_after, whole_after)
        rank: Ints = (-(loss + _FULLER * gaps_after) * _RANK_STEPS).astype(np.int64)
        return rank

    def devices(self, state: State, signature: int, node: int) -> int:
        if self._devices is None:
            return 0
        return sum(1 << number for number in self._taking(state, signature, np.array([node]))[2][0].tolist())

    def _taking(self, state: State, signature: int, nodes: Ints) -> tuple[Ints, Ints, Ints]:
        """(nodes, devices) thousandths that are free before and after the pod, and (nodes, count) those it takes."""
        assert self._devices is not None
        free = state.devices[nodes]
        before = np.maximum(self._devices.thousandths_left(free, nodes), 0)
        count = int(self._devices.count[signature])
        if not count:
            return before, before, before[:, :0]
        left = self._devices.thousandths_left(free - self._devices.need(signature, nodes)[:, None, :], nodes)
        loss = np.where(left < 0, np.inf, self._gap[before] - self._gap[np.maximum(left, 0)] + _FULLER * before)
        chosen = loss.argmin(axis=1)[:, None] if count == 1 else np.argsort(loss, axis=1, kind="stable")[:, :count]
        after = before.copy()
        rows = np.arange(len(nodes))[:, None]
        after[rows, chosen] = np.maximum(left[rows, chosen], 0)
        return before, after, chosen

    def _worth(self, nodes: Ints, room: Ints, gaps: Floats, whole: Ints) -> Floats:
        """The gaps' worth, as far as the CPU and the memory that are left would carry each shape of the mix."""
        usable = np.minimum(room[:, :1] * self._yields[0], room[:, 1:] * self._yields[1])
        expected = np.einsum("ij,ij->i", np.clip(usable, 0, gaps[:, None], out=usable), self._suits[nodes])
        worth: Floats = expected * self._pressure[nodes] + self._together[np.minimum(whole, len(self._together) - 1)]
        return worth


@lru_cache(maxsize=16)
def _worth_of_gaps(frequency: tuple[float, ...]) -> Floats:
    """For each number of free thousandths on a device, what they are worth, given how common each size of share is.

    If shares of 810 are common and little else fits beside them, such a share costs a whole device, one of 160 costs
    nothing, and so a gap of 190 is worth nothing either: a small share should go there, and spare a better gap.
    """
    sizes = np.flatnonzero(frequency)
    chance = np.array(frequency)[sizes]
    price = _prices(sizes, chance) * WHOLE_DEVICE
    packed = np.zeros(WHOLE_DEVICE + 1)
    for gap in range(int(sizes[0]), WHOLE_DEVICE + 1):
        fitting = sizes <= gap
        packed[gap] = (price[fitting] + packed[gap - sizes[fitting]]).max()
    worth: Floats = (1 - _LUCK) * packed + _LUCK * np.arange(WHOLE_DEVICE + 1) * np.cumsum(frequency)
    return worth


def _prices(sizes: Ints, chance: Floats) -> Floats:
    """The part of a device that each size costs in a best packing of the mix: the duals of the bin packing LP.

    They are the highest prices at which no filling of a device costs more than 1. With `most[g]` for the dearest
    filling of g, that is `most[g - size] + price <= most[g] <= 1`. Sizes are rounded down to a grid, to keep it small.
    """
    if len(sizes) == 1:
        return np.array([1 / (WHOLE_DEVICE // sizes[0])])
    from scipy.optimize import Bounds, LinearConstraint, milp
    from scipy.sparse import coo_array

    steps, of_size = np.unique(np.maximum(sizes // _GRID, 1), return_inverse=True)
    levels = WHOLE_DEVICE // _GRID + 1
    step, gap = np.nonzero(steps[:, None] <= np.arange(levels))
    columns = np.concatenate([gap - steps[step], levels + step, gap])
    matrix = coo_array((np.repeat([1.0, 1.0, -1.0], len(gap)), (np.tile(np.arange(len(gap)), 3), columns)))
    gain: Floats = np.concatenate([np.zeros(levels), np.bincount(of_size, chance)])
    found = milp(-gain, constraints=LinearConstraint(matrix.tocsr(), ub=0), bounds=Bounds(0, 1)).x
    assert found is not None
    prices: Floats = found[levels:][of_size]
    return prices
