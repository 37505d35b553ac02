"""How many running pods must leave for pending ones to fit."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import UNLIMITED, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Exclusion
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.problem import Problem

_MOST_COPIES = 32
_MOST_PRICES = 200


def fewest_removals_by_node(problem: Problem, free: Ints, residents: Bindings, signature: int, copies: int = 1) -> Ints:
    """(nodes, copies): the fewest residents that must leave for 1, 2, ... pods to fit, if the largest leave first."""
    resources = problem.encoding.resources
    least = np.zeros((len(free), copies), np.int64)
    counts = np.bincount(residents.node, minlength=len(free))
    first = np.cumsum(counts) - counts
    for column in resources.requested_columns:
        short = np.arange(1, copies + 1) * float(resources.demand[signature, column]) - free[:, column, None]
        if not resources.demand[signature, column] or not (short > 0).any():
            continue
        amounts = resources.demand[:, column][residents.signature]
        freed = np.append(0, np.cumsum(amounts[np.lexsort((-amounts, residents.node))], dtype=float))
        taken = np.searchsorted(freed, (freed[first, None] + short) * (1 - 1e-15)) - first[:, None]
        np.maximum(least, np.where(taken > counts[:, None], UNLIMITED, taken), out=least, where=short > 0)
    for exclusion in problem.encoding.rules(signature).of_kind(Exclusion):
        clashing = residents.node[problem.counted_by(exclusion.counter)[residents.signature]]
        on_node = np.bincount(clashing, minlength=len(free)) * (exclusion.counter.topology.domain >= 0)
        np.maximum(least, on_node[:, None], out=least)
    return least


def bound_disruption(best: Incumbent, level: int, budget: Budget) -> None:
    """Bound a goal that counts every move or eviction as 1, and that follows the goals of admission.

    Each signature is judged alone. Whatever price is put on a pod's place, the removals are at least the price of
    all its pods, less the most that each node could gain by trading removals for places.
    """
    problem = best.problem
    needed = _needed_pods(best)
    signatures = np.flatnonzero(needed)
    fewest = 0
    for signature in signatures[np.argsort(-(problem.size * needed)[signatures])].tolist():
        if not budget.left:
            break
        budget.count_arrays(200, len(problem.movable) + len(problem.optional))
        most = np.minimum(problem.copies(problem.start, signature), needed[signature])
        if not 0 < most.max() <= _MOST_COPIES:
            continue
        places = np.arange(1, most.max() + 1)
        removals = fewest_removals_by_node(problem, problem.now.free, problem.movable, signature, len(places))
        removals = np.where(places <= most[:, None], removals, UNLIMITED)[most > 0]
        possible = removals < UNLIMITED
        prices = np.unique(np.append(np.diff(removals, prepend=0)[possible], (removals / places)[possible]))
        for price in prices[:_MOST_PRICES].tolist():
            gains = np.maximum((price * places - removals).max(axis=1), 0).sum()
            fewest = max(fewest, int(np.ceil(price * needed[signature] - gains - 1e-6)))
    best.tighten(level, -fewest)


def _needed_pods(best: Incumbent) -> Ints:
    """(signatures,): the pending pods of each that any solution must admit to be as good as the best."""
    waiting = best.problem.waiting
    needed = np.zeros_like(waiting)
    for goal, value in zip(best.goals, best.values, strict=True):
        if goal.per_pod is not None:
            left_out = goal.worth(waiting) - value
            needed += goal.per_pod * np.maximum(waiting - left_out, 0)
    return needed
