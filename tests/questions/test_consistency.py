"""The questions agree with each other, and each plan can be applied."""

import random

import pytest

import podfit
from tests import builders as build
from tests.builders import HOST, ZONE
from tests.moves.helpers import priced, running
from tests.questions.asking import CATALOG

OPTIONS = {"deterministic": True, "time_limit": 2}
seeds = pytest.mark.parametrize("seed", range(5))


def workloads(rng, prefix, count, **fields):
    """Deployments of a few sizes, some of which keep their replicas apart."""
    made = []
    for index in range(count):
        name = f"{prefix}{index}"
        rule = rng.choice([{}, {}, {"affinity": build.anti_affinity(name)}, {"ports": [8000 + index]}])
        size = {"cpu": rng.choice(["500m", 1, 2, 3]), "memory": f"{rng.randint(1, 4)}Gi"}
        made.append(build.deployment(name, rng.randint(1, 3), **size, **rule, **fields))
    return made


def lived_in(seed):
    """A small cluster whose pods all run."""
    rng = random.Random(seed)
    nodes = [build.node(f"n{index}", rng.choice([6, 8]), "16Gi", zone="xy"[index % 2]) for index in range(5)]
    plan = podfit.place([*nodes, build.daemon_set("agent", cpu="100m"), *workloads(rng, "app", 4)], **OPTIONS)
    assert plan.fits
    return plan.apply()


def homes(cluster):
    return {pod.name: pod.node for pod in cluster.snapshot.pods}


def pending(cluster):
    return {name for name, node in homes(cluster).items() if not node}


def assert_no_node_is_overfull(cluster):
    for node in cluster.snapshot.nodes:
        requests = [dict(pod.template.spec.requests) for pod in cluster.snapshot.pods if pod.node == node.name]
        assert all(sum(each.get(name, 0) for each in requests) <= node.allocatable[name] for name in ("cpu", "memory"))


@seeds
def test_the_fleet_of_size_then_places(seed):
    cluster = lived_in(seed).add(workloads(random.Random(seed), "new", 6))
    sized = podfit.size(cluster, CATALOG, **OPTIONS)
    plan = podfit.place(sized.apply(bind=False), **OPTIONS)
    assert (sized.fits, plan.fits) == (True, True)
    assert (plan.kube_scheduler["placed"], plan.conclusion) == (sized.kube_scheduler["placed"], sized.conclusion)
    assert podfit.place(cluster, **OPTIONS).fits is (sized.policies["cost"].min() == 0)
    assert pending(sized.apply()) == set()


@seeds
def test_the_copies_of_headroom_fit_and_one_more_does_not(seed):
    cluster = lived_in(seed).add(build.deployment("new", 2, cpu=1))
    shape = {"cpu": ["700m", 1, 2][seed % 3], "memory": "3Gi"}
    result = podfit.headroom(cluster, build.pod("worker", **shape), **OPTIONS)
    assert result.status == "optimal"

    def place(count):
        return podfit.place(cluster.add(build.deployment("worker", count, **shape)), fixes=False, **OPTIONS)

    assert (place(result.copies).fits, place(result.copies + 1).fits) == (True, False)
    by_scheduler = result.kube_scheduler["copies"]
    assert (place(by_scheduler).conclusion, place(by_scheduler + 1).conclusion) == (True, False)
    full = result.apply()
    assert (pending(full), len(homes(full))) == (set(), len(homes(cluster)) + result.copies)
    assert podfit.headroom(full, build.pod("worker", **shape), **OPTIONS).bound == 0


def test_applied_copies_keep_their_own_gangs_and_claims():
    nodes = [build.node(f"n{index}", gpu=1, labels={"rack": f"r{index // 2}"}) for index in range(4)]
    disks = [build.storage_class("fast"), *(build.attach_limit(f"n{index}", 2) for index in range(4))]
    job = [
        *build.gang("job", 2, gpu=1, topology="rack", claims=["scratch"]),
        build.claim("scratch", "fast", access="ReadWriteMany"),
    ]
    result = podfit.headroom([*nodes, *disks], [*job, build.daemon_set("agent", cpu=1)], **OPTIONS)
    after = result.apply()
    copies = [pod for pod in after.snapshot.pods if not pod.template.daemon]
    assert (result.copies, pending(after), len(homes(after))) == (2, set(), 8)
    assert {pod.template.claims for pod in copies} == {(f"default/scratch-copy-{number}",) for number in (1, 2)}
    assert {pod.template.claims[0] for pod in copies} <= after.snapshot.claims.keys()
    assert [after.snapshot.gangs[pod.template.gang].min_member for pod in copies] == [2] * 4
    assert len({pod.template.gang for pod in copies}) == 2


