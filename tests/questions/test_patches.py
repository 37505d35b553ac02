"""Which workloads can be steered, and the patches that do it."""

import copy
import json
import subprocess

import pytest
import yaml
from msgspec.structs import replace

import podfit
from podfit.encoding.spec import Requirement, SpreadConstraint, Toleration
from podfit.output.kustomize import component
from podfit.output.patches import patches_for, patches_table
from podfit.output.yaml_files import yaml_file
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.patching import apply_additions, patch_targets
from podfit.solver.steering.rules import Steering, steered
from tests.builders import (
    HOST,
    as_list,
    daemon_set,
    deployment,
    live,
    node,
    owned_by,
    pod,
    replica_set,
    resource,
    spread,
    stateful_set,
    template,
    toleration,
    with_metadata,
)
from tests.kube.control_plane import find_program

STEERING = Steering(
    node_selector=(("podfit/pool", "y"),),
    tolerations=(Toleration("podfit/pool", "Equal", "y", "NoSchedule"),),
    labels=(("podfit/class", "1e3"),),
    spread=(SpreadConstraint((Requirement("podfit/class", "In", ("1e3",)),), HOST, honor_taints=True),),
)
OWN_RULES = {"tolerations": [toleration("own")], "spread": spread("web", hard=False), "nodeSelector": {"disk": "ssd"}}


def job(name, **rules):
    return resource("batch/v1", "Job", name, "default", spec={"template": template("1", **rules)})


def every_kind(**rules):
    one = template("1", **rules)
    labelled = template("1", labels={"app": "x"}, **rules)
    ray = {"headGroupSpec": {"template": one}, "workerGroupSpecs": [{"replicas": 2, "template": one}]}
    specs = {
        ("batch/v1", "CronJob"): {"schedule": "@daily", "jobTemplate": {"spec": {"template": one}}},
        ("v1", "ReplicationController"): {"template": labelled},
        ("argoproj.io/v1alpha1", "Rollout"): {"replicas": 2, "template": labelled},
        ("keda.sh/v1alpha1", "ScaledJob"): {"minReplicaCount": 1, "jobTargetRef": {"template": one}},
        ("kubeflow.org/v1", "PyTorchJob"): {
            "pytorchReplicaSpecs": {"Master": {"template": one}, "Worker": {"replicas": 2, "template": one}}
        },
        ("batch.volcano.sh/v1alpha1", "Job"): {"tasks": [{"name": n, "replicas": 1, "template": one} for n in "ab"]},
        ("jobset.x-k8s.io/v1alpha2", "JobSet"): {
            "replicatedJobs": [{"name": "a", "replicas": 2, "template": {"spec": {"template": one}}}]
        },
        ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"): {
            "leaderWorkerTemplate": {"size": 2, "workerTemplate": one, "leaderTemplate": one}
        },
        ("ray.io/v1", "RayCluster"): ray,
    }
    objects = [
        deployment("web", 2, cpu="1", **rules),
        stateful_set("db", 2, cpu="1", **rules),
        replica_set("set", 2, cpu="1", **rules),
        job("once", **rules),
        pod("bare", "1", **rules),
        *(resource(version, kind, kind.lower(), "default", spec=spec) for (version, kind), spec in specs.items()),
    ]
    return json.loads(json.dumps(objects))


def merged(target, patch):
    """RFC 7386, for patches that delete nothing."""
    if not isinstance(patch, dict):
        return patch
    target = target if isinstance(target, dict) else {}
    return target | {key: merged(target.get(key), value) for key, value in patch.items()}


def steer_all(cluster, steering=STEERING):
    targets = patch_targets(cluster.inventory)
    return patches_for(dict.fromkeys(targets, steering), targets)


def with_merge_patches(objects, patches):
    by_name = {(row["kind"], row["name"]): json.loads(row["patch"]) for row in patches_table(patches).rows()}
    return [merged(each, by_name.get((each["kind"], each["metadata"]["name"]), {})) for each in objects]


