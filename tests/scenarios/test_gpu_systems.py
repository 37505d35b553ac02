"""HAMi, Volcano's vGPU and the two gpushares. Expected values are worked out from their schedulers' source."""

import json
import random
from itertools import combinations

import pytest

import podfit
from podfit import InputError, load
from podfit.solver.prepared import Prepared
from podfit.solver.sequential.uncontended import has_ample_room
from tests import builders as b
from tests.builders import live, with_metadata, with_spec
from tests.scenarios.helpers import caveats
from tests.scenarios.test_gpus import hami

VOLCANO = "volcano.sh/"


def hami_node(name="n", devices=2, cordoned="", **fields):
    """A list among the fields has a value for each device."""
    fields = {"count": 10, "devmem": 16000, "devcore": 100, "health": True} | fields
    register = [
        {"id": f"GPU-{i}"} | {key: each[i] if isinstance(each, list) else each for key, each in fields.items()}
        for i in range(devices)
    ]
    annotations = {"hami.io/node-nvidia-register": json.dumps(register), "hami.io/device-cordon": cordoned}
    return with_metadata(b.node(name, gpu=10 * devices), annotations=annotations)


def vgpu(number=1, **amounts):
    amounts["number"] = number
    return {"resources": {f"{VOLCANO}vgpu-{key.replace('_', '-')}": each for key, each in amounts.items()}}


def vgpu_node(name="n", registered=True, **fields):
    register = "GPU-0,10,16000,NVIDIA-T4,true,hami-core:GPU-1,10,16000,NVIDIA-T4,true,hami-core:"
    annotations = {VOLCANO + "node-vgpu-register": register} if registered else {}
    return with_metadata(b.node(name, **vgpu(20, memory=32000, cores=200), **fields), annotations=annotations)


def gpushare(**amounts):
    return {"resources": {f"{VOLCANO}gpu-{key}": each for key, each in amounts.items()}}


def aliyun(**amounts):
    return {"resources": {f"aliyun.com/gpu-{key}": each for key, each in amounts.items()}}


GPUSHARE_NODE = b.node("n", **gpushare(memory=32000, number=2))
ALIYUN_NODE = b.node("n", **aliyun(mem=30, count=2))


def most(*objects, **tables):
    """How many pending pods fit, with the bound."""
    answer = podfit.place(load(*objects, **tables), policy="optimal", deterministic=True)
    return answer.value, answer.bound


@pytest.mark.parametrize(
    ("node", "asked", "expected"),
    [
        (vgpu_node(), vgpu(memory=10000), 2),
        (vgpu_node(registered=False), vgpu(memory=10000), 2),
        (vgpu_node(), vgpu(2, memory=5000), 3),
        (vgpu_node(), vgpu(3, memory=1), 0),
        (vgpu_node(), vgpu(memory=1000, cores=40), 4),
        (vgpu_node(), vgpu(memory=1000, cores=150), 0),
        (vgpu_node(), vgpu(2, cores=200), 0),
        (vgpu_node(), vgpu(memory=100), 20),
        (vgpu_node(), vgpu(), 2),
        (vgpu_node(), vgpu(memory=100, memory_percentage=30), 6),
        (GPUSHARE_NODE, gpushare(memory=10000), 2),
        (GPUSHARE_NODE, gpushare(number=2), 1),
        (with_metadata(GPUSHARE_NODE, annotations={VOLCANO + "gpu-unhealthy-ids": "1"}), gpushare(memory=8000), 2),
        (ALIYUN_NODE, aliyun(mem=10), 2),
        (hami_node(devcore=200), hami(gpumem=4000, gpucores=60), 6),
        (hami_node(devcore=200), hami(gpumem_percentage=25, gpucores=100), 4),
        (hami_node(devcore=200), hami(gpumem=1000, gpucores=150), 4),
        (hami_node(devcore=200), {"gpu": 1}, 2),
        (hami_node(), hami(gpumem=4000, gpucores=60), 2),
        (hami_node(devmem=32000), hami(gpumem=10000), 6),
        (hami_node(count=3), hami(gpumem=100), 6),
        (hami_node(count=3), hami(2, gpumem_percentage=10), 3),
        (hami_node(cordoned=" GPU-1,"), hami(gpumem=8000), 2),
        # Each system's pods need its own nodes.
        (vgpu_node(), {"gpu": 1}, 0),
        (vgpu_node(), hami(gpumem=100), 0),
        (hami_node(), vgpu(memory=100), 0),
        (b.node("n", gpu=2), gpushare(number=1), 0),
    ],
)
def test_how_many_equal_pods_a_node_takes(node, asked, expected):
    assert most(node, b.pods("p", 25, **asked)) == (expected, expected)


