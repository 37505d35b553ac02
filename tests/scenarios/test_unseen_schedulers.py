"""The default scheduler's profile: where it is read, and the signs of one that the input lacks."""

import json

import pytest

import podfit
from podfit import load, place
from tests import builders as b
from tests.builders import live
from tests.releases.helpers import roll
from tests.scenarios.helpers import caveats, running, saved
from tests.scenarios.test_server_settings import cluster_of, real_node, started_with
from tests.scenarios.test_snapshot import LEAK, served

__all__ = ["cluster_of", "served"]

OPENSHIFT = {"node.openshift.io/os_id": "rhcos"}
OWN_FILE = "--config=/etc/kubernetes/own.yaml"
OF_TALOS = "--config=/system/config/kubernetes/kube-scheduler/scheduler-config.yaml"
PACKING = b.scheduler_configuration(NodeResourcesFit={"scoringStrategy": {"type": "MostAllocated"}})


def scheduler(*flags, **spec):
    command = ["kube-scheduler", f"--kubeconfig={LEAK}", *flags]
    pod = b.resource("v1", "Pod", "scheduler", "kube-system", {"component": "kube-scheduler"})
    return live(pod | {"spec": {"nodeName": "n", "containers": [{"name": "main", "command": command}], **spec}})


def of_openshift(profile):
    return live(b.resource("config.openshift.io/v1", "Scheduler", "cluster", spec={"profile": profile}))


def of_aks(configuration):
    spec = {"rawConfig": json.dumps(configuration)}
    return live(b.resource("aks.azure.com/v1alpha1", "SchedulerConfiguration", "upstream", spec=spec))


@pytest.mark.parametrize(
    ("objects", "found"),
    [
        ([real_node(), scheduler()], set()),
        ([real_node(), scheduler(OWN_FILE)], {"scheduler-configuration", "other-scheduler"}),
        ([real_node(), scheduler("--config", "/own.yaml")], {"scheduler-configuration", "other-scheduler"}),
        ([real_node(), scheduler(OWN_FILE, volumes=[{"name": "own", "configMap": {"name": "own"}}])], set()),
        ([real_node(), scheduler(OF_TALOS)], set()),
        ([real_node(annotations=started_with("k3s", "--kube-scheduler-arg", "bind-address=0.0.0.0"))], set()),
        (
            [real_node(annotations=started_with("rke2", "--kube-scheduler-arg", "config=/own.yaml"))],
            {"scheduler-configuration", "other-scheduler"},
        ),
        ([real_node(OPENSHIFT)], set()),
        ([real_node(), *running("web", 1, schedulerName="gke.io/optimize-utilization-scheduler")], {"other-scheduler"}),
    ],
)
def test_a_sign_of_another_profile_is_a_caveat_until_the_profile_is_given(cluster_of, objects, found):
    cluster = cluster_of(*objects).add(b.pod("new", cpu=1))
    assert caveats(cluster, scores=True).keys() == found
    assert not caveats(cluster.add(PACKING), scores=True)


def test_unseen_scores_leave_a_verdict_that_no_choice_of_nodes_changes(cluster_of):
    packed = running("web", 1, schedulerName="gke.io/optimize-utilization-scheduler")
    cluster = cluster_of(real_node(), *packed).add_nodes(b.node("m", cpu=8))
    assert place(cluster.add(b.pods("small", 2, 1))).conclusion is True
    assert place(cluster.add(b.pod("huge", cpu=9))).conclusion is False
    assert place(cluster.add(b.pods("small", 2, 2), b.pod("large", cpu=7))).conclusion is None


@pytest.mark.parametrize(
    ("given", "strategy"),
    [
        (of_openshift(""), "LeastAllocated"),
        (of_openshift("HighNodeUtilization"), "MostAllocated"),
        (of_aks(PACKING), "MostAllocated"),
    ],
)
def test_a_platform_s_own_object_gives_the_profile(tmp_path, served, given, strategy):
    cluster = load(real_node(OPENSHIFT), given, b.pod("new"), kubernetes_version="1.34")
    assert (cluster.snapshot.profiles[0].strategy, cluster.snapshot.warnings) == (strategy, ())
    assert "other-scheduler" not in caveats(cluster, scores=True)
    name = f"{given['kind'].lower()}s.{given['apiVersion'].partition('/')[0]}.json"
    saved(tmp_path, name, json.dumps(b.as_list([given])))
    saved(tmp_path, "configmaps.json", json.dumps(b.as_list([])))
    podfit.snapshot(tmp_path / "out")
    assert load(tmp_path / "out").snapshot.profiles == cluster.snapshot.profiles


def test_a_release_is_judged_with_that_object_too(cluster_of):
    cluster = cluster_of(real_node(OPENSHIFT)).add_nodes(b.node("m", cpu=8))
    release = [b.deployment("small", 2, cpu=2), b.deployment("large", 1, cpu=7)]
    assert "scheduler-profile" in roll(cluster, release).defaults["id"]
    assert roll(cluster.add(of_openshift("HighNodeUtilization")), release).finishes is True


def test_openshift_can_turn_all_scores_off():
    assert load(b.node("n"), of_openshift("NoScoring")).snapshot.profiles[0].weights == ()


@pytest.mark.parametrize(("nodes", "percentage", "is_in_doubt"), [(100, 10, False), (101, 10, True), (101, 100, False)])
def test_another_sample_of_nodes_is_a_caveat_in_a_large_cluster(nodes, percentage, is_in_doubt):
    given = b.scheduler_configuration() | {"percentageOfNodesToScore": percentage}
    cluster = load(b.nodes("n", nodes), given, b.pod("new"))
    assert ("scheduler-scores" in caveats(cluster, scores=True)) is is_in_doubt
