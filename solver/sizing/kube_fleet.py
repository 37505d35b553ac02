"""The cheapest fleet found on which kube-scheduler places every pod, in whatever order they arrive."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import NO_INTS, Floats, Ints
from podfit.encoding.model import Snapshot
from podfit.encoding.offerings import Offerings
from podfit.solver.budget import Budget
from podfit.solver.sizing.fleet_trials import FleetTrials
from podfit.solver.sizing.kube_search import KubeFleetSearch
from podfit.solver.sizing.pool_estimates import MANY_PODS, PoolEstimates
from podfit.solver.sizing.running_search import RunningClusterSearch
from podfit.solver.sizing.terms import FleetTerms
from podfit.solver.sizing.trial_results import TrialResults
from podfit.solver.sizing.tried_fleet import MOST_TRIALS, TriedFleet

_SLIGHT_NEED = 1e-6
"""The `need` of a pod that may or may not want a new node: some type must hold it, but no room is counted for it."""
_TRIALS_FOR_OTHER_TYPES = 32
_SHARE_FOR_OTHER_TYPES = 0.05
"""Of the time, for those trials. They show whether a loss takes types that no pending pod needs."""


def find_kube_fleet(
    snapshot: Snapshot,
    offerings: Offerings,
    terms: FleetTerms,
    budget: Budget,
    seed: int = 0,
    *,
    start: Ints | None = None,
    bound: int = 0,
    reserve: Budget | None = None,
) -> TriedFleet | None:
    """The cheapest fleet found on which kube-scheduler gives every pending pod a node; None if none was found.

    Parameters
    ----------
    start
        (offerings,): a fleet to try first, once it is made even over the zones.
    bound
        The search ends once a fleet costs no more.
    reserve
        A longer budget, which is drawn on only to find and to judge a first fleet.
    """
    reserve = reserve or budget
    trials = FleetTrials(snapshot, offerings, terms, seed)
    pace = trials.pace
    if not pace.can_encode(reserve):
        return None
    nothing = np.zeros(len(offerings), np.int64)
    need = np.array([not pod.node and not pod.target for pod in snapshot.pods], float)
    is_large = pace.is_large(reserve) and len(offerings) > 0
    if not is_large and (snapshot.nodes or not need.any()):
        budget.report("trials with no new node")
        results = trials.screen(nothing, 1, reserve, enough_after=0)
        if not results.failed:
            results = trials.judge(nothing, MOST_TRIALS, budget, reserve)
        if not results.failed:
            return TriedFleet(offerings, nothing, results)
        need = _need_of(results, need)
    elif terms.survive:
        need[_unlike_running_pods(snapshot)] = _SLIGHT_NEED
    if not len(offerings) or not reserve.left:
        return None
    estimates = PoolEstimates(snapshot, offerings, terms, need)
    budget.count(4e-6 * len(snapshot.pods))
    while terms.survive and not is_large and (more := _need_of_other_types(trials, estimates, reserve)).any():
        need = np.maximum(need, more)
        estimates = PoolEstimates(snapshot, offerings, terms, need)
        budget.count(4e-6 * len(snapshot.pods))
    if is_large or (pace.is_running and pace.pending >= MANY_PODS):
        search: KubeFleetSearch = RunningClusterSearch(trials, estimates, budget, reserve, seed, bound)
    else:
        search = KubeFleetSearch(trials, estimates, budget, reserve, seed, bound)
    return search.run(None if start is None else np.bincount(offerings.type_of, start, len(offerings.most)).astype(int))


def _need_of_other_types(trials: FleetTrials, estimates: PoolEstimates, budget: Budget) -> Floats:
    """How far the running pods that none of the fleet's types holds depend on new nodes after a loss.

    The first trial may not have shown that: it plays only some losses, and none if it strands a pod on arrival.
    """
    pods = trials.snapshot.pods
    running = np.flatnonzero([bool(pod.node) and not pod.template.daemon for pod in pods])
    unserved = estimates.needing_other_types(running)
    if not len(unserved):
        return np.zeros(len(pods))
    trials.excused_on_arrival = np.arange(len(pods))
    trials.excused_after_loss = np.setdiff1d(np.arange(len(pods)), unserved)
    nothing = np.zeros(len(trials.offerings), np.int64)
    results = trials.screen(nothing, _TRIALS_FOR_OTHER_TYPES, budget, _SHARE_FOR_OTHER_TYPES * budget.left)
    trials.excused_on_arrival = NO_INTS
    trials.excused_after_loss = NO_INTS
    need: Floats = (results.after_loss / max(results.failed_losses, 1)).clip(0, 1)
    return need


def _unlike_running_pods(snapshot: Snapshot) -> list[int]:
    """One running pod for each mix of selectors, tolerations and requested resources.

    After a loss, such a pod may need a type that no pending pod does.
    """
    pods = {}
    for number, pod in enumerate(snapshot.pods):
        template = pod.template
        if pod.node and not template.daemon:
            pods[id(template.spec)] = number, template.spec
    by_choice = {
        (spec.node_selector, spec.required_nodes, spec.tolerations, tuple(dict(spec.requests))): number
        for number, spec in pods.values()
    }
    return list(by_choice.values())


def _need_of(results: TrialResults, is_pending: Floats) -> Floats:
    """How far each pod depends on new nodes. Any pending pod may, once those nodes change where the others go."""
    failures = results.on_arrival / results.failed + results.after_loss / max(results.failed_losses, 1)
    need: Floats = np.maximum(failures.clip(0, 1), _SLIGHT_NEED * is_pending)
    return need