def test_hami_does_not_serve_a_live_node_that_it_has_not_registered():
    plain = live(b.node("n", gpu=2, labels={"nvidia.com/gpu.memory": "16000"}))
    assert most(plain, b.pod("p", **hami(gpumem=100))) == (0, 0)


def test_all_the_cores_of_an_unscaled_device_keep_others_off_it():
    pods = [b.pod("all", **hami(gpumem=100, gpucores=100)), b.pod("none", **hami(gpumem=100))]
    assert most(hami_node(devices=1), pods) == (1, 1)
    assert most(hami_node(devices=1, devcore=200), pods) == (2, 2)


def test_tables_may_use_volcano_s_resources():
    nodes = {"name": "n", "cpu": 8, "memory": "8Gi", **vgpu(20, memory=32000, cores=200)["resources"]}
    assert most(nodes=nodes, pods={"name": "p", "count": 3, **vgpu(memory=10000)["resources"]}) == (2, 2)


def test_a_gang_s_min_resources_may_name_shares():
    group = b.pod_group("g", 2, minResources=vgpu(2, memory=16000)["resources"])
    assert most(vgpu_node(), group, b.pods("p", 2, gang="g", **vgpu(memory=8000))) == (2, 2)


def holding(name, key, text, **asked):
    return b.pod(name, node="n", annotations={key: text}, **asked)


@pytest.mark.parametrize(
    ("node", "key", "form", "asked"),
    [
        (vgpu_node(), VOLCANO + "vgpu-ids-new", "GPU-{},NVIDIA,8000,0:", lambda n: vgpu(memory=8000 * n)),
        (hami_node(), "hami.io/vgpu-devices-allocated", "GPU-{},NVIDIA,8000,0:;", lambda n: hami(gpumem=8000 * n)),
        (GPUSHARE_NODE, VOLCANO + "gpu-index", "{}", lambda n: gpushare(memory=8000 * n)),
        (ALIYUN_NODE, "ALIYUN_COM_GPU_MEM_IDX", "{}", lambda n: aliyun(mem=7 * n)),
    ],
)
@pytest.mark.parametrize(("devices", "placed"), [((1, 1), 1), ((0, 1), 0)])
def test_running_pods_stay_on_their_devices(node, key, form, asked, devices, placed):
    halves = [holding(f"r{i}", key, form.format(device), **asked(1)) for i, device in enumerate(devices)]
    assert most(node, halves, b.pod("p", **asked(2))) == (placed, placed)


def held(text, **asked):
    return holding("running", "hami.io/vgpu-devices-allocated", text, **asked)


def test_a_running_pod_holds_what_its_annotation_says():
    by_default = load(hami_node(devices=1), held("GPU-0,NVIDIA,4000,0:;", gpu=1), b.pods("p", 4, **hami(gpumem=4000)))
    assert most(by_default) == (3, 3)
    assert podfit.simulate(by_default).pods["node"].to_list().count("n") == 4
    assert "gpus-held-less" in caveats(by_default.add(b.pod("whole", gpu=1)))
    by_factor = load(hami_node(), held("GPU-0,NVIDIA,4096,0:;", **hami(gpumem=4)), b.pod("p", **hami(gpumem=4)))
    assert set(caveats(by_factor)) == {"gpus-held-more"}


@pytest.mark.parametrize(
    ("text", "asked"),
    [("GPU-0,NVIDIA,16000,100:;", {"gpu": 1}), ("GPU-0,NVIDIA,5280,0:;", hami(gpumem_percentage=33))],
)
def test_a_pod_that_holds_what_it_asks_for_keeps_its_request(text, asked):
    running, pending = load(hami_node(), held(text, **asked), b.pod("p", **asked)).snapshot.pods
    assert running.template.spec == pending.template.spec


def test_the_containers_of_a_running_pod_add_up_on_a_device():
    running = with_spec(
        held("GPU-0,NVIDIA,5000,0:;GPU-0,NVIDIA,2000,0:;GPU-0,NVIDIA,6000,0:;"),
        initContainers=[b.container("init", **hami(gpumem=5000))],
        containers=[b.container("a", **hami(gpumem=2000)), b.container("b", **hami(gpumem=6000))],
    )
    assert most(hami_node(devices=1), running, b.pods("p", 3, **hami(gpumem=4000))) == (2, 2)
    assert most(hami_node(devices=1, count=3), running, b.pods("p", 3, **hami(gpumem=4000))) == (1, 1)


SMALL = b.pod("p", **hami(gpumem=1000))


