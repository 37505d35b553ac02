"""Dumps and tables that show only a part of what there is."""

import json

import pytest

import podfit
from podfit import InputError, load
from tests.builders import as_list, deployment, live, node, owned_by, pod, resource, stateful_set, with_metadata
from tests.scenarios.helpers import bound, caveats, running, saved

NODES = {"name": "n", "count": 2, "cpu": 4, "memory": "16Gi"}
WEB = deployment("web", 2, cpu=1, memory="1Gi")
DNS = with_metadata(live(pod("dns", node="n")), namespace="kube-system")
AGENT = owned_by(resource("apps/v1", "DaemonSet", "agent"), [live(pod("agent-a", node="n"))])
DONE = live(pod("done", node="n")) | {"status": {"phase": "Succeeded"}}


def real_node(name):
    made = live(node(name))
    made["status"]["nodeInfo"] = {"kubeletVersion": "v1.35.0"}
    return made


REAL = [real_node("n"), real_node("m")]


def ids(*sources, evicts=False, **tables):
    return set(caveats(load(*sources, **tables), evicts=evicts))


@pytest.mark.parametrize("pods", [[DONE], [live(pod("waiting"))], running("web", 2), AGENT])
def test_real_nodes_need_the_pods_of_the_whole_cluster(pods):
    assert "running-pods-missing" in ids(REAL, pods)
    assert not podfit.consolidate(load(REAL, pods), deterministic=True).proved_yes
    assert not ids(REAL, pods, DNS)
    assert not ids(as_list([*REAL, *pods, WEB]) | {"podfit/unread": []})


def test_node_agents_beside_other_namespaces_show_a_whole_cluster():
    assert not ids(REAL, AGENT, with_metadata(live(pod("web", node="n")), namespace="shop"))


def test_finished_pods_are_no_workloads():
    assert ids(live(node("n")), DONE) == {"no-workloads", "running-pods-missing"}


def test_a_what_if_does_not_make_a_dump_partial():
    assert not caveats(load(REAL, DNS, running("web", 1, node="m")).remove_nodes("n"))


def test_a_dump_of_pods_alone_does_not_show_that_there_is_no_budget():
    dump = [*REAL, DNS, *running("web", 1, node="m")]
    budget = resource("policy/v1", "PodDisruptionBudget", "web", spec={"maxUnavailable": 1, "selector": {}})
    assert not ids(dump)
    assert ids(dump, evicts=True) == ids(dump, deployment("new", 1), evicts=True) == {"budgets-missing"}
    assert podfit.consolidate(load(dump), deterministic=True).conclusion is None
    assert podfit.consolidate(load(dump), deterministic=True, assume="budgets-missing").proved_yes
    assert not ids(dump, live(budget), evicts=True)
    assert not ids(dump, live(deployment("web", 1)), evicts=True)
    assert not ids(as_list(dump) | {"podfit/unread": []}, evicts=True)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("name,READY,cpu\nweb,50/50,1", {"unread-pod-data"}),
        ("name,ready,cpu\nweb,50,1", {"unread-pod-data"}),
        ("name,scale,cpu\nweb,10-50,1", {"unread-pod-data"}),
        ("name,daemonset,cpu\nweb,true,1", {"unread-pod-data"}),
        ("name,type,cpu\nweb,DaemonSet,1", {"unread-pod-data"}),
        ("name,READY,cpu\nweb,1/1,1", set()),
        ("name,READY,RESTARTS,cpu\nweb,2/2,0,1", set()),
        ("name,READY,replicas,cpu\nweb,2/2,2,1", set()),
        ("name,daemonset,type,cpu\nweb,false,Deployment,1", set()),
        ("name,cpu,memory,replicas\nweb,,,50", {"blank-pod-cells"}),
        ("name,cpu,memory,replicas\nweb,0,0,50", set()),
        ("name,cpu,replicas\nweb,1,", {"blank-pod-cells"}),
        ("name,cpu,replicas\nweb,1,\ndb,1,1", {"blank-pod-cells"}),
        ("name,cpu,replicas\nweb,1,\ndb,1,3\napi,1,2", {"blank-pod-cells"}),
        ("name,cpu,replicas\nweb,1,3\ndb,1,\napi,1,", set()),
        ("name,cpu\n", {"empty-input"}),
    ],
)
def test_pod_tables(tmp_path, table, expected):
    assert ids(WEB, saved(tmp_path, "pods.csv", table), nodes=NODES) == expected


@pytest.mark.parametrize(
    ("name", "document", "expected"),
    [
        ("dump.json", as_list([]), "empty-input"),
        ("nodes.json", as_list([]), "empty-node-input"),
        ("dump.json", as_list([pod("a")]) | {"metadata": {"continue": "abc"}}, "list-incomplete"),
        ("dump.json", as_list([pod("a")]) | {"metadata": {"remainingItemCount": 9}}, "list-incomplete"),
        (
            "dump.json",
            {"kind": "NodeList", "items": [node("a")], "metadata": {"continue": "b"}},
            "unread-node-capacity",
        ),
    ],
)
def test_lists_that_lack_items(tmp_path, name, document, expected):
    assert ids(WEB, saved(tmp_path, name, json.dumps(document)), nodes=NODES) == {expected}


def test_a_node_of_unstated_size_forbids_a_no():
    assert podfit.place(load(WEB, nodes={"name": "n", "cpu": 4})).fits is None
    assert podfit.place(load(WEB, nodes={"name": "n", "cpu": 4, "memory": 0})).fits is False
    assert podfit.place(load(pods={"name": "p", "cpu": 5}, nodes={"name": "n", "cpu": 4})).fits is False
    assert podfit.size(load(WEB), [{"name": "s", "cpu": 4, "price": 1}]).fits is None
    sized = podfit.size(load(WEB), [{"name": "s", "cpu": 4, "memory": "8Gi", "price": 1}])
    assert podfit.place(load(WEB).add_nodes(sized.nodes)).fits is None


def test_a_claim_template_replaces_the_volume_of_its_name():
    database = stateful_set("db", 1)
    database["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": {}}]
    database["spec"]["template"]["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    cluster = load(database, nodes=NODES)
    assert cluster.snapshot.pods[0].template.claims == ("default/data-db-0",)
    assert podfit.place(cluster).fits


def test_the_frames_of_a_cluster_are_refused_with_what_to_do():
    cluster = load(WEB, nodes=NODES)
    for frame in (cluster.nodes, cluster.pods):
        with pytest.raises(InputError, match="pass the cluster itself"):
            load(frame)


def test_bind_takes_an_answer():
    cluster = load(WEB, nodes=NODES)
    plan = podfit.place(cluster)
    assert bound(cluster.bind(plan)) == bound(cluster.cordon("n-1").bind(plan)) == ["web-0", "web-1"]
    with pytest.raises(InputError, match="cannot bind a list"):
        cluster.bind(["web-0"])
