"""What new nodes look like, and which may be bought."""

import numpy as np
import pytest

import podfit
from podfit.encoding.errors import InputError
from podfit.encoding.instance_types import instance_type
from podfit.encoding.new_nodes import DEFAULT_DISK
from podfit.scenarios.buying.offers import offerings_for
from tests.builders import caveat_ids

ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
TYPE = "node.kubernetes.io/instance-type"
ARCH = "kubernetes.io/arch"
CAPACITY = "karpenter.sh/capacity-type"
POOL = "karpenter.sh/nodepool"
QUICK = {"time_limit": 2, "deterministic": True}


def node(name, labels=(), taints=(), **room):
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **dict(labels)}},
        "spec": {"taints": [{"key": key, "effect": "NoSchedule"} for key in taints]},
        "status": {"allocatable": {"cpu": "4", "memory": "16Gi", "pods": "110", **room}},
    }


def containers(**requests):
    return [{"name": "c", "image": "app", "resources": {"requests": requests, "limits": requests}}]


def workload(replicas=1, kind="Deployment", requests=None, **spec):
    labels = {"app": kind.lower()}
    template = {"metadata": {"labels": labels}, "spec": {"containers": containers(**requests or {"cpu": "3"}), **spec}}
    size = {"replicas": replicas} if kind == "Deployment" else {}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": kind.lower()},
        "spec": {"selector": {"matchLabels": labels}, "template": template, **size},
    }


def static_pod(name, host, cpu):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"{name}-{host}", "annotations": {"kubernetes.io/config.mirror": "x"}},
        "spec": {"nodeName": host, "containers": containers(cpu=cpu)},
    }


def arch_affinity(operator, *values):
    term = {"matchExpressions": [{"key": ARCH, "operator": operator, "values": list(values)}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


def node_pool(name="default", requirements=(), labels=(), taints=(), **spec):
    rules = [{"key": key, "operator": operator, "values": list(values)} for key, operator, *values in requirements]
    own = {"requirements": rules, "taints": [{"key": key, "effect": "NoSchedule"} for key in taints]}
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": {"name": name},
        "spec": {"template": {"metadata": {"labels": dict(labels)}, "spec": own}, **spec},
    }


def row(name, cpu=4, price=1, labels=(), **more):
    text = ",".join(f"{key}={value}" for key, value in dict(labels).items())
    return {"name": name, "cpu": cpu, "memory": f"{4 * cpu}Gi", "price": price, "labels": text, **more}


def offered(objects, catalog, **options):
    return [each.node for each in offerings_for(podfit.load(objects), catalog, **options).offerings]


def names(objects, catalog, **options):
    return [each.name for each in offered(objects, catalog, **options)]


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        *((name, "amd64") for name in ("m6i.large", "g4dn.xlarge", "g5.xlarge", "n2-standard-4", "Standard_D4s_v5")),
        *((name, "arm64") for name in ("c7gn.large", "g5g.xlarge", "a1.metal", "t2a-standard-4", "Standard_D4ps_v5")),
        *((name, None) for name in ("small", "gpu-8", "node-1", "mac2.metal", "m4")),
    ],
)
def test_a_types_name_tells_its_architecture(name, arch):
    known = instance_type(name)
    assert (known and known.arch) == arch


def test_a_new_node_has_the_labels_of_a_kubelet_and_a_cloud():
    (new,) = offered([workload()], [row("m7g.xlarge")], zones="eu-west-1b")
    assert new.labels == {
        "kubernetes.io/os": "linux",
        "beta.kubernetes.io/os": "linux",
        ARCH: "arm64",
        "beta.kubernetes.io/arch": "arm64",
        TYPE: "m7g.xlarge",
        "beta.kubernetes.io/instance-type": "m7g.xlarge",
        ZONE: "eu-west-1b",
        "failure-domain.beta.kubernetes.io/zone": "eu-west-1b",
        REGION: "eu-west-1",
        "failure-domain.beta.kubernetes.io/region": "eu-west-1",
        CAPACITY: "on-demand",
        "eks.amazonaws.com/capacityType": "ON_DEMAND",
    }


