"""Kueue's ResourceFlavors, ClusterQueues, Cohorts and LocalQueues, of v1beta1 and v1beta2."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from msgspec import field
from msgspec.structs import replace

from podfit.encoding import queues as model
from podfit.encoding.errors import InputError
from podfit.encoding.spec import Taint
from podfit.scenarios.formats.decoding import Record, Unchecked, located
from podfit.scenarios.formats.quantity import Quantity, amount, parse_quantity
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api, podspec
from podfit.scenarios.kinds.kueue_configuration import Configuration
from podfit.scenarios.kinds.kueue_workloads import read_workloads
from podfit.scenarios.kinds.topologies import TopologySpec
from podfit.scenarios.workloads.controllers import Object

GROUP = "kueue.x-k8s.io"


class _Taint(Record):
    key: str
    value: str = ""
    effect: str = "NoSchedule"


class _FlavorSpec(Record):
    node_labels: dict[str, str] = {}
    node_taints: tuple[_Taint, ...] = ()
    tolerations: tuple[api.Toleration, ...] = ()
    topology_name: str = ""


class FlavorObject(Unchecked):
    spec: _FlavorSpec = field(default_factory=_FlavorSpec)


class _Quota(Record):
    name: str
    nominal_quota: Quantity = 0
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class _FlavorQuotas(Record):
    name: str
    resources: tuple[_Quota, ...] = ()


class _ResourceGroup(Record):
    covered_resources: tuple[str, ...] = ()
    flavors: tuple[_FlavorQuotas, ...] = ()


class _FairSharing(Record):
    weight: Quantity = 1


class _CohortSpec(Record):
    parent_name: str = ""
    parent: str = ""
    """Its name in v1alpha1."""
    resource_groups: tuple[_ResourceGroup, ...] = ()
    fair_sharing: _FairSharing | None = None


class CohortObject(Unchecked):
    spec: _CohortSpec = field(default_factory=_CohortSpec)


class _BorrowWithinCohort(Record):
    policy: Literal["Never", "LowerPriority"] = "Never"
    max_priority_threshold: int | None = None


class _Preemption(Record):
    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    borrow_within_cohort: _BorrowWithinCohort = field(default_factory=_BorrowWithinCohort)


class _Fungibility(Record):
    when_can_borrow: Literal["MayStopSearch", "Borrow", "TryNextFlavor"] = "MayStopSearch"
    when_can_preempt: Literal["MayStopSearch", "Preempt", "TryNextFlavor"] = "TryNextFlavor"
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] = "BorrowingOverPreemption"


class _Check(Record):
    name: str
    on_flavors: tuple[str, ...] = ()


class _Checks(Record):
    admission_checks: tuple[_Check, ...] = ()


class _AdmissionScope(Unchecked):
    admission_mode: str = ""


class _ClusterQueueSpec(Record):
    cohort_name: str = ""
    cohort: str = ""
    """Its name in v1beta1."""
    resource_groups: tuple[_ResourceGroup, ...] = ()
    namespace_selector: api.LabelSelector | None = None
    queueing_strategy: Literal["BestEffortFIFO", "StrictFIFO"] = "BestEffortFIFO"
    preemption: _Preemption = field(default_factory=_Preemption)
    flavor_fungibility: _Fungibility = field(default_factory=_Fungibility)
    fair_sharing: _FairSharing | None = None
    stop_policy: model.StopPolicy = "None"
    admission_checks: tuple[str, ...] = ()
    admission_checks_strategy: _Checks = field(default_factory=_Checks)
    admission_scope: _AdmissionScope = field(default_factory=_AdmissionScope)


class _ClusterQueueStatus(Unchecked):
    conditions: tuple[api.Condition, ...] = ()
    fair_sharing: Unchecked | None = None
    """Kueue writes it only under fair sharing."""


class ClusterQueueObject(Unchecked):
    spec: _ClusterQueueSpec = field(default_factory=_ClusterQueueSpec)
    status: _ClusterQueueStatus = field(default_factory=_ClusterQueueStatus)


class LocalQueueSpec(Record):
    cluster_queue: str = ""
    stop_policy: model.StopPolicy = "None"


class PriorityClassObject(Unchecked):
    value: int


def read_queues(
    manifests: Sequence[Manifest], configuration: Configuration | None, unlisted: Collection[str]
) -> model.Queues | None:
    """Kueue's queues; None if the input has neither a ClusterQueue nor a LocalQueue."""
    by_kind: dict[str, list[Manifest]] = {}
    for manifest in manifests:
        if manifest.identity.group == GROUP:
            by_kind.setdefault(manifest.kind, []).append(manifest)
    if "ClusterQueue" not in by_kind and "LocalQueue" not in by_kind:
        return None
    topologies = {each.name: each.read(Object[TopologySpec]).spec for each in by_kind.get("Topology", ())}
    flavors = {each.name: _flavor(each, topologies) for each in by_kind.get("ResourceFlavor", ())}
    given = [(each, each.read(ClusterQueueObject)) for each in by_kind.get("ClusterQueue", ())]
    cohorts = {each.name: _cohort(each) for each in by_kind.get("Cohort", ())}
    queues = {each.name: _cluster_queue(each, read, flavors) for each, read in given}
    for name in [*(each.parent for each in cohorts.values()), *(each.cohort for each in queues.values())]:
        if name:
            cohorts.setdefault(name, model.QueueCohort(name))
    _break_cycles(cohorts, queues)
    local_specs = {each.key: each.read(Object[LocalQueueSpec]).spec for each in by_kind.get("LocalQueue", ())}
    settings = configuration or Configuration()
    strategies = settings.fair_strategies
    if configuration is None and any(_shows_fair_sharing(each, read) for each, read in given):
        strategies = model.FAIR_STRATEGIES
    return model.Queues(
        flavors,
        queues,
        {name: model.LocalQueue(spec.cluster_queue, spec.stop_policy) for name, spec in local_specs.items()},
        cohorts,
        read_workloads(by_kind.get("Workload", ()), settings),
        strategies,
        ignores_uncovered=settings.resources.quota_check_strategy == "IgnoreUndeclared",
        readiness=settings.readiness,
        changed_gates=settings.changed_gates,
        is_complete=bool(flavors and queues and local_specs) and not any(each.endswith(GROUP) for each in unlisted),
        has_priority_classes="WorkloadPriorityClass" in by_kind,
        has_configuration=configuration is not None,
        is_live=any(each.live for each, _ in given),
        declared_namespaces=frozenset(each.name for each in manifests if each.identity[:2] == ("", "Namespace")),
    )


