"""`place` against a plain allocator. `python -m tests.devices.test_brute_force FIRST COUNT` runs more seeds."""

import sys
from collections import Counter

import pytest

import podfit
from tests.devices.clusters import cluster
from tests.devices.oracle import PlainCluster


def check(seed):
    """Returns whether the plan is the best for any choice of devices, and whether that was proved."""
    objects = cluster(seed, shared_devices=1 + seed // 6 % 2)
    plain = PlainCluster(objects)
    most = plain.most_pods()
    loaded = podfit.load(*objects)
    for policy in ("kube", "optimal"):
        plan = podfit.place(loaded, policy=policy, fixes=False, deterministic=True, time_limit=0.3).to_dict()
        assert plan["caveats"] == []
        assert plain.refused(plan["placements"]) is None
        assert plan["bound"] >= most
    assert plan["fits"] is not False or most < len(plain.pending)
    return plan["value"] == most, plan["status"] == "optimal"


@pytest.mark.parametrize("seed", range(24))
def test_plans_come_true_and_bounds_hold_for_any_choice_of_devices(seed):
    check(seed)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    totals = Counter()
    for seed in range(first, first + count):
        try:
            is_best, is_proved = check(seed)
        except AssertionError:
            print(f"seed {seed} fails")
            totals.update(failures=1)
            continue
        totals.update(clusters=1, best=int(is_best), proved=int(is_proved))
    print(dict(totals))
    sys.exit(bool(totals["failures"]))
