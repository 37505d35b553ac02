import random

import numpy as np
import pytest

import podfit
from podfit.questions.fragmentation import CAUSES
from podfit.solver.gang_size import GangSizeSearch
from tests import builders as build
from tests.builders import GPU
from tests.oracle import BruteForce

ROOM = {"cpu": 64, "memory": "512Gi", "gpu": 8}


def fleet(**blocks):
    """`b0=(2, 1)` is a block with racks r0, of two nodes, and r1, of one."""
    return [
        build.node(f"{block}-r{rack}-{index}", labels={"block": block, "rack": f"r{rack}"}, **ROOM)
        for block, sizes in blocks.items()
        for rack, size in enumerate(sizes)
        for index in range(size)
    ]


def largest(objects, *add, **options):
    return podfit.largest_gang(podfit.load(*objects), add, deterministic=True, **options)


def sizes(objects, **options):
    rows = podfit.fragmentation(podfit.load(*objects), **options).to_dict()["sizes"]
    return {row["gpus"]: {key: row[key] for key in ("usable", *CAUSES) if row[key]} for row in rows}


def test_racks_of_one_name_in_two_blocks_are_two_racks():
    result = largest([*fleet(b0=(3, 2), b1=(2,)), build.pod("p", gpu=1, node="b0-r0-0")], level=["block", "rack"])
    assert result.domains.select("domain", "workers", "bound").rows() == [
        ("b0/r0", 2, 2),
        ("b0/r1", 2, 2),
        ("b1/r0", 2, 2),
        ("b0", 4, 4),
        ("b1", 2, 2),
    ]
    assert result.levels.select("level", "gpus").rows() == [("block", 32), ("rack", 16)]


def test_smaller_workers_use_what_is_left_on_a_node():
    objects = [*fleet(b0=(2,)), build.pod("p", gpu=1, node="b0-r0-0")]
    assert largest(objects, gpus=2, level="rack").workers == 7


def test_a_launcher_takes_room_where_it_costs_no_worker():
    job = [build.pod_group("job", 3), *build.pods("w", 2, cpu=64, gpu=8, gang="job", topology="rack")]
    launcher = build.pod("launcher", cpu=1, gang="job", topology="rack")
    objects = [*fleet(b0=(3, 3)), build.pod("p", gpu=1, node="b0-r0-0")]
    assert largest(objects, *job, launcher).domains.select("domain", "workers").rows() == [("r0", 2), ("r1", 2)]
    free_launcher = build.pod("launcher", cpu=1, gang="job")
    assert largest(objects, *job, free_launcher).domains.select("domain", "workers").rows() == [("r1", 3), ("r0", 2)]


def test_levels_that_plainly_nest_may_come_in_any_order():
    nodes = [build.node(f"n{at}", labels={"block": "b", "rack": f"r{at}"}, **ROOM) for at in range(2)]
    assert largest(nodes, level="rack,block").levels["level"].to_list() == ["block", "rack"]


def test_a_quota_caps_the_gang():
    quota = build.resource("v1", "ResourceQuota", "team", "default", spec={"hard": {f"requests.{GPU}": "20"}})
    result = largest([*fleet(b0=(3, 1)), quota], build.pod("w", gpu=8), level="rack")
    assert result.domains.select("workers", "bound", "limited_by").rows() == [(2, 2, "ResourceQuota"), (1, 1, GPU)]


def test_the_levels_of_a_kueue_topology():
    levels = [{"nodeLabel": "block"}, {"nodeLabel": "rack"}, {"nodeLabel": build.HOST}]
    topology = build.resource("kueue.x-k8s.io/v1beta1", "Topology", "t", spec={"levels": levels})
    assert largest([*fleet(b0=(1, 2)), topology]).levels["workers"].to_list() == [3, 2]


def test_a_plain_worker_tolerates_the_pool_but_not_a_node_that_is_unwell():
    pool, unwell = build.taint(GPU), build.taint("node.kubernetes.io/not-ready")
    nodes = [
        build.node(f"n{at}", labels={"rack": "r"}, taints=each, **ROOM) for at, each in enumerate([[pool], [unwell]])
    ]
    assert largest(nodes, level="rack").workers == 1


@pytest.mark.parametrize(
    ("options", "message"), [({}, "names no topology"), ({"level": "rak"}, "rack"), ({"gpus": 0}, "gpus")]
)
def test_bad_options(options, message):
    with pytest.raises(podfit.InputError, match=message):
        largest(fleet(b0=(1,)), **options)


def test_a_launcher_leaves_the_workers_their_host_port():
    nodes = [*fleet(b0=(2,)), build.node("cpu", 8, "32Gi", labels={"rack": "r0"})]
    job = [build.pod("worker", 32, gpu=8, ports=[22]), build.pod("launcher", 1, ports=[22])]
    result = largest(nodes, *job, level="rack")
    assert (result.value, result.bound, result.status, result.kube_scheduler) == (2, 2, "optimal", {"workers": 1})
    assert "has 2 workers (16 GPUs), in r0." in result.verdict
    assert "kube-scheduler would place 1 worker" in result.verdict
    assert dict(result.placements.rows())["default/launcher-copy-1"] == "cpu"


@pytest.mark.parametrize("gpus", [4, 9])
def test_once_the_gang_is_applied_its_rack_is_full(gpus):
    job = [build.pod_group("job", 3), *build.pods("w", 2, gpu=gpus, gang="job", topology="rack")]
    job.append(build.pod("launcher", 1, gang="job", topology="rack"))
    result = largest([*fleet(b0=(3,)), build.pod("waiting", gpu=1)], *job)
    assert result.workers == (5 if gpus == 4 else 0)
    after = result.apply()
    assert set(after.pods["status"]) == {"bound"}
    assert len(after.pods) == 1 + len(result.placements)
    assert podfit.largest_gang(after, gpus=gpus, level="rack").workers == 0


