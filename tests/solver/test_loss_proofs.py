"""The shortcuts that judge many losses at once, against brute force and against playing each loss through."""

import math
import random
from collections import Counter
from functools import cache

import numpy as np
import pytest

import podfit
from podfit.encoding.bindings import Bindings
from podfit.encoding.node_loss import NodeLoss
from podfit.solver.budget import Budget
from podfit.solver.losses import layouts, outcomes
from podfit.solver.losses.displacement import LossTerms, RunningCluster
from podfit.solver.losses.outcomes import LossSearch
from podfit.solver.losses.shortage import bound_left_out
from podfit.solver.losses.spare_nodes import SpareNodes, nodes_needed
from podfit.solver.losses.trials import Rehearsal
from podfit.solver.sequential.node_needs import NodeNeeds
from podfit.solver.sequential.uncontended import roomiest_plan
from podfit.solver.sequential.victims import Preemptor
from podfit.solver.verify.replay import check_plan
from tests import builders as build
from tests.builders import HOST, ZONE
from tests.oracle import bind, faults, instances
from tests.questions.test_node_loss import every_choice_places_all, workload

WAYS = list(NodeLoss)


def random_rule(rng, own, other):
    policy = rng.choice(["Honor", "Ignore"])
    return rng.choice(
        [
            {},
            {},
            {"ports": [80]},
            {"nodeSelector": {"pool": rng.choice("ab")}},
            {"affinity": build.anti_affinity(rng.choice([own, other]))},
            {"affinity": build.anti_affinity(own, ZONE)},
            {"affinity": build.affinity(other, ZONE)},
            {"spread": build.spread(own, nodeTaintsPolicy=policy)},
            {"spread": build.spread(rng.choice([own, other]), minDomains=rng.randint(1, 3))},
            {"spread": build.spread(own, HOST, nodeTaintsPolicy=policy)},
        ]
    )


def random_objects(seed, nodes=12, workloads=7, priorities=(0,), largest=2, pending=0.0):
    rng = random.Random(seed)
    free = {f"n{at}": rng.randint(2, 5) for at in range(nodes)}
    objects = [
        build.node(name, cpu, zone="xy"[at % 2] if at else rng.choice("xz"), labels={"pool": rng.choice("aab")})
        for at, (name, cpu) in enumerate(free.items())
    ]
    for number in range(workloads):
        name = f"w{number}"
        cpu = rng.randint(1, largest)
        hosts = []
        for _ in range(rng.randint(1, 3)):
            if roomy := [host for host, left in free.items() if left >= cpu]:
                hosts.append(rng.choice(roomy))
                free[hosts[-1]] -= cpu
        hosts += [None] * (rng.random() < pending)
        rule = random_rule(rng, name, f"w{rng.randrange(workloads)}")
        objects += workload(name, hosts, cpu=cpu, priority=rng.choice(priorities), **rule)
        if rng.random() < 0.3:
            objects.append(build.disruption_budget(name, maxUnavailable=1))
    return objects


@cache
def random_cluster(seed, way, **options):
    return RunningCluster.of(podfit.load(random_objects(seed, **options)).snapshot, LossTerms(way))


def hosts(cluster):
    return list(cluster.domains(HOST).values())


def examined(cluster):
    losses = LossSearch(cluster).examine(hosts(cluster), Budget(math.inf), plans=False)
    return [loss for loss in losses if len(loss.displacement.pods)]


@pytest.mark.parametrize("way", WAYS)
def test_no_order_strands_a_pod_that_has_nodes_to_spare(way):
    verdicts = Counter()
    for seed in range(25):
        cluster = random_cluster(seed, way, nodes=9, workloads=5)
        for loss in examined(cluster):
            verdicts[loss.certain] += 1
            if loss.certain:
                problem = cluster.problem(loss.displacement)
                assert every_choice_places_all(problem.start.copy(), problem.queue.tolist(), set())
    assert min(verdicts[True], verdicts[None]) > 30


@pytest.mark.parametrize("way", WAYS)
def test_a_plan_on_spare_nodes_passes_the_replay(way):
    with_spread = 0
    for seed in range(25):
        cluster = random_cluster(seed, way, nodes=30, workloads=16)
        spares = SpareNodes(cluster, 20, Budget(math.inf))
        for nodes in [*hosts(cluster), np.array([1, 2]), np.array([3, 5, 6])]:
            displacement = cluster.displacement(nodes)
            if not len(spares.doubtful(cluster.replacement[displacement.pods], nodes_needed(displacement))):
                plan = spares.plan(displacement)
                check_plan(cluster.problem(displacement), plan)
                assert len(plan) == len(displacement.required)
                with_spread += any(cluster.encoding.templates[each].spec.spread for each in plan.signature)
    assert with_spread > 50


