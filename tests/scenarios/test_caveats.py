"""What was not read, not supplied or not understood, and which answers it bears on."""

import gzip
import io
import re
from pathlib import Path

import pytest

import podfit
from podfit import load
from podfit.encoding.caveat_kinds import CAVEAT_KINDS
from podfit.encoding.caveats import caveat, merged
from podfit.encoding.disruption import Pin, pins_against_moving
from podfit.encoding.signatures import sign
from podfit.scenarios.buying.catalog import load_catalog
from podfit.scenarios.formats.excerpts import RESOURCES
from podfit.solver.prepared import Prepared
from tests.builders import (
    anti_affinity,
    as_list,
    bound_claim,
    claim,
    daemon_set,
    deployment,
    live,
    namespace,
    node,
    nodes,
    owned_by,
    pod,
    priority_class,
    resource,
    stateful_set,
    storage_class,
)
from tests.scenarios.helpers import caveats, pending, running, saved

NODES = {"name": "n", "count": 2, "cpu": 4, "memory": "16Gi"}
ROOMY = [node("n", cpu=8), node("m", cpu=8)]
WEB = deployment("web", 2, cpu=1)
DEVICE = {"resourceClaims": [{"name": "gpu"}]}


def ids(cluster, **occasions):
    return set(caveats(cluster, **occasions))


def ids_if_moved(cluster):
    return {each.id for each in cluster.snapshot.caveats_for(each.template for each in cluster.snapshot.pods)}


def test_the_manual_lists_every_id_with_what_it_hides():
    manual = (Path(__file__).parents[2] / "docs/inputs.md").read_text()
    listed = dict(re.findall(r"^\| `([a-z-]+)` \| (demand|rule|capacity) \|", manual, re.MULTILINE))
    assert listed == {name: kind.hides for name, kind in CAVEAT_KINDS.items()}


def test_caveats_of_one_kind_become_one_row():
    (row,) = merged(caveat("claim-missing", name) for name in "abcdea")
    assert row.subjects == tuple("abcde")
    assert row.message.endswith(": a, b, c and 2 more.")


def test_a_running_pod_with_a_caveat_stays_unless_it_is_assumed():
    cluster = load(ROOMY, running("gpu", 1, **DEVICE), running("web", 1))
    prepared = Prepared(cluster.snapshot)
    assert (ids(cluster), ids_if_moved(cluster)) == (set(), {"resource-claims"})
    assert pins_against_moving(prepared.encoding, prepared.bound_pods) == [Pin.CAVEAT, None]
    assert pins_against_moving(prepared.encoding, prepared.bound_pods, ["resource-claims"]) == [None, None]


@pytest.mark.parametrize(("cpu", "is_proved"), [(5, True), (3, False)])
def test_a_no_stands_if_moving_the_pods_with_caveats_would_not_help(cpu, is_proved):
    full = load(ROOMY, running("a", 1, cpu=cpu, **DEVICE), running("b", 1, node="m", cpu=cpu, **DEVICE))
    assert (podfit.consolidate(full, deterministic=True).bound == 0) == is_proved
    assert podfit.make_room(full.add(pod("big", cpu=6)), deterministic=True).fits is (False if is_proved else None)


def test_pods_share_a_signature_only_if_their_caveats_are_of_the_same_kinds():
    snapshot = load(pod("a", claims=["x"]), pod("b", claims=["y"]), pod("c")).snapshot
    assert sign(snapshot).of_pod.tolist() == [0, 0, 1]


@pytest.mark.parametrize("content", ["", "\n", "---\n# Source: chart/templates/web.yaml\n---\n"])
@pytest.mark.parametrize("name", ["chart.yaml", "chart"])
def test_a_failed_render_forbids_a_yes_even_beside_good_input(tmp_path, name, content):
    cluster = load(ROOMY, WEB, saved(tmp_path, name, content))
    assert ids(cluster) == {"empty-input"}
    assert podfit.place(cluster).fits is None
    assert podfit.place(cluster, assume=["empty-input"]).fits


def test_empty_standard_input_is_a_failed_render(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO()))
    assert ids(load(ROOMY, WEB, "-")) == {"empty-input"}