def test_spot_is_written_as_each_cloud_writes_it():
    catalog = [row(name, labels={CAPACITY: "spot"}) for name in ("n2-standard-4", "Standard_D4s_v5")]
    gke, aks = offered([workload()], catalog)
    assert gke.labels["cloud.google.com/gke-spot"] == "true"
    assert [taint.key for taint in aks.taints] == ["kubernetes.azure.com/scalesetpriority"]


def test_a_cluster_without_karpenter_gets_none_of_its_labels():
    old = node("a", {"eks.amazonaws.com/capacityType": "ON_DEMAND"})
    (new,) = offered([old, workload(nodeSelector={"karpenter.k8s.aws/instance-family": "m6i"})], [row("m6i.xlarge")])
    assert new.labels["eks.amazonaws.com/capacityType"] == "ON_DEMAND"
    assert not [key for key in new.labels if "karpenter" in key]


def test_labels_about_zones_follow_the_new_nodes_zone():
    driver = "topology.ebs.csi.aws.com/zone"
    zone_id = "topology.k8s.aws/zone-id"
    old = node("n", {ZONE: "a", driver: "a", zone_id: "use1-az4"})
    first, second = offered([old], [row("small")], zones="a,b")
    assert (first.labels[driver], first.labels[zone_id]) == ("a", "use1-az4")
    assert (second.labels[driver], second.labels.get(zone_id)) == ("b", None)


def test_a_new_node_has_what_all_of_its_type_have_and_nothing_of_one_nodes_own():
    shared = {TYPE: "big", "team": "db", "rack": "r1"}
    room = {"example.com/fpga": "2", "ephemeral-storage": "90Gi", "pods": "58"}
    old = [
        node("a", {**shared, "disk": "ssd"}, ["db", "repair"], **room, **{"example.com/dongle": "1"}),
        node("b", shared, ["db"], **room),
    ]
    big, other = offered(old, [row("big"), row("other")])
    assert {"team", "disk", "rack"} & big.labels.keys() == {"team"}
    assert [taint.key for taint in big.taints] == ["db"]
    assert {name: big.allocatable[name] for name in big.allocatable.keys() - {"cpu", "memory"}} == {
        "example.com/fpga": 2,
        "ephemeral-storage": 90 * 2**30,
        "pods": 58,
    }
    assert "team" not in other.labels
    assert not other.taints


def test_a_row_of_another_pool_and_a_control_plane_share_no_taints():
    role = "node-role.kubernetes.io/control-plane"
    old = [node("a", {TYPE: "big", "pool": "db"}, ["db"]), node("c", {TYPE: "small", role: ""}, [role])]
    assert [each.taints for each in offered(old, [row("big", labels={"pool": "web"}), row("small")])] == [(), ()]


WITH_STATIC_PODS = [
    *(node(name, cpu="1") for name in "abc"),
    *(static_pod("proxy", name, "500m") for name in "abc"),
    static_pod("own", "a", "100m"),
]


def test_static_pods_take_room_on_catalog_and_table_nodes():
    (bought,) = offered(WITH_STATIC_PODS, [row("small")])
    added = podfit.load(WITH_STATIC_PODS).add_nodes(row("small")).snapshot.nodes[-1]
    for new in (bought, added):
        assert (new.allocatable["cpu"], new.allocatable["pods"]) == (3500, 109)


def test_static_pods_take_room_on_the_nodes_of_a_fix():
    placed = podfit.place([*WITH_STATIC_PODS, workload(7, requests={"cpu": "400m"})], **QUICK)
    assert any(change.startswith("add 4 more nodes") for change in placed.fixes["change"])


def test_a_bought_node_keeps_its_attach_limit():
    drivers = [{"name": "disk.example.com", "nodeID": "a", "allocatable": {"count": 2}}]
    csi = {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "CSINode",
        "metadata": {"name": "a"},
        "spec": {"drivers": drivers},
    }
    grown = podfit.size([node("a", cpu="1"), csi, workload()], [row("small")], **QUICK).apply()
    assert [each.attach_limits for each in grown.snapshot.nodes] == [(("disk.example.com", 2),)] * 2


