"""Tells the requests and node selector that a pod's manifest decides from those that admission imposes."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from podfit.encoding.imposed import Imposed, ImposedRequest
from podfit.encoding.spec import CPU, MEMORY, Labels
from podfit.scenarios.admission.limit_ranges import tightest_bounds
from podfit.scenarios.admission.mutating.injectors import MESH_CONTAINERS
from podfit.scenarios.admission.mutating.webhooks import Precedent
from podfit.scenarios.admission.pods import Admission, AdmittedPod
from podfit.scenarios.admission.requests import effective
from podfit.scenarios.formats.quantity import amounts
from podfit.scenarios.inventory import Draft

_NOTHING = Imposed()


def imposed_on(
    draft: Draft, admitted: AdmittedPod, selector: Labels, admission: Admission, precedent: Precedent
) -> Imposed:
    """`selector` is the pod's node selector in the end, with the labels of its queue's flavor."""
    labels = _imposed_labels(draft, selector, admission, precedent) if selector else ()
    requests = tuple(_imposed_requests(draft, admitted, admission, precedent))
    policy = admission.namespaces.get(draft.namespace)
    allowed = policy.allowed_tolerations if policy else ()
    return Imposed(labels, requests, allowed) if labels or requests or allowed else _NOTHING


def _imposed_labels(draft: Draft, selector: Labels, admission: Admission, precedent: Precedent) -> Labels:
    added = {key for key, _ in selector if key not in draft.spec.node_selector}
    if policy := admission.namespaces.get(draft.namespace):
        added.update(policy.node_selector or ())
    if runtime := admission.runtimes.get(draft.spec.runtime_class_name):
        added.update(runtime.scheduling.node_selector)
    if precedent.observed:
        added.update(precedent.observed.node_selector)
    return tuple(label for label in selector if label[0] in added)


def _injected_containers(draft: Draft, admitted: AdmittedPod, precedent: Precedent) -> Collection[str]:
    """An existing pod's spec has them already, so there they are known by its workload's template or by name."""
    stated = {each.name for each in draft.spec.all_containers}
    injected = set(MESH_CONTAINERS) if stated.difference(MESH_CONTAINERS) else set()
    if precedent.observed:
        injected.update(precedent.observed.sidecars)
    return {each.name for each in admitted.needs if each.name in injected or each.name not in stated}


def _imposed_requests(
    draft: Draft, admitted: AdmittedPod, admission: Admission, precedent: Precedent
) -> Iterator[ImposedRequest]:
    observed, autoscaler = precedent
    injected = _injected_containers(draft, admitted, precedent)
    ranges = admission.ranges.get(draft.namespace, [])
    runtime = admission.runtimes.get(draft.spec.runtime_class_name)
    overridden = observed.overridden_resources if observed else frozenset()
    if not (injected or ranges or runtime or autoscaler or overridden):
        return
    overhead = amounts(runtime.overhead.pod_fixed, "overhead.podFixed") if runtime else {}
    if autoscaler and not autoscaler.has_recommendation:
        overridden |= {CPU, MEMORY}
    running = [each for each in admitted.needs if each.sidecar or not each.init]
    for resource, _ in admitted.spec.requests:
        minimums = autoscaler.minimums(resource) if autoscaler else {}
        autoscaled = [each.name for each in running if each.name in minimums]
        if len(autoscaled) > 1 or (draft.spec.resources if autoscaled else resource in overridden):
            yield ImposedRequest(resource, least=None)
            continue
        lowered = autoscaled or [each.name for each in admitted.needs if each.name not in injected]
        staying = [each for each in admitted.needs if each.name not in lowered]
        extra = overhead.get(resource, 0)
        fixed = extra + sum(each.requests.get(resource, 0) for each in running if each.name not in lowered)
        of_container, _ = tightest_bounds(ranges, "Container", resource)
        of_pod, _ = tightest_bounds(ranges, "Pod", resource)
        least = max(
            fixed + sum(max(of_container, minimums.get(each.name, 0)) for each in running if each.name in lowered),
            extra + max(of_pod, effective(staying).get(resource, 0)),
        )
        if least or autoscaled:
            yield ImposedRequest(resource, least, fixed, autoscaled[0] if autoscaled else "")
