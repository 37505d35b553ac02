"""No pod or gang stays in a backlog while the scheduler, if it tried again, would start it."""

import random

import pytest

import podfit
from podfit.simulation.control_plane import ControlPlane
from podfit.simulation.scheduling.placing import signatures_of
from podfit.simulation.waiting.room import RoomTest
from podfit.solver.problem import Problem
from podfit.solver.sequential.scheduler import Scheduler, runs_of
from tests import builders as b
from tests.simulation.helpers import job, lasting
from tests.simulation.test_backlogs import NODES, RULES

LONGEST_BACKOFF = 11
POLICIES = [{}, {"queue": "reserve"}, {"policy": "optimal"}]


def busy_day(seed):
    """Jobs with every rule arrive over time, while the pods that attract them, and nodes, come and go."""
    draw = random.Random(seed)
    events = []
    for number in range(20):
        name = f"j{number}"
        pods = draw.choice([1, 1, 2, 3])
        fields = {"labels": {"app": name, "tier": "batch"}, "annotations": lasting(draw.randrange(100, 3000))}
        fields |= RULES[draw.choice(list(RULES))](name)
        fields |= {"cpu": f"{1000 + number}m", "gpu": draw.choice([2, 4, 8])}
        events.append({"at": draw.randrange(600), "apply": job(name, pods, gang=pods > 1, **fields)})
    for number in range(4):
        cache = b.pod(f"cache{number}", labels={"app": "cache"}, annotations=lasting(900))
        events.append({"at": draw.randrange(5000), "apply": cache})
    closed, lost = draw.sample([f"n{number}" for number in range(6)], 2)
    events += [
        {"at": draw.randrange(1000), "cordon": closed},
        {"at": draw.randrange(1000, 3000), "uncordon": closed},
        {"at": draw.randrange(3000), "delete": f"Node/{lost}"},
        {"at": draw.randrange(4000), "apply": b.node("late", cpu=64, gpu=8, zone=draw.choice("cd"))},
    ]
    return sorted(events, key=lambda each: each["at"])


def would_start(plane, entry):
    cluster = plane.cluster
    placing = plane.scheduler.placing
    pods = [pod for pod in entry.pods if pod.waiting]
    state = cluster.occupancy.state.copy()
    problem = Problem(state, signatures_of(pods), cluster.gangs.for_solver(entry.gangs))
    reserved = plane.scheduler._backfill.closed_to(entry)
    scopes = dict.fromkeys(problem.queue.tolist(), ~reserved.nodes) if reserved else None
    placer = placing.trial_placer(state, placing.ranking_for(pods[0]))
    return len(Scheduler(problem, placer).schedule(runs_of(problem.queue), scopes)) > 0


def idle_entries(monkeypatch, seed, **options):
    """The time and name of each entry that stayed in the backlog for longer than a backoff although it could start."""
    idle = []
    run_instant = ControlPlane._run_instant

    def checked(plane):
        run_instant(plane)
        cluster = plane.cluster
        if cluster.queue.depth["backoff"] or plane.next_time() - cluster.now <= LONGEST_BACKOFF:
            return
        plane.scheduler.placing.sync()
        entries = dict.fromkeys(pod.entry for pod in cluster.occupancy.pods if pod.waiting and pod.entry)
        kept = [entry for entry in entries if entry.member_table or entry in cluster.queue.backlog]
        idle.extend((cluster.now, entry.name) for entry in kept if would_start(plane, entry))

    with monkeypatch.context() as patch:
        patch.setattr(ControlPlane, "_run_instant", checked)
        patch.setattr("podfit.simulation.waiting.backlog.MANY_REJECTIONS", 0)
        podfit.simulate(podfit.load(NODES), events=busy_day(seed), **options)
    return idle


@pytest.mark.parametrize("options", POLICIES)
@pytest.mark.parametrize("seed", [0, 2, 3])
def test_no_entry_that_could_start_stays_in_the_backlog(seed, options, monkeypatch):
    assert idle_entries(monkeypatch, seed, **options) == []


@pytest.mark.parametrize("options", POLICIES[:2])
def test_the_check_sees_a_backlog_that_misses_changes_to_rules(options, monkeypatch):
    monkeypatch.setattr(RoomTest, "follow_rules", lambda _: None)
    assert idle_entries(monkeypatch, 0, **options)
