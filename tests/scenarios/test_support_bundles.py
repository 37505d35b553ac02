import json

import pytest
import yaml

from podfit import InputError, load
from tests.builders import deployment, live, node, pod, resource
from tests.scenarios.helpers import bound, caveats, pending, saved, warned

NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")
NODE = live(node("n"))
PODS = {
    "default": [live(pod("a", 1, node="n"))],
    "kube-system": [live(pod("dns", 1, node="n", namespace="kube-system"))],
}
WEB = live(deployment("web", 1))
BUDGET = live(resource("policy/v1", "PodDisruptionBudget", "web", spec={"minAvailable": 1, "selector": {}}))


def bare(objects):
    """As a typed client gives the items of a list."""
    return [{key: value for key, value in each.items() if key not in ("apiVersion", "kind")} for each in objects]


def typed_list(kind, objects, version="v1"):
    return json.dumps({"kind": f"{kind}List", "apiVersion": version, "items": bare(objects)}, indent=4) + "\n"


def troubleshoot(folder, is_old=False):
    def save(name, kind, objects, version="v1"):
        text = json.dumps(bare(objects)) if is_old else typed_list(kind, objects, version)
        saved(folder, f"cluster-resources/{name}.json", text)

    save("nodes", "Node", [NODE])
    save("deployments/default", "Deployment", [WEB], "apps/v1")
    save("pod-disruption-budgets/default", "PodDisruptionBudget", [BUDGET], "policy/v1")
    for namespace in NAMESPACES:
        save(f"pods/{namespace}", "Pod", PODS.get(namespace, []))
    saved(folder, "version.yaml", "apiVersion: troubleshoot.sh/v1beta2\nkind: SupportBundle\n")
    saved(folder, "cluster-resources/resources.json", '[{"kind": "APIResourceList", "groupVersion": "v1"}]')
    saved(folder, "cluster-resources/pods/logs/default/a/main.log", "started")
    saved(folder, "host-collectors/journal.gz", b"")


@pytest.mark.parametrize("is_old", [False, True])
def test_a_bundle_of_troubleshoot(tmp_path, is_old):
    troubleshoot(tmp_path / "support-bundle", is_old)
    cluster = load(tmp_path)
    assert (bound(cluster), pending(cluster), caveats(cluster)) == (["a", "dns"], ["web-0"], {})
    assert len(cluster.objects("PodDisruptionBudget")) == 1
    assert warned(cluster, "version.yaml")


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("cluster-resources/pods-errors.json", '{"shop": "forbidden"}', "namespaces-missing"),
        ("cluster-resources/namespaces.json", json.dumps(live(resource("v1", "Namespace", "x"))), "namespaces-missing"),
        ("cluster-resources/jobs-errors.json", '{"shop": "forbidden"}', "workloads-unlisted"),
        (
            "cluster-resources/custom-resources/custom-resources-errors.json",
            '{"rayjobs.ray.io": ""}',
            "workloads-unlisted",
        ),
        ("cluster-resources/custom-resources/custom-resources-errors.json", '{"crdList": ""}', "workloads-unlisted"),
        ("cluster-resources/validating-webhook-configurations-errors.json", '["forbidden"]', "admission-unlisted"),
        ("release.yaml", yaml.dump(deployment("new", 9)), "files-passed-over"),
    ],
    ids=range(7),
)
def test_what_a_bundle_lacks_is_a_caveat(tmp_path, name, content, expected):
    troubleshoot(tmp_path)
    saved(tmp_path, name, content)
    assert set(caveats(load(tmp_path))) == {expected}


@pytest.mark.parametrize("folder", ["resource-quota", "resource-quotas"])
def test_a_quota_is_read_under_the_name_of_any_release(tmp_path, folder):
    troubleshoot(tmp_path)
    quota = live(resource("v1", "ResourceQuota", "few", spec={"hard": {"pods": "1"}}))
    saved(tmp_path, f"cluster-resources/{folder}/default.json", typed_list("ResourceQuota", [quota]))
    assert [each.pod.name for each in load(tmp_path).snapshot.refused] == ["default/web-0"]


