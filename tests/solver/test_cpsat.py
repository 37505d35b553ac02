"""CP-SAT on numbers of any size, and on a model that it refuses."""

import itertools
import math
import random

import pytest

import podfit
from podfit.solver.budget import Budget
from podfit.solver.models.cpsat import CpSatSearch, InvalidModelError
from podfit.solver.models.linear import Model
from tests.builders import node, pods
from tests.oracle import faults


def solve(model, objective, **options):
    return CpSatSearch(model, objective, **options).run(Budget(5, deterministic=True))


def test_a_model_that_cpsat_refuses_is_a_fault_and_no_time_out():
    model = Model()
    with pytest.raises(InvalidModelError, match=r"CP-SAT refused a model: .*domain"):
        solve(model, [(model.variable(1), 1)], least={0: 2})


@pytest.mark.parametrize("bits", [20, 55, 58, 61, 63, 90])
def test_bounds_are_true_and_solutions_valid_whatever_the_size_of_the_numbers(bits):
    rng, solved = random.Random(bits), 0
    for _ in range(12):
        model = Model()
        variables = [model.variable(rng.randint(0, 3)) for _ in range(4)]
        # Each row is met exactly, or missed by one, at some point: rounding cannot tell the two apart.
        for _ in range(2):
            terms = [(each, rng.randint(-(2**bits) // 4, 2**bits)) for each in variables]
            model.at_most(terms, sum(c * rng.randint(0, model.upper[v]) for v, c in terms) - rng.randint(0, 1))
        objective = [(each, rng.randint(1, 2 ** rng.choice([4, bits]))) for each in variables]
        points = itertools.product(*(range(most + 1) for most in model.upper))
        worth = {
            point: sum(gain * point[v] for v, gain in objective)
            for point in points
            if all(sum(c * point[v] for v, c in terms) <= most for terms, most in model.rows)
        }
        best, response = max(worth.values(), default=-math.inf), solve(model, objective)
        assert response.bound >= best
        value = -math.inf if response.values is None else worth[tuple(response.values.tolist())]
        assert value == best or not response.finished
        solved += value == best
    assert solved >= 6


def test_nothing_is_claimed_of_variables_that_pass_64_bits():
    model = Model()
    response = solve(model, [(model.variable(2**70), 1)])
    assert (response.values, response.bound, response.finished) == (None, math.inf, False)


def test_requests_whose_sum_passes_64_bits_still_get_a_proved_optimum():
    """Each node holds one pod of 0.6 or two of 0.4, in amounts with no common divisor."""
    room = 2**56 - 1
    objects = [node(name, cpu=1000, memory=room) for name in "ab"]
    for number in range(140):
        objects += pods(f"w{number}", 2, 1, room * (6 if number % 2 else 4) // 10 + number)
    plan = podfit.place(podfit.load(*objects), fixes=False, deterministic=True).to_dict()
    assert faults(objects, plan["placements"]) == []
    assert (len(plan["placements"]), plan["status"]) == (4, "optimal")
