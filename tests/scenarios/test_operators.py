"""What operators make, WorkloadMappings, and Helm's hooks."""

import re
from pathlib import Path

import pytest

import podfit
from podfit import load
from podfit.encoding.spec import ZONE
from tests.builders import (
    container,
    deployment,
    disruption_budget,
    live,
    node,
    nodes,
    owned_by,
    pod,
    resource,
    stateful_set,
    storage_class,
    with_metadata,
    with_spec,
)
from tests.scenarios.helpers import bound, caveats, pending, requests_of, saved, template_of, vertical_autoscaler
from tests.scenarios.test_autoscalers import scaled_object, sizes

MI = 2**20
NODE = node("n", cpu=64, memory="64Gi")
ONE_CPU = {"requests": {"cpu": "1"}}


def prometheus(kind="Prometheus", **spec):
    return resource("monitoring.coreos.com/v1", kind, "main", spec=spec)


def postgres(instances=3, **spec):
    spec = {"instances": instances, "resources": ONE_CPU, "storage": {"size": "1Gi"}} | spec
    return resource("postgresql.cnpg.io/v1", "Cluster", "db", spec=spec)


def kafka(**spec):
    return resource("kafka.strimzi.io/v1beta2", "Kafka", "bus", spec={"kafka": {}} | spec)


def node_pool(name, replicas, roles=("broker",), **spec):
    spec |= {"replicas": replicas, "roles": list(roles)}
    return resource("kafka.strimzi.io/v1beta2", "KafkaNodePool", name, labels={"strimzi.io/cluster": "bus"}, spec=spec)


def elasticsearch(*node_sets, **spec):
    return resource("elasticsearch.k8s.elastic.co/v1", "Elasticsearch", "logs", spec={"nodeSets": node_sets} | spec)


def minimums(cluster):
    return {each.name.partition("/")[2]: each.min_available for each in cluster.snapshot.budgets}


def running_set(owner, name, replicas, **fields):
    """A live StatefulSet that `owner` controls, and its pods."""
    (workload,) = owned_by(owner, [live(stateful_set(name, replicas, **fields))])
    pods = [live(pod(f"{name}-{index}", node="n", labels={"app": name})) for index in range(replicas)]
    pods = [with_spec(each, **workload["spec"]["template"]["spec"]) for each in pods]
    return [workload, *owned_by(workload, pods)]


# Prometheus and Alertmanager


def test_each_shard_of_a_prometheus_has_its_replicas_sidecars_and_claims():
    cluster = load(
        prometheus(
            replicas=2,
            shards=2,
            resources=ONE_CPU,
            thanos={"resources": {"requests": {"cpu": "200m"}}},
            containers=[{"name": "config-reloader", "resources": {"requests": {"cpu": "5m"}}}, container("proxy", 2)],
            storage={"volumeClaimTemplate": {"spec": {"storageClassName": "fast"}}},
        )
    )
    assert pending(cluster) == [f"prometheus-main{shard}-{index}" for shard in ("", "-shard-1") for index in (0, 1)]
    assert requests_of(cluster, "prometheus-main-0") == {"cpu": 3205, "memory": 50 * MI}
    assert template_of(cluster, "prometheus-main-1").claims == ("default/prometheus-main-db-prometheus-main-1",)


def test_an_alertmanager_asks_for_memory_by_default():
    assert requests_of(load(prometheus("Alertmanager")), "alertmanager-main-0") == {"cpu": 10, "memory": 250 * MI}


@pytest.mark.parametrize(("scope", "placed"), [("OnShard", 4), ("OnResource", 2)])
def test_the_spread_of_a_prometheus_selects_its_shard_or_all(scope, placed):
    constraint = {"maxSkew": 1, "topologyKey": ZONE, "minDomains": 3, "additionalLabelSelectors": scope}
    given = prometheus(replicas=2, shards=2, topologySpreadConstraints=[constraint])
    assert podfit.place(load(node("a", zone="a"), node("b", zone="b"), given)).placed == placed


@pytest.mark.parametrize("has_resource", [True, False])
@pytest.mark.parametrize("has_workload", [True, False])
def test_a_release_changes_a_running_prometheus_only_as_far_as_it_differs(has_resource, has_workload):
    before = prometheus(replicas=2, resources=ONE_CPU)
    containers = [container("prometheus", 1), container("config-reloader", "100m")]
    made = running_set(before, "prometheus-main", 2, containers=containers)
    dump = [NODE, made if has_workload else made[1:]]
    if has_resource:
        dump.append(live(with_spec(before, scrapeInterval="30s")))
    same = load(dump, before)
    assert (len(bound(same)), pending(same), caveats(same)) == (2, [], {})
    grown = load(dump, with_spec(before, replicas=3))
    assert (pending(grown), requests_of(grown, "prometheus-main-2")) == (["prometheus-main-2"], {"cpu": 1100})
    larger = load(dump).add(with_spec(before, resources={"requests": {"cpu": "3"}}))
    assert (bound(larger), requests_of(larger, "prometheus-main-0")) == ([], {"cpu": 3100})
    if has_workload:
        assert pending(larger.add(before)) == []


