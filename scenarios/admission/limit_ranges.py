"""LimitRanges: defaults for containers, and bounds on containers, pods and claims."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from msgspec import field

from podfit.scenarios.admission.requests import ContainerResources, effective
from podfit.scenarios.formats.decoding import Closed, Record, located
from podfit.scenarios.formats.quantity import Quantity, amounts, format_amount, parse_quantity
from podfit.scenarios.inventory import Manifest


class _Item(Closed):
    type: str
    min: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    max_limit_request_ratio: dict[str, Quantity] = {}


class _LimitRangeSpec(Record):
    limits: tuple[_Item, ...] = ()


class LimitRangeObject(Record):
    spec: _LimitRangeSpec = field(default_factory=_LimitRangeSpec)


class _Bounds(NamedTuple):
    type: str
    min: dict[str, int]
    max: dict[str, int]
    ratio: dict[str, Fraction | int]

    def violations(self, requests: Mapping[str, int], limits: Mapping[str, int]) -> Iterator[str]:
        for name, least in self.min.items():
            if min(requests.get(name, -1), limits.get(name, least)) < least:
                yield f"minimum {name} usage per {self.type} is {format_amount(name, least)}"
        for name, most in self.max.items():
            if max(limits.get(name, most + 1), requests.get(name, 0)) > most:
                unset = "" if name in limits else ", and no limit is set"
                yield f"maximum {name} usage per {self.type} is {format_amount(name, most)}{unset}"
        for name, ratio in self.ratio.items():
            if not requests.get(name) or not limits.get(name) or limits[name] > ratio * requests[name]:
                yield f"{name} max limit to request ratio per {self.type} is {float(ratio):g}"


class LimitRange(NamedTuple):
    """One LimitRange, with its amounts in the model's units."""

    name: str
    default_requests: dict[str, int]
    default_limits: dict[str, int]
    bounds: list[_Bounds]

    def with_defaults(self, needs: list[ContainerResources]) -> list[ContainerResources]:
        return [
            each._replace(requests=self.default_requests | each.requests, limits=self.default_limits | each.limits)
            for each in needs
        ]

    def violations(
        self, needs: list[ContainerResources], own_requests: dict[str, int], own_limits: dict[str, int]
    ) -> list[str]:
        subjects = {
            "Container": [(each.requests, each.limits) for each in needs],
            "Pod": [(effective(needs) | own_requests, effective(needs, limits=True) | own_limits)],
        }
        found = (
            f"LimitRange {self.name}: {message}"
            for bounds in self.bounds
            for requests, limits in subjects.get(bounds.type, ())
            for message in bounds.violations(requests, limits)
        )
        return list(dict.fromkeys(found))

    def claim_violations(self, requests: Mapping[str, int]) -> Iterator[str]:
        """A claim is judged by its requests alone."""
        for bounds in self.bounds:
            if bounds.type == "PersistentVolumeClaim":
                yield from (f"LimitRange {self.name}: {message}" for message in bounds.violations(requests, requests))


def tightest_bounds(ranges: Iterable[LimitRange], subject: str, resource: str) -> tuple[int, int]:
    """The least and the most of a resource that all the ranges allow a `Container`, say. 0 stands for no bound."""
    bounds = [each for limit_range in ranges for each in limit_range.bounds if each.type == subject]
    least = max((each.min.get(resource, 0) for each in bounds), default=0)
    most = min((each.max[resource] for each in bounds if resource in each.max), default=0)
    return least, most


def tightest_ratio(ranges: Iterable[LimitRange], subject: str, resource: str) -> Fraction | int:
    """The most that all the ranges allow a limit to be, in multiples of its request. 0 stands for no bound."""
    bounds = (each for limit_range in ranges for each in limit_range.bounds if each.type == subject)
    return min((each.ratio[resource] for each in bounds if resource in each.ratio), default=0)


def read_limit_range(manifest: Manifest) -> LimitRange:
    result = LimitRange(manifest.name, {}, {}, [])
    for index, item in enumerate(manifest.read(LimitRangeObject).spec.limits):
        with located(f"{manifest.place}: spec.limits[{index}]"):
            least = amounts(item.min, "min")
            most = amounts(item.max, "max")
            ratio = {name: parse_quantity(value) for name, value in item.max_limit_request_ratio.items()}
            result.bounds.append(_Bounds(item.type, least, most, ratio))
            if item.type == "Container":
                limits = most | amounts(item.default, "default")
                result.default_limits.update(limits)
                result.default_requests.update(least | limits | amounts(item.default_request, "defaultRequest"))
    return result
