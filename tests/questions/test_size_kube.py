"""`size` under the kube policy: the fleet must hold in every order of arrival and however ties fall."""

import random
from collections import Counter
from functools import cache

import numpy as np
import pytest

import podfit
from podfit.solver.prepared import Prepared
from tests.builders import (
    GPU,
    HOST,
    ZONE,
    affinity,
    anti_affinity,
    bound_claim,
    daemon_set,
    deployment,
    gang,
    live,
    node,
    pod,
    pods,
    priority_class,
    spread,
    stateful_set,
    storage_class,
    toleration,
)
from tests.questions.test_size import ZONES, kind

DISK = {"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": "disk"}}
DISK["spec"]["resources"] = {"requests": {"storage": "1Gi"}}


def size(objects, catalog, **options):
    return podfit.size(podfit.load(*objects), catalog, **{"deterministic": True, "time_limit": 1} | options)


def can_strand_a_pod(cluster):
    """Whether any order of arrival, with any breaking of ties, leaves a pod with no node. It tries them all."""
    problem = Prepared(cluster.snapshot).problem

    @cache
    def from_here(bound):
        state = problem.start.copy()
        for signature, host in bound:
            state.bind(signature, host)
        for signature in Counter(problem.queue.tolist()) - Counter(each for each, _ in bound):
            feasible = np.flatnonzero(state.feasible(signature))
            if not len(feasible):
                return True
            total = sum(state.scores(signature, feasible).values())
            best = feasible[total == total.max()].tolist()
            if any(from_here(tuple(sorted((*bound, (signature, host))))) for host in best):
                return True
        return False

    return from_here(())


@pytest.mark.parametrize("seed", range(6))
def test_no_order_and_no_tie_strands_a_pod_on_the_fleet(seed):
    rng = random.Random(seed)
    workloads = [
        deployment("apart", 2, cpu=rng.choice([1, 2]), affinity=anti_affinity("apart")),
        deployment("small", 2, cpu=rng.choice(["500m", 1])),
        deployment("large", 1, cpu=rng.choice([3, 4, 6])),
    ]
    catalog = [kind("s", 2, rng.choice([1, 2])), kind("m", 4, rng.choice([3, 4])), kind("l", 8, rng.choice([6, 9]))]
    sized = size(workloads, catalog)
    assert (sized.conclusion, sized.policy, sized.failed_trials) == (True, "kube", 0)
    assert sized.bound <= sized.cost
    assert not can_strand_a_pod(sized.apply(bind=False))


def test_the_packed_fleet_strands_a_pod_where_the_default_does_not():
    objects = [*pods("small", 4, 1), pod("large", 4)]
    sized = size(objects, [kind("x", 4, 1)])
    costs = dict(sized.policies.select("policy", "cost").iter_rows())
    assert (sized.cost, costs["kube"], costs["optimal"], sized.bound) == (5, 5, 2, 2)
    assert "left pods of default/large with no node" in str(sized)
    assert can_strand_a_pod(size(objects, [kind("x", 4, 1)], policy="optimal", kube=False).apply(bind=False))


def test_a_yes_says_how_many_trials_it_rests_on():
    sized = size([*pods("small", 14, 1), *pods("large", 2, 3)], [kind("x", 8, 1)])
    assert sized.trials == 1000
    assert "in each of 1,000 orders of arrival." in sized.verdict


def test_equal_pods_need_no_trial():
    sized = size(pods("p", 8, 1), [kind("x", 4, 1)])
    assert (sized.cost, sized.trials, sized.status) == (2, 0, "optimal")
    assert "in whatever order they arrive" in sized.verdict


def test_pools_are_few_and_even_over_the_zones():
    workloads = [deployment(f"w{cpu}", 7, cpu=cpu, memory=f"{9 - cpu}Gi") for cpu in (1, 2, 3)]
    catalog = [kind(f"t{cpu}", cpu, cpu + 0.1, memory=f"{3 * cpu}Gi") for cpu in (2, 3, 4, 6, 8)]
    for most in (1, 2):
        sized = size(workloads, catalog, zones=ZONES, pools=most)
        assert sized.proved_yes
        assert len(sized.pools) <= most
        for pool in sized.nodes.partition_by("pool"):
            in_zones = [pool["zone"].to_list().count(zone) for zone in ZONES]
            assert max(in_zones) - min(in_zones) <= 1


def test_there_are_more_than_three_pools_where_the_workloads_need_them():
    workloads = [deployment(name, cpu=1, nodeSelector={"team": name}) for name in "abcd"]
    catalog = [kind(name, 2, 1, labels=f"team={name}") for name in "abcd"]
    assert len(size(workloads, catalog).pools) == 4
    assert size(workloads, catalog, pools=3).conclusion is None


