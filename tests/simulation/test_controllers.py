import pytest

import podfit
from tests import builders as b
from tests.simulation.helpers import bound, column, job, lasting, run, stepper


def test_controllers_replace_lost_pods_and_bare_pods_stay_lost():
    simulator = stepper(b.node("n"), b.deployment("web", 2), b.pod("bare"), b.pod("other")).advance(1)
    simulator.delete("Pod/default/web-0", "bare").fail("web-1", "other").advance(1)
    assert set(bound(simulator)) == {"web-2", "web-3"}


def test_a_node_that_leaves_takes_its_pods_with_it():
    objects = [b.node("n"), b.deployment("web", 1), b.pod("bare"), b.daemon_set("agent")]
    simulator = stepper(objects).advance(1).delete("Node/n").advance(1)
    assert bound(simulator) == {}
    assert bound(simulator.apply(b.node("m")).advance()) == {"agent-m": "m", "web-1": "m"}


def test_daemon_pods_take_a_new_node_before_waiting_pods_do():
    simulator = stepper(b.daemon_set("agent", cpu=1), b.pod("p", 4, priority=0)).advance(10).apply(b.node("n", cpu=4))
    assert bound(simulator.advance(10)) == {"agent-n": "n"}
    assert bound(simulator.delete("agent").advance()) == {"p": "n"}


def test_a_cordon_keeps_new_pods_off_and_a_no_execute_taint_evicts():
    simulator = stepper(b.node("n"), b.pod("a"), b.pod("b", tolerations=[b.toleration("k")])).advance(1)
    assert set(bound(simulator.cordon("n").apply(b.pod("c")).advance(5))) == {"a", "b"}
    assert set(bound(simulator.uncordon("n").advance())) == {"a", "b", "c"}
    assert set(bound(simulator.apply(b.node("n", taints=[b.taint("k", effect="NoExecute")])))) == {"b"}


def test_scaling_down_drops_pending_pods_first_and_then_the_newest():
    simulator = stepper(b.node("n", cpu=3), b.deployment("web", 5, cpu=1)).advance(1).scale("web", 2).advance(1)
    assert (set(bound(simulator)), simulator.result().waiting) == ({"web-0", "web-1"}, 0)
    assert len(bound(simulator.scale("Deployment/web", 0).scale("web", 3).advance())) == 3


def test_applying_again_keeps_the_pods_unless_the_template_has_changed():
    simulator = stepper(b.node("n"), b.deployment("web", 2, cpu=1)).advance(1)
    assert set(bound(simulator.apply(b.deployment("web", 3, cpu=1)).advance(1))) == {"web-0", "web-1", "web-2"}
    assert set(bound(simulator.apply(b.deployment("web", 1, cpu=2)).advance(1))) == {"web-3"}
    assert bound(simulator.delete("web").advance(1)) == {}


def test_a_stateful_set_starts_in_order_and_keeps_its_names():
    simulator = stepper(b.node("n"), b.stateful_set("db", 3, annotations={"podfit/startup": "10"})).advance(100)
    assert column(simulator, "bound_at") == {"db-0": 0, "db-1": 10, "db-2": 20}
    simulator.fail("db-1").advance(100).scale("db", 2)
    assert (set(bound(simulator)), column(simulator, "bound_at")["db-1"]) == ({"db-0", "db-1"}, 100)


@pytest.mark.parametrize("mode", [None, "Indexed"])
def test_a_job_runs_to_its_completions_and_retries_failures(mode):
    result = run(b.node("n"), job("j", 2, 5, mode=mode, annotations=lasting(10)), events=[{"at": 5, "fail": "j-0"}])
    assert (result.outcomes, result.end) == ({"succeeded": 5, "failed": 1}, 30)


def test_a_workload_known_only_by_its_pods_replaces_them_too():
    pods = b.owned_by(b.replica_set("web"), b.pods("web", 2, node="n"))
    simulator = stepper(b.node("n"), pods).delete("web-0").advance()
    assert set(bound(simulator)) == {"web-1", "web-2"}
    assert len(bound(simulator.scale("web", 4).advance())) == 4


