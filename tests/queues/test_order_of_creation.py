"""Manifests that reach Kueue one by one. The outcomes in the messages were seen with a real Kueue."""

import pytest

import podfit
from podfit.scenarios.formats.sources import flattened
from tests.builders import caveat_ids, nodes
from tests.queues.objects import flavor, job, queue
from tests.queues.test_admission import ANY, PREEMPTS, PRIORITIES, ROOM


def place(*objects):
    return podfit.place(podfit.load(*objects), deterministic=True, fixes=False)


def test_no_verdict_rests_on_jobs_that_come_at_once():
    cluster = [
        *nodes("a", 2, gpu=8, labels={"model": "a100"}),
        *nodes("t", 2, gpu=4, labels={"model": "t4"}),
        *(flavor(model, {"model": model}) for model in ("a100", "t4")),
        *(queue(team, {"a100": 8, "t4": 4}, cohortName="all") for team in "ab"),
    ]
    plan = place(cluster, job("borrows", "a", 3, 4), job("own", "b", 2, 4))
    assert (plan.fits, caveat_ids(plan)) == (None, {"queue-arrival", "queue-order"})
    assert "default/borrows gets a100, default/own gets t4" in str(plan)


def test_a_no_stands_if_a_job_waits_in_either_order():
    plan = place(ROOM, ANY, PRIORITIES, queue("q", 8), [job(each, "q", 1, 8, each) for each in ("low", "high")])
    assert (plan.fits, caveat_ids(plan)) == (False, {"queue-arrival"})
    assert "default/low gets any, default/high waits" in str(plan)


def test_an_order_that_changes_nothing_is_no_caveat():
    jobs = [job(each, "q", 1, 8, each) for each in ("low", "high")]
    for quota, given in (
        (queue("q", 16), jobs),
        (queue("q", 8), jobs[::-1]),
        (queue("q", 8, preemption=PREEMPTS), jobs),
    ):
        assert not caveat_ids(place(ROOM, ANY, PRIORITIES, quota, given))


def timed_jobs(low=100, high=10):
    return [job("low", "q", 1, 8, "low", duration=low), job("high", "q", 1, 8, "high", duration=high)]


@pytest.mark.parametrize(("low", "high", "at_once"), [(None, 10, True), (100, None, False)])
def test_no_simulated_verdict_rests_on_jobs_that_come_at_once(low, high, at_once):
    cluster = [ROOM, ANY, PRIORITIES, queue("q", 8)]
    jobs = timed_jobs(low, high)
    for run in (
        podfit.simulate(podfit.load(cluster, jobs)),
        podfit.simulate(podfit.load(cluster), events=[{"at": 5, "apply": jobs}]),
        podfit.Simulator(podfit.load(cluster)).advance(5).apply(jobs).run().result(),
    ):
        assert (run.conclusion, caveat_ids(run)) == (None, {"queue-arrival", "queue-order"})
    assert podfit.simulate(podfit.load(cluster, jobs), assume="queue-arrival").conclusion is at_once


@pytest.mark.parametrize(("gpus", "is_reversed", "warns"), [(8, False, True), (8, True, False), (16, False, False)])
def test_an_order_that_changes_only_waits_leaves_the_verdict(gpus, is_reversed, warns):
    jobs = timed_jobs()[:: -1 if is_reversed else 1]
    cluster = podfit.load(ROOM, ANY, PRIORITIES, queue("q", gpus))
    run = podfit.simulate(cluster, events=[{"at": 5, "apply": jobs}])
    assert (run.conclusion, caveat_ids(run)) == (True, set())
    assert any("default/low gets any, default/high waits" in each for each in run.warnings) is warns


@pytest.mark.parametrize(
    ("wait", "assume", "conclusion"), [("max=30s", (), None), ("max=30s", "queue-arrival", True), ("max=2m", (), True)]
)
def test_a_fleet_meets_its_wait_target_in_both_orders(wait, assume, conclusion):
    cluster = podfit.load(ANY, PRIORITIES, queue("q", 8), timed_jobs())
    catalog = {"name": "g8", "cpu": 64, "memory": "512Gi", "gpu": 8, "price": 1}
    answer = podfit.size(cluster, catalog, wait=wait, assume=assume, deterministic=True)
    assert (answer.conclusion, "queue-arrival" in caveat_ids(answer)) == (conclusion, conclusion is None)


def waiting_scenario(expect, **keys):
    """At once the longest wait is 10 s, and one by one 100 s."""
    objects = list(flattened([ROOM, ANY, PRIORITIES, queue("q", 8), timed_jobs()]))
    return {"question": "simulate", "files": objects, "expect": expect, **keys}


@pytest.mark.parametrize(
    ("expect", "assume", "passes"),
    [
        ({"max_wait": "< 30"}, [], False),
        ({"max_wait": {"max": "1m"}}, [], False),
        ({"mean_wait": 5}, [], False),
        ({"max_wait": "< 30"}, ["queue-arrival"], True),
        ({"max_wait": "<= 1m40s", "waiting": 0}, [], True),
    ],
)
def test_a_scenario_must_meet_its_expectations_in_both_orders(expect, assume, passes):
    run = podfit.simulate(waiting_scenario(expect, assume=assume))
    assert (run.conclusion, run.max_wait, run.exit_status(check=True)) == (True, 10, int(not passes))


def test_a_batch_judges_both_orders_too(tmp_path):
    (row,) = podfit.run(waiting_scenario({"max_wait": "< 30"}), out=tmp_path, jobs=1).runs.rows(named=True)
    assert (row["passed"], row["max_wait"], row["one_by_one.max_wait"]) == (False, 10, 100)
    assert row["unmet"] == ["max_wait is 100 if the jobs reach Kueue one by one (queue-arrival), expected < 30"]


@pytest.mark.parametrize(
    ("expect", "assume", "passes"),
    [({"max_wait": "< 2h"}, [], False), ({"max_wait": "< 2h"}, ["queue-backoff"], True), ({"waiting": 0}, [], True)],
)
def test_no_limit_on_a_wait_passes_while_a_caveat_may_change_the_waits(expect, assume, passes):
    jobs = [job(name, "q", 1, 8, duration=3600) for name in "xy"]
    objects = list(flattened([nodes("n", 1, gpu=8), ANY, queue("q", 16), jobs]))
    run = podfit.simulate({"question": "simulate", "files": objects, "expect": expect, "assume": assume})
    assert (run.conclusion, not run.unmet) == (True, passes)
