"""Operators' resources that are applied to a running cluster: in a simulation, and by `rollout`."""

import pytest

import podfit
from tests.builders import container, deployment, live, node, nodes, owned_by, pod, resource, with_spec
from tests.scenarios.test_autoscalers import made_by_rollout, rollout, scaled_object
from tests.scenarios.test_operators import (
    ONE_CPU,
    RABBITS,
    kafka,
    made,
    mapping,
    node_pool,
    postgres,
    prometheus,
    rabbit,
    running_postgres,
    running_set,
)


def running_at_the_end(files, *events):
    result = podfit.simulate({"files": [node("n", cpu=32), *files], "events": list(events), "until": 1000})
    return sorted(row["pod"].partition("/")[2] for row in result.pods.to_dicts() if row["ended_at"] is None)


def test_a_resource_makes_its_pods_when_it_is_applied_and_takes_them_along_when_it_is_deleted():
    applied = {"at": 10, "apply": [prometheus(shards=2), postgres(2)]}
    assert running_at_the_end([], applied) == ["db-1", "db-2", "prometheus-main-0", "prometheus-main-shard-1-0"]
    smaller = {"at": 100, "apply": [prometheus(), postgres(1)]}
    assert running_at_the_end([], applied, smaller) == ["db-1", "prometheus-main-0"]
    assert running_at_the_end([], applied, {"at": 100, "delete": ["Prometheus/main", "Cluster/db"]}) == []


def test_a_mapping_a_kafka_and_an_autoscaler_hold_for_what_comes_later():
    start = [mapping(made()), kafka(), node_pool("a", 1), scaled_object("shop", kind="Rollout", minReplicaCount=2)]
    later = {"at": 10, "apply": [rabbit(replicas=1), node_pool("b", 1), rollout("shop", 1)]}
    assert running_at_the_end(start, later) == ["bus-a-0", "bus-b-1", "mail-0", "shop-0", "shop-1"]


def test_a_deleted_instance_comes_back_under_its_name():
    assert running_at_the_end([postgres(2)], {"at": 10, "delete": ["Pod/db-2"]}) == ["db-1", "db-2"]


def released(dump, *release):
    answer = podfit.rollout(podfit.load(dump), apply=list(release), deterministic=True, fixes=False)
    return answer.finishes, dict(answer.workloads.select("workload", "change").rows()), answer.caveats["id"].to_list()


@pytest.mark.parametrize("has_resource", [True, False])
def test_a_release_rolls_a_prometheus_only_if_it_has_changed(has_resource):
    before = prometheus(replicas=2, resources=ONE_CPU)
    dump = [node("n"), running_set(before, "prometheus-main", 2, containers=[container("prometheus", 1)])]
    if has_resource:
        dump.append(live(before))
    name = "default/prometheus-main"
    # Without the live resource a setting may have changed, so the release must also finish with a restart.
    may_restart = (True, {name: "updated"}, ["template-unknown"])
    assert released(dump, before) == ((True, {}, []) if has_resource else may_restart)
    scaled = released(dump, with_spec(before, replicas=3))
    assert scaled == ((True, {name: "scaled"}, []) if has_resource else may_restart)
    assert released(dump, with_spec(before, resources={"requests": {"cpu": "3"}})) == (False, {name: "updated"}, [])


def test_a_release_that_repeats_an_unknown_resource_finishes():
    dump = [node("n"), RABBITS, live(rabbit(tier="small"))]
    assert released(dump, rabbit(tier="small")) == (True, {}, [])
    assert released(dump, rabbit(tier="large")) == (None, {}, ["operator-pods"])


def test_pods_with_lasting_names_are_added_to_and_their_update_is_a_caveat():
    dump = [nodes("n", 4), live(postgres(2, imageName="postgres:17")), running_postgres(1, 3)]
    assert released(dump, postgres(2, bootstrap={"initdb": {}})) == (True, {}, [])
    assert released(dump, postgres(3)) == (True, {"default/db": "scaled"}, [])
    assert released(dump, postgres(2, imageName="postgres:18"))[2] == ["update-not-modelled"]
    pool = node_pool("a", 1, resources=ONE_CPU)
    listed = pod("bus-a-0", containers=[container("kafka", 1)])
    pod_set = live(resource("core.strimzi.io/v1beta2", "StrimziPodSet", "bus-a", spec={"pods": [listed]}))
    broker = owned_by(pod_set, [live(with_spec(listed, nodeName="n"))])
    dump = [node("n"), live(kafka()), live(pool), owned_by(pool, [pod_set]), broker]
    assert released(dump, with_spec(pool, replicas=2)) == (True, {"default/bus-a": "scaled"}, [])


def test_a_change_to_the_workload_that_a_rollout_refers_to_does_not_pass_unseen():
    shop = live(rollout("shop", workloadRef={"kind": "Deployment", "name": "shop"}))
    dump = [node("n"), shop, live(deployment("shop", 0, cpu=1)), made_by_rollout(shop, 3)]
    assert released(dump, deployment("shop", 0, cpu=1)) == (True, {}, [])
    assert released(dump, deployment("shop", 0, cpu=1, image="new")) == (True, {"default/shop": "updated"}, [])
