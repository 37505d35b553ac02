"""VerticalPodAutoscalers, whose webhook sets the requests of new pods."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import ceil, floor
from typing import Literal

from msgspec import field

from podfit.encoding.spec import CPU, MEMORY
from podfit.scenarios.admission.limit_ranges import LimitRange, tightest_bounds
from podfit.scenarios.admission.requests import ContainerResources
from podfit.scenarios.formats.decoding import Unchecked, located
from podfit.scenarios.formats.quantity import Quantity, amounts
from podfit.scenarios.inventory import Manifest

VERTICAL_AUTOSCALER = ("autoscaling.k8s.io", "VerticalPodAutoscaler")
RESIZED_BY_AUTOSCALER = "vpaUpdates"
"""The annotation that the webhook puts on a pod whose requests it has set."""


class _TargetReference(Unchecked):
    kind: str
    name: str


class _UpdatePolicy(Unchecked):
    update_mode: str = "Auto"


class _ContainerPolicy(Unchecked):
    container_name: str = ""
    mode: str = "Auto"
    min_allowed: dict[str, Quantity] = {}
    max_allowed: dict[str, Quantity] = {}
    controlled_resources: tuple[str, ...] = (CPU, MEMORY)
    controlled_values: Literal["RequestsAndLimits", "RequestsOnly"] = "RequestsAndLimits"


class _ResourcePolicy(Unchecked):
    container_policies: tuple[_ContainerPolicy, ...] = ()


class _VerticalSpec(Unchecked):
    target_ref: _TargetReference | None = None
    update_policy: _UpdatePolicy = field(default_factory=_UpdatePolicy)
    resource_policy: _ResourcePolicy = field(default_factory=_ResourcePolicy)


class _ContainerRecommendation(Unchecked):
    container_name: str = ""
    target: dict[str, Quantity] = {}


class _Recommendation(Unchecked):
    container_recommendations: tuple[_ContainerRecommendation, ...] = ()


class _VerticalStatus(Unchecked):
    recommendation: _Recommendation = field(default_factory=_Recommendation)


class VerticalAutoscalerObject(Unchecked):
    spec: _VerticalSpec = field(default_factory=_VerticalSpec)
    status: _VerticalStatus = field(default_factory=_VerticalStatus)


@dataclass(frozen=True)
class _RecommendedAmount:
    """What is recommended for one resource of a container, and the policy's bounds on it. A bound of 0 is none."""

    amount: int
    least: int
    most: int
    scales_limit: bool


@dataclass(frozen=True, eq=False)
class VerticalAutoscaler:
    has_recommendation: bool
    targets: Mapping[str, Mapping[str, _RecommendedAmount]]
    """By container and resource, for those that it controls."""

    def recommendations(self) -> Iterator[tuple[str, str, int]]:
        """Each container and resource, with its amount within the policy's bounds."""
        for container, targets in self.targets.items():
            for resource, target in targets.items():
                yield container, resource, _clamped(target.amount, target.least, target.most)

    def minimums(self, resource: str) -> dict[str, int]:
        """The `minAllowed`, or 0, of each container whose request for that resource it sets."""
        return {name: targets[resource].least for name, targets in self.targets.items() if resource in targets}

    def resized(self, needs: list[ContainerResources], ranges: Sequence[LimitRange]) -> list[ContainerResources]:
        """The containers with their recommendations. As in the webhook, the policy's bounds win over the ranges'."""
        result = [each._replace(requests=dict(each.requests), limits=dict(each.limits)) for each in needs]
        for resource in (CPU, MEMORY):
            running = [each for each in result if each.sidecar or not each.init]
            targets = {each.name: self.targets.get(each.name, {}).get(resource) for each in running}
            wanted = {name: target.amount for name, target in targets.items() if target}
            factor = _factor_for_pod(running, wanted, resource, ranges)
            least, most = tightest_bounds(ranges, "Container", resource)
            for container in running:
                if target := targets[container.name]:
                    amount = floor(target.amount * factor) if factor < 1 else ceil(target.amount * factor)
                    ratio = _limit_ratio(container, resource)
                    amount = _clamped(amount, least, floor(most / ratio) if ratio else 0)
                    _resize(container, resource, _clamped(amount, target.least, target.most), target.scales_limit)
        return result


