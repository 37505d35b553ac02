"""What the API server refuses of a release, and what an applied object keeps of the live one."""

import msgspec
import pytest

import podfit
from podfit.scenarios.formats.excerpts import RESOURCES, excerpt
from tests import builders as b
from tests.builders import with_metadata, with_spec
from tests.releases.helpers import only, quota, rolling, running
from tests.releases.helpers import roll as roll_longer

NODE = b.node("n", cpu=8)
WEB = b.deployment("web", image="web:1")
NEXT_WEB = b.deployment("web", image="web:2")
FAST = b.storage_class("fast")
GROWING = FAST | {"allowVolumeExpansion": True}


def roll(cluster, release):
    return roll_longer(cluster, release, time_limit=0.03)


def database(size="1Gi", labels=None, **spec):
    claim = {"metadata": {"name": "data", "labels": labels or {}}, "spec": b.claim("data", "fast", size=size)["spec"]}
    return with_spec(b.stateful_set("db", 0), volumeClaimTemplates=[claim], **spec)


def bound(size):
    return b.claim("data", "fast", size=size, volumeName="disk") | {"status": {"phase": "Bound"}}


def snapshot_of(*objects):
    by_name = {each.name.partition(".")[0]: each for each in RESOURCES}
    items = []
    for each in objects:
        name = each["kind"].lower()
        resource = by_name.get(f"{name}s") or by_name[f"{name}es"]
        items.append(excerpt(msgspec.Raw(msgspec.json.encode(b.live(each))), resource))
    return {"apiVersion": "v1", "kind": "List", "podfit/unread": [], "items": items}


def caveat_ids(answer):
    return answer.tables["caveats"].columns["id"]


def test_a_repeated_claim_stays_in_its_zone():
    def app(cpu):
        return with_spec(b.deployment("app", cpu=cpu, claims=["data"]), strategy={"type": "Recreate"})

    nodes = [b.node("a", cpu=2, labels={b.ZONE: "a"}), b.node("b", cpu=8, labels={b.ZONE: "b"})]
    volume, claim = b.bound_claim("data", within={b.ZONE: ["a"]})
    cluster = [nodes, FAST, b.live(volume), b.live(with_spec(claim, storageClassName="fast")), running(app(1), ["a"])]
    assert "PersistentVolume's node affinity" in only(roll(cluster, [b.claim("data", "fast"), app(3)]))["reason"]
    assert roll(cluster, [b.claim("data", "fast"), app(2)]).finishes


def test_a_repeated_claim_stays_where_it_was_provisioned():
    def app(zone):
        pinned = b.deployment("app", claims=["data"], affinity=b.node_affinity(b.ZONE, "In", zone))
        return with_spec(pinned, strategy={"type": "Recreate"})

    nodes = [b.node(zone, labels={b.ZONE: zone}) for zone in "ab"]
    storage = [b.storage_class("fast", within={b.ZONE: ["a", "b"]}), b.claim("data", "fast")]
    answer = roll([nodes, storage, app("a")], [storage, app("b")])
    assert answer.failed_trials == answer.trials > 0


def test_a_repeated_quota_keeps_its_count_of_what_is_used():
    full = b.live(quota(pods="2")) | {"status": {"used": {"pods": "2"}}}
    assert "exceeds ResourceQuota" in roll([NODE, full], [quota(pods="2"), WEB]).verdict


@pytest.mark.parametrize("from_snapshot", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (database(), database("5Gi"), "the size of data"),
        (database(labels={"chart": "1"}), database(labels={"chart": "2"}), "the labels of data"),
        (database(), database(serviceName="other"), "spec.serviceName"),
        (bound("2Gi"), b.claim("data", "slow", size="2Gi"), "spec.storageClassName"),
        (bound("2Gi"), b.claim("data", "fast", size="1Gi"), "cannot shrink"),
        (bound("2Gi"), b.claim("data", "fast", size="3Gi"), "does not allow volume expansion"),
        (b.priority_class("high", 1), b.priority_class("high", 2), "value: field is immutable"),
    ],
)
def test_a_fixed_field_cannot_change(old, new, words, from_snapshot):
    objects = (old, FAST | {"allowVolumeExpansion": False})
    answer = roll([NODE, snapshot_of(*objects) if from_snapshot else [b.live(each) for each in objects]], new)
    assert answer.finishes is False
    assert answer.verdict.startswith(f"The release does not finish. The API server refuses {new['kind']} ")
    assert words in answer.verdict
    assert only(answer)["updated"] is None


def test_defaults_and_allowed_changes_are_not_refused():
    live = database("1024Mi", labels={"added": "by-webhook"})
    live["spec"]["volumeClaimTemplates"][0]["spec"]["volumeMode"] = "Filesystem"
    recreated = with_spec(b.deployment("web", 0), strategy={"type": "Recreate"})
    cluster = snapshot_of(live, bound("1Gi"), GROWING, recreated)
    assert roll([NODE, cluster], [database(minReadySeconds=5), b.claim("data", None, size="2Gi")]).finishes
    assert roll([NODE, cluster], cluster["items"]).finishes