def _shows_fair_sharing(manifest: Manifest, given: ClusterQueueObject) -> bool:
    """Whoever gives a queue a weight means it to count."""
    return (given.status.fair_sharing if manifest.live else given.spec.fair_sharing) is not None


def _flavor(manifest: Manifest, topologies: Mapping[str, TopologySpec]) -> model.Flavor:
    spec = manifest.read(FlavorObject).spec
    return model.Flavor(
        manifest.name,
        podspec.pairs(spec.node_labels),
        tuple(Taint(each.key, each.value, each.effect) for each in spec.node_taints),
        podspec.tolerations(spec.tolerations),
        spec.topology_name,
        tuple(each.node_label for each in topologies.get(spec.topology_name, TopologySpec()).levels),
    )


def _cohort(manifest: Manifest) -> model.QueueCohort:
    spec = manifest.read(CohortObject).spec
    with located(manifest.place):
        quotas = _quotas(spec.resource_groups)
        return model.QueueCohort(manifest.name, spec.parent_name or spec.parent, quotas, _weight(spec.fair_sharing))


def _cluster_queue(manifest: Manifest, given: ClusterQueueObject, flavors: Collection[str]) -> model.ClusterQueue:
    spec = given.spec
    groups = tuple(
        model.ResourceGroup(each.covered_resources, tuple(flavor.name for flavor in each.flavors))
        for each in spec.resource_groups
    )
    borrowing = spec.preemption.borrow_within_cohort
    fungibility = spec.flavor_fungibility
    checks = [(name, ()) for name in spec.admission_checks]
    with located(manifest.place):
        return model.ClusterQueue(
            manifest.name,
            spec.cohort_name or spec.cohort,
            groups,
            _quotas(spec.resource_groups),
            podspec.selector(spec.namespace_selector),
            spec.queueing_strategy == "StrictFIFO",
            model.Preemption(
                spec.preemption.within_cluster_queue,
                spec.preemption.reclaim_within_cohort,
                borrowing.policy != "Never",
                borrowing.max_priority_threshold,
            ),
            model.Fungibility(
                fungibility.when_can_borrow != "TryNextFlavor",
                fungibility.when_can_preempt != "TryNextFlavor",
                fungibility.preference == "PreemptionOverBorrowing",
            ),
            _weight(spec.fair_sharing),
            spec.stop_policy,
            _fault(manifest, given, [name for each in groups for name in each.flavors if name not in flavors]),
            (*checks, *((each.name, each.on_flavors) for each in spec.admission_checks_strategy.admission_checks)),
            spec.admission_scope.admission_mode == "UsageBasedAdmissionFairSharing",
        )


