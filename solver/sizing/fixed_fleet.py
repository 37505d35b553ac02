"""Find a cheap fleet on which a sequential pass places everything."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.solver.budget import Budget
from podfit.solver.goals import values_of
from podfit.solver.local.packing import Packer
from podfit.solver.objectives import admission_goals
from podfit.solver.sequential.scheduler import sequential_pass
from podfit.solver.sizing.market import Market, Purchase

T = TypeVar("T")
_MOST_FRUITLESS_ROUNDS, _MOST_FAILED_EXCHANGES = 4, 150


def single_type_fleet(market: Market, pods: Ints, most: int = 2) -> list[Ints]:
    """The cheapest few fleets of one type that have the pods' requests in all, over every zone that offers it."""
    fleets, waiting = [], pods > 0
    demand = pods.astype(float) @ market.sample.encoding.resources.demand
    demand -= np.maximum(market.sample.start.free[: market.own], 0).sum(axis=0, dtype=float)
    for kind in np.unique(market.kind_of).tolist():
        offers = np.flatnonzero(market.kind_of == kind)
        holds = market.holds[waiting][:, offers].max(axis=1)
        if len(holds) and holds.all():
            room = np.maximum(market.sample.start.free[market.sample_node[offers[0]]], 1)
            nodes = int(np.ceil(max((demand / room).max(), 1 if market.own else (pods[waiting] / holds).max())))
            if nodes <= market.most[kind]:
                fleets.append(np.bincount(np.resize(offers, nodes), minlength=len(market.price)))
    return sorted(fleets, key=lambda counts: int(counts @ market.price))[:most]


def enough_for(
    market: Market, counts: Ints, pods: Ints, budget: Budget, seed: int, packing: bool = False
) -> Purchase | None:
    """Grow a fleet until the kube policy, or else the packer, admits as much as `pods` (signatures,); then trim it.

    A new node changes where all the earlier pods go, so each fleet is tried from the start.
    """
    goals = admission_goals(market.sample)
    target = tuple(goal.worth(pods) for goal in goals)

    def attempt(counts: Ints) -> tuple[Purchase, bool]:
        problem = market.build(counts)
        budget.count(2e-5 * len(problem.start.free) + 2e-6 * len(problem.queue))
        plan = (
            Packer(problem, goals, seed).pack(budget, False, len(goals))
            if packing
            else sequential_pass(problem, budget, seed).plan
        )
        return Purchase(counts, plan), values_of(goals, plan) >= target

    (found, enough), short, boldness, fruitless, fewest = attempt(counts), None, 0.5, 0, math.inf
    while not enough:
        missing = np.maximum(pods - found.plan.counts(len(pods)), 0)
        # Where small pods keep taking the new nodes, it takes many times the room of the pods that are left.
        boldness *= 2 if 2 * missing.sum() <= fewest else 6
        fruitless, fewest = (0, int(missing.sum())) if missing.sum() < fewest else (fruitless + 1, fewest)
        wanted = np.minimum(np.ceil(missing * boldness), pods.sum() * missing / max(missing.sum(), 1))
        extra = market.nodes_for(np.ceil(wanted).astype(np.int64), found.counts, roomiest=fruitless % 3 == 2)
        if not extra.any() or not budget.left or fruitless > _MOST_FRUITLESS_ROUNDS:
            return None
        short = found.counts
        found, enough = attempt(found.counts + extra)
    while short is not None and budget.left and (middle := (short + found.counts) // 2).sum() > short.sum():
        trial, enough = attempt(middle)
        found, short = (trial, short) if enough else (found, middle)

    def if_enough(counts: Ints) -> Purchase | None:
        trial, enough = attempt(counts)
        return trial if enough else None

    return cheapened(market, found.counts, if_enough, budget, seed) or found


def cheapened(market: Market, counts: Ints, trial: Callable[[Ints], T | None], budget: Budget, seed: int) -> T | None:
    """Try cheaper fleets near `counts`. Returns what `trial` gave for the cheapest on which it gave anything."""
    best, rng = None, np.random.default_rng(seed)
    # Take nodes away while that works: the dearest first, and many at a time while there are many.
    step = np.maximum(counts // 4, 1)
    while budget.left and (offers := np.flatnonzero((step > 0) & (counts > 0))).size:
        offer = offers[(market.price * np.minimum(step, counts))[offers].argmax()]
        fewer = counts.copy()
        fewer[offer] -= min(step[offer], fewer[offer])
        if (outcome := trial(fewer)) is None:
            step[offer] //= 2
        else:
            best, counts = outcome, fewer
    # Then exchange a few for others that cost less.
    tried, failures = set[bytes](), 0
    useful = np.flatnonzero(market.holds.any(axis=0) | (not market.sample.wanted.any()) | (counts > 0))
    while budget.left and failures < _MOST_FAILED_EXCHANGES and counts.any():
        other, failures = counts.copy(), failures + 1
        np.subtract.at(other, rng.permutation(np.repeat(np.arange(len(counts)), counts))[: rng.integers(1, 4)], 1)
        for _ in range(rng.integers(1, 4)):
            affordable = useful[market.price[useful] < (counts - other) @ market.price]
            if len(affordable):
                other[affordable[((market.price[affordable] + 1) * rng.random(len(affordable)) ** 2).argmax()]] += 1
        if other.tobytes() not in tried and other @ market.price < counts @ market.price and market.allows(other):
            tried.add(other.tobytes())
            if (outcome := trial(other)) is not None:
                best, counts, failures = outcome, other, 0
    return best
