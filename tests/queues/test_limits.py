"""The limits of Volcano's and KAI's queues, and the optimizer's bounds under all kinds of quota."""

import random
from itertools import product

import pytest

import podfit
from tests import builders as build
from tests.builders import caveat_ids, node, resource
from tests.queues.objects import GPU, flavor, job, queue
from tests.queues.test_admission import ROOM
from tests.queues.test_questions import CATALOG, QUICK

VOLCANO = "scheduling.volcano.sh/"


def volcano_queue(name, state=None, **spec):
    return resource(VOLCANO + "v1beta1", "Queue", name, spec=spec, status={"state": state or "Open"})


def under_volcano(name, count, queue="q", **fields):
    annotations = {VOLCANO + "queue-name": queue, **fields.pop("annotations", {})}
    return build.deployment(name, count, schedulerName="volcano", annotations=annotations, **fields)


def kai_queue(name, quota=-1, limit=-1, parent=""):
    unlimited = {"quota": -1, "limit": -1}
    resources = {"gpu": {"quota": quota, "limit": limit}, "cpu": unlimited, "memory": unlimited}
    return resource("scheduling.run.ai/v2", "Queue", name, spec={"resources": resources, "parentQueue": parent})


def under_kai(count, priority="train", **fields):
    labels = {"kai.scheduler/queue": "team", "priorityClassName": priority}
    return build.pods("p", count, schedulerName="kai-scheduler", labels=labels, **fields)


@pytest.mark.parametrize(
    ("objects", "placed"),
    [
        ([volcano_queue("q", capability={GPU: 3}), under_volcano("a", 5, gpu=1)], 3),
        ([volcano_queue("q", capability={"cpu": 0}), under_volcano("a", 5, cpu=1)], 5),
        ([volcano_queue("q", capability={"memory": "3Gi"}), under_volcano("a", 5, memory="1Gi")], 3),
        ([volcano_queue("q", "Closed"), under_volcano("a", 5, gpu=1)], 0),
        ([kai_queue("team", 1, 4), under_kai(5, gpu=1)], 4),
        ([kai_queue("team", 1, 4), under_kai(5, "build", gpu=1)], 1),
        ([kai_queue("team", parent="top"), kai_queue("top", limit=1.5), under_kai(5, fraction=0.5)], 3),
    ],
)
@pytest.mark.parametrize("policy", ["kube", "optimal"])
def test_a_queue_s_limits_hold(objects, placed, policy):
    plan = podfit.place(podfit.load(ROOM, objects), policy=policy, **QUICK)
    assert (plan.placed, plan.bound, plan.conclusion) == (placed, placed, placed == 5)
    assert plan.unplaced["reason"].to_list() == ["quota"] * (5 - placed)
    assert plan.bottleneck == (None if placed == 5 else "queue quota")


@pytest.mark.parametrize(("cpu", "status"), [(1, "optimal"), (9999, "feasible")])
def test_no_fleet_is_proved_best_if_the_limit_went_to_a_pod_with_no_node(cpu, status):
    """Volcano would give the GPU to the second pod."""
    pods = [under_volcano("first", 1, gpu=1, cpu=cpu, priority=10), under_volcano("second", 1, gpu=1)]
    sized = podfit.size([volcano_queue("q", capability={GPU: 1}), *pods], CATALOG, policy="optimal", **QUICK)
    assert (sized.conclusion, sized.status) == (False, status)


def test_the_other_questions_keep_to_a_limit():
    limit = volcano_queue("q", capability={GPU: 20})
    assert len(podfit.size([limit, under_volcano("a", 100, gpu=1)], CATALOG, **QUICK).nodes) == 3
    cluster = podfit.load(ROOM, limit, under_volcano("a", 4, gpu=2))
    for each in (cluster, podfit.place(cluster, **QUICK).apply()):
        room = podfit.headroom(each, under_volcano("b", 1, gpu=1), **QUICK)
        assert (room.copies, room.bound, room.kube_scheduler["copies"], room.limited_by) == (12, 12, 12, "queue quota")
    assert podfit.headroom(cluster, **QUICK).added_pods == 6
    full = podfit.place(cluster.scale("a", 11), **QUICK).apply()
    assert "capability of Volcano's queue q" in podfit.explain(full, "a").queue_hold
    assert podfit.drain(full.scale("a", 10), "n-0", **QUICK).conclusion
    assert (
        podfit.rollout(full.scale("a", 10), apply=under_volcano("a", 10, gpu=2, image="app:2"), **QUICK).finishes
        is None
    )


@pytest.mark.parametrize("change", [volcano_queue("q", "Closed"), volcano_queue("q", capability={GPU: 1})])
def test_no_pod_is_moved_that_its_queue_would_not_take_back(change):
    cluster = podfit.place([*ROOM, volcano_queue("q"), under_volcano("a", 4, gpu=1)], **QUICK).apply().add(change)
    host = cluster.pods["node"][0]
    assert not podfit.drain(cluster, host, **QUICK).proved_yes
    assert not podfit.upgrade(cluster, **QUICK).proved_yes
    assert not podfit.consolidate(cluster, **QUICK).proved_yes


