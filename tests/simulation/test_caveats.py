"""A simulation claims no more than any other answer, whenever and wherever the objects come."""

import pytest

import podfit
from tests import builders as b
from tests.simulation.helpers import lasting, run, stepper

CLAIMS = [{"name": "gpu", "resourceClaimName": "gpu"}]


def ids(result):
    return result.caveats["id"].to_list()


def test_a_pod_that_an_event_applies_brings_its_caveat_and_assume_accepts_it():
    events = [{"at": 5, "apply": b.pod("p", resourceClaims=CLAIMS)}]
    result = run(b.node("n"), events=events)
    assert (ids(result), result.conclusion, result.exit_status(check=True)) == (["resource-claims"], None, 1)
    assert result.verdict.startswith("Unknown")
    assert run(b.node("n"), events=events, assume="resource-claims").proved_yes
    assert podfit.simulate({"files": [b.node("n")], "events": events, "assume": ["resource-claims"]}).proved_yes
    assert stepper(b.node("n"), events=events, assume=["resource-claims"]).run().result().proved_yes


def test_a_running_pods_caveat_counts_once_it_is_replaced():
    pods = b.owned_by(b.replica_set("web"), [b.pod("web-a", node="n-0", resourceClaims=CLAIMS)])
    assert run(b.nodes("n", 2), pods).proved_yes
    assert ids(run(b.nodes("n", 2), pods, events=[{"at": 1, "fail": "n-0"}])) == ["resource-claims"]


def test_a_caveat_that_depends_on_the_cluster_reaches_pods_that_a_controller_makes_later():
    idle = b.deployment("web", 0, schedulerName="secret")
    assert run(b.node("n"), idle).proved_yes
    assert ids(run(b.node("n"), idle, events=[{"at": 1, "scale": "web", "replicas": 1}])) == ["unknown-scheduler"]


def test_what_an_earlier_or_later_event_supplies_is_no_caveat():
    group, *members = b.gang("g", 2, cpu=1)
    assert group["kind"] == "PodGroup"
    assert ids(run(b.node("n"), members)) == ["pod-group-missing"]
    assert ids(run(b.node("n"), members, events=[{"at": 5, "apply": group}])) == []
    mounted = [{"at": 5, "apply": b.pod("p", claims=["data"])}]
    assert ids(run(b.node("n"), events=mounted)) == ["claim-missing"]
    assert ids(run(b.node("n"), b.bound_claim("data"), events=mounted)) == []


def test_nodes_alone_are_no_yes_unless_an_event_brings_a_workload():
    assert ids(run(b.node("n"))) == ["no-workloads"]
    assert run(b.node("n"), events=[{"at": 1, "apply": b.pod("p")}, {"at": 2, "apply": b.node("m")}]).proved_yes


def test_a_pod_that_waits_is_a_no_unless_capacity_may_be_hidden():
    assert run(b.node("n"), b.pod("huge", 99)).conclusion is False
    assert run(b.node("n"), b.pod("member", gang="absent")).conclusion is None


def test_an_unknown_caveat_is_refused():
    with pytest.raises(podfit.InputError, match="assume: there is no caveat 'resource-claim'"):
        stepper(assume="resource-claim")


def test_a_run_that_is_stopped_early_says_so():
    pods = [{"name": f"p{each}", "cpu": 1, "arrival": 10 * each, "duration": 100} for each in range(4)]
    cluster = podfit.load(nodes={"name": "n", "cpu": 1}, pods=pods)
    early = podfit.simulate(cluster, until=15)
    assert (early.stopped_early, early.waiting, early.max_wait) == (True, 1, None)
    assert early.verdict.endswith("1 still waits; stopped with 2 pods still to come.")
    assert "Wait so far" in early.describe()
    assert "will be 5 s or more" in early.describe()
    whole = podfit.simulate(cluster, until=1000)
    assert (whole.stopped_early, whole.max_wait) == (False, 270)
    assert "so far" not in whole.describe()


def test_there_is_no_wait_to_report_if_no_pod_got_a_node():
    result = run(b.node("n"), b.pod("huge", 99))
    assert (result.mean_wait, result.p95_wait, result.max_wait) == (None, None, None)


def test_seconds_is_counted_work_and_the_same_each_time():
    def seconds(count):
        return run(b.node("n"), b.pods("p", count, 1, annotations=lasting(1))).seconds

    assert 0 < seconds(20) == seconds(20) < seconds(60)


def test_an_event_after_the_end_supplies_nothing():
    group, *members = b.gang("g", 2, cpu=1)
    assert ids(run(b.node("n"), members, events=[{"at": 5, "apply": group}], until=4)) == ["pod-group-missing"]
