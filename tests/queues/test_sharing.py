"""Volcano's and KAI's sharing by weight, and their reclaiming, are caveats just where queues compete for room."""

import pytest

import podfit
from tests import builders as build
from tests.builders import caveat_ids
from tests.queues.objects import GPU, flavor, queue
from tests.queues.test_limits import VOLCANO, kai_queue, under_volcano, volcano_queue
from tests.queues.test_questions import CATALOG, QUICK

NODE = build.node("n", gpu=8)
QUEUES = [volcano_queue("a"), volcano_queue("b")]
LIVE_QUEUES = [build.live(each) for each in QUEUES]
"""Without their cluster's ConfigMap, nothing is known of their order."""


def volcano_pod(name, queue, gpu, seconds=None, **fields):
    annotations = {VOLCANO + "queue-name": queue} | ({"podfit/duration": str(seconds)} if seconds else {})
    return build.pod(name, gpu=gpu, schedulerName="volcano", annotations=annotations, **fields)


def kai_pod(name, queue, gpu, priority="train", **fields):
    labels = {"kai.scheduler/queue": queue, "priorityClassName": priority}
    return build.pod(name, gpu=gpu, schedulerName="kai-scheduler", labels=labels, **fields)


def outcome(answer):
    return answer.conclusion, caveat_ids(answer)


@pytest.mark.parametrize(
    ("second", "count", "expected"),
    [("b", 4, (True, set())), ("a", 5, (False, set())), ("b", 5, (False, {"queue-shares"}))],
)
def test_only_rivals_for_too_little_room_have_a_caveat(second, count, expected):
    pods = [under_volcano("x", 4, "a", gpu=1), under_volcano("y", count, second, gpu=1)]
    assert outcome(podfit.place([NODE, *QUEUES, *pods], **QUICK)) == expected
    assert outcome(podfit.size([NODE, *QUEUES, *pods], CATALOG, **QUICK)) == (True, set())


def test_demand_beyond_a_limit_does_not_compete():
    queues = [volcano_queue("a", capability={GPU: 4}), volcano_queue("b")]
    cluster = podfit.load(NODE, queues, under_volcano("x", 9, "a", gpu=1), under_volcano("y", 4, "b", gpu=1))
    assert outcome(podfit.place(cluster, **QUICK)) == (False, set())
    assert outcome(podfit.explain(cluster, "y")) == (True, set())


def test_a_pod_with_room_may_be_beyond_its_queue_s_share():
    cluster = podfit.load(NODE, QUEUES, volcano_pod("x", "a", 6), under_volcano("y", 8, "b", gpu=1))
    assert outcome(podfit.explain(cluster, "x")) == (None, {"queue-enqueue", "queue-shares"})
    grown = podfit.place(cluster, **QUICK).apply().add(build.node("m", gpu=16))
    assert outcome(podfit.place(grown, **QUICK)) == (True, set())


@pytest.mark.parametrize(
    ("objects", "may_reclaim"),
    [
        ([*QUEUES, volcano_pod("x", "a", 8, node="n"), volcano_pod("y", "b", 4)], True),
        ([volcano_pod("x", "a", 8, node="n"), volcano_pod("y", "b", 4)], True),
        ([*QUEUES, volcano_pod("x", "b", 8, node="n"), volcano_pod("y", "b", 4)], False),
        ([*QUEUES, volcano_pod("x", "a", 8, node="n"), volcano_pod("y", "b", 9)], False),
        (
            [
                volcano_queue("a", reclaimable=False),
                QUEUES[1],
                volcano_pod("x", "a", 8, node="n"),
                volcano_pod("y", "b", 4),
            ],
            False,
        ),
        ([kai_queue("a", 4), kai_queue("b", 4), kai_pod("x", "a", 8, node="n"), kai_pod("y", "b", 4)], True),
        ([kai_queue("a", 8), kai_queue("b", 4), kai_pod("x", "a", 8, node="n"), kai_pod("y", "b", 4)], False),
        ([kai_queue("a", 4), kai_queue("b", 4), kai_pod("x", "a", 8, "build", node="n"), kai_pod("y", "b", 4)], False),
    ],
)
def test_a_no_is_open_if_the_room_may_be_reclaimed(objects, may_reclaim):
    cluster = podfit.load(NODE, objects)
    plans = podfit.place(cluster, **QUICK), podfit.make_room(cluster, **QUICK)
    for answer in (*plans, podfit.explain(cluster, "y"), podfit.simulate(cluster)):
        assert answer.conclusion is (None if may_reclaim else False)
        assert ("queue-reclaim" in caveat_ids(answer)) == may_reclaim
    assert podfit.place(cluster, assume="queue-reclaim", **QUICK).conclusion is False


