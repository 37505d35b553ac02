"""`place` against brute force on seeded small clusters. `python -m tests.test_brute_force FIRST COUNT` runs more."""

import sys

import pytest

import podfit
from tests.builders import GPU
from tests.oracle import BruteForce, faults, instances, values

SEEDS = {"plain": 60, "gangs": 60, "shares": 20, "rules": 60, "tangles": 60, "volumes": 40, "storage": 15}
ROUNDING = 1e-9


def question(world, seed):
    """The options of `place`, which vary with the seed."""
    wants_gpus = any(pod.worth(GPU) for pod in world.pending.values())
    maximize = ["pods", GPU if wants_gpus else "memory", "pods", GPU if wants_gpus and seed % 8 == 3 else "cpu"][
        seed % 4
    ]
    return {"maximize": maximize, "prefer": "pack" if seed % 3 == 2 else "score", "seed": seed, "fixes": False}


def checked_values(objects, plan, search, maximize):
    """What a plan admits by tier, once all that it claims has been checked."""
    assert faults(objects, plan["placements"]) == []
    named = [row["pod"] for row in plan["placements"] + plan["unplaced"]]
    assert sorted(named) == sorted(search.world.pending)
    reached, floors = values(objects, plan["placements"], maximize), {}
    assert [tier["priority"] for tier in plan["tiers"]] == list(reached)
    for tier in plan["tiers"]:
        priority = tier["priority"]
        assert tier["value"] == pytest.approx(reached[priority], rel=0, abs=ROUNDING)
        assert tier["bound"] >= search.best(priority, floors, maximize) - ROUNDING
        floors[priority] = reached[priority]
    if plan["status"] == "optimal":
        assert reached == search.optimum(maximize)
    assert (plan["fits"] is True) == (not plan["unplaced"])
    return reached


def check(family, seed):
    """Returns whether the optimizer reached the optimum, and whether it proved that."""
    objects = instances.FAMILIES[family](seed)
    cluster, search = podfit.load(*objects), BruteForce(objects)
    options = question(search.world, seed)
    maximize = options["maximize"]
    kube, optimal = (podfit.place(cluster, policy=policy, **options).to_dict() for policy in ("kube", "optimal"))
    baseline, reached = (checked_values(objects, plan, search, maximize) for plan in (kube, optimal))
    assert list(reached.values()) >= list(baseline.values())
    assert optimal["kube_scheduler"]["placed"] == len(kube["placements"])
    if optimal["fits"] is False:
        assert not search.places_all
    return reached == search.optimum(maximize), optimal["status"] == "optimal"


@pytest.mark.parametrize(("family", "seed"), [(name, seed) for name, count in SEEDS.items() for seed in range(count)])
def test_plans_are_valid_and_claims_are_true(family, seed):
    check(family, seed)


def main(first, count):
    for family in instances.FAMILIES:
        reached = proved = 0
        for seed in range(first, first + count):
            print(f"{family} {seed}", end="\r", flush=True)
            is_reached, is_proved = check(family, seed)
            reached, proved = reached + is_reached, proved + is_proved
        print(f"{family}: all claims true on {count} seeds; the optimum reached on {reached}, proved on {proved}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
