"""A search that ends early gives no partial figure as a fact."""

import threading

import pytest

import podfit
from podfit.searching import Surroundings, surroundings
from tests import builders as build
from tests.builders import HOST
from tests.moves.helpers import running
from tests.questions.asking import SEARCHES

NODES = build.nodes("n", 12, cpu=16, gpu=2)
PENDING = [build.deployment(f"app-{index}", 2, cpu=f"{1000 + index}m") for index in range(20)]
ROOMY = podfit.load(NODES, running("db", ["n-0", "n-1"], 1), PENDING, build.deployment("train", 4, gpu=1))
"""With enough time every question of it is a yes."""


def briefly(ask, *arguments, time_limit=1e-6, **options):
    return ask(*arguments, time_limit=time_limit, deterministic=True, **options)


@pytest.mark.parametrize("ask", SEARCHES.values(), ids=SEARCHES)
def test_no_limit_turns_a_yes_into_a_no_or_cuts_off_the_best_value(ask):
    whole = briefly(ask, ROOMY, time_limit=1)
    assert whole.proved_yes
    least_is_best = whole.question in ("size", "make-room")
    for limit in (1e-6, 1e-3, 1e-2):
        answer = briefly(ask, ROOMY, time_limit=limit)
        assert answer.conclusion is not False
        assert answer.verdict.startswith("Unknown") == (answer.conclusion is None)
        if answer.bound is not None:
            assert answer.bound <= whole.value if least_is_best else answer.bound >= whole.value


@pytest.mark.parametrize("ask", SEARCHES.values(), ids=SEARCHES)
def test_an_interrupt_is_no_no(ask):
    stop = threading.Event()
    stop.set()
    token = surroundings.set(Surroundings(stop=stop))
    try:
        answer = ask(ROOMY, deterministic=True)
    finally:
        surroundings.reset(token)
    assert answer.conclusion is not False
    assert "interrupted" in " ".join(answer.warnings)


def test_place_names_no_bottleneck_for_pods_that_had_no_turn():
    plan = briefly(podfit.place, ROOMY)
    assert (plan.fits, plan.bottleneck, plan.kube_scheduler) == (None, None, {"placed": None})
    assert "the best plan found" in plan.verdict


def test_drain_strands_nothing_in_an_undecided_case():
    cluster = podfit.load(NODES, running("web", [f"n-{index}" for index in range(12)], 1))
    result = briefly(podfit.drain, cluster, each=HOST)
    undecided = [row for row in result.to_dict()["cases"] if row["room"] is None and not row["survives"]]
    assert undecided
    assert all((row["survives"], row["stranded"], row["displaced"]) == (None, None, 1) for row in undecided)
    assert set(result.stranded["reason"]) == {"not_tried"}


def test_drain_decides_no_case_before_the_pending_pods_are_placed():
    result = briefly(podfit.drain, ROOMY, each=HOST)
    assert set(result.cases.select("survives", "room", "displaced", "stranded").rows()) == {(None,) * 4}
    assert (result.survives, result.room) == (None, None)


def test_fragmentation_counts_no_gpu_that_a_pending_pod_may_take():
    result = briefly(podfit.fragmentation, ROOMY)
    assert (result.free, result.value, set(result.sizes["fit"]), set(result.sizes["usable"])) == (
        None,
        None,
        {None},
        {None},
    )
    assert "At most 24 of 24 GPUs are free" in result.verdict


def test_headroom_says_at_least():
    mix = [build.pod("a", cpu="100m"), build.pod("b", cpu="200m")]
    result = briefly(podfit.headroom, NODES, mix, time_limit=0.01)
    assert (result.kube_scheduler, result.proved_yes) == ({"copies": None}, True)
    assert result.verdict.startswith("Room for at least ")


def test_consolidate_takes_no_room_from_pods_that_had_no_turn():
    result = briefly(podfit.consolidate, ROOMY, policy="optimal")
    assert len(result.unplaced) > 0
    assert (result.conclusion, result.status) == (None, "feasible")