@pytest.mark.parametrize(
    ("objects", "ids"),
    [
        ([hami_node(mode="mig"), SMALL], {"gpu-mig-mode"}),
        ([hami_node(mode="mig"), b.pod("p", cpu=1)], set()),
        ([hami_node(devmem=[16000, 80000]), SMALL], {"gpus-understated"}),
        (
            [hami_node(cordoned="GPU-0"), held("GPU-0,NVIDIA,1000,0:;", **hami(gpumem=1000)), SMALL],
            {"gpus-understated"},
        ),
        ([b.node("n", **aliyun(mem=30)), b.pod("p", **aliyun(mem=1))], {"gpus-understated", "gpu-memory-unknown"}),
        ([hami_node(), SMALL, b.pod("half", **hami(gpumem=1000, gpucores=50))], {"gpu-cores-used-up"}),
        ([hami_node(), SMALL, b.pod("half", **hami(gpumem=8000, gpucores=50))], set()),
        ([hami_node(), SMALL, b.pod("third", **hami(gpumem=1000, gpucores=30))], set()),
        ([vgpu_node(), b.pod("p", annotations={VOLCANO + "vgpu-mode": "hami-core"}, **vgpu())], set()),
        ([vgpu_node(), b.pod("p", annotations={VOLCANO + "vgpu-mode": "mig"}, **vgpu())], {"gpu-annotations"}),
        ([vgpu_node(), b.pod("p", **vgpu(memory_percentage=50))], {"vgpu-percentage"}),
        (
            [vgpu_node(), b.pod("p", containers=[b.container(name, **vgpu(memory=10)) for name in "ab"])],
            {"gpu-containers", "hami-containers"},
        ),
    ],
)
def test_caveats(objects, ids):
    assert set(caveats(load(objects))) == ids


def test_a_yes_does_not_rest_on_the_device_that_a_scheduler_picks():
    """HAMi spreads the two small pods over both devices by default."""
    pods = [*b.pods("small", 2, **hami(gpumem=4000)), b.pod("large", **hami(gpumem=16000))]
    assert podfit.place(load(hami_node(), pods)).conclusion is None
    assert podfit.place(load(hami_node(devices=3), pods)).conclusion is True


def test_new_nodes_share_their_gpus_as_the_cluster_does():
    cluster = load(vgpu_node(), b.pods("p", 6, **vgpu(memory=10000)))
    added = {"name": "more", "cpu": 8, "memory": "8Gi", "nvidia.com/gpu": 4, "gpu_memory": "16000Mi"}
    assert most(cluster.add_nodes(added)) == (6, 6)
    assert podfit.size(cluster, catalog=[added | {"price": 3}], policy="optimal", deterministic=True).value == 3


@pytest.mark.parametrize("register", ["GPU-0,ten,16000,T4,true:", "GPU-0:", "[1]"])
def test_a_damaged_register_is_an_error(register):
    with pytest.raises(InputError, match="node-vgpu-register: not a list of devices"):
        load(with_metadata(vgpu_node(), annotations={VOLCANO + "node-vgpu-register": register}))


def random_case(seed):
    """Devices as (node, slots, cores, MiB), and pods as (devices, cores, MiB). Every pod asks for some cores."""
    rng = random.Random(seed)
    setups = [(rng.choice([2, 3, 10]), rng.choice([100, 150, 200]), rng.choice([8000, 16000])) for _ in range(2)]
    counts = [rng.randint(1, 3) for _ in setups]
    kinds = [(rng.choice([1, 1, 2]), rng.choice([10, 30, 60, 100]), rng.choice([1000, 3000, 7000])) for _ in range(3)]
    pods = [rng.choice(kinds) for _ in range(rng.randint(2, 7))]
    objects = [
        hami_node(f"n{i}", counts[i], count=slots, devcore=cores, devmem=memory)
        for i, (slots, cores, memory) in enumerate(setups)
    ]
    objects += [b.pod(f"p{i}", **hami(n, gpucores=cores, gpumem=memory)) for i, (n, cores, memory) in enumerate(pods)]
    return [(i, *setups[i]) for i in range(2) for _ in range(counts[i])], pods, objects


def outcomes(devices, pods, may_skip):
    """How many pods are placed under each way to choose their devices, in this order."""
    reached = {(0, ((0, 0, 0),) * len(devices))}
    for count, cores, memory in pods:
        following = set()
        for placed, used in reached:
            fitting = [
                i
                for i, (_, most_slots, most_cores, most_memory) in enumerate(devices)
                if used[i][0] < most_slots and used[i][1] + cores <= most_cores and used[i][2] + memory <= most_memory
            ]
            choices = [each for each in combinations(fitting, count) if len({devices[i][0] for i in each}) == 1]
            if may_skip or not choices:
                following.add((placed, used))
            for chosen in choices:
                after = [
                    (s + 1, c + cores, m + memory) if i in chosen else (s, c, m) for i, (s, c, m) in enumerate(used)
                ]
                following.add((placed + 1, tuple(after)))
        reached = following
    return {placed for placed, _ in reached}