def test_a_shard_that_a_release_removes_gives_up_its_room():
    before = live(prometheus(shards=2))
    dump = [running_set(before, name, 1) for name in ("prometheus-main", "prometheus-main-shard-1")]
    assert bound(load(NODE, before, dump, prometheus())) == ["prometheus-main-0"]


def test_what_ifs_reach_what_an_operator_makes():
    cluster = load(NODE, prometheus(replicas=2), postgres(1))
    assert len(pending(cluster.scale("prometheus-main", 4).cordon("n"))) == 5
    assert len(pending(cluster.scale_demand(2))) == 6
    assert pending(cluster.remove("Prometheus/main")) == ["db-1"]
    assert minimums(cluster.remove("db")) == {}
    assert len(cluster.with_options(namespace="other").snapshot.pods) == 3
    assert [each["kind"] for each in cluster.objects()] == ["Prometheus", "Cluster"]


def test_headroom_copies_an_operator_s_pods():
    answer = podfit.headroom(load(node("n", cpu=7)), prometheus(replicas=2, resources=ONE_CPU))
    assert (answer.copies, len(answer.apply().snapshot.pods)) == (3, 6)


# CloudNativePG


def test_the_instances_of_a_postgres_cluster():
    given = postgres(affinity={"podAntiAffinityType": "required"}, walStorage={"size": "1Gi"})
    cluster = load(nodes("n", 2), given)
    assert pending(cluster) == ["db-1", "db-2", "db-3"]
    assert template_of(cluster, "db-2").claims == ("default/db-2", "default/db-2-wal")
    assert podfit.place(cluster).placed == 2
    assert podfit.place(load(nodes("n", 2), postgres())).placed == 3
    assert pending(load(with_metadata(given, annotations={"cnpg.io/hibernation": "on"}))) == []


def running_postgres(*serials):
    containers = {"containers": [container("postgres", 1)], "initContainers": [container("bootstrap-controller", 1)]}
    pods = []
    for serial in serials:
        labels = {"cnpg.io/cluster": "db", "cnpg.io/instanceRole": "primary" if serial == serials[0] else "replica"}
        pods.append(live(with_spec(pod(f"db-{serial}", node=f"n-{serial}", labels=labels), **containers)))
    return owned_by(postgres(), pods)


@pytest.mark.parametrize("resources", [[], [live(postgres())]])
def test_instances_keep_their_serial_numbers(resources):
    dump = [nodes("n", 6), running_postgres(5, 1, 3), resources]
    assert (pending(load(dump)), pending(load(dump, postgres()))) == ([], [])
    assert pending(load(dump, postgres(4))) == ["db-6"]
    assert bound(load(dump, postgres(2))) == ["db-5", "db-1"]


@pytest.mark.parametrize(("serials", "survives"), [((1,), False), ((1, 2), True), ((1, 2, 3), True)])
def test_a_primary_blocks_a_drain_only_if_no_replica_can_take_over(serials, survives):
    cluster = load(nodes("n", 5), live(postgres(len(serials))), running_postgres(*serials))
    assert podfit.drain(cluster, "n-1", assume="claim-missing").survives is survives


def test_a_pooler_is_a_deployment_that_an_autoscaler_can_scale():
    spec = {
        "cluster": {"name": "db"},
        "instances": 2,
        "template": {"spec": {"containers": [container("pgbouncer", 1)]}},
    }
    pooler = resource("postgresql.cnpg.io/v1", "Pooler", "pool", spec=spec)
    assert requests_of(load(pooler), "pool-1") == {"cpu": 1000}
    assert sizes(pooler, scaled_object("pool", kind="Pooler", maxReplicaCount=5)) == (0, 2, 5)


# Strimzi


def test_a_kafka_without_node_pools():
    disks = {"type": "jbod", "volumes": [{"id": 0, "type": "persistent-claim", "size": "1Gi", "class": "fast"}]}
    brokers = {"replicas": 2, "resources": ONE_CPU, "storage": disks, "rack": {"topologyKey": ZONE}}
    given = kafka(kafka=brokers, zookeeper={"replicas": 3}, entityOperator={"topicOperator": {}})
    cluster = load(NODE, storage_class("fast"), given)
    assert len(pending(cluster)) == 6
    assert template_of(cluster, "bus-kafka-1").claims == ("default/data-0-bus-kafka-1",)
    assert minimums(cluster) == {"bus-kafka": 1, "bus-zookeeper": 2}
    assert podfit.place(cluster).placed == 4


