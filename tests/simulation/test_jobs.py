"""Jobs as the unit of a simulation."""

import random

import pytest

import podfit
from podfit.simulation.scheduling.attempts import Attempts
from tests import builders as b
from tests.simulation.helpers import POLICIES, job, lasting, run

HOUR = 3600


def gpu_nodes(count):
    return {"name": "n", "count": count, "cpu": 64, "memory": "512Gi", "gpu": 8}


def replay(pods, *objects, nodes=2, **options):
    return podfit.simulate(podfit.load(*objects, nodes=gpu_nodes(nodes), pods=pods), **options)


def jobs(result):
    return {row["job"].partition("/")[2]: row for row in result.tables["jobs"].rows()}


def train(replicas=2, **more):
    return {"name": "train", "replicas": replicas, "gpu": 8, "gang": "train", "duration": 10 * HOUR, **more}


URGENT = {"name": "urgent", "gpu": 8, "priority": 10, "arrival": HOUR, "duration": 20 * HOUR}
QUOTA = b.resource("v1", "ResourceQuota", "q", spec={"hard": {"requests.nvidia.com/gpu": "8"}})


@pytest.mark.parametrize("policy", POLICIES)
def test_a_gang_that_is_preempted_stops_whole_and_starts_again(policy):
    result = replay([train(queue="research"), URGENT], policy=policy)
    assert jobs(result)["train"] == {
        "job": "default/train",
        "queue": "research",
        "pods": 2,
        "gpus": 16,
        "submitted_at": 0,
        "started_at": pytest.approx(21 * HOUR, abs=2),
        "ended_at": pytest.approx(31 * HOUR, abs=2),
        "wait": pytest.approx(20 * HOUR, abs=2),
        "quota_wait": 0,
        "preemptions": 1,
        "gpu_hours_lost": 16,
        "outcome": "succeeded",
    }
    assert (len(result.jobs), result.gpu_hours_lost, result.conclusion) == (2, 16, True)


@pytest.mark.parametrize("event", [{"fail": "train-0"}, {"delete": "Node/n-0"}, {"drain": "n-0"}])
def test_a_gang_that_loses_a_member_starts_from_nothing(event):
    spare = {"at": 1, "apply": {"kind": "node", **gpu_nodes(1), "name": "spare"}}
    row = jobs(replay([train()], events=[spare, {"at": HOUR, **event}]))["train"]
    assert (row["started_at"], row["ended_at"], row["gpu_hours_lost"], row["preemptions"]) == (HOUR, 11 * HOUR, 16, 0)


def test_no_member_finishes_while_another_is_unreachable():
    events = [{"at": 10 * HOUR - 60, "outage": "n-0"}, {"at": 10 * HOUR + 60, "recover": "n-0"}]
    result = replay([train()], events=events)
    assert result.pods["ended_at"].to_list() == [20 * HOUR + 60] * 2
    assert result.gpu_hours_lost == pytest.approx(16 * (10 + 1 / 60))


def test_a_gang_stops_when_its_member_is_evicted_from_a_dead_node():
    spare = {"at": 1, "apply": {"kind": "node", **gpu_nodes(1), "name": "spare"}}
    result = replay([train()], events=[spare, {"at": HOUR, "outage": "n-0"}])
    assert result.pods.filter(outcome="succeeded")["started_at"].to_list() == [HOUR + 300] * 2
    assert jobs(result)["train"]["outcome"] == "succeeded"


def test_a_gang_that_keeps_its_minimum_goes_on():
    result = replay([train(3, min_member=2), URGENT], nodes=3)
    assert result.outcomes["stopped"] == 0
    assert (jobs(result)["train"]["wait"], result.gpu_hours_lost) == (0, 8)