@pytest.mark.parametrize(
    ("second", "gpus", "expected"),
    [("b", 4, (True, set())), ("a", 8, (True, set())), ("b", 8, (None, {"volcano-limits"}))],
)
def test_two_pods_beyond_their_shares_never_start_by_default(second, gpus, expected):
    pods = [volcano_pod("x", "a", gpus, 100), volcano_pod("y", second, gpus, 100)]
    assert outcome(podfit.simulate([NODE, *QUEUES, *pods])) == expected


@pytest.mark.parametrize("limit", [volcano_queue("a", capability={GPU: 4}), kai_queue("a", 2, 4)])
def test_a_table_s_queue_may_be_volcano_s_or_kai_s(limit):
    jobs = [{"job": name, "gpu": 4, "queue": "a", "duration": 10} for name in "xy"]
    cluster = podfit.load(NODE, limit, pods=jobs)
    assert podfit.place(cluster, **QUICK).unplaced["reason"].to_list() == ["quota"]
    run = podfit.simulate(cluster)
    assert (run.jobs["quota_wait"].to_list(), run.conclusion) == ([0, 10], True)
    misspelt = podfit.load(NODE, limit, pods=[{"name": "x", "gpu": 8, "queue": "A"}])
    assert outcome(podfit.place(misspelt, **QUICK)) == (None, {"queue-missing"})


def test_children_compete_for_their_parent_s_limit():
    queues = [kai_queue("top", limit=4), kai_queue("a", 2, parent="top"), kai_queue("b", 2, parent="top")]
    jobs = [{"job": name, "gpu": 4, "queue": name, "duration": 10} for name in "ab"]
    cluster = podfit.load(NODE, queues, pods=jobs)
    assert outcome(podfit.simulate(cluster, until=15)) == (None, {"queue-shares"})
    assert any("change the waits" in each for each in podfit.simulate(cluster).warnings)
    full = [NODE, *queues, kai_pod("x", "a", 4, node="n"), kai_pod("y", "b", 2)]
    assert outcome(podfit.place(full, **QUICK)) == (None, {"queue-reclaim"})


@pytest.mark.parametrize(("priority", "expected"), [(0, (True, set())), (50, (None, {"queue-order"}))])
def test_kai_may_preempt_at_a_limit(priority, expected):
    job = {"gpu": 4, "queue": "a", "duration": 10}
    jobs = [{"job": "x", **job}, {"job": "y", "arrival": 5, "priority": priority, **job}]
    assert outcome(podfit.simulate(podfit.load(NODE, kai_queue("a", 4, 4), pods=jobs))) == expected


@pytest.mark.parametrize(("priority", "expected"), [("train", (False, set())), ("inference", (None, {"queue-order"}))])
def test_kai_may_preempt_for_room_by_its_own_priorities(priority, expected):
    pods = [kai_pod("x", "a", 8, node="n"), kai_pod("y", "a", 8, priority)]
    assert outcome(podfit.simulate([NODE, kai_queue("a"), *pods])) == expected


