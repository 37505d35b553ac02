"""What `size` exports, and the cluster that its `apply` gives."""

import csv
import json
import os
from pathlib import Path

import pytest
import yaml

import podfit
from podfit.encoding.errors import InputError
from tests.builders import (
    ZONE,
    attach_limit,
    daemon_set,
    deployment,
    live,
    node,
    node_affinity,
    owned_by,
    pod,
    resource,
    toleration,
)

TYPE = "node.kubernetes.io/instance-type"
ZONES = ["us-east-1a", "us-east-1b"]
LABELS = "team=y,node-role.kubernetes.io/worker="
CATALOG = [{"name": "m5.large", "cpu": 2, "memory": "8Gi", "price": 1, "labels": LABELS, "taints": "own=1:NoSchedule"}]


def web(**fields):
    return deployment("web", 4, cpu="1500m", tolerations=[toleration("own")], **fields)


def size(*objects, catalog=CATALOG, **options):
    return podfit.size(objects, catalog, **{"zones": ZONES, "deterministic": True, "time_limit": 1} | options)


@pytest.fixture(scope="module")
def sized():
    return size(web())


def documents(path):
    return list(yaml.safe_load_all(path.read_text()))


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


def test_node_groups_tell_what_a_user_sets_from_what_a_node_gets_anyway(sized, tmp_path):
    sized.export(tmp_path / "groups.csv", "node_groups")
    rows = list(csv.DictReader((tmp_path / "groups.csv").read_text().splitlines()))
    assert [(row["zone"], row["type"], row["count"]) for row in rows] == [(zone, "m5.large", "2") for zone in ZONES]
    assert rows[0]["labels"] == "node-role.kubernetes.io/worker=,team=y"
    assert rows[0]["taints"] == "own=1:NoSchedule"
    assert {f"{ZONE}=us-east-1a", "kubernetes.io/arch=amd64"} <= set(rows[0]["automatic_labels"].split(","))


def test_a_yaml_file_gets_a_static_node_pool_for_each_group_without_restricted_labels(sized, tmp_path):
    sized.export(tmp_path / "fleet.yaml")
    first, second = documents(tmp_path / "fleet.yaml")
    required = {
        TYPE: "m5.large",
        ZONE: "us-east-1a",
        "karpenter.sh/capacity-type": "on-demand",
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
    }
    node_spec = {
        "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
        "requirements": [{"key": key, "operator": "In", "values": [value]} for key, value in required.items()],
        "taints": [{"key": "own", "value": "1", "effect": "NoSchedule"}],
    }
    assert first["spec"] == {"replicas": 2, "template": {"metadata": {"labels": {"team": "y"}}, "spec": node_spec}}
    assert [each["metadata"]["name"] for each in (first, second)] == [f"podfit-m5-large-{zone}" for zone in ZONES]
    assert 'team: "y"' in (tmp_path / "fleet.yaml").read_text()


def test_node_pools_take_the_inputs_node_class_and_never_its_names(tmp_path):
    node_class = {"group": "eks.amazonaws.com", "kind": "NodeClass", "name": "private"}
    spec = {"template": {"spec": {"nodeClassRef": node_class, "requirements": []}}}
    own = resource("karpenter.sh/v1", "NodePool", "podfit-m5-large-us-east-1a", spec=spec)
    size(web(), own).export(tmp_path / "fleet.json")
    pools = json.loads((tmp_path / "fleet.json").read_text())["items"]
    assert pools
    assert all(each["spec"]["template"]["spec"]["nodeClassRef"] == node_class for each in pools)
    assert own["metadata"]["name"] not in [each["metadata"]["name"] for each in pools]


@pytest.mark.parametrize(
    "rule",
    [
        {"nodeSelector": {"node-role.kubernetes.io/worker": ""}},
        {"affinity": node_affinity("karpenter.sh/nodepool", "DoesNotExist")},
    ],
)
def test_no_node_pool_is_written_whose_nodes_a_workload_would_refuse(tmp_path, rule):
    sized = size(web(**rule))
    with pytest.raises(InputError, match="default/web selects nodes by"):
        sized.export(tmp_path / "fleet.yaml")
    sized.export(tmp_path / "fleet")
    assert documents(tmp_path / "fleet/nodepools.yaml") == []


def test_bindings_are_for_the_optimal_policy_or_on_request(sized, tmp_path):
    packed = size(web(), policy="optimal", kube=False)
    for answer, name, table in [
        (packed, "packed.yaml", None),
        (packed, "packed", None),
        (sized, "asked.yaml", "placements"),
    ]:
        with pytest.warns(UserWarning, match="No Binding for 4 pods"):
            answer.export(tmp_path / name, table)
    for name in ("packed.yaml", "packed/bindings.yaml", "asked.yaml"):
        assert documents(tmp_path / name)[0]["items"] == []
        assert "# No Binding for 4 pods" in (tmp_path / name).read_text()
    sized.export(tmp_path / "asked.yaml", overwrite=True)
    assert documents(tmp_path / "asked.yaml")[0]["kind"] == "NodePool"


