import pytest

from tests.builders import (
    HOST,
    ZONE,
    attach_limit,
    bound_claim,
    claim,
    csi_driver,
    free_volume,
    live,
    node,
    pod,
    storage_capacity,
    storage_class,
)

NODES = node("a", zone="x"), node("b", zone="y"), node("c")
USER = pod("p", claims=["data"])
STATIC = storage_class("static", "kubernetes.io/no-provisioner")


def test_a_bound_volume_confines_the_pod_to_its_node_affinity(feasible):
    assert feasible(*NODES, *bound_claim("data", within={ZONE: ["y"]}), USER) == "b"
    assert feasible(*NODES, *bound_claim("data"), USER) == "abc"


def test_a_zone_label_on_a_volume_holds_only_on_nodes_that_have_zones(feasible):
    assert feasible(*NODES, *bound_claim("data", labels={ZONE: "x__z"}), USER) == "ac"
    assert feasible(*NODES, *bound_claim("data", labels={"failure-domain.beta.kubernetes.io/zone": "y"}), USER) == "bc"


def test_a_claim_is_provisioned_only_in_the_allowed_topologies(feasible):
    assert feasible(*NODES, storage_class("late", within={ZONE: ["x"]}), claim("data", "late"), USER) == "a"
    assert feasible(*NODES, storage_class("late"), claim("data", "late"), USER) == "abc"


def test_an_unbound_claim_that_should_have_bound_at_once_holds_the_pod_back(feasible):
    assert feasible(*NODES, storage_class("eager", mode="Immediate"), live(claim("data", "eager")), USER) == ""


def test_a_read_write_once_pod_claim_serves_one_pod(feasible):
    objects = *NODES, *bound_claim("data", access="ReadWriteOncePod"), USER
    assert feasible(*objects) == "abc"
    assert feasible(*objects, pod("owner", node="a", claims=["data"])) == ""


def test_an_attach_limit_counts_the_volumes_of_its_own_driver(feasible):
    limits = attach_limit("a", 1), attach_limit("b", 2), attach_limit("c", 0, driver="other.csi.test")
    old = pod("x", node="a", claims=["old"]), pod("y", node="b", claims=["old"]), *bound_claim("old")
    assert feasible(*NODES, *limits, *old, *bound_claim("data"), USER) == "bc"


def test_a_volume_that_is_attached_already_needs_no_room(feasible):
    limits = attach_limit("a", 0), attach_limit("b", 0)
    shared = bound_claim("data", access="ReadWriteMany")
    assert feasible(*NODES, *limits, *shared, pod("x", node="a", claims=["data"]), USER) == "ac"


@pytest.mark.parametrize(
    ("volume", "wanted", "suits"),
    [
        ({}, {}, True),
        ({}, {"size": "2Gi"}, False),
        ({}, {"access": "ReadWriteMany"}, False),
        ({"volumeMode": "Block"}, {}, False),
        ({"storageClassName": "other"}, {}, False),
        ({"labels": {"disk": "ssd"}}, {"selector": {"matchLabels": {"disk": "ssd"}}}, True),
        ({"labels": {"disk": "hdd"}}, {"selector": {"matchLabels": {"disk": "ssd"}}}, False),
        ({"claimRef": {"namespace": "default", "name": "other"}}, {}, False),
    ],
)
def test_a_claim_takes_only_a_volume_that_suits_it(feasible, volume, wanted, suits):
    objects = STATIC, free_volume("one", "static", within={HOST: ["b"]}, **volume), claim("data", "static", **wanted)
    assert feasible(*NODES, *objects, USER) == ("b" if suits else "")


@pytest.mark.parametrize("domains", [({HOST: ["a"]}, {HOST: ["b"]}), ({ZONE: ["x"]}, {ZONE: ["y"]})])
def test_two_claims_of_a_pod_need_two_volumes(feasible, domains):
    sizes = [("1Gi", domains[0]), ("3Gi", domains[0]), ("3Gi", domains[1])]
    volumes = [free_volume(f"v{number}", "static", size, within=within) for number, (size, within) in enumerate(sizes)]
    claims = claim("large", "static", size="2Gi"), claim("small", "static")
    assert feasible(*NODES, STATIC, *volumes, *claims, pod("p", claims=["large", "small"])) == "a"


def test_a_new_volume_needs_published_space(feasible):
    space = [
        storage_capacity("much", "late", {ZONE: "x"}, capacity="2Gi"),
        storage_capacity("little", "late", {ZONE: "y"}, capacity="1Gi"),
    ]
    objects = storage_class("late"), csi_driver(storageCapacity=True), *space, claim("data", "late", size="2Gi")
    assert feasible(*NODES, *objects, USER) == "a"


ISCSI = {"targetPortal": "192.0.2.1:3260", "iqn": "iqn.2001-04.test.example:disk", "lun": 0}


@pytest.mark.parametrize(
    ("kind", "running", "new", "conflict"),
    [
        ("iscsi", ISCSI, ISCSI | {"readOnly": True}, True),
        ("iscsi", ISCSI | {"readOnly": True}, ISCSI | {"readOnly": True}, False),
        ("rbd", {"monitors": ["m", "n"], "image": "i"}, {"monitors": ["n"], "image": "i"}, True),
        ("rbd", {"monitors": ["m"], "image": "i"}, {"monitors": ["n"], "image": "i"}, False),
    ],
)
def test_a_pod_that_writes_to_an_inline_disk_has_it_alone_on_its_node(feasible, kind, running, new, conflict):
    pods = pod("x", node="a", volumes=[{"name": "v", kind: running}]), pod("p", volumes=[{"name": "v", kind: new}])
    assert feasible(*NODES, *pods) == ("bc" if conflict else "abc")
