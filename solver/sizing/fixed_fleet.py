"""Find a cheap fleet on which a quick packing places everything."""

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
from podfit.solver.sizing.fleet_problems import FleetProblems, Purchase, encoding_work

T = TypeVar("T")
_MOST_FRUITLESS_ROUNDS = 4
_MOST_FAILED_EXCHANGES = 150


def single_type_fleets(problems: FleetProblems, pods: Ints, most: int = 2) -> list[Ints]:
    """The cheapest few fleets of one type that have the pods' requests in all, over every zone that offers it."""
    offerings = problems.offerings
    sample = problems.sample
    waiting = pods > 0
    demand = pods.astype(float) @ sample.encoding.resources.demand
    demand -= np.maximum(sample.start.free[: problems.own], 0).sum(axis=0, dtype=float)
    fleets = []
    for type_number in np.unique(offerings.type_of).tolist():
        of_type = np.flatnonzero(offerings.type_of == type_number)
        per_node = problems.pods_per_node[waiting][:, of_type].max(axis=1)
        if not len(per_node) or not per_node.all():
            continue
        by_totals = (demand / np.maximum(sample.start.free[problems.sample_node[of_type[0]]], 1)).max()
        by_signature = 1 if problems.own else (pods[waiting] / per_node).max()
        nodes = int(np.ceil(max(by_totals, by_signature)))
        if nodes <= offerings.most[type_number]:
            counts = offerings.counts(np.resize(of_type, nodes))
            if offerings.allows(counts):
                fleets.append(counts)
    return sorted(fleets, key=lambda counts: int(counts @ offerings.price))[:most]


def enough_for(problems: FleetProblems, counts: Ints, pods: Ints, budget: Budget, seed: int) -> Purchase | None:
    """Grow a fleet until the packer admits as much as `pods` (signatures,); then trim it.

    A new node changes where all the earlier pods go, so each fleet is tried from the start.
    """
    goals = admission_goals(problems.sample)
    target = tuple(goal.worth(pods) for goal in goals)

    def placed_on(counts: Ints) -> Purchase:
        problem = problems.with_nodes(counts)
        budget.count(encoding_work(problem))
        return Purchase(counts, Packer(problem, goals, seed).pack(budget, False, len(goals)))

    def if_enough(counts: Ints) -> Purchase | None:
        purchase = placed_on(counts)
        return purchase if values_of(goals, purchase.plan) >= target else None

    found = placed_on(counts)
    too_few = None
    growth = 0.5
    fruitless_rounds = 0
    fewest_missing = math.inf
    while values_of(goals, found.plan) < target:
        missing = np.maximum(pods - found.plan.counts(len(pods)), 0)
        # Where small pods keep taking the new nodes, it takes many times the room of the pods that are left.
        growth *= 2 if 2 * missing.sum() <= fewest_missing else 6
        fruitless_rounds = 0 if missing.sum() < fewest_missing else fruitless_rounds + 1
        fewest_missing = min(fewest_missing, int(missing.sum()))
        wanted = np.minimum(np.ceil(missing * growth), pods.sum() * missing / max(missing.sum(), 1))
        extra = problems.nodes_for(np.ceil(wanted).astype(np.int64), found.counts, largest=fruitless_rounds % 3 == 2)
        if not extra.any() or not budget.left or fruitless_rounds > _MOST_FRUITLESS_ROUNDS:
            return None
        too_few = found.counts
        found = placed_on(found.counts + extra)
    while too_few is not None and budget.left and (middle := (too_few + found.counts) // 2).sum() > too_few.sum():
        if smaller := if_enough(middle):
            found = smaller
        else:
            too_few = middle
    return cheapened(problems, found.counts, if_enough, budget, seed) or found


def cheapened(
    problems: FleetProblems, counts: Ints, trial: Callable[[Ints], T | None], budget: Budget, seed: int
) -> T | None:
    """Try cheaper fleets near `counts`. Returns what `trial` gave for the cheapest on which it gave anything."""
    offerings = problems.offerings
    price = problems.offerings.price
    rng = np.random.default_rng(seed)
    best = None
    # Take nodes away while that works: the dearest first, and many at a time while there are many.
    step = np.maximum(counts // 4, 1)
    while budget.left and len(candidates := np.flatnonzero((step > 0) & (counts > 0))):
        offering = candidates[(price * np.minimum(step, counts))[candidates].argmax()]
        fewer = counts.copy()
        fewer[offering] -= min(step[offering], fewer[offering])
        if (outcome := trial(fewer)) is None:
            step[offering] //= 2
        else:
            best = outcome
            counts = fewer
    # Then exchange a few for others that cost less.
    tried: set[bytes] = set()
    failures = 0
    useful = np.flatnonzero(problems.pods_per_node.any(axis=0) | (not problems.sample.wanted.any()) | (counts > 0))
    while budget.left and failures < _MOST_FAILED_EXCHANGES and counts.any():
        failures += 1
        other = counts - offerings.counts(rng.permutation(offerings.listed(counts))[: rng.integers(1, 4)])
        for _ in range(rng.integers(1, 4)):
            affordable = useful[price[useful] < (counts - other) @ price]
            if len(affordable):
                other[affordable[((price[affordable] + 1) * rng.random(len(affordable)) ** 2).argmax()]] += 1
        if other.tobytes() in tried or other @ price >= counts @ price or not offerings.allows(other):
            continue
        tried.add(other.tobytes())
        if (outcome := trial(other)) is not None:
            best = outcome
            counts = other
            failures = 0
    return best
