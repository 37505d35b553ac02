"""CloudNativePG: the budgets of a Cluster, and the Deployment of a Pooler. A Cluster is itself a workload."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec import field
from msgspec.structs import replace

from podfit.encoding.model import DisruptionBudget
from podfit.encoding.spec import Requirement
from podfit.scenarios.formats.decoding import Document, Record
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.operators import objects
from podfit.scenarios.operators.objects import OperatorView
from podfit.scenarios.workloads.controllers import DeploymentStrategy, Object
from podfit.scenarios.workloads.expansion import scaled
from podfit.scenarios.workloads.postgres import CLUSTER_LABEL, ROLE_LABEL, PostgresCluster, is_hibernating

_PRIMARY_SUFFIX = "-primary"


class PoolerSpec(Record):
    cluster: api.Named = field(default_factory=api.Named)
    instances: api.Count = 1
    template: api.PodTemplate = field(default_factory=api.PodTemplate)
    deployment_strategy: DeploymentStrategy | None = None


def cluster_budgets(manifest: Manifest, view: OperatorView) -> Iterator[Document]:
    spec = manifest.read(PostgresCluster).spec
    if not spec.enable_pdb or is_hibernating(manifest):
        return
    instances = scaled(manifest, spec.instances, "spec.instances")
    in_maintenance = spec.node_maintenance_window.in_progress and spec.node_maintenance_window.reuse_pvc
    if instances > 1 or not in_maintenance:
        primary = {CLUSTER_LABEL: manifest.name, ROLE_LABEL: "primary"}
        yield objects.budget(manifest.name + _PRIMARY_SUFFIX, primary, minAvailable=1)
    if instances > 2 and not in_maintenance:
        replicas = {CLUSTER_LABEL: manifest.name, ROLE_LABEL: "replica"}
        yield objects.budget(manifest.name, replicas, minAvailable=instances - 2)


def with_switchover(budgets: Sequence[DisruptionBudget]) -> tuple[DisruptionBudget, ...]:
    """The budgets, with each Cluster's two as the one that they amount to.

    The primary's budget never allows a disruption. But once its node is cordoned, the operator promotes a replica
    elsewhere, and the pod comes under the replicas' budget. So the primary and that budget's minimum must stay, and it
    does not matter which pod is which. A lone instance can never be evicted.
    """
    by_name = {each.name: each for each in budgets}
    for primary in budgets:
        name = primary.name.removesuffix(_PRIMARY_SUFFIX)
        cluster = Requirement(CLUSTER_LABEL, "In", (name.partition("/")[2],))
        for label in (ROLE_LABEL, "role"):
            if name == primary.name or not _selects(primary, cluster, Requirement(label, "In", ("primary",))):
                continue
            least = 1
            replicas = by_name.get(name)
            if replicas and _selects(replicas, cluster, Requirement(label, "In", ("replica",))):
                least += int(by_name.pop(name).min_available or 0)
            instances = (cluster, Requirement(label, "In", ("primary", "replica")))
            by_name[primary.name] = DisruptionBudget(primary.name, instances, min_available=least, fixed=True)
    return tuple(by_name.values())


def _selects(budget: DisruptionBudget, *requirements: Requirement) -> bool:
    return isinstance(budget.min_available, int) and set(budget.selector or ()) == set(requirements)


def pooler(manifest: Manifest, view: OperatorView) -> Iterator[Document]:
    spec = manifest.read(Object[PoolerSpec]).spec
    given = spec.template.spec
    selector = {"cnpg.io/poolerName": manifest.name}
    labels = selector | {
        CLUSTER_LABEL: spec.cluster.name,
        "cnpg.io/podRole": "pooler",
        "app.kubernetes.io/name": "postgresql",
        "app.kubernetes.io/instance": spec.cluster.name,
        "app.kubernetes.io/component": "pooler",
        "app.kubernetes.io/managed-by": "cloudnative-pg",
    }
    pod = replace(given, containers=objects.patched_containers([api.Container("pgbouncer")], given.containers))
    template = objects.pod_template(spec.template.metadata, labels, pod)
    yield objects.deployment(manifest.name, spec.instances, template, selector, strategy=spec.deployment_strategy)
