"""What is created in a running pod's place, and what the questions make of that."""

import pytest

from podfit import consolidate, drain, load, make_room, place, simulate
from tests.builders import (
    container,
    deployment,
    live,
    namespace,
    node,
    owned_by,
    pod,
    resource,
    stateful_set,
    template,
    with_metadata,
    with_spec,
)
from tests.scenarios.helpers import (
    dumped,
    limit_range,
    pending,
    quota,
    refusals,
    requests_of,
    running,
    template_of,
    vertical_autoscaler,
    warned,
)

NODES = [node("n", cpu=4), node("m", cpu=2)]
WEB = dumped(deployment("web", cpu=1))
RAISED = vertical_autoscaler({"cpu": 3})
IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
FAIL_ON_ERROR = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}


def replacement_cpu(*objects):
    replacement = load(*objects).snapshot.pods[0].template.replacement
    return replacement and dict(replacement.spec.requests)["cpu"]


def why_irreplaceable(*objects):
    return load(*objects).snapshot.pods[0].template.irreplaceable


def running_job(hosts="n", failed=0, **spec):
    spec = {"template": template(cpu="500m"), "parallelism": len(hosts), **spec}
    job = live(resource("batch/v1", "Job", "train", "default", spec=spec), failed=failed)
    made = [live(pod(f"train-{index}", cpu="500m", node=host)) for index, host in enumerate(hosts)]
    return [job, *owned_by(job, made)]


def test_a_pod_that_would_come_back_the_same_has_no_replacement():
    assert replacement_cpu(WEB) is None
    assert replacement_cpu(WEB, vertical_autoscaler({"cpu": 1})) is None
    injected = dumped(deployment("web", cpu=1), containers=[container(cpu=1), container("istio-proxy", cpu="50m")])
    assert replacement_cpu(injected, namespace("default", **{"istio-injection": "enabled"})) is None


def test_a_replacement_goes_through_todays_admission():
    assert replacement_cpu(WEB, RAISED) == replacement_cpu(running("web", 1, cpu=1), RAISED) == 3000
    assert replacement_cpu(WEB, namespace("default", **{"istio-injection": "enabled"})) == 1100
    defaulted = dumped(deployment("web"), containers=[container(cpu=1)])
    assert replacement_cpu(defaulted) is None
    assert replacement_cpu(defaulted, limit_range(defaultRequest={"cpu": 2})) == 2000


@pytest.mark.parametrize("cpu", ["500m", 2])
def test_a_resize_in_place_does_not_last(cpu):
    resized = with_metadata(with_spec(WEB[2], containers=[container(cpu=cpu)]), generation=2)
    assert replacement_cpu(WEB[:2], resized) == 1000


def test_a_pod_of_an_old_replica_set_comes_back_as_that_has_it():
    assert replacement_cpu(live(deployment("web", cpu=2)), WEB[1:]) is None


@pytest.mark.parametrize(
    ("strategy", "cpu"),
    [({"type": "OnDelete"}, 2000), ({}, 2000), ({"rollingUpdate": {"partition": 1}}, None)],
)
def test_a_stateful_sets_pod_takes_the_new_template_unless_a_partition_holds_it(strategy, cpu):
    owner = live(with_spec(stateful_set("db", cpu=2), updateStrategy=strategy), updateRevision="new")
    labels = {"app": "db", "controller-revision-hash": "old"}
    old = live(pod("db-0", node="n", labels=labels, containers=[container(cpu=1), container("dropped", cpu="100m")]))
    assert replacement_cpu(owner, owned_by(owner, [old])) == cpu


def test_the_api_server_may_refuse_the_replacement():
    two = dumped(deployment("web", 2, cpu=1))
    assert not why_irreplaceable(two, quota({"cpu": 2}))
    assert "exceeds ResourceQuota" in why_irreplaceable(two, quota({"cpu": "1500m"}))
    assert "exceeds ResourceQuota" in why_irreplaceable(two, quota({"cpu": 3}), RAISED)
    assert "must specify" in why_irreplaceable(two, quota({"memory": "1Gi"}))
    assert "LimitRange" in why_irreplaceable(two, limit_range(max={"cpu": "500m"}))


