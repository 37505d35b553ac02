"""The ways of `size` for large clusters, forced on small ones and compared with brute force over every fleet.

`python -m tests.questions.test_size_large_brute_force FIRST COUNT [MARKET...]` runs more seeds.
"""

import sys
import traceback
from collections import Counter

import pytest

import podfit
from tests.questions.small_markets import MARKETS, is_pending
from tests.questions.test_size_large import failure_rate


def treat_as_large(patch):
    """The packed fleet and its bound are then those of the search in bulk, and the kube fleet is that of the model."""
    patch.setattr("podfit.solver.sizing.pace.Pace.is_large", lambda pace, budget: pace.is_running)
    patch.setattr("podfit.solver.stages.sizing.SMALL", -1)
    patch.setattr("podfit.solver.stages.sizing._is_within", lambda *_: True)
    patch.setattr("podfit.solver.sizing.fleet_search._LARGE", -1)
    patch.setattr("podfit.solver.sizing.kube_search.MOST_TRIALS", 100)


def price(fleet):
    return sum(row["price"] for _, row, _ in fleet)


def check(name, seed):
    """Returns, for each policy, how the answer compares with the best."""
    market = MARKETS[name](seed)
    outcomes = [(market.best_on(fleet), price(fleet)) for fleet in market.fleets()]
    best = max(value for value, _ in outcomes)
    can_place_all = sum(best) == sum(map(is_pending, market.objects))
    rows = {row["name"]: row for row in market.catalog}
    cluster = podfit.load(*market.objects, *market.daemon_sets)
    found = []
    for policy in ("optimal", "kube"):
        options = {"policy": policy, "kube": policy == "kube", "zones": market.zones, "time_limit": 0.3}
        options["assume"] = "other-scheduler"
        sized = podfit.size(cluster, market.catalog, deterministic=True, seed=seed, **options)
        answer = sized.to_dict()
        fleet = [(each["name"], rows[each["type"]], each["zone"]) for each in answer["nodes"]]
        placements = [each for each in answer["placements"] if "/agent" not in each["pod"]]
        value = market.value(placements)
        assert market.faults(fleet, placements) == []
        assert sized.cost == price(fleet)
        assert all(count <= rows[kind]["max_count"] for kind, count in Counter(sized.nodes["type"]).items())
        if sized.conclusion is not None:
            assert sized.conclusion is can_place_all
        if sized.bound is not None:
            # A layout of kube-scheduler's may have fewer pods than the packed fleet, which the bound is for.
            least = value if policy == "optimal" else best
            assert sized.bound <= min(cost for other, cost in outcomes if other >= least)
        if sized.status == "optimal" or "no fleet from this catalog does better" in sized.verdict:
            assert value == best
        if sized.conclusion and policy == "kube":
            assert failure_rate(sized.apply(bind=False)) <= 0.05
        found.append((policy, sized.conclusion, can_place_all))
    return found


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))])
@pytest.mark.parametrize("name", MARKETS)
def test_the_plan_passes_the_plain_checker_and_no_fleet_beats_the_bound(name, seed, monkeypatch):
    treat_as_large(monkeypatch)
    check(name, seed)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    treat_as_large(pytest.MonkeyPatch())
    failures = 0
    for name in sys.argv[3:] or MARKETS:
        totals = Counter()
        for seed in range(first, first + count):
            try:
                totals.update(check(name, seed))
            except Exception:
                print(f"{name} {seed} fails: {traceback.format_exc(-3)}")
                failures += 1
        print(name, "(policy, conclusion, some fleet has a plan):", dict(sorted(totals.items(), key=str)), flush=True)
    sys.exit(bool(failures))
