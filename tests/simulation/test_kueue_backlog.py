"""Kueue decides the same whether or not the cycles in which every head fails are skipped."""

import random

import pytest

import podfit
from podfit.encoding.spec import PodSpec, Toleration
from podfit.simulation.gates.kueue_backlog import BackloggedKueue
from podfit.solver.queues.admission import KueueScheduler
from podfit.solver.queues.workloads import PodSet, QueuedWorkload
from tests.queues import objects as kueue
from tests.queues import random_cases
from tests.simulation.test_backlogs import counting

SPECS = (PodSpec(), *[PodSpec(tolerations=(Toleration("spot", "Exists"),))] * 3)


def random_queues(seed):
    """Random cohorts, flavors and policies, under fair sharing for odd seeds."""
    settings = kueue.configuration(**({"fairSharing": {}} if seed % 2 else {}))
    return podfit.load(settings, random_cases.SHARED, random_cases.random_case(seed).queues).snapshot.queues


def lending_queues(seed, **preemption):
    """Two busy queues and an idle one in a cohort, under fair sharing unless they have `borrowWithinCohort`."""
    preemption |= {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
    groups = [kueue.group({"any": {"cpu": 6, kueue.GPU: 100 if seed % 2 else 8}})]
    queues = [kueue.queue(name, 0, cohortName="all", preemption=preemption, resourceGroups=groups) for name in "xyz"]
    settings = kueue.configuration(**({} if "borrowWithinCohort" in preemption else {"fairSharing": {}}))
    return podfit.load(settings, kueue.flavor("any"), queues).snapshot.queues


def random_workloads(queues, names, count, seed):
    """They all differ in their CPU. For some seeds, half of them have two pod sets."""
    draw = random.Random(seed)
    covered = {name for each in queues.cluster_queues.values() for group in each.groups for name in group.resources}
    workloads = []
    for number in range(count):
        pod_sets = []
        for name in ("leader", "workers")[: draw.choice([1, 2]) if seed % 3 == 0 else 1]:
            amounts = {"cpu": draw.randrange(200, 4000), kueue.GPU: draw.choice([1, 1, 2, 3, 4])}
            requests = tuple(each for each in amounts.items() if each[0] in covered)
            pod_sets.append(PodSet(name, (draw.choice(SPECS),), draw.choice([1, 2]), requests))
        workloads.append(QueuedWorkload(f"j{number}", draw.choice(names), tuple(pod_sets), draw.choice([1, 5]), number))
    return workloads


def history(scheduler, queues, names, count, seed):
    """The decisions as most workloads come at once, and then one ends or comes at a time."""
    draw = random.Random(seed)
    admission = scheduler(queues, {})
    workloads = random_workloads(queues, names, count, seed)
    late = workloads[-count // 5 :]
    for workload in workloads[: -len(late)]:
        admission.submit(workload)
    steps = []
    while True:
        decisions = admission.settle()
        admitted = [(each.name, each.assignment) for each in decisions.admitted]
        steps.append((admitted, [(each.name, each.evicted_for) for each in decisions.evicted]))
        running = [each for each in workloads if each.assignment]
        if late and (not running or draw.random() < 0.3):
            admission.submit(late.pop(0))
        elif running:
            admission.withdraw(draw.choice(running))
        else:
            return steps


@pytest.mark.parametrize("seed", range(13, 25))
def test_random_queues_decide_as_if_every_cycle_ran(seed, monkeypatch):
    monkeypatch.setattr("podfit.simulation.gates.kueue_backlog.MANY_SHAPES", 1)
    queues = random_queues(seed)
    case = queues, list(queues.local_queues), 24, seed
    assert history(BackloggedKueue, *case) == history(KueueScheduler, *case)


POLICIES = pytest.mark.parametrize(
    "policy", [{}, {"borrowWithinCohort": {"policy": "LowerPriority"}}], ids=["fair sharing", "borrowWithinCohort"]
)


@POLICIES
@pytest.mark.parametrize("seed", range(3))
def test_preemption_while_borrowing_decides_as_if_every_cycle_ran(seed, policy):
    case = lending_queues(seed, **policy), ["default/x", "default/y"], 32, seed
    assert history(BackloggedKueue, *case) == history(KueueScheduler, *case)


@POLICIES
@pytest.mark.slow
def test_the_attempts_for_each_workload_do_not_grow_with_a_backlog_of_different_amounts(policy, monkeypatch):
    attempts = counting(monkeypatch, KueueScheduler, "_propose")
    per_workload = []
    for count in (150, 600):
        attempts.clear()
        history(BackloggedKueue, lending_queues(1, **policy), ["default/x", "default/y"], count, 1)
        per_workload.append(len(attempts) / count)
    assert per_workload[1] < 1.5 * per_workload[0]
