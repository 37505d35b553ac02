"""Strimzi: the pod sets, Deployments and budgets of a Kafka, its node pools and a KafkaConnect."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import field
from msgspec.structs import replace

from podfit.scenarios.formats.decoding import Document, Record, Unchecked
from podfit.scenarios.inventory import Identity, Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.operators import objects
from podfit.scenarios.operators.objects import MissingContextError, OperatorView
from podfit.scenarios.workloads.controllers import Object
from podfit.scenarios.workloads.expansion import checked_part_count
from podfit.scenarios.workloads.pod_sets import POD_SET, claim_template, resized_ordinals

GROUP = "kafka.strimzi.io"
NODE_POOLS = "strimzi.io/node-pools"
PAUSED = "strimzi.io/pause-reconciliation"
_CLUSTER = "strimzi.io/cluster"
_REMOVE_FIRST = "strimzi.io/remove-node-ids"
_ID_RANGE = re.compile(r"(\d{1,9})(?:\s*-\s*(\d{1,9}))?")
_LABELS_NOT_PASSED_ON = ("app.kubernetes.io/", "kustomize.toolkit.fluxcd.io")


class _PodOptions(Record):
    metadata: api.Metadata = field(default_factory=api.Metadata)
    affinity: api.Affinity | None = None
    tolerations: tuple[api.Toleration, ...] = ()
    topology_spread_constraints: tuple[api.SpreadConstraint, ...] = ()
    priority_class_name: str = ""
    scheduler_name: str = ""
    volumes: tuple[api.Volume, ...] = ()


class _BudgetOptions(Record):
    max_unavailable: api.Count = 1


class _DeploymentOptions(Unchecked):
    deployment_strategy: str = "RollingUpdate"


class _ComponentTemplate(Unchecked):
    deployment: _DeploymentOptions = field(default_factory=_DeploymentOptions)
    pod: _PodOptions | None = None
    pod_disruption_budget: _BudgetOptions = field(default_factory=_BudgetOptions)


class _KafkaDisk(Unchecked):
    type: str = "ephemeral"
    id: api.Count = 0
    size: str = ""
    storage_class: str | None = field(default=None, name="class")


class _KafkaStorage(_KafkaDisk):
    volumes: tuple[_KafkaDisk, ...] = ()


class _Rack(Unchecked):
    topology_key: str = ""


class _WithResources(Record):
    resources: api.Resources | None = None


class ComponentSpec(_WithResources):
    """The brokers, ZooKeeper, a node pool, a KafkaConnect, Cruise Control or the exporter."""

    replicas: api.Count | None = None
    version: str = ""
    roles: tuple[str, ...] = ("broker",)
    storage: _KafkaStorage = field(default_factory=_KafkaStorage)
    rack: _Rack = field(default_factory=_Rack)
    template: _ComponentTemplate = field(default_factory=_ComponentTemplate)


class _EntityOperator(Record):
    topic_operator: _WithResources | None = None
    user_operator: _WithResources | None = None
    template: _ComponentTemplate = field(default_factory=_ComponentTemplate)


class KafkaSpec(Record):
    kafka: ComponentSpec
    zookeeper: ComponentSpec | None = None
    entity_operator: _EntityOperator | None = None
    cruise_control: ComponentSpec | None = None
    kafka_exporter: ComponentSpec | None = None


def kafka(manifest: Manifest, view: OperatorView) -> Iterator[Document]:
    spec = manifest.read(Object[KafkaSpec]).spec
    if _is_paused(manifest):
        return
    pools = _pools_of(manifest, view)
    brokers = _labels(manifest, "kafka")
    if pools:
        total = sum(pool.read(Object[ComponentSpec]).spec.replicas or 0 for pool in pools)
    elif spec.kafka.replicas is None or manifest.metadata.annotations.get(NODE_POOLS) == "enabled":
        raise MissingContextError
    else:
        total = spec.kafka.replicas
        ids = range(checked_part_count(total, "spec.kafka.replicas"))
        labels = brokers | {"strimzi.io/pool-name": "kafka"} | _role_labels(spec.kafka)
        yield _pod_set(f"{manifest.name}-kafka", "kafka", spec.kafka, ids, manifest, labels)
    yield _budget(brokers, total, spec.kafka)
    if spec.zookeeper is not None:
        yield from _replicated_component(manifest, "zookeeper", "zookeeper", spec.zookeeper)
    if entity := spec.entity_operator:
        parts = {"topic-operator": entity.topic_operator, "user-operator": entity.user_operator}
        if containers := {name: part for name, part in parts.items() if part is not None}:
            yield from _single_pod(manifest, "entity-operator", containers, entity.template)
    for name, component in (("cruise-control", spec.cruise_control), ("kafka-exporter", spec.kafka_exporter)):
        if component is not None:
            container = f"{manifest.name}-{name}" if name == "kafka-exporter" else name
            yield from _single_pod(manifest, name, {container: component}, component.template)


def node_pool(manifest: Manifest, view: OperatorView) -> Iterator[Document]:
    """A pool takes from its Kafka what it does not state itself."""
    spec = manifest.read(Object[ComponentSpec]).spec
    cluster = view.objects.get(Identity(GROUP, "Kafka", manifest.namespace, manifest.metadata.labels.get(_CLUSTER, "")))
    if cluster is None:
        raise MissingContextError
    if _is_paused(cluster):
        return
    shared = cluster.read(Object[KafkaSpec]).spec.kafka
    spec = replace(
        spec,
        version=shared.version,
        resources=spec.resources or shared.resources,
        rack=shared.rack if "broker" in spec.roles else _Rack(),
        template=spec.template if spec.template.pod else shared.template,
    )
    labels = _labels(cluster, "kafka") | {"strimzi.io/pool-name": manifest.name} | _role_labels(spec)
    ids = _node_ids(cluster, view)[manifest.name]
    yield _pod_set(f"{cluster.name}-{manifest.name}", "kafka", spec, ids, manifest, labels)


def kafka_connect(manifest: Manifest, view: OperatorView) -> Iterator[Document]:
    spec = manifest.read(Object[ComponentSpec]).spec
    if not _is_paused(manifest):
        yield from _replicated_component(manifest, "connect", f"{manifest.name}-connect", spec)


def _is_paused(manifest: Manifest) -> bool:
    return manifest.metadata.annotations.get(PAUSED) == "true"


def _pools_of(cluster: Manifest, view: OperatorView) -> list[Manifest]:
    wanted = (GROUP, "KafkaNodePool", cluster.namespace)
    pools = [each for each in view.objects.values() if each.identity[:3] == wanted]
    return sorted((each for each in pools if each.metadata.labels.get(_CLUSTER) == cluster.name), key=lambda p: p.name)


def _node_ids(cluster: Manifest, view: OperatorView) -> dict[str, list[int]]:
    """For each pool. Nodes that exist keep their ids, and a new one gets the lowest that no pool uses."""
    pools = _pools_of(cluster, view)
    present = {
        pool.name: view.running.ordinals(POD_SET[1], pool.namespace, f"{cluster.name}-{pool.name}") for pool in pools
    }
    used = [node_id for ids in present.values() for node_id in ids]
    assigned = {}
    for pool in pools:
        size = checked_part_count(pool.read(Object[ComponentSpec]).spec.replicas or 0, "spec.replicas")
        kept = _kept_ids(present[pool.name], size, pool.metadata.annotations.get(_REMOVE_FIRST, ""))
        new = resized_ordinals(used, len(used) + size - len(kept), 0)[len(used) :]
        used += new
        assigned[pool.name] = sorted(kept + new)
    return assigned


def _kept_ids(present: Sequence[int], size: int, remove_first: str) -> list[int]:
    """A pool that shrinks loses the nodes that its annotation lists, as in `[3, 7-5]`, and then the highest."""
    leaving = []
    for first, last in _ID_RANGE.findall(remove_first):
        start = int(first)
        end = int(last or first)
        leaving += sorted((each for each in present if min(start, end) <= each <= max(start, end)), reverse=start > end)
    in_order = list(dict.fromkeys([*leaving, *sorted(present, reverse=True)]))
    return sorted(in_order[max(len(present) - size, 0) :])


def _labels(owner: Manifest, component: str) -> dict[str, str]:
    """The labels by which the operator selects the pods of a component."""
    return {_CLUSTER: owner.name, "strimzi.io/kind": owner.kind, "strimzi.io/name": f"{owner.name}-{component}"}


def _role_labels(spec: ComponentSpec) -> dict[str, str]:
    return {f"strimzi.io/{role}-role": str(role in spec.roles).lower() for role in ("broker", "controller")}


def _replicated_component(owner: Manifest, component: str, container: str, spec: ComponentSpec) -> Iterator[Document]:
    replicas = checked_part_count(3 if spec.replicas is None else spec.replicas, "replicas")
    labels = _labels(owner, component)
    yield _pod_set(f"{owner.name}-{component}", container, spec, range(replicas), owner, labels)
    yield _budget(labels, replicas, spec)


def _budget(selector: Mapping[str, str], replicas: int, spec: ComponentSpec) -> Document:
    """A StrimziPodSet has no scale, so the operator turns `maxUnavailable` into a minimum."""
    least = max(replicas - spec.template.pod_disruption_budget.max_unavailable, 0)
    return objects.budget(selector["strimzi.io/name"], selector, minAvailable=least)


def _pod_set(
    name: str, container: str, spec: ComponentSpec, ids: Sequence[int], owner: Manifest, labels: Mapping[str, str]
) -> Document:
    template = _pod_template(owner, labels, {container: spec}, spec.template, spec.version)
    if spec.rack.topology_key:
        affinity = objects.requiring(template.spec.affinity, api.NodeRequirement(spec.rack.topology_key, "Exists"))
        template = replace(template, spec=replace(template.spec, affinity=affinity))
    disks = {f"data-{each.id}": each for each in spec.storage.volumes} | {"data": spec.storage}
    claims = [
        claim_template(prefix, disk.size, disk.storage_class)
        for prefix, disk in disks.items()
        if disk.type == "persistent-claim"
    ]
    group, kind = POD_SET
    return objects.made_object(
        f"{group}/v1", kind, name, template=template, nodeIds=list(ids), volumeClaimTemplates=claims
    )


def _single_pod(
    owner: Manifest, component: str, containers: Mapping[str, _WithResources], given: _ComponentTemplate
) -> Iterator[Document]:
    """The component's Deployment, and its budget if that forbids an eviction."""
    selector = _labels(owner, component)
    template = _pod_template(owner, selector, containers, given)
    is_recreated = component == "entity-operator" or given.deployment.deployment_strategy == "Recreate"
    name = f"{owner.name}-{component}"
    yield objects.deployment(name, 1, template, selector, strategy={"type": "Recreate"} if is_recreated else None)
    if given.pod_disruption_budget.max_unavailable == 0:
        yield objects.budget(name, selector, maxUnavailable=0)


