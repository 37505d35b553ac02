"""`place` and `drain` against brute force. `python -m tests.devices.test_brute_force FIRST COUNT` runs more."""

import sys
from collections import Counter
from itertools import permutations

import pytest

import podfit
from tests.devices.clusters import cluster, running_cluster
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


def without_node(objects, node):
    """The node is gone, its pods are pending, and their claims are deleted."""
    displaced = {obj["metadata"]["name"] for obj in objects if obj["kind"] == "Pod" and obj["spec"]["nodeName"] == node}
    for obj in objects:
        name = obj["metadata"]["name"]
        if obj["kind"] == "Pod" and name in displaced:
            yield {**obj, "spec": {key: value for key, value in obj["spec"].items() if key != "nodeName"}}
        elif name != node and name.removesuffix("-c0") not in displaced:
            yield obj


def check_drain(seed):
    objects = running_cluster(seed)
    plain = PlainCluster(list(without_node(objects, "t-n0")))
    if not plain.pending:
        return
    answer = podfit.drain(podfit.load(*objects), node="t-n0", deterministic=True, time_limit=0.3)
    (case,) = answer.to_dict()["cases"]
    assert answer.caveats.is_empty()
    if case["room"] is False:
        assert plain.most_pods() < len(plain.pending)
    if answer.conclusion:
        for order in permutations(plain.pending):
            placed = [plain.start]
            for pod in order:
                options = (
                    (each, node, next(plain.choices(each, pod, node), None)) for each in placed for node in plain.nodes
                )
                placed = {plain.after(each, pod, node, chosen) for each, node, chosen in options if chosen is not None}
            assert placed, order


@pytest.mark.parametrize("seed", range(24))
def test_a_drain_that_is_survived_is_so_in_any_order_and_one_without_room_has_none(seed):
    check_drain(seed)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    totals = Counter()
    for seed in range(first, first + count):
        try:
            is_best, is_proved = check(seed)
            check_drain(seed)
        except AssertionError:
            print(f"seed {seed} fails")
            totals.update(failures=1)
            continue
        totals.update(clusters=1, best=int(is_best), proved=int(is_proved))
    print(dict(totals))
    sys.exit(bool(totals["failures"]))
