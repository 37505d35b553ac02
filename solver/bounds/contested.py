"""The pods of a few full node pools, as problems of their own whose bounds carry over to the whole.

In a large cluster most pending pods have ample room, and a few hundred compete for what is left of one pool. Those few
are searched far sooner without the others, and by stages for which the whole is too large.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.solver.disjoint_sets import DisjointSets
from podfit.solver.incumbent import Incumbent
from podfit.solver.problem import Problem

_MOST_CONTESTED = 0.25
"""Of the pods. A larger part is hardly easier than the whole."""


def contested_parts(problem: Problem, plan: Bindings, placeable: Ints) -> list[Problem]:
    """For each small pool in which a plan leaves pods out, the problem of the pods that are held to it; smallest first.

    `placeable` (signatures,) is the most pods that any plan places. No pod is in two parts, and any valid plan, less
    all other pods, is valid in each.
    """
    if problem.quotas or problem.fleet.chosen.any() or problem.encoding.claims:
        return []
    most = _MOST_CONTESTED * problem.wanted.sum()
    masks, mask_of = problem.mask_table
    packed = np.packbits(masks, axis=1)
    pods = np.bincount(mask_of, placeable, len(masks))
    is_contested = np.zeros(len(masks), bool)
    pools = DisjointSets(masks.shape[1])
    for mask in np.unique(mask_of[plan.counts(len(placeable)) < placeable]).tolist():
        more = is_contested | ~(packed & ~packed[mask]).any(axis=1)
        if pods[more].sum() <= most:
            is_contested = more
            pools.join(masks[mask])
    pool_of = np.where(is_contested[mask_of] & (placeable > 0), pools.set_of[masks.argmax(axis=1)][mask_of], -1)
    parts = []
    is_taken = np.zeros(len(placeable), bool)
    for pool in np.unique(pool_of[pool_of >= 0]).tolist():
        chosen = with_dependencies(problem, pool_of == pool)
        is_small = placeable[chosen].sum() <= most
        if is_small and not is_taken[chosen].any() and not problem.encoding.opaque_filters(np.flatnonzero(chosen)):
            is_taken |= chosen
            parts.append(Problem(problem.start, problem.queue[chosen[problem.queue]], problem.gangs))
    return sorted(parts, key=lambda part: len(part.queue))


def with_dependencies(problem: Problem, chosen: Bools) -> Bools:
    """(signatures,): the `chosen`, and all whose pods they may need: for affinity, spread, a gang or their turn."""
    traits_of = problem.encoding.signatures.traits_of
    groups = problem.couplings.ordering_groups
    quorums = [[*each.members, *(one for needed, _ in each.needs for one in needed)] for each in problem.quorums]
    while True:
        tied = set[int]().union(*{groups[traits] for traits in groups.keys() & traits_of[chosen].tolist()})
        more: Bools = chosen | (np.isin(traits_of, list(tied)) & (problem.wanted > 0))
        for signatures in quorums:
            more[signatures] |= more[signatures].any()
        if np.array_equal(more, chosen):
            return more
        chosen = more


def carry_bounds_over(parts: Sequence[Incumbent], whole: Incumbent, placeable: Ints) -> None:
    """Tightens the bounds of the `whole`, whose first goals are those of some of its `contested_parts`.

    No plan gains more than the parts' bounds, and all other pods that are `placeable` (signatures,). A part's bound
    assumes its values on the earlier goals. A plan has those in every part if it falls short of that sum by no more
    than the least gap of any part.
    """
    others = placeable * ~np.any([part.problem.asked for part in parts], axis=0)
    floors: list[int] = []
    for level, goal in enumerate(parts[0].goals):
        bound = goal.worth(others) + sum(part.bounds[level] for part in parts)
        whole.tighten(level, bound, floors)
        floors.append(bound - min(part.bounds[level] - part.values[level] for part in parts))
