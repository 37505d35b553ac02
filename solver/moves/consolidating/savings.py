"""The searches of a consolidation under both policies, and how they share the time and the cores."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Literal, NamedTuple

from podfit.encoding.arrays import NO_INTS
from podfit.solver.budget import Budget
from podfit.solver.moves.consolidating.drain_choices import DrainChoices, SavingTerms
from podfit.solver.moves.consolidating.kube import KubeConsolidated, KubeConsolidation
from podfit.solver.moves.consolidating.optimal import Consolidated
from podfit.solver.moves.consolidating.problem import ConsolidationSetup, SavingBounds
from podfit.solver.parallel import free_cores, side_by_side

SHARE_OF_PACKING = {"kube": 0.2, "optimal": 0.75}
SHARE_OF_KUBE = 0.88
"""Of the time that packing leaves. The rest is for the outages."""
_LEAST_SECONDS_OF_KUBE = 1.5
_SECONDS_TO_PACK_A_POD = 1.5e-4
"""With less than this for each movable pod, packing a cluster of many workloads finds no plan."""
_SECONDS_TO_START_A_POD = 5e-6
"""The first steps of a search cannot be cut short, so none begins with less than this for each pod."""


class Savings(NamedTuple):
    choices: DrainChoices
    kube: KubeConsolidated
    bounds: SavingBounds
    """For `kube`."""
    packed: Consolidated | None
    """None if there was no time for it."""


def find_savings(
    setup: ConsolidationSetup,
    pack: Callable[[Budget], Consolidated],
    policy: Literal["kube", "optimal"],
    terms: SavingTerms,
    uncreated: Collection[str],
    budget: Budget,
) -> Savings:
    """Packing comes first, as its plan and its bounds guide the trials. With many workloads it is too slow for that.

    `uncreated` is as for `DrainTrials`.
    """
    if not setup.has_many_workloads or (policy == "optimal" and terms.are_set):
        time_limit = budget.used + budget.left
        first = pack(budget.part(SHARE_OF_PACKING[policy]))
        share = _share_of_kube(budget, time_limit, policy)
        search = KubeConsolidation(setup, first.offer, terms, uncreated, share, first)
        return Savings(search.choices, search.run(share), first.bounds, first)

    pods = len(setup.cluster.snapshot.pods)
    encodings = 3 if len(setup.offerings) else 1
    if budget.left <= encodings * _SECONDS_TO_START_A_POD * pods:
        search = KubeConsolidation(setup, setup.empty_offer(), terms, uncreated, budget)
        all_that_may_go = SavingBounds(setup.cluster, setup.pins, int(setup.cost.sum()))
        return Savings(search.choices, search.untried(), all_that_may_go, None)
    search = KubeConsolidation(setup, setup.offer(budget), terms, uncreated, budget)
    packed: Consolidated | None = None
    if budget.left <= _SECONDS_TO_START_A_POD * pods:
        kube = search.untried()
    elif policy == "kube":
        kube = search.run(budget.part(0.97))
        if budget.left > _SECONDS_TO_PACK_A_POD * len(setup.movable):
            packed = pack(budget.part(0.7))
    elif free_cores(budget) > 1:
        tasks: list[Callable[[Budget], Consolidated | KubeConsolidated]] = [pack, search.run]
        here, there = side_by_side(budget, tasks)
        assert isinstance(here, Consolidated)
        packed = here
        kube = there if isinstance(there, KubeConsolidated) else search.untried()
    else:
        packed = pack(budget)
        kube = search.run(budget)
    if packed and packed.pending_tried and search.choices.saving(kube.kept) <= packed.most_saving:
        return Savings(search.choices, kube, packed.bounds, packed)
    bounds = setup.bounds(kube.today.pods if kube.today else NO_INTS, budget)
    return Savings(search.choices, kube, bounds, packed)


def _share_of_kube(budget: Budget, time_limit: float, policy: str) -> Budget:
    """Packing may overrun a short limit just by loading its solvers. The search that gives the answer still runs."""
    share = budget.part(SHARE_OF_KUBE)
    lacking = min(_LEAST_SECONDS_OF_KUBE, time_limit / 2) - share.left
    if policy == "kube" and lacking > 0 and not budget.stop.is_set():
        return share.overtime(lacking)
    return share
