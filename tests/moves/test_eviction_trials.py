import numpy as np
import pytest

import podfit
from podfit.encoding.node_loss import NodeLoss
from podfit.solver.budget import Budget
from podfit.solver.losses.displacement import LossTerms, RunningCluster
from podfit.solver.moves import eviction_trials
from podfit.solver.moves.eviction_trials import Admit, Cordon, Delete, Evict, EvictionTrials, Join
from tests import builders as build
from tests.builders import ZONE
from tests.moves.helpers import running

TRIALS = 40


@pytest.fixture(autouse=True, params=["side by side", "one by one"])
def way(request, monkeypatch):
    if request.param == "one by one":
        monkeypatch.setattr(eviction_trials, "can_tabulate", lambda *_: False)


def start(*objects, **options):
    """The trials before any step, and the index of each pod by its name."""
    cluster = RunningCluster.of(podfit.load(*objects).snapshot, LossTerms(NodeLoss.DRAIN))
    pods = {pod.name.removeprefix("default/"): number for number, pod in enumerate(cluster.snapshot.pods)}
    return EvictionTrials(cluster, TRIALS, 0, **options), pods


def after(trials, *steps):
    return trials.after(steps, Budget(60, deterministic=True))


def test_the_order_of_evictions_decides_and_a_prefix_can_be_extended_twice():
    nodes = [build.node("old"), build.node("roomy", 3), build.node("tight", 1)]
    trials, pod = start(*nodes, *running("small", ["old"], 1), *running("large", ["old"], 3))
    cordoned = after(trials, Cordon([0]))
    small_first = after(cordoned, Evict(pod["small-0"]), Evict(pod["large-0"]))
    assert small_first.failures == ((2, pod["large-0"], TRIALS),)
    assert after(cordoned, Evict(pod["large-0"]), Evict(pod["small-0"])).failed == 0
    assert after(cordoned, Evict(pod["small-0"], cordoned=[1]), Evict(pod["large-0"])).failed == 0


def test_ties_are_random_and_a_replacement_is_evicted_again_where_it_landed_on_a_later_node():
    trials, pod = start(*build.nodes("n", 3), *running("web", ["n-0"], 1))
    moved = after(trials, Cordon([0]), Evict(pod["web-0"]), Cordon([1]))
    assert set(moved.nodes_of(pod["web-0"])) == {1, 2}
    assert moved.landed_on([1]) == [pod["web-0"]]
    assert 0 < after(moved, Delete([1])).failed < TRIALS
    again = after(moved, Evict(pod["web-0"], only_from=[1]), Delete([1]))
    assert (again.failed, set(again.nodes_of(pod["web-0"]))) == (0, {2})


@pytest.mark.parametrize(("policy", "failed"), [("Ignore", TRIALS), ("Honor", 0)])
def test_a_cordoned_node_remains_a_spread_domain(policy, failed):
    nodes = [build.node(zone, zone=zone) for zone in "ab"]
    trials, pod = start(*nodes, *running("web", "ab", 1, spread=build.spread("web", ZONE, nodeTaintsPolicy=policy)))
    assert after(trials, Cordon([0]), Evict(pod["web-0"])).failed == failed


def test_replacements_see_each_other_across_calls():
    trials, pod = start(*build.nodes("n", 3), *running("web", ["n-0", "n-1"], 1, affinity=build.anti_affinity("web")))
    first = after(trials, Cordon([0, 1]), Evict(pod["web-0"]))
    assert (first.failed, after(first, Evict(pod["web-1"])).failed) == (0, TRIALS)


def test_a_pending_pod_takes_a_node_that_joins():
    objects = [*build.nodes("n", 2), *running("web", ["n-0"], 3)]
    trials, pod = start(*objects, absent=np.array([1]))
    assert after(trials, Cordon([0]), Evict(pod["web-0"])).failed == TRIALS
    assert after(trials, Join([1]), Cordon([0]), Evict(pod["web-0"])).failed == 0
    trials, pod = start(*objects, build.pod("waits", 3), absent=np.array([1]))
    ended = after(trials, Join([1]), Cordon([0]), Evict(pod["web-0"]), Admit([pod["waits"]]))
    assert ended.failures == ((2, pod["web-0"], TRIALS),)