def rules_of(snapshot):
    """By pod. The hashes of revisions change with any patch, and admission adds its tolerations last."""
    rules = {}
    for each in snapshot.pods:
        spec = each.template.spec
        labels = [pair for pair in each.template.labels if not pair[0].endswith("hash")]
        rules[each.name] = (replace(spec, tolerations=()), set(spec.tolerations), labels)
    return rules


def patched(cluster, patches):
    inventory = cluster.inventory
    for patch in patches:
        apply_additions(inventory, patch.target, patch.additions)
    return Cluster(inventory, cluster.options)


def dumped_web(node_name):
    web = live(deployment("web", 1, cpu="1"))
    made = live(pod("web-abc-1", "1", node=node_name, phase=None if node_name else "Pending", labels={"app": "web"}))
    (replicas,) = owned_by(web, [live(replica_set("web-abc", 1, cpu="1", labels={"app": "web"}))])
    return [node("a"), web, replicas, *owned_by(replicas, [made])]


@pytest.mark.parametrize("rules", [{}, OWN_RULES], ids=["no rules", "rules of its own"])
def test_patches_of_every_kind_give_the_pods_that_the_search_tried(rules):
    objects = every_kind(**rules)
    cluster = podfit.load(objects)
    patches = steer_all(cluster)
    assert len(patches) == len(objects)
    expected = rules_of(steered(cluster.snapshot, dict.fromkeys(patch_targets(cluster.inventory), STEERING)))
    assert expected != rules_of(cluster.snapshot)
    assert rules_of(podfit.load(with_merge_patches(objects, patches)).snapshot) == expected
    assert rules_of(patched(cluster, patches).snapshot) == expected


def test_a_patch_has_the_users_own_lists_as_written_and_nothing_from_controllers():
    own = {"key": "own", "operator": "Exists", "tolerationSeconds": 0, "effect": "NoExecute"}
    cluster = podfit.load(daemon_set("agent", cpu="1", tolerations=[own]))
    (patch,) = steer_all(cluster, Steering(tolerations=(Toleration("podfit/pool", "Exists"),)))
    added = {"key": "podfit/pool", "operator": "Exists"}
    assert patch.as_merge_patch() == {"spec": {"template": {"spec": {"tolerations": [own, added]}}}}


def test_the_patch_of_a_row_is_that_of_one_of_its_pods():
    cluster = podfit.load(pods={"name": "web", "cpu": 1, "memory": "1Gi", "replicas": 2, "tolerations": "own"})
    patches = steer_all(cluster)
    (row,) = patches_table(patches).rows()
    assert (row["kind"], row["namespace"], row["name"]) == ("Row", "default", "web")
    assert [each["key"] for each in json.loads(row["patch"])["spec"]["tolerations"]] == ["own", "podfit/pool"]
    expected = steered(cluster.snapshot, {("Row", "default/web"): STEERING})
    assert rules_of(patched(cluster, patches).snapshot) == rules_of(expected)


def test_a_rollout_is_patched_through_the_deployment_that_lends_its_template():
    spec = {"replicas": 2, "workloadRef": {"kind": "Deployment", "name": "lender"}}
    rollout = resource("argoproj.io/v1alpha1", "Rollout", "web", "default", spec=spec)
    cluster = podfit.load(rollout, deployment("lender", 0, cpu="1"))
    patches = steer_all(cluster)
    assert [(each.target.kind, each.target.name) for each in patches] == [("Deployment", "lender")]
    expected = steered(cluster.snapshot, {("Rollout", "default/web"): STEERING})
    assert rules_of(patched(cluster, patches).snapshot) == rules_of(expected)
    assert steer_all(podfit.load(rollout, deployment("lender", 1, cpu="1"))) == []


OPERATED = resource("example.com/v1", "Database", "db", "default")
UNPATCHABLE = {
    "a workload with a running pod": dumped_web("a"),
    "a workload with a pod that exists and is pending": dumped_web(None),
    "a live Job": [live(job("once"))],
    "a Job applied over a live one": [live(job("once")), job("once")],
    "a live Pod": [live(pod("bare", "1", phase="Pending"))],
    "what an operator owns": owned_by(live(OPERATED), [stateful_set("db", 1, cpu="1")]),
    "what an operator would make": [resource("monitoring.coreos.com/v1", "Prometheus", "main", "default", spec={})],
    "an add-on": [with_metadata(deployment("dns", cpu="1"), labels={"addonmanager.kubernetes.io/mode": "Reconcile"})],
    "a Job with no name yet": [with_metadata(job("once"), name="", generateName="once-")],
    "a Pod with no name yet": [with_metadata(pod("bare", "1"), name="", generateName="bare-")],
    "a workload known only by its pods": owned_by(live(job("gone")), [pod("gone-1", "1")]),
}


