"""A job that names a queue, when the input has none of that scheduler's queues."""

import pytest

import podfit
from tests import builders as build
from tests.queues.objects import QUEUE, job
from tests.queues.test_limits import VOLCANO, kai_queue, under_volcano, volcano_queue
from tests.queues.test_questions import CATALOG, QUICK
from tests.queues.test_sharing import kai_pod, outcome

NODES = build.nodes("n", 2, gpu=8)
UNKNOWN = (None, {"queues-absent"})
YES = (True, set())
QUEUED = [job("x", "team"), under_volcano("x", 1, "team", gpu=1), kai_pod("x", "team", 1)]


def in_dump(manifest, **spec):
    metadata = manifest["metadata"] | {"uid": "u", "resourceVersion": "1", "creationTimestamp": "2030-01-01T00:00:00Z"}
    return manifest | {"metadata": metadata, "spec": manifest["spec"] | spec}


@pytest.mark.parametrize("queued", QUEUED)
def test_an_unseen_quota_stands_against_a_yes_and_not_a_no(queued):
    assert outcome(podfit.place([*NODES, queued], **QUICK)) == UNKNOWN
    assert outcome(podfit.simulate([*NODES, queued])) == UNKNOWN
    assert outcome(podfit.headroom(NODES, queued, **QUICK)) == UNKNOWN
    assert podfit.place([*NODES, queued], assume="queues-absent", **QUICK).conclusion is True
    assert podfit.place([build.node("small"), queued], **QUICK).conclusion is False


@pytest.mark.parametrize("queued", QUEUED)
def test_a_fleet_for_all_the_pods_holds_under_any_quota(queued):
    sized = podfit.size([queued], CATALOG, **QUICK)
    assert outcome(sized) == YES
    assert any("no quota of these queues" in each for each in sized.warnings)


def test_a_wait_depends_on_the_quota():
    assert outcome(podfit.size([job("x", "team", duration=60)], CATALOG, wait="1h", **QUICK)) == UNKNOWN


@pytest.mark.parametrize("queued", [under_volcano("x", 1, "default", gpu=1), kai_pod("x", "default-queue", 1)])
def test_a_default_queue_has_no_limit(queued):
    assert outcome(podfit.place([*NODES, queued], **QUICK)) == YES


def test_a_table_s_queue_only_groups_the_waits():
    jobs = [{"job": name, "gpu": 8, "queue": name, "duration": 10} for name in "abc"]
    assert outcome(podfit.simulate(podfit.load(NODES, pods=jobs))) == YES
    assert outcome(podfit.size(jobs, CATALOG, wait="1h", **QUICK)) == YES


@pytest.mark.parametrize(("suspend", "expected"), [(True, UNKNOWN), (False, YES)])
def test_a_job_of_a_dump_is_past_its_queue_once_it_is_not_suspended(suspend, expected):
    assert outcome(podfit.place([*NODES, in_dump(job("x", "team"), suspend=suspend)], **QUICK)) == expected


@pytest.mark.parametrize(
    "fields",
    [
        {"labels": {QUEUE: "team"}},
        {"annotations": {VOLCANO + "queue-name": "team"}, "schedulerName": "volcano"},
        {"labels": {"kai.scheduler/queue": "team"}, "schedulerName": "kai-scheduler"},
    ],
)
def test_a_running_pod_has_its_quota(fields):
    running = in_dump(build.pod("x", gpu=1, node="n-0", **fields))
    running["metadata"]["ownerReferences"] = [
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": True}
    ]
    cluster = podfit.load(NODES, running, build.pod("other", gpu=1))
    assert outcome(podfit.place(cluster, **QUICK)) == YES
    assert outcome(podfit.simulate(cluster)) == YES
    for answer in (podfit.drain(cluster, node="n-0", **QUICK), podfit.consolidate(cluster, **QUICK)):
        assert "queues-absent" not in outcome(answer)[1]


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([kai_queue("team", parent="department"), QUEUED[2]], (None, {"queue-missing"})),
        ([kai_queue("team", parent="default-parent-queue"), QUEUED[2]], YES),
        ([volcano_queue("team", parent="department"), QUEUED[1]], (None, {"queue-missing"})),
        ([volcano_queue("team", parent="root"), QUEUED[1]], YES),
    ],
)
def test_a_parent_that_the_input_lacks_may_have_a_limit(objects, expected):
    assert outcome(podfit.place([*NODES, *objects], **QUICK)) == expected
