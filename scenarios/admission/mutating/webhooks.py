"""What a cluster's webhooks and optional plugins add to a new pod, as far as its objects and its pods show."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from podfit.encoding.caveats import Caveat, caveat
from podfit.scenarios.admission.installed_webhooks import names_of_mutating_webhooks
from podfit.scenarios.admission.limit_ranges import LimitRange
from podfit.scenarios.admission.mutating.additions import (
    Additions,
    Setting,
    Sidecar,
    extended_tolerations,
    injection_metadata,
)
from podfit.scenarios.admission.mutating.injectors import MESH_CONTAINERS, MESHES
from podfit.scenarios.admission.mutating.mesh_settings import installed_proxies
from podfit.scenarios.admission.mutating.namespace_additions import ExpectedAdditions, NamespaceAdditions
from podfit.scenarios.admission.mutating.opt_in import OPT_IN_INJECTORS, OptInInjector
from podfit.scenarios.admission.mutating.proxies import ProxyInjector
from podfit.scenarios.admission.mutating.vertical_autoscalers import VerticalAutoscaler, read_vertical_autoscalers
from podfit.scenarios.admission.namespaces import NamespacePolicy
from podfit.scenarios.admission.observations import (
    NamespaceObservation,
    Observations,
    WorkloadName,
    WorkloadObservation,
    largest_sidecars,
)
from podfit.scenarios.admission.requests import ContainerResources
from podfit.scenarios.inventory import Draft, Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.workloads.operator_init_containers import customised_init_containers, depends_on_size

_UNSEEN_NAMESPACE = NamespaceObservation()
_NOTHING = ExpectedAdditions()
_OF_PYTORCH_WORKER = {
    ("training.kubeflow.org/operator-name", "pytorchjob-controller"),
    ("training.kubeflow.org/replica-type", "worker"),
}


class Precedent(NamedTuple):
    """All that sets one workload's new pods apart from another's with the same template."""

    observed: WorkloadObservation | None = None
    autoscaler: VerticalAutoscaler | None = None


class MutatedPod(NamedTuple):
    """A pod's spec with what is injected, and the changes to its containers' sizes, which follow the LimitRanges'."""

    spec: api.PodSpec
    settings: Mapping[Setting, int] = {}
    autoscaler: VerticalAutoscaler | None = None
    caveat_ids: tuple[str, ...] = ()
    """Those that name the workload."""
    caveats: tuple[Caveat, ...] = ()

    def resized(self, needs: list[ContainerResources], ranges: Sequence[LimitRange]) -> list[ContainerResources]:
        """`needs` have the ranges' defaults, which win over a default that the existing pods were given."""
        if self.settings:
            needs = [_with_settings(each, self.settings, always=self.autoscaler is not None) for each in needs]
        return self.autoscaler.resized(needs, ranges) if self.autoscaler else needs


