"""Expansion, admission and snapshots, against a real API server and controller manager."""

import dataclasses
import json
import os
import subprocess
from collections import Counter

import pytest
from msgspec import inspect
from msgspec.structs import replace

import podfit
from podfit.scenarios.formats import decoding
from podfit.scenarios.formats.excerpts import RESOURCES
from tests.builders import (
    container,
    daemon_set,
    deployment,
    namespace,
    node,
    replica_set,
    resource,
    sidecar,
    stateful_set,
    taint,
    template,
    with_spec,
)
from tests.kube.control_plane import ControlPlane, Program
from tests.scenarios.helpers import warned

pytestmark = pytest.mark.kube

MADE_UP = ("pod-template-hash", "controller-revision-hash", "controller-uid", "batch.kubernetes.io/controller-uid")


def job(name, **spec):
    return resource(
        "batch/v1", "Job", name, "default", spec={"template": template(cpu=1, restartPolicy="Never"), **spec}
    )


LIMITS = [{"type": "Container", "max": {"cpu": "2"}, "defaultRequest": {"cpu": "100m"}, "min": {"memory": "8Mi"}}]
ON_HOST = [{**container(), "ports": [{"containerPort": 9100}]}]
SETTING = [
    node("plain"),
    node("cordoned", unschedulable=True),
    node("gpu", taints=[taint("gpu")], labels={"pool": "gpu"}),
    namespace("default"),
    namespace("limited"),
    resource("v1", "LimitRange", "range", "limited", spec={"limits": LIMITS}),
    resource(
        "node.k8s.io/v1",
        "RuntimeClass",
        "kata",
        handler="kata",
        overhead={"podFixed": {"cpu": "250m"}},
        scheduling={"nodeSelector": {"vm": "yes"}},
    ),
]
WORKLOADS = [
    deployment("web", 3, cpu="250m", initContainers=[sidecar(cpu=1), container("init", cpu=2)]),
    deployment("kata", None, cpu=1, runtimeClassName="kata"),
    deployment("limits", 1, containers=[{**container(), "resources": {"limits": {"cpu": "2", "nvidia.com/gpu": "1"}}}]),
    deployment("defaulted", 2, "limited"),
    deployment("too-large", 2, "limited", cpu=3),
    replica_set("set", 2, memory="1Gi"),
    resource(
        "v1", "ReplicationController", "old", "default", spec={"replicas": 2, "template": template(labels={"a": "b"})}
    ),
    with_spec(stateful_set("db", 2, cpu=1), podManagementPolicy="Parallel", ordinals={"start": 3}),
    daemon_set("agent", cpu="10m"),
    daemon_set("exporter", hostNetwork=True, containers=ON_HOST, tolerations=[{"key": "gpu", "operator": "Exists"}]),
    daemon_set("nowhere", nodeSelector={"pool": "gpu"}),
    job("few", parallelism=5, completions=3),
    job("indexed", parallelism=2, completions=6, completionMode="Indexed"),
    job("queue", parallelism=2),
    job("held", suspend=True),
]


def kubectl(*arguments, objects=None):
    text = objects and json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    return subprocess.run(["kubectl", *arguments], input=text, text=True, check=True, capture_output=True).stdout


def dump(names):
    return json.loads(kubectl("get", ",".join(names), "--all-namespaces", "--output=json"))


def shapes(cluster):
    """How many pods there are of each kind, apart from the values that a controller makes up."""
    return Counter(
        (
            pod.template.workload.kind,
            pod.template.workload.name,
            pod.target,
            tuple((key, "" if key in MADE_UP else value) for key, value in pod.template.labels),
            replace(pod.template.spec, tolerations=frozenset(pod.template.spec.tolerations)),
        )
        for pod in cluster.snapshot.pods
    )


@pytest.fixture(scope="module")
def live_cluster():
    """The workloads, once the real controllers have made their pods."""
    with ControlPlane() as plane, pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(plane.kubeconfig))
        patch.setenv("KUBECACHEDIR", str(plane.folder / "cache"))
        patch.setenv("PATH", os.environ.get("KUBE_BIN", "") + os.pathsep + os.environ["PATH"])
        kubectl("apply", "--filename=-", objects=SETTING)
        kubectl("apply", "--filename=-", objects=WORKLOADS)
        controllers = "deployment,replicaset,replicationcontroller,statefulset,daemonset,job"
        flags = [
            f"--kubeconfig={plane.kubeconfig}",
            f"--controllers={controllers}",
            "--leader-elect=false",
            "--secure-port=0",
        ]
        with Program(plane.folder, "kube-controller-manager", *flags) as manager:
            counts = []

            def settled():
                counts.append(len(dump(["pods"])["items"]))
                return len(counts) >= 4 and counts[-1] == counts[-4] > 0

            manager.wait_until(settled, 90, pause=1)
        yield plane


