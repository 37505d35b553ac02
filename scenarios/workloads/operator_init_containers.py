"""The init containers that training operators add to pods, at their default sizes."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from podfit.scenarios.admission.requests import container_resources, effective
from podfit.scenarios.formats.quantity import Quantity, amounts
from podfit.scenarios.kinds import api

PYTORCH_WORKER = api.Container(
    "init-pytorch", resources=api.Resources({"cpu": "50m", "memory": "10Mi"}, {"cpu": "100m", "memory": "20Mi"})
)
"""Only a job with a master has it. The operator can be given another; the sizes of those below are in its code."""
RAY_WORKER = api.Container(
    "wait-gcs-ready", resources=api.Resources({"cpu": "200m", "memory": "256Mi"}, {"cpu": "200m", "memory": "256Mi"})
)
_OF_DELIVERY: dict[str, Quantity] = {"cpu": "100m", "memory": "512Mi", "ephemeral-storage": "5Gi"}
MPI_V1_LAUNCHER = api.Container("kubectl-delivery", resources=api.Resources(_OF_DELIVERY, _OF_DELIVERY))


def with_init_container(template: api.PodTemplate, added: api.Container) -> api.PodTemplate:
    """The template with that init container, if it raises the pod's request for some resource.

    Only its size is modelled. It gets the image and the security context of the pod's first container, so that no
    policy refuses the pod for something that the operator's settings may change.
    """
    spec = template.spec
    if not spec.containers or spec.resources or any(each.name == added.name for each in spec.init_containers):
        return template
    if not _raises_request(added, spec):
        return template
    first = spec.containers[0]
    added = replace(added, image=first.image, security_context=first.security_context)
    return replace(template, spec=replace(spec, init_containers=(*spec.init_containers, added)))


def _raises_request(added: api.Container, spec: api.PodSpec) -> bool:
    own = effective(container_resources(spec))
    return any(own.get(name, 0) < amount for name, amount in amounts(added.resources.requests, "resources").items())


def customised_init_containers(running: Iterable[api.PodSpec]) -> list[api.Container]:
    """Those of PyTorch workers that show their operator not to use the default size."""
    default = amounts(PYTORCH_WORKER.resources.requests, "resources")
    named = (each for spec in running for each in spec.init_containers if each.name == PYTORCH_WORKER.name)
    return [each for each in named if amounts(each.resources.requests, "resources") != default]


def depends_on_size(spec: api.PodSpec, customised: Iterable[api.Container]) -> bool:
    """Whether a PyTorch worker asks for less than its init container, at its default size or one of those."""
    own = without_init_containers_of_operators(spec)
    return any(_raises_request(each, own) for each in (PYTORCH_WORKER, *customised))


def without_init_containers_of_operators(spec: api.PodSpec) -> api.PodSpec:
    """The spec as the job states it, which is what Kueue counts. It is the same object if nothing was added."""
    added = [(each.name, each.resources) for each in (PYTORCH_WORKER, RAY_WORKER, MPI_V1_LAUNCHER)]
    own = tuple(each for each in spec.init_containers if (each.name, each.resources) not in added)
    return spec if len(own) == len(spec.init_containers) else replace(spec, init_containers=own)
