"""Situations over time that other schedulers got wrong, and the queue disciplines."""

import pytest

from podfit.events.queue import SchedulingQueue
from tests import builders as b
from tests.simulation.helpers import POLICIES, column, job, lasting, run, stepper
from tests.simulation.test_backlogs import counting

pytestmark = pytest.mark.parametrize("policy", POLICIES)
QUEUES = ("backfill", "reserve", "strict")


@pytest.mark.parametrize("queue", QUEUES)
def test_waiting_gangs_start_as_capacity_frees_up(policy, queue):
    busy = [b.pod(f"busy-{each}", gpu=8, node=f"n-{each}", annotations=lasting(30)) for each in range(2)]
    gangs = [b.gang(name, 12, gpu=1, annotations=lasting(30)) for name in "ab"]
    result = run(b.nodes("n", 2, gpu=8), busy, gangs, policy=policy, queue=queue)
    assert sorted(result.gangs["scheduled_at"]) == [30, 60]
    assert result.proved_yes


@pytest.mark.parametrize("queue", QUEUES)
def test_a_job_that_can_never_fit_holds_nothing_up(policy, queue):
    result = run(b.nodes("n", 2, cpu=50), b.pod("huge", 70), b.pod("next", 40), policy=policy, queue=queue)
    assert (column(result, "reason")["huge"], column(result, "bound_at")["next"]) == ("fits_no_node", 0)


def test_a_fragmented_gang_holds_nothing(policy):
    busy = [b.pod(f"busy-{each}", gpu=1, node=f"n-{each}") for each in range(2)]
    events = [{"at": 5, "apply": b.pod("lone", gpu=8)}]
    result = run(b.nodes("n", 3, gpu=8), busy, b.gang("g", 2, gpu=8), events=events, policy=policy)
    assert [column(result, "node")[name] for name in ("g-0", "g-1", "lone")] == [None, None, "n-2"]


def stream(**gang):
    small = [{"at": at, "apply": b.pod(f"small-{at}", 1, annotations=lasting(20))} for at in range(0, 200, 10)]
    return [*small, {"at": 15, "apply": b.gang("urgent", 4, cpu=1, priority=100, annotations=lasting(10), **gang)}]


NO_PREEMPTION = [({}, {"preemption": False}), ({"preemptionPolicy": "Never"}, {})]


@pytest.mark.parametrize(("gang", "options"), NO_PREEMPTION)
def test_strict_order_lets_the_large_gang_start(policy, gang, options):
    result = run(b.node("n", cpu=4), events=stream(**gang), policy=policy, queue="strict", **options)
    times = column(result, "bound_at")
    assert [times[name] for name in ("urgent-0", "small-20", "small-30", "small-40")] == [30, 40, 40, 40]
    assert result.starved.is_empty()


@pytest.mark.parametrize(("gang", "options"), NO_PREEMPTION)
@pytest.mark.parametrize(("until", "start"), [(100, None), (None, 210)])
def test_plain_backfill_reports_that_it_starves(policy, gang, options, until, start):
    result = run(b.node("n", cpu=4), events=stream(**gang), policy=policy, until=until, **options)
    assert result.starved.select("name", "pods", "bound_at").rows() == [("default/urgent", 4, start)]
    assert "starved" in result.verdict
    assert any("default/urgent" in each and "reserve" in each for each in result.warnings)


def test_with_preemption_it_does_not_wait(policy):
    result = run(b.node("n", cpu=4), events=stream(), policy=policy)
    assert (column(result, "bound_at")["urgent-0"], result.outcomes["preempted"]) == (16, 2)


def test_a_pod_that_fits_no_node_does_not_starve(policy):
    events = [*stream()[:-1], {"at": 15, "apply": b.pod("huge", 5)}]
    assert run(b.node("n", cpu=4), events=events, policy=policy).starved.is_empty()


def test_strict_order_closes_only_the_nodes_that_the_head_could_use(policy):
    nodes = [
        b.node("gpu", cpu=8, gpu=2),
        b.node("cpu", cpu=1),
        b.pod("busy", gpu=1, node="gpu", annotations=lasting(50)),
    ]
    waiting = [b.pod("head", gpu=2), b.pod("first", 1), b.pod("second", 1), b.pod("third", 2)]
    result = run(nodes, waiting, policy=policy, queue="strict")
    assert column(result, "bound_at") == {"busy": 0, "head": 50, "first": 0, "second": 50, "third": 50}


def test_strict_order_does_not_wait_for_a_service_to_end(policy):
    objects = [b.node("n", cpu=4), b.deployment("web", 2, cpu=1), b.gang("g", 3, cpu=1), b.pod("small", 1)]
    assert column(run(objects, policy=policy, queue="strict"), "bound_at")["small"] == 0


def test_a_long_strict_queue_runs_in_order_with_few_attempts(policy):
    pods = [b.pod(f"p{each}", 1 + each % 3, annotations=lasting(20)) for each in range(150)]
    result = run(b.node("n", cpu=4), pods, policy=policy, queue="strict")
    assert result.pods["bound_at"].is_sorted()
    assert (result.waiting, result.pods["attempts"].max() <= 5) == (0, True)


def test_only_the_optimizer_packs_a_batch_that_the_queue_order_does_not(policy):
    pods = [b.pod(name, cpu) for name, cpu in zip("abc", (2, 2, 4), strict=True)]
    result = run(b.nodes("n", 2, cpu=4), pods, policy=policy)
    assert (result.waiting, result.solves) == ((1, 0) if policy == "kube" else (0, 1))


def test_a_hopeless_search_is_not_repeated(policy):
    visits = [{"at": 20 * each, "apply": job(f"j{each}", annotations=lasting(5))} for each in range(1, 20)]
    members = [b.pod(f"g-{each}", cpu, gang="g") for each, cpu in enumerate((2, 2, 3))]
    result = run(b.nodes("n", 2, cpu=3), b.pod_group("g", 3), members, events=visits, policy=policy)
    assert column(result, "attempts")["g-0"] >= 20
    assert result.solves == (policy == "optimal")


def test_a_backlog_that_goes_in_crowds_has_the_history_of_one_that_does_not(policy, monkeypatch):
    def history():
        pods = [b.pod(f"p{each}", 1 + each % 2, annotations=lasting(40 + 20 * (each % 5))) for each in range(70)]
        gangs = [b.gang(f"g{each}", 2, cpu=1, annotations=lasting(60)) for each in range(15)]
        events = [
            {"at": 300, "delete": ["p68", "p50", "g9-0"]},
            {"at": 400, "apply": b.pod("p69", 1, annotations=lasting(20))},
        ]
        pops = counting(monkeypatch, SchedulingQueue, "pop")
        simulator = stepper(b.node("n", cpu=2), pods, gangs, events=events, policy=policy).advance(1000)
        return simulator.result().pods, simulator.objects(), len(pops)

    monkeypatch.setattr("podfit.events.queue.LONG_QUEUE", 0)
    pods, objects, pops = history()
    monkeypatch.setattr("podfit.events.queue.LONG_QUEUE", 1000)
    monkeypatch.setattr("podfit.simulation.waiting.backlog.MANY_REJECTIONS", 10**6)
    plain_pods, plain_objects, plain_pops = history()
    assert pods.equals(plain_pods)
    assert objects == plain_objects
    assert pops < 0.75 * plain_pops if policy == "kube" else pops < 200