def test_a_pool_that_nothing_needs_more_of_is_not_enlarged():
    training = deployment("train", 2, cpu=1, gpu=1, tolerations=[toleration("gpu")])
    catalog = [kind("x", 4, 1), kind("g", 8, 20, taints="gpu:NoSchedule", **{GPU: 2})]
    sized = size([training, *pods("small", 4, 1), pod("large", 4)], catalog)
    assert dict(sized.pools.select("type", "nodes").iter_rows()) == {"g": 1, "x": 5}


def test_a_running_cluster_with_room_needs_nothing():
    sized = size([node("n", 8), *pods("p", 3, 1), pod("large", 4)], [kind("x", 4, 1)])
    assert (sized.cost, sized.proved_yes) == (0, True)


def test_gangs_are_sized_one_trial_at_a_time():
    sized = size([*gang("job", 3, cpu=3), *pods("small", 3, 2)], [kind("x", 4, 1)])
    assert (sized.cost, sized.proved_yes) == (6, True)


def test_the_ceiling_holds_before_a_loss_and_not_after():
    workloads = [deployment("web", 6, cpu=1)]
    for policy in ("kube", "optimal"):
        sized = size(workloads, [kind("x", 4, 1)], zones=ZONES, survive="zone", max_utilisation=0.5, policy=policy)
        assert (sized.cost, sized.proved_yes) == (3, True)


def test_the_spare_is_not_used_up_by_small_pods():
    workloads = [deployment("small", 4, cpu=1), deployment("large", cpu=4)]
    sized = size(workloads, [kind("x", 4, 1)], survive="node")
    assert (sized.cost, sized.survives) == (6, True)
    assert podfit.drain(sized.apply(bind=False), each=HOST, deterministic=True).survives


@pytest.mark.parametrize(
    ("doomed", "reason"),
    [
        (stateful_set("db", cpu=1), "its disk stays in the zone"),
        (deployment("db", cpu=1, nodeSelector={ZONE: "a"}), "its rules hold it to the zone a"),
        (deployment("db", 6, cpu="100m", spread=spread("db")), "topology spread"),
    ],
    ids=["disk", "selector", "spread"],
)
def test_what_cannot_survive_is_named_and_the_rest_is_provided_for(doomed, reason):
    if doomed["kind"] == "StatefulSet":
        doomed["spec"]["volumeClaimTemplates"] = [DISK]
    objects = [storage_class("disk"), doomed, deployment("web", 9, cpu=1)]
    sized = size(objects, [kind("x", 4, 1)], zones=ZONES, survive="zone")
    assert (sized.conclusion, sized.survives, sized.policy) == (False, False, "kube")
    assert sized.cannot_survive["workload"].to_list() == ["default/db"]
    assert reason in sized.cannot_survive["message"][0]
    assert podfit.drain(sized.apply(bind=False), each=ZONE, accept="db", deterministic=True).survives
    assert size(objects, [kind("x", 4, 1)], zones=ZONES, survive="zone", accept="db").proved_yes


def test_a_disk_holds_the_replacement_to_its_zone_when_a_node_is_lost():
    database = stateful_set("db", cpu=3)
    database["spec"]["volumeClaimTemplates"] = [DISK]
    sized = size([storage_class("disk"), database], [kind("x", 4, 1)], zones=["a", "b"], survive="node")
    assert sized.proved_yes
    assert min(Counter(sized.nodes["zone"]).values()) == 2


def test_a_stateful_set_that_may_block_itself_is_no_yes():
    """If the first pod goes to zone a, the second has no node, and the third, which would free it, is never made."""
    database = stateful_set("db", 3, cpu=1, spread=spread("db"))
    database["spec"]["volumeClaimTemplates"] = [DISK]
    objects = [storage_class("disk"), database, *bound_claim("data-db-1", within={ZONE: ["a"]})]
    sized = size([*objects, node("a", 2, zone="a"), node("b", 2, zone="b")], [kind("x", 4, 1)], zones=["a", "b"])
    assert sized.conclusion is None
    assert "their own rules may leave pods of default/db with no node" in sized.verdict


def test_daemon_sets_that_cannot_preempt_are_to_be_created_first():
    sized = size([daemon_set("logs", cpu=1), *pods("p", 3, 1)], [kind("x", 4, 1)])
    assert "Create these DaemonSets before the other workloads" in str(sized)


def test_limits_that_no_order_can_meet_give_no_yes():
    sized = size([*pods("small", 4, 1), pod("large", 4)], [kind("x", 4, 1, max_count=3)], pools=1)
    assert (sized.conclusion, sized.policy, sized.cost) == (None, "optimal", 2)


