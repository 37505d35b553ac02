"""No bound cuts off a planted packing, on problems too large for the exact model.

`python -m tests.test_planted FIRST COUNT` runs more seeds.
"""

import functools
import random
import sys
from collections import Counter

import pytest

import podfit
from podfit.solver.prepared import Prepared
from podfit.solver.stages.placing import SMALL
from tests.oracle import World
from tests.oracle.planted import CATALOG, ZONES, plant, scattered

NODES = 56
FAMILIES = {
    "plain": ("plain",),
    "local": ("plain", "anti", "ports", "selectors"),
    "ordered": ("plain", "spread", "affinity", "anti", "priorities"),
    "gpus": ("plain", "gangs", "shares", "selectors", "priorities"),
    "racks": ("plain", "racks", "spread"),
}
SEARCH = {"time_limit": 0.6, "deterministic": True}
BRIEF_SEARCH = SEARCH | {"time_limit": 0.2}


@functools.cache
def planted(family, seed):
    found = plant(seed, NODES, FAMILIES[family])
    assert len(Prepared(podfit.load(*found.objects).snapshot).problem.wanted) * NODES > SMALL
    return found


def place(family, seed):
    """Odd seeds add pods, so that the bounds have something to rule out. Returns how far above the packing they are."""
    found = planted(family, seed)
    extra = random.Random(seed).sample(found.pods, len(found.pods) // 10 if seed % 2 else 0)
    extra = [{**each, "metadata": {**each["metadata"], "name": f"extra-{at}"}} for at, each in enumerate(extra)]
    answer = podfit.place(podfit.load(*found.objects, *extra), fixes=False, **SEARCH).to_dict()
    assert extra or answer["fits"] is not False
    known = Counter(each.priority for each in World(found.objects).pending.values())
    for tier in answer["tiers"]:
        assert tier["bound"] >= known[tier["priority"]]
        if tier["value"] > known[tier["priority"]]:
            break  # The bounds further down are only for plans that do as well here.
    return sum(tier["bound"] for tier in answer["tiers"]) / len(found.pods)


def size(family, seed):
    found = planted(family, seed)
    cluster = podfit.load(*found.pod_groups, *found.pods)
    answer = podfit.size(cluster, CATALOG, zones=ZONES, kube=False, **SEARCH).to_dict()
    assert answer["fits"] is not False
    assert answer["bound"] <= found.cost + 1e-9
    return answer["bound"] / found.cost


def headroom(family, seed):
    """The replicas of one workload are taken out, and asked for as copies."""
    found = planted(family, seed)
    replicas = [each for each in found.pods if each["metadata"]["name"].startswith("w0-")]
    cluster = podfit.load(*(each for each in found.objects if each not in replicas))
    answer = podfit.headroom(cluster, replicas[:1], **BRIEF_SEARCH)
    assert answer.bound >= len(replicas)
    return answer.bound / len(replicas)


def consolidate(family, seed):
    answer = podfit.consolidate(podfit.load(*scattered(planted(family, seed), 6)), policy="optimal", **BRIEF_SEARCH)
    assert answer.bound >= 6
    return answer.bound / 6


CASES = [
    *((place, family) for family in FAMILIES),
    *((size, family) for family in FAMILIES if family != "racks"),
    *((check, family) for check in (headroom, consolidate) for family in ("plain", "local")),
]


@pytest.mark.parametrize(("check", "family"), [each for each in CASES if each[0] is place or each[1] != "local"])
@pytest.mark.slow
def test_no_bound_cuts_off_the_packing(check, family):
    check(family, list(FAMILIES).index(family))


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for check, family in CASES:
        ratios = [round(check(family, seed), 3) for seed in range(first, first + count)]
        print(f"{check.__name__} {family}: each bound over the packing's value: {ratios}", flush=True)
