"""Scripts of plans that are written here, so that each meets just the trouble that its test names."""

import signal

import pytest

import podfit
from podfit.runbooks.steps import Eviction, LaterEvictions, Wave
from tests.builders import daemon_set, deployment, disruption_budget, stateful_set
from tests.live import judging, scripts
from tests.live.experiments import take_snapshot
from tests.live.manifests import GRACE, ready_node, supporting_objects
from tests.live.scripts import PodHistory, cordoned_nodes, run_script
from tests.live.view import is_daemon, is_terminating, node_of, path_of
from tests.oracle.objects import key_of
from tests.runbooks.plans import GivenPlan

pytestmark = pytest.mark.kube

WEB = deployment("web", 2, cpu="500m", memory="1Gi", **GRACE)
DB = stateful_set("db", cpu=1, **GRACE)


def start(cluster):
    """All of `web` and `db` run on the node `a`. The nodes `b` and `c` are empty, and `d` is cordoned."""
    workloads = [WEB, DB, daemon_set("agent", cpu="100m"), disruption_budget("web", maxUnavailable=1)]
    cluster.start([*supporting_objects(), ready_node("a"), *workloads])
    cluster.settle(judging.is_fully_up)
    cluster.apply([ready_node("b"), ready_node("c"), ready_node("d", unschedulable=True)])
    cluster.settle(judging.is_fully_up)


def evictions(view, **fields):
    return tuple(Eviction(key_of(pod), "a", **fields) for pod in view["Pod"] if not is_daemon(pod))


def export(cluster, folder, *waves):
    """By default, of the plan that drains `a`."""
    waves = waves or [Wave(drained=("a",), evictions=evictions(cluster.view))]
    GivenPlan(take_snapshot(cluster, folder), *waves).export(folder / "plan.sh")
    return folder / "plan.sh"