def test_input_that_says_it_is_empty_is_understood(tmp_path):
    assert not ids(load(WEB, as_list([])))
    assert not ids(load(deployment("web", 0)))
    assert ids(load(WEB, nodes=saved(tmp_path, "empty.csv", ""))) == {"empty-node-input"}


def test_nodes_alone_have_room_to_measure_but_nothing_that_fits():
    cluster = load(nodes=NODES | {"gpu": 1, "labels": "rack=a"})
    assert podfit.headroom(cluster, pod("a", cpu=1)).proved_yes
    assert not podfit.fragmentation(cluster).caveats.height
    assert not podfit.place(cluster).proved_yes
    assert not podfit.consolidate(cluster).proved_yes
    assert not podfit.make_room(cluster).proved_yes
    assert not podfit.drain(cluster, "n-0").proved_yes
    assert not podfit.size(cluster, [{"name": "s", "cpu": 2, "price": 1}]).proved_yes


def test_live_nodes_need_their_pods():
    dumped = [live(each) for each in ROOMY]
    assert ids(load(dumped, WEB)) == {"running-pods-missing"}
    assert ids(load(dumped, WEB).bind({"default/web-0": "n"})) == {"running-pods-missing"}
    assert not ids(load(dumped, WEB).add(running("db", 1)))
    assert not ids(load(dumped, WEB, pods={"name": "db", "node": "n"}))
    assert not ids(load(as_list(dumped) | {"podfit/unread": []}, WEB))


def test_pods_need_their_nodes():
    assert ids(load(ROOMY, pod("a", node="typo"))) == {"pods-without-node"}
    assert ids(load(ROOMY, running("web", 1, node="elsewhere"))) == {"pods-without-node", "nodes-missing"}
    assert not ids(load(ROOMY, running("web", 1, node="gone", terminating=True)))


def test_a_daemon_set_that_is_known_only_by_a_few_pods_bears_on_new_nodes():
    owner = resource("apps/v1", "DaemonSet", "agent")
    cluster = load(list(map(live, nodes("n", 3))), owned_by(owner, [live(pod("agent-a", cpu=1, node="n-0"))]))
    assert (ids(cluster), ids(cluster, adds_nodes=True)) == (set(), {"daemon-set-missing"})


def denied(name, *objects, **options):
    return load(as_list([*ROOMY, *running("web", 1), *objects]) | {"podfit/unread": [name]}, **options)


@pytest.mark.parametrize(
    ("name", "occasions", "expected"),
    [
        ("poddisruptionbudgets.policy", {"evicts": True}, "budgets-unlisted"),
        ("daemonsets.apps", {"adds_nodes": True}, "daemon-sets-unlisted"),
    ],
)
def test_a_denied_resource_bears_on_its_own_occasion(name, occasions, expected):
    assert (ids(denied(name)), ids(denied(name), **occasions)) == (set(), {expected})


def test_a_denied_resource_bears_on_the_pods_that_depend_on_it():
    stored = [*bound_claim("data"), pod("db", claims=["data"])]
    assert ids(denied("resourcequotas", pod("new"))) == {"admission-unlisted"}
    assert ids(denied("csinodes.storage.k8s.io", *stored)) == {"storage-unlisted"}
    assert not ids(denied("storageclasses.storage.k8s.io", *stored))
    assert ids(denied("horizontalpodautoscalers.autoscaling", hpa="max")) == {"autoscaler-growth"}
    assert not podfit.headroom(denied("limitranges"), pod("new", cpu=1)).proved_yes


def test_only_denied_workloads_and_admission_bear_on_moving_a_pod():
    always = {each.name.partition(".")[0] for each in RESOURCES[2:] if ids_if_moved(denied(each.name))}
    assert always == {
        "schedulerconfigurations",
        *("replicationcontrollers", "deployments", "replicasets", "statefulsets", "jobs", "pytorchjobs", "mpijobs"),
        *("tfjobs", "jobsets", "leaderworkersets", "rayclusters", "clusters", "strimzipodsets"),
        *("jaxjobs", "rayjobs", "rayservices", "trainjobs", "sparkapplications", "appwrappers"),
        *("xgboostjobs", "paddlejobs"),
        *(
            "namespaces",
            "limitranges",
            "resourcequotas",
            "verticalpodautoscalers",
            "mutatingadmissionpolicies",
            "mutatingwebhookconfigurations",
        ),
        *("validatingwebhookconfigurations", "validatingadmissionpolicies", "validatingadmissionpolicybindings"),
    }


