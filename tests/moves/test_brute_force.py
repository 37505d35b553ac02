"""Seeded small clusters against brute force. `python -m tests.moves.test_brute_force FIRST COUNT` runs more."""

import random
import sys

import pytest

import podfit
from tests import builders as build
from tests.moves import oracle
from tests.oracle import World, faults, values

FAMILIES = {"plain": 8, "gangs": 10, "rules": 17, "volumes": 5}
CASES = [(family, seed) for family, count in FAMILIES.items() for seed in range(count)]
SEARCH = {"time_limit": 3, "deterministic": True}


def consolidating(family, seed):
    """Each check returns whether the optimum was reached, and whether it was proved."""
    objects, rng, catalog, buyable = oracle.running_cluster(family, seed, 0), random.Random(seed), None, []
    nodes = [obj for obj in objects if obj["kind"] == "Node"]
    prices = {node["metadata"]["name"]: rng.choice([2, 3, 5]) if seed % 2 else 1 for node in nodes}
    for node in nodes if seed % 2 else ():
        node["metadata"]["annotations"] = {oracle.PRICE: str(prices[node["metadata"]["name"]])}
    if seed % 4 == 1 and len(nodes) < 4:
        cpu, price = rng.choice([(2, 1), (4, 2), (8, 4)])
        catalog = [
            {"name": "x", "cpu": cpu, "memory": "8Gi", "price": price, "max_count": 2, "labels": f"{build.ZONE}=x"}
        ]
        buyable = [build.node(f"new-x-{number}", cpu, zone="x") for number in (1, 2)]
        prices |= {node["metadata"]["name"]: price for node in buyable}
    answer = podfit.consolidate(podfit.load(*objects, zones="x"), catalog, policy="optimal", **SEARCH).to_dict()
    added = [row["name"] for row in answer["added"]]
    assert oracle.move_faults(objects + [node for node in buyable if node["metadata"]["name"] in added], answer) == []
    assert answer["saving"] == sum(map(prices.get, answer["removable"])) - sum(map(prices.get, added))
    best = oracle.best_consolidation(objects + buyable, prices, [node["metadata"]["name"] for node in buyable])
    assert answer["bound"] >= best[0]
    assert answer["saving"] < best[0] or answer["moves_bound"] <= -best[1]
    return (answer["saving"], -len(answer["moves"])) == best, answer["status"] == "optimal"


def judged(objects, answer, reached, best):
    tiers = len(World(objects).priorities)
    everything = sum(best[:tiers]) == len(World(objects).pending)
    assert answer["fits"] in (everything, None)
    assert (answer["fits"] is True) == (not answer["unplaced"])
    assert reached[:tiers] != best[:tiers] or answer["bound"] <= -best[tiers]
    return reached == best, answer["status"] == "optimal"


def moving(family, seed):
    objects = oracle.running_cluster(family, seed, 1 + seed % 2)
    answer = podfit.make_room(podfit.load(*objects), policy="optimal", **SEARCH).to_dict()
    assert oracle.move_faults(objects, answer) == []
    reached = (*values(objects, answer["placements"]).values(), -len(answer["moves"]))
    return judged(objects, answer, reached, oracle.best_by_moving(objects))


def evicting(family, seed):
    objects = oracle.running_cluster(family, seed, 1 + seed % 3)
    answer = podfit.make_room(podfit.load(*objects), by="evicting", policy="optimal", **SEARCH).to_dict()
    evicted = [row["pod"] for row in answer["evictions"]]
    assert oracle.eviction_faults(objects, evicted) == []
    assert faults(oracle.without(evicted, objects), answer["placements"]) == []
    reached = (*values(objects, answer["placements"]).values(), *oracle.eviction_cost(objects, evicted))
    return judged(objects, answer, reached, oracle.best_by_evicting(objects))


CHECKS = (consolidating, moving, evicting)


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize(("family", "seed"), CASES)
def test_small_clusters_reach_the_optimum(check, family, seed):
    reached, _ = check(family, seed)
    assert reached


@pytest.mark.parametrize("family", ["shares", "rules"])
@pytest.mark.parametrize("seed", range(6))
def test_plans_with_pending_pods_or_shared_gpus_are_valid(family, seed):
    """The oracle may rearrange the shares of running pods, so its optimum is not one that moves must reach."""
    objects = oracle.running_cluster(family, seed, 2)
    cluster = podfit.load(*objects)
    assert oracle.move_faults(objects, podfit.consolidate(cluster, **SEARCH).to_dict()) == []
    assert oracle.move_faults(objects, podfit.make_room(cluster, policy="optimal", **SEARCH).to_dict()) == []


def main(first, count):
    for check in CHECKS:
        for family in FAMILIES:
            results = {}
            for seed in range(first, first + count):
                print(f"{check.__name__} {family} {seed}", end="\r", file=sys.stderr, flush=True)
                reached, proved = results[seed] = check(family, seed)
                assert reached or not proved
            missed, unproved = ([seed for seed, result in results.items() if not result[at]] for at in (0, 1))
            print(f"{check.__name__} {family}: all claims true; optimum missed on {missed}, unproved on {unproved}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