def test_an_applied_copy_is_a_workload_of_its_own():
    cluster = podfit.place([*build.nodes("n", 2), build.deployment("web", 2, cpu=1)]).apply()
    after = podfit.headroom(cluster, build.deployment("web", 2, cpu=1)).apply()
    assert len(homes(after)) == 8
    assert podfit.headroom(after.remove("web-copy-3"), build.pod("p", cpu=1)).copies == 2
    assert len(pending(after.remove_nodes("n-0"))) == 4
    with pytest.raises(podfit.InputError, match="copy"):
        after.set_requests("web-copy-1", cpu=2)


@seeds
def test_a_consolidated_cluster_runs_every_pod_and_saves_no_more(seed):
    cluster = lived_in(seed).add(build.deployment("new", 1, cpu=1))
    result = podfit.consolidate(cluster, policy="optimal", **OPTIONS)
    after = result.apply()
    assert (result.status, pending(after)) == ("optimal", set())
    assert len(after.snapshot.nodes) == 5 - result.saving
    assert len(homes(after)) == len(homes(cluster)) - result.saving
    assert_no_node_is_overfull(after)
    assert podfit.place(after).proved_yes
    assert podfit.consolidate(after, **OPTIONS).saving == 0
    if result.removable and set(result.moves["from"]) <= set(result.removable):
        assert podfit.drain(cluster.remove("new"), result.removable, **OPTIONS).room


def test_a_replacement_is_applied_with_its_new_nodes():
    objects = [
        *priced(3, *build.nodes("n", 2)),
        build.daemon_set("agent", cpu="100m"),
        *running("web", ["n-0", "n-1"], 1),
    ]
    result = podfit.consolidate(objects, CATALOG, **OPTIONS)
    after = result.apply()
    assert [(node.name, node.price) for node in after.snapshot.nodes] == [("new-small-1", 1)]
    assert list(homes(after).values()) == ["new-small-1"] * 3


@seeds
@pytest.mark.parametrize("by", ["moving", "evicting"])
def test_room_that_is_made_holds_the_pending_pods(seed, by):
    cluster = lived_in(seed).add(build.deployment("urgent", 3, cpu="5900m", priority=10))
    result = podfit.make_room(cluster, by=by, **OPTIONS)
    after = result.apply()
    assert pending(after) == {*result.unplaced["pod"], *result.evictions["pod"]}
    assert homes(after).keys() == homes(cluster).keys()
    assert_no_node_is_overfull(after)
    assert podfit.place(cluster, **OPTIONS).fits is (result.fits and result.value == 0)


def test_an_evicted_pod_is_pending_again_unless_it_has_no_owner():
    victims = [*running("web", ["n"], 1), build.pod("bare", cpu=1, node="n"), {"name": "row", "cpu": 1, "node": "n"}]
    result = podfit.make_room([build.node("n"), *victims, build.pod("urgent", cpu=4, priority=9)], by="evicting")
    assert homes(result.apply()) == {"default/web-0": "", "default/row": "", "default/urgent": "n"}


@seeds
@pytest.mark.parametrize("label", [HOST, ZONE])
def test_a_drain_agrees_with_placing_once_the_nodes_are_gone(seed, label):
    cluster = lived_in(seed)
    result = podfit.drain(cluster, each=label, **OPTIONS)
    for case in result.to_dict()["cases"]:
        assert podfit.place(cluster.remove_nodes(*case["removed"]), fixes=False, **OPTIONS).fits is case["room"]
        after = result.apply(case["case"])
        assert pending(after) == set(case["stranded"])
        assert not set(homes(after).values()) & set(case["removed"])
        assert_no_node_is_overfull(after)


def test_a_drain_of_manifests_is_applied_with_the_pods_that_were_placed_first():
    result = podfit.drain(
        [*build.nodes("n", 2), build.deployment("web", 2, cpu=1), build.pod("bare", node="n-0")], "n-0"
    )
    assert list(homes(result.apply()).values()) == ["n-1", "n-1"]
    with pytest.raises(podfit.InputError, match="no case 'n0'; did you mean 'n-0'"):
        result.apply("n0")
