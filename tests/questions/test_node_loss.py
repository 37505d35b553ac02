"""What the cluster around the scheduler does in a drain, an outage and a deletion."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest

import podfit
from podfit.solver.budget import Budget
from podfit.solver.losses.displacement import LossTerms, RunningCluster
from podfit.solver.losses.trials import Rehearsal
from podfit.solver.sequential.randomised import nodes_scored
from podfit.solver.sequential.uncontended import has_ample_room
from tests import builders as build
from tests.builders import HOST, ZONE, unready

ZONES = [build.node(zone, zone=zone) for zone in "xyz"]
UNREACHABLE = "node.kubernetes.io/unreachable"


def workload(name, hosts, kind="ReplicaSet", **fields):
    """A pod on each of the hosts, known only by its owner reference."""
    owner = build.resource("batch/v1" if kind == "Job" else "apps/v1", kind, name)
    pods = [build.pod(f"{name}-{at}", labels={"app": name}, node=host, **fields) for at, host in enumerate(hosts)]
    return build.owned_by(owner, pods)


def drain(objects, *nodes, **options):
    return podfit.drain(podfit.load(*objects), nodes, deterministic=True, **options)


def causes(answer):
    return set(answer.failures["cause"])


@pytest.mark.parametrize(("way", "survives"), [("drain", False), ("outage", False), ("deleted", True)])
def test_a_node_is_a_spread_domain_until_it_is_deleted(way, survives):
    assert drain([ZONES, workload("web", "xyz", spread=build.spread("web"))], "x", as_=way).survives is survives
    honouring = build.spread("web", nodeTaintsPolicy="Honor")
    assert drain([ZONES, workload("web", "xyz", spread=honouring)], "x", as_=way).survives is True


def test_a_node_is_drained_and_a_zone_has_an_outage_by_default():
    cluster = [ZONES, workload("web", "xyz")]
    assert drain(cluster, "x").way == "drain"
    assert drain(cluster, each=ZONE).way == "outage"


def test_each_cure_of_a_spread_is_checked():
    answer = drain([ZONES, workload("web", "xyz", spread=build.spread("web"))], "x", as_="outage")
    assert answer.cures.select("kind", "survives").rows() == [("relax_rule", True)] * 2 + [("delete_nodes", True)]
    assert "set nodeTaintsPolicy: Honor" in answer.cures["text"][0]


def test_spreads_over_hosts_and_zones_are_cured_together():
    spreads = [build.spread("web", HOST), build.spread("web", ZONE)]
    cures = drain([ZONES, workload("web", "xyz", spread=spreads)], "x", as_="outage").cures
    assert cures.select("kind", "survives").rows() == [("relax_rule", True), ("delete_nodes", True)]
    assert cures["text"][0] == f"set nodeTaintsPolicy: Honor in the spreads over {HOST} and {ZONE} of default/web"


@pytest.mark.parametrize(("cpu", "needs_nodes"), [(1, False), (3, True)])
def test_more_nodes_are_advised_only_for_pods_that_no_disk_ties_to_the_lost_zone(cpu, needs_nodes):
    disk = build.bound_claim("data", within={ZONE: ["x"]})
    cluster = [ZONES, disk, workload("db", "x", "StatefulSet", claims=["data"]), workload("web", "xyz", cpu=cpu)]
    text = " ".join(str(drain(cluster, each=ZONE)).split())
    assert "No other node reaches the disks of default/db." in text
    assert ("size --survive zone" in text) is needs_nodes


def test_no_cure_is_named_that_does_not_help():
    full = [ZONES, workload("web", "xyz", cpu=3, spread=build.spread("web"))]
    assert drain(full, "x", as_="outage").cures.is_empty()


def test_deleting_the_dead_nodes_is_no_cure_for_min_domains():
    web = workload("web", "xyz", spread=build.spread("web", minDomains=3))
    answer = drain([ZONES, web], "x", as_="outage")
    assert "delete_nodes" not in answer.cures["kind"]
    assert "drop minDomains" in answer.cures["text"][0]


@pytest.mark.parametrize(("way", "survives"), [("drain", True), ("outage", False), ("deleted", True)])
def test_anti_affinity_sees_a_pod_that_is_stuck_terminating_on_a_dead_node(way, survives):
    nodes = [build.node("a", zone="x"), build.node("b", zone="x"), build.node("c", zone="y")]
    web = workload("web", "ac", affinity=build.anti_affinity("web", ZONE))
    assert drain([nodes, web], "a", as_=way).survives is survives


def test_a_stateful_pod_on_a_dead_node_is_judged_as_if_it_had_been_deleted():
    nodes = [build.node("a", zone="x"), build.node("b", zone="x")]
    db = workload("db", "a", "StatefulSet", affinity=build.anti_affinity("db", ZONE))
    answer = drain([nodes, db], "a", as_="outage")
    assert answer.survives is True
    assert answer.cases["to_delete"].to_list() == [["default/db-0"]]
    assert "only once someone deletes it" in answer.verdict
    assert drain([nodes, db], "a").cases["to_delete"].to_list() == [[]]


def test_an_ordered_stateful_set_creates_no_pod_after_one_that_is_not_ready():
    first, second = build.owned_by(build.stateful_set("db"), build.pods("db", 2, node="y"))
    second["spec"] = {**second["spec"], "nodeName": "x"}
    assert drain([ZONES, build.stateful_set("db", 2), first, second], "x").survives is True
    assert causes(drain([ZONES, build.stateful_set("db", 2), unready(first), second], "x")) == {"not_replaced"}


def test_a_stateful_set_does_not_hold_back_a_workload_of_the_same_name():
    waiting = unready(*build.owned_by(build.stateful_set("db"), build.pods("db", 1, node="y")))
    namesake = build.owned_by(build.resource("apps/v1", "ReplicaSet", "db"), [build.pod("db-7", node="x")])
    assert drain([ZONES, build.stateful_set("db", 1), waiting, namesake], "x").survives is True


def job(hosts, **spec):
    """A running Job with a pod on each of the hosts."""
    spec = {"parallelism": len(hosts), "template": build.template(labels={"app": "work"}), **spec}
    return [build.live(build.resource("batch/v1", "Job", "work", "default", spec=spec)), workload("work", hosts, "Job")]


@pytest.mark.parametrize(("hosts", "survives"), [("xyy", True), ("xxy", False)])
def test_a_job_fails_if_it_loses_more_pods_than_it_has_retries(hosts, survives):
    assert drain([ZONES, job(hosts, backoffLimit=1)], "x").survives is survives


IGNORE_DISRUPTIONS = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


@pytest.mark.parametrize("spec", [{"podReplacementPolicy": "Failed"}, {"podFailurePolicy": IGNORE_DISRUPTIONS}])
def test_a_job_that_waits_for_its_pod_to_end_needs_the_dead_node_deleted(spec):
    answer = drain([ZONES, job("x", **spec)], "x", as_="outage")
    assert (answer.survives, causes(answer)) == (False, {"not_replaced"})
    assert answer.cures["kind"].to_list() == ["delete_nodes"]
    assert drain([ZONES, job("x", **spec)], "x").survives is True
    assert drain([ZONES, job("x")], "x", as_="outage").survives is True


@pytest.mark.parametrize(("seconds", "survives"), [({}, False), ({"tolerationSeconds": 60}, True)])
def test_a_pod_that_tolerates_a_dead_node_for_ever_is_not_replaced(seconds, survives):
    toleration = {"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute", **seconds}
    answer = drain([ZONES, workload("web", "x", tolerations=[toleration])], "x", as_="outage")
    assert answer.survives is survives
    assert answer.cures["kind"].to_list() == ([] if survives else ["limit_toleration", "delete_nodes"])


def test_a_replacement_that_tolerates_a_dead_node_may_be_sent_to_one():
    nodes = [build.node("a", zone="x"), build.node("b", cpu=64, zone="x"), build.node("c", zone="y")]
    web = workload("web", "a", cpu=2, tolerations=[{"operator": "Exists", "effect": "NoSchedule"}])
    answer = drain([nodes, web], "a", "b", as_="outage")
    assert (answer.survives, causes(answer)) == (False, {"sent_to_dead_node"})


@pytest.mark.parametrize(("dead", "survives"), [(2, True), (3, False), (5, True)])
def test_the_node_controller_stops_evicting_when_most_but_not_all_of_a_small_zone_is_down(dead, survives):
    nodes = [*build.nodes("x", 5, zone="x"), build.node("y", zone="y")]
    names = [f"x-{number}" for number in range(dead)]
    assert drain([nodes, workload("web", ["x-0"])], *names, as_="outage").survives is survives


@pytest.mark.parametrize(
    ("victim", "policy", "survives", "preempted"),
    [(-1, "PreemptLowerPriority", True, 1), (0, "PreemptLowerPriority", False, 1), (-1, "Never", False, 0)],
)
def test_a_displaced_pod_preempts(victim, policy, survives, preempted):
    web = workload("web", "x", cpu=3, priority=5, preemptionPolicy=policy)
    answer = drain([ZONES[:2], web, workload("low", "y", cpu=3, priority=victim)], "x")
    (case,) = answer.to_dict()["cases"]
    assert (answer.survives, answer.room, len(case["preempted"])) == (survives, False, preempted)
    assert case["stranded"] == ([] if survives else case["preempted"] or ["default/web-0"])


@pytest.mark.parametrize(("placeholders", "survives"), [(2, True), (1, False)])
def test_a_shortage_is_proved_only_beyond_what_placeholders_hold(placeholders, survives):
    others = workload("spare", "yz"[:placeholders], cpu=4, priority=-1) + workload("db", "yz"[placeholders:], cpu=4)
    answer = drain([build.node("x", cpu=8), ZONES[1:], workload("web", "xx", cpu=4), others], "x")
    assert (answer.survives, answer.trials) == (survives, 1)


def test_a_scheduler_without_the_plugin_does_not_preempt():
    profile = build.scheduler_configuration({"postFilter": {"disabled": [{"name": "DefaultPreemption"}]}})
    cluster = [ZONES[:2], workload("web", "x", cpu=3), workload("low", "y", cpu=3, priority=-1)]
    assert drain([cluster, profile], "x").survives is False


def test_a_replacement_that_may_be_preempted_in_its_turn_forbids_a_yes():
    """If `small` arrives first, it takes the only node that `large` fits on, and then has to make way."""
    nodes = [build.node("a", cpu=8), build.node("b", cpu=4), build.node("c", cpu=1)]
    answer = drain([nodes, workload("small", "a", cpu=1), workload("large", "a", cpu=4, priority=9)], "a")
    assert (answer.survives, causes(answer)) == (None, {"preempted"})


def test_a_placeholder_needs_no_room():
    assert drain([ZONES[:2], workload("spare", "xy", cpu=3, priority=-10)], "x").survives is True


def test_the_loss_of_an_accepted_workload_fails_no_case():
    cluster = [ZONES[:2], workload("batch", "xy", cpu=3), build.pod("debug", node="x")]
    assert drain(cluster, "x", accept="batch").survives is False
    answer = drain(cluster, "x", accept=["batch", "pod/debug"])
    assert (answer.survives, answer.room) == (True, True)
    with pytest.raises(podfit.InputError, match=r"accept: .*did you mean 'batch'"):
        drain(cluster, "x", accept="btach")


def test_an_accepted_workload_still_competes_for_room():
    nodes = [build.node("a", cpu=8), build.node("b")]
    answer = drain([nodes, workload("batch", "a", cpu=3), workload("web", "a", cpu=3)], "a", accept="batch")
    assert (answer.survives, answer.room) == (None, True)


def test_size_buys_no_spares_for_an_accepted_workload():
    cluster = podfit.load(build.deployment("web", 1, cpu=1), build.deployment("batch", 4, cpu=3))
    catalog = [{"name": "m", "cpu": 4, "memory": "8Gi", "price": 1}]
    options = {"survive": "node", "policy": "optimal", "kube": False, "deterministic": True}
    assert podfit.size(cluster, catalog, **options).cost == 5
    answer = podfit.size(cluster, catalog, accept="batch", **options)
    assert (answer.cost, answer.bound, answer.survives) == (4, 4, True)


def test_size_knows_that_a_dead_zone_remains_a_spread_domain():
    web = build.deployment("web", 3, cpu=1, spread=build.spread("web"))
    catalog = [{"name": "m", "cpu": 4, "memory": "8Gi", "price": 1}]
    answer = podfit.size([ZONES, web], catalog, survive="zone", deterministic=True, time_limit=1)
    assert (answer.survives, sorted(answer.exposed)) == (False, ["x", "y", "z"])


@pytest.mark.parametrize(
    ("kind", "spec", "survives"),
    [
        ("ReplicaSet", {"minAvailable": 2}, True),
        ("ReplicaSet", {"minAvailable": 3}, False),
        ("ReplicaSet", {"maxUnavailable": "10%"}, True),
        ("ReplicaSet", {"maxUnavailable": 0}, False),
        ("ReplicaSet", {}, False),
        ("Job", {"maxUnavailable": 1}, False),
        ("Job", {"minAvailable": 1}, True),
    ],
)
def test_a_drain_obeys_budgets_and_an_outage_does_not(kind, spec, survives):
    cluster = [ZONES, workload("web", "xxy", kind), build.disruption_budget("web", "web", **spec)]
    assert drain(cluster, "x").survives is survives
    assert drain(cluster, "x", as_="outage").survives is True


@pytest.mark.parametrize(("reason", "survives"), [(None, None), ("SyncFailed", False), ("SufficientPods", True)])
def test_only_a_budgets_status_shows_whether_a_custom_owner_has_a_scale(reason, survives):
    pods = build.owned_by(build.resource("example.test/v1", "Thing", "web"), workload("web", "xy"))
    budget = build.disruption_budget("web", "web", maxUnavailable=1)
    if reason:
        conditions = [{"type": "DisruptionAllowed", "reason": reason}]
        budget["status"] = {"observedGeneration": 1, "disruptionsAllowed": int(survives), "conditions": conditions}
    assert drain([ZONES, pods, budget], "x").survives is survives
    assert drain([ZONES, pods, budget], "x", as_="outage").survives is True


def test_two_budgets_bar_a_pod_unless_it_has_not_started():
    budgets = [build.disruption_budget(name, "web", minAvailable=0) for name in "ab"]
    assert "several budgets" in drain([ZONES, workload("web", "xy"), budgets], "x").verdict
    assert drain([ZONES, workload("web", "xy", phase="Pending"), budgets], "x").survives is True


@pytest.mark.parametrize(
    ("least", "policy", "survives"),
    [(1, "IfHealthyBudget", True), (2, "IfHealthyBudget", False), (2, "AlwaysAllow", True)],
)
def test_an_unready_pod_is_evicted_by_its_budgets_policy(least, policy, survives):
    sick, well = workload("web", "xy")
    budget = build.disruption_budget("web", "web", minAvailable=least, unhealthyPodEvictionPolicy=policy)
    answer = drain([ZONES, unready(sick), well, budget], "x")
    assert answer.survives is survives
    assert survives or "AlwaysAllow" in answer.cures["text"][0]


@pytest.mark.parametrize(("sick_host", "survives"), [("x", True), ("y", False)])
@pytest.mark.parametrize("rules", [{}, {"spread": build.spread("web", nodeTaintsPolicy="Honor")}])
def test_the_replacement_of_an_unready_pod_frees_its_budget(sick_host, survives, rules):
    sick, *well = workload("web", f"{sick_host}xz", **rules)
    budget = build.disruption_budget("web", minAvailable=2)
    cluster = [ZONES, unready(sick), well, budget]
    assert drain(cluster, "x", assume="unready-pods").survives is survives
    assert drain(cluster, "x").survives is not True


def test_a_budgets_status_holds_until_its_pods_change():
    status = {"observedGeneration": 1, "expectedPods": 2, "currentHealthy": 1, "desiredHealthy": 1}
    budget = build.disruption_budget("web", "web", minAvailable=1) | {"status": status | {"disruptionsAllowed": 0}}
    cluster = podfit.load(ZONES, workload("web", "xy"), budget)
    assert podfit.drain(cluster, "x").survives is False
    assert podfit.drain(cluster.scale("web", 3), "x").survives is True


def test_the_status_of_zeros_that_a_dry_run_prints_is_no_status():
    zeros = dict.fromkeys(("currentHealthy", "desiredHealthy", "disruptionsAllowed", "expectedPods"), 0)
    budget = build.disruption_budget("web", "web", minAvailable=1) | {"status": zeros}
    assert drain([ZONES, workload("web", "xy"), budget], "x").survives is True


def test_a_pod_that_waits_for_its_budget_still_holds_the_others_to_its_node():
    pair = workload("web", "xx", affinity=build.affinity("web"))
    assert drain([ZONES, pair], "x").survives is True
    answer = drain([ZONES, pair, build.disruption_budget("web", "web", maxUnavailable=1)], "x")
    assert (answer.survives, causes(answer)) == (False, {"no_node", "eviction_refused"})


@pytest.mark.parametrize("terminating", [False, True])
def test_a_pod_that_is_stuck_on_a_dead_node_uses_up_its_budget(terminating):
    dead = build.node("dead", taints=[build.taint(UNREACHABLE, effect=each) for each in ("NoSchedule", "NoExecute")])
    well = workload("db", "x", "StatefulSet")
    stuck = workload("db", ["x", "dead"], "StatefulSet", terminating=terminating)[1]
    cluster = [ZONES, dead, build.stateful_set("db", 2), well, stuck]
    assert "deletes it by force or deletes its dead Node: default/db-1" in drain(cluster, "x").verdict
    budget = build.disruption_budget("db", "db", maxUnavailable=1)
    assert causes(drain([cluster, budget], "x")) == {"eviction_refused"}


def test_pending_pods_that_a_loss_lets_in_compete_for_room():
    nodes = [*ZONES[:2], build.node("z", cpu=2, zone="z")]
    web = workload("web", [*"xxyyz", None, None, None, None], cpu=1, spread=build.spread("web"))
    assert drain([nodes, web], "z", as_="deleted").survives is True
    assert drain([nodes, web, workload("db", "z", cpu=1)], "z", as_="deleted").survives is None


def test_a_yes_holds_wherever_the_pending_pods_land():
    nodes = [build.node("a"), build.node("b")]
    answer = drain([nodes, build.pod("bare", cpu=1)], "a", seed=0)
    assert answer.survives is None
    assert "where kube-scheduler puts the pods that are still pending" in answer.verdict
    assert "ownerless" in answer.verdict or "default/bare fails" in answer.verdict
    each_host = drain([nodes, build.pod("bare", cpu=1)], each=HOST)
    assert each_host.survives is False
    assert "time ran out" not in each_host.describe()


def test_a_scenario_says_how_nodes_are_lost(tmp_path):
    scenario = {"question": "drain", "files": [*ZONES, *workload("web", "xyz", spread=build.spread("web"))]}
    scenario |= {"node": "x", "sweep": {"as": ["outage", "deleted"]}}
    assert podfit.run([scenario], out=tmp_path / "out").runs["survives"].to_list() == [False, True]


@pytest.mark.parametrize(("nodes", "scored"), [(150, 100), (1000, 420), (5000, 500), (10000, 500)])
def test_the_share_of_nodes_that_the_scheduler_scores(nodes, scored):
    assert nodes_scored(nodes) == scored


def test_no_order_strands_a_pod_where_room_is_shown_to_be_ample():
    rules = [{}, {}, {"affinity": build.anti_affinity("w0")}, {"spread": build.spread("w1")}]
    ample = 0
    for seed in range(60):
        rng = random.Random(seed)
        nodes = [
            build.node(f"n{at}", rng.randint(3, 9), f"{rng.randint(4, 9)}Gi", zone="xy"[at % 2]) for at in range(4)
        ]
        pods = [
            workload(
                f"w{at}", ["a"] * rng.randint(1, 2), cpu=rng.randint(1, 3), memory=f"{rng.randint(1, 3)}Gi", **rule
            )
            for at, rule in enumerate(rng.sample(rules, 3))
        ]
        cluster = RunningCluster.of(podfit.load(build.node("a", zone="x"), nodes, pods).snapshot, LossTerms())
        rehearsal = Rehearsal(cluster, cluster.displacement(cluster.domains(HOST)["a"]))
        if has_ample_room(rehearsal.problem):
            ample += 1
            assert every_choice_places_all(rehearsal.problem.start.copy(), rehearsal.problem.queue.tolist(), set())
    assert 10 < ample < 50


def every_choice_places_all(state, queue, seen, bound=()):
    """For any order of the pods, and any feasible node for each."""
    for signature in set(queue):
        rest = list(queue)
        rest.remove(signature)
        nodes = state.feasible(signature).nonzero()[0].tolist()
        if not nodes:
            return False
        for node in nodes if rest else ():
            key = tuple(sorted([*bound, (signature, node)]))
            if key not in seen:
                seen.add(key)
                state.bind(signature, node)
                if not every_choice_places_all(state, rest, seen, key):
                    return False
                state.unbind(signature, node)
    return True


def test_a_trial_that_the_time_cuts_short_is_no_failure():
    cluster = RunningCluster.of(podfit.load(ZONES, workload("web", "x")).snapshot, LossTerms())
    rehearsal = Rehearsal(cluster, cluster.displacement(cluster.domains(HOST)["x"]))
    assert rehearsal.trial(0, 0, Budget(0)) is None
    assert rehearsal.trial(0, 0, Budget(math.inf)).casualties == []


@pytest.mark.parametrize(("failed_trials", "survives"), [(5, False), (1, None), (0, None)])
def test_a_no_needs_a_case_that_always_fails_in_each_layout(failed_trials, survives):
    survival = drain([ZONES, workload("web", "xyz", cpu=3)], "x")._found.survival
    other = replace(survival.losses["x"], impossible=False, certain=None, trials=5, failed_trials=failed_trials)
    assert replace(survival, other_layouts=[{"x": other}]).survives is survives


def test_an_accepted_pod_that_stays_on_a_dead_node_still_repels_others():
    nodes = [build.node("a", zone="x"), build.node("b", zone="y"), build.node("c", zone="x")]
    stays = workload("agent", "a", tolerations=[{"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute"}])
    cluster = [nodes, stays, workload("web", "b", affinity=build.anti_affinity("agent", ZONE))]
    assert drain(cluster, "a", "b", as_="outage", accept="agent").survives is False
    assert drain(cluster, "a", "b", as_="deleted", accept="agent").survives is not False


def test_a_yes_needs_two_layouts_of_the_pending_pods():
    cluster = [build.nodes("n", 6), build.deployment("web", 3, cpu=1)]
    by_layouts = {}
    for limit in np.geomspace(1e-3, 0.5, 40).tolist():
        answer = drain(cluster, each=HOST, time_limit=limit)
        by_layouts[answer.cases["layouts"].min()] = answer
    assert {1, 2, 20} <= by_layouts.keys()
    assert all(answer.survives is (True if layouts >= 2 else None) for layouts, answer in by_layouts.items())
    assert "fewer than the 2 layouts of the pending pods that a yes needs" in str(by_layouts[1])
    assert "tried in 2 layouts; a longer time limit gives more" in str(by_layouts[2])


def test_a_zone_that_fails_has_a_plan_and_a_bound():
    nodes = [build.node(f"{zone}{at}", cpu=4, zone=zone) for zone in "xy" for at in range(2)]
    answer = drain([nodes, workload("web", ["x0", "x1", "y0", "y1"] * 3, cpu=1)], each=ZONE)
    assert answer.cases.select("displaced", "left_out", "least_left_out").rows() == [(6, 4, 4)] * 2


def test_a_case_that_is_proved_in_the_first_layout_is_not_said_to_rest_on_few_trials():
    answer = drain([build.nodes("n", 6), build.deployment("web", 3, cpu=1)], "n-0")
    found = answer._found
    (loss,) = found.survival.losses.values()
    by_trials = {name: replace(loss, certain=None, trials=2) for name in found.survival.losses}
    found.survival = replace(found.survival, other_layouts=[by_trials])
    assert "In 1 case the yes is proved for the first layout" in str(answer)
    assert "as few as" not in str(answer)
