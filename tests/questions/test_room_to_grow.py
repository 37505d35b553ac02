"""`headroom` without `add`: how much all demand can grow, and until when."""

from datetime import date

import numpy as np
import pytest

import podfit
from tests import builders as b


def ask(*objects, **options):
    return podfit.headroom(podfit.load(*objects), deterministic=True, time_limit=1, **options)


def running(name, node, cpu, **fields):
    owner = b.replica_set(name, 1, cpu=cpu, **fields)
    return [owner, *b.owned_by(owner, [b.pod(f"{name}-a", cpu, node=node, labels={"app": name}, **fields)])]


SERVICES = [b.nodes("n", 3), [running(f"service{each}", f"n-{each % 3}", "500m") for each in range(15)]]


def test_single_replicas_grow_until_the_cpu_is_used_up():
    answer = ask(SERVICES, growth="8%/month", today="2026-01-01")
    assert (answer.growth, answer.value, answer.bound, answer.status) == (1.6, 1.6, 1.6, "optimal")
    assert (answer.proved_yes, answer.added_pods, answer.limited_by) == (True, 9, "cpu")
    # 1.08 to the power of 6.107 is 1.6, and so many months are 185.9 days.
    assert answer.runs_out == "2026-07-05"
    cluster = podfit.load(SERVICES)
    assert podfit.place(cluster.scale_demand(1.6), deterministic=True).fits
    assert podfit.place(cluster.scale_demand(1.601), deterministic=True, fixes=False).fits is False


def test_the_verdict_goes_by_the_scheduler_which_spreads_small_pods_over_the_room_of_large_ones():
    answer = ask(b.nodes("n", 4), b.deployment("small", 4, cpu=1), b.deployment("large", 2, cpu=4))
    assert (answer.conclusion, answer.growth, answer.failed_trials) == (False, 1, 1)
    assert answer.value == answer.bound > 1


def test_a_quota_ends_the_growth_whatever_the_order_of_its_workloads():
    quota = b.resource("v1", "ResourceQuota", "team", "default", spec={"hard": {"requests.cpu": 3}})
    answer = ask(b.node("n", cpu=64), quota, b.deployment("web", 10, cpu="100m"), b.deployment("api", 10, cpu="100m"))
    assert (answer.growth, answer.bound, answer.limited_by) == (1.5, 1.5, "ResourceQuota")


def test_a_workloads_own_rule_ends_the_growth_unless_it_is_fixed():
    apart = b.deployment("apart", 2, cpu="100m", affinity=b.anti_affinity("apart"))
    objects = (b.nodes("n", 3), apart, b.deployment("web", 2, cpu=1))
    answer = ask(objects)
    assert (answer.growth, answer.limited_by) == (1.5, "pod anti-affinity")
    assert answer.limits["subject"][0] == "default/apart"
    assert ask(objects, fixed="apart").growth == 5


def test_a_total_must_fit_even_where_rounding_has_not_yet_added_the_pod():
    answer = ask(b.node("n", cpu=5), b.deployment("web", 10, cpu="100m"), b.deployment("large", 1, cpu=3))
    assert answer.growth == 1.25


def test_gangs_grow_by_whole_copies():
    answer = ask(b.node("n", cpu=11), b.gang("train", 3, cpu=1))
    assert (answer.growth, answer.added_pods, answer.bound) == (3, 6, 3)


def test_a_pod_that_no_node_can_take_is_named_in_a_running_cluster_and_is_a_no_in_manifests():
    huge = b.deployment("huge", cpu=99)
    answer = ask(SERVICES, huge)
    assert answer.growth == 1.6
    assert "1 pending pod that no node can take" in answer.verdict
    assert ask(b.node("n"), huge, b.deployment("web", cpu=1)).conclusion is False


def test_a_search_with_no_time_is_not_a_no():
    cluster = podfit.load(b.nodes("n", 4), b.deployment("small", 4, cpu=1), b.deployment("large", 2, cpu=2))
    answer = podfit.headroom(cluster, growth="1%/day", time_limit=1e-9, deterministic=True)
    assert (answer.conclusion, answer.runs_out) == (None, None)


@pytest.mark.parametrize(
    "options",
    [
        {"growth": "8%"},
        {"growth": "8/month"},
        {"growth": "0%/year"},
        {"today": "1/2/2026"},
        {"growth": "1%/day", "add": b.pod("p")},
    ],
)
def test_an_unclear_rate_or_day_is_refused(options):
    with pytest.raises(podfit.InputError, match=next(iter(options))):
        ask(b.node("n"), b.deployment("web"), **options)


@pytest.mark.slow
def test_a_batch_takes_the_day_as_an_input():
    files = [b.node("n"), b.deployment("web", cpu=1)]
    scenario = {"question": "headroom", "files": files, "growth": "100%/week", "deterministic": True}
    runs = podfit.run(scenario | {"sweep": {"today": [None, date.today().isoformat(), "2030-01-01"]}}, jobs=1).runs
    assert runs["runs_out"][2] == "2030-01-15"
    assert runs["inputs_hash"][0] == runs["inputs_hash"][1] != runs["inputs_hash"][2]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_the_factors_agree_with_placing_the_scaled_demand(seed):
    random = np.random.default_rng(seed)
    nodes = [b.node(f"n{each}", cpu=int(random.choice([4, 8])), zone="ab"[each % 2]) for each in range(4)]
    workloads = []
    for name in ("web", "api", "db", "cache"):
        rules = [{}, {"affinity": b.anti_affinity(name)}, {"topologySpreadConstraints": [b.spread(name)]}]
        kind = b.stateful_set if name == "db" else b.deployment
        cpu = f"{random.choice([300, 700, 1500])}m"
        workloads.append(kind(name, int(random.integers(1, 4)), cpu=cpu, **rules[random.integers(3)]))
    cluster = podfit.load(nodes, workloads)
    answer = podfit.headroom(cluster, deterministic=True, time_limit=1)

    def placed(factor):
        return podfit.place(cluster.scale_demand(round(factor, 3)), deterministic=True, time_limit=0.3, fixes=False)

    assert 1 < answer.growth <= answer.value <= answer.bound
    assert placed(answer.growth).proved_yes
    assert placed(answer.value).fits
    assert not placed(answer.bound + 0.001).fits