def test_the_members_that_are_stopped_use_up_no_retries_of_their_job():
    training = job("train", 3, gang=True, cpu=1, annotations=lasting(100))
    training["spec"]["backoffLimit"] = 1
    result = run(b.node("n", cpu=3), training, events=[{"at": 50, "fail": "train-0"}])
    assert result.outcomes == {"failed": 1, "stopped": 2, "succeeded": 3}
    assert result.jobs.select("started_at", "ended_at").rows() == [(50, 150)]


def test_a_single_pod_and_its_replacement_are_one_job():
    row = jobs(replay([{"name": "solo", "gpu": 8, "duration": 2 * HOUR}, URGENT], nodes=1))["solo"]
    assert (row["preemptions"], row["gpu_hours_lost"], row["wait"]) == (1, 8, pytest.approx(20 * HOUR, abs=2))


def test_waiting_for_a_quota_is_waiting():
    rows = [{"name": name, "gpu": 8, "duration": 2 * HOUR} for name in ("first", "second")]
    result = replay(rows, QUOTA)
    assert result.jobs.select("job", "submitted_at", "wait").rows() == [
        ("default/first", 0, 0),
        ("default/second", 0, 2 * HOUR),
    ]
    assert result.max_wait == result.pods["wait"].max() == 2 * HOUR
    early = replay(rows, QUOTA, until=HOUR)
    assert (jobs(early)["second"]["wait"], early.not_started, early.max_wait) == (HOUR, 1, None)


def test_each_replica_waits_for_a_quota_from_when_it_was_wanted():
    result = replay([{"name": "sweep", "replicas": 3, "gpu": 8, "arrival": 5, "duration": 100}], QUOTA)
    assert result.jobs["wait"].to_list() == [0, 100, 200]


@pytest.mark.parametrize("until", [None, "24h"])
def test_a_job_that_never_starts_counts_against_every_percentile(until):
    small = {"name": "small", "gpu": 1, "duration": 60}
    result = replay([small, train(4)], nodes=1, until=until)
    assert (result.not_started, result.mean_wait, result.p95_wait, result.max_wait) == (1, None, None, None)
    many = replay([{**small, "replicas": 40}, train(4)], nodes=1, until=until)
    assert (many.median_wait, many.p95_wait, many.max_wait) == (120, 240, None)


def test_waits_are_given_by_queue_and_by_size():
    rows = [
        {"name": "a", "gpu": 1, "duration": 100, "queue": "x"},
        train(arrival=10, queue="y"),
        {"name": "c", "gpu": 1, "arrival": 20, "duration": 50},
    ]
    result = replay(rows)
    assert result.waits_by_queue.select("queue", "jobs", "max_wait").rows() == [("x", 1, 0), ("y", 1, 90), (None, 1, 0)]
    assert result.waits_by_size.select("size", "jobs", "p95_wait").rows() == [("1 GPU", 2, 0), ("9-16 GPUs", 1, 90)]
    assert not result.warnings


def varied_jobs(count, seed, *, priorities=1):
    """No two ask for the same. Times are whole multiples of 20 s, so that no backoff delays a start."""
    draw = random.Random(seed)
    rows = []
    for number in range(count):
        pods = draw.choice([1, 1, 1, 2, 3])
        row = {"name": f"j{number}", "replicas": pods, "cpu": f"{draw.randrange(8, 40) * 1000 + number}m"}
        row |= {"gpu": draw.choice([1, 2, 4, 8]), "duration": 20 * draw.randrange(1, 500)}
        row |= {"priority": draw.randrange(priorities)}
        if pods > 1:
            row |= {"gang": row["name"], "required_topology": draw.choice([None, "rack"])}
        rows.append(row)
    nodes = [{**gpu_nodes(3), "name": rack, "rack": rack} for rack in "ab"]
    return podfit.load(nodes=nodes, pods=rows)


