"""Each feature of claims, on a cluster small enough to work out by hand."""

import pytest

import podfit
from podfit.encoding.encode import Encoding
from tests import builders as b
from tests.devices import builders as d

CLASSES = d.nvidia_classes()
ONE = d.template("one", d.request())
SAME_GPU = [{"matchAttribute": f"{d.NVIDIA}/parentUUID"}]


def place(*objects, **options):
    return podfit.place(podfit.load(*objects), **{"fixes": False, "deterministic": True, "time_limit": 1, **options})


def proved(*objects):
    """How many pods fit, which must be proved and free of caveats."""
    plan = place(*objects, policy="optimal")
    assert (plan.status, plan.caveats["id"].to_list()) == ("optimal", [])
    return plan.value


def feasible(objects, pod="p"):
    return podfit.explain(podfit.load(*objects), pod).nodes.filter("feasible")["node"].sort().to_list()


def claiming(count, *requests, constraints=(), app="p"):
    return [d.template(app, *requests, constraints=constraints), *b.pods(app, count, **d.uses(app))]


def test_two_devices_serve_two_of_five_claims():
    objects = [CLASSES, ONE, d.gpu_node("g", 2), b.node("cpu"), b.pods("p", 5, **d.uses("one"))]
    plan = place(*objects)
    assert (plan.placed, plan.fits, proved(*objects)) == (2, False, 2)
    assert set(plan.unplaced["message"]) == {"0/2 nodes are available: 2 cannot allocate all claims."}


def test_alike_devices_are_counted_so_that_the_solver_sees_only_resources():
    running = [b.pod(f"old{at}", node="g0", **d.uses("one")) for at in range(3)]
    held = [d.allocated(d.claim(f"c{at}", d.request()), "g0", [f"gpu-{at + 2}"], owner=f"old{at}") for at in range(3)]
    pods = [b.pods("p", 4, **d.uses("one")), claiming(1, d.request(d.has("productName", "H100"), count=4), app="big")]
    objects = [CLASSES, ONE, d.gpu_node("g0", 8), d.gpu_node("g1", 8), d.gpu_node("h", 4, "H100"), running, held, pods]
    encoding = Encoding(podfit.load(*objects).snapshot)
    assert (len(encoding.claims.table.layouts), len(encoding.signatures)) == (2, 2)
    assert not any(encoding.rules(each).opaque for each in range(2))


@pytest.mark.parametrize(
    ("expression", "nodes"),
    [
        (d.has("productName", "H100"), ["h"]),
        ("device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('40960Mi')) == 0", ["a"]),
        ("device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('39Gi').add(quantity('1Gi')))", ["h"]),
        ("device.capacity['gpu.nvidia.com'].memory == quantity('81920Mi')", ["h"]),
        ("device.attributes['gpu.nvidia.com'].productName.lowerAscii().matches('^a1.*$')", ["a"]),
        ("cel.bind(g, device.attributes['gpu.nvidia.com'], g.index == 1)", ["h"]),
        ("device.attributes['gpu.nvidia.com'].exists(key, key == 'uuid')", ["a", "h"]),
        ("'numa' in device.attributes['other.example.com']", []),
        ("device.attributes['gpu.nvidia.com'].?brand.orValue('none') == 'none'", ["a", "h"]),
        ("semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10')) && semver('v2', true).major() == 2", ["a", "h"]),
        ("semver('1.0.0').isLessThan(semver('1.0.0-rc.1')) || isSemver('1.0')", []),
    ],
)
def test_selectors_choose_devices(expression, nodes):
    objects = [CLASSES, d.gpu_node("a", 1), d.gpu_node("h", 2, "H100", "80Gi"), claiming(1, d.request(expression))]
    assert feasible(objects, "p-0") == nodes
    assert podfit.inspect(podfit.load(*objects)).caveats.is_empty()


def test_tables_show_devices_by_class_and_no_other_sums():
    pods = [claiming(1, d.request(), app="any"), claiming(1, d.request(d.has("productName", "H100")), app="picky")]
    cluster = podfit.load(
        CLASSES, d.gpu_node("a", 2), d.gpu_node("h", 1, "H100"), d.mig_node("m"), claiming(1, d.mig("1g.5gb"))
    )
    assert not any("devices" in name for name in podfit.place(cluster).utilisation["resource"])
    rows = place(CLASSES, d.gpu_node("a", 2), d.gpu_node("h", 1, "H100"), pods, policy="optimal").utilisation.rows()
    assert [row for row in rows if "devices" in row[0]] == [(f"{d.NVIDIA} devices", 3, 0, 2)]


def test_all_takes_every_device_and_needs_one():
    nodes = [CLASSES, d.gpu_node("small", 2), d.gpu_node("large", 4), b.node("cpu")]
    assert proved(nodes, claiming(3, d.request(count="All"))) == 2
    assert proved(nodes, ONE, b.pod("old", node="large", **d.uses("one")), claiming(3, d.request(count="All"))) == 1


