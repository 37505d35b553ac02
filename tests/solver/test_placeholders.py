"""Losses that are survived by preempting placeholders, against every order, node and draw of candidates."""

import math
import random
from collections import Counter
from itertools import combinations

import numpy as np
import pytest

import podfit
from podfit.encoding.node_loss import NodeLoss
from podfit.solver.budget import Budget
from podfit.solver.losses import placeholders
from podfit.solver.losses.displacement import LossTerms, RunningCluster
from podfit.solver.losses.loss import Loss
from podfit.solver.losses.placeholders import _NodeOptions
from podfit.solver.losses.proofs import LossProofs
from podfit.solver.sequential.victims import chance_of_missing
from tests import builders as build
from tests.builders import HOST
from tests.questions.test_node_loss import workload
from tests.solver.test_loss_proofs import random_rule


def full_cluster(seed, way):
    """Its nodes have little free room, and some of their pods are placeholders."""
    rng = random.Random(seed)
    objects = []
    for at in range(7):
        sizes = [rng.randint(1, 3) for _ in range(rng.randint(1, 3))]
        labels = {"pool": rng.choice("aab")}
        objects.append(build.node(f"n{at}", sum(sizes) + rng.choice([0, 0, 1]), zone="xy"[at % 2], labels=labels))
        for number, cpu in enumerate(sizes):
            name = f"w{at}-{number}"
            rule = random_rule(rng, name, f"w{rng.randrange(7)}-0") if rng.random() < 0.6 else {}
            if rng.random() < 0.2:
                rule = {"spread": build.spread(rng.choice([name, f"w{rng.randrange(7)}-0"]))}
            objects += workload(name, [f"n{at}"], cpu=cpu, priority=rng.choice([-2, -1, -1, 0, 5]), **rule)
            if rng.random() < 0.15:
                objects.append(build.disruption_budget(name, maxUnavailable=0))
    return RunningCluster.of(podfit.load(objects).snapshot, LossTerms(way))


def victims_on(cluster, state, running, signature, node):
    """kube-scheduler's rank of a node, and its victims. Each budget of `full_cluster` allows nothing."""
    priority = cluster.encoding.priority
    lower = [each for each in running if each[1] == node and priority[each[0]] < priority[signature]]
    protected = {each for each in lower if cluster.evictions.selecting(each[0])}
    state = state.copy()
    for each in lower:
        state.unbind(*each)
    if not state.feasible(signature)[node]:
        return None
    victims = []
    for each in sorted(lower, key=lambda each: (each not in protected, -priority[each[0]])):
        state.bind(*each)
        if not state.feasible(signature)[node]:
            state.unbind(*each)
            victims.append(each)
    return (len(protected.intersection(victims)), max(priority[each[0]] for each in victims)), victims


def always_survives(cluster, state, running, queue, drawn):
    """Whether no pod of priority 0 or more is stranded or preempted, if a preemptor sees any `drawn` candidates."""
    priority = cluster.encoding.priority
    for signature in set(queue):
        rest = list(queue)
        rest.remove(signature)
        steps = [(node, []) for node in np.flatnonzero(state.feasible(signature)).tolist()]
        if not steps:
            nodes = np.flatnonzero(state.present).tolist()
            found = {node: each for node in nodes if (each := victims_on(cluster, state, running, signature, node))}
            ranks = sorted(rank for rank, _ in found.values())
            steps = [(node, victims) for node, (rank, victims) in found.items() if rank <= ranks[-drawn:][0]]
        if not steps and (priority[signature] >= 0 or not always_survives(cluster, state, running, rest, drawn)):
            return False
        for node, victims in steps:
            after = state.copy()
            for each in victims:
                after.unbind(*each)
            after.bind(signature, node)
            staying = [each for each in running if each not in victims] + [(signature, node)]
            is_harmful = any(priority[each[0]] >= 0 for each in victims)
            if is_harmful or not always_survives(cluster, after, staying, rest, drawn):
                return False
    return True


@pytest.mark.slow
@pytest.mark.parametrize("drawn", [2, 100])
@pytest.mark.parametrize("way", [NodeLoss.OUTAGE, NodeLoss.DELETED])
def test_no_order_or_draw_harms_a_pod_where_that_is_proved(way, drawn, monkeypatch):
    monkeypatch.setattr(placeholders, "LEAST_CANDIDATES", drawn)
    budget = Budget(math.inf)
    seen = Counter()
    for seed in range(30):
        cluster = full_cluster(seed, way)
        displacements = [cluster.displacement(nodes) for nodes in cluster.domains(HOST).values()]
        proofs = LossProofs(cluster, displacements, budget)
        running = list(zip(cluster.bindings.signature.tolist(), cluster.bindings.node.tolist(), strict=True))
        for displacement in displacements:
            shared = proofs.from_spare_nodes(Loss(displacement), with_plan=False)
            loss = shared if shared.certain is not None else proofs.from_own_state(shared, budget, with_plan=False)
            if loss.certain:
                problem = cluster.problem(displacement)
                assert always_survives(cluster, problem.start, running, problem.queue.tolist(), drawn), seed
            seen[loss.certain and loss.needs_preemption, shared.certain is not None] += 1
    assert min(seen[True, True], seen[True, False], seen[None, False]) >= 5


def test_the_chance_of_missing_is_the_share_of_the_draws_that_miss():
    for good in range(8):
        draws = list(combinations(range(7), 3))
        assert chance_of_missing(good, 7, 3) == pytest.approx(sum(min(draw) >= good for draw in draws) / len(draws))


def pool_with_placeholders(nodes, with_placeholder, other_nodes=0):
    """Each node of the pool is full. `lost` has a pod that outranks all others."""
    names = [f"n{at}" for at in range(nodes)]
    pool = {"pool": "a"}
    return [
        *(build.node(name, 2, labels=pool) for name in ["lost", *names]),
        *(build.node(f"other{at}", 2) for at in range(other_nodes)),
        *workload("urgent", ["lost"], cpu=2, priority=5, nodeSelector=pool),
        *workload("placeholder", names[:with_placeholder], cpu=2, priority=-1),
        *workload("web", names[with_placeholder:], cpu=2, priority=0),
    ]


def test_many_nodes_with_a_placeholder_need_no_trials_and_the_summary_gives_the_odds():
    answer = podfit.drain(pool_with_placeholders(160, 40), "lost", deterministic=True)
    assert answer.survives
    assert answer.trials == 1
    assert "below 1 in 1,000." in " ".join(str(answer).split())
    assert "any choice of nodes" not in " ".join(str(answer).split())


def test_the_odds_are_those_of_the_whole_loss():
    """With seven placeholders left, one pod misses them all about once in 3,000 times. Ten pods draw ten times."""
    options = _NodeOptions(None, None, 150)
    assert [options.is_enough(7, preemptors) for preemptors in (1, 10)] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("other_nodes", [0, 1400])
def test_a_few_nodes_with_a_placeholder_may_be_overlooked_however_large_the_other_pools(other_nodes):
    """The scheduler looks at 100 of the 150 candidates, and misses all five about once in 280 times."""
    answer = podfit.drain(pool_with_placeholders(150, 5, other_nodes), "lost", deterministic=True)
    assert answer.survives is None
    assert answer.failures["cause"].to_list() == ["preempted"]
