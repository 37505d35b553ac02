"""Real manifests and dumps, against model-computed values."""

import json
from collections import Counter
from pathlib import Path

import pytest

import podfit
from podfit.scenarios.buying.catalog import load_catalog
from tests.builders import GPU
from tests.scenarios.helpers import has_caveat, warned

pytestmark = pytest.mark.shared

SHARED = Path(__file__).resolve().parents[3] / "shared"
MANIFESTS = SHARED / "manifests"
GKE = ("dumps/gke-nodes.yaml", "dumps/gke-get-all.yaml")


def load(*names):
    return podfit.load(*(MANIFESTS / name for name in names))


def expectations(name):
    return {key: value for key, value in json.loads((MANIFESTS / name).read_text()).items() if key[0] != "_"}


def totals(pods):
    def total(resource):
        return sum(dict(pod.template.spec.requests).get(resource, 0) for pod in pods)

    return {"pods": len(pods), "cpu_milli": total("cpu"), "memory_bytes": total("memory")}


def test_manifests():
    expected = expectations("expected.json")
    # The manifest states no requests, but the operator gives the worker an init container.
    expected["batch/pytorchjob-nccl.yaml"] |= {"cpu_milli": 50, "memory_bytes": 10 * 2**20}
    found = {}
    for name in expected:
        read = podfit.inspect(load(name))
        found[name] = {
            "pods": read.pending_pods,
            "cpu_milli": read.requests["cpu"],
            "memory_bytes": read.requests["memory"],
            "gpus": read.requests.get(GPU, 0),
            "gangs": read.gangs,
            "daemonsets": read.daemonsets,
        }
    assert found == expected


def test_dumps():
    for name, expected in expectations("expected_dumps.json").items():
        snapshot = load(name).snapshot
        room, bound = Counter(), [pod for pod in snapshot.pods if pod.node]
        for node in snapshot.nodes:
            room.update(node.allocatable)
        found = {
            "nodes": len(snapshot.nodes),
            "allocatable_cpu_milli": room["cpu"],
            "allocatable_memory_bytes": room["memory"],
            "allocatable_pods": room["pods"],
            "allocatable_gpus": room[GPU],
            "tainted_nodes": sum(bool(node.taints) for node in snapshot.nodes),
            "pod_objects": len(snapshot.pods) + len(snapshot.finished),
            "terminal": len(snapshot.finished),
            "pending": len(snapshot.pods) - len(bound),
            "bound": len(bound),
            "bound_daemonset_pods": sum(pod.template.daemon for pod in bound),
            "bound_mirror_pods": sum(pod.template.mirror for pod in bound),
            "bound_per_node": {
                node: totals([pod for pod in bound if pod.node == node]) for node in {pod.node for pod in bound}
            },
        }
        assert {key: found[key] for key in expected} == expected, name


def test_awkward_files():
    assert has_caveat(load("awkward/gpushare-annotations.yaml"), "gpu-pod-00")
    assert has_caveat(load("awkward/gpushare-annotations.yaml"), "gpu-rs-03")
    assert len(load("awkward/prometheus-operator-crs.yaml").snapshot.pods) == 5
    assert len(load("awkward/lws-gpu-request-without-limit.yaml").snapshot.refused) == 4
    assert warned(load("awkward/podgroup-too-few-members.yaml"), "(2 of 3)")
    with pytest.raises(podfit.InputError, match=r"unrendered.yaml: PyTorchJob .*Worker.replicas: '\$NUM_NODES'"):
        load("awkward/pytorchjob-unrendered.yaml")


def test_every_other_file_loads_with_nothing_refused():
    for path in sorted(MANIFESTS.glob("*/*")):
        if path.parent.name != "awkward":
            assert podfit.load(path).snapshot.refused == (), path


def test_no_pod_of_a_whole_dump_is_missing_or_counted_twice():
    snapshot = load(*GKE, "dumps/gke-pv-pvc.yaml").snapshot
    kinds = Counter(pod.template.workload.kind if pod.template.workload else "mirror" for pod in snapshot.pods)
    assert kinds == {"Deployment": 69, "StatefulSet": 3, "DaemonSet": 8, "mirror": 2}
    assert (totals(snapshot.pods)["cpu_milli"], snapshot.warnings) == (2956, ())


@pytest.mark.parametrize(
    ("names", "placed"),
    [
        ((*GKE, "apps/online-boutique.yaml"), 9),
        ((*GKE, "apps/argocd-ha.yaml"), 12),
        (("dumps/eks-arm-nodes.json", "apps/online-boutique.yaml"), 0),
        (("open-simulator/nodes.yaml", "open-simulator/app-simple.yaml"), 12),
    ],
)
def test_answers_worked_by_hand(names, placed):
    cluster = load(*names)
    daemons = {pod.name for pod in cluster.snapshot.pods if pod.template.daemon}
    plan = podfit.place(cluster)
    assert (plan.fits, len(set(plan.placements["pod"]) - daemons)) == (False, placed)


def test_copies_of_a_pod_on_a_cluster_in_use():
    cluster = load(*GKE, "cluster-capacity/pod.yaml")
    (name,) = [pod.name for pod in cluster.snapshot.pods if not pod.node]
    assert len(podfit.place(cluster.scale(name, 8)).placements) == 5


def test_the_trace_and_the_catalogs():
    traces = SHARED / "traces"
    for path in traces.glob("openb_pod_list_*.csv"):
        snapshot = podfit.load(traces / "openb_node_list_all_node.csv", path).snapshot
        assert (len(snapshot.pods), snapshot.warnings) == (len(path.read_text().splitlines()) - 1, ())
        assert sum(node.allocatable.get(GPU, 0) for node in snapshot.nodes) == 6212
    assert len(load_catalog(SHARED / "catalogs" / "aws-us-east-1.csv").types) == 60
