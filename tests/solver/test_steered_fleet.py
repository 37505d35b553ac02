"""The search for pools and patches."""

import pytest

import podfit
from podfit.encoding.spec import HOSTNAME, ZONE
from podfit.scenarios.buying.offers import offerings_for
from podfit.solver.budget import Budget
from podfit.solver.sizing.fleet_trials import FleetTrials
from podfit.solver.sizing.kube_fleet import find_kube_fleet
from podfit.solver.sizing.terms import FleetTerms
from podfit.solver.steering.rules import POOL_LABEL, SLOTS_LABEL, steered
from podfit.solver.steering.steered_fleet import find_steered_fleet
from tests import builders as build

TEN = {"name": "ten", "cpu": 10, "memory": "64Gi", "price": 1}
MIX = [build.deployment("large", 6, cpu=6), build.deployment("small", 12, cpu=2)]
"""They fill 6 nodes exactly, with one large pod and two small ones on each."""


def steer(objects, catalog=(TEN,), zones=None, seconds=0.15, **terms):
    """The fleet, which must also hold in fresh trials."""
    offers = offerings_for(podfit.load(build.as_list(objects)), list(catalog), zones=zones)
    terms = FleetTerms(**terms)
    fleet = find_steered_fleet(offers.snapshot, offers.offerings, terms, None, Budget(seconds, deterministic=True))
    if fleet:
        trials = FleetTrials(steered(offers.snapshot, fleet.steering), fleet.offerings, terms, seed=99)
        assert fleet.is_shown_to_hold
        assert trials.judge(fleet.counts, 40, Budget(9, deterministic=True)).holds
    return fleet


def patch(fleet, name, kind="Deployment"):
    return fleet.steering.get((kind, f"default/{name}"))


def test_caps_make_a_perfect_packing_hold():
    fleet = steer(MIX)
    assert fleet.cost == 6
    assert fleet.evidence.proved
    assert patch(fleet, "small").spread[0].max_skew == 2


def test_a_cap_keeps_the_default_spreading_of_any_revision():
    _, *defaults = patch(steer(MIX, zones="a,b"), "small").spread
    assert [(each.topology_key, each.max_skew, each.hard) for each in defaults] == [
        (HOSTNAME, 3, False),
        (ZONE, 5, False),
    ]
    assert {requirement.key for each in defaults for requirement in each.selector} == {"app"}


def test_a_selector_alone_is_used_where_it_is_enough():
    fleet = steer([build.deployment("large", 4, cpu=10), build.deployment("small", 10, cpu=2)])
    assert fleet.cost == 6
    assert not any(each.spread or each.labels or each.tolerations for each in fleet.steering.values())


def test_a_fleet_that_needs_no_patch_is_kept_at_the_same_cost():
    offers = offerings_for(podfit.load(build.as_list([build.deployment("web", 7, cpu=3)])), [TEN])
    asked = (offers.snapshot, offers.offerings, FleetTerms())
    kube = find_kube_fleet(*asked, Budget(0.1, deterministic=True))
    assert find_steered_fleet(*asked, kube, Budget(0.05, deterministic=True)) is kube


def test_namespaces_do_not_share_slots():
    smalls = [build.deployment("small", 6, namespace, cpu=2) for namespace in ("one", "two")]
    fleet = steer([MIX[0], *smalls])
    assert fleet.cost == 6
    assert [fleet.steering["Deployment", f"{each}/small"].spread[0].max_skew for each in ("one", "two")] == [1, 1]


@pytest.mark.parametrize(
    "rule",
    [
        {"spread": build.spread("small")},
        {"spread": build.spread("small", HOSTNAME)},
        {"affinity": build.anti_affinity("small")},
    ],
)
def test_a_workloads_own_rule_is_provided_for(rule):
    fleet = steer([MIX[0], build.deployment("small", 6, cpu=4, **rule)], zones="a,b,c")
    assert fleet.counts.tolist() == [2, 2, 2]
    assert fleet.evidence.proved
    hard_keys = [each.topology_key for each in patch(fleet, "small").spread if each.hard]
    assert hard_keys == ([HOSTNAME] if rule.get("spread") == build.spread("small") else [])


def test_a_pool_spans_the_zones_that_a_workload_would_rather_spread_over():
    fleet = steer([build.deployment("web", 3, cpu=1, spread=build.spread("web", hard=False))], zones="a,b,c")
    assert fleet.counts.tolist() == [1, 1, 1]


def test_limits_and_the_most_pools_hold():
    catalog = [{**TEN, "max_count": 4}, {**TEN, "name": "dear", "price": 2}]
    objects = [MIX[0], build.deployment("whole", 4, cpu=10)]
    assert steer(objects, catalog, seconds=0.08).cost == 6 * 2 + 4 * 1
    assert steer(objects, catalog, seconds=0.08, most_pools=1).cost == 10 * 2


def test_the_ceiling_holds():
    assert steer(MIX, [{**TEN, "cpu": 20}], ceiling=0.5).cost == 6


@pytest.mark.parametrize(("survive", "nodes"), [(HOSTNAME, 7), (ZONE, 9)])
def test_the_slots_that_are_left_after_a_loss_hold_every_pod(survive, nodes):
    assert steer(MIX, zones="a,b,c", survive=survive, seconds=0.3).cost == nodes


def test_a_taint_keeps_a_workload_that_cannot_be_patched_off_the_pools():
    patchable = {("Deployment", "default/large"), ("Deployment", "default/small"), ("DaemonSet", "default/logs")}
    objects = [*MIX, build.deployment("fixed", 2, cpu=5), build.daemon_set("logs")]
    fleet = steer(objects, patchable=patchable, seconds=0.5)
    assert fleet.cost == 7
    assert set(fleet.steering) == patchable
    assert patch(fleet, "logs", "DaemonSet").tolerations
    assert sum(fleet.counts[[not each.node.taints for each in fleet.offerings]]) == 1


def test_a_daemon_set_that_cannot_be_patched_still_runs_on_every_pool():
    patchable = {("Deployment", "default/large"), ("Deployment", "default/small")}
    objects = [*MIX, build.deployment("fixed", 2, cpu=5), build.daemon_set("logs")]
    fleet = steer(objects, patchable=patchable, seconds=0.5)
    assert {taint.effect for each in fleet.offerings for taint in each.node.taints} == {"PreferNoSchedule"}


def test_pending_pods_still_use_the_clusters_own_nodes_and_names_are_new():
    own = build.node("own", 10, "64Gi", labels={POOL_LABEL: "ten"})
    tiny = build.deployment("tiny", 10, labels={"app": "tiny", SLOTS_LABEL: "x"}, cpu=1)
    fleet = steer([own, tiny, *MIX], seconds=0.6)
    assert fleet.cost == 6
    assert patch(fleet, "tiny") is None
    assert "ten" not in {each.node.labels[POOL_LABEL] for each in fleet.offerings}
    assert SLOTS_LABEL not in dict(patch(fleet, "small").labels)


def test_workloads_that_a_rule_ties_together_are_left_as_they_are():
    tied = [build.deployment("db", 1, cpu=4), build.deployment("api", 1, cpu=4, affinity=build.anti_affinity("db"))]
    fleet = steer([*MIX, *tied], seconds=0.5)
    assert patch(fleet, "db") is None
    assert patch(fleet, "api") is None
    assert fleet.cost <= 8
