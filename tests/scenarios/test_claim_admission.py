"""ResourceQuotas and LimitRanges on claims."""

import pytest

from podfit import headroom, load, simulate
from tests.builders import deployment, live, node, pod, resource, stateful_set, storage_class, with_metadata, with_spec
from tests.scenarios.helpers import limit_range, pending, quota, refusals

FAST = "fast.storageclass.storage.k8s.io/"
DEFAULT = with_metadata(storage_class("fast"), annotations={"storageclass.kubernetes.io/is-default-class": "true"})


def sized(size):
    return {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}


def given_claim(name, size):
    return resource("v1", "PersistentVolumeClaim", name, spec=sized(size))


def database(replicas):
    templates = [{"metadata": {"name": "data"}, "spec": sized("10Gi")}]
    return with_spec(stateful_set("db", replicas), volumeClaimTemplates=templates)


@pytest.mark.parametrize(
    ("hard", "admitted"),
    [
        ({"requests.storage": "30Gi"}, 3),
        ({"requests.storage": "29Gi"}, 2),
        ({"persistentvolumeclaims": 1}, 1),
        ({"count/persistentvolumeclaims": 2}, 2),
        ({FAST + "requests.storage": "10Gi"}, 1),
        ({FAST + "persistentvolumeclaims": 2}, 2),
        ({"slow.storageclass.storage.k8s.io/persistentvolumeclaims": 0}, 3),
    ],
)
def test_a_quota_limits_the_claims_of_a_stateful_set(hard, admitted):
    cluster = load(DEFAULT, database(3), quota(hard))
    assert len(pending(cluster)) == admitted
    assert all("its claim default/data-db-" in each for each in refusals(cluster))


def test_a_claim_that_exists_counts_once():
    limit = live(quota({"requests.storage": "20Gi"}), used={"requests.storage": "10Gi"})
    assert pending(load(DEFAULT, database(3), limit, live(given_claim("data-db-0", "10Gi")))) == ["db-0", "db-1"]
    assert pending(load(DEFAULT, database(3), limit)) == ["db-0"]


def test_a_manifests_claim_is_charged_whether_or_not_a_pod_uses_it():
    given = [DEFAULT, quota({"requests.storage": "15Gi"}), given_claim("first", "10Gi"), given_claim("second", "10Gi")]
    assert pending(load(given, deployment("a", 2, claims=["first"]), pod("b", claims=["second"]))) == ["a-0", "a-1"]
    assert not pending(load(given, database(1)))


def test_a_claim_that_grows_is_charged_the_difference():
    given = [DEFAULT, quota({"requests.storage": "25Gi"}), live(given_claim("old", "10Gi")), database(1)]
    assert pending(load(given, given_claim("old", "15Gi"))) == ["db-0"]
    assert not pending(load(given, given_claim("old", "16Gi")))


@pytest.mark.parametrize(
    ("bounds", "words"), [({"max": {"storage": "5Gi"}}, "maximum"), ({"min": {"storage": "11Gi"}}, "minimum")]
)
def test_a_limit_range_bounds_a_claim(bounds, words):
    given = [DEFAULT, limit_range(type="PersistentVolumeClaim", **bounds)]
    assert words in refusals(load(given, database(1)))[0]
    assert words in refusals(load(given, given_claim("c", "10Gi"), pod("a", claims=["c"])))[0]
    assert not refusals(load(given, live(given_claim("c", "10Gi")), pod("a", claims=["c"])))


def test_each_copy_has_claims_of_its_own():
    cluster = load(node("n"), DEFAULT, quota({"requests.storage": "55Gi"}), given_claim("shared", "10Gi"))
    assert headroom(cluster, add=database(2)).copies == 2


def test_an_ephemeral_claim_is_given_back_with_its_pod():
    volumes = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": sized("10Gi")}}}]
    cluster = load(node("n"), DEFAULT, quota({"requests.storage": "10Gi"}), deployment("a", 2, volumes=volumes))
    assert pending(cluster) == ["a-0"]
    assert simulate(cluster, events=[{"at": 1, "delete": "pod/a-0"}]).pods["node"].to_list() == ["n", "n", None]
