"""Clusters whose fate is plain, so that the suite itself is shown to tell yes from no."""

import pytest

from tests.builders import deployment, disruption_budget, resource, spread, stateful_set, template
from tests.live import actions, judging
from tests.live.manifests import GRACE, ready_node, supporting_objects
from tests.oracle.objects import key_of

pytestmark = pytest.mark.kube


def start(cluster, *workloads):
    """On two nodes of 4 CPUs, `a` and `b`, each in a zone of that name."""
    cluster.start([*supporting_objects(), *(ready_node(name, zone=name) for name in "ab"), *workloads])
    assert judging.is_fully_up(cluster.settle(judging.is_fully_up))


def job(name, policy):
    pod = template(labels={"app": name}, spread=spread(name, nodeTaintsPolicy="Honor"), restartPolicy="Never")
    return resource("batch/v1", "Job", name, spec={"parallelism": 2, "podReplacementPolicy": policy, "template": pod})


def test_a_drain_waits_for_a_budget_until_it_is_lifted(cluster):
    web = deployment("web", 2, cpu=1, spread=spread("web", nodeTaintsPolicy="Honor"))
    start(cluster, web, disruption_budget("web", minAvailable=2))
    assert actions.drain(cluster, ["a"])[0].endswith("was not evicted")
    cluster.apply([disruption_budget("web", minAvailable=1)])
    assert actions.drain(cluster, ["a"]) == []


def test_a_preemption_fails_a_loss(cluster):
    start(cluster, deployment("api", 2, cpu=2, spread=spread("api"), priorityClassName="high"))
    cluster.apply([stateful_set("db", cpu=1, nodeSelector={"kubernetes.io/hostname": "b"})])
    cluster.settle(judging.is_fully_up)
    assert actions.delete_nodes(cluster, ["a"])[0] == "default/db-0 was preempted"


def test_after_an_outage_deleting_by_force_brings_back_a_stateful_pod_but_not_a_waiting_jobs(cluster):
    sets = [stateful_set(name, 2, spread=spread(name, nodeTaintsPolicy="Honor"), **GRACE) for name in ("db", "log")]
    start(cluster, job("work", "Failed"), job("eager", "TerminatingOrFailed"), *sets)
    to_delete = [key_of(pod) for pod in cluster.view["Pod"] if pod["metadata"]["labels"]["app"] in ("db", "work")]
    assert actions.outage(cluster, ["a"], to_delete, grace_seconds=5) == [
        "Job default/work lacks 1 of its pods",
        "StatefulSet default/log lacks 1 of its pods",
    ]


def test_a_rollout_with_no_room_to_surge_sticks_until_a_pod_may_be_unavailable(cluster):
    start(cluster, deployment("web", 2, cpu=3))
    release = deployment("web", 2, cpu=3, image="example.invalid/app:2")
    assert "has not rolled out" in actions.roll_out(cluster, [release])[0]
    release["spec"]["strategy"] = {"rollingUpdate": {"maxUnavailable": 1}}
    assert actions.roll_out(cluster, [release]) == []


def test_a_rollout_does_not_wait_for_a_workload_that_it_leaves_unchanged(cluster):
    start(cluster)
    too_large = deployment("large", cpu=5)
    assert actions.roll_out(cluster, [too_large]) == ["Deployment default/large has not rolled out"]
    assert actions.roll_out(cluster, [too_large, deployment("small")]) == []


def test_a_fleet_that_is_too_small_leaves_a_pod_pending(cluster):
    cluster.start(supporting_objects())
    (complaint,) = actions.add_fleet(cluster, [ready_node("a", cpu=4)], [], [deployment("web", 2, cpu=3)])
    assert "is Pending" in complaint
    assert actions.add_fleet(cluster, [ready_node("b", cpu=4)], [], [deployment("more", 1, cpu=1)]) == []