@pytest.mark.parametrize("case", UNPATCHABLE)
def test_no_patch_is_offered_that_would_not_take_effect(case):
    cluster = podfit.load(*UNPATCHABLE[case])
    assert cluster.snapshot.pods
    assert patch_targets(cluster.inventory) == {}


def test_a_running_workload_can_be_patched_for_a_new_fleet():
    cluster = podfit.load(dumped_web("a")).new_fleet()
    expected = steered(cluster.snapshot, {("Deployment", "default/web"): STEERING})
    assert rules_of(patched(cluster, steer_all(cluster)).snapshot) == rules_of(expected) != rules_of(cluster.snapshot)


def kustomized(folder, objects, cluster, patches, **fields):
    (folder / "fleet").mkdir()
    (folder / "fleet/kustomization.yaml").write_bytes(yaml_file([component(patches, cluster.inventory)], []))
    (folder / "objects.json").write_text(json.dumps(as_list(objects)))
    kustomization = {"resources": ["objects.json"], "components": ["fleet"], **fields}
    (folder / "kustomization.yaml").write_text(json.dumps(kustomization))
    built = subprocess.run([find_program("kubectl"), "kustomize", folder], capture_output=True, text=True, check=True)
    return list(yaml.safe_load_all(built.stdout))


def without_namespace(objects):
    objects = copy.deepcopy(objects)
    for each in objects:
        del each["metadata"]["namespace"]
    return objects


def steered_names(objects):
    return {(each["metadata"].get("namespace"), each["metadata"]["name"]) for each in objects if "podfit/" in str(each)}


@pytest.mark.kube
class TestWithKustomize:
    @pytest.mark.parametrize("rules", [{}, OWN_RULES, {"tolerations": [], "nodeSelector": {}}])
    @pytest.mark.parametrize("states_namespace", [True, False])
    def test_the_component_does_what_the_merge_patches_do(self, tmp_path, rules, states_namespace):
        objects = every_kind(**rules) if states_namespace else without_namespace(every_kind(**rules))
        cluster = podfit.load(objects, namespace="shop")
        patches = steer_all(cluster)
        built = kustomized(tmp_path, objects, cluster, patches)
        by_name = {each["metadata"]["name"]: each for each in with_merge_patches(objects, patches)}
        assert {each["metadata"]["name"]: each for each in built} == by_name

    def test_only_the_named_object_is_patched(self, tmp_path):
        objects = [deployment(name, 1, space, cpu="1") for name in ("a.b", "a-b", "a.bc") for space in ("default", "y")]
        cluster = podfit.load(objects)
        patches = patches_for({("Deployment", "y/a.b"): STEERING}, patch_targets(cluster.inventory))
        assert steered_names(kustomized(tmp_path, objects, cluster, patches)) == {("y", "a.b")}

    def test_the_namespace_may_come_from_the_kustomization(self, tmp_path):
        rendered = [deployment("web", 1, "shop", cpu="1")]
        cluster = podfit.load(rendered)
        built = kustomized(tmp_path, without_namespace(rendered), cluster, steer_all(cluster), namespace="shop")
        assert steered_names(built) == {("shop", "web")}

    def test_a_rule_that_was_written_since_is_never_dropped(self, tmp_path):
        cluster = podfit.load(deployment("web", cpu="1"))
        edited = [deployment("web", cpu="1", tolerations=[toleration("own")])]
        with pytest.raises(subprocess.CalledProcessError):
            kustomized(tmp_path, edited, cluster, steer_all(cluster))

    def test_a_component_with_no_patches_builds(self, tmp_path):
        objects = [deployment("web", cpu="1")]
        assert kustomized(tmp_path, objects, podfit.load(objects), []) == objects
