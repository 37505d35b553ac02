"""A verdict on one trial must be that of many, and a yes with no proof needs many."""

import random

import pytest

import podfit
from podfit.releases import outcome, proofs, wide_updates
from podfit.releases.trials import RolloutTrials
from podfit.scenarios.cluster import read_objects
from podfit.solver.budget import Budget
from tests import builders as b
from tests.releases import test_wide_updates
from tests.releases.helpers import rolling, running


def random_case(seed):
    """From tight to roomy, with rules, priorities and a pending pod."""
    draw = random.Random(seed)
    names = [f"n{at}" for at in range(draw.choice([3, 6, 9]))]
    nodes = [b.node(name, draw.choice([4, 4, 12]), zone="abc"[at % 3]) for at, name in enumerate(names)]
    waiting = b.pod("waiting", cpu=draw.choice([1, 3]), priorityClassName=draw.choice(["p0", "p20"]))
    cluster = [test_wide_updates.CLASSES, nodes, waiting]
    release = []
    for name in ("web", "api"):
        hosts = draw.sample(names, draw.randint(1, 3))
        rules = draw.choice([{}, {"spread": b.spread(name)}, {"affinity": b.anti_affinity(name)}])
        fields = rules | {"priorityClassName": draw.choice(["p0", "p10"])}
        cluster.append(running(b.deployment(name, len(hosts), cpu=1, **fields), hosts))
        new = b.deployment(name, len(hosts), cpu=draw.choice([2, 3]), **fields)
        release.append(rolling(new, maxSurge=draw.choice([1, 3]), maxUnavailable=0))
    return cluster, release


def first_and_others(objects, release):
    """The first trial, and the verdicts of more if that is conclusive."""
    cluster = podfit.load(objects)
    trials = RolloutTrials(cluster, 0)
    read = trials.read(read_objects(release, cluster))
    budget = Budget(100, deterministic=True)
    first = trials.run_first(read, budget)
    return first, {trials.run(read, number, budget).finishes for number in range(1, 8 if first.is_conclusive else 1)}


@pytest.mark.parametrize("seeds", [range(16), pytest.param(range(16, 100), marks=pytest.mark.slow)])
def test_a_release_with_ample_room_finishes_in_every_trial(seeds, monkeypatch):
    monkeypatch.setattr(proofs, "MANY_PODS", 1)
    found = [first_and_others(*random_case(seed)) for seed in seeds]
    assert {first.is_conclusive for first, _ in found} == {True, False}
    assert all(others == {True} and not first.preempted for first, others in found if first.is_conclusive)


def test_a_daemon_set_s_one_trial_has_the_verdict_of_one_node_at_a_time(monkeypatch):
    verdicts = set()
    for seed in range(12):
        objects, release = test_wide_updates.random_case(seed)
        plain = podfit.rollout(objects, apply=release, fixes=False, deterministic=True, time_limit=0.3)
        with monkeypatch.context() as patch:
            patch.setattr(wide_updates, "MANY_DAEMON_PODS", 1)
            first, _ = first_and_others(objects, release)
        if first.is_conclusive:
            verdicts.add(first.finishes)
            assert plain.failed_trials == (0 if first.finishes else plain.trials)
    assert verdicts == {True, False}


def web_on(nodes, replicas):
    names = [f"n{at}" for at in range(nodes)]
    cluster = [[b.node(name, 16) for name in names], running(b.deployment("web", replicas, cpu=1), names[:replicas])]
    return podfit.load(cluster), b.deployment("web", replicas, cpu=2)


def test_a_large_release_with_ample_room_takes_one_trial():
    cluster, release = web_on(60, 60)
    answer = podfit.rollout(cluster, apply=release)
    assert (answer.finishes, answer.trials) == (True, 1)
    assert "would in any order" in answer.verdict


def test_a_yes_on_few_trials_is_doubted():
    cluster, release = web_on(3, 3)
    answer = podfit.rollout(cluster, apply=release, deterministic=True, time_limit=0.02)
    assert 3 <= answer.trials < 10
    assert answer.finishes is None
    assert "few-trials" in str(answer)


def test_two_processes_make_the_trials_of_one(monkeypatch):
    monkeypatch.setattr(outcome, "_SECONDS_WORTH_A_FORK", 0)
    monkeypatch.setattr(outcome, "AMPLE_TRIALS", 12)
    cluster, release = web_on(3, 3)
    found = []
    for workers in (1, 2):
        trials = RolloutTrials(cluster, 0)
        found.append(outcome.judge(trials, trials.read(read_objects(release, cluster)), Budget(100, workers=workers)))
    assert found[0].numbers == found[1].numbers == list(range(12))
    assert found[0].trials == found[1].trials
    assert len(found[1].findings) == 2
