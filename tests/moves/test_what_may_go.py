"""Which pods hold their nodes, as cluster-autoscaler, Karpenter and `kubectl drain` have it."""

import pytest

import podfit
from podfit.encoding.disruption import Pin, held_nodes, lone_static_pods, pins_against_moving
from podfit.solver.prepared import Prepared
from tests import builders as build
from tests.builders import with_spec
from tests.moves.helpers import running

SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SAFE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
PROTECTED = "karpenter.sh/do-not-disrupt"
MIRROR = {"kubernetes.io/config.mirror": "1"}
HOST_PATHS = [{"name": name, "hostPath": {"path": "/data"}} for name in "ab"]


def reasons(*objects, **options):
    """Why each held node stays."""
    prepared = Prepared(podfit.load(*objects).snapshot)
    pins = pins_against_moving(prepared.encoding, prepared.bound_pods, **options)
    held = held_nodes(prepared.encoding, prepared.bound_pods, pins)
    return {prepared.snapshot.nodes[node].name: pin for node, (_, pin) in held.items()}


@pytest.mark.parametrize(
    ("annotations", "pin"),
    [
        ({}, Pin.LOCAL_VOLUME),
        ({SAFE: "true"}, None),
        ({SAFE: "True"}, Pin.LOCAL_VOLUME),
        ({SAFE_VOLUMES: "a,b"}, None),
        ({SAFE_VOLUMES: "a"}, Pin.LOCAL_VOLUME),
        ({SAFE: "true", PROTECTED: "true"}, Pin.DO_NOT_DISRUPT),
    ],
)
def test_annotations_release_host_paths(annotations, pin):
    (pod,) = running("web", "n", 1, annotations=annotations)
    assert reasons(build.node("n"), with_spec(pod, volumes=HOST_PATHS)).get("n") == pin


def test_safe_to_evict_releases_an_ownerless_pod_but_overrides_no_budget():
    bare = build.pod("web", 1, node="n", labels={"app": "web"}, annotations={SAFE: "true"})
    assert reasons(build.node("n"), bare) == {}
    budget = build.disruption_budget("web", minAvailable=1)
    assert reasons(build.node("n"), bare, budget) == {"n": Pin.OWNERLESS}
    assert reasons(build.node("n"), *running("web", "n", 1, annotations={SAFE: "true"}), budget) == {"n": Pin.BUDGET}


@pytest.mark.parametrize(
    ("annotations", "started", "is_held"),
    [
        ({PROTECTED: "30m"}, "2030-01-01T11:00:00Z", False),
        ({PROTECTED: "1h"}, "2030-01-01T11:00:00Z", False),
        ({PROTECTED: "1h1s"}, "2030-01-01T11:00:00Z", True),
        ({PROTECTED: "30m"}, None, True),
        ({PROTECTED: "30m", SAFE: "false"}, "2030-01-01T11:00:00Z", True),
        ({PROTECTED: "true"}, "2020-01-01T11:00:00Z", True),
        ({PROTECTED: "0s"}, None, False),
        ({PROTECTED: "false"}, None, False),
    ],
)
def test_protection_for_a_duration_counts_from_the_start_to_the_time_of_the_dump(annotations, started, is_held):
    node = build.node("n")
    node["status"]["conditions"] = [{"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01T12:00:00Z"}]
    (pod,) = running("web", "n", 1, annotations=annotations)
    assert bool(reasons(node, {**pod, "status": {"phase": "Running", "startTime": started}})) == is_held


def test_static_pods_go_with_their_node_unless_they_are_the_control_plane():
    nodes = [build.node(name) for name in "abc"]
    nodes.append(build.node("d", labels={"node-role.kubernetes.io/control-plane": ""}))
    pods = [
        build.pod(f"{name}-{node}", 1, node=node, namespace="kube-system", annotations=MIRROR)
        for name, node in (("proxy", "a"), ("cache", "a"), ("proxy", "b"), ("kube-apiserver", "c"))
    ]
    assert reasons(*nodes, *pods) == {"c": Pin.CONTROL_PLANE, "d": Pin.CONTROL_PLANE}
    lone = lone_static_pods(podfit.load(*nodes, *pods).snapshot, {"a"})
    assert [pod.name for pod in lone] == ["kube-system/cache-a"]


def test_only_karpenter_heeds_the_annotations_of_a_pod_that_goes_with_its_node():
    for annotations, held in (({SAFE: "false"}, {}), ({PROTECTED: "true"}, {"n": Pin.DO_NOT_DISRUPT})):
        assert reasons(build.node("n"), build.pod("proxy-n", 1, node="n", annotations=MIRROR | annotations)) == held


def test_an_empty_dir_holds_no_node_and_is_known_by_name():
    volumes = [
        {"name": "cache", "emptyDir": {}},
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
        {"name": "tmp", "emptyDir": {"sizeLimit": "1Gi"}},
    ]
    (pod,) = running("web", "n", 1, annotations={SAFE_VOLUMES: "tmp"})
    objects = [build.node("n"), with_spec(pod, volumes=volumes)]
    assert reasons(*objects) == {}
    assert podfit.load(*objects).snapshot.pods[0].template.empty_dirs == ("cache",)


def test_a_pod_that_tolerates_a_cordon_cannot_be_left_to_the_scheduler():
    (pod,) = running("web", "n", 1)
    objects = [build.node("n"), with_spec(pod, tolerations=[{"operator": "Exists"}])]
    assert reasons(*objects) == {}
    assert reasons(*objects, by_scheduler=True) == {"n": Pin.TOLERATES_CORDON}


def test_a_stateful_set_does_not_replace_a_pod_while_an_earlier_one_is_unready():
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "u", "controller": True}
    pods = [build.pod(f"db-{index}", 1, node=node, labels={"app": "db"}) for index, node in enumerate("abc")]
    for pod in pods:
        pod["metadata"]["ownerReferences"] = [owner]
    pods[1]["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
    objects = [*map(build.node, "abc"), build.stateful_set("db", 3, cpu=1), *pods]
    assert reasons(*objects) == {"c": Pin.IRREPLACEABLE}