def running_with_spare_nodes(objects, copies=6):
    """The pods that fit run, each with an owner. Beside each node are empty copies of it."""
    placed = podfit.place(objects, policy="kube", deterministic=True).to_dict()["placements"]
    objects = bind(objects, placed)
    pods = [each for each in objects if each["kind"] == "Pod"]
    spare = []
    for node in (each for each in objects if each["kind"] == "Node"):
        for number in range(copies):
            name = f"{node['metadata']['name']}-{number}"
            spare.append({**node, "metadata": {"name": name, "labels": {**node["metadata"]["labels"], HOST: name}}})
    running = build.owned_by(build.resource("apps/v1", "ReplicaSet", "owner"), pods)
    others = [each for each in objects if each["kind"] != "Pod"]
    return [*others, *spare, *(each for each in running if each["spec"].get("nodeName"))]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["plain", "gangs", "rules", "tangles", "volumes"])
def test_a_plan_on_spare_nodes_passes_the_plain_checker(family):
    checked = 0
    for seed in range(25):
        objects = running_with_spare_nodes(instances.FAMILIES[family](seed))
        cluster = RunningCluster.of(podfit.load(objects).snapshot, LossTerms(NodeLoss.DELETED))
        names = cluster.encoding.nodes.names
        spares = SpareNodes(cluster, 20, Budget(math.inf))
        for nodes in hosts(cluster):
            displacement = cluster.displacement(nodes)
            queue = cluster.replacement[displacement.pods]
            if len(queue) and not len(spares.doubtful(queue, nodes_needed(displacement))):
                steps = zip(cluster.prepared.names(displacement.required), spares.plan(displacement).node, strict=True)
                rows = [{"pod": pod, "node": names[node]} for pod, node in steps]
                assert not faults(without_node(objects, names[nodes[0]]), rows), seed
                checked += 1
    assert checked > 15


def without_node(objects, name):
    """Its pods are pending."""
    left = [each for each in objects if (each["kind"], each["metadata"]["name"]) != ("Node", name)]
    is_displaced = [each.get("spec", {}).get("nodeName") == name for each in left]
    return [
        {**each, "spec": {**each["spec"], "nodeName": ""}} if displaced else each
        for each, displaced in zip(left, is_displaced, strict=True)
    ]


@pytest.mark.parametrize("way", WAYS)
def test_every_trial_agrees_with_a_proof_that_counts_on_preemption_or_rules_it_out(way):
    verdicts = Counter()
    for seed in range(25):
        cluster = random_cluster(seed, way, workloads=20, priorities=(-1, -1, 0, 5), largest=4)
        for loss in examined(cluster):
            if loss.certain is not None and not loss.displacement.casualties:
                verdicts[loss.certain, loss.needs_preemption] += 1
                rehearsal = Rehearsal(cluster, loss.displacement)
                for number in range(3):
                    assert bool(rehearsal.trial(number, seed, Budget(math.inf)).casualties) is not loss.certain
    assert min(verdicts[True, True], verdicts[False, False]) >= 5


@pytest.mark.parametrize("way", WAYS)
def test_no_pending_pod_gets_in_where_that_is_ruled_out(way):
    seen = Counter()
    for seed in range(60):
        cluster = random_cluster(seed, way, nodes=6, pending=0.5)
        spares = SpareNodes(cluster, 20, Budget(math.inf))
        for nodes in hosts(cluster) if len(cluster.pending_for_rules) else ():
            displacement = cluster.displacement(nodes)
            seen[spares.may_let_pending_pods_in(displacement), len(Rehearsal(cluster, displacement).released) > 0] += 1
    assert not seen[False, True]
    assert min(seen[False, False], seen[True, True]) > 10