def test_a_table_node_has_an_os_and_a_disk_unless_it_says_otherwise():
    wants = workload(requests={"cpu": "3", "ephemeral-storage": "1Gi"}, nodeSelector={"kubernetes.io/os": "linux"})
    assert podfit.place(podfit.load(wants, nodes=row("n")), **QUICK).fits
    for other in (row("n", labels={"kubernetes.io/os": "windows"}), row("n", **{"ephemeral-storage": 0})):
        assert podfit.place(podfit.load(wants, nodes=other), **QUICK).fits is False


def test_an_assumed_disk_is_no_proof_that_a_pod_does_not_fit():
    cluster = podfit.load(workload(requests={"ephemeral-storage": str(DEFAULT_DISK + 1)}), nodes=row("n"))
    assert "disk-unknown" in caveat_ids(podfit.place(cluster, **QUICK))


def test_a_node_that_joins_a_simulation_is_like_the_others():
    driver = "topology.ebs.csi.aws.com/zone"
    objects = [node("a", {ZONE: "z", driver: "z"}, cpu="1"), workload(nodeSelector={driver: "z"})]
    run = podfit.simulate(objects, events=[{"at": 10, "apply": row("late", zone="z", kind="node")}])
    assert run.pods["node"].to_list() == ["late"]


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([workload(nodeSelector={ARCH: "arm64"})], {"arch-wanted"}),
        ([workload(affinity=arch_affinity("NotIn", "arm64"))], {"arch-avoided"}),
        ([workload(), workload(kind="DaemonSet", nodeSelector={ARCH: "amd64"})], {"arch-of-daemon-sets"}),
        ([workload(affinity=arch_affinity("In", "amd64", "arm64"))], set()),
    ],
)
def test_an_unknown_architecture_is_a_caveat_where_it_matters(objects, expected):
    assert caveat_ids(podfit.place(podfit.load(objects, nodes=row("n")), **QUICK)) == expected
    assert caveat_ids(podfit.size(objects, [row("small")], **QUICK)) == expected


MIXED = [row("m6i.xlarge"), row("m7g.xlarge"), row("cheap", labels={CAPACITY: "spot", ARCH: "amd64"})]


def test_a_running_cluster_keeps_to_its_architectures_and_capacity_types():
    old = [node("a", {ARCH: "amd64"})]
    assert names(old, MIXED) == ["m6i.xlarge"]
    assert names(old, MIXED, arch="amd64,arm64") == ["m6i.xlarge", "m7g.xlarge"]
    assert names(old, MIXED, capacity_type="spot") == ["cheap"]
    assert len(names(old, MIXED, arch="any", capacity_type="any")) == 3
    notes = " ".join(offerings_for(podfit.load(old), MIXED).notes)
    assert "--arch amd64,arm64" in notes
    assert "--capacity-type on-demand,spot" in notes


def test_pods_opt_in_to_new_spot_nodes_as_to_the_clusters_own():
    old = [node("a", {ARCH: "amd64"}), node("b", {ARCH: "amd64", CAPACITY: "spot"}, ["spot"])]
    found = {each.name: [taint.key for taint in each.taints] for each in offered(old, MIXED)}
    assert found == {"m6i.xlarge": [], "cheap": ["spot"]}


def test_with_no_nodes_spot_must_be_asked_for():
    assert names([workload()], MIXED) == ["m6i.xlarge", "m7g.xlarge"]
    opt_in = row("batch", labels={CAPACITY: "spot"}, taints="spot=true:NoSchedule")
    assert names([workload()], [MIXED[0], opt_in]) == ["m6i.xlarge", "batch"]


def test_an_unknown_architecture_or_capacity_type_is_refused():
    with pytest.raises(InputError, match="arch: 'x86' is not one of amd64"):
        names([workload()], MIXED, arch="x86")


def test_a_row_is_offered_in_its_own_zone_unless_zones_are_named():
    catalog = [row("near", zone="a"), row("far", zone="b")]
    assert names([node("n", {ZONE: "a"})], catalog) == ["near", "far"]
    assert names([node("n", {ZONE: "a"})], catalog, zones="a") == ["near"]