def test_node_pools_share_the_ids_the_budget_and_the_defaults_of_their_kafka():
    pools = [node_pool("a", 2, resources={"requests": {"cpu": "2"}}), node_pool("b", 1, ["controller"])]
    topic = resource("kafka.strimzi.io/v1beta2", "KafkaTopic", "orders", spec={"replicas": 3})
    cluster = load(kafka(kafka={"resources": ONE_CPU}), pools, topic)
    assert {name: requests_of(cluster, name)["cpu"] for name in pending(cluster)} == {
        "bus-a-0": 2000,
        "bus-a-1": 2000,
        "bus-b-2": 1000,
    }
    assert (minimums(cluster), caveats(cluster)) == ({"bus-kafka": 2}, {})
    assert set(caveats(load(pod("a"), pools))) == set(caveats(load(pod("a"), kafka()))) == {"operator-pods"}


def test_a_running_node_pool_grows_by_the_lowest_free_id():
    pool = node_pool("a", 2, resources=ONE_CPU)
    listed = [pod(f"bus-a-{index}", containers=[container("kafka", 1)]) for index in (0, 2)]
    pod_set = live(resource("core.strimzi.io/v1beta2", "StrimziPodSet", "bus-a", spec={"pods": listed}))
    pods = owned_by(pod_set, [live(with_spec(each, nodeName="n")) for each in listed])
    dump = load(NODE, live(kafka()), live(pool), owned_by(pool, [pod_set]), pods)
    assert (pending(dump), pending(dump.add(pool))) == ([], [])
    grown = dump.add(with_spec(pool, replicas=3))
    assert (pending(grown), len(bound(grown)), minimums(grown)) == (["bus-a-1"], 2, {"bus-kafka": 2})
    assert len(pending(dump.add(with_spec(pool, resources={"requests": {"cpu": "2"}})))) == 2


@pytest.mark.parametrize(("listed", "kept"), [("", [0, 1]), ("[0]", [1, 2]), ("[9, 1-0]", [0, 2])])
def test_a_node_pool_shrinks_by_the_ids_that_it_lists(listed, kept):
    pool = node_pool("a", 3, resources=ONE_CPU)
    brokers = [pod(f"bus-a-{index}", containers=[container("kafka", 1)]) for index in range(3)]
    pod_set = live(resource("core.strimzi.io/v1beta2", "StrimziPodSet", "bus-a", spec={"pods": brokers}))
    pods = owned_by(pod_set, [live(with_spec(each, nodeName="n")) for each in brokers])
    dump = load(NODE, live(kafka()), live(pool), owned_by(pool, [pod_set]), pods)
    smaller = with_metadata(with_spec(pool, replicas=2), annotations={"strimzi.io/remove-node-ids": listed})
    assert sorted(bound(dump.add(smaller))) == [f"bus-a-{each}" for each in kept]


@pytest.mark.parametrize(("most", "budgets"), [(0, 2), (1, 1)])
def test_cruise_control_may_have_a_budget_that_allows_nothing(most, budgets):
    options = {"template": {"podDisruptionBudget": {"maxUnavailable": most}}}
    assert len(load(kafka(kafka={"replicas": 1}, cruiseControl=options)).snapshot.budgets) == budgets


def test_kafka_connect_has_three_workers_by_default():
    cluster = load(resource("kafka.strimzi.io/v1beta2", "KafkaConnect", "etl", spec={"resources": ONE_CPU}))
    assert (pending(cluster), minimums(cluster)) == ([f"etl-connect-{n}" for n in range(3)], {"etl-connect": 2})


# Elastic


def test_the_defaults_of_elasticsearch_and_kibana():
    kibana = resource("kibana.k8s.elastic.co/v1", "Kibana", "logs", spec={"count": 1})
    sized = {"spec": {"containers": [container("elasticsearch", 2)]}}
    cluster = load(elasticsearch({"name": "a", "count": 1}, {"name": "b", "count": 2, "podTemplate": sized}), kibana)
    assert requests_of(cluster, "logs-es-a-0") == requests_of(cluster, "logs-kb-0") == {"cpu": 100, "memory": 2048 * MI}
    assert requests_of(cluster, "logs-es-b-1") == {"cpu": 2000, "memory": 50 * MI}
    assert template_of(cluster, "logs-es-a-0").claims == ("default/elasticsearch-data-logs-es-a-0",)


