from tests.builders import ZONE, attach_limit, bound_claim, claim, live, node, pod, storage_class

NODES = node("a", zone="x"), node("b", zone="y"), node("c")
USER = pod("p", claims=["data"])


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
    assert feasible(*NODES, *limits, *bound_claim("data"), pod("x", node="a", claims=["data"]), USER) == "ac"