@pytest.mark.slow
def test_plans_bounds_and_the_proof_of_ample_room_agree_with_brute_force():
    proved = 0
    for seed in range(60):
        devices, pods, objects = random_case(seed)
        best = max(outcomes(devices, pods, may_skip=True))
        assert most(objects) == (best, best), seed
        if has_ample_room(Prepared(load(objects).snapshot).problem):
            proved += 1
            for last in set(pods):
                order = sorted(pods, key=last.__eq__)
                assert outcomes(devices, order, may_skip=False) == {len(pods)}, seed
    assert proved >= 5


def test_a_sidecar_holds_its_gpu_beside_the_containers():
    def cluster(**fields):
        running = with_spec(
            held("GPU-0,NVIDIA,5000,0:;GPU-0,NVIDIA,6000,0:;"),
            initContainers=[b.container("first", **hami(gpumem=5000)) | fields],
            containers=[b.container("main", **hami(gpumem=6000))],
        )
        return hami_node(devices=1), running, b.pods("p", 3, **hami(gpumem=4000))

    assert most(*cluster()) == (2, 2)
    assert most(*cluster(restartPolicy="Always")) == (1, None)
    assert "gpus-understated" in caveats(load(*cluster(restartPolicy="Always")))


USE, BAR = "nvidia.com/use-gputype", "nvidia.com/nouse-gputype"
TWO_MODELS = [
    hami_node("t4", 1, type="NVIDIA-Tesla T4", id="GPU-t"),
    hami_node("a100", 2, type="NVIDIA-NVIDIA A100-SXM4-40GB", id=["GPU-a", "GPU-b"]),
]


@pytest.mark.parametrize("asked", [{"gpu": 1}, hami(gpumem=10000)])
@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({USE: "a100"}, 2),
        ({USE: "V100, t4"}, 1),
        ({USE: "H100"}, 0),
        ({USE: " "}, 3),
        ({BAR: "A100"}, 1),
        ({USE: "NVIDIA", BAR: "Tesla"}, 2),
        ({"nvidia.com/use-gpuuuid": "GPU-t"}, 1),
        ({"nvidia.com/nouse-gpuuuid": "GPU-t, GPU-x"}, 2),
        ({VOLCANO + "vgpu-use-gpuuuid": "GPU-t"}, 3),
    ],
)
def test_hami_chooses_gpus_by_model_and_uuid(annotations, expected, asked):
    assert most(TWO_MODELS, b.pods("p", 4, annotations=annotations, **asked)) == (expected, expected)
    if expected:
        assert podfit.place(load(TWO_MODELS, b.pods("p", expected, annotations=annotations, **asked))).fits is True


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({USE: "t4", BAR: "t4"}, 2),
        ({USE: "V100, T4"}, 0),
        ({BAR: "T4"}, 0),
        ({VOLCANO + "vgpu-use-gpuuuid": "GPU-0,GPU-1"}, 2),
        ({VOLCANO + "vgpu-use-gpuuuid": "GPU-7"}, 0),
        ({"nvidia.com/use-gpuuuid": "GPU-7"}, 2),
    ],
)
def test_volcano_chooses_gpus_in_its_own_way(annotations, expected):
    assert most(vgpu_node(), b.pods("p", 3, annotations=annotations, **vgpu())) == (expected, expected)


def test_a_choice_among_one_node_s_gpus_gives_a_no_but_no_yes():
    one = {"nvidia.com/use-gpuuuid": "GPU-a"}
    assert podfit.place(load(TWO_MODELS, b.pod("p", annotations=one, gpu=2))).fits is False
    two_on_one = load(TWO_MODELS, b.pods("p", 2, annotations=one, gpu=1))
    assert podfit.place(two_on_one).conclusion is None
    assert "gpus-partly-accepted" in caveats(two_on_one)


def test_a_node_without_a_register_gives_no_no():
    pod = b.pod("p", annotations={USE: "A100"}, gpu=1)
    assert podfit.place(load(b.node("n", gpu=1), pod)).conclusion is None
    labelled = b.node("n", gpu=1, labels={"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-40GB"})
    assert podfit.place(load(labelled, pod)).conclusion is True


def test_new_nodes_have_the_model_of_their_type():
    answer = podfit.size(load(TWO_MODELS, b.pods("p", 3, annotations={USE: "T4"}, gpu=1)), deterministic=True)
    assert answer.conclusion is True
    assert len(answer.apply().nodes) == 4