def test_a_claim_or_volume_that_the_input_lacks():
    _, bound = bound_claim("data")
    assert ids_if_moved(load(ROOMY, running("db", 1, claims=["data"]))) == {"claim-missing"}
    assert ids(load(bound, pod("db", claims=["data"]))) == {"volume-missing"}
    assert ids(load(live(claim("data", "fast")), pod("db", claims=["data"]))) == {"claim-unbound"}
    assert not ids(load(claim("data", "fast"), pod("db", claims=["data"])))


def test_a_replaced_stateful_pod_keeps_the_claim_that_the_dump_lacks():
    database = stateful_set("db", 1, cpu=2)
    database["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": {}}]
    old = owned_by(database, [live(pod("db-0", cpu=1, node="n", labels={"app": "db"}, claims=["data-db-0"]))])
    assert not ids(load(ROOMY, database))
    assert ids(load(ROOMY, database, old)) == {"claim-missing"}


@pytest.mark.parametrize(
    ("driver", "zones", "expected"),
    [("ebs.csi.aws.com", "a,b", {"immediate-volume"}), ("ebs.csi.aws.com", "a", set()), ("nfs", "a,b", set())],
)
def test_an_immediate_disk_may_land_in_another_zone(driver, zones, expected):
    objects = [storage_class("now", driver, "Immediate"), claim("data", "now"), pod("db", claims=["data"])]
    assert ids(load(objects, nodes=NODES, zones=zones)) == expected


def test_copies_share_an_unbound_claim_of_the_cluster():
    cluster = load(ROOMY, node("other"), storage_class("disk"), claim("data", "disk"))
    answer = podfit.headroom(cluster, pod("a", cpu=1, claims=["data"]))
    assert answer.proved_yes
    assert answer.placements["node"].n_unique() == 1


def test_classes_that_the_input_lacks():
    urgent = pod("a", priorityClassName="urgent")
    assert ids(load(pod("a", runtimeClassName="kata"))) == {"runtime-class-missing"}
    assert not ids(load(pod("a", runtimeClassName="nvidia")))
    assert (ids(load(urgent)), ids(load(urgent), preempts=True)) == (set(), {"priority-of-pending"})
    assert ids(load(urgent, ROOMY).bind({"a": "n"}), preempts=True) == {"priority-of-running"}
    assert ids(load(urgent, live(priority_class("other", 5)))) == {"priority-class-absent"}


def test_limit_ranges_matter_only_where_their_defaults_differ():
    ranges = [
        resource("v1", "LimitRange", cpu, spec={"limits": [{"type": "Container", "defaultRequest": {"cpu": cpu}}]})
        for cpu in "12"
    ]
    assert ids(load(ranges, pod("a"))) == {"limit-ranges"}
    assert not ids(load(ranges, pod("a", cpu=1)))


def test_a_namespace_selector_needs_the_namespaces():
    apart = pod("a", affinity=anti_affinity("db", namespaceSelector={"matchLabels": {"team": "x"}}))
    assert ids(load(apart)) == {"namespace-anti-affinity"}
    assert not ids(load(apart, namespace("default")))
    assert not ids(load(pod("a", affinity=anti_affinity("db", namespaceSelector={}))))


def test_a_scheduler_that_nothing_describes():
    assert ids(load(pod("a", schedulerName="ours"))) == {"unknown-scheduler"}
    assert not ids(load(pod("a", schedulerName="volcano")))
    assert not ids(load(pod("a", schedulerName="ours")).with_scheduler(podfit.Profile()))