def test_the_budget_of_elasticsearch_allows_nothing_with_a_single_master():
    data = {"name": "data", "count": 2, "config": {"node.roles": ["data", "ingest"]}}
    masters = {"name": "master", "config": {"node": {"roles": ["master"]}}}
    assert minimums(load(elasticsearch(data, masters | {"count": 1}))) == {"logs-es-default": 3}
    assert minimums(load(elasticsearch(data, masters | {"count": 3}))) == {"logs-es-default": 4}
    assert minimums(load(elasticsearch(data, podDisruptionBudget={}))) == {}


@pytest.mark.parametrize(
    "config", [{"node.master": False}, {"node": {"data": "false"}}, {"node.roles": ["master", "ingest", "data_frozen"]}]
)
def test_role_switches_and_the_frozen_tier_may_leave_a_duty_to_one_node(config):
    given = elasticsearch({"name": "a", "count": 1}, {"name": "b", "count": 2, "config": config})
    assert minimums(load(given)) == {"logs-es-default": 3}


def test_zone_awareness_spreads_a_node_set_over_its_zones():
    hosts = [node("a", memory="64Gi", zone="a"), node("b", memory="2Gi", zone="b"), node("c", memory="64Gi", zone="c")]
    given = elasticsearch({"name": "a", "count": 6, "zoneAwareness": {"zones": ["a", "b"]}})
    assert podfit.place(load(hosts, given)).placed == 3


# Kinds that podfit does not know


def rabbit(**spec):
    return resource(
        "rabbitmq.com/v1beta1", "RabbitmqCluster", "mail", spec={"replicas": 3, "resources": ONE_CPU} | spec
    )


def applied_server_side(obj, field):
    managers = [{"operation": "Apply", "fieldsV1": {"f:spec": {f"f:{field}": {}}}}]
    return obj | {"metadata": obj["metadata"] | {"managedFields": managers}}


RABBITS = running_set(rabbit(), "mail-server", 3, cpu=1)
APART = {"nodeSelector": {"pool": "a"}}


@pytest.mark.parametrize(
    ("dumped", "released", "is_known"),
    [
        (rabbit(image="default", resources={"requests": {"cpu": "1000m"}}), rabbit(), True),
        (rabbit(), rabbit(replicas=5), False),
        (rabbit(), rabbit(tier="large"), False),
        (rabbit(**APART), rabbit(), False),
        (rabbit(values={"cache": {"enabled": False, "size": 1}}), rabbit(values={"cache": {"size": 1}}), False),
        (applied_server_side(rabbit(tier="large"), "tier"), rabbit(), False),
        (applied_server_side(rabbit(tier="large"), "replicas"), rabbit(), True),
        (rabbit(template={"a": 1}), rabbit(template={"a": 1}, replicas=5), False),
        (None, rabbit(), True),
        (None, rabbit(replicas=5), False),
        (None, rabbit(resources={"requests": {"cpu": "2"}}), False),
        (None, rabbit(tier="large"), False),
    ],
)
def test_an_unknown_resource_adds_nothing_only_if_it_is_seen_to_be_unchanged(dumped, released, is_known):
    cluster = load(NODE, RABBITS, dumped and live(dumped), released)
    assert (pending(cluster), set(caveats(cluster))) == ([], set() if is_known else {"operator-pods"})


