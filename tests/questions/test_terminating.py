"""A StatefulSet's terminating pod comes back, so every question keeps room for it."""

import pytest

import podfit
from tests import builders as b
from tests.builders import live
from tests.scenarios.helpers import bound, pending

WANTED = "stateful-set-missing"
"""With only its pod to go by, the StatefulSet may be shrinking."""


@pytest.fixture(params=["with its object", "by its pods alone"])
def database(request):
    """One pod of 3 CPUs, which is terminating on the node `a`."""
    owner = live(b.stateful_set("db", 1, cpu=3))
    pods = b.owned_by(owner, [live(b.pod("db-0", cpu=3, node="a", terminating=True))])
    return [owner, *pods] if request.param == "with its object" else pods


@pytest.mark.parametrize(("other_cpu", "has_room"), [(2, False), (3, True)])
def test_it_needs_room_when_its_node_is_cordoned_or_lost(database, other_cpu, has_room):
    cluster = podfit.load(b.node("a", cpu=8), b.node("b", cpu=other_cpu), database)
    assert podfit.drain(cluster, "a", assume=WANTED).survives is has_room
    assert podfit.place(cluster.cordon("a"), assume=WANTED).fits is has_room
    assert podfit.place(cluster.remove_nodes("a"), assume=WANTED).fits is has_room


def test_it_is_not_counted_twice(database):
    cluster = podfit.load(b.node("a", cpu=3), database)
    plan = podfit.place(cluster)
    assert (plan.fits, plan.wanted) == (True, 1)
    assert (bound(plan.apply()), pending(plan.apply())) == (["db-0"], [])
    assert len(cluster.scale("db", 2).snapshot.pods) == 2


def test_its_node_cannot_be_saved(database):
    assert podfit.consolidate(podfit.load(b.node("a", cpu=3), database)).removable == []


def test_a_simulation_replaces_it_after_the_grace_period(database):
    lives = podfit.simulate(podfit.load(b.node("a", cpu=3), database)).pods
    assert lives.select("pod", "bound_at").rows() == [("default/db-0", 0), ("default/db-0", 30)]
