"""A fix comes true when it is followed, whatever admission does to the pod."""

import pytest

import podfit
from tests import builders as b
from tests.scenarios.helpers import dumped, limit_range, vertical_autoscaler

NODE = b.node("n", cpu=3)
AGENT = b.container("agent", cpu="500m")
POOL = b.with_metadata(b.namespace("default"), annotations={"openshift.io/node-selector": "pool=a"})


def place(*objects):
    return podfit.place(podfit.load(*objects), deterministic=True)


def fixes(kind, *objects):
    answer = place(*objects)
    assert not answer.fits
    return [row["change"] for row in answer.tables["fixes"].rows() if row["kind"] == kind]


def pending(workload, **added):
    return dumped(workload, node="", **added)


@pytest.mark.parametrize(
    "web",
    [b.deployment("web", cpu=1), pending(b.deployment("web", cpu=1), containers=[b.container(cpu=4)])],
    ids=["manifest", "live"],
)
def test_an_autoscaled_request_is_lowered_by_max_allowed(web):
    assert fixes("lower_request", NODE, web, vertical_autoscaler({"cpu": 4})) == [
        "set maxAllowed cpu to 3 for the container main in the VerticalPodAutoscaler of default/web, "
        "which lowers the pod's request from 4 to 3"
    ]
    capped = vertical_autoscaler({"cpu": 4}, policy={"containerName": "main", "maxAllowed": {"cpu": 3}})
    assert place(NODE, b.deployment("web", cpu=1), capped).fits


def test_a_resource_that_the_autoscaler_leaves_alone_is_lowered_in_the_manifest():
    objects = NODE, b.deployment("web", cpu=4), vertical_autoscaler({"memory": "1Gi"})
    assert fixes("lower_request", *objects) == ["lower the cpu request of default/web from 4 to 3"]


@pytest.mark.parametrize(
    "floor",
    [
        vertical_autoscaler({"cpu": 4}, policy={"containerName": "*", "minAllowed": {"cpu": "3500m"}}),
        limit_range(type="Container", min={"cpu": "3500m"}),
    ],
)
def test_no_request_is_lowered_below_a_minimum(floor):
    assert not fixes("lower_request", NODE, b.deployment("web", cpu=4), floor)


def test_the_figure_leaves_room_for_an_injected_sidecar():
    live = pending(b.deployment("web", cpu=3), containers=[b.container(cpu=3), AGENT])
    assert fixes("lower_request", NODE, live) == [
        "lower the cpu request of the own containers of default/web to 2500m in all, which with 500m of injected "
        "sidecars or overhead lowers the pod's from 3500m to 3"
    ]
    assert place(NODE, live, b.deployment("web", cpu="2500m")).fits
    assert not place(NODE, live, b.deployment("web", cpu="2600m")).fits


def test_a_sidecar_that_fills_the_node_leaves_nothing_to_lower():
    containers = [b.container(cpu=1), b.container("agent", cpu=3)]
    assert not fixes("lower_request", NODE, pending(b.deployment("web", cpu=1), containers=containers))


@pytest.mark.parametrize(
    "objects",
    [
        [POOL, b.deployment("web")],
        [POOL, b.deployment("web", nodeSelector={"pool": "a"})],
        pending(b.deployment("web"), nodeSelector={"pool": "a"}),
    ],
    ids=["namespace", "both", "webhook"],
)
def test_a_selector_that_admission_adds_is_not_dropped(objects):
    assert not fixes("relax_selector", NODE, objects)


def test_the_manifests_own_selector_is_still_dropped():
    objects = b.node("n", labels={"pool": "a"}), POOL, b.deployment("web", nodeSelector={"disk": "ssd"})
    assert fixes("relax_selector", *objects) == ["drop disk=ssd from the node selector of default/web"]
