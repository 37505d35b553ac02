"""Injectors that a pod asks for containers by an annotation. Their default sizes are known only from existing pods."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from podfit.scenarios.formats.quantity import amounts
from podfit.scenarios.kinds import api


class OptInInjector(NamedTuple):
    switch: str
    """The annotation that turns it on."""
    containers: tuple[str, ...]
    """The names of those that it may add."""
    sizes: Mapping[str, tuple[str, str]] = {}
    """The annotations that end like `cpu-request` or `memory-limit`, each with its side and its resource."""
    options: Mapping[str, str] = {}
    """The annotations that choose among the containers, with their defaults."""
    unsized: tuple[str, ...] = ()
    """The containers that `sizes` do not apply to."""
    annotates_defaults: bool = False
    """It writes the sizes that a template leaves out into the pod's annotations."""
    copies_to_other_side: bool = False
    """A request that is stated alone is the limit too, and the reverse."""

    def is_on(self, pod: api.Metadata) -> bool:
        return pod.annotations.get(self.switch, "").lower() not in ("", "false")

    def is_model(self, existing: api.Metadata, new: api.Metadata, *, is_template: bool) -> bool:
        """Whether an existing pod has the containers that a new one gets, and every default size that it needs.

        `existing` is the pod's own metadata, unless it `is_template`.
        """
        for key, default in self.options.items():
            if existing.annotations.get(key, default) != new.annotations.get(key, default):
                return False
        if self.annotates_defaults and not is_template:
            return True
        return all(key in new.annotations for key in self.sizes if key in existing.annotations)

    def resources(self, container: api.Container, pod: api.Metadata) -> api.Resources:
        """The resources of a model's container, with what the new pod's annotations state.

        An empty one, or 0, means none.
        """
        if container.name in self.unsized:
            return container.resources
        sides = {"requests": dict(container.resources.requests), "limits": dict(container.resources.limits)}
        stated = {setting: key for key, setting in self.sizes.items() if key in pod.annotations}
        for (side, resource), key in stated.items():
            text = pod.annotations[key]
            if not (text and amounts({resource: text}, f"the annotation {key}")[resource]):
                sides[side].pop(resource, None)
                continue
            sides[side][resource] = text
            other = "limits" if side == "requests" else "requests"
            if self.copies_to_other_side and (other, resource) not in stated:
                sides[other][resource] = text
        return api.Resources(sides["requests"], sides["limits"])


def size_annotations(prefix: str, resources: tuple[str, ...] = ("cpu", "memory")) -> dict[str, tuple[str, str]]:
    """The annotations that end as in `cpu-request` and `memory-limit`, each with `requests` or `limits` and the
    resource.
    """
    return {f"{prefix}{name}-{side}": (f"{side}s", name) for name in resources for side in ("request", "limit")}


OPT_IN_INJECTORS = (
    OptInInjector(
        "consul.hashicorp.com/connect-inject",
        ("consul-dataplane", "consul-connect-inject-init", "envoy-sidecar"),
        size_annotations("consul.hashicorp.com/sidecar-proxy-"),
        unsized=("consul-connect-inject-init",),
    ),
    OptInInjector("dapr.io/enabled", ("daprd",), size_annotations("dapr.io/sidecar-")),
    OptInInjector(
        "gke-gcsfuse/volumes",
        ("gke-gcsfuse-sidecar",),
        size_annotations("gke-gcsfuse/", ("cpu", "memory", "ephemeral-storage")),
        copies_to_other_side=True,
    ),
    OptInInjector("sidecar.opentelemetry.io/inject", ("otc-container",)),
    OptInInjector(
        "vault.hashicorp.com/agent-inject",
        ("vault-agent", "vault-agent-init"),
        {
            f"vault.hashicorp.com/agent-{side}-{short}": (side, resource)
            for side in ("requests", "limits")
            for short, resource in (("cpu", "cpu"), ("mem", "memory"), ("ephemeral", "ephemeral-storage"))
        },
        options={
            "vault.hashicorp.com/agent-pre-populate": "true",
            "vault.hashicorp.com/agent-pre-populate-only": "false",
        },
        annotates_defaults=True,
    ),
)
OPT_IN_CONTAINERS = frozenset(name for each in OPT_IN_INJECTORS for name in each.containers)
OPT_IN_ANNOTATIONS = tuple(key for each in OPT_IN_INJECTORS for key in (each.switch, *each.sizes, *each.options))