def test_a_claim_gets_32_devices_at_most():
    assert proved(CLASSES, d.gpu_node("g", 40), claiming(1, d.request(count=33))) == 0
    assert proved(CLASSES, d.gpu_node("g", 40), claiming(1, d.request(count=32))) == 1


def test_admin_access_holds_nothing():
    allowed = b.namespace("default", **{"resource.kubernetes.io/admin-access": "true"})
    watchers = claiming(2, d.request(count="All", adminAccess=True), app="watcher")
    assert proved(CLASSES, allowed, d.gpu_node("g", 1), watchers, claiming(2, d.request())) == 3


def test_a_first_available_list_falls_back():
    either = [d.request(d.has("productName", "H100")), d.request(count=2)]
    assert place(CLASSES, d.gpu_node("a", 5), d.gpu_node("h", 1, "H100"), claiming(4, either)).placed == 3


def test_a_plan_orders_pods_so_that_the_first_fit_comes_true():
    devices = [d.device("new", type="gpu", model="new"), d.device("old", type="gpu", model="old")]
    pods = [claiming(1, d.request(), app="any"), claiming(1, d.request(d.has("model", "new")), app="picky")]
    objects = [CLASSES, b.node("g"), d.resource_slice("g", devices), pods]
    assert place(*objects, policy="kube").placed == 1
    plan = place(*objects, policy="optimal")
    assert plan.placements["pod"].to_list() == ["default/picky-0", "default/any-0"]


def test_match_attribute_keeps_partitions_on_one_gpu():
    devices = [d.device(f"mig-{at}", type="mig", profile="1g.5gb", parentUUID=f"GPU-{at // 3}") for at in range(6)]
    cluster = [CLASSES, b.node("g"), d.resource_slice("g", devices)]
    assert proved(cluster, claiming(3, d.mig("1g.5gb", 2))) == 3
    assert proved(cluster, claiming(3, d.mig("1g.5gb", 2), constraints=SAME_GPU)) == 2


def test_distinct_attribute_keeps_devices_apart():
    devices = [d.device(f"gpu-{at}", type="gpu", numa=int(at == 3)) for at in range(4)]
    apart = [{"distinctAttribute": f"{d.NVIDIA}/numa"}]
    pods = claiming(2, d.request(), d.request(), constraints=apart)
    assert place(CLASSES, b.node("g"), d.resource_slice("g", devices), pods).placed == 1


def test_partitions_share_their_gpus_counters():
    assert proved(CLASSES, d.mig_node("g"), claiming(3, d.mig("3g.20gb"))) == 2
    assert proved(CLASSES, d.mig_node("g"), claiming(1, d.request(), app="whole"), claiming(1, d.mig("1g.5gb"))) == 1


@pytest.mark.parametrize(("held", "room"), [("gpu-0-1g-0", 1), ("gpu-0-1g-4", 0)])
def test_the_devices_that_running_pods_hold_decide_what_is_left(held, room):
    small = d.template("small", d.mig("1g.5gb"))
    running = [b.pod(name, node="g", **d.uses("small")) for name in ("x", "y")]
    claims = [
        d.allocated(d.claim(f"{pod}-c0", d.mig("1g.5gb")), "g", [device], owner=pod)
        for pod, device in (("x", "gpu-0-1g-1"), ("y", held))
    ]
    assert proved(CLASSES, d.mig_node("g"), small, running, claims, claiming(2, d.mig("3g.20gb"))) == room


def test_tainted_devices_need_a_toleration():
    sick = d.device("gpu-9", type="gpu", fields={"taints": [b.taint("ecc"), b.taint("note", effect="None")]})
    cluster = [CLASSES, b.node("g"), d.resource_slice("g", [sick, *d.gpus("g", 1)])]
    assert proved(cluster, claiming(2, d.request())) == 1
    assert proved(cluster, claiming(2, d.request(tolerations=[b.toleration("ecc")]))) == 2
    rule = b.resource(
        d.API, "DeviceTaintRule", "r", spec={"deviceSelector": {"device": "gpu-0"}, "taint": b.taint("x")}
    )
    assert proved(cluster, rule, claiming(2, d.request())) == 0


def test_a_pod_on_a_device_that_was_tainted_later_takes_no_healthy_one():
    sick = d.device("gpu-9", type="gpu", fields={"taints": [b.taint("ecc")]})
    running = [
        b.pod("old", node="g", **d.uses("one")),
        d.allocated(d.claim("c", d.request()), "g", ["gpu-9"], owner="old"),
    ]
    assert (
        proved(
            CLASSES, ONE, b.node("g"), d.resource_slice("g", [sick, *d.gpus("g", 1)]), running, claiming(2, d.request())
        )
        == 1
    )