def test_pods_wait_for_a_limit_over_time():
    pods = under_kai(3, gpu=8, annotations={"podfit/duration": "100"})
    run = podfit.simulate([*ROOM, kai_queue("team", limit=16), *pods])
    assert run.jobs.select("started_at", "quota_wait").rows() == [(0, 0), (0, 0), (100, 100)]
    assert run.conclusion


def test_what_is_not_modelled_of_a_queue_is_a_caveat():
    pods = under_volcano("a", 1, gpu=1)
    kept = volcano_queue("other", guarantee={"resource": {GPU: 32}})
    assert caveat_ids(podfit.place([*ROOM, volcano_queue("q"), kept, pods], **QUICK)) == {"queue-guarantee"}
    assert caveat_ids(podfit.place([*ROOM, volcano_queue("other"), pods], **QUICK)) == {"queue-missing"}


def most_pods(pods, rooms, is_allowed):
    """By trying every node, and none, for each pod. A pod is its GPUs and the nodes that it may use."""
    best = 0
    for hosts in product(*([None, *allowed] for _, allowed in pods)):
        loads = [sum(gpus for (gpus, _), host in zip(pods, hosts, strict=True) if host == each) for each in rooms]
        placed = [host is not None for host in hosts]
        if all(load <= room for load, room in zip(loads, rooms.values(), strict=True)) and is_allowed(placed):
            best = max(best, sum(placed))
    return best


@pytest.mark.parametrize("seed", range(60))
def test_no_false_bound_under_nested_limits(seed):
    draw = random.Random(seed)
    rooms = {f"n{number}": draw.randint(2, 8) for number in range(draw.randint(2, 3))}
    limits = {name: draw.randint(1, 12) for name in ("a", "b", "top")}
    pods = [(draw.randint(1, 5), draw.choice("ab")) for _ in range(draw.randint(4, 6))]
    objects = [node(name, gpu=gpus) for name, gpus in rooms.items()]
    objects += [
        volcano_queue(name, capability={GPU: most}, parent="top" * (name != "top")) for name, most in limits.items()
    ]
    objects.append(build.pod_group("pair", 2))
    for number, (gpus, name) in enumerate(pods):
        fields = {"schedulerName": "volcano", "annotations": {VOLCANO + "queue-name": name}}
        objects.append(build.pod(f"p{number}", gpu=gpus, gang="pair" if number < 2 else None, **fields))

    def is_allowed(placed):
        used = [each for each, is_placed in zip(pods, placed, strict=True) if is_placed]
        totals = {name: sum(gpus for gpus, its in used if name in (its, "top")) for name in limits}
        return placed[0] == placed[1] and all(totals[name] <= limits[name] for name in limits)

    plan = podfit.place(objects, policy="optimal", fixes=False, assume="volcano-limits", **QUICK)
    assert plan.placed == plan.bound == most_pods([(gpus, rooms) for gpus, _ in pods], rooms, is_allowed)
    assert is_allowed([f"default/p{number}" in plan.placements["pod"] for number in range(len(pods))])


@pytest.mark.parametrize("seed", range(40))
def test_no_false_bound_for_what_kueue_admits(seed):
    """In one queue without preemption, each job in turn takes the first flavor that has enough quota left."""
    draw = random.Random(seed)
    rooms = {name: draw.randint(2, 8) for name in ("x0", "x1", "y0")}
    quotas = {name: draw.randint(0, 12) for name in "xy"}
    jobs = [(draw.randint(1, 2), draw.randint(1, 4)) for _ in range(4)]
    objects = [node(name, gpu=gpus, labels={"model": name[0]}) for name, gpus in rooms.items()]
    objects += [*(flavor(name, {"model": name}) for name in quotas), *queue("q", dict(quotas))]
    pods = []
    owners = []
    for number, (count, gpus) in enumerate(jobs):
        objects.append(job(f"j{number}", "q", count, gpus))
        if chosen := next((name for name in quotas if quotas[name] >= count * gpus), None):
            quotas[chosen] -= count * gpus
            pods += [(gpus, [name for name in rooms if name[0] == chosen])] * count
            owners += [number] * count

    def is_whole(placed):
        return len(set(zip(owners, placed, strict=True))) == len(set(owners))

    plan = podfit.place(objects, policy="optimal", fixes=False, **QUICK)
    assert plan.placed == plan.bound == most_pods(pods, rooms, is_whole)


def test_a_terminating_pod_no_longer_counts_against_the_largest_gang():
    fields = {"schedulerName": "volcano", "annotations": {VOLCANO + "queue-name": "q"}, "gpu": 1}
    leaving = build.pod("old", node="n", **fields)
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    cluster = podfit.load(node("n", gpu=8, zone="a"), volcano_queue("q", capability={GPU: 3}), leaving)
    assert podfit.largest_gang(cluster, build.pod("worker", **fields), level=build.ZONE, **QUICK).workers == 3