def test_expansion_and_admission_agree_with_the_real_controllers(live_cluster):
    predicted = podfit.load(SETTING, WORKLOADS)
    assert shapes(predicted) == shapes(podfit.load(dump(["pods", "nodes"])))
    assert len(predicted.snapshot.refused) == 2


def test_applying_the_same_manifests_changes_nothing(live_cluster):
    whole = dump(["all", "nodes", "limitranges", "runtimeclasses"])
    assert podfit.load(whole, WORKLOADS).snapshot.pods == podfit.load(whole).snapshot.pods


def knowing_all_webhooks(snapshot):
    """A snapshot records that the cluster has no webhook, whereas a dump may just have left them out."""

    def known(template):
        return replace(template, unread_validators=())

    refused = tuple(
        replace(each, pod=replace(each.pod, template=known(each.pod.template))) for each in snapshot.refused
    )
    return dataclasses.replace(snapshot, refused=tuple(refused), daemon_sets=tuple(map(known, snapshot.daemon_sets)))


def test_a_snapshot_loads_as_the_whole_dump_does(live_cluster, tmp_path):
    served = kubectl("api-resources", "--output=name").split()
    whole = podfit.load(dump([each.name for each in RESOURCES if each.name in served]))
    assert podfit.snapshot(tmp_path / "out.json").warnings == []
    # Only the snapshot records the server's release, which is too old to batch pods.
    expected = dataclasses.replace(knowing_all_webhooks(whole.snapshot), may_batch=False)
    assert podfit.load(tmp_path / "out.json").snapshot == expected
    assert "last-applied" not in (tmp_path / "out.json").read_text()


def test_a_snapshot_by_a_user_who_may_not_list_everything(live_cluster, tmp_path, monkeypatch):
    kubectl("create", "clusterrole", "planner", "--verb=list", "--resource=nodes,pods")
    kubectl("create", "clusterrolebinding", "planner", "--clusterrole=planner", "--user=planner")
    config = json.loads(live_cluster.kubeconfig.read_text())
    for name in ("planner", "stranger"):
        config["users"].append({"name": name, "user": {**config["users"][0]["user"], "as": name}})
        config["contexts"].append({"name": name, "context": {**config["contexts"][0]["context"], "user": name}})
    (tmp_path / "config").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    assert "deployments.apps" in podfit.snapshot(tmp_path / "out.json", "planner").unread
    assert warned(podfit.load(tmp_path / "out.json"), "deployments.apps")
    with pytest.raises(podfit.InputError, match="forbidden"):
        podfit.snapshot(tmp_path / "out.json", "stranger")


def test_no_real_field_is_taken_for_a_slip(live_cluster):
    definitions = json.loads(kubectl("get", "--raw=/openapi/v2"))["definitions"]

    def objections(kind, schema, path):
        schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
        if isinstance(kind, inspect.UnionType):
            yield from objections(kind.types[0], schema, path)
        elif isinstance(kind, inspect.VarTupleType):
            yield from objections(kind.item_type, schema["items"], path)
        elif isinstance(kind, inspect.StructType):
            fields = {field.encode_name: field.type for field in kind.fields}
            for name, inner in schema.get("properties", {}).items():
                if name in fields:
                    yield from objections(fields[name], inner, f"{path}.{name}")
                elif decoding.objection(kind.cls, name):
                    yield f"{path}.{name}"

    rows = [line.split() for line in kubectl("api-resources", "--no-headers").splitlines()]
    kinds = {f"{row[0]}.{row[-3].rpartition('/')[0]}".rstrip("."): (row[-3], row[-1]) for row in rows}
    schemas = {
        (f"{each['group']}/{each['version']}".lstrip("/"), each["kind"]): schema
        for schema in definitions.values()
        for each in schema.get("x-kubernetes-group-version-kind", ())
    }
    served = [each for each in RESOURCES if each.name in kinds]
    assert len(served) > 20
    assert [
        path
        for each in served
        for path in objections(inspect.type_info(each.record), schemas[kinds[each.name]], each.name)
    ] == []