def _pod_template(
    owner: Manifest,
    labels: Mapping[str, str],
    containers: Mapping[str, _WithResources],
    given: _ComponentTemplate,
    version: str = "",
) -> api.PodTemplate:
    options = given.pod or _PodOptions()
    cluster = labels[_CLUSTER]
    component = labels["strimzi.io/name"].removeprefix(f"{cluster}-")
    application = "kafka-connect" if component == "connect" else component
    inherited = {
        key: value for key, value in owner.metadata.labels.items() if not key.startswith(_LABELS_NOT_PASSED_ON)
    }
    common = {
        "strimzi.io/component-type": application,
        "app.kubernetes.io/name": application,
        "app.kubernetes.io/instance": cluster,
        "app.kubernetes.io/part-of": f"strimzi-{cluster}",
        "app.kubernetes.io/managed-by": "strimzi-cluster-operator",
    }
    spec = api.PodSpec(
        containers=tuple(
            api.Container(name, resources=each.resources or api.Resources()) for name, each in containers.items()
        ),
        affinity=options.affinity,
        tolerations=options.tolerations,
        topology_spread_constraints=options.topology_spread_constraints,
        priority_class_name=options.priority_class_name,
        scheduler_name=options.scheduler_name,
        volumes=options.volumes,
    )
    metadata = replace(options.metadata, labels=inherited | common | options.metadata.labels)
    return objects.pod_template(metadata, labels, spec, version)