@pytest.mark.parametrize(("quota", "conclusion"), [(4, False), (8, False), (16, True)])
def test_no_fleet_cures_a_wait_for_quota(quota, conclusion):
    jobs = [{"job": name, "gpu": 8, "queue": "a", "duration": "2h"} for name in "xy"]
    jobs.append({"job": "other", "gpu": 1, "duration": "2h"})
    cluster = podfit.load(flavor("f"), queue("a", {"f": quota}), pods=jobs)
    sized = podfit.size(cluster, CATALOG, wait="max=1h", **QUICK)
    assert sized.conclusion is conclusion
    assert ("the quota of nvidia.com/gpu that ClusterQueue a" in sized.verdict) != conclusion


def test_a_wait_for_quota_that_another_order_would_spare_is_no_no():
    jobs = [{"job": name, "gpu": 8, "queue": "a", "duration": took} for name, took in (("x", "90m"), ("y", "1m"))]
    sized = podfit.size(podfit.load(flavor("f"), queue("a", {"f": 8}), pods=jobs), CATALOG, wait="max=1h", **QUICK)
    assert sized.conclusion is None
    assert "quota and not room held back 1 job" in sized.verdict


@pytest.mark.parametrize(("hours", "ids"), [(0.4, set()), (0.9, {"queue-backoff"})])
def test_a_backoff_stands_against_a_wait_that_is_past_kueue_s_timeout(hours, ids):
    jobs = [{"job": name, "gpu": 8, "queue": "a", "duration": hours * 3600} for name in "xy"]
    sized = podfit.size(podfit.load(flavor("f"), queue("a", {"f": 16}), pods=jobs), CATALOG, wait="max=1h", **QUICK)
    assert (len(sized.nodes), caveat_ids(sized)) == (1, ids)


def busy_trace(queues, gpus, *others):
    """Each queue has a job of so many GPUs, and small ones, on 16 GPUs."""
    rows = [
        {"job": f"{name}{number}", "queue": name, "gpu": size, "duration": 100, "arrival": number}
        for name, largest in gpus.items()
        for number, size in enumerate((largest, 2, 4, 1, 4))
    ]
    return podfit.load(build.nodes("n", 2, gpu=8), queues, *others, pods=rows)


def weighted(**weights):
    return [volcano_queue(name, weight=weight) for name, weight in weights.items()]


@pytest.mark.parametrize(
    ("queues", "gpus", "conclusion"),
    [
        (weighted(a=1, b=1), {"a": 8, "b": 8}, True),
        (weighted(a=1, b=1), {"a": 16, "b": 8}, True),
        (weighted(a=1, b=1), {"a": 16, "b": 12}, None),
        (weighted(a=1, b=3), {"a": 16, "b": 12}, True),
        (weighted(a=1, b=1, c=1), {"a": 8, "b": 8, "c": 8}, None),
        (weighted(a=1, b=1, c=1), {"a": 16, "b": 8, "c": 4}, True),
        ([kai_queue("a", 8), kai_queue("b", 8)], {"a": 16, "b": 16}, True),
    ],
)
def test_a_busy_trace_is_a_yes_unless_its_jobs_may_block_each_other(queues, gpus, conclusion):
    run = podfit.simulate(busy_trace(queues, gpus), queue="reserve")
    assert outcome(run) == (conclusion, set() if conclusion else {"queue-shares"})
    assert any("change the waits" in each for each in run.warnings) == bool(conclusion)


@pytest.mark.parametrize(
    "event",
    [{"delete": "Node/n-0"}, {"cordon": "n-0"}, {"apply": build.pod("endless", gpu=1)}],
)
def test_a_job_that_is_put_off_may_find_its_room_gone(event):
    run = podfit.simulate(busy_trace(LIVE_QUEUES, {"a": 16, "b": 8}), events=[{"at": 5000, **event}])
    assert outcome(run) == (None, {"queue-shares"})