def test_the_region_is_the_clusters_or_must_be_named():
    catalog = [row("east", labels={REGION: "us-east-1"}), row("west", labels={REGION: "us-west-2"})]
    assert names([node("n", {ZONE: "us-west-2a"})], catalog) == ["west"]
    assert names([workload()], catalog, region="us-east-1") == ["east"]
    with pytest.raises(InputError, match="name one with `region`"):
        names([workload()], catalog)
    with pytest.raises(InputError, match="no price for eu-west-1"):
        names([node("n", {REGION: "eu-west-1"})], catalog)


@pytest.mark.parametrize(
    "label",
    [
        (CAPACITY, "spot"),
        ("eks.amazonaws.com/capacityType", "SPOT"),
        ("cloud.google.com/gke-preemptible", "true"),
        ("kubernetes.azure.com/scalesetpriority", "spot"),
    ],
)
def test_a_spot_node_is_never_priced_as_on_demand(label):
    cluster = podfit.load([node("spot", [(TYPE, "big"), label]), node("usual", {TYPE: "big"})])
    assert offerings_for(cluster, [row("big", price=2)]).node_prices == [None, 2]
    spot_row = row("big-spot", price=0.5, labels={TYPE: "big", CAPACITY: "spot"})
    assert offerings_for(cluster, [row("big", price=2), spot_row]).node_prices == [0.5, 2]


def test_a_node_pool_decides_which_types_may_be_bought_and_sets_them_up():
    aws = "karpenter.k8s.aws/instance-"
    rules = [
        (aws + "category", "In", "c", "m"),
        (aws + "generation", "Gte", "6"),
        (aws + "cpu", "Lt", "16"),
        (aws + "size", "NotIn", "large"),
        (aws + "gpu-count", "DoesNotExist"),
        (ZONE, "In", "a"),
        ("tier", "In", "web"),
    ]
    types = {"m6i.xlarge": 4, "r6i.xlarge": 4, "m5.xlarge": 4, "m6i.4xlarge": 16, "m6i.large": 2}
    pool = node_pool(requirements=rules, labels={"team": "shop"}, taints=["shop"])
    (new,) = offered([pool], [row(name, cpu) for name, cpu in types.items()], zones="a,b")
    assert (new.name, new.labels[ZONE], new.labels[POOL]) == ("m6i.xlarge", "a", "default")
    assert (new.labels["team"], new.labels["tier"], new.taints[0].key) == ("shop", "web", "shop")


def test_a_node_pool_of_another_architecture_alone_allows_it():
    objects = [node("a", {ARCH: "amd64"}), node_pool("any"), node_pool("arm", [(ARCH, "In", "arm64")])]
    found = [(each.name, each.labels[POOL]) for each in offered(objects, MIXED[:2])]
    assert found == [("m6i.xlarge", "any"), ("m7g.xlarge", "arm")]


def test_a_requirement_that_cannot_be_judged_is_a_caveat():
    pool = node_pool(requirements=[("karpenter.k8s.aws/instance-network-bandwidth", "Gt", "1000")])
    sized = podfit.size([pool, workload()], [row("m6i.xlarge")], **QUICK)
    assert (sized.fits, caveat_ids(sized)) == (None, {"node-pool-requirement"})


def test_a_pools_limit_counts_capacity_less_what_is_in_use():
    objects = [node("a", {POOL: "default"}, cpu="3920m"), node_pool(limits={"cpu": 19})]
    offerings = offerings_for(podfit.load(objects), [row("small", 3.9), row("large", 7.9)]).offerings
    assert offerings.most.tolist() == [3, 1]
    assert offerings.allows(np.array([1, 1]))
    assert not offerings.allows(np.array([2, 1]))
    assert offerings.within_limits(np.array([5, 5])).tolist() == [1, 1]
    assert offerings.after_buying(np.array([0, 1])).most.tolist() == [1, 0]


