"""What is not understood of claims stands against an answer, and what the API server would refuse is an error."""

import pytest

import podfit
from tests import builders as b
from tests.devices import builders as d
from tests.devices.test_rule import CLASSES, ONE, claiming, place

NODE = d.gpu_node("g", 2)
POD = b.pod("p", **d.uses("one"))


def at_version(node, version):
    return {**node, "status": {**node["status"], "nodeInfo": {"kubeletVersion": version}}}


def quota(key):
    return b.resource("v1", "ResourceQuota", "q", "default", spec={"hard": {key: "1"}})


def unlike_slices():
    return [
        d.resource_slice("g", [d.device(name, type="gpu", model=name)], name=name, slices=2) for name in ("new", "old")
    ]


@pytest.mark.parametrize(
    ("objects", "caveat"),
    [
        ([CLASSES, NODE, POD], "resource-claims"),
        ([NODE, ONE, POD], "resource-claims"),
        ([CLASSES, NODE, b.pod("p", **d.uses(shared="x"))], "resource-claims"),
        ([CLASSES, NODE, claiming(1, d.request(adminAccess=True))], "resource-claims"),
        ([CLASSES, NODE, ONE, b.deployment("pinned", nodeName="g", **d.uses("one"))], "resource-claims"),
        ([CLASSES, b.node("g"), ONE, POD], "device-slices-missing"),
        ([NODE, b.pod("p", gpu=1)], "device-classes-missing"),
        ([CLASSES, b.node("g"), d.resource_slice("g", d.gpus("g", 1), slices=2), ONE, POD], "device-pool-unusable"),
        ([CLASSES, NODE, claiming(1, d.request(d.has("absent", 1)))], "device-selector"),
        ([CLASSES, NODE, claiming(1, d.request("device.driver ==  "))], "device-selector"),
        ([CLASSES, NODE, claiming(1, d.request("quantity('x').isInteger()"))], "device-selector"),
        ([CLASSES, NODE, claiming(1, d.request("device.driver"))], "device-selector"),
        ([CLASSES, NODE, ONE, POD, b.pod("old", node="g", **d.uses("gone"))], "device-allocations-unknown"),
        ([CLASSES, NODE, ONE, POD, quota(f"{d.NVIDIA}.deviceclass.resource.k8s.io/devices")], "device-quota"),
        (
            [CLASSES, b.node("g"), unlike_slices(), ONE, POD, claiming(1, d.request(d.has("model", "new")), app="q")],
            "device-order",
        ),
        (
            [d.nvidia_classes(extendedResourceName=b.GPU), at_version(NODE[0], "v1.35.1"), NODE[1], b.pod("p", gpu=1)],
            "device-feature",
        ),
    ],
)
def test_what_is_not_understood_leaves_the_answer_unknown(objects, caveat):
    plan = place(*objects)
    assert caveat in plan.caveats["id"].to_list()
    assert plan.conclusion is None


def test_from_1_36_slices_have_an_order_and_classes_serve_resources():
    node = at_version(b.node("g"), "v1.36.0")
    picky = claiming(1, d.request(d.has("model", "old")), app="q")
    plan = place(d.nvidia_classes(extendedResourceName=b.GPU), node, unlike_slices(), b.pod("p", gpu=1), picky)
    assert (plan.placed, [each for each in plan.caveats["id"] if each.startswith("device")]) == (2, [])


def test_a_dump_without_claims_is_in_doubt_only_where_the_choice_of_device_matters():
    def caveats(node, request):
        running = b.live(b.pod("old", node="g", **d.uses("p")))
        return place(CLASSES, node, claiming(1, request), running).caveats["id"].to_list()

    assert "device-allocations-unknown" not in caveats(NODE, d.request())
    assert "device-allocations-unknown" in caveats(d.mig_node("g"), d.mig("1g.5gb"))


def test_a_field_of_a_newer_release_is_a_caveat_in_a_dump_and_an_error_in_a_manifest():
    template = d.template("one", d.request(novelty=True))
    assert "resource-claims" in place(CLASSES, NODE, b.live(template), POD).caveats["id"].to_list()
    with pytest.raises(podfit.InputError, match=r"ResourceClaimTemplate default/one: .*requests\[0\].*novelty"):
        place(CLASSES, NODE, template, POD)


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        ({"requests": [{"name": "r", **d.request()}]}, "go under `exactly`"),
        ({"requests": [{"name": "r"}]}, "needs either one device class"),
        ({"requests": [{"name": "r", "exactly": d.request(count=-1)}]}, "count"),
        ({"constraints": [{"matchAttribute": "numa"}]}, "domain/name"),
        ({"constraints": [{"matchAttribute": "a.io/numa", "requests": ["x"]}]}, "no request 'x'"),
    ],
)
def test_a_claim_that_the_api_server_would_refuse_is_an_error(devices, message):
    with pytest.raises(podfit.InputError, match=message):
        place(CLASSES, NODE, ONE | {"spec": {"spec": {"devices": devices}}}, POD)


def test_a_bad_quantity_names_its_slice():
    with pytest.raises(podfit.InputError, match=r"ResourceSlice g-gpu.nvidia.com: .*'lots' is not a quantity"):
        place(CLASSES, d.gpu_node("g", 1, memory="lots"), ONE, POD)


def test_a_pod_that_names_its_claim_as_the_alpha_api_did_is_refused():
    plan = place(CLASSES, NODE, ONE, b.pod("p", resourceClaims=[{"name": "gpu", "source": {"resourceClaimName": "x"}}]))
    assert plan.conclusion is False
    assert "must have one of resourceClaimName" in plan.unplaced["message"][0]


@pytest.mark.parametrize(
    ("state", "toleration", "caveat"),
    [
        ("pending", {"tolerationSeconds": 300}, "resource-claims"),
        ("pending", {}, None),
        ("gpu-0", None, "device-eviction"),
        ("gpu-0", {"tolerationSeconds": 300}, "device-eviction"),
        ("gpu-0", {}, None),
        ("gpu-1", None, None),
        ("running", None, None),
    ],
)
def test_a_device_s_taint_may_delete_its_pod(state, toleration, caveat):
    spec = {"deviceSelector": {"device": "gpu-0"}, "taint": b.taint("unhealthy", effect="NoExecute")}
    rule = b.resource("resource.k8s.io/v1beta2", "DeviceTaintRule", "r", spec=spec)
    request = d.request(tolerations=[] if toleration is None else [b.toleration("unhealthy") | toleration])
    objects = [d.template("t", request), b.pod("p", node=None if state == "pending" else "g", **d.uses("t"))]
    if state.startswith("gpu"):
        objects.append(d.allocated(d.claim("p-c0", request), "g", [state], owner="p"))
    plan = place(CLASSES, NODE, rule, objects, b.pod("other"))
    assert plan.caveats["id"].to_list() == ([caveat] if caveat else [])
    assert plan.conclusion is (None if caveat else True)