@pytest.fixture
def documented_mapping(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()
    return saved(tmp_path, "mapping.yaml", re.search(r"```yaml\n(.*?)```", page, re.S)[1])


def test_the_mapping_of_the_manual(documented_mapping):
    fresh = load(documented_mapping, rabbit())
    assert (len(pending(fresh)), caveats(fresh), requests_of(fresh, "mail-server-2")) == (3, {}, {"cpu": 1000})
    dump = load(NODE, RABBITS, documented_mapping)
    assert pending(dump.add(rabbit())) == []
    assert pending(dump.add(rabbit(replicas=4))) == ["mail-server-3"]


def mapping(*makes, **spec):
    spec = {"group": "rabbitmq.com", "kind": "RabbitmqCluster", "makes": makes} | spec
    return resource("podfit/v1", "WorkloadMapping", "rabbit", spec=spec)


def made(name="$(metadata.name)", replicas="$(spec.replicas)", **fields):
    spec = {"replicas": replicas, "template": {"spec": {"containers": [container(cpu=1)]}}}
    return {"kind": "Deployment", "name": name, "spec": spec} | fields


def test_a_mapping_goes_through_lists_and_mappings_and_has_conditions():
    pools = made("$(key)-pool", "$(item.size)", forEach="spec.pools", when="item.enabled")
    given = rabbit(pools={"a": {"size": 2, "enabled": True}, "b": {"size": 5, "enabled": False}, "c": {"size": 5}})
    assert pending(load(mapping(pools), given)) == ["a-pool-0", "a-pool-1"]
    assert set(caveats(load(mapping(), given, pod("other")))) == set()


def test_a_mapping_writes_booleans_as_yaml_does_and_drops_absent_items():
    workload = made(name="mail-$(spec.durable)")
    workload["spec"]["template"]["spec"]["tolerations"] = [{"from": "spec.toleration"}]
    cluster = load(mapping(workload), rabbit(replicas=1, durable=True))
    assert [each.template.workload.name for each in cluster.snapshot.pods] == ["default/mail-true"]


def test_a_mapped_workload_takes_over_the_pods_that_the_resource_owns_directly():
    pods = owned_by(rabbit(), [live(pod(f"mail-{index}", 1, node="n")) for index in "abc"])
    assert len(pending(load(NODE, pods, mapping(made()), rabbit(replicas=4)))) == 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            mapping(made(replicas="$(spec.size)")),
            r"RabbitmqCluster default/mail: .*makes\[0\].spec.replicas: .*spec.size",
        ),
        (mapping(made(replicas={"from": "spec.replcas", "default": 1})), "but it has 'replicas'"),
        (mapping(made(replicas={"from": "spec.replicas", "else": 1})), "else: only `default`"),
        (mapping(made(replicas="$(replicas)")), "must start with one of metadata, spec"),
        (mapping(made(replicas="$(spec.resources)")), "Deployment default/mail: spec.replicas"),
        (mapping(made(name="a-$(spec.resources)")), "cannot be part of a text"),
        (mapping(made(kind="Pod")), r"WorkloadMapping rabbit: spec.makes\[0\].kind: 'Pod' is not one of"),
        (mapping(made(foreach="spec.pools")), "did you mean 'forEach'"),
        (mapping(made(forEach="spec.replicas")), "neither a list nor a mapping"),
        (mapping(made(), made()), "two of Deployment mail"),
        (mapping(made(spec=3)), "spec"),
        (mapping(group="rabbitmq.com/v1"), "without the version"),
        (mapping(group="apps", kind="Deployment"), "cannot be mapped"),
        ([mapping(), with_metadata(mapping(), name="again")], "already mapped"),
        (mapping() | {"kind": "Mapping"}, "is a WorkloadMapping"),
    ],
)
def test_a_faulty_mapping_is_named(given, message):
    with pytest.raises(podfit.InputError, match=message):
        load(given, rabbit())


# Helm


@pytest.mark.parametrize(
    ("hook", "counted"),
    [("test", 0), ("test-success", 0), ("pre-delete, post-rollback", 0), ("pre-upgrade", 2), ("test,post-install", 2)],
)
def test_only_the_hooks_of_an_install_or_an_upgrade_are_demand(hook, counted):
    hooks = [with_metadata(each, annotations={"helm.sh/hook": hook}) for each in (pod("check"), deployment("job"))]
    assert len(pending(load(hooks))) == counted
    assert pending(load(live(hooks[0]))) == ["check"]


def test_an_owner_need_not_be_marked_as_the_controller():
    reference = {"apiVersion": "rabbitmq.com/v1beta1", "kind": "RabbitmqCluster", "name": "mail"}
    workload = with_metadata(RABBITS[0], ownerReferences=[reference])
    assert caveats(load(NODE, workload, RABBITS[1:], live(rabbit()))) == {}


def test_a_budget_that_the_operator_would_delete_protects_nothing():
    selector = {"cnpg.io/cluster": "db", "cnpg.io/instanceRole": "primary"}
    budget = live(disruption_budget("db-primary", selector, minAvailable=1))
    dump = load(nodes("n", 3), live(postgres(1)), running_postgres(1), budget)
    assert podfit.drain(dump, "n-1").survives is False
    assert podfit.drain(dump.add(postgres(1, enablePDB=False)), "n-1").survives is True


def test_a_vertical_autoscaler_of_a_resource_sizes_the_pods_of_its_workload():
    autoscaler = with_spec(vertical_autoscaler({"cpu": 3}), targetRef={"kind": "Prometheus", "name": "main"})
    autoscaler["status"]["recommendation"]["containerRecommendations"][0]["containerName"] = "prometheus"
    cluster = load(prometheus(resources=ONE_CPU), autoscaler)
    assert requests_of(cluster, "prometheus-main-0")["cpu"] == 3010
