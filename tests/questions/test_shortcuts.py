"""The shortcuts must say just what the sequential policy does, whatever its ties."""

import math

import pytest

import podfit
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.prepared import Prepared
from podfit.solver.sequential.runs import KubeRanking, Placer
from podfit.solver.sequential.scheduler import seeded_ties, sequential_pass
from podfit.solver.sequential.uncontended import fill, has_ample_room
from podfit.solver.verify.replay import refused_steps
from tests import builders as build
from tests.oracle import instances


@pytest.mark.parametrize("family", instances.FAMILIES)
def test_fill_places_as_many_as_the_scheduler(family):
    compared = 0
    for seed in range(40):
        problem = Prepared(podfit.load(*instances.FAMILIES[family](seed)).snapshot).problem
        for signature in set(problem.queue.tolist()):
            most = (3, 500)[seed % 2]
            if (nodes := fill(problem.start, signature, most)) is not None:
                ties = seeded_ties(len(problem.start.free), seed)
                placer = Placer(problem.start.copy(), KubeRanking(), ties, Budget(math.inf))
                assert len(nodes) == len(placer.place(signature, most))
                plan = problem.start.copy().add(Bindings.of(signature, nodes))
                assert not refused_steps(problem.start, plan).any()
                compared += 1
    assert compared > 20


@pytest.mark.parametrize(("in_small_zone", "ample"), [(3, True), (2, False)])
def test_room_is_ample_only_if_other_pods_can_fill_no_domain(in_small_zone, ample):
    nodes = [*build.nodes("x", 9, zone="x"), *build.nodes("y", in_small_zone, zone="y")]
    pods = [*build.pods("db", 2, cpu=4), *build.pods("web", 2, cpu=1, spread=build.spread("web"))]
    problem = Prepared(podfit.load(*nodes, *pods[::-1]).snapshot).problem
    assert has_ample_room(problem) == ample
    assert len(sequential_pass(problem, Budget(math.inf)).plan) == 4