@pytest.mark.parametrize(("asked", "room"), [("10Gi", 2), ("5Gi", 4), ("3Gi", 8), ("13Gi", 0), (None, 8)])
def test_consumable_capacity_is_rounded_up_and_taken_from_one_device(asked, room):
    policy = {"default": "4Gi", "validRange": {"min": "4Gi", "step": "4Gi", "max": "12Gi"}}
    size = {"memory": {"value": "16Gi", "requestPolicy": policy}}
    devices = [d.device(f"gpu-{at}", size, fields={"allowMultipleAllocations": True}, type="gpu") for at in range(2)]
    request = d.request(capacity={"requests": {"memory": asked} if asked else {}})
    assert proved(CLASSES, b.node("g"), d.resource_slice("g", devices), claiming(9, request)) == room


def test_a_class_serves_an_extended_resource_where_no_device_plugin_does():
    nodes = [d.nvidia_classes(extendedResourceName=b.GPU), d.gpu_node("claimed", 2), d.gpu_node("both", 4, gpu=1)]
    assert proved(nodes, b.pods("p", 5, gpu=1)) == 3
    assert proved(nodes, b.pods("p", 5, gpu=1), claiming(1, d.request(count=2), app="c")) == 4
    assert proved(nodes, b.pods("p", 7, resources={f"deviceclass.resource.kubernetes.io/{d.NVIDIA}": 1})) == 6
    assert proved(CLASSES, d.gpu_node("claimed", 2), b.pod("p", gpu=1)) == 0


def test_pods_that_name_a_claim_share_its_device_and_its_node():
    cluster = [CLASSES, d.gpu_node("a", 1, cpu=2), d.gpu_node("b", 1, cpu=2)]
    claims = [d.claim(name, d.request()) for name in "xyz"]
    assert proved(cluster, claims, b.pods("p", 3, 1, **d.uses(shared="x"))) == 2
    assert proved(cluster, claims, [b.pods(name, 2, **d.uses(shared=name)) for name in "xyz"]) == 4
    assert proved(cluster, claims, [b.pod(name, **d.uses(shared=name)) for name in "xyz"]) == 2


def test_an_allocated_claim_holds_its_pods_to_its_node():
    cluster = [CLASSES, d.gpu_node("a", 1), d.gpu_node("b", 1), b.pod("p", **d.uses(shared="x"))]
    claim = d.allocated(d.claim("x", d.request()), "b", ["gpu-0"], users=["old"])
    assert feasible([cluster, claim, b.pod("old", node="b", **d.uses(shared="x"))]) == ["b"]
    assert feasible([cluster, claim]) == ["b"]


def test_a_claim_whose_pod_is_not_in_the_input_keeps_its_device():
    claim = d.allocated(d.claim("x", d.request()), "g", ["gpu-1"], owner="elsewhere")
    assert proved(CLASSES, d.gpu_node("g", 2), claim, claiming(2, d.request())) == 1


def test_devices_of_the_network_are_shared_among_the_nodes_that_reach_them():
    in_rack = {"nodeSelectorTerms": [{"matchExpressions": [b.requirement("rack", "In", "x")]}]}
    nodes = [CLASSES, b.nodes("x", 2, cpu=1, labels={"rack": "x"}), b.node("y")]
    pods = [ONE, b.pods("p", 5, 1, **d.uses("one"))]
    assert proved(nodes, d.resource_slice(None, d.gpus("", 3), pool="net", nodeSelector=in_rack), pods) == 2
    assert proved(nodes, d.resource_slice(None, d.gpus("", 3), pool="net", allNodes=True), pods) == 3


def test_only_the_newest_generation_of_a_pool_counts():
    slices = [
        d.resource_slice("g", d.gpus("g", count), name=f"s{age}", generation=age) for age, count in ((1, 4), (2, 1))
    ]
    assert proved(CLASSES, b.node("g"), slices, claiming(2, d.request())) == 1


def test_the_first_beta_version_reads_like_v1():
    old = {"apiVersion": "resource.k8s.io/v1beta1"}
    devices = [{"name": each.pop("name"), "basic": each} for each in d.gpus("g", 3)]
    template = ONE | old | {"spec": {"spec": {"devices": {"requests": [{"name": "r", **d.request(count=2)}]}}}}
    assert (
        proved(CLASSES, b.node("g"), d.resource_slice("g", devices) | old, template, b.pods("p", 2, **d.uses("one")))
        == 1
    )


def test_a_compute_domain_stands_for_the_template_of_its_channel():
    driver = "compute-domain.nvidia.com"
    channels = d.device_class("compute-domain-default-channel.nvidia.com", f"device.driver == '{driver}'")
    spec = {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": "channel"}}}
    domain = b.resource("resource.nvidia.com/v1beta1", "ComputeDomain", "domain", spec=spec)
    nodes = [[b.node(name), d.resource_slice(name, [d.device("channel-0")], driver)] for name in "ab"]
    assert proved(channels, domain, nodes, b.pods("p", 3, **d.uses("channel"))) == 2
