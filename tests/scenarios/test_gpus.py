import json

import pytest

from podfit import InputError, load
from podfit.encoding.spec import GpuShare
from tests.builders import GPU, node, pod, with_metadata
from tests.scenarios.helpers import caveats, has_caveat, template_of

GI, MI = 2**30, 2**20


def koordinator(**amounts):
    return {"resources": {f"koordinator.sh/{key.replace('_', '-')}": value for key, value in amounts.items()}}


def hami(count=1, **amounts):
    return {"gpu": count, "resources": {f"nvidia.com/{key.replace('_', '-')}": value for key, value in amounts.items()}}


def hami_node(register="GPU-a,10,16384,100,T4,0,true:GPU-b,10,16384,100,T4,0,true:GPU-c,10,16384,100,T4,0,false:"):
    return with_metadata(node("n", gpu=20), annotations={"hami.io/node-nvidia-register": register})


@pytest.mark.parametrize(
    ("fields", "share", "requests"),
    [
        (koordinator(gpu=50), GpuShare(500, 500), {}),
        (koordinator(gpu=200), None, {GPU: 2}),
        (koordinator(gpu_core=30, gpu_memory_ratio=60), GpuShare(300, 600), {}),
        (koordinator(gpu_core=30, gpu_memory="4Gi"), GpuShare(300, 0, 4 * GI), {}),
        (koordinator(gpu_core=60, gpu_memory_ratio=100, **{"gpu.shared": 2}), GpuShare(300, 500, 0, 2), {}),
        (hami(2, gpumem=3000, gpucores=30), GpuShare(300, 0, 3000 * MI, 2), {}),
        (hami(gpumem_percentage=50), GpuShare(0, 500), {}),
        (hami(gpucores=30), None, {GPU: 1}),
        ({"fraction": 0.25}, GpuShare(250, 250), {}),
        ({"annotations": {"gpu-memory": "2000", "gpu-fraction-num-devices": "2"}}, GpuShare(0, 0, 2000 * MI, 2), {}),
        ({"resources": {"nvidia.com/mig-1g.5gb": 2}}, None, {"nvidia.com/mig-1g.5gb": 2}),
        ({"gpu": 1, "namespace": "kai-resource-reservation"}, None, {}),
    ],
)
def test_request_forms(fields, share, requests):
    spec = template_of(load(pod("a", **fields)), "a").spec
    assert (spec.gpu_share, dict(spec.requests)) == (share, requests)


@pytest.mark.parametrize("fields", [koordinator(gpu=150), {"fraction": 1.5}, {"fraction": "half"}])
def test_impossible_shares_are_errors(fields):
    with pytest.raises(InputError, match="Pod default/a"):
        load(pod("a", **fields))


@pytest.mark.parametrize(
    "given",
    [
        hami_node(),
        hami_node(json.dumps([{"id": name, "count": 10, "devmem": 16384, "health": True} for name in "ab"])),
        node("n", **koordinator(gpu_core=200, gpu_memory_ratio=200, gpu_memory="32Gi")),
        node("n", gpu=2, labels={"nvidia.com/gpu.memory": "16384"}),
    ],
)
def test_nodes_count_physical_devices(given):
    (made,) = load(given).snapshot.nodes
    assert (set(made.allocatable), made.allocatable[GPU], made.gpu_memory) == (
        {"cpu", "memory", "pods", GPU},
        2,
        16 * GI,
    )


def test_bound_pods_keep_their_devices():
    def on(name, device):
        return pod(
            name,
            node="n",
            annotations={"hami.io/vgpu-devices-allocated": f"{device},NVIDIA,3000,0:;"},
            **hami(gpumem=3000),
        )

    cluster = load(hami_node(), on("a", "GPU-b"), on("b", "GPU-a"), on("c", "GPU-b"))
    assert [each.devices for each in cluster.snapshot.pods] == [(0,), (1,), (0,)]
    allocated = {"scheduling.koordinator.sh/device-allocated": '{"gpu": [{"minor": 1}]}'}
    assert load(node("n", gpu=2), pod("a", node="n", annotations=allocated, **koordinator(gpu=50))).snapshot.pods[
        0
    ].devices == (1,)


def test_what_is_not_modelled_is_said():
    assert not caveats(load(hami_node(), pod("a", **hami(gpumem=4000))))
    assert has_caveat(load(node("n", gpu=1), pod("a", **hami(gpumem=4000))), "do not state")
    assert has_caveat(load(pod("a", annotations={"alibabacloud.com/gpu-mem": "1Gi"})), "default/a")