def _fault(manifest: Manifest, given: ClusterQueueObject, missing_flavors: Sequence[str]) -> str:
    if manifest.metadata.deletion_timestamp:
        return "it is being deleted"
    if missing_flavors:
        return f"ResourceFlavor {missing_flavors[0]} does not exist"
    # The other causes are seen in the objects, which a what-if may have changed since the status was written.
    for each in given.status.conditions:
        if (each.type, each.status) == ("Active", "False") and each.reason not in ("Stopped", "FlavorNotFound"):
            return f"its status says {each.reason}"
    return ""


def _quotas(groups: Sequence[_ResourceGroup]) -> dict[model.FlavorResource, model.FlavorQuota]:
    quotas = {}
    covered: set[str] = set()
    for index, group in enumerate(groups):
        path = f"spec.resourceGroups[{index}]"
        if twice := covered.intersection(group.covered_resources):
            raise InputError(f"{path}.coveredResources: {min(twice)} is in an earlier group too")
        covered.update(group.covered_resources)
        for number, flavor in enumerate(group.flavors):
            with located(f"{path}.flavors[{number}].resources"):
                if sorted(each.name for each in flavor.resources) != sorted(group.covered_resources):
                    raise InputError("they must be the same as the group's coveredResources")
                for each in flavor.resources:
                    limits = (each.borrowing_limit, each.lending_limit)
                    quotas[flavor.name, each.name] = model.FlavorQuota(
                        amount(each.name, each.nominal_quota),
                        *(None if limit is None else amount(each.name, limit) for limit in limits),
                    )
    return quotas


def _weight(given: _FairSharing | None) -> float:
    with located("spec.fairSharing.weight"):
        return float(parse_quantity(given.weight)) if given else 1.0


def _break_cycles(cohorts: dict[str, model.QueueCohort], queues: dict[str, model.ClusterQueue]) -> None:
    """Kueue admits nothing under cohorts that are their own ancestors."""
    cyclic = set()
    for name in cohorts:
        path = [name]
        while (parent := cohorts[path[-1]].parent) and parent not in path:
            path.append(parent)
        if parent:
            cyclic.add(name)
    cohorts.update({name: replace(cohorts[name], parent="") for name in cyclic})
    for name, queue in queues.items():
        if queue.cohort in cyclic:
            queues[name] = replace(queue, fault=f"the parents of Cohort {queue.cohort} form a cycle")