def test_no_pod_is_left_waiting_in_a_long_drain_while_a_node_would_take_it():
    stranded = 0
    for seed in range(40):
        objects = [each for each in random_objects(seed, workloads=12) if each["kind"] != "PodDisruptionBudget"]
        objects += [build.disruption_budget(f"w{number}", maxUnavailable=1) for number in range(12)]
        cluster = RunningCluster.of(podfit.load(objects).snapshot, LossTerms(NodeLoss.DRAIN))
        rehearsal = Rehearsal(cluster, cluster.displacement(np.arange(1, 7)))
        for number in range(3):
            casualties = rehearsal.trial(number, seed, Budget(math.inf)).casualties
            messages = [each.message for each in casualties if each.cause == "no_node"]
            assert all(message.startswith("0/12 nodes are available") for message in messages)
            stranded += len(messages)
    assert stranded > 100


def most_placed(state, queue, known, bound=()):
    """By any order of the pods, and any feasible node for each."""
    if bound not in known:
        known[bound] = len(bound)
        for signature in set(queue):
            rest = list(queue)
            rest.remove(signature)
            for node in state.feasible(signature).nonzero()[0].tolist():
                state.bind(signature, node)
                placed = most_placed(state, rest, known, tuple(sorted([*bound, (signature, node)])))
                known[bound] = max(known[bound], placed)
                state.unbind(signature, node)
    return known[bound]


@pytest.mark.parametrize("way", WAYS)
def test_no_plan_leaves_out_fewer_pods_than_the_bound(way):
    met = Counter()
    for seed in range(40):
        cluster = random_cluster(seed, way, nodes=5, workloads=5)
        problem = cluster.problem(cluster.displacement(np.array([0, 1])))
        fewest = len(problem.queue) - most_placed(problem.start.copy(), problem.queue.tolist(), {})
        for plan in (Bindings(), roomiest_plan(problem)):
            least, is_optimal = bound_left_out(problem, plan, Budget(math.inf))
            assert least <= fewest
            assert not is_optimal or len(problem.queue) - len(plan) == fewest
            met[is_optimal] += 0 < least == fewest
    assert min(met[True], met[False]) > 10


def test_sums_of_requests_give_the_victims_that_the_filters_give():
    with_victims = 0
    for seed in range(15):
        cluster = random_cluster(seed, NodeLoss.DRAIN, workloads=20, priorities=(-1, -1, 0, 5), largest=4)
        state = cluster.state.copy()
        for signature in np.unique(cluster.replacement).tolist():
            needs = NodeNeeds(state, signature)
            for node in np.flatnonzero(cluster.encoding.rules(signature).allowed).tolist():
                lower = [each for each in cluster.residents(node) if each.priority < needs.priority]
                victims = needs._in_the_way_of_filters(lower, node)
                assert (needs.in_the_way(lower, node) if needs.within_reach[node] else []) == victims
                with_victims += bool(victims)
    assert with_victims > 200


def test_the_shortcuts_of_preemption_give_the_same_victims(monkeypatch):
    def trials():
        for seed in range(15):
            cluster = random_cluster(seed, NodeLoss.DRAIN, workloads=20, priorities=(-1, -1, 0, 5), largest=4)
            yield from (
                Rehearsal(cluster, cluster.displacement(nodes)).trial(0, 0, Budget(math.inf))
                for nodes in hosts(cluster)
            )

    with_shortcut = list(trials())
    for_pod = Preemptor.for_pod

    def without_shortcuts(self, signature, nodes, _):
        self._newer = None
        return for_pod(self, signature, nodes)

    monkeypatch.setattr(Preemptor, "for_pod", without_shortcuts)
    assert list(trials()) == with_shortcut
    assert sum(bool(each.preempted) for each in with_shortcut) > 20


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("label", [HOST, ZONE])
def test_the_ways_of_a_large_cluster_give_the_verdicts_of_a_small_one(way, label, monkeypatch):
    """With shared plans, packed plans, and several processes."""
    cluster = podfit.load(random_objects(3, nodes=24, workloads=26, priorities=(-1, 0, 0, 5), largest=3, pending=0.2))
    small = podfit.drain(cluster, each=label, as_=way.value, deterministic=True).cases.sort("case")
    monkeypatch.setattr(outcomes, "_FEW_PODS", 0)
    monkeypatch.setattr(outcomes, "MOST_NEEDED", 12)
    monkeypatch.setattr(layouts, "_FEW_PODS", 0)
    large = podfit.drain(cluster, each=label, as_=way.value, time_limit=60).cases.sort("case")
    assert large.select("room", "displaced").equals(small.select("room", "displaced"))
    assert {True, False} not in [set(pair) for pair in zip(large["survives"], small["survives"], strict=True)]
    assert (large["least_left_out"] <= small["left_out"]).all()
