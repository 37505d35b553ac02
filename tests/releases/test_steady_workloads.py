"""Leaving the steady workloads out of the assembly must change no trial's outcome."""

import random

import pytest

import podfit
from podfit.releases.outcome import judge
from podfit.releases.trials import RolloutTrials
from podfit.scenarios.cluster import read_objects
from podfit.scenarios.over_time.steady_workloads import steady_workloads
from podfit.solver.budget import Budget
from tests import builders as b
from tests.builders import with_spec
from tests.releases.helpers import only, quota, roll, running

NODES = [b.node(f"n{at}", 4) for at in range(3)]
CLASSES = [b.resource("scheduling.k8s.io/v1", "PriorityClass", f"p{value}", value=value) for value in (0, 10)]


def steady_names(cluster, release):
    cluster = podfit.load(cluster)
    return {each.name for each in steady_workloads(cluster, read_objects(release, cluster)).pods}


def test_only_workloads_with_nothing_to_do_are_steady():
    half_rolled = b.deployment("half-rolled", 2, cpu="100m")
    cluster = [
        NODES,
        running(b.deployment("calm", 2, cpu="100m"), ["n0", "n1"]),
        running(b.deployment("same", 1, cpu="100m"), ["n0"]),
        running(b.deployment("changed", 1, cpu="100m"), ["n0"]),
        running(b.deployment("resized", 1, cpu="100m"), ["n0"]),
        running(b.deployment("autoscaled", 1, cpu="100m"), ["n0"]),
        running(b.deployment("short", 2, cpu="100m"), ["n0"]),
        running(half_rolled, ["n0"]),
        running(half_rolled, ["n1"], revision="r2")[1:],
    ]
    target = {"scaleTargetRef": {"kind": "Deployment", "name": "autoscaled"}, "minReplicas": 2, "maxReplicas": 3}
    release = [
        b.deployment("same", 1, cpu="100m"),
        b.deployment("changed", 1, cpu="200m"),
        b.deployment("resized", 2, cpu="100m"),
        b.resource("autoscaling/v2", "HorizontalPodAutoscaler", "autoscaled", "default", spec=target),
    ]
    assert steady_names(cluster, release) == {"calm", "same"}
    assert steady_names(cluster, [*release, b.node("n0", 2)]) == set()
    assert roll(cluster, release).unchanged == 1


def test_an_unchanged_template_is_still_validated():
    web = b.deployment("web", 1, cpu=1)
    never = with_spec(web, strategy={"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 0}})
    answer = roll([NODES, running(web, ["n0"])], never)
    assert (answer.finishes, answer.unchanged) == (False, 0)
    assert "refuses" in only(answer)["reason"]


def test_a_large_cluster_is_not_set_up_under_a_short_limit(monkeypatch):
    monkeypatch.setattr("podfit.releases.setting_up._SECONDS_TO_ADD_A_POD", 12)
    answer = roll([NODES, running(b.deployment("web", 2, cpu=1), ["n0", "n1"])], b.deployment("web", 2, cpu=2))
    assert (answer.finishes, answer.trials) == (None, 0)
    assert "to about 30 seconds" in answer.verdict


def random_case(seed):
    rng = random.Random(seed)
    free = {node["metadata"]["name"]: 4 for node in NODES}
    cluster = [NODES, CLASSES, quota(**{"requests.cpu": rng.choice((14, 20))})]
    shapes = {}
    for name in "abcde":
        cpu = rng.choice((1, 2))
        priority = rng.choice((0, 10))
        hosts = []
        for _ in range(rng.randint(1, 2)):
            if roomy := [node for node in free if free[node] >= cpu]:
                hosts.append(rng.choice(roomy))
                free[hosts[-1]] -= cpu
        shapes[name] = (len(hosts), cpu, {"priorityClassName": f"p{priority}"})
        make = b.deployment if name == "a" else rng.choice((b.deployment, b.stateful_set))
        cluster.append(running(make(name, len(hosts), cpu=cpu, **shapes[name][2]), hosts))
    replicas, cpu, fields = shapes["a"]
    return podfit.load(cluster), b.deployment("a", replicas, cpu=cpu + 1, **fields)


@pytest.mark.parametrize("seed", range(25))
def test_trials_end_as_with_every_workload_assembled(seed):
    cluster, release = random_case(seed)
    given = read_objects(release, cluster)
    steady = steady_workloads(cluster, given)
    assert steady.pods
    endings = []
    for each in (None, steady):
        trials = RolloutTrials(cluster, seed, each)
        outcome = judge(trials, trials.read(given), Budget(0.15, deterministic=True))
        endings.append({(trial.finishes, bool(trial.preempted)) for trial in outcome.trials})
    assert endings[0] == endings[1]
