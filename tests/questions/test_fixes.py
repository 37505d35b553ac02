import copy
import dataclasses

import pytest

import podfit
from podfit.diagnosis.advice import advise
from podfit.diagnosis.fixes import FixSearch
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.placement import place_batch
from podfit.solver.prepared import Prepared
from tests import builders as build
from tests.builders import HOST, ZONE
from tests.oracle import BruteForce, faults, instances


def place(*objects, **options):
    return podfit.place(podfit.load(*objects), deterministic=True, **options)


def changes(plan):
    return plan.fixes["change"].to_list()


def test_a_gang_that_fits_only_by_totals_needs_two_more_nodes():
    plan = place(*build.nodes("n", 10, cpu=6), *build.gang("job", 12, cpu=4))
    assert (plan.placed, plan.bottleneck) == (0, "cpu")
    assert ("add_nodes", "add 2 more nodes like n-0", 2, True, ["n-0", "n-0"]) in plan.fixes.rows()
    assert "lower the cpu request of default/job from 4 to 3" in changes(plan)
    assert "add 2 more nodes like n-0" in plan.describe()
    assert plan.to_dict()["bottleneck"] == "cpu"


def test_anti_affinity_is_the_bottleneck_and_not_resources():
    plan = place(*build.nodes("n", 2, cpu=64), build.deployment("web", 3, cpu=1, affinity=build.anti_affinity("web")))
    assert plan.bottleneck == "pod anti-affinity"
    assert changes(plan) == ["add 1 more node like n-0", "make the pod anti-affinity of default/web preferred"]


def test_pod_slots_are_named_for_a_gang():
    objects = [build.node("n", cpu=64, pods=4), *build.pods("old", 2, node="n"), *build.gang("job", 3, cpu="100m")]
    assert place(*objects).bottleneck == "pods"


def test_a_taint():
    plan = place(build.node("n", taints=[build.taint("pool", "gpu")]), build.deployment("web", 2, cpu=1))
    assert (plan.bottleneck, changes(plan)) == ("taint", ["tolerate the taint pool=gpu:NoSchedule in default/web"])


def test_no_more_is_uncordoned_than_needed():
    plan = place(build.node("a", cpu=1, unschedulable=True), build.node("b", unschedulable=True), build.pod("p", cpu=2))
    assert (plan.bottleneck, changes(plan)) == ("cordon", ["uncordon b"])


def test_only_the_label_that_no_node_has_is_dropped():
    web = build.deployment("web", nodeSelector={"disk": "ssd", ZONE: "x"})
    assert changes(place(build.node("n", zone="x"), web)) == ["drop disk=ssd from the node selector of default/web"]


def test_a_pod_larger_than_any_node_is_not_helped_by_more():
    plan = place(*build.nodes("n", 2, cpu=50), build.deployment("big", cpu=70))
    assert changes(plan) == ["lower the cpu request of default/big from 70 to 50"]


def test_new_nodes_run_the_daemon_sets():
    plan = place(build.node("n"), build.daemon_set("agent", cpu=1), build.deployment("web", 5, cpu=2))
    assert "add 4 more nodes like n" in changes(plan)


def test_spread_needs_nodes_in_each_zone():
    nodes = [build.node(zone, zone=zone) for zone in "xy"]
    plan = place(*nodes, build.deployment("web", 6, cpu=4, spread=build.spread("web")))
    assert changes(plan) == ["add 4 more nodes (2 like x, 2 like y)"]


def test_several_causes_are_fixed_together():
    plan = place(build.node("n", taints=[build.taint("pool")]), build.deployment("web", 3, cpu=4))
    assert changes(plan) == ["tolerate the taint pool:NoSchedule in default/web; and add 2 more nodes like n"]
    assert plan.fixes["least"].to_list() == [False]


def test_under_the_kube_policy_the_fix_is_for_that_policy():
    objects = [*build.nodes("n", 2), *build.pods("small", 2, cpu=2), *build.pods("large", 1, cpu=4)]
    assert changes(place(*objects)) == []
    assert "add 1 more node like n-0" in changes(place(*objects, policy="kube"))


def test_pods_that_room_cannot_help_are_set_aside():
    plan = place(build.node("n"), *build.pods("web", 2, cpu=4), build.pod("p", schedulingGates=[{"name": "wait"}]))
    assert "add 1 more node like n" in changes(plan)
    assert "leaves aside 1 pod" in plan.describe()


def test_it_can_be_switched_off():
    plan = place(build.node("n"), *build.pods("web", 2, cpu=4), fixes=False)
    assert (plan.bottleneck, changes(plan)) == ("cpu", [])


