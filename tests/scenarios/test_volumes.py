from podfit import load
from podfit.encoding.spec import NodeTerm, Requirement
from podfit.encoding.storage import Claim
from tests.builders import (
    ZONE,
    attach_limit,
    bound_claim,
    claim,
    live,
    node,
    pod,
    pods,
    resource,
    storage_class,
    with_spec,
)
from tests.scenarios.helpers import caveats, has_caveat, template_of, warned

IN_A = (NodeTerm((Requirement(ZONE, "In", ("a",)),)),)


def test_a_bound_claim_has_what_its_volume_says():
    objects = bound_claim("data", access="ReadWriteOncePod", labels={ZONE: "a", "app": "x"}, within={ZONE: ["a"]})
    snapshot = load(objects, node("n"), attach_limit("n", 3)).snapshot
    expected = Claim(
        "default/data", "default-data", "disk.csi.test", IN_A, ((ZONE, "a"),), single_pod=True, single_node=True
    )
    assert snapshot.claims == {"default/data": expected}
    assert snapshot.nodes[0].attach_limits == (("disk.csi.test", 3),)


def test_in_tree_disks_count_against_their_csi_driver():
    volume = resource("v1", "PersistentVolume", "pv", spec={"awsElasticBlockStore": {"volumeID": "aws://a/vol-1"}})
    inline = pod("a", volumes=[{"name": "v", "awsElasticBlockStore": {"volumeID": "vol-1"}}])
    claims = load(volume, with_spec(claim("data"), volumeName="pv"), inline).snapshot.claims
    assert [(each.driver, each.volume) for each in claims.values()] == [("ebs.csi.aws.com", "vol-1")] * 2


def test_each_pod_has_its_own_ephemeral_claim():
    volume = {"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": "fast"}}}}
    cluster = load(storage_class("fast", within={ZONE: ["a"]}), pods("p", 2, volumes=[volume]))
    assert [template_of(cluster, name).claims for name in ("p-0", "p-1")] == [
        ("default/p-0-tmp",),
        ("default/p-1-tmp",),
    ]
    assert cluster.snapshot.claims["default/p-1-tmp"].provisioning.allowed_topologies == IN_A


def test_an_unbound_immediate_claim_blocks_only_if_it_is_live():
    objects = [storage_class("now", mode="Immediate"), pod("a", claims=["data"])]
    assert "unbound immediate" in load(objects, live(claim("data", "now"))).snapshot.claims["default/data"].refusal
    unapplied = load(objects, claim("data", "now"))
    assert not unapplied.snapshot.claims["default/data"].refusal
    assert warned(unapplied, "Binding is immediate")


def test_applying_a_claim_leaves_it_bound():
    volume, bound = bound_claim("data", within={ZONE: ["a"]})
    assert load(volume, live(bound), claim("data")).snapshot.claims["default/data"].node_affinity == IN_A


def test_what_is_missing_is_said_only_for_pending_pods():
    static = [storage_class("local", "kubernetes.io/no-provisioner"), claim("data", "local")]
    assert has_caveat(load(static, pod("a", claims=["data"])), "volume is not in the input")
    assert not caveats(load(static, node("n"), pod("a", claims=["data"], node="n")))
    assert has_caveat(load(pod("a", claims=["data"])), "claim is not in the input")


def test_the_storage_objects_of_an_old_snapshot_prove_nothing():
    user = pod("a", claims=["data"]), live(claim("data", "late"))
    volume = live(resource("v1", "PersistentVolume", "pv", spec={"local": {}}))
    assert has_caveat(load(storage_class("late", "kubernetes.io/no-provisioner"), volume, user), "not in the input")
    capacity = live(resource("storage.k8s.io/v1", "CSIStorageCapacity", "c", "default", storageClassName="late"))
    assert has_caveat(load(storage_class("late"), capacity, user), "free space")