@pytest.mark.parametrize(
    ("name", "lacking"),
    [
        ("pod-disruption-budgets-errors", "poddisruptionbudgets.policy"),
        ("pod-disruption-budgets-info", "poddisruptionbudgets.policy"),
        ("storage-errors", "storageclasses.storage.k8s.io"),
    ],
)
def test_an_error_is_noted_under_the_name_of_any_release(tmp_path, name, lacking):
    troubleshoot(tmp_path)
    saved(tmp_path, f"cluster-resources/{name}.json", '{"shop": "forbidden"}')
    assert lacking in load(tmp_path).inventory.unlisted


@pytest.mark.parametrize("stage", ["Mutating", "Validating"])
def test_the_webhooks_of_a_bundle_are_read(tmp_path, stage):
    troubleshoot(tmp_path)
    version = "admissionregistration.k8s.io/v1"
    kind = f"{stage}WebhookConfiguration"
    hooks = live({"apiVersion": version, "kind": kind, "metadata": {"name": "hooks"}, "webhooks": []})
    saved(
        tmp_path, f"cluster-resources/{stage.lower()}-webhook-configurations.json", typed_list(kind, [hooks], version)
    )
    assert len(load(tmp_path).objects(kind)) == 1


def test_one_warning_names_all_that_a_bundle_holds_besides(tmp_path):
    troubleshoot(tmp_path)
    cluster = load(tmp_path)
    assert warned(cluster, "of it were not read: host-collectors/journal.gz, cluster-resources/pods/logs/")
    assert not warned(cluster, "look like no input")


@pytest.mark.parametrize("namespaces", [NAMESPACES, NAMESPACES[:2]])
def test_cluster_info_dump_as_a_folder_and_as_a_stream(tmp_path, namespaces):
    log = '==== START logs for container c of pod x/a ====\n---\n{"a": 1==== END logs for container c of pod x/a ====\n'
    files = {"nodes.json": typed_list("Node", [NODE])}
    for namespace in namespaces:
        files[f"{namespace}/replication-controllers.json"] = typed_list("ReplicationController", [])
        files[f"{namespace}/pods.json"] = typed_list("Pod", PODS.get(namespace, []))
        files[f"{namespace}/a/logs.txt"] = log
    for name, text in files.items():
        saved(tmp_path / "dump", name, text)
    stream = "".join(files.values())
    for source in (tmp_path / "dump", saved(tmp_path, "dump.txt", stream)):
        cluster = load(source)
        assert bound(cluster) == ["a", "dns"]
        assert ("namespaces-missing" in caveats(cluster)) == (namespaces != NAMESPACES)
        assert "poddisruptionbudgets.policy" in cluster.inventory.unlisted
        assert "poddisruptionbudgets.policy" not in load(source, pods=BUDGET).inventory.unlisted
    with pytest.raises(InputError, match="cut short"):
        load(saved(tmp_path, "dump.txt", stream[:-20]))


def test_a_must_gather(tmp_path):
    root = tmp_path / "must-gather.local.1/image-sha256-0"
    machines = live(resource("machine.openshift.io/v1beta1", "MachineSet", "workers", spec={"replicas": 3}))
    files = {
        "cluster-scoped-resources/core/nodes/n.yaml": NODE,
        "namespaces/default/default.yaml": live(resource("v1", "Namespace", "default")),
        "namespaces/default/core/pods.yaml": {"apiVersion": "v1", "items": PODS["default"], "kind": "PodList"},
        "namespaces/default/pods/a/a.yaml": PODS["default"][0],
        "namespaces/kube-system/pods/dns/dns.yaml": PODS["kube-system"][0],
        "namespaces/default/apps/deployments.yaml": {"apiVersion": "apps/v1", "items": [WEB], "kind": "DeploymentList"},
        "namespaces/default/machine.openshift.io/machinesets/workers.yaml": machines,
        "etcd_info/member_list.json": {"kind": "members"},
    }
    for name, document in files.items():
        saved(root, name, "---\n" + yaml.dump(document))
    cluster = load(tmp_path)
    assert (bound(cluster), pending(cluster)) == (["a", "dns"], ["web-0"])
    assert set(caveats(cluster)) == {"namespaces-missing"}