@pytest.mark.parametrize("queues", [LIVE_QUEUES, [kai_queue("a", 8), kai_queue("b", 8)]])
def test_a_wait_target_gets_a_fleet_on_which_the_weights_do_not_matter(queues):
    cluster = busy_trace(queues, {"a": 8, "b": 8})
    sized = podfit.size(cluster, CATALOG, wait="1h", **QUICK)
    # The jobs want 38 GPUs at once. Spread over five nodes, the small ones leave none free for a job of 8.
    assert (outcome(sized), len(sized.nodes)) == ((True, set()), 4)
    assert not any("weights" in each for each in podfit.simulate(sized.apply()).warnings)
    assert "in time with no new node" in sized.verdict
    assert sized.curve.filter(sized.curve["nodes"] < 4)["meets"].to_list() == [None] * 4
    assert "met as an estimate" in str(sized)
    assumed = podfit.size(cluster, CATALOG, wait="1h", assume="queue-waits,queue-actions", **QUICK)
    assert (assumed.conclusion, len(assumed.nodes)) == (True, 0)


def test_the_estimate_stands_if_the_second_search_runs_out_of_time():
    sized = podfit.size(
        busy_trace(LIVE_QUEUES, {"a": 8, "b": 8}), CATALOG, wait="1h", deterministic=True, time_limit=0.45
    )
    assert (outcome(sized), sized.cost) == ((None, {"queue-waits"}), 0)


def test_a_wait_target_rests_on_the_weights_if_the_queues_compete_on_every_fleet():
    few = [CATALOG[0] | {"max_count": 2}]
    sized = podfit.size(busy_trace(LIVE_QUEUES, {"a": 8, "b": 8}), few, wait="1h", **QUICK)
    assert (outcome(sized), sized.cost) == ((None, {"queue-waits"}), 0)
    children = [kai_queue("top", limit=8), kai_queue("a", 4, parent="top"), kai_queue("b", 4, parent="top")]
    sized = podfit.size(busy_trace(children, {"a": 8, "b": 8}), CATALOG, wait="1h", **QUICK)
    assert (outcome(sized), sized.cost) == ((None, {"queue-waits"}), 0)


def test_the_fleet_on_which_no_job_waits_holds_under_any_weights():
    assert outcome(podfit.size(busy_trace(QUEUES, {"a": 8, "b": 8}), CATALOG, **QUICK)) == (True, set())


@pytest.mark.parametrize("limit", [volcano_queue("a", capability={GPU: 8}), kai_queue("a", 8, 8)])
def test_no_fleet_cures_a_wait_at_a_limit(limit):
    jobs = [{"job": name, "gpu": 8, "queue": "a", "duration": "2h"} for name in "xy"]
    sized = podfit.size(podfit.load(limit, pods=jobs), CATALOG, wait="max=1h", **QUICK)
    assert (sized.conclusion, "the jobs need more than" in sized.verdict) == (False, True)


@pytest.mark.parametrize(("queues", "nodes"), [([], 2), ([volcano_queue("a")], 3), ([kai_queue("a", 16)], 3)])
def test_a_wait_target_holds_whether_their_scheduler_spreads_or_packs(queues, nodes):
    # Spread, each job of 5 GPUs joins one of 3. Packed, those of 3 share a node, and each of 5 needs its own.
    jobs = [
        {"job": f"j{number}", "queue": "a", "cpu": 4 * gpus, "gpu": gpus, "duration": 100, "arrival": number}
        for number, gpus in enumerate((3, 3, 5, 5))
    ]
    sized = podfit.size(podfit.load(queues, pods=jobs), CATALOG, wait="5s", **QUICK)
    assert (outcome(sized), len(sized.nodes)) == ((True, set()), nodes)


def test_a_fleet_is_found_on_which_no_job_holds_scarce_quota_while_it_waits_for_room():
    jobs = [{"job": name, "gpu": 8, "queue": "a", "duration": "1h"} for name in "xyz"]
    cluster = podfit.load(flavor("f"), queue("a", {"f": 16}), pods=jobs)
    sized = podfit.size(cluster, CATALOG, wait="max=3h", **QUICK)
    assert (sized.conclusion, len(sized.nodes)) == (True, 2)
    assert "As an estimate, the jobs were in time with 1 node" in sized.verdict
    assert len(podfit.size(cluster, CATALOG, wait="max=3h", assume="queue-room", **QUICK).nodes) == 1
