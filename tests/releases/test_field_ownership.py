"""A release removes only what the last manifest had. What others have added to a live workload stays."""

import copy
import json

import msgspec
import pytest

import podfit
from podfit.scenarios.formats.excerpts import RESOURCES, excerpt
from podfit.scenarios.workloads.field_ownership import LAST_APPLIED, field_ownership, keep_added_fields
from tests import builders as b
from tests.builders import with_spec
from tests.releases.helpers import only, roll, rolling, running

DEPLOYMENTS = next(each for each in RESOURCES if each.name == "deployments.apps")
NODE = b.node("n")


def web(image="web:1", **container):
    template = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": image}]}}
    template["spec"]["containers"][0] |= container
    return with_spec(b.deployment("web", 1), template=template)


def sized(image="web:1", cpu="3"):
    return web(image, resources={"requests": {"cpu": cpu}})


def in_container(fields):
    return {"f:template": {"f:spec": {"f:containers": {'k:{"name":"web"}': fields}}}}


def by_kubectl(applied):
    return {"annotations": {LAST_APPLIED: json.dumps(applied)}}


def by_managers(applier, added, operation="Update", own=()):
    own = {"f:selector": {}, **in_container({".": {}, "f:image": {}, "f:name": {}, "f:resources": {}}), **dict(own)}
    first = {"manager": applier, "operation": operation, "fieldsV1": {"f:spec": own}}
    return {"managedFields": [first, {"manager": "kubectl-set", "operation": "Update", "fieldsV1": {"f:spec": added}}]}


REQUESTS = in_container({"f:resources": {"f:requests": {".": {}, "f:cpu": {}}}})
HISTORIES = [by_kubectl(web()), by_managers("helm", REQUESTS), by_managers("a-pipeline", REQUESTS)]


def cluster(stored, history, as_snapshot=True):
    live, *pods = running(stored, ["n"] * stored["spec"]["replicas"])
    live["metadata"] |= history
    return [NODE, excerpt(msgspec.Raw(msgspec.json.encode(live)), DEPLOYMENTS) if as_snapshot else live, pods]


@pytest.mark.parametrize("as_snapshot", [False, True])
@pytest.mark.parametrize("history", HISTORIES)
def test_requests_that_were_set_by_hand_hold_for_the_next_release(history, as_snapshot):
    live = cluster(sized(), history, as_snapshot)
    stuck = roll(live, web("web:2"))
    assert stuck.finishes is False
    assert "Insufficient cpu" in stuck.verdict
    assert roll(live, web()).unchanged == 1
    assert roll(live, sized("web:2", "1")).finishes
    assert roll(live, web("web:2", resources=None)).finishes
    assert podfit.load(live, web()).pods.select("status", "cpu").rows() == [("bound", 3)]


@pytest.mark.parametrize("history", [by_kubectl(sized()), by_managers("kustomize-controller", REQUESTS), {}])
def test_requests_go_if_the_last_manifest_had_them_or_flux_undoes_them_or_nothing_shows_who_set_them(history):
    assert roll(cluster(sized(), history), web("web:2")).finishes


def test_added_fields_go_if_argo_cd_replaces_the_object():
    release = web("web:2")
    release["metadata"]["annotations"] = {"argocd.argoproj.io/sync-options": "Replace=true"}
    assert roll(cluster(sized(), HISTORIES[0]), release).finishes


def test_a_strategy_that_was_set_by_hand_holds_unless_the_release_has_another_type():
    recreating = cluster(with_spec(sized(), strategy={"type": "Recreate"}), by_kubectl(sized()))
    assert roll(recreating, sized("web:2")).finishes
    assert roll(recreating, rolling(sized("web:2"), maxSurge=1)).finishes is False
    patched = cluster(rolling(sized(), maxUnavailable=1), by_kubectl(sized()))
    assert roll(patched, sized("web:2")).finishes
    assert roll(patched, with_spec(sized("web:2"), strategy={"type": "Recreate"})).finishes