def test_a_folder_is_replaced_only_while_it_is_as_podfit_wrote_it(sized, tmp_path):
    folder = tmp_path / "fleet"
    sized.export(folder)
    assert {"kustomization.yaml", "nodepools.yaml", "node-groups.csv"} < contents(folder).keys()
    with pytest.raises(InputError, match="overwrite=True"):
        sized.export(folder)
    sized.export(folder, overwrite=True)
    for name in ("notes.txt", "nodepools.yaml"):
        (folder / name).write_text("mine")
        before = contents(folder)
        with pytest.raises(InputError, match=f"did not write {name}"):
            sized.export(folder, overwrite=True)
        assert contents(folder) == before
        (folder / name).unlink()
    assert os.listdir(tmp_path) == ["fleet"]


def test_a_folder_whose_line_ends_git_has_converted_is_replaced(sized, tmp_path):
    sized.export(folder := tmp_path / "fleet")
    written = contents(folder)
    for line_end in (b"\n", b"\r\n"):
        for path in folder.iterdir():
            path.write_bytes(line_end.join([*path.read_bytes().splitlines(), b""]))
        sized.export(folder, overwrite=True)
        assert contents(folder) == written


def test_a_full_disk_is_reported_under_the_name_of_the_folder(sized, tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InputError, match=r"^export: \S+fleet: No space left"):
        sized.export(tmp_path / "fleet")
    assert not os.listdir(tmp_path)


def test_node_pools_replace_no_file_of_the_users(sized, tmp_path):
    (tmp_path / "pools.yaml").write_text("kind: NodePool")
    with pytest.raises(InputError, match="did not write"):
        sized.export(tmp_path / "pools.yaml", overwrite=True)


def test_a_failed_export_leaves_the_old_folder(sized, tmp_path, monkeypatch):
    folder = tmp_path / "fleet"
    sized.export(folder)
    before = contents(folder)
    rename = Path.rename

    def fail_to_put_the_new_one_in_place(path, target):
        if target == folder and (path / "bindings.yaml").exists():
            raise OSError(28, "No space left on device")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", fail_to_put_the_new_one_in_place)
    with pytest.raises(InputError, match="No space left"):
        size(web(), policy="optimal", kube=False).export(folder, overwrite=True)
    assert contents(folder) == before
    assert os.listdir(tmp_path) == ["fleet"]


def test_the_summary_ends_with_what_to_do(sized):
    assert any(step.startswith("Create the 2 node groups") for step in sized.overview().steps.items)


def running_cluster():
    """A full node with an attach limit, a static pod and the pod of a DaemonSet that is not in the input."""
    host = live(node("a", 2, labels={TYPE: "m5.large"}, zone=ZONES[0]))
    static = pod("proxy-a", "100m", namespace="kube-system", node="a", annotations={"kubernetes.io/config.mirror": "1"})
    agent = owned_by(live(daemon_set("agent", cpu="100m")), [live(pod("agent-1", "100m", node="a"))])
    return podfit.load(host, attach_limit("a", 3), live(static), agent, deployment("web", 3, cpu="1500m"))


@pytest.mark.parametrize("is_new_fleet", [False, True])
def test_apply_gives_the_nodes_and_pods_that_the_search_had(is_new_fleet):
    cluster = running_cluster().new_fleet() if is_new_fleet else running_cluster()
    catalog = [{"name": "m5.large", "cpu": 2, "memory": "8Gi", "price": 1}]
    sized = podfit.size(cluster, catalog, deterministic=True, time_limit=1)
    grown = sized.apply(bind=False).snapshot
    assert grown.nodes == sized.prepared.snapshot.nodes
    assert {each.name for each in grown.pods} == {each.name for each in sized.prepared.snapshot.pods}
    assert sum(each.template.daemon for each in grown.pods) == len(grown.nodes)
    assert grown.nodes[-1].attach_limits == (("disk.csi.test", 3),)
    bound = sized.apply().snapshot
    assert len(bound.pods) == len(grown.pods)
    assert all(each.node for each in bound.pods)


def test_the_steered_cluster_that_apply_gives_holds_under_kube_scheduler(tmp_path):
    workloads = [deployment("large", 4, cpu="7", memory="1Gi"), deployment("small", 16, cpu="250m", memory="6Gi")]
    catalog = [
        {"name": "compute", "cpu": 7, "memory": "8Gi", "price": 7},
        {"name": "memory", "cpu": 1, "memory": "24Gi", "price": 3},
    ]
    sized = size(*workloads, catalog=catalog, policy="steered")
    assert sized.conclusion is True
    assert sized.cost == 40
    assert len(sized.patches)
    grown = sized.apply(bind=False)
    selected = {each.template.workload.name for each in grown.snapshot.pods if each.template.spec.node_selector}
    assert selected == {f"default/{name}" for name in sized.patches["name"]}
    assert podfit.place(grown, policy="kube", deterministic=True).placed == 20
    sized.export(tmp_path / "fleet")
    (component,) = documents(tmp_path / "fleet/kustomization.yaml")
    assert [each["target"]["name"] for each in component["patches"]] == list(sized.patches["name"])