class Webhooks:
    """A workload's own pods show best what its next pod gets, and its namespace's pods are the next best."""

    def __init__(
        self, manifests: Sequence[Manifest], namespaces: Mapping[str, NamespacePolicy], observations: Observations
    ) -> None:
        self.observations = observations
        self._namespaces = namespaces
        self._namespace_additions = NamespaceAdditions(observations)
        self._autoscalers = read_vertical_autoscalers(manifests)
        installed = installed_proxies(manifests)
        injectors = (ProxyInjector(mesh, installed.get(mesh.proxy), namespaces, observations) for mesh in MESHES)
        webhooks = names_of_mutating_webhooks(manifests)
        self._injectors = [each for each in injectors if each.may_be_installed(webhooks)]

    def precedent(self, workload: WorkloadName | None) -> Precedent:
        if workload is None:
            return Precedent()
        observed = self.observations.workloads.get(workload)
        if not self._autoscalers:
            return Precedent(observed)
        targets = (workload, *sorted(observed.owners if observed else ()))
        return Precedent(
            observed, next((self._autoscalers[each] for each in targets if each in self._autoscalers), None)
        )

    def mutated(self, spec: api.PodSpec, draft: Draft, precedent: Precedent) -> MutatedPod:
        """`spec` stands in for the draft's. A table's row states the size of the whole pod, which nothing adds to."""
        observed, autoscaler = precedent
        namespace = self.observations.namespaces.get(draft.namespace, _UNSEEN_NAMESPACE)
        expected, is_guess = self._expected(spec, draft, observed)
        spec, caveats = self._with_rules(spec, expected)
        caveat_ids = ["admission-guessed"] if is_guess else []
        if draft.row:
            return MutatedPod(spec, caveat_ids=tuple(caveat_ids), caveats=caveats)
        pod = injection_metadata(draft)
        sidecars, sidecar_caveat_ids = _other_sidecars(spec, pod, observed, namespace, expected.sidecars)
        caveat_ids += sidecar_caveat_ids
        for injector in self._injectors:
            of_mesh, is_size_unknown = injector.sidecars(spec, pod, draft.namespace, observed)
            sidecars += of_mesh
            if is_size_unknown:
                caveat_ids.append("proxy-size")
        if _OF_PYTORCH_WORKER.issubset(draft.labels) and self._customised and depends_on_size(spec, self._customised):
            caveat_ids.append("init-container-size")
        settings = {}
        if observed and not (autoscaler and autoscaler.has_recommendation):
            settings = observed.settings(autoscaled=autoscaler is not None)
        if autoscaler and not (autoscaler.has_recommendation or (observed and observed.shows_sizes)):
            caveat_ids.append("vertical-autoscaler")
        return MutatedPod(_with_sidecars(spec, sidecars), settings, autoscaler, tuple(caveat_ids), caveats)

    @cached_property
    def _customised(self) -> list[api.Container]:
        return customised_init_containers(
            pod.spec for each in self.observations.workloads.values() for pod in each.pods
        )

    def _expected(
        self, spec: api.PodSpec, draft: Draft, observed: WorkloadObservation | None
    ) -> tuple[ExpectedAdditions, bool]:
        """What the existing pods say that a new one gets, and whether it may have more room than that leaves it.

        Of what is in doubt, the pod gets the sidecars and the node selector but not the tolerations, so a yes holds.
        """
        if observed and observed.exact:
            if not (observed.tolerations or observed.node_selector):
                return _NOTHING, False
            expected = ExpectedAdditions({}, tuple(observed.tolerations.values()), observed.node_selector)
            return self._left_to_webhooks(expected, spec, draft), False
        expected, doubtful = self._namespace_additions.expected(draft.namespace, observed)
        doubtful = self._left_to_webhooks(doubtful, spec, draft)
        doubtful = doubtful.without(doubtful.found_in(spec))
        expected = self._left_to_webhooks(expected, spec, draft)
        takes_room = any(each.container.resources != api.Resources() for each in doubtful.sidecars.values())
        is_guess = takes_room or bool(doubtful.tolerations or doubtful.node_selector)
        return expected.without(ExpectedAdditions(tolerations=doubtful.tolerations)), is_guess

    def _left_to_webhooks(self, additions: ExpectedAdditions, spec: api.PodSpec, draft: Draft) -> ExpectedAdditions:
        """Without what the namespace's annotations decide, and without sidecars for a pod that gets none."""
        policy = self._namespaces.get(draft.namespace)
        return ExpectedAdditions(
            {} if spec.host_network or draft.row else additions.sidecars,
            () if policy and policy.default_tolerations else additions.tolerations,
            {} if policy and policy.node_selector is not None else additions.node_selector,
        )

    def _with_rules(self, spec: api.PodSpec, expected: ExpectedAdditions) -> tuple[api.PodSpec, tuple[Caveat, ...]]:
        """With the expected tolerations and node selector, and the tolerations of ExtendedResourceToleration."""
        tolerations = list(expected.tolerations)
        selector = dict(expected.node_selector)
        caveats: tuple[Caveat, ...] = ()
        if self.observations.extended_tolerations == "shows":
            tolerations += extended_tolerations(spec)
        elif self.observations.extended_tolerations == "suggests":
            tolerated = {each.key for each in spec.tolerations}
            if keys := [each.key for each in extended_tolerations(spec) if each.key not in tolerated]:
                caveats = (caveat("extended-resource-toleration", *keys),)
        added = tuple(each for each in tolerations if each not in spec.tolerations)
        if added or selector:
            spec = replace(spec, tolerations=spec.tolerations + added, node_selector=selector | spec.node_selector)
        return spec, caveats


