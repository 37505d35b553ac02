"""Elastic Cloud on Kubernetes: a StatefulSet for each node set of an Elasticsearch, and a Deployment for a Kibana."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import field
from msgspec.structs import replace

from podfit.encoding.spec import HOSTNAME, ZONE
from podfit.scenarios.formats.decoding import Document, Record, Unchecked
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.operators import objects
from podfit.scenarios.operators.objects import OperatorView
from podfit.scenarios.workloads.controllers import Object
from podfit.scenarios.workloads.pod_sets import claim_template

MANAGED = "eck.k8s.elastic.co/managed"
_PREFIX = "elasticsearch.k8s.elastic.co/"
_TYPE = "common.k8s.elastic.co/type"
_DATA_VOLUME = "elasticsearch-data"
_DATA_ROLES = ("data", "data_hot", "data_warm", "data_cold", "data_content")
"""Those by which the operator counts a node as holding data. The frozen tier is not among them."""
_LABELLED_ROLES = ("master", "ingest", "ml", "transform", "data_frozen", *_DATA_ROLES)
_DEFAULT_RESOURCES = objects.fixed_resources(memory="2Gi")
_SETUP_RESOURCES = objects.fixed_resources(cpu="100m", memory="50Mi")
_KEYSTORE = "elastic-internal-init-keystore"


class _NodeSettings(Unchecked):
    """Before `roles`, Elasticsearch had a switch for each role."""

    roles: tuple[str, ...] | str | None = None
    master: bool | str | None = None
    data: bool | str | None = None
    ingest: bool | str | None = None
    ml: bool | str | None = None
    transform: bool | str | None = None


class _NodeSetConfig(Unchecked):
    """A setting may be written with dots or nested."""

    roles: tuple[str, ...] | str | None = field(default=None, name="node.roles")
    master: bool | str | None = field(default=None, name="node.master")
    data: bool | str | None = field(default=None, name="node.data")
    ingest: bool | str | None = field(default=None, name="node.ingest")
    ml: bool | str | None = field(default=None, name="node.ml")
    transform: bool | str | None = field(default=None, name="node.transform")
    node: _NodeSettings = field(default_factory=_NodeSettings)

    def has_role(self, role: str) -> bool:
        """A node that lists no roles has all that it does not switch off."""
        listed = self.node.roles if self.roles is None else self.roles
        if isinstance(listed, str):
            listed = tuple(each.strip() for each in listed.split(","))
        if listed is not None:
            return role in listed
        switch = role.partition("_")[0]
        return all(getattr(settings, switch) not in (False, "false") for settings in (self, self.node))


class _ZoneAwareness(Record):
    topology_key: str = ZONE
    zones: tuple[str, ...] = ()


class _NodeSet(Record):
    name: str
    count: api.Count = 0
    config: _NodeSetConfig = field(default_factory=_NodeSetConfig)
    resources: api.Resources = field(default_factory=api.Resources)
    pod_template: api.PodTemplate = field(default_factory=api.PodTemplate)
    volume_claim_templates: tuple[api.ClaimTemplate, ...] = ()
    zone_awareness: _ZoneAwareness | None = None


class _GivenBudget(Record):
    selector: api.LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str | None = None


class _BudgetTemplate(Record):
    metadata: api.Metadata = field(default_factory=api.Metadata)
    spec: _GivenBudget = field(default_factory=_GivenBudget)


class ElasticsearchSpec(Record):
    node_sets: tuple[_NodeSet, ...]
    version: str = ""
    image: str = ""
    secure_settings: tuple[Unchecked, ...] = ()
    pod_disruption_budget: _BudgetTemplate | None = None


class KibanaSpec(Record):
    count: api.Count = 0
    version: str = ""
    image: str = ""
    secure_settings: tuple[Unchecked, ...] = ()
    resources: api.Resources = field(default_factory=api.Resources)
    pod_template: api.PodTemplate = field(default_factory=api.PodTemplate)


def elasticsearch(manifest: Manifest, view: OperatorView) -> Iterator[Document]:
    spec = manifest.read(Object[ElasticsearchSpec]).spec
    if manifest.metadata.annotations.get(MANAGED) == "false":
        return
    cluster = {_PREFIX + "cluster-name": manifest.name}
    setup = [api.Container("elastic-internal-init-filesystem", resources=_SETUP_RESOURCES)]
    if spec.secure_settings:
        setup.append(api.Container(_KEYSTORE, resources=objects.fixed_resources(cpu="500m", memory="196Mi")))
    zone_keys = [each.zone_awareness.topology_key for each in spec.node_sets if each.zone_awareness]
    for node_set in spec.node_sets:
        name = f"{manifest.name}-es-{node_set.name}"
        own = cluster | {_PREFIX + "statefulset-name": name}
        running = view.running.template("StatefulSet", manifest.namespace, name)
        main = api.Container("elasticsearch", spec.image, node_set.resources)
        pod = _with_containers(node_set.pod_template.spec, main, setup, running)
        if pod.affinity is None:
            apart = api.WeightedPodTerm(100, api.PodAffinityTerm(HOSTNAME, api.LabelSelector(cluster)))
            pod = replace(pod, affinity=api.Affinity(pod_anti_affinity=api.PodAffinity(preferred=(apart,))))
        if node_set.zone_awareness is not None:
            pod = _zone_aware(pod, node_set.zone_awareness, api.LabelSelector(own))
        elif zone_keys:
            pod = replace(pod, affinity=objects.requiring(pod.affinity, api.NodeRequirement(zone_keys[0], "Exists")))
        selector = own | {_TYPE: "elasticsearch"}
        role_labels = {f"{_PREFIX}node-{role}": str(node_set.config.has_role(role)).lower() for role in _LABELLED_ROLES}
        template = objects.pod_template(node_set.pod_template.metadata, selector | role_labels, pod, spec.version)
        claims = node_set.volume_claim_templates
        if not claims and all(volume.name != _DATA_VOLUME for volume in pod.volumes):
            claims = (claim_template(_DATA_VOLUME, "1Gi"),)
        yield objects.stateful_set(name, node_set.count, template, selector, claims)
    given = spec.pod_disruption_budget
    name = f"{manifest.name}-es-default"
    if given is not None and given.spec != _GivenBudget():
        yield objects.made_object("policy/v1", "PodDisruptionBudget", name, **msgspec.to_builtins(given.spec))
    elif given != _BudgetTemplate():
        yield objects.budget(name, cluster, minAvailable=_must_stay(spec.node_sets))


def _must_stay(node_sets: Sequence[_NodeSet]) -> int:
    """All nodes but one of a healthy cluster; all of them if only one is a master, holds data or ingests."""
    total = sum(each.count for each in node_sets)
    for roles in (("master",), _DATA_ROLES, ("ingest",)):
        with_role = sum(each.count for each in node_sets if any(map(each.config.has_role, roles)))
        if with_role == 1 and total > 1:
            return total
    return max(total - 1, 0)


def _zone_aware(pod: api.PodSpec, awareness: _ZoneAwareness, selector: api.LabelSelector) -> api.PodSpec:
    key = awareness.topology_key
    constraints = [
        replace(each, label_selector=selector)
        if each.topology_key == key and each.label_selector in (None, api.LabelSelector())
        else each
        for each in pod.topology_spread_constraints
    ]
    if all(each.topology_key != key for each in constraints):
        constraints.append(api.SpreadConstraint(1, key, label_selector=selector))
    requirement = api.NodeRequirement(key, "In" if awareness.zones else "Exists", awareness.zones)
    affinity = objects.requiring(pod.affinity, requirement)
    return replace(pod, affinity=affinity, topology_spread_constraints=tuple(constraints))


def kibana(manifest: Manifest, view: OperatorView) -> Iterator[Document]:
    spec = manifest.read(Object[KibanaSpec]).spec
    if manifest.metadata.annotations.get(MANAGED) == "false":
        return
    name = f"{manifest.name}-kb"
    setup = [api.Container("elastic-internal-init", resources=_SETUP_RESOURCES)]
    if spec.secure_settings:
        setup.append(api.Container(_KEYSTORE, resources=objects.fixed_resources(cpu="100m", memory="128Mi")))
    running = view.running.template("Deployment", manifest.namespace, name)
    pod = _with_containers(spec.pod_template.spec, api.Container("kibana", spec.image, spec.resources), setup, running)
    selector = {_TYPE: "kibana", "kibana.k8s.elastic.co/name": manifest.name}
    template = objects.pod_template(spec.pod_template.metadata, selector, pod, spec.version)
    # Two versions of Kibana must not run at once.
    old_version = (
        running.metadata.labels.get("kibana.k8s.elastic.co/version", spec.version) if running else spec.version
    )
    strategy = {"type": "RollingUpdate" if old_version == spec.version else "Recreate"}
    yield objects.deployment(name, spec.count, template, selector, strategy=strategy)


def _with_containers(
    pod: api.PodSpec, main: api.Container, setup: Sequence[api.Container], running: api.PodTemplate | None
) -> api.PodSpec:
    """The resources of `main` go over the template's. Init containers that state none get those of the main one."""
    given = next((each for each in pod.containers if each.name == main.name), main)
    (main,) = objects.patched_containers([given], [replace(main, image=given.image or main.image)])
    if main.resources == api.Resources():
        main = replace(main, resources=_default_resources(objects.container_named(running, main.name)))
    users = {each.name: each for each in pod.init_containers}
    initial = [each for each in setup if each.name not in users or users[each.name].resources == api.Resources()]
    names = {each.name for each in initial}
    for container in pod.init_containers:
        if container.name not in names:
            has_own = container.resources != api.Resources()
            initial.append(container if has_own else replace(container, resources=main.resources))
    others = [each for each in pod.containers if each.name != main.name]
    return replace(pod, containers=(main, *others), init_containers=tuple(initial))


def _default_resources(running: api.Container | None) -> api.Resources:
    """Older operators give Kibana 1Gi, which its running pods then show."""
    older = objects.fixed_resources(memory="1Gi")
    return older if running and running.name == "kibana" and running.resources == older else _DEFAULT_RESOURCES