def read_vertical_autoscalers(
    manifests: Sequence[Manifest], *, even_off: bool = False
) -> dict[tuple[str, str], VerticalAutoscaler]:
    """By the kind and `namespace/name` of their targets and of what those own; those that are `Off` only if asked.

    The target of one for an operator's pods is the custom resource, such as a Prometheus, and not its StatefulSet.
    """
    found: dict[tuple[str, str], VerticalAutoscaler] = {}
    for manifest in manifests:
        if manifest.identity[:2] == VERTICAL_AUTOSCALER:
            given = manifest.read(VerticalAutoscalerObject)
            target = given.spec.target_ref
            if target and (even_off or not _is_off(given.spec.update_policy.update_mode)):
                # Applying an autoscaler over its live namesake leaves the status as it was.
                status = manifest.replaced.read(VerticalAutoscalerObject).status if manifest.replaced else given.status
                with located(manifest.place):
                    autoscaler = _autoscaler(given.spec.resource_policy, status.recommendation)
                found.setdefault((target.kind, f"{manifest.namespace}/{target.name}"), autoscaler)
    if not found:
        return found
    inherited = {
        (manifest.kind, manifest.key): found[key]
        for manifest in manifests
        for owner in (manifest.replaced or manifest).metadata.owner_references
        if (key := (owner.kind, f"{manifest.namespace}/{owner.name}")) in found
    }
    return inherited | found


def _autoscaler(resource_policy: _ResourcePolicy, recommendation: _Recommendation) -> VerticalAutoscaler:
    policies = {each.container_name: each for each in resource_policy.container_policies}
    targets = {}
    for container in recommendation.container_recommendations:
        policy = policies.get(container.container_name) or policies.get("*") or _ContainerPolicy()
        if _is_off(policy.mode):
            continue
        least = amounts(policy.min_allowed, "spec.resourcePolicy.containerPolicies.minAllowed")
        most = amounts(policy.max_allowed, "spec.resourcePolicy.containerPolicies.maxAllowed")
        scales_limit = policy.controlled_values == "RequestsAndLimits"
        targets[container.container_name] = {
            resource: _RecommendedAmount(amount, least.get(resource, 0), most.get(resource, 0), scales_limit)
            for resource, amount in amounts(container.target, "status.recommendation.target").items()
            if resource in policy.controlled_resources
        }
    return VerticalAutoscaler(bool(recommendation.container_recommendations), targets)


def _is_off(mode: str) -> bool:
    """YAML may have read an unquoted `Off` as false."""
    return mode.lower() in ("off", "false")


def _limit_ratio(container: ContainerResources, resource: str) -> Fraction | None:
    """The container's limit over its request, which the webhook keeps; None if it has no limit."""
    limit = container.limits.get(resource)
    return Fraction(limit, container.requests.get(resource) or limit) if limit else None


def _factor_for_pod(
    containers: Sequence[ContainerResources], wanted: Mapping[str, int], resource: str, ranges: Sequence[LimitRange]
) -> Fraction:
    """What all the recommendations are multiplied by to keep the whole pod within the ranges."""
    least, most = tightest_bounds(ranges, "Pod", resource)
    requests = [wanted.get(each.name, each.requests.get(resource, 0)) for each in containers]
    limits = sum(
        amount * (_limit_ratio(each, resource) or 0) for each, amount in zip(containers, requests, strict=True)
    )
    if 0 < sum(requests) < least:
        return Fraction(least, sum(requests))
    return Fraction(most) / limits if 0 < most < limits else Fraction(1)


def _clamped(amount: int, least: int, most: int) -> int:
    amount = max(amount, least)
    return min(amount, most) if most else amount


def _resize(container: ContainerResources, resource: str, amount: int, scales_limit: bool) -> None:
    """Sets a request. The limit follows in proportion, or else caps it."""
    if ratio := _limit_ratio(container, resource):
        if scales_limit:
            container.limits[resource] = floor(amount * ratio)
        else:
            amount = min(amount, container.limits[resource])
    container.requests[resource] = amount