def test_autoscalers_that_are_not_applied():
    target = {"kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "maxReplicas": 9}
    horizontal = live(resource("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=spec))
    dump = load(ROOMY, running("web", 1), horizontal)
    assert (ids(dump), ids(dump.with_options(hpa="max"))) == (set(), {"autoscaler-growth"})
    assert not ids(load(pod("other"), horizontal, hpa="max"))
    for mode, expected in (("Auto", {"vertical-autoscaler"}), ("Off", set())):
        spec = {"targetRef": target, "updatePolicy": {"updateMode": mode}}
        assert ids(load(WEB, resource("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "web", spec=spec))) == expected


@pytest.mark.parametrize("title", ["Instances", "QTY", "Replica count", "copies"])
def test_common_spellings_of_a_count_are_read(title):
    cluster = load(pods={"name": "web", title: 3, "cpu": 1})
    assert (len(pending(cluster)), ids(cluster)) == (3, set())


def test_a_spelling_of_a_count_does_not_say_what_a_table_holds():
    with pytest.raises(podfit.InputError, match="cannot tell whether"):
        load({"name": "web", "Instances": 3, "cpu": 1})


@pytest.mark.parametrize(
    ("title", "cell"),
    [("Anzahl", "50"), ("desired", "5"), ("disk", "20Gi"), ("anti-affinity", "host"), ("where", "pool=gpu")],
)
def test_an_unknown_pod_column_may_hide_demand(title, cell):
    assert ids(load(pods={"name": "web", "cpu": 1, title: cell})) == {"unread-pod-data"}


@pytest.mark.parametrize(
    ("title", "cell"),
    [
        *(("Owner", "ann"), ("team", "42"), ("Notes", "needs 2 GPUs"), ("AGE", "12"), ("Cost center", "4711")),
        *(("Status", "Running"), ("node owner", "ops"), ("language", "Go"), ("Anzahl", ""), ("#", "1")),
    ],
)
def test_a_column_for_people_is_harmless(title, cell):
    assert not ids(load(pods={"name": "web", "cpu": 1, title: cell}, nodes={"name": "n", "cpu": 1, title: cell}))


@pytest.mark.parametrize(
    ("title", "cell", "expected"),
    [
        ("Anzahl", "50", "unread-node-capacity"),
        ("reserved cpu", "2", "unread-node-rule"),
        ("Status", "NotReady", "unread-node-rule"),
        ("Sperre", "gpu=yes:NoSchedule", "unread-node-rule"),
    ],
)
def test_an_unknown_node_column_may_hide_capacity_or_a_rule(title, cell, expected):
    assert ids(load(WEB, nodes={"name": "n", "cpu": 4, title: cell})) == {expected}


def test_a_column_that_may_be_a_label_matters_to_a_pod_that_reads_one():
    racked = NODES | {"aisle": "r1"}
    assert not ids(load(WEB, nodes=racked))
    assert ids(load(pod("a", nodeSelector={"aisle": "r1"}), nodes=racked)) == {"unread-node-capacity"}
    assert ids(load(pod("a", affinity=anti_affinity("a", "aisle")), nodes=racked)) == {"unread-node-rule"}
    by_other_label = pod("a", nodeSelector={"example.com/rack": "r1"})
    assert ids(load(by_other_label, nodes=NODES | {"rack": "r1"})) == {"unread-node-capacity"}


def test_a_catalog_has_caveats_too():
    row = {"name": "s", "cpu": 4, "price": 1}
    selective = load(pod("a", nodeSelector={"rack": "r1"})).snapshot
    assert not load_catalog([row | {"rack": "r1", "watts": 300}], load(WEB).snapshot).caveats
    assert [each.id for each in load_catalog([row | {"rack": "r1"}], selective).caveats] == ["unread-node-capacity"]
    assert podfit.size(load(WEB), [row | {"in stock": 0}]).caveats["id"].to_list() == ["unread-node-rule"]
    dear = load(nodes=NODES | {"price": 5}, pods={"name": "web", "cpu": 1, "node": "n-0"})
    assert podfit.consolidate(dear, catalog=[row | {"in stock": 0}]).caveats["id"].to_list() == ["unread-node-rule"]


@pytest.mark.parametrize(
    ("above", "below", "is_caveat"),
    [
        ("Plan for 2026\n", "as of 3 March 2026,,\nTotal,2,4Gi\n", False),
        ("", "api 2 4Gi,,\n", True),
        ("", "sum,100m,1Gi\n", True),
        ("api,2,4Gi\n", "", True),
    ],
)
def test_a_skipped_line_matters_if_it_may_be_a_row(tmp_path, above, below, is_caveat):
    cluster = load(saved(tmp_path, "pods.csv", f"{above}name,cpu,memory\nweb,2,4Gi\n{below}"))
    assert ids(cluster) == ({"unread-pod-data"} if is_caveat else set())


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("README.md", "text", set()),
        ("values.yaml", "image: web", set()),
        ("off.yaml", "# Source: off.yaml", set()),
        ("kustomization.yaml", "resources: [pods.csv]", set()),
        ("kustomization.yaml", "resources: [../base]", {"kustomization"}),
        ("kustomization.yaml", "replicas: [{name: web, count: 50}]", {"kustomization"}),
        ("failed.yaml", "", {"empty-input"}),
        ("more.tar.gz", gzip.compress(b"kind: Pod"), {"files-passed-over"}),
    ],
    ids=range(8),
)
def test_what_a_folder_holds_besides(tmp_path, name, content, expected):
    saved(tmp_path, "pods.csv", "name,cpu\nweb,1\n")
    saved(tmp_path, name, content)
    assert ids(load(tmp_path)) == expected


def test_a_link_to_a_folder_elsewhere_is_not_passed_over_in_silence(tmp_path):
    saved(tmp_path, "deploy/v2/pods.csv", "name,cpu\nweb,1\n")
    (tmp_path / "deploy/current").symlink_to("v2")
    assert not ids(load(tmp_path / "deploy"))
    (tmp_path / "deploy/base").symlink_to(saved(tmp_path, "base/pods.csv", "name,cpu\napi,1\n").parent)
    assert ids(load(tmp_path / "deploy")) == {"files-passed-over"}


@pytest.mark.parametrize("operator", ["Gt", "Lt"])
def test_a_toleration_that_compares_numbers_may_open_a_node(operator):
    tainted = node("n", cpu=4)
    tainted["spec"] = {"taints": [{"key": "sla", "value": "950", "effect": "NoSchedule"}]}
    tolerations = [{"key": "sla", "operator": operator, "value": "900"}]
    plan = podfit.place(load(tainted, pod("p", tolerations=tolerations)))
    assert (plan.fits, plan.caveats["id"].to_list()) == (None, ["numeric-tolerations"])
    assert podfit.place(load(ROOMY, pod("p", tolerations=tolerations))).fits is True
    assert ids(load(tainted, daemon_set("agent", tolerations=tolerations))) == {"daemon-set-tolerations"}


@pytest.mark.parametrize(
    ("version", "kind", "message"),
    [
        ("v1", "Node.", "did you mean 'Node'"),
        ("v1", "Pdo", "did you mean 'Pod'"),
        ("apps/v1", "Deploymnet", "did you mean 'Deployment'"),
        ("policy/v1", "PodDisruptionBuget", "did you mean 'PodDisruptionBudget'"),
        ("scheduling.k8s.io/v1", "PriorityClas", "did you mean 'PriorityClass'"),
        ("autoscaling.k8s.io/v2", "HorizontalPodAutoscaler", "belongs to autoscaling"),
    ],
)
def test_a_misspelt_built_in_kind_is_refused(version, kind, message):
    with pytest.raises(podfit.InputError, match=message):
        load(ROOMY, {"apiVersion": version, "kind": kind, "metadata": {"name": "x"}})


@pytest.mark.parametrize(
    ("version", "kind"),
    [("v1", "Secret"), ("v1", "Route"), ("storage.k8s.io/v1", "CSIDriver"), ("longhorn.io/v1beta2", "Node")],
)
def test_a_real_kind_is_not_taken_for_a_slip(version, kind):
    assert podfit.place(load(ROOMY, WEB, {"apiVersion": version, "kind": kind, "metadata": {"name": "x"}})).fits
