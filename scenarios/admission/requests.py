"""What a pod asks for, from what its containers state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from podfit.encoding.errors import InputError
from podfit.encoding.model import Aligned
from podfit.encoding.spec import CPU, MEMORY
from podfit.scenarios.formats.decoding import suggestion
from podfit.scenarios.formats.quantity import amounts, parse_quantity
from podfit.scenarios.kinds import api

STANDARD_RESOURCES = (CPU, MEMORY, "ephemeral-storage")
_MILLICORES = 1000


class ContainerResources(NamedTuple):
    """The resources of one container, in the model's units."""

    name: str
    requests: dict[str, int]
    limits: dict[str, int]
    init: bool = False
    sidecar: bool = False
    fractional: tuple[str, ...] = ()
    """Extended resources of which it asks for a part, which the API does not allow."""


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def is_pod_level(resource: str) -> bool:
    return resource in (CPU, MEMORY) or resource.startswith("hugepages-")


def is_best_effort(requests: Mapping[str, int], limits: Mapping[str, int]) -> bool:
    return not any(each.get(name) for each in (requests, limits) for name in (CPU, MEMORY))


def aligned_resources(needs: Sequence[ContainerResources], *, states_limits: bool) -> Aligned:
    """Devices are aligned for any pod, and whole cores, huge pages and memory only for a Guaranteed one.

    A pod whose limits are not known may be Guaranteed. Init containers count as if they were, since an operator's
    may have limits that podfit does not read.
    """
    if any(is_extended(name) for each in needs for name, value in each.requests.items() if value):
        return "cores or devices"
    lasting = [each for each in needs if each.sidecar or not each.init]
    pairs = ((each.requests.get(name), each.limits.get(name)) for each in lasting for name in (CPU, MEMORY))
    if states_limits and not all(request and request == limit for request, limit in pairs):
        return ""
    has_whole_cores = any(each.requests.get(CPU) and each.requests[CPU] % _MILLICORES == 0 for each in needs)
    has_huge_pages = any(name.startswith("hugepages-") for each in needs for name in each.requests)
    if has_whole_cores or has_huge_pages:
        return "cores or devices"
    return "memory" if states_limits else ""


def stated(resources: api.Resources, field: str) -> tuple[dict[str, int], dict[str, int]]:
    """The requests and the limits, as written."""
    for name in (*resources.requests, *resources.limits):
        if name not in STANDARD_RESOURCES and "/" not in name and not name.startswith("hugepages-"):
            hint = suggestion(name.lower(), (*STANDARD_RESOURCES, "nvidia.com/gpu")) or (
                "; an extended resource has a domain, as in nvidia.com/gpu"
            )
            raise InputError(f"{field}: {name!r} is not a resource that a container can ask for{hint}")
    return amounts(resources.requests, field + ".requests"), amounts(resources.limits, field + ".limits")


def container_resources(spec: api.PodSpec) -> list[ContainerResources]:
    """Init containers first, in their order. A limit implies the request that is missing."""
    needs = []
    for field, containers in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        for index, container in enumerate(containers):
            requests, limits = stated(container.resources, f"{field}[{index}].resources")
            init = field == "initContainers"
            sidecar = init and container.restart_policy == "Always"
            given = container.resources.limits
            fractional = [name for name in given if is_extended(name) and parse_quantity(given[name]) != limits[name]]
            needs.append(
                ContainerResources(container.name, limits | requests, limits, init, sidecar, tuple(fractional))
            )
    return needs


def effective(
    needs: Sequence[ContainerResources], unstated: Mapping[str, int] = {}, *, limits: bool = False
) -> dict[str, int]:
    """The larger of all containers with all sidecars, and any init container with the sidecars before it.

    With a sidecar of 1, then an init container of 5, and a container of 2, that is max(1 + 2, 1 + 5).
    """
    running: dict[str, int] = {}
    peak: dict[str, int] = {}
    for each in needs:
        for resource, value in {**unstated, **(each.limits if limits else each.requests)}.items():
            total = running.get(resource, 0) + value
            if each.sidecar or not each.init:
                running[resource] = total
            if total >= peak.get(resource, 0):
                peak[resource] = total
    return peak


def pod_level(spec: api.PodSpec, of_containers: Mapping[str, int]) -> tuple[dict[str, int], dict[str, int]]:
    """The requests and limits of `spec.resources`. A limit implies a request only if no container states one."""
    if spec.resources is None:
        return {}, {}
    requests, limits = stated(spec.resources, "resources")
    implied = {name: value for name, value in limits.items() if name not in (CPU, MEMORY) or name not in of_containers}
    if limits:
        implied |= {name: of_containers[name] for name in (CPU, MEMORY) if name in of_containers}
    return {name: value for name, value in (implied | requests).items() if is_pod_level(name)}, limits
