"""The service meshes that podfit knows: which pods they give a sidecar, and how large it is."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from podfit.scenarios.admission.mutating.opt_in import OPT_IN_ANNOTATIONS, size_annotations
from podfit.scenarios.formats.quantity import Quantity, amounts
from podfit.scenarios.kinds import api

_ISTIO_INJECT = "sidecar.istio.io/inject"
_ISTIO_REVISION = "istio.io/rev"
_ISTIO_DATAPLANE = "istio.io/dataplane-mode"
_ISTIO_NATIVE = "sidecar.istio.io/nativeSidecar"
_ISTIO_SIZES = {
    "sidecar.istio.io/proxyCPU": ("requests", "cpu"),
    "sidecar.istio.io/proxyMemory": ("requests", "memory"),
    "sidecar.istio.io/proxyCPULimit": ("limits", "cpu"),
    "sidecar.istio.io/proxyMemoryLimit": ("limits", "memory"),
}
_LINKERD_INJECT = "linkerd.io/inject"
_LINKERD_NATIVE = tuple(f"config.{stage}linkerd.io/proxy-enable-native-sidecar" for stage in ("", "beta.", "alpha."))
_LINKERD_SIZES = size_annotations("config.linkerd.io/proxy-", ("cpu", "memory", "ephemeral-storage"))
MESH_LABELS = (_ISTIO_INJECT, _ISTIO_REVISION, _ISTIO_DATAPLANE)
"""The labels of a pod that a mesh reads."""
INJECTION_ANNOTATIONS = frozenset(
    (
        _ISTIO_INJECT,
        _ISTIO_NATIVE,
        *_ISTIO_SIZES,
        _LINKERD_INJECT,
        *_LINKERD_NATIVE,
        *_LINKERD_SIZES,
        *OPT_IN_ANNOTATIONS,
    )
)


class Mesh(Protocol):
    """A service mesh's injector. `pod` and `namespace` are the metadata of a new pod and of its namespace."""

    name: str
    """It is part of the name of its injector's webhook."""
    proxy: str
    """The name of the proxy's container."""
    init_containers: tuple[str, ...]
    """The names of those that may come with it. The first is the default."""
    default_resources: api.Resources
    native_by_default: bool

    def injects(self, pod: api.Metadata, namespace: api.Metadata) -> bool | None:
        """None where no label or annotation says, so that it depends on how the mesh was installed."""

    def stated_resources(self, pod: api.Metadata, namespace: api.Metadata) -> api.Resources | None:
        """What annotations say of the proxy's size, if anything."""

    def resources(self, stated: api.Resources, default: api.Resources) -> api.Resources:
        """The proxy's size, where annotations state some of it."""

    def is_native(self, pod: api.Metadata, namespace: api.Metadata) -> bool | None:
        """Whether the proxy is a restartable init container; None where no annotation says."""


class Istio:
    name = "istio"
    proxy = "istio-proxy"
    init_containers: tuple[str, ...] = ("istio-init", "istio-validation")
    default_resources = api.Resources({"cpu": "100m", "memory": "128Mi"}, {"cpu": "2", "memory": "1Gi"})
    native_by_default = True

    def injects(self, pod: api.Metadata, namespace: api.Metadata) -> bool | None:
        if namespace.name in ("kube-system", "kube-public", "kube-node-lease", "local-path-storage"):
            return False
        # The annotation can opt out. Only the label makes the API server call the webhook.
        if pod.labels.get(_ISTIO_INJECT, pod.annotations.get(_ISTIO_INJECT, "")).lower() == "false":
            return False
        if "istio-injection" in namespace.labels:
            return namespace.labels["istio-injection"] == "enabled"
        if namespace.labels.get(_ISTIO_REVISION) or pod.labels.get(_ISTIO_REVISION):
            return True
        if pod.labels.get(_ISTIO_INJECT) == "true":
            return True
        if pod.labels.get(_ISTIO_DATAPLANE, namespace.labels.get(_ISTIO_DATAPLANE)) == "ambient":
            return False
        return None

    def stated_resources(self, pod: api.Metadata, namespace: api.Metadata) -> api.Resources | None:
        return _annotated_resources(pod.annotations, _ISTIO_SIZES)

    def resources(self, stated: api.Resources, default: api.Resources) -> api.Resources:
        """Any one annotation drops all the defaults."""
        return stated

    def is_native(self, pod: api.Metadata, namespace: api.Metadata) -> bool | None:
        return _flag(pod.annotations, (_ISTIO_NATIVE,))


class Linkerd:
    name = "linkerd"
    proxy = "linkerd-proxy"
    init_containers: tuple[str, ...] = ("linkerd-init", "linkerd-network-validator")
    default_resources = api.Resources()
    native_by_default = False

    def injects(self, pod: api.Metadata, namespace: api.Metadata) -> bool | None:
        if namespace.name in ("kube-system", "cert-manager"):
            return False
        if namespace.labels.get("config.linkerd.io/admission-webhooks") == "disabled":
            return False
        mode = pod.annotations.get(_LINKERD_INJECT) or namespace.annotations.get(_LINKERD_INJECT)
        return mode in ("enabled", "ingress") if mode else None

    def stated_resources(self, pod: api.Metadata, namespace: api.Metadata) -> api.Resources | None:
        return _annotated_resources(namespace.annotations | pod.annotations, _LINKERD_SIZES)

    def resources(self, stated: api.Resources, default: api.Resources) -> api.Resources:
        return overlaid(default, stated)

    def is_native(self, pod: api.Metadata, namespace: api.Metadata) -> bool | None:
        return _flag(namespace.annotations | pod.annotations, _LINKERD_NATIVE)


MESHES: tuple[Mesh, ...] = (Istio(), Linkerd())
MESH_CONTAINERS = frozenset(name for mesh in MESHES for name in (mesh.proxy, *mesh.init_containers))


def overlaid(below: api.Resources, above: api.Resources) -> api.Resources:
    """The requests and limits of `above`, and those of `below` for the rest."""
    return api.Resources(below.requests | above.requests, below.limits | above.limits)


def check_proxy_sizes(annotations: Mapping[str, str]) -> None:
    """Raises an InputError if an annotation that sizes a proxy is not a quantity."""
    _annotated_resources(annotations, _ISTIO_SIZES | _LINKERD_SIZES)


def _annotated_resources(annotations: Mapping[str, str], keys: Mapping[str, tuple[str, str]]) -> api.Resources | None:
    sides: dict[str, dict[str, Quantity]] = {"requests": {}, "limits": {}}
    for key, (side, resource) in keys.items():
        if text := annotations.get(key):
            amounts({resource: text}, f"the annotation {key}")
            sides[side][resource] = text
    return api.Resources(sides["requests"], sides["limits"]) if any(sides.values()) else None


def _flag(annotations: Mapping[str, str], keys: tuple[str, ...]) -> bool | None:
    return next((annotations[key].lower() == "true" for key in keys if key in annotations), None)