def test_what_a_snapshot_may_have_left_out_is_a_caveat():
    answer = roll([NODE, snapshot_of(bound("1Gi"), FAST)], b.claim("data", "fast", size="2Gi"))
    assert (answer.finishes, caveat_ids(answer)) == (None, ("may-be-refused",))


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (with_spec(WEB, strategy={"type": "Recreate", "rollingUpdate": {"maxSurge": 1}}), "may not be specified"),
        (rolling(WEB, maxSurge=0, maxUnavailable=0), "may not be 0"),
        (WEB | {"apiVersion": "extensions/v1beta1"}, "since Kubernetes 1.16"),
        (b.resource("networking.k8s.io/v1beta1", "Ingress", "web"), "since Kubernetes 1.22"),
    ],
)
def test_a_new_object_can_be_refused_too(new, words):
    answer = roll(NODE, new)
    assert answer.finishes is False
    assert words in answer.verdict


def test_a_forced_workload_is_created_again_where_it_cannot_be_updated():
    forced = with_metadata(database("5Gi"), annotations={"kustomize.toolkit.fluxcd.io/force": "enabled"})
    answer = roll([NODE, b.live(database())], forced)
    assert (answer.finishes, only(answer)["change"]) == (True, "new")


@pytest.mark.parametrize(
    ("key", "release"), [("count/replicasets.apps", NEXT_WEB), ("count/deployments.apps", b.deployment("api"))]
)
def test_a_quota_limits_the_number_of_objects(key, release):
    cluster = [NODE, running(WEB, ["n"]), b.live(quota(**{key: "1"})) | {"status": {"used": {key: "1"}}}]
    assert f"limits {key} to 1" in roll(cluster, release).verdict
    assert roll(cluster, WEB).finishes
    assert roll(cluster, [quota(**{key: "2"}), release]).finishes


@pytest.mark.parametrize("cpu", [1, 100])
def test_a_release_with_no_namespace_may_be_meant_for_its_namesake(cpu):
    cluster = [NODE, b.deployment("web", namespace="prod")]
    release = b.deployment("web", cpu=cpu)
    del release["metadata"]["namespace"]
    answer = roll(cluster, release)
    assert (answer.finishes, caveat_ids(answer)) == (None, ("release-namespace",))
    assert roll(podfit.load(cluster, namespace="prod"), release).finishes is (cpu == 1)


def test_a_daemon_set_that_loses_all_its_nodes_is_warned_of():
    nowhere = b.daemon_set("agent", affinity=b.node_affinity("pool", "In", "none"))
    answer = roll([NODE, running(b.daemon_set("agent"), ["n"])], nowhere)
    assert "DaemonSet default/agent matches no node, so it loses its 1 pod." in answer.warnings


def with_pod_spec(workload, **fields):
    template = workload["spec"]["template"]
    return with_spec(workload, template=template | {"spec": template["spec"] | fields})


MOUNTING = [b.container("main", volumeMounts=[{"name": "data", "mountPath": "/data"}])]
SCRATCH = {"name": "data", "emptyDir": {}}


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"restartPolicy": "Never"}, "restartPolicy must be Always"),
        ({"containers": MOUNTING}, "mounts data, which is not in spec.template.spec.volumes"),
        ({"containers": MOUNTING, "volumes": [SCRATCH, SCRATCH]}, "two volumes named data"),
        ({"containers": [b.container("main")], "initContainers": [b.container("main")]}, "two containers named main"),
    ],
)
def test_a_slip_in_a_pod_template_is_refused(fields, reason):
    answer = roll([NODE], [with_pod_spec(WEB, **fields)])
    assert answer.finishes is False
    assert reason in answer.verdict


def test_a_mount_may_name_a_volume_or_a_claim_template():
    assert roll([NODE], [with_pod_spec(WEB, containers=MOUNTING, volumes=[SCRATCH])]).finishes
    assert roll([NODE, FAST], [with_pod_spec(database(), containers=MOUNTING)]).finishes


def test_a_job_must_state_its_restart_policy():
    job = b.resource("batch/v1", "Job", "once", spec={"template": {"spec": {"containers": [b.container("main")]}}})
    assert "restartPolicy must be OnFailure or Never" in roll([NODE], [job]).verdict
    assert roll([NODE], [with_pod_spec(job, restartPolicy="OnFailure")]).finishes


def test_a_namespace_that_nothing_creates_is_no_yes():
    def namespace(name):
        return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}

    cluster = [NODE, b.live(namespace("kube-system"))]
    elsewhere = with_metadata(WEB, namespace="shop")
    answer = roll(cluster, [elsewhere])
    assert (answer.finishes, caveat_ids(answer)) == (None, ("may-be-refused",))
    assert "the Namespace shop" in answer.verdict
    assert roll(cluster, [namespace("shop"), elsewhere]).finishes
    assert roll([*cluster, b.live(namespace("shop"))], [elsewhere]).finishes
    assert roll([NODE], [elsewhere]).finishes


def test_pods_whose_priority_class_was_deleted_may_not_be_created_again():
    def web(image):
        return with_pod_spec(b.deployment("web", image=image), priorityClassName="high")

    objects = [with_spec(each, priority=5) if each["kind"] == "Pod" else each for each in running(web("web:1"), ["n"])]
    for name, holds in (("high", True), ("other", None)):
        cluster = [NODE, b.node("m"), b.live(b.priority_class(name, 5)), *objects]
        assert roll(cluster, [web("web:2")]).finishes is holds
        assert podfit.drain(cluster, "n").survives is holds
        assert podfit.drain(cluster, "m").survives