def advice_without_a_proof(*objects):
    """For a plan that leaves pods out, from a search that ended before it could say whether any plan places them."""
    prepared = Prepared(podfit.load(*objects).snapshot)
    outcome = place_batch(prepared.problem, Budget(1, deterministic=True))
    cut_short = dataclasses.replace(outcome, plan=outcome.kube.plan, impossible=False)
    return advise(prepared, cut_short, "optimal", Budget(1, deterministic=True), 0, fixes=True)


def test_no_fix_is_least_or_called_needed_unless_the_pods_are_proved_not_to_fit():
    advice = advice_without_a_proof(*build.nodes("n", 2), *build.pods("small", 2, cpu=2), build.pod("large", cpu=4))
    assert advice.fixes
    assert not any(fix.least for fix in advice.fixes)
    assert "It is not proved that any change is needed." in " ".join(advice.sentences())


def test_a_gated_pod_is_no_proof_that_the_others_need_a_fix():
    objects = [*build.nodes("n", 2), *build.pods("small", 2, cpu=2), build.pod("large", cpu=4)]
    prepared = Prepared(podfit.load(objects, build.pod("p", schedulingGates=[{"name": "wait"}])).snapshot)
    outcome = place_batch(prepared.problem, Budget(1, deterministic=True))
    assert outcome.impossible
    poor = dataclasses.replace(outcome, plan=outcome.kube.plan)
    assert not advise(prepared, poor, "optimal", Budget(1, deterministic=True), 0, fixes=True).fixes


def test_no_fix_is_least_if_the_cluster_may_be_larger_than_its_input():
    plan = podfit.place(podfit.load(build.pods("web", 2, cpu=4), nodes={"name": "n", "cpu": 4, "Anzahl": 50}))
    assert set(plan.fixes["least"]) == {False}
    assert "It is not proved that any change is needed." in plan.describe()


def test_a_round_request_is_least_only_if_nothing_higher_would_do():
    for cpu, least in (("50", True), ("50500m", False)):
        fixes = place(build.node("n", cpu=cpu), build.deployment("big", cpu=70)).fixes
        assert fixes.select("change", "least").rows() == [("lower the cpu request of default/big from 70 to 50", least)]


def test_lifting_two_taints_is_not_least_where_one_might_do():
    one, both = [build.taint("a")], [build.taint("a"), build.taint("b")]
    fixes = place(build.node("x", taints=one), build.node("y", taints=both), build.deployment("web", cpu=1)).fixes
    assert dict(fixes.select("change", "least").rows()) == {
        "tolerate the taint a:NoSchedule in default/web": True,
        "tolerate the taint a:NoSchedule, b:NoSchedule in default/web": False,
    }


def with_more_like(objects, name, count):
    (model,) = (each for each in objects if each["kind"] == "Node" and each["metadata"]["name"] == name)
    added = [copy.deepcopy(model) for _ in range(count)]
    for index, node in enumerate(added):
        node["metadata"]["name"] = node["metadata"]["labels"][HOST] = f"new-{index}"
    return objects + added


@pytest.mark.parametrize("family", ["plain", "gangs", "shares", "rules"])
def test_added_nodes_are_enough_and_no_fewer_are(family):
    checked = 0
    for seed in range(16):
        objects = instances.FAMILIES[family](seed)
        plan = place(*objects)
        for _, _, size, least, models in plan.fixes.filter(kind="add_nodes").rows():
            if len(set(models)) > 1 or "leaves aside" in plan.describe():
                continue
            enough = with_more_like(objects, models[0], size)
            after = place(*enough, fixes=False).to_dict()
            assert (after["fits"], faults(enough, after["placements"])) == (True, [])
            if least and sum(each["kind"] == "Node" for each in enough) <= 5:
                assert not any(BruteForce(enough[:-fewer]).places_all for fewer in range(1, size + 1))
            checked += 1
    assert checked


@pytest.mark.parametrize(("apps", "tries"), [(["web"], 1), (["web", "db"], 0)])
def test_with_time_for_few_tries_only_a_change_that_helps_every_pod_is_tried(apps, tries):
    pods = [build.deployment(app, 2, cpu=1, nodeSelector={app: "yes"}) for app in apps]
    prepared = Prepared(podfit.load(build.node("n"), *pods).snapshot)
    search = FixSearch(prepared, Bindings(), "optimal", Budget(10, deterministic=True), seed=0)
    search._has_few_tries = True
    assert [fix.change.kind for fix in search.run(needed=True)] == ["relax_selector"] * tries
    assert search.cut_short == (not tries)
