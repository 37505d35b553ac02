"""Evictions that are proved safe, against a plain search for a way to strand one."""

import random
from collections import Counter

import numpy as np
import pytest

import podfit
from podfit.encoding.arrays import NO_INTS
from podfit.encoding.node_loss import NodeLoss
from podfit.encoding.offerings import Offerings
from podfit.solver.budget import Budget
from podfit.solver.losses.displacement import LossTerms, RunningCluster
from podfit.solver.moves.consolidating import drain_trials
from podfit.solver.moves.consolidating.drain_choices import DrainChoices
from podfit.solver.moves.consolidating.drain_proofs import EvictionProofs
from tests import builders as build
from tests.builders import ZONE
from tests.moves import oracle
from tests.moves.helpers import running

HOST = "kubernetes.io/hostname"


@pytest.fixture(autouse=True)
def proofs_in_small_clusters(monkeypatch):
    monkeypatch.setattr(drain_trials, "_MOST_PODS_WITHOUT_PROOFS", 0)


def ask(*objects):
    return podfit.consolidate(podfit.load(*objects), deterministic=True, time_limit=0.3)


def replicas(app, hosts, cpu, memory, rule):
    selector = {"matchLabels": {"app": app}}
    spread = {"labelSelector": selector, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": selector, "topologyKey": HOST}]}
    fields = {
        None: {},
        "apart": {"affinity": {"podAntiAffinity": apart}},
        "zones": {"topologySpreadConstraints": [{**spread, "topologyKey": ZONE}]},
    }[rule]
    return [{**pod, "spec": pod["spec"] | fields} for pod in running(app, hosts, cpu, f"{memory}Gi")]


def can_strand(hosts, needs, evictions, open_nodes, watched):
    """Whether some choice among the feasible nodes leaves a watched pod with none. Every node has 8 CPUs and 8 Gi."""
    if not evictions:
        return False
    pod, *later = evictions
    app, cpu, memory, rule = needs[pod]
    others = {other: host for other, host in hosts.items() if other != pod}
    in_zone = Counter(host[0] for other, host in others.items() if needs[other][0] == app)

    def takes(node):
        there = [needs[other] for other, host in others.items() if host == node]
        return (
            cpu + sum(each[1] for each in there) <= 8
            and memory + sum(each[2] for each in there) <= 8
            and not (rule == "apart" and any(each[0] == app for each in there))
            and not (rule == "zones" and in_zone[node[0]] > min(in_zone["a"], in_zone["b"]))
        )

    feasible = list(filter(takes, open_nodes))
    if not feasible:
        return pod in watched
    return any(can_strand(others | {pod: node}, needs, later, open_nodes, watched) for node in feasible)


def random_cluster(seed):
    """The objects, each pod's node, and its (app, CPUs, Gi, rule)."""
    chance = random.Random(seed)
    names = ["a0", "a1", "a2", "b0", "b1", "b2"]
    objects = [build.node(name, cpu=8, memory="8Gi", zone=name[0]) for name in names]
    hosts = {}
    needs = {}
    # No node starts with more than two pods, so none is overfull.
    slots = [*chance.sample(names, 6), *chance.sample(names, 4)]
    for number in range(5):
        app = f"app{number}"
        need = chance.randint(1, 4), chance.randint(1, 4), chance.choice([None, "apart", "zones"])
        pair = slots[2 * number : 2 * number + 2]
        objects += replicas(app, pair, *need)
        for index, host in enumerate(pair):
            hosts[f"default/{app}-{index}"] = host
            needs[f"default/{app}-{index}"] = (app, *need)
    return objects, hosts, needs


def test_no_choice_of_nodes_strands_a_pod_that_is_proved_safe():
    cases = Counter()
    for seed in range(40):
        objects, hosts, needs = random_cluster(seed)
        cluster = RunningCluster.of(podfit.load(objects).snapshot, LossTerms(NodeLoss.DRAIN))
        cost = np.ones(6, np.int64)
        fleet = Offerings([], NO_INTS, 1).fleet(cost, NO_INTS, NO_INTS)
        choices = DrainChoices(cluster, fleet, cost, ())
        proofs = EvictionProofs(choices, NO_INTS, NO_INTS, Budget(1))
        names = np.array(cluster.encoding.nodes.names)
        number = {pod.name: index for index, pod in enumerate(cluster.snapshot.pods)}
        for drained in ([0], [3], [0, 3], [1, 5], [0, 1], [0, 1, 3]):
            kept = ~np.isin(np.arange(6), drained)
            safe = cluster.prepared.names(proofs.in_order(kept, Budget(1)).safe)
            others = [pod for pod, host in hosts.items() if host in names[drained] and pod not in safe]
            assert not can_strand(hosts, needs, others + safe, names[kept].tolist(), safe), (seed, drained)
            for order in (others + safe, safe[::-1] + others):
                pods = np.array([number[pod] for pod in order], np.int64)
                at_risk = proofs.at_risk(pods, NO_INTS, kept, cluster.state.free[None], Budget(1))
                assert not can_strand(hosts, needs, order, names[kept].tolist(), order[at_risk:]), (seed, drained)
                cases["proved in a given order"] += len(order) - at_risk
            cases["proved"] += len(safe)
            cases["at risk"] += can_strand(hosts, needs, others + safe, names[kept].tolist(), others)
    assert min(cases.values()) > 20


@pytest.mark.parametrize(("small", "is_proved"), [("2000m", True), ("2001m", False)])
def test_a_pod_is_safe_behind_less_than_it_takes_to_close_every_node(small, is_proved):
    """Two pods of 2 CPUs close one node of 4 at most. A little larger, they close one each."""
    nodes = [*build.nodes("n", 2, cpu=4), build.node("old", cpu=8)]
    held = running("held", ["n-0", "n-1"], 0, annotations={"karpenter.sh/do-not-disrupt": "true"})
    objects = [*nodes, *held, *running("web", ["old"] * 3, small)]
    answer = ask(*objects)
    assert oracle.move_faults(objects, answer.to_dict()) == []
    assert (answer.removable == ["old"] and answer.trials == 0) is is_proved
    assert ("proved to find a node" in answer.verdict) is is_proved


@pytest.mark.parametrize(("cpu", "removable"), [(1, ["old"]), (4, [])])
def test_a_pod_that_may_be_created_after_the_evictions_needs_its_own_proof(cpu, removable):
    nodes = [*build.nodes("n", 2, cpu=4), build.node("old", cpu=2)]
    held = running("held", ["n-0", "n-1"], 0, annotations={"karpenter.sh/do-not-disrupt": "true"})
    answer = ask(nodes, held, running("small", ["old"] * 2, "100m"), build.deployment("later", 1, cpu=cpu))
    assert answer.removable == removable