def test_a_quota_with_room_for_only_some_larger_replacements_forbids_a_yes():
    given = [node("n"), node("m", cpu=8), dumped(deployment("web", 2, cpu=1)), RAISED]
    assert drain(load(given, quota({"cpu": 6})), node="n").survives
    assert drain(load(given, quota({"cpu": 5})), node="n").survives is None
    assert len(refusals(load(given, quota({"cpu": 5})).remove_nodes("n"))) == 1


@pytest.mark.parametrize(
    ("fields", "is_replaced"),
    [
        ({}, True),
        ({"failed": 5}, True),
        ({"failed": 6}, False),
        ({"backoffLimit": 0}, False),
        ({"backoffLimit": 0, "podFailurePolicy": {"rules": [IGNORE, FAIL_ON_ERROR]}}, True),
        ({"podFailurePolicy": {"rules": [FAIL_ON_ERROR, IGNORE]}}, False),
        ({"backoffLimitPerIndex": 0}, False),
        ({"backoffLimitPerIndex": 1, "failed": 9}, True),
    ],
)
def test_a_job_replaces_a_pod_while_it_has_retries(fields, is_replaced):
    assert drain(load(NODES, running_job(**fields)), node="n").survives is is_replaced


@pytest.mark.parametrize(("limit", "pods_left"), [(1, 0), (2, 3)])
def test_a_job_fails_when_it_loses_more_pods_than_it_has_retries(limit, pods_left):
    cluster = load(NODES, running_job("nnm", backoffLimit=limit))
    assert drain(cluster, node="n").survives is bool(pods_left)
    after = cluster.remove_nodes("n")
    assert len(after.snapshot.pods) == pods_left
    assert warned(after, "Jobs fail") is not bool(pods_left)
    pods = simulate(cluster, events=[{"at": 1, "delete": "node/n"}]).pods
    assert pods["ended_at"].is_null().sum() == pods_left


@pytest.mark.parametrize("dump", [WEB, running("web", 1, cpu=1)], ids=["with its owners", "alone"])
def test_no_question_moves_a_pod_at_its_old_size(dump):
    cluster = load(NODES, dump, RAISED)
    after = cluster.remove_nodes("n")
    assert requests_of(after, pending(after)[0]) == {"cpu": 3000}
    assert place(after).fits is False
    assert drain(cluster, node="n").survives is False
    assert simulate(cluster, events=[{"at": 1, "delete": "node/n"}]).pods["node"].to_list() == ["n", None]
    assert consolidate(cluster).moves.is_empty()
    large = pod("large", cpu=4)
    assert make_room(load(NODES, dump, large)).moves.height == 1
    answer = make_room(cluster.add(large))
    assert answer.moves.is_empty()
    assert "cautious-pins" in answer.caveats["id"]


@pytest.mark.parametrize("unread", ["namespaces", "resourcequotas"])
def test_what_a_snapshot_could_not_list_may_change_a_replacement(unread):
    saved = {"apiVersion": "v1", "kind": "List", "items": [*NODES, *WEB], "podfit/unread": [unread]}
    assert drain(load(saved), node="n").survives is None
    assert drain(load({**saved, "podfit/unread": []}), node="n").survives


def test_a_replacement_that_is_bound_keeps_its_new_size():
    cluster = load(node("n"), node("m"), WEB, RAISED).remove_nodes("n").bind({"web-abc-0": "m"})
    assert requests_of(cluster, "web-abc-0") == {"cpu": 3000}
    assert template_of(cluster, "web-abc-0").replacement is None


def test_a_simulation_admits_by_the_latest_autoscaler():
    events = [{"at": 1, "apply": RAISED}, {"at": 2, "delete": "node/n"}]
    assert simulate(load(NODES, WEB), events=events).pods["node"].to_list() == ["n", None]
    assert simulate(load(NODES, WEB), events=events[1:]).pods["node"].to_list() == ["n", "m"]
