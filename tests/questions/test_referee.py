"""The real kube-scheduler accepts the plans of `headroom` and `drain`, and those that follow a fix."""

import pytest

import podfit
from benchmarks import cases
from tests import builders as build
from tests.kube import ControlPlane, verify
from tests.questions.test_drain import after_loss, running
from tests.questions.test_fixes import with_more_like
from tests.questions.test_headroom import copies_of

pytestmark = pytest.mark.kube


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as started:
        yield started


@pytest.mark.parametrize("seed", [1, 3])
def test_a_drained_zone(plane, seed):
    objects = running(cases.make("rules", seed))
    result = podfit.drain(podfit.load(*objects), each=build.ZONE, deterministic=True).to_dict()
    case = max(result["cases"], key=lambda each: each["displaced"] - len(each["stranded"]))
    moves = [row for row in result["placements"] if row["case"] == case["case"]]
    assert moves
    assert verify(plane, after_loss(objects, case["removed"]), moves) == []


@pytest.mark.parametrize("mixed", [False, True])
def test_copies_beside_pending_pods(plane, mixed):
    nodes = [build.node(f"n{at}", cpu=4 + at, zone="xyz"[at % 3]) for at in range(7)]
    objects = [*nodes, *build.pods("db", 3, cpu=3, affinity=build.anti_affinity("db", build.ZONE))]
    unit = build.pods("web", 2, cpu=1, spread=build.spread("web"))
    unit += build.pods("cache", 1 * mixed, cpu=2, affinity=build.anti_affinity("cache"))
    result = podfit.headroom(podfit.load(*objects), unit, deterministic=True)
    assert result.copies == result.bound > 0
    assert verify(plane, objects + copies_of(unit, result.copies), result.placements.to_dicts()) == []


def test_the_nodes_of_a_fix(plane):
    objects = [*build.nodes("n", 3), *build.pods("web", 5, cpu=2, ports=[80]), *build.pods("job", 5, cpu=3)]
    _, _, size, _, models = (
        podfit.place(podfit.load(*objects), deterministic=True).fixes.filter(kind="add_nodes").row(0)
    )
    objects = with_more_like(objects, models[0], size)
    plan = podfit.place(podfit.load(*objects), deterministic=True)
    assert plan.fits
    assert verify(plane, objects, plan.placements.to_dicts()) == []