def with_real_attempts(monkeypatch, cluster, *, every_retry=False, **options):
    """A run, and how often an entry was really rejected in it."""
    rejected = []
    reject = Attempts._reject
    with monkeypatch.context() as patch:
        patch.setattr(Attempts, "_reject", lambda *arguments: (rejected.append(1), reject(*arguments)))
        patch.setattr("podfit.events.queue.LONG_QUEUE", 10**6 if every_retry else 0)
        patch.setattr("podfit.simulation.waiting.backlog.MANY_REJECTIONS", 10**9)
        return podfit.simulate(cluster, **options), len(rejected)


@pytest.mark.parametrize(("seed", "priorities"), [(0, 1), (1, 3)])
def test_a_backlog_skips_only_retries_that_would_fail(seed, priorities, monkeypatch):
    cluster = varied_jobs(30, seed, priorities=priorities)
    quick, few = with_real_attempts(monkeypatch, cluster, preemption=False)
    plain, many = with_real_attempts(monkeypatch, cluster, preemption=False, every_retry=True)
    assert quick.pods.drop("attempts", "batched").equals(plain.pods.drop("attempts", "batched"))
    assert few < many / 2


@pytest.mark.parametrize("options", [{}, {"pop_from_backoff": True}, {"max_backoff": 120}, {"max_backoff": 1}])
def test_a_backlog_has_the_history_of_a_run_with_every_retry(options, monkeypatch):
    draw = random.Random(3)
    rows = [
        {"job": f"j{number}", "gpu": draw.choice([1, 1, 1, 4, 8, 16]), "duration": draw.choice([600, 605, 2000])}
        | {"arrival": 100 * number + draw.choice([0, 3, 97]), "priority": draw.randrange(2)}
        for number in range(90)
    ]
    cluster = podfit.load(rows, nodes=gpu_nodes(2))
    quick, few = with_real_attempts(monkeypatch, cluster, preemption=False, **options)
    plain, many = with_real_attempts(monkeypatch, cluster, preemption=False, every_retry=True, **options)
    assert quick.pods.drop("batched").equals(plain.pods.drop("batched"))
    assert quick.queue.equals(plain.queue)
    assert few < many / 3


@pytest.mark.parametrize("options", [{}, {"queue": "reserve"}, {"policy": "optimal"}])
def test_the_attempts_on_a_backlog_of_jobs_that_all_differ_grow_linearly(options, monkeypatch):
    result, rejections = with_real_attempts(monkeypatch, varied_jobs(120, 0), **options)
    assert result.not_started == 0
    assert rejections < 8 * 120


@pytest.mark.parametrize("key", [b.HOST, b.ZONE])
def test_a_backlog_of_pods_that_avoid_each_other_has_few_attempts_and_the_same_history(key, monkeypatch):
    shared = {"labels": {"app": "solo"}, "affinity": b.anti_affinity("solo", key)}
    pods = [b.pod(f"p{n}", f"{100 + n}m", annotations=lasting(25 + 7 * n), **shared) for n in range(60)]
    cluster = podfit.load([b.node(f"n{n}", cpu=8, labels={b.ZONE: "ab"[n % 2]}) for n in range(4)], pods)
    quick, few = with_real_attempts(monkeypatch, cluster)
    plain, many = with_real_attempts(monkeypatch, cluster, every_retry=True)
    assert quick.pods.equals(plain.pods)
    assert few < 6 * 60 < many / 3
    ranked, few = with_real_attempts(monkeypatch, cluster, queue="reserve")
    assert (ranked.not_started, few < 6 * 60) == (0, True)


def test_a_pod_in_the_backlog_preempts_as_soon_as_that_helps(monkeypatch):
    monkeypatch.setattr("podfit.events.queue.LONG_QUEUE", 0)
    rows = [
        {"name": "high", "gpu": 4, "priority": 9, "duration": 100},
        {"name": "low", "gpu": 4, "duration": 1000},
        {"name": "middle", "gpu": 8, "priority": 5, "arrival": 10, "duration": 50},
    ]
    rows = jobs(replay(rows, nodes=1))
    assert (rows["middle"]["started_at"], rows["low"]["preemptions"]) == (pytest.approx(100, abs=2), 1)
