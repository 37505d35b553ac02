"""What admission added to one existing pod: how the pod differs from the template that it was made from."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from podfit.encoding.spec import Labels, Toleration
from podfit.scenarios.admission.mutating.injectors import INJECTION_ANNOTATIONS, MESH_CONTAINERS, MESH_LABELS
from podfit.scenarios.admission.mutating.origins import Origin
from podfit.scenarios.admission.mutating.vertical_autoscalers import RESIZED_BY_AUTOSCALER
from podfit.scenarios.admission.requests import container_resources, is_extended
from podfit.scenarios.inventory import Draft
from podfit.scenarios.kinds import api, podspec
from podfit.scenarios.workloads.expansion import QUEUE

_OF_KUBERNETES = "node.kubernetes.io/"
"""The start of the taints whose tolerations the API server and the DaemonSet controller add by themselves."""


class Sidecar(NamedTuple):
    """An injected container of any type."""

    container: api.Container
    init: bool
    first: bool = True
    """Of an init container: it comes before the pod's own."""


class Setting(NamedTuple):
    """One request or limit of a container, as its template has it."""

    container: str
    side: str
    """`requests` or `limits`."""
    resource: str
    stated: int | None
    """None if the template leaves it out."""


@dataclass
class Additions:
    """What one pod, or each of several equal ones, has beyond its template."""

    metadata: api.Metadata
    """The labels and annotations that injectors saw."""
    origin: Origin | None
    spec: api.PodSpec
    """The pod's own."""
    generation: int
    autoscaled: bool
    """A VerticalPodAutoscaler set its requests."""
    labels: Labels = ()
    """The pod's own."""
    drafts: list[Draft] = field(default_factory=list)
    """Those of the pods, which differ only in labels and annotations."""
    sidecars: dict[str, Sidecar] = field(default_factory=dict)
    tolerations: dict[Toleration, api.Toleration] = field(default_factory=dict)
    node_selector: dict[str, str] = field(default_factory=dict)
    settings: dict[Setting, int] = field(default_factory=dict)
    """The amounts that differ from the template's."""

    @property
    def draft(self) -> Draft:
        """That of the newest pod."""
        return max(self.drafts, key=lambda each: each.last_created)

    @property
    def host_network(self) -> bool:
        return self.spec.host_network

    @property
    def is_exact(self) -> bool:
        """Whether it is known which template the pod was made from."""
        return self.origin is not None and self.origin.relation == "made from"


def injection_settings(draft: Draft) -> tuple[Labels, Labels]:
    """Those of a pod's labels, and of its annotations, that injectors read."""
    return (
        tuple([pair for pair in draft.labels if pair[0] in MESH_LABELS]),
        tuple([pair for pair in draft.annotations if pair[0] in INJECTION_ANNOTATIONS]),
    )


def injection_metadata(draft: Draft) -> api.Metadata:
    labels, annotations = injection_settings(draft)
    return api.Metadata(labels=dict(labels), annotations=dict(annotations))


def additions_of(draft: Draft, origin: Origin | None) -> Additions:
    """With no template to go by, only a mesh's containers are known to have been injected."""
    spec = draft.spec
    autoscaled = RESIZED_BY_AUTOSCALER in dict(draft.annotations)
    found = Additions(injection_metadata(draft), origin, spec, draft.generation, autoscaled, draft.labels, [draft])
    names = {each.name for each in spec.all_containers}
    if origin is None:
        # A gateway's only container is a proxy, and is its own.
        is_gateway = all(each.name in MESH_CONTAINERS for each in spec.containers)
        found.sidecars.update(_sidecars(spec, names if is_gateway else names - MESH_CONTAINERS))
        return found
    template = origin.template.spec
    own = {each.name for each in template.all_containers}
    if not names <= own:
        found.sidecars.update(_sidecars(spec, own))
    if not found.is_exact:
        return found
    found.metadata = origin.template.metadata
    sizes = {each.name: each.resources for each in spec.all_containers}
    if any(sizes.get(each.name) != each.resources for each in template.all_containers):
        found.settings.update(_changed_settings(spec, template))
    # A runtime class and a Kueue flavor bring rules of their own, which a new pod gets from them again.
    if not (spec.runtime_class_name or any(key == QUEUE for key, _ in draft.labels)):
        found.node_selector = {
            key: text for key, text in spec.node_selector.items() if key not in template.node_selector
        }
        found.tolerations.update(_added_tolerations(spec, template))
    return found


def extended_tolerations(spec: api.PodSpec) -> list[api.Toleration]:
    """Those that the ExtendedResourceToleration plugin gives a pod."""
    resources = (each.resources for each in spec.all_containers)
    names = {name for each in resources for name in (*each.requests, *each.limits) if is_extended(name)}
    return [api.Toleration(name, "Exists", effect="NoSchedule") for name in sorted(names)]


def _sidecars(spec: api.PodSpec, own: Container[str]) -> Iterator[tuple[str, Sidecar]]:
    first = True
    for container in spec.init_containers:
        if container.name in own:
            first = False
        else:
            yield container.name, Sidecar(container, init=True, first=first)
    for container in spec.containers:
        if container.name not in own:
            yield container.name, Sidecar(container, init=False)


def _added_tolerations(spec: api.PodSpec, template: api.PodSpec) -> Iterator[tuple[Toleration, api.Toleration]]:
    if candidates := [each for each in spec.tolerations if not each.key.startswith(_OF_KUBERNETES)]:
        explained = podspec.tolerations((*template.tolerations, *extended_tolerations(spec)))
        for given in candidates:
            yield from ((each, given) for each in podspec.tolerations((given,)) if each not in explained)


def _changed_settings(spec: api.PodSpec, template: api.PodSpec) -> Iterator[tuple[Setting, int]]:
    actual = {each.name: each for each in container_resources(spec)}
    for stated in container_resources(template):
        for side in ("requests", "limits") if stated.name in actual else ():
            for resource, amount in getattr(actual[stated.name], side).items():
                before = getattr(stated, side).get(resource)
                if before != amount:
                    yield Setting(stated.name, side, resource, before), amount