@pytest.mark.parametrize(("cores", "cost"), [(16, 3), (12, 3.5), (11, None)])
def test_the_cheapest_fleet_keeps_to_a_pools_limit(cores, cost):
    """Three pods of 3 cores: two large nodes cost 3, and a large and a small one 3.5."""
    catalog = [row("small", 4, 2), row("large", 8, 1.5)]
    sized = podfit.size([node_pool(limits={"cpu": cores}), workload(3)], catalog, policy="optimal", **QUICK)
    assert sized.fits is (cost is not None)
    if cost:
        assert sized.cost == sized.bound == cost


def test_max_count_holds_over_all_pools():
    offerings = offerings_for(podfit.load([node_pool("a"), node_pool("b")]), [row("small", max_count=2)]).offerings
    assert offerings.allows(np.array([1, 1]))
    assert not offerings.allows(np.array([2, 1]))


def test_with_no_catalog_the_clusters_own_types_serve():
    old = [node("a", {TYPE: "small"}), node("b", {TYPE: "gpu"}, ["nvidia.com/gpu"], **{"nvidia.com/gpu": "1"})]
    assert [(each.name, each.price) for each in offered(old, None)] == [("small", 6), ("gpu", 38)]
    sized = podfit.size([*old, workload(3)], **QUICK)
    assert (sized.fits, sized.cost, sized.nodes["type"].to_list()) == (True, 12, ["small", "small"])
    with pytest.raises(InputError, match="a catalog is needed"):
        podfit.size([workload()])


@pytest.mark.parametrize(
    ("requirement", "nodes"), [(("team", "Exists"), 2), (("team", "NotIn", "x"), 1), (("team", "DoesNotExist"), 0)]
)
def test_a_pool_that_lists_no_value_for_a_label_gives_the_one_that_a_pod_selects(requirement, nodes):
    pods = [{"name": team, "cpu": 1, "node_selector": f"team={team}"} for team in "xy"]
    cluster = podfit.load(node_pool(requirements=[requirement]), pods=pods)
    sized = podfit.size(cluster, [row("t")], policy="optimal", kube=False, **QUICK)
    assert (len(sized.nodes), len(sized.placements)) == (nodes, nodes)


def test_a_pool_that_allows_no_type_is_named_with_its_requirement():
    cluster = podfit.load(node_pool("cheap", [(CAPACITY, "In", "spot")]), pods={"name": "web", "cpu": 1})
    sized = podfit.size(cluster, [row("m5.xlarge")], **QUICK)
    assert f"cheap (by its requirement on {CAPACITY}; a spot node needs a spot price)" in str(sized)


@pytest.mark.parametrize(
    ("kubelet", "room"),
    [
        ({}, (3920, 14000, 58)),
        ({"maxPods": 20}, (3920, 14000, 20)),
        ({"maxPods": 110, "podsPerCore": 5}, (3920, 14000, 20)),
        ({"systemReserved": {"cpu": "100m", "memory": "1Gi", "pid": "100"}}, (3820, 12976, 58)),
        ({"kubeReserved": {"cpu": "500m", "memory": "1893Mi"}}, (3500, 13000, 58)),  # By default 80m and 893Mi.
        ({"evictionHard": {"memory.available": "600Mi"}}, (3920, 13500, 58)),
        ({"evictionHard": {"memory.available": "10%"}}, (3920, 12600, 58)),
    ],
)
def test_a_node_class_limits_the_room_and_the_zones_of_new_nodes(kubelet, room):
    pool = node_pool()
    pool["spec"]["template"]["spec"]["nodeClassRef"] = {"name": "own"}
    node_class = {"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": "own"}}
    node_class |= {"spec": {"kubelet": kubelet}, "status": {"subnets": [{"zone": "b"}]}}
    catalog = [{"name": "m6i.xlarge", "cpu": "3920m", "memory": "14000Mi", "pods": 58, "price": 1}]
    (new,) = offered([pool, node_class], catalog, zones="a,b")
    assert (new.allocatable["cpu"], new.allocatable["memory"] // 2**20, new.allocatable["pods"]) == room
    assert new.labels[ZONE] == "b"
