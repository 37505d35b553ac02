"""A mesh's proxy for a new pod. Labels and annotations decide first, and the existing pods where those are silent."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property

from msgspec.structs import replace

from podfit.scenarios.admission.mutating.additions import Additions, Sidecar
from podfit.scenarios.admission.mutating.injectors import Mesh, overlaid
from podfit.scenarios.admission.mutating.mesh_settings import ProxySettings
from podfit.scenarios.admission.namespaces import NamespacePolicy
from podfit.scenarios.admission.observations import Observations, WorkloadObservation
from podfit.scenarios.kinds import api

_NO_METADATA = api.Metadata()
_ANY_SIZE = api.Resources({"cpu": "1", "memory": "1"})
"""Stands in for a mesh's unknown default, to see whether a pod's own settings leave any request to it."""


class ProxyInjector:
    """One mesh's webhook, in a cluster with those namespaces and existing pods.

    `installed` is what its ConfigMap states, if the input has that.
    """

    def __init__(
        self,
        mesh: Mesh,
        installed: ProxySettings | None,
        namespaces: Mapping[str, NamespacePolicy],
        observations: Observations,
    ) -> None:
        self.mesh = mesh
        self._installed = installed
        self._namespaces = namespaces
        self._observations = observations

    @cached_property
    def _injected(self) -> dict[str, list[Additions]]:
        return {
            name: pods
            for name, namespace in self._observations.namespaces.items()
            if (pods := [pod for pod in namespace.pods if self.mesh.proxy in pod.sidecars])
        }

    @cached_property
    def _typical(self) -> dict[str, Additions]:
        """For each namespace, a pod whose proxy has the size that the mesh was installed with."""
        return {
            name: typical
            for name, pods in self._injected.items()
            if (typical := self._sized_like(None, pods, self._metadata_of(name)))
        }

    @cached_property
    def _injected_unasked(self) -> set[str]:
        return {name for name in self._injected if self._injects_unasked(name)}

    def may_be_installed(self, given_webhooks: Iterable[str]) -> bool:
        """False if a snapshot shows no trace of the mesh, nor do the names of the webhooks that come with it.

        Charts ship a mesh's labels, and those outlive the mesh, but without its webhook they do nothing.
        """
        listed = self._observations.server.mutating_webhooks
        if listed is None or self._installed or self._injected:
            return True
        return any(self.mesh.name in name for name in (*listed, *given_webhooks))

    def sidecars(
        self, spec: api.PodSpec, pod: api.Metadata, namespace: str, workload: WorkloadObservation | None
    ) -> tuple[list[Sidecar], bool]:
        """The proxy and its init container, or nothing; and whether their size is a guess about a real cluster.

        A proxy that the spec has already overrides the mesh's size.
        """
        mesh = self.mesh
        metadata = self._metadata_of(namespace)
        if spec.host_network or not self._injects(pod, metadata, workload):
            return [], False
        stated = mesh.stated_resources(pod, metadata)
        own = [each for each in workload.pods if mesh.proxy in each.sidecars] if workload else []
        sibling = self._sized_like(stated, own, metadata)
        typical = self._typical.get(namespace) or next(iter(self._typical.values()), None)
        model = sibling or next(iter(own), typical)
        sidecars = self._of_pod(model) if model else self._by_default()
        is_guess = False
        if sibling is None:
            default = mesh.default_resources
            if self._installed:
                default = self._installed.resources
            elif typical:
                default = typical.sidecars[mesh.proxy].container.resources
            else:
                is_guess = self._observations.server.is_real and not self._states_size(stated, spec)
            resources = mesh.resources(stated, default) if stated else default
            sidecars = [each._replace(container=replace(each.container, resources=resources)) for each in sidecars]
        is_native = mesh.is_native(pod, metadata)
        adapted = [_adapted(each, spec, is_native) if each.container.name == mesh.proxy else each for each in sidecars]
        return adapted, is_guess

    def _states_size(self, stated: api.Resources | None, spec: api.PodSpec) -> bool:
        """Whether the pod's annotations or its own container leave none of the proxy's requests to the mesh."""
        if stated and self.mesh.resources(stated, _ANY_SIZE).requests == stated.requests:
            return True
        own = (each for each in spec.all_containers if each.name == self.mesh.proxy)
        return any(each.resources.requests.keys() >= _ANY_SIZE.requests.keys() for each in own)

    def _metadata_of(self, namespace: str) -> api.Metadata:
        return self._namespaces[namespace].metadata if namespace in self._namespaces else api.Metadata(namespace)

    def _injects(self, pod: api.Metadata, namespace: api.Metadata, workload: WorkloadObservation | None) -> bool:
        decided = self.mesh.injects(pod, namespace)
        if decided is not None:
            return decided
        if namespace.name not in self._injected:
            return False
        if siblings := self._undecided(workload.pods if workload else ()):
            return any(self.mesh.proxy in each.sidecars for each in siblings)
        return namespace.name in self._injected_unasked

    def _undecided(self, pods: Iterable[Additions]) -> list[Additions]:
        """Those whose templates neither asked for a proxy nor refused one."""
        return [pod for pod in pods if not pod.host_network and self.mesh.injects(pod.metadata, _NO_METADATA) is None]

    def _injects_unasked(self, namespace: str) -> bool:
        """One such pod shows the label of a namespace that is not in the input. Otherwise it takes all of them."""
        pods = self._undecided(self._observations.namespaces[namespace].pods)
        has_proxy = [self.mesh.proxy in pod.sidecars for pod in pods]
        return any(has_proxy) and (all(has_proxy) or namespace not in self._namespaces)

    def _sized_like(
        self, stated: api.Resources | None, pods: Iterable[Additions], namespace: api.Metadata
    ) -> Additions | None:
        """The first of the pods whose annotations state just those resources."""
        return next((pod for pod in pods if self.mesh.stated_resources(pod.metadata, namespace) == stated), None)

    def _of_pod(self, pod: Additions) -> list[Sidecar]:
        return [each for name, each in pod.sidecars.items() if name in (self.mesh.proxy, *self.mesh.init_containers)]

    def _by_default(self) -> list[Sidecar]:
        mesh = self.mesh
        stated = self._installed.is_native if self._installed else None
        is_native = mesh.native_by_default if stated is None else stated
        proxy = api.Container(mesh.proxy, restart_policy="Always" if is_native else "")
        return [Sidecar(api.Container(mesh.init_containers[0]), init=True), Sidecar(proxy, init=is_native)]


def _adapted(proxy: Sidecar, spec: api.PodSpec, is_native: bool | None) -> Sidecar:
    """The proxy as the pod asks for it. The pod's own container of that name keeps its place and what it states."""
    name = proxy.container.name
    for container in spec.all_containers:
        if container.name == name:
            resources = overlaid(proxy.container.resources, container.resources)
            return proxy._replace(container=replace(container, resources=resources))
    if is_native is None or is_native == proxy.init:
        return proxy
    return Sidecar(replace(proxy.container, restart_policy="Always" if is_native else ""), init=is_native)
