"""Whether Pod Security admission refuses a new pod, as far as the input shows the pod and the API server's settings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from podfit.scenarios.admission.mutating.additions import Additions
from podfit.scenarios.admission.mutating.injectors import MESH_CONTAINERS
from podfit.scenarios.admission.observations import Observations, WorkloadObservation
from podfit.scenarios.admission.security.standards import LATEST, PROBE_HOST, SecurityStandard
from podfit.scenarios.inventory import Draft, Manifest
from podfit.scenarios.kinds import api

_ADD_OWN_CONTAINERS = ("postgresql.cnpg.io", "ray.io")
"""The groups of workloads whose pods have containers that no template states."""


class SecurityVerdict(NamedTuple):
    refusal: str = ""
    caveat_ids: tuple[str, ...] = ()

    def under_possible_default(self) -> SecurityVerdict:
        """The verdict if it is not known that the standard is enforced at all."""
        return SecurityVerdict(caveat_ids=("pod-security-default",)) if self.refusal or self.caveat_ids else self


def shows_security_contexts(draft: Draft, workload: Manifest | None) -> bool:
    """Whether a new pod really lacks the security contexts that its draft lacks.

    An operator sets its own. The snapshots of podfit 0.1 left all of them out, which shows, as the API server gives
    every pod and template at least an empty one.
    """
    if workload and (workload.made or workload.identity.group in _ADD_OWN_CONTAINERS):
        return False
    is_from_cluster = bool(workload.metadata.uid) if workload else draft.owner is not None
    return not is_from_cluster or _has_context(draft.spec)


def security_verdict(
    standard: SecurityStandard,
    draft: Draft,
    injected: api.PodSpec,
    observed: WorkloadObservation | None,
    observations: Observations,
    *,
    shows_contexts: bool,
    is_exempt: bool | None,
) -> SecurityVerdict:
    """`injected` is the draft's spec with its sidecars, and `observed` the existing pods of its workload.

    `is_exempt` is None if the API server may exempt the pod.
    """
    if is_exempt:
        return SecurityVerdict()
    spec = _without_unseen_sidecars(injected, draft.spec)
    faults = standard.forbidden(spec, dict(draft.annotations))
    missing = standard.missing(spec)
    existing = observed.pods if observed else []
    is_unknown = False
    if shows_contexts:
        faults += missing
    elif missing:
        is_unknown = not existing or any(standard.missing(each.spec) for each in existing)
    elif existing and not _has_context(spec):
        # The API server gives every pod a context, so these were saved without theirs, which may be privileged.
        is_unknown = not any(_has_context(each.spec) for each in existing)
    if faults:
        namespace = observations.namespaces.get(draft.namespace)
        witnesses = (observed.exact if observed else []) or (namespace.pods if namespace else [])
        mended = _mended_by_webhooks(standard, witnesses)
        faults = [each for each in faults if each not in mended]
    # What `latest` means depends on the API server's version, and this check is recent.
    if faults == [PROBE_HOST] and standard.minor_version == LATEST:
        return SecurityVerdict(caveat_ids=("pod-security-unknown",))
    if not faults:
        return SecurityVerdict(caveat_ids=("pod-security-unknown",) if is_unknown else ())
    if is_exempt is None:
        return SecurityVerdict(caveat_ids=("pod-security-exemption",))
    policy = f'PodSecurity "{standard.level}" of the namespace {draft.namespace}'
    return SecurityVerdict(f"it violates {policy}: {', '.join(faults)}")


def _has_context(spec: api.PodSpec) -> bool:
    return spec.security_context is not None or any(each.security_context for each in spec.containers)


def _without_unseen_sidecars(injected: api.PodSpec, own: api.PodSpec) -> api.PodSpec:
    """Without the injected containers whose security context no running pod shows."""
    names = {each.name for each in own.init_containers + own.containers} - MESH_CONTAINERS

    def seen(containers: Iterable[api.Container]) -> tuple[api.Container, ...]:
        return tuple(each for each in containers if each.name in names or each.security_context)

    containers = seen(injected.containers) or injected.containers
    return replace(injected, containers=containers, init_containers=seen(injected.init_containers))


def _mended_by_webhooks(standard: SecurityStandard, pods: Iterable[Additions]) -> set[str]:
    """The faults that a template has and its pod does not, as under OpenShift or a policy engine that mutates."""

    def faults(spec: api.PodSpec) -> set[str]:
        return {*standard.forbidden(spec, {}), *standard.missing(spec)}

    mended: set[str] = set()
    for pod in pods:
        if pod.origin and pod.is_exact and _has_context(pod.spec):
            mended |= faults(pod.origin.template.spec) - faults(pod.spec)
    return mended
