"""Chains of moves in a full pool, while the pods that they are for wait in the cluster and take any room that opens."""

import random

import pytest

from podfit.solver.moves.room import kube
from tests import builders as build
from tests.moves import oracle
from tests.moves.helpers import running
from tests.moves.test_scheduled_room import live, make_room

BIG = build.pods("big", 3, 4)


def full_pool(seed):
    """Every node has one or two CPUs left, and most running pods are larger than that."""
    rng = random.Random(seed)
    objects = []
    for node in range(10):
        sizes = [rng.choice([1, 2, 3, 3, 4, 4, 5, 5]) for _ in range(3)]
        objects.append(build.node(f"n{node}", sum(sizes) + rng.choice([1, 2])))
        for at, cpu in enumerate(sizes):
            objects += running(f"app{node}-{at}", [f"n{node}"], cpu)
    return live(*objects)


@pytest.mark.parametrize("seed", [10, 11])
def test_the_moves_that_no_waiting_pod_gets_in_the_way_of_are_given_and_the_rest_is_named(seed):
    objects = full_pool(seed) + live(*BIG)
    answer = make_room(*objects, time_limit=2)
    assert (answer.conclusion, answer.placed, answer.best_placed) == (None, 2, 3)
    assert (answer.trials, answer.failed_trials) == (100, 0)
    assert oracle.move_faults(objects, answer.to_dict()) == []
    assert sum(len(wave.evictions) for wave in answer.runbook().waves) == answer.value
    (left,) = answer.unplaced["pod"]
    assert f"Still pending after this plan: {left} (1 pod)." in str(answer)
    assert "scale those workloads down" in str(answer)


@pytest.mark.parametrize("seed", [10, 11])
def test_as_advised_all_are_admitted_if_they_are_applied_after_the_moves(seed):
    assert make_room(*full_pool(seed), *BIG, time_limit=2).proved_yes


def test_steps_that_are_found_get_their_trials_before_better_ones_are_sought(monkeypatch):
    monkeypatch.setattr(kube, "_has_spare_time", lambda *_: False)
    answer = make_room(*full_pool(10), *live(*BIG), time_limit=2)
    assert answer.placed > 0
    assert answer.trials >= 10
    assert "A longer --time-limit may give steps for more pods" in str(answer)
