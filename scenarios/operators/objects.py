"""What an operator is to podfit, and the objects that it makes, as plain documents."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import msgspec
from msgspec.structs import replace

from podfit.scenarios.formats.decoding import Document
from podfit.scenarios.inventory import Identity, Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.operators.running import RunningWorkloads

VERSION = "app.kubernetes.io/version"


class OperatorView(NamedTuple):
    """What an operator sees of the cluster besides its own resource."""

    objects: Mapping[Identity, Manifest]
    running: RunningWorkloads


Operator: TypeAlias = Callable[[Manifest, OperatorView], Iterable[Document]]
"""From a custom resource to the objects that are made from it, in its namespace."""


class MissingContextError(Exception):
    """What a resource's pods are like depends on another object, which is not in the input."""


def made_object(api_version: str, kind: str, name: str, **spec: Any) -> Document:
    given = {key: value for key, value in spec.items() if value is not None}
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": msgspec.to_builtins(given)}


def deployment(
    name: str, replicas: int, template: api.PodTemplate, selector: Mapping[str, str], **spec: Any
) -> Document:
    labels = {"matchLabels": selector}
    return made_object("apps/v1", "Deployment", name, replicas=replicas, selector=labels, template=template, **spec)


def stateful_set(
    name: str,
    replicas: int,
    template: api.PodTemplate,
    selector: Mapping[str, str],
    claims: Sequence[api.ClaimTemplate],
    **spec: Any,
) -> Document:
    fields = {"podManagementPolicy": "Parallel", "volumeClaimTemplates": claims} | spec
    # An operator that sets `OnDelete` then deletes the pods one by one itself.
    fields["updateStrategy"] = {"type": "RollingUpdate"}
    return deployment(name, replicas, template, selector, **fields) | {"kind": "StatefulSet"}


def budget(name: str, selector: Mapping[str, str], **spec: Any) -> Document:
    return made_object("policy/v1", "PodDisruptionBudget", name, selector={"matchLabels": selector}, **spec)


def pod_template(
    given: api.Metadata, own_labels: Mapping[str, str], spec: api.PodSpec, version: str = ""
) -> api.PodTemplate:
    """A pod template with the user's labels and annotations, and the operator's labels over them.

    The operator picks the image by the `version`, so the template holds that, and changes with it.
    """
    annotations = given.annotations | ({VERSION: version} if version else {})
    return api.PodTemplate(api.Metadata(labels={**given.labels, **own_labels}, annotations=annotations), spec)


def fixed_resources(**amounts: str) -> api.Resources:
    """Equal requests and limits."""
    return api.Resources(dict(amounts), dict(amounts))


def container_named(template: api.PodTemplate | None, name: str) -> api.Container | None:
    containers = template.spec.all_containers if template else ()
    return next((each for each in containers if each.name == name), None)


def patched_containers(own: Sequence[api.Container], patches: Sequence[api.Container]) -> tuple[api.Container, ...]:
    """The operator's containers, each merged with the user's of its name, and then the user's others."""
    merged = {each.name: each for each in own}
    for patch in patches:
        if (base := merged.get(patch.name)) is not None:
            resources = api.Resources(
                base.resources.requests | patch.resources.requests, base.resources.limits | patch.resources.limits
            )
            patch = replace(
                patch, image=patch.image or base.image, resources=resources, ports=patch.ports or base.ports
            )
        merged[patch.name] = patch
    return tuple(merged.values())


def requiring(affinity: api.Affinity | None, requirement: api.NodeRequirement) -> api.Affinity:
    """The affinity with one more requirement in each of its required node terms."""
    affinity = affinity or api.Affinity()
    nodes = affinity.node_affinity or api.NodeAffinity()
    terms = (nodes.required.node_selector_terms if nodes.required else ()) or (api.NodeSelectorTerm(),)
    terms = tuple(replace(term, match_expressions=(*term.match_expressions, requirement)) for term in terms)
    return replace(affinity, node_affinity=replace(nodes, required=api.NodeSelector(terms)))