@pytest.mark.parametrize("in_parallel", [True, False])
def test_pods_that_are_pending_already_fill_each_node_as_it_joins(in_parallel, monkeypatch):
    """The first node may be full of small pods before the second joins, and the others need a node each."""
    if not in_parallel:
        monkeypatch.setattr("podfit.solver.sequential.order_trials.MOST_PARALLEL_PODS", 0)
    waiting = [*pods("small", 4, 1), *pods("apart", 2, 1, affinity=anti_affinity("apart"))]
    assert size(waiting, [kind("x", 4, 1)]).cost == 2
    assert size([live(each) for each in waiting], [kind("x", 4, 1)]).cost == 3


@pytest.mark.parametrize(("preemption", "cost"), [("PreemptLowerPriority", 2), ("Never", 4)])
def test_placeholders_need_no_spares_and_give_way(preemption, cost):
    spare_room = deployment("spare-room", 1, cpu=4, priorityClassName="placeholder")
    web = deployment("web", 1, cpu=4, priorityClassName="usual")
    classes = [priority_class("placeholder", -10), priority_class("usual", 0, preemptionPolicy=preemption)]
    sized = size([*classes, web, spare_room], [kind("m", 4, 1)], zones=ZONES[:2], survive="zone")
    assert (sized.proved_yes, sized.cost, sized.bound) == (True, cost, 2)


@pytest.mark.parametrize("zones", ["ab", "abc", "abcdef"])
@pytest.mark.parametrize("held_by", ["disk", "spread"])
def test_a_pod_that_is_held_to_its_zone_survives_a_node_with_a_spare_in_each_zone(held_by, zones):
    workload = stateful_set("db", 1, cpu=1)
    workload["spec"]["volumeClaimTemplates"] = [DISK]
    if held_by == "spread":
        workload = deployment("db", len(zones), cpu="100m", spread=[spread("db", ZONE)])
    catalog = [{"name": "t", "cpu": 4, "memory": "8Gi", "price": 1}]
    sized = size([workload, storage_class("disk")], catalog, zones=list(zones), survive="node", time_limit=0.5)
    assert sized.proved_yes
    assert sized.cannot_survive.is_empty()
    assert podfit.drain(sized.apply(bind=False), each=HOST, deterministic=True, time_limit=1).survives


SMALL = {"name": "small", "cpu": 4, "memory": "8Gi", "price": 1}
LARGE = {"name": "large", "cpu": 16, "memory": "32Gi", "price": 5}
ONE_IN_EACH_ZONE = [SMALL | {"name": f"small-{zone}", "zone": zone} for zone in "abc"]


@pytest.mark.parametrize(
    ("workload", "catalog", "survive"),
    [
        ("web", ONE_IN_EACH_ZONE, "zone"),
        ("web", [SMALL | {"zone": "a"}, LARGE], "zone"),
        ("db", ONE_IN_EACH_ZONE, "node"),
        ("db", [SMALL | {"max_count": 3}], "node"),
        ("db", [SMALL | {"max_count": 3}, LARGE], "node"),
        ("apart", [SMALL | {"max_count": 3}, LARGE], "node"),
    ],
)
def test_a_workload_is_not_given_up_since_the_cheapest_type_cannot_save_it(workload, catalog, survive):
    database = stateful_set("db", 1, cpu=1)
    database["spec"]["volumeClaimTemplates"] = [DISK]
    apart = deployment("apart", 3, cpu=1, affinity=anti_affinity("apart"))
    given = {"web": deployment("web", 2, cpu=1), "db": database, "apart": apart}[workload]
    sized = size([given, storage_class("disk")], catalog, zones=list("abc"), survive=survive, time_limit=0.5)
    assert sized.proved_yes
    each = HOST if survive == "node" else ZONE
    assert podfit.drain(sized.apply(bind=False), each=each, deterministic=True, time_limit=1).survives


def test_a_loss_that_only_the_limit_on_pools_makes_fail_is_no_proved_no():
    sized = size([deployment("web", 2, cpu=1)], ONE_IN_EACH_ZONE, survive="zone", pools=1, time_limit=0.5)
    assert sized.conclusion is None
    assert "no fleet was found" in sized.verdict


@pytest.mark.parametrize("make", [deployment, gang])
def test_pods_that_follow_the_first_to_its_rack_get_nodes_in_each_rack_where_it_may_start(make):
    nodes = [node(rack, cpu=4, labels={"rack": rack}) for rack in ("r1", "r2")]
    together = make("train", 3, cpu=3, labels={"app": "train"}, affinity=affinity("train", "rack"))
    sized = size([*nodes, together], [SMALL | {"name": rack, "labels": f"rack={rack}"} for rack in ("r1", "r2")])
    assert (sized.proved_yes, sized.cost) == (True, 4)
    assert not can_strand_a_pod(sized.apply(bind=False))