def test_table_rows_arrive_leave_and_scale():
    rows = [{"name": "a", "cpu": 3, "arrival": 5, "duration": 10}, {"name": "b", "cpu": 3, "arrival": 6, "replicas": 0}]
    result = podfit.simulate(podfit.load(b.node("n"), pods=rows), events=[{"at": 8, "scale": "b", "replicas": 1}])
    assert column(result, "bound_at") == {"a": 5, "b-0": 15}
    assert result.utilisation.filter(resource="cpu").select("time", "share").rows() == [(0, 0), (5, 0.75)]
    assert result.queue.select("time", "waiting").rows() == [(0, 0), (8, 1), (15, 0)]


def test_a_quota_is_charged_as_pods_come_and_go():
    quota = b.resource("v1", "ResourceQuota", "q", spec={"hard": {"requests.cpu": "2"}})
    result = run(b.node("n", cpu=9), quota, job("j", 4, cpu=1, annotations=lasting(10)), b.pod("bare", 1))
    assert sorted(result.pods.filter(outcome="succeeded")["bound_at"]) == [0, 0, 10, 10]
    assert (result.outcomes["refused"], column(result, "reason")["bare"]) == (1, "refused")


def test_a_pod_that_names_a_full_node_fails():
    events = [{"at": 5, "apply": b.deployment("pinned", 1, cpu=3, nodeName="n")}]
    result = run(b.node("n", cpu=4), b.pod("a", 2), events=events)
    assert column(result, "outcome") == {"a": "running", "pinned-0": "rejected"}


def test_a_terminating_pod_holds_its_room_for_the_grace_period():
    assert column(run(b.node("n"), b.pod("old", 4, node="n", terminating=True), b.pod("p", 4)), "bound_at")["p"] == 30


def test_classes_and_claims_that_come_later_take_effect():
    nodes = [b.node("a", zone="a"), b.node("b", zone="b")]
    simulator = stepper(nodes, b.bound_claim("data", within={b.ZONE: ["c"]}), b.pod("p", claims=["data"])).advance(5)
    assert bound(simulator) == {}
    assert bound(simulator.apply(b.bound_claim("data", within={b.ZONE: ["b"]})).advance()) == {"p": "b"}
    simulator.apply(b.priority_class("high", 7)).apply(b.pod("q", priorityClassName="high"))
    assert column(simulator, "priority")["q"] == 7


def test_pods_that_end_and_return_for_ever_need_an_end_time():
    objects = [b.node("n"), b.deployment("web", 1, annotations=lasting(10))]
    assert run(objects, until=35).outcomes == {"succeeded": 3, "running": 1}
    assert run(objects, events=[{"at": 25, "delete": "web"}]).end == 25
    with pytest.raises(podfit.InputError, match="until: missing"):
        run(objects)


def test_a_scripted_history_is_encoded_once():
    events = [{"at": at, "apply": job(f"j{at}", 2, gang=True, cpu=1, annotations=lasting(3))} for at in range(50)]
    events += [{"at": at, "scale": "web", "replicas": at % 4} for at in range(50)]
    events += [{"at": 5, "cordon": "n-0"}, {"at": 9, "apply": b.node("new")}, {"at": 20, "delete": "n-1"}]
    simulator = stepper(b.nodes("n", 4), b.deployment("web", 1), events=events).run()
    assert (simulator._plane.cluster.occupancy.encodings, simulator.result().outcomes["waiting"]) == (1, 0)


def test_all_the_pods_that_a_quota_keeps_out_are_counted_until_they_are_no_longer_wanted():
    quota = b.resource("v1", "ResourceQuota", "q", spec={"hard": {"pods": "2"}})
    simulator = stepper(b.node("n"), quota, b.deployment("web", 1)).scale("web", 9).advance(1)
    assert simulator.result().outcomes == {"running": 2, "refused": 7}
    assert simulator.scale("web", 2).result().proved_yes


def test_a_stateful_set_replaces_an_early_pod_while_a_later_one_waits():
    simulator = stepper(b.node("n", cpu=2), b.stateful_set("db", 3, cpu=1)).advance(5).delete("db-0")
    assert simulator.status("db-0")["status"]["phase"] == "Pending"


def test_a_scripted_object_is_admitted_by_what_exists_at_its_time():
    pod = b.pod("p", priorityClassName="high")
    objects = [b.node("n"), b.priority_class("high", 7)]
    assert column(run(objects, events=[{"at": 2, "apply": pod}]), "priority") == {"p": 7}
    simulator = stepper(objects, events=[{"at": 2, "apply": pod}]).apply(b.priority_class("high", 9))
    assert column(simulator.run(), "priority") == {"p": 9}
