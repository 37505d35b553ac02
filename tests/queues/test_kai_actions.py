"""KAI serves jobs by age. Its consolidation and its eviction of stale gangs are caveats where they could act."""

import pytest

import podfit
from tests import builders as build
from tests.queues.test_limits import kai_queue
from tests.queues.test_questions import CATALOG, QUICK
from tests.queues.test_sharing import kai_pod, outcome

NODES = build.nodes("n", 2, cpu=64, gpu=8)


@pytest.mark.parametrize(
    ("running", "waiting", "may_move"),
    [
        ((4, "train"), (8, "train"), True),
        ((4, "build"), (8, "train"), False),
        ((4, "train"), (8, "build"), False),
        ((5, "train"), (8, "train"), False),
        ((5, "train"), (5, "train"), False),
    ],
)
def test_a_no_is_open_if_kai_could_move_pods_together(running, waiting, may_move):
    pods = [kai_pod(f"x{number}", "a", *running, node=f"n-{number}") for number in range(2)]
    cluster = podfit.load(NODES, kai_queue("a"), pods, kai_pod("y", "a", *waiting))
    for answer in (podfit.place(cluster, **QUICK), podfit.explain(cluster, "y")):
        assert outcome(answer) == ((None, {"kai-consolidation"}) if may_move else (False, set()))
    assert ("consolidation" in podfit.simulate(cluster).verdict) == may_move


def trace(*sizes):
    return [
        {"job": f"j{number}", "queue": "a", "cpu": 4 * gpus, "gpu": gpus, "duration": 100, "arrival": number}
        for number, gpus in enumerate(sizes)
    ]


@pytest.mark.parametrize(("sizes", "may_move"), [((4, 4, 8), True), ((8, 8, 8, 8), False), ((8, 4, 8), False)])
def test_consolidation_would_restart_jobs_only_if_there_is_room_in_all(sizes, may_move):
    run = podfit.simulate(podfit.load(NODES, kai_queue("a"), pods=trace(*sizes)))
    assert outcome(run) == (True, set())
    assert any("consolidation" in each for each in run.warnings) == may_move


def test_a_wait_target_gets_a_fleet_on_which_nothing_is_consolidated():
    cluster = podfit.load(NODES, kai_queue("a"), pods=trace(4, 4, 8))
    sized = podfit.size(cluster, CATALOG, wait="1h", **QUICK)
    assert (len(sized.nodes), outcome(sized)) == (1, (True, set()))
    assert any("consolidation" in each and "assume queue-actions" in each for each in sized.warnings)
    assert len(podfit.size(cluster, CATALOG, wait="1h", assume="queue-actions", **QUICK).nodes) == 0
    none = [CATALOG[0] | {"max_count": 0}]
    assert outcome(podfit.size(cluster, none, wait="1h", **QUICK)) == (None, {"queue-actions"})


@pytest.mark.parametrize(("back_at", "is_stale"), [(50, False), (500, True)])
def test_a_gang_that_goes_on_below_its_minimum_may_be_evicted(back_at, is_stale):
    labels = {"kai.scheduler/queue": "a"}
    serving = build.deployment("serve", 2, gpu=8, schedulerName="kai-scheduler", labels=labels, gang="pair")
    events = [{"at": 10, "delete": "Node/n-0"}, {"at": back_at, "apply": build.node("m", gpu=8)}]
    run = podfit.simulate([*NODES, kai_queue("a"), build.pod_group("pair", 2), serving], events=events)
    assert ("stale gang" in run.verdict) == is_stale


@pytest.mark.parametrize("has_other_jobs", [False, True])
def test_the_oldest_job_goes_first(has_other_jobs):
    """kube-scheduler goes by the last failure, and its periodic retry sends the oldest behind the others."""
    jobs = [
        {"job": f"j{number}", "queue": "a", "gpu": 16, "duration": 400, "arrival": arrival}
        for number, arrival in enumerate((0, 10, 200))
    ]
    jobs += [{"job": "other", "cpu": 1, "duration": 1}] if has_other_jobs else []
    run = podfit.simulate(podfit.load(NODES, kai_queue("a"), pods=jobs))
    started = run.jobs.filter(run.jobs["queue"] == "a")["started_at"].to_list()
    assert started == ([0, 800, 400] if has_other_jobs else [0, 400, 800])
    assert any("oldest job first" in each for each in run.warnings) == has_other_jobs
