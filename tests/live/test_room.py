"""Scripts of `make-room`, where pods that wait in the cluster would spoil plain evictions."""

import pytest

import podfit
from tests.builders import HOST, deployment, priority_class
from tests.live import judging, scripts
from tests.live.experiments import take_snapshot
from tests.live.manifests import GRACE, ready_node, supporting_objects

pytestmark = pytest.mark.kube


def workload(name, replicas, cpu, **fields):
    return deployment(name, replicas, cpu=cpu, **GRACE, **fields)


def carry_out(cluster, folder, waiting):
    """Returns the answer, once its script has let the `waiting` workloads in and harmed no other."""
    cluster.apply(waiting)
    cluster.settle(lambda _: True)
    answer = podfit.make_room(take_snapshot(cluster, folder), deterministic=True)
    assert answer.proved_yes, answer.verdict
    answer.export(folder / "plan.sh")
    history = scripts.PodHistory(cluster)
    run = scripts.run_script(cluster, folder / "plan.sh", "--yes")
    assert scripts.judge(cluster, history, run) + scripts.pods_not_admitted(cluster.step(), waiting) == []
    return answer


def test_nodes_open_for_the_small_pod_first(cluster, tmp_path):
    cluster.start([*supporting_objects(), ready_node("a", cpu=4), workload("x", 1, 2)])
    cluster.settle(judging.is_fully_up)
    cluster.apply([ready_node("b", cpu=3)])
    cluster.settle(judging.is_fully_up)
    cluster.apply([workload("y", 1, 1)])
    cluster.settle(judging.is_fully_up)
    cluster.apply([ready_node("c", cpu=2), ready_node("d", cpu=1)])
    answer = carry_out(cluster, tmp_path, [workload("small", 1, 3), workload("large", 1, 4)])
    assert [wave.reserved for wave in answer.runbook().waves] == [("a",), ()]


def test_a_waiting_pod_preempts_nothing_on_a_node_that_is_half_cleared(cluster, tmp_path):
    classes = [priority_class("upper", 50), priority_class("middle", 10)]
    running = [workload("upper", 2, 1, priorityClassName="upper"), workload("low", 1, 1)]
    cluster.start([*supporting_objects(), *classes, ready_node("a", cpu=4), *running])
    cluster.settle(judging.is_fully_up)
    cluster.apply([ready_node("b", cpu=2)])
    big = workload("big", 1, 3, priorityClassName="middle", nodeSelector={HOST: "a"})
    assert carry_out(cluster, tmp_path, [big]).value == 2


def test_a_pod_moves_and_the_scheduler_preempts_a_placeholder(cluster, tmp_path):
    running = [workload("web", 1, 2), workload("spare", 1, 2, priorityClassName="placeholder")]
    cluster.start([*supporting_objects(), priority_class("placeholder", -10), ready_node("a", cpu=4), *running])
    cluster.settle(judging.is_fully_up)
    cluster.apply([ready_node("b", cpu=2)])
    answer = carry_out(cluster, tmp_path, [workload("big", 1, 4)])
    assert (len(answer.moves), len(answer.runbook().preempted)) == (1, 1)
