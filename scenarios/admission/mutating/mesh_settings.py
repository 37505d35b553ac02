"""The proxy that a mesh was installed with, which its injector's ConfigMap states."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import field

from podfit.scenarios.admission.mutating.injectors import Istio, Linkerd
from podfit.scenarios.formats.decoding import Document, Unchecked, convert, located
from podfit.scenarios.formats.quantity import Quantity, amounts
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.kinds.config_maps import held_documents
from podfit.scenarios.kinds.known import ISTIO_CONFIG_MAP, LINKERD_CONFIG_MAP

_LABELS_OF_INJECTORS = {("app", "istiod"), ("linkerd.io/control-plane-component", "proxy-injector")}


class ProxySettings(NamedTuple):
    resources: api.Resources
    is_native: bool | None = None
    """None where the ConfigMap leaves that to the mesh's release."""


class _IstioProxy(Unchecked):
    resources: api.Resources | None = None


class _IstioGlobal(Unchecked):
    proxy: _IstioProxy = field(default_factory=_IstioProxy)


class _IstioEnvironment(Unchecked):
    native: bool | str | None = field(default=None, name="ENABLE_NATIVE_SIDECARS")


class _IstioPilot(Unchecked):
    env: _IstioEnvironment | None = None


class _IstioValues(Unchecked):
    of_mesh: _IstioGlobal = field(default_factory=_IstioGlobal, name="global")
    pilot: _IstioPilot = field(default_factory=_IstioPilot)

    def settings(self) -> ProxySettings:
        environment = self.pilot.env or _IstioEnvironment()
        is_native = {"true": True, "false": False}.get(str(environment.native).lower())
        return ProxySettings(self.of_mesh.proxy.resources or api.Resources(), is_native)


class _LinkerdAmounts(Unchecked):
    request: Quantity | None = None
    limit: Quantity | None = None


class _LinkerdProxy(Unchecked):
    resources: dict[str, _LinkerdAmounts | None] | None = None
    native_sidecar: bool | None = None


class _LinkerdValues(Unchecked):
    proxy: _LinkerdProxy = field(default_factory=_LinkerdProxy)

    def settings(self) -> ProxySettings:
        stated = {name: each for name, each in (self.proxy.resources or {}).items() if each}
        requests = {name: each.request for name, each in stated.items() if each.request}
        limits = {name: each.limit for name, each in stated.items() if each.limit}
        return ProxySettings(api.Resources(requests, limits), self.proxy.native_sidecar)


def installed_proxies(manifests: Iterable[Manifest]) -> dict[str, ProxySettings]:
    """By the name of the proxy's container. A mesh whose revisions differ about it has no entry."""
    found = defaultdict(list)
    for manifest in manifests:
        for values in kept_files(manifest).values():
            settings = values.settings()
            with located(f"{manifest.place}: data.values"):
                amounts(settings.resources.requests, "the proxy's requests")
                amounts(settings.resources.limits, "the proxy's limits")
            found[Istio.proxy if isinstance(values, _IstioValues) else Linkerd.proxy].append(settings)
    return {proxy: all_of[0] for proxy, all_of in found.items() if all(each == all_of[0] for each in all_of)}


def kept_files(manifest: Manifest) -> dict[str, _IstioValues | _LinkerdValues]:
    """What is read of an injector's ConfigMap, by key; empty for any other object."""
    is_of_istio = manifest.name.startswith(ISTIO_CONFIG_MAP)
    if not is_of_istio and manifest.name != LINKERD_CONFIG_MAP:
        return {}
    documents = list(held_documents(manifest, lambda key, _: key == "values"))
    with located(f"{manifest.place}: data.values"):
        return {
            key: convert(each, _IstioValues) if is_of_istio else convert(each, _LinkerdValues)
            for key, each in documents
        }


def namespaces_of_injectors(objects: Iterable[Document]) -> set[str]:
    """Those in which a Deployment among the objects runs a mesh's injector."""
    deployments = (each["metadata"] for each in objects if each.get("kind") == "Deployment")
    return {each["namespace"] for each in deployments if _LABELS_OF_INJECTORS & each.get("labels", {}).items()}
