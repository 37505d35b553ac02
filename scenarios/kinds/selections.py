"""Namespaces, Services and PodDisruptionBudgets: objects that matter for the pods or labels they select."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from podfit.encoding.errors import InputError
from podfit.encoding.model import BudgetStatus, DisruptionBudget
from podfit.encoding.spec import NAMESPACE_NAME, Labels
from podfit.scenarios.formats.decoding import Record, Unchecked, located
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api, podspec
from podfit.scenarios.operators.cloudnative_pg import with_switchover
from podfit.scenarios.workloads.controllers import percentage


class _ServiceSpec(Unchecked):
    selector: dict[str, str] = {}


class Service(Unchecked):
    spec: _ServiceSpec | None = None


class _BudgetSpec(Record):
    selector: api.LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: Literal["IfHealthyBudget", "AlwaysAllow"] | None = None


class _BudgetCondition(Unchecked):
    type: str = ""
    reason: str = ""


class _BudgetStatus(Unchecked):
    disruptions_allowed: int | None = None
    current_healthy: int | None = None
    desired_healthy: int | None = None
    expected_pods: int | None = None
    observed_generation: int | None = None
    conditions: tuple[_BudgetCondition, ...] | None = None


class _BudgetMetadata(Unchecked):
    generation: int | None = None


class BudgetObject(Record):
    spec: _BudgetSpec
    metadata: _BudgetMetadata | None = None
    status: _BudgetStatus | None = None
    api_version: str = ""


def namespaces(manifests: Iterable[Manifest], used: Iterable[str]) -> dict[str, Labels]:
    """The namespaces that are declared and those that are `used`, each with the label that the API server gives it."""
    given = {each.name: each.metadata.labels for each in manifests if each.identity[:2] == ("", "Namespace")}
    return {name: podspec.pairs(given.get(name, {}) | {NAMESPACE_NAME: name}) for name in sorted({*given, *used})}


def services(manifests: Iterable[Manifest]) -> tuple[tuple[str, Labels], ...]:
    specs = ((each.namespace, each.read(Service).spec) for each in manifests if each.identity[:2] == ("", "Service"))
    return tuple((namespace, podspec.pairs(spec.selector)) for namespace, spec in specs if spec and spec.selector)


def budgets(manifests: Iterable[Manifest], *, pods_changed: bool) -> tuple[DisruptionBudget, ...]:
    """If `pods_changed` since the objects were read, the counts in a budget's status no longer hold."""
    found = (each for each in manifests if each.identity[:2] == ("policy", "PodDisruptionBudget"))
    return with_switchover([_budget(each, pods_changed) for each in found])


def _budget(manifest: Manifest, pods_changed: bool) -> DisruptionBudget:
    given = manifest.read(BudgetObject)

    def checked(value: int | str | None, field: str) -> int | str | None:
        if value is None:
            return None
        count = percentage(value, 0, field)
        return value if str(value).endswith("%") else count

    with located(manifest.place):
        least = checked(given.spec.min_available, "spec.minAvailable")
        most = checked(given.spec.max_unavailable, "spec.maxUnavailable")
        if least is not None and most is not None:
            raise InputError("spec: minAvailable and maxUnavailable cannot both be set")
        selector = podspec.selector(given.spec.selector)
    # In the beta API an empty selector matched no pod. Now it matches all.
    if "beta" in given.api_version:
        selector = selector or None
    status = _status(given)
    conditions = given.status.conditions if given.status else None
    sync_failed = any(each.type == "DisruptionAllowed" and each.reason == "SyncFailed" for each in conditions or ())
    return DisruptionBudget(
        manifest.key,
        selector,
        least,
        most,
        always_evicts_unhealthy=given.spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        status=None if pods_changed else status,
        sync_failed=sync_failed if status or sync_failed else None,
    )


def _status(given: BudgetObject) -> BudgetStatus | None:
    """None unless the controller wrote it for this spec. `kubectl create --dry-run` prints a status of zeros."""
    status = given.status
    if status is None or status.disruptions_allowed is None:
        return None
    generation = given.metadata.generation if given.metadata else None
    if generation is not None and (status.observed_generation or 0) < generation:
        return None
    if status.observed_generation is None and not (status.expected_pods or status.desired_healthy):
        return None
    return BudgetStatus(
        status.disruptions_allowed, status.current_healthy, status.desired_healthy, status.expected_pods
    )
