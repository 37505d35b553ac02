"""Namespaces, Services and PodDisruptionBudgets: objects that matter for the pods or labels they select."""

from __future__ import annotations

from collections.abc import Iterable

from podfit.encoding.errors import InputError
from podfit.encoding.model import DisruptionBudget
from podfit.encoding.spec import Labels
from podfit.scenarios.formats.decoding import Record, Unchecked, located
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api, podspec
from podfit.scenarios.workloads.controllers import percentage

NAMESPACE_NAME = "kubernetes.io/metadata.name"


class _ServiceSpec(Unchecked):
    selector: dict[str, str] = {}


class Service(Unchecked):
    spec: _ServiceSpec | None = None


class _BudgetSpec(Record):
    selector: api.LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class BudgetObject(Record):
    spec: _BudgetSpec
    api_version: str = ""


def namespaces(manifests: Iterable[Manifest], used: Iterable[str]) -> dict[str, Labels]:
    """Those that are declared and those that are `used`, each with the label that the API server gives it."""
    given = {each.name: each.metadata.labels for each in manifests if each.identity[:2] == ("", "Namespace")}
    return {name: podspec.pairs(given.get(name, {}) | {NAMESPACE_NAME: name}) for name in sorted({*given, *used})}


def services(manifests: Iterable[Manifest]) -> tuple[tuple[str, Labels], ...]:
    specs = ((each.namespace, each.read(Service).spec) for each in manifests if each.identity[:2] == ("", "Service"))
    return tuple((namespace, podspec.pairs(spec.selector)) for namespace, spec in specs if spec and spec.selector)


def budgets(manifests: Iterable[Manifest]) -> tuple[DisruptionBudget, ...]:
    return tuple(_budget(each) for each in manifests if each.identity[:2] == ("policy", "PodDisruptionBudget"))


def _budget(manifest: Manifest) -> DisruptionBudget:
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
    return DisruptionBudget(manifest.key, selector or None if "beta" in given.api_version else selector, least, most)