def crowded_rack():
    """A server beside a worker costs it nothing, so only a search shows that the fourth server costs one."""
    nodes = [build.node(f"n{at}", cpu=6, gpu=1, labels={"rack": "r"}) for at in range(3)]
    return nodes, build.pod("worker", 4, gpu=1), *build.pods("server", 4, 2)


def test_the_search_proves_what_counting_cannot():
    result = largest(*crowded_rack(), level="rack")
    assert (result.workers, result.bound, result.status) == (2, 2, "optimal")


def test_a_search_that_is_cut_short_gives_a_range(monkeypatch):
    monkeypatch.setattr(GangSizeSearch, "improved", lambda self, nodes, found, budget: found)
    result = largest(*crowded_rack(), level="rack")
    assert (result.status, result.domains["limited_by"][0]) == ("feasible", "the search")
    assert "has at least 2 workers (2 GPUs), in r, and at most 3." in result.verdict


def test_no_time_is_never_a_no_or_a_maximum():
    result = largest(*crowded_rack(), level="rack", time_limit=1e-9)
    assert result.conclusion is not False
    assert (result.status, result.bound) == ("feasible", 3)


def test_numpy_numbers_and_plain_objects_are_taken():
    assert podfit.largest_gang(fleet(b0=(2,)), gpus=np.int64(4), level="rack", seed=np.int64(1)).workers == 4


@pytest.mark.parametrize("seed", range(40))
def test_against_brute_force(seed):
    rng = random.Random(seed)
    nodes = [
        build.node(f"n{at}", cpu=rng.choice([2, 4]), gpu=rng.choice([0, 2, 2]), labels={"rack": rng.choice("xxy")})
        for at in range(3)
    ]
    objects = [*nodes, build.pod("old", cpu=1, node="n0")]
    spread, port = {"spread": build.spread("w", build.HOST)}, {"ports": [22]}
    rule = rng.choice([{}, {"affinity": build.anti_affinity("w")}, spread, port])
    need = rng.choice([{"gpu": 1}, {"gpu": 2}, {"fraction": 0.6}]) | {"cpu": rng.choice([1, 2])} | rule
    beside, apart = {"affinity": build.affinity("w", build.HOST)}, {"affinity": build.anti_affinity("w")}
    others = build.pods("other", rng.choice([0, 1, 1, 2]), rng.choice([1, 2]), **rng.choice([{}, port, beside, apart]))
    result = largest(objects, *build.pods("w", 2, **need), *others, level="rack")
    assignments = BruteForce(objects + build.pods("w", 6, **need) + others).assignments
    for rack, workers, bound in result.domains.select("domain", "workers", "bound").rows():
        inside = {each["metadata"]["name"] for each in nodes if each["metadata"]["labels"]["rack"] == rack}
        whole = (each for each in assignments if sum("other" in pod for pod in each) == len(others))
        best = max((len(each) - len(others) for each in whole if set(each.values()) <= inside), default=0)
        assert workers == best == bound


def test_free_gpus_that_no_large_request_can_use():
    objects = [*fleet(b0=(3,)), *(build.pod(f"p{at}", gpu=1, node=f"b0-r0-{at}") for at in (0, 1))]
    assert sizes(objects) == {
        1: {"usable": 22},
        2: {"usable": 20, "scattered": 2},
        4: {"usable": 16, "scattered": 6},
        8: {"usable": 8, "scattered": 14},
    }


def test_each_cause_of_stranding():
    objects = [
        *(build.node(name, **ROOM) for name in ("cpu", "memory", "shared")),
        build.node("closed", unschedulable=True, **ROOM),
        build.node("slots", pods=1, **ROOM),
        build.pod("a", cpu=60, node="cpu"),
        build.pod("b", memory="500Gi", node="memory"),
        build.pod("c", fraction=0.7, node="shared"),
    ]
    found = sizes(objects, sizes="0.25,1", cpu_per_gpu=4, memory_per_gpu="8Gi")
    assert found[1] == {"usable": 10, "closed": 8, "part_used": 0.3, "cpu": 7, "memory": 7, "pods": 7}
    assert sum(found[0.25].values()) == pytest.approx(39.3)
    assert found[0.25]["part_used"] == 0.05


def test_a_gang_is_stranded_by_topology():
    assert sizes(fleet(b0=(3, 1)), sizes=[16, 32], level="rack") == {
        16: {"usable": 16, "topology": 16},
        32: {"topology": 32},
    }


@pytest.mark.parametrize("seed", range(10))
def test_what_is_usable_is_what_headroom_finds(seed):
    rng = random.Random(seed)
    needs = [{"fraction": 0.3}, {"fraction": 0.6}, {"gpu": 1}, {"gpu": 2}, {}]
    pods = [
        build.pod(f"p{at}", rng.choice([2, 9]), f"{rng.choice([8, 90])}Gi", **rng.choice(needs)) for at in range(20)
    ]
    cluster = podfit.place(podfit.load(*fleet(b0=(4,)), *pods), policy="kube").apply()
    for row in podfit.fragmentation(cluster).to_dict()["sizes"]:
        need = {"fraction": row["gpus"]} if row["gpus"] < 1 else {"gpu": int(row["gpus"])}
        probe = build.pod("probe", f"{row['pod_cpu']}m", row["pod_memory"], **need)
        assert podfit.headroom(cluster, probe).copies == row["fit"]


@pytest.mark.parametrize("size", ["1.5", "0", "many", "nan"])
def test_a_size_is_a_fraction_or_whole(size):
    with pytest.raises(podfit.InputError, match="sizes"):
        sizes(fleet(b0=(1,)), sizes=size)