@pytest.mark.parametrize(
    ("history", "finishes"),
    [
        (by_managers("kubectl", {}, "Apply"), False),
        (by_managers("kubectl", {}, "Apply", {"f:strategy": {"f:rollingUpdate": {"f:maxSurge": {}}}}), True),
        (by_managers("helm", {}), True),
        (by_kubectl(web()), True),
    ],
)
def test_server_side_apply_cannot_take_a_default_rolling_update_to_recreate(history, finishes):
    live = cluster(rolling(web(), maxSurge="25%", maxUnavailable="25%"), history)
    assert roll(live, with_spec(web("web:2"), strategy={"type": "Recreate"})).finishes is finishes


def unsized(workload):
    return workload | {"spec": {key: value for key, value in workload["spec"].items() if key != "replicas"}}


@pytest.mark.parametrize(
    ("history", "pods"),
    [
        (by_kubectl(web()), 1),
        (by_managers("helm", {}, own={"f:replicas": {}}), 1),
        (by_kubectl(unsized(web())), 3),
        (by_managers("helm", {"f:replicas": {}}), 3),
        (by_kubectl(web()) | {"labels": {"argocd.argoproj.io/instance": "shop"}}, 3),
    ],
)
def test_a_size_that_the_last_manifest_stated_and_this_one_drops_falls_to_one(history, pods):
    live = cluster(with_spec(web(), replicas=3), history)
    assert only(roll(live, unsized(web("web:2"))))["pods"] == pods
    assert roll(live, unsized(web())).unchanged == (pods == 3)


def test_an_autoscaler_keeps_such_a_size():
    spec = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 5}
    autoscaler = b.resource("autoscaling/v2", "HorizontalPodAutoscaler", "web", "default", spec=spec)
    live = cluster(with_spec(web(), replicas=3), by_kubectl(web()))
    assert only(roll(live, [unsized(web("web:2")), autoscaler]))["pods"] == 3


def test_added_fields_outlast_a_second_release():
    twice = podfit.load(cluster(sized(), HISTORIES[0])).add(web("web:2")).add(web("web:3"))
    assert twice.pods["cpu"].to_list() == [3]


def test_a_snapshot_does_not_name_an_added_variable():
    stored = web(env=[{"name": "MODE", "value": "a"}, {"name": "HIDDEN", "value": "b"}])
    assert "HIDDEN" not in str(cluster(stored, by_kubectl(web(env=[{"name": "MODE", "value": "a"}])))[1])


def pod_spec(**fields):
    return {"spec": {"template": {"spec": fields}}}


APP = {"name": "app"}
PROXY = {"name": "proxy", "image": "proxy:1"}
LIMITED = APP | {"resources": {"limits": {"cpu": "2"}}}
GUARANTEED = APP | {"resources": {"limits": {"cpu": "2"}, "requests": {"cpu": "2"}}}


@pytest.mark.parametrize(
    ("applied", "stored", "given", "result"),
    [
        ({}, {"nodeSelector": {"a": "1"}}, {"nodeSelector": {"b": "2"}}, {"nodeSelector": {"a": "1", "b": "2"}}),
        ({}, {"tolerations": [{"key": "a"}]}, {"tolerations": [{"key": "b"}]}, {"tolerations": [{"key": "b"}]}),
        ({"containers": [APP]}, {"containers": [APP, PROXY]}, {"containers": [APP]}, {"containers": [APP, PROXY]}),
        ({"containers": [APP]}, {"containers": [LIMITED]}, {"containers": [PROXY]}, {"containers": [PROXY]}),
        ({"containers": [LIMITED]}, {"containers": [GUARANTEED]}, {"containers": [APP]}, {"containers": [APP]}),
    ],
    ids=["maps merge", "other lists do not", "a sidecar stays", "a container goes", "a field goes with its parent"],
)
def test_fields_merge_as_under_kubectl_apply(applied, stored, given, result):
    live = pod_spec(**stored) | {"metadata": by_kubectl(pod_spec(**applied))}
    release = copy.deepcopy(pod_spec(**given))
    keep_added_fields(release, live, field_ownership(live))
    assert release == pod_spec(**result)
