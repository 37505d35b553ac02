"""Manifests that reach Kueue one by one. The outcomes in the messages were seen with a real Kueue."""

import podfit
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