def test_a_dry_run_changes_nothing_and_a_changed_cluster_stops_the_script(cluster, tmp_path):
    start(cluster)
    script = export(cluster, tmp_path)
    before = cluster.step().fingerprint
    dry = run_script(cluster, script, "--dry-run")
    assert dry.status == 0, dry.output
    assert "Evict default/db-0 from a" in dry.output
    assert cluster.step().fingerprint == before
    assert list(tmp_path.glob("*.progress")) == []

    cluster.apply([deployment("web", 3, cpu="500m", memory="1Gi", **GRACE), deployment("more"), ready_node("e")])
    cluster.apply([disruption_budget("db", maxUnavailable=0)])
    cluster.api.call("PATCH", "/api/v1/nodes/b", {"spec": {"unschedulable": True}})
    cluster.api.call("PATCH", "/api/v1/nodes/c", {"spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}})
    before = cluster.settle(judging.is_fully_up).fingerprint
    stopped = run_script(cluster, script)
    assert stopped.status == 1
    assert {line.strip() for line in stopped.output.partition("Stopped")[2].splitlines() if line[0] == " "} == {
        "Node/b was cordoned, and not by this script.",
        "Node/c has the taint k=:NoSchedule.",
        "Node/e is new.",
        "default/Deployment/more is new.",
        "default/Deployment/web has 3 pod(s), and the plan has 2.",
        "default/PodDisruptionBudget/db is new.",
    }
    assert cluster.step().fingerprint == before

    ignoring = ["--ignore=Node/", "--ignore", "default/"]
    refused = run_script(cluster, script, "--dry-run", *ignoring)
    assert refused.status == 1
    assert "would now refuse 1 eviction" in refused.output
    blocked = run_script(cluster, script, "--timeout=0", *ignoring)
    assert "still refuses to evict default/db-0" in blocked.output
    assert cordoned_nodes(cluster.step()) == ["b", "d"]


def test_a_script_reads_each_annotation_that_protects_a_pod(cluster, tmp_path):
    start(cluster)
    script = export(cluster, tmp_path)
    for key, stays, goes in [
        ("karpenter.sh/do-not-disrupt", "true", "false"),
        ("karpenter.sh/do-not-evict", "true", "false"),
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false", "true"),
    ]:
        for value in (stays, goes):
            cluster.api.call(
                "PATCH", "/api/v1/namespaces/default/pods/db-0", {"metadata": {"annotations": {key: value}}}
            )
            dry = run_script(cluster, script, "--dry-run")
            assert dry.status == (value == stays), dry.output
            assert ("default/db-0 is now annotated" in dry.output) == (value == stays)


def test_a_script_refuses_another_cluster_with_the_same_names(cluster, tmp_path):
    start(cluster)
    snapshot = take_snapshot(cluster, tmp_path)
    uid = next(each for each in podfit.load(snapshot).objects("Namespace") if key_of(each).endswith("kube-system"))
    snapshot.write_text(snapshot.read_text().replace(uid["metadata"]["uid"], "another"))
    GivenPlan(snapshot, Wave(drained=("b",))).export(tmp_path / "plan.sh")
    nodes_alone = [node | {"apiVersion": "v1", "kind": "Node"} for node in cluster.view["Node"]]
    GivenPlan(nodes_alone, Wave(drained=("b",))).export(tmp_path / "old.sh")
    start(cluster)
    before = cluster.step().fingerprint
    for name in ("plan.sh", "old.sh"):
        run = run_script(cluster, tmp_path / name)
        assert run.status == 1
        assert "this is not the cluster of the snapshot" in run.output
    assert cluster.step().fingerprint == before


def test_an_interrupted_script_lifts_its_own_cordons_and_goes_on_when_it_is_run_again(cluster, tmp_path):
    start(cluster)
    script = export(cluster, tmp_path)
    history = PodHistory(cluster)
    cluster.kubelets.silent.add("a")  # So the first pod does not end, and the script waits.
    for stop in (signal.SIGINT, signal.SIGTERM):

        def interrupt(view, process, output, stop=stop):
            if "Waiting" in output:
                process.send_signal(stop)

        run = run_script(cluster, script, act=interrupt)
        assert run.status == 128 + stop, run.output
        assert "Uncordoned, so do not delete: a" in run.output
        assert cordoned_nodes(cluster.step()) == ["d"]

    # The replacement comes back to the node that is open again.
    (ending,) = filter(is_terminating, cluster.view["Pod"])
    for name in "bc":
        cluster.api.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": True}})
    cluster.kubelets.silent.clear()
    cluster.kubelets.end(ending)
    assert {node_of(pod) for pod in cluster.settle(judging.is_fully_up)["Pod"] if not is_daemon(pod)} == {"a"}
    for name in "bc":
        cluster.api.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": None}})

    assert scripts.judge(cluster, history, run_script(cluster, script), drained=["a"]) == []
    before = cluster.step().fingerprint
    assert run_script(cluster, script).status == 0
    assert cluster.step().fingerprint == before


def test_a_change_during_the_run_stops_it(cluster, tmp_path):
    start(cluster)
    script = export(cluster, tmp_path)

    def lose_a_node(view, process, output):
        if "a" in cordoned_nodes(view) and "c" in view.nodes:
            cluster.api.call("DELETE", "/api/v1/nodes/c")

    run = run_script(cluster, script, act=lose_a_node)
    assert run.status == 1
    assert "Node/c is gone" in run.output
    assert cordoned_nodes(cluster.step()) == ["d"]


def test_steering_and_a_node_that_is_replaced_in_a_later_wave(cluster, tmp_path):
    start(cluster)
    later = (LaterEvictions("Deployment", "default/web"), LaterEvictions("StatefulSet", "default/db"))
    new = podfit.load(ready_node("new")).snapshot.nodes
    first = Wave(drained=("a",), evictions=evictions(cluster.view, cordoned=("b",)))
    script = export(cluster, tmp_path, first, Wave(("a",), new, drained=("b", "c"), later_evictions=later))
    history = PodHistory(cluster)
    user = scripts.User(cluster, [[ready_node("e")]])
    run = run_script(cluster, script, act=user)
    assert scripts.judge(cluster, history, run, drained=["b", "c"]) + user.complaints == []
    visited = {node_of(pod) for pods in history.moments() for pod in pods if not is_daemon(pod)}
    assert visited == {"a", None, "c", "e"}


def test_the_judges_see_a_budget_that_was_broken_for_a_moment(cluster):
    start(cluster)
    history = PodHistory(cluster)
    cluster.scheduler.stop()
    for pod in cluster.view["Pod"]:
        if pod["metadata"]["labels"]["app"] == "web":
            cluster.api.call("DELETE", path_of("Pod", pod))
    cluster.scheduler.start()
    cluster.settle(judging.is_fully_up)
    assert scripts.judge(cluster, history, scripts.ScriptRun(0, ""), drained=["d"]) == [
        "the budget default/web was down to 0 healthy pods",
        "Deployment default/web lacked several pods at once",
    ]
