"""Nodes that are drained, cut off or deleted in a simulation, and in the what-ifs."""

import pytest

import podfit
from tests import builders as b
from tests.builders import live, with_metadata
from tests.scenarios.helpers import bound as bound_in
from tests.scenarios.helpers import pending, running, warned
from tests.simulation.helpers import POLICIES, bound, column, job, lasting, run, stepper

NODES = [b.node("n", zone="a"), b.node("other", zone="b")]
OUTAGE = {"at": 10, "outage": "n"}
ON_N = b.node_affinity(b.HOST, "In", "n", weight=100)


def tolerating(key, seconds):
    return [{"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}]


def lives(result):
    return result.pods.select("node", "bound_at", "outcome").rows()


@pytest.mark.parametrize(
    ("tolerations", "moved_at"), [(None, 310), (tolerating("node.kubernetes.io/unreachable", 20), 30)]
)
def test_an_outage_evicts_after_the_toleration_and_the_pod_stays_terminating(tolerations, moved_at):
    result = run(*NODES, b.deployment("web", affinity=ON_N, tolerations=tolerations), events=[OUTAGE])
    assert lives(result) == [("n", 0, "terminating"), ("other", moved_at, "running")]
    assert result.proved_yes


def test_a_dead_node_is_a_spread_domain_until_it_is_deleted():
    web = b.deployment("web", 2, spread=b.spread("web"))
    assert run(*NODES, web, events=[OUTAGE]).waiting == 1
    assert run(*NODES, web, events=[OUTAGE, {"at": 400, "delete": "Node/n"}]).proved_yes
    assert run(*NODES, web, events=[{"at": 10, "fail": "Node/n"}]).proved_yes
    assert podfit.place(podfit.place([*NODES, web]).apply().outage("n")).fits is False


@pytest.mark.parametrize("cure", [{"delete": "Node/n"}, {"delete": "Pod/db-0"}, {"recover": "n"}])
def test_a_stateful_pod_on_a_dead_node_waits_until_it_is_gone(cure):
    db = b.stateful_set("db", affinity=ON_N)
    stuck = run(*NODES, db, events=[OUTAGE])
    assert lives(stuck) == [("n", 0, "terminating")]
    assert stuck.conclusion is False
    assert "1 pod down with a node" in stuck.verdict
    cured = run(*NODES, db, events=[OUTAGE, {"at": 500, **cure}])
    assert lives(cured)[1][1:] == (500, "running")
    assert cured.proved_yes


def test_a_rollout_counts_a_pod_on_a_dead_node_as_unavailable():
    def web(image):
        deployment = b.deployment("web", 2, image=image, affinity=b.anti_affinity("web"))
        deployment["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
        return deployment

    for dead, alive in (("n", "other"), ("other", "n")):
        result = run(*NODES, web("v1"), events=[{"at": 10, "outage": dead}, {"at": 20, "apply": web("v2")}])
        assert (alive, 0, "running") in lives(result)


def test_a_short_outage_evicts_nothing_and_work_begins_anew():
    result = run(*NODES, job("j", affinity=ON_N, annotations=lasting(50)), events=[OUTAGE, {"at": 100, "recover": "n"}])
    assert result.pods.select("node", "ended_at", "outcome").rows() == [("n", 150, "succeeded")]


def test_nothing_is_evicted_while_most_of_a_small_zone_is_down():
    nodes = [*b.nodes("a", 4, zone="a"), b.node("b", zone="b")]
    objects = [*nodes, *running("web", 1, node="a-0")]
    down = ["a-0", "a-1", "a-2"]
    assert lives(run(*objects, events=[{"at": 0, "outage": down}])) == [("a-0", 0, "running")]
    assert pending(podfit.load(*objects).outage(down)) == []
    assert pending(podfit.load(*objects).outage(down, "a-3")) == ["web-abc-0"]


def test_the_pod_that_is_left_on_a_dead_node_frees_its_quota():
    quota = b.resource("v1", "ResourceQuota", "q", spec={"hard": {"pods": "1"}})
    simulator = stepper(*NODES, quota, b.deployment("web", affinity=ON_N)).advance().outage("n").run()
    assert simulator.result().proved_yes
    assert simulator.delete("Node/n").scale("web", 2).run().result().waiting == 1


def test_any_no_execute_taint_evicts_after_the_toleration():
    tainted = b.node("n", zone="a", taints=[b.taint("repair", effect="NoExecute"), b.taint("repair")])
    web = b.deployment("web", affinity=ON_N, tolerations=tolerating("repair", 60))
    assert lives(run(*NODES, web, events=[{"at": 10, "apply": tainted}]))[1] == ("other", 70, "running")
    assert len(run(*NODES, web, events=[{"at": 10, "apply": tainted}, {"at": 69, "apply": NODES[0]}]).pods) == 1


def test_pods_that_return_to_be_evicted_for_ever_need_an_end():
    objects = [
        b.node("n", taints=[b.taint("x", effect="NoExecute")]),
        b.deployment("web", tolerations=tolerating("x", 0)),
    ]
    assert len(run(*objects, until=3).pods) == 4
    with pytest.raises(podfit.InputError, match="until: missing, and the pods of default/web go to n"):
        run(*objects)


@pytest.mark.parametrize("policy", POLICIES)
def test_a_drain_evicts_as_replacements_become_ready(policy):
    web = b.deployment("web", 3, affinity=ON_N, annotations={"podfit/startup": "20"})
    objects = [*NODES, web, b.daemon_set("agent"), b.disruption_budget("web", maxUnavailable=1)]
    result = run(*objects, events=[{"at": 100, "drain": "n"}], policy=policy)
    assert result.pods.filter(outcome="evicted")["ended_at"].to_list() == [100, 120, 140]
    assert result.events.filter(event="Drained")["time"].to_list() == [140]
    assert column(result, "outcome")["agent-n"] == "running"
    assert result.proved_yes


def test_a_budget_that_allows_nothing_holds_a_drain_up():
    objects = [*NODES, *running("web", 2), *running("free", 1), b.disruption_budget("web", minAvailable=2)]
    simulator = stepper(*objects).drain("n").run()
    assert simulator.result().conclusion is False
    assert any("default/web allows no disruption" in each for each in simulator.result().warnings)
    assert simulator.uncordon("n").run().result().proved_yes
    drained = podfit.load(*objects).drain("n")
    assert (bound_in(drained), pending(drained)) == (["web-abc-0", "web-abc-1"], ["free-abc-0"])
    assert warned(drained, "default/web allows no disruption")


def test_a_simulation_starts_from_nodes_in_passing_states():
    leaving = with_metadata(NODES[0], deletionTimestamp="2030-01-01T00:00:00Z")
    joining = b.node("new", taints=[b.taint("karpenter.sh/unregistered")])
    dead = b.node(
        "dead", taints=[b.taint("node.kubernetes.io/unreachable", effect=each) for each in ("NoSchedule", "NoExecute")]
    )
    patient = running("patient", 1, node="dead", tolerations=tolerating("node.kubernetes.io/unreachable", 300))
    result = run(leaving, joining, dead, *running("web", 1), *patient)
    assert lives(result) == [
        ("n", 0, "evicted"),
        ("dead", 0, "terminating"),
        ("new", 0, "running"),
        ("new", 300, "running"),
    ]
    assert result.events.filter(event="NodeRemoved")["name"].to_list() == ["n"]


@pytest.mark.parametrize("policy", POLICIES)
def test_a_nominated_pod_keeps_its_room_and_preempts_no_more(policy):
    victim = b.pod("victim", cpu=3, node="n", terminating=True, priority=0)
    bystander = b.pod("bystander", cpu=4, node="other", priority=0)
    nominee = live(b.pod("urgent", cpu=4, priority=100), phase="Pending", nominatedNodeName="n")
    too_large = b.pod("large", cpu=9, priority=200)
    simulator = stepper(*NODES, victim, bystander, too_large, b.pod("small", cpu=1), nominee, policy=policy).run()
    assert bound(simulator) == {"bystander": "other", "urgent": "n"}
    assert column(simulator, "bound_at")["urgent"] == 30


@pytest.mark.parametrize(("cpu", "finishes"), [(4, False), (5, True)])
def test_the_pods_of_a_node_that_is_being_deleted_take_room_in_every_trial_of_a_rollout(cpu, finishes):
    leaving = with_metadata(NODES[0], deletionTimestamp="2030-01-01T00:00:00Z")
    web = [live(b.deployment("web", cpu=1)), *running("web", 1, node="other", cpu=1)]
    displaced = [live(b.deployment("db", cpu=3)), *running("db", 1, cpu=3)]
    cluster = podfit.load(leaving, b.node("other", cpu=cpu), *web, *displaced)
    assert podfit.rollout(cluster, apply=b.deployment("web", cpu=1, image="app:2")).finishes is finishes