def _other_sidecars(
    spec: api.PodSpec,
    pod: api.Metadata,
    workload: WorkloadObservation | None,
    namespace: NamespaceObservation,
    of_namespace: Mapping[str, Sidecar],
) -> tuple[list[Sidecar], list[str]]:
    """A new pod's sidecars other than a mesh's, and the ids of their caveats.

    `of_namespace` are those that it is expected to get as all its namespace's workloads have them.
    """
    sidecars = {**of_namespace, **(workload.sidecars if workload else {})}
    if workload and workload.exact and not (sidecars or pod.annotations):
        return [], []
    own = {each.name for each in spec.all_containers}
    caveat_ids = []
    if workload and (possible := workload.possible_sidecars.keys() - sidecars.keys() - own):
        sidecars |= workload.possible_sidecars
        if any(sidecars[name].container.resources != api.Resources() for name in possible):
            caveat_ids.append("sidecar-assumed")
    for injector in OPT_IN_INJECTORS:
        names = injector.containers
        is_seen = not sidecars.keys().isdisjoint(names)
        if injector.switch not in pod.annotations and not is_seen:
            continue
        was_on = workload is not None and any(injector.is_on(each.metadata) for each in workload.pods)
        if injector.switch in pod.annotations or was_on:
            sidecars = {name: each for name, each in sidecars.items() if name not in names}
        # A workload that asked before and got nothing shows that the injector is not installed.
        if injector.is_on(pod) and own.isdisjoint(names) and (is_seen or not was_on):
            found = _like_models(injector, pod, workload.pods if workload else ())
            found = found or _like_models(injector, pod, namespace.pods)
            sidecars |= found
            if not found:
                caveat_ids.append("sidecar-unknown")
    return [each for name, each in sidecars.items() if name not in own and name not in MESH_CONTAINERS], caveat_ids


def _like_models(injector: OptInInjector, pod: api.Metadata, existing: Iterable[Additions]) -> dict[str, Sidecar]:
    """The containers that an injector gives a new pod, as far as those existing pods show them."""
    models = [each for each in existing if injector.is_model(each.metadata, pod, is_template=each.is_exact)]
    seen = largest_sidecars(
        each for model in models for name, each in model.sidecars.items() if name in injector.containers
    )
    return {
        name: each._replace(container=replace(each.container, resources=injector.resources(each.container, pod)))
        for name, each in seen.items()
    }


def _with_sidecars(spec: api.PodSpec, sidecars: Sequence[Sidecar]) -> api.PodSpec:
    """A sidecar takes the place of the container that has its name."""
    if not sidecars:
        return spec
    by_name = {each.container.name: each.container for each in sidecars}
    containers = [by_name.pop(each.name, each) for each in spec.containers]
    init_containers = [by_name.pop(each.name, each) for each in spec.init_containers]
    added = [each for each in sidecars if each.container.name in by_name]
    before = [each.container for each in added if each.init and each.first]
    after = [each.container for each in added if each.init and not each.first]
    containers += [each.container for each in added if not each.init]
    return replace(spec, containers=tuple(containers), init_containers=(*before, *init_containers, *after))


def _with_settings(
    container: ContainerResources, settings: Mapping[Setting, int], *, always: bool
) -> ContainerResources:
    """Unless it holds `always`, a setting needs the template to state what it did. No limit stays below its request."""
    sides = {"requests": dict(container.requests), "limits": dict(container.limits)}
    changed = set()
    for (name, side, resource, stated), amount in settings.items():
        if name == container.name and (always or getattr(container, side).get(resource) == stated):
            sides[side][resource] = amount
            changed.add(resource)
    for resource in changed & sides["limits"].keys():
        sides["limits"][resource] = max(sides["limits"][resource], sides["requests"].get(resource, 0))
    return container._replace(requests=sides["requests"], limits=sides["limits"])
