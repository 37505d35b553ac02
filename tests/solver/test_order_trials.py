"""States that run side by side must each do what the one-by-one scheduler would."""

import numpy as np
import pytest

import podfit
from podfit.encoding.node_loss import NodeLoss
from podfit.solver.budget import Budget
from podfit.solver.prepared import Prepared
from podfit.solver.sequential.order_trials import OrderTrials
from podfit.solver.sequential.parallel_states import ParallelStates
from podfit.solver.sequential.rule_tables import NONE, RuleTables, can_tabulate
from tests.builders import affinity, deployment, gang, node, nodes, pods
from tests.kube import clusters
from tests.oracle import instances
from tests.solver.test_runs import deployments

STATES = 3
FAMILIES = (clusters.rules, clusters.rich, instances.tangles, deployments)


def unhurried():
    return Budget(1e6, deterministic=True)


def top_nodes(state, signature):
    feasible = np.flatnonzero(state.feasible(signature))
    if not len(feasible):
        return [NONE]
    total = sum(state.scores(signature, feasible).values(), np.zeros(len(feasible), np.int64))
    return feasible[total == total.max()].tolist()


def follow(parallel, states, queues, random):
    """Schedule the queues a pod at a time, and return where each pod went."""
    picks = np.empty_like(queues)
    for step, signatures in enumerate(queues.T):
        picks[:, step] = parallel.schedule(signatures[:, None], random, unhurried())[:, 0]
        for state, signature, pick in zip(states, signatures.tolist(), picks[:, step].tolist(), strict=True):
            assert pick in top_nodes(state, signature)
            if pick != NONE:
                state.bind(signature, pick)
    return picks


@pytest.mark.parametrize(
    ("family", "version"), [*((each, "1.34") for each in FAMILIES), (clusters.rich, "1.36"), (deployments, "1.36")]
)
def test_each_pod_takes_a_top_scored_node_before_and_after_an_outage(family, version):
    compared = 0
    for seed in range(1 if family is deployments else 8):
        problem = Prepared(podfit.load(*family(seed), kubernetes_version=version).snapshot).problem
        tabular = [each for each in set(problem.queue.tolist()) if can_tabulate(problem.encoding, [each])]
        if not tabular or not can_tabulate(problem.encoding, tabular):
            continue
        random = np.random.default_rng(seed)
        queues = random.choice(problem.queue[np.isin(problem.queue, tabular)], (STATES, 24))
        parallel = ParallelStates(RuleTables(problem.encoding, tabular), problem.start, STATES)
        states = [problem.start.copy() for _ in range(STATES)]
        picks = follow(parallel, states, queues[:, :12], random)

        lost = random.random((STATES, len(problem.start.free))) < 0.3
        lost[:, problem.encoding.node_of_pod[problem.encoding.node_of_pod >= 0]] = False
        displaced = np.where(np.take_along_axis(lost, picks, axis=1), picks, NONE)
        parallel.add(queues[:, :12], displaced, -1)
        parallel.close(lost, NodeLoss.OUTAGE.taints)
        for state, dead, signatures, hosts in zip(states, lost, queues, displaced, strict=True):
            for step in np.flatnonzero(hosts != NONE):
                state.unbind(signatures[step], hosts[step])
            state.close(np.flatnonzero(dead), NodeLoss.OUTAGE.taints)
        follow(parallel, states, queues[:, 12:], random)
        compared += 1
    assert compared


def failures(*objects, trials=60):
    order_trials = OrderTrials(Prepared(podfit.load(*objects).snapshot).problem)
    random = np.random.default_rng(0)
    layouts = order_trials.run(order_trials.orders(trials, random), random, unhurried())
    return int((layouts.nodes == NONE).any(axis=1).sum()), layouts.states is not None


def test_a_large_pod_is_stranded_only_when_small_ones_come_first():
    failed, is_parallel = failures(*nodes("n", 2), *pods("small", 2, 2), *pods("large", 1, 3))
    assert 0 < failed < 60
    assert is_parallel


def test_a_pod_that_needs_company_is_tried_again_once_it_has_some():
    assert failures(node("n"), deployment("web", 2, affinity=affinity("cache")), deployment("cache")) == (0, True)


def test_gangs_are_tried_one_order_at_a_time():
    assert failures(*nodes("n", 2), *gang("job", 3, cpu=3), trials=4) == (4, False)


def test_beyond_100_nodes_some_trials_score_only_a_part_of_them():
    problem = Prepared(podfit.load(*nodes("n", 299), node("roomy", 64, "128Gi"), *pods("p", 1, 2)).snapshot).problem
    layouts = OrderTrials(problem).run(np.zeros((40, 1), np.int64), np.random.default_rng(0), unhurried())
    assert 20 <= np.count_nonzero(layouts.nodes == 299) < 40
