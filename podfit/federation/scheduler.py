"""Karmada's control plane: it makes a binding for each propagated workload, and schedules it when something changes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Protocol

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.nodes import seconds_tolerated
from podfit.events.binding_status import ResourceBindingStatus
from podfit.events.history import History
from podfit.federation.binding import BindingRequest, ResourceBinding, binding_name
from podfit.federation.limits import PooledUsage, check_quotas
from podfit.federation.propagation import Division, SchedulingError, assign, chooses_among_regions
from podfit.scenarios.inventory import Identity, Manifest
from podfit.scenarios.kinds import karmada
from podfit.scenarios.notes import Notes
from podfit.scenarios.over_time.applying import AppliedWorkload, NewPod

_BINDING_KINDS = ("ResourceBinding", "ClusterResourceBinding")
_RESCHEDULING_KINDS = ("FederatedHPA", "CronFederatedHPA", "WorkloadRebalancer", "ClusterTaintPolicy")
_OVERRIDE_KINDS = ("OverridePolicy", "ClusterOverridePolicy")
_DIVIDED_KINDS = (("apps", "Deployment"), ("apps", "ReplicaSet"), ("apps", "StatefulSet"), ("batch", "Job"))
"""Those whose replicas Karmada can count and revise. Any other workload goes whole to each chosen cluster."""


class RunningMember(Protocol):
    """A member cluster whose nodes are known, so that its replicas run there as pods."""

    @property
    def progress(self) -> int:
        """Goes up with each change to the cluster."""

    def next_time(self) -> float:
        """When something can next change there by itself."""

    def run_until(self, end: float) -> None: ...

    def room_for(self, pattern: NewPod) -> int:
        """How many more such pods its nodes would take now."""

    def deliver(self, workload: Manifest, size: int | None) -> None:
        """Runs its share of a workload. With no size, that is the whole workload."""

    def withdraw(self, workload: Manifest) -> None: ...


class Federation:
    """`backoff` gives the seconds that a binding waits after so many failures."""

    def __init__(
        self, history: History, warnings: Notes, backoff: Callable[[int], float], running: Mapping[str, RunningMember]
    ) -> None:
        self._history = history
        self._clock = history.clock
        self._warnings = warnings
        self._backoff = backoff
        self._running = running
        self.members: dict[str, karmada.MemberCluster] = {}
        self.bindings: dict[str, ResourceBinding] = {}
        self._not_modelled: dict[str, None] = {}
        """The fields of policies that were passed over, each with its binding."""
        self._unread: dict[str, None] = {}
        """The objects that were passed over, and that could change a binding or its pods."""
        self._policies: dict[Identity, karmada.Policy] = {}
        self._quotas: dict[Identity, dict[str, int]] = {}
        self._pooled = PooledUsage()
        self._due: dict[ResourceBinding, float] = {}
        """When each is next to be scheduled."""
        self._failing: dict[ResourceBinding, None] = {}
        """Those that wait for more room or quota."""
        self._progress_seen = 0

    def apply(self, manifests: Iterable[Manifest]) -> bool:
        """Takes objects of Karmada's kinds. Returns whether a policy was among them."""
        has_policy = False
        for manifest in manifests:
            if manifest.kind == "Cluster":
                member = None if manifest.metadata.deletion_timestamp else karmada.read_member(manifest)
                self._set_member(manifest.name, member)
            elif manifest.kind in karmada.POLICIES:
                has_policy = True
                self._apply_policy(manifest)
            elif manifest.kind == "FederatedResourceQuota":
                self._quotas[manifest.identity] = karmada.read_quota(manifest)
                self._retry_failing()
            elif manifest.kind in _BINDING_KINDS:
                self._apply_binding(manifest)
            elif manifest.kind in _RESCHEDULING_KINDS or (manifest.kind in _OVERRIDE_KINDS and self._running):
                self._unread[f"{manifest.kind} {manifest.key}"] = None
            else:
                self._warnings.add(
                    "These kinds of Karmada's do not bear on a binding, and were not read: {}.", manifest.kind
                )
        return has_policy

    def delete(self, manifest: Manifest) -> None:
        """Takes any object. A binding outlives its policy, and not its workload."""
        self._policies.pop(manifest.identity, None)
        self._quotas.pop(manifest.identity, None)
        name = manifest.key if manifest.kind in _BINDING_KINDS else binding_name(manifest)
        if manifest.identity[:2] == ("cluster.karmada.io", "Cluster"):
            self._set_member(manifest.name, None)
        elif binding := self.bindings.pop(name, None):
            self._set_clusters(binding, {})
            self._due.pop(binding, None)
            self._failing.pop(binding, None)
            self._history.note_change("Deleted", binding.name)
        self._retry_failing()

    def propagate(self, workload: AppliedWorkload) -> bool:
        """Makes or updates the workload's binding. False if no policy selects it, so that it runs here."""
        manifest = workload.manifest
        binding = self._binding_for(manifest)
        if binding is None:
            return False
        if manifest.identity[:2] in _DIVIDED_KINDS and workload.parts:
            part = workload.parts[0]
            self._set_replicas(binding, workload.make_pod(part, part.first, f"{manifest.key}-0"), part.count)
        else:
            self._set_replicas(binding, None, 0)
        return True

    def propagate_pod(self, manifest: Manifest, pod: NewPod) -> bool:
        """As `propagate`, for a pod that has no owner. It is one replica."""
        binding = self._binding_for(manifest)
        if binding is not None:
            self._set_replicas(binding, pod, 1)
        return binding is not None

    @property
    def is_in_use(self) -> bool:
        return bool(self._policies or self.bindings)

    def caveats(self) -> Iterator[Caveat]:
        """Of all that was passed over and could change a binding, or what runs in the members."""
        subjects = list(self._not_modelled)
        members = list(self.members.values())
        for binding in self.bindings.values():
            placement = binding.spec.placement
            if policy := binding.policy and self._policies.get(binding.policy):
                subjects += [f"{name} of {binding.name}" for name in policy.spec.unmodelled]
            if self._may_fail_over(binding):
                subjects.append(f"failover of {binding.name}")
            needs_room = placement.strategy != "duplicated" or bool(self._running)
            if needs_room and chooses_among_regions(placement, members):
                subjects.append(f"the choice of regions of {binding.name}")
                yield caveat("karmada-regions", binding.name)
        if subjects:
            yield caveat("karmada-placement", *subjects)
        if self._unread and self.bindings:
            yield caveat("karmada-objects", *self._unread)

    def next_time(self) -> float:
        time = min(self._due.values()) if self._due else math.inf
        for member in self._running.values():
            time = min(time, member.next_time())
        return time

    def run(self) -> None:
        """Brings the members up to the present, and schedules the bindings that are due."""
        now = self._clock.now
        while self._due or self._running:
            for member in self._running.values():
                member.run_until(now)
            progress = sum(member.progress for member in self._running.values())
            if progress != self._progress_seen:
                self._progress_seen = progress
                self._retry_failing()
            due = [binding for binding, time in self._due.items() if time <= now]
            if not due:
                return
            for binding in due:
                del self._due[binding]
                self._schedule(binding)
                for cluster in binding.clusters:
                    if cluster in self._running:
                        self._running[cluster].run_until(now)

    def _may_fail_over(self, binding: ResourceBinding) -> bool:
        """Whether a target has a taint for which Karmada evicts the workload, if its Failover gate is on."""
        tolerations = binding.spec.placement.tolerations
        taints = (taint for name in binding.clusters if name in self.members for taint in self.members[name].taints)
        return any(
            taint.effect == "NoExecute" and seconds_tolerated(tolerations, taint) is not None for taint in taints
        )

    def _binding_for(self, manifest: Manifest) -> ResourceBinding | None:
        """The object's binding, which now refers to this version of it. None if no policy selects the object."""
        binding = self.bindings.get(binding_name(manifest)) or self._new_binding(manifest)
        if binding is not None:
            version = manifest.document().get("apiVersion", "")
            uid = manifest.metadata.uid or binding.resource.uid
            binding.resource = karmada.BoundResource(version, manifest.kind, manifest.namespace, manifest.name, uid)
            binding.workload = manifest
        return binding

    def _set_replicas(self, binding: ResourceBinding, pattern: NewPod | None, replicas: int) -> None:
        binding.pattern = pattern
        requests = pattern.pod.template.spec.requests if pattern else ()
        self._edit(binding, replace(binding.spec, replicas=replicas, requests=requests))
        if binding not in self._due:
            for cluster in binding.clusters:
                self._deliver(binding, cluster)

    def _new_binding(self, workload: Manifest) -> ResourceBinding | None:
        """By the policy with the strongest claim on the workload; of equal ones, the first by name."""
        policies = sorted(self._policies.values(), key=lambda policy: policy.manifest.name)
        claims = [(claim, policy) for policy in policies if (claim := policy.claim_on(workload))]
        if not claims:
            return None
        _, policy = max(claims, key=lambda each: each[0])
        binding = self._add_binding(binding_name(workload), karmada.BoundResource())
        binding.spec = BindingRequest(policy.spec.placement)
        binding.policy = policy.manifest.identity
        return binding

    def _add_binding(self, name: str, resource: karmada.BoundResource) -> ResourceBinding:
        self.bindings[name] = ResourceBinding(name, resource, ResourceBindingStatus(name, self._history))
        return self.bindings[name]

    def _set_member(self, name: str, member: karmada.MemberCluster | None) -> None:
        if member == self.members.get(name):
            return
        if member is None:
            del self.members[name]
            self._history.note_change("ClusterRemoved", name)
        else:
            self.members[name] = member
            self._history.note_change("ClusterApplied", name)
        for binding in self.bindings.values():
            lost_target = member is None and name in binding.clusters
            if lost_target or binding.spec.placement.strategy == "duplicated" or not binding.status.is_scheduled:
                self._due[binding] = self._clock.now
            elif name in binding.clusters:
                self._report_applied(binding)

    def _apply_policy(self, manifest: Manifest) -> None:
        policy = karmada.read_policy(manifest)
        self._policies[manifest.identity] = policy
        placement = policy.spec.placement
        for binding in self.bindings.values():
            if binding.policy == manifest.identity and binding.spec.placement != placement:
                self._edit(binding, replace(binding.spec, placement=placement))

    def _apply_binding(self, manifest: Manifest) -> None:
        """Fields that the object leaves out keep their values."""
        given = karmada.read_binding(manifest)
        binding = self.bindings.get(manifest.key)
        if binding is None:
            binding = self._add_binding(manifest.key, given.resource)
            binding.clusters = given.clusters
            binding.affinity_name = given.term
        old = binding.spec
        spec = BindingRequest(
            placement=old.placement if given.placement is None else given.placement,
            replicas=old.replicas if given.replicas is None else given.replicas,
            requests=old.requests if given.requests is None else given.requests,
            evicting=given.evicting,
            triggered_at=given.triggered_at,
        )
        self._edit(binding, spec)

    def _edit(self, binding: ResourceBinding, spec: BindingRequest) -> None:
        """Starts a new generation. A change of the requests alone needs no scheduling."""
        needs_scheduling = spec != replace(binding.spec, requests=spec.requests)
        self._pooled.count(binding, -1)
        binding.spec = spec
        self._pooled.count(binding, 1)
        for name in spec.placement.unmodelled:
            self._not_modelled[f"{name} of {binding.name}"] = None
        binding.generation += 1
        self._history.note_change("BindingApplied", binding.name)
        if needs_scheduling or not binding.status.is_scheduled:
            self._due[binding] = self._clock.now
        elif binding not in self._due:
            binding.status.observed_generation = binding.generation

    def _retry_failing(self) -> None:
        """For after a change, since a retry with nothing changed would only fail again. Each waits out its backoff."""
        for binding in self._failing:
            status = binding.status
            self._due.setdefault(binding, max(self._clock.now, status.failed_at + self._backoff(status.failures)))

    def _schedule(self, binding: ResourceBinding) -> None:
        before = binding.clusters
        self._failing.pop(binding, None)
        try:
            clusters, affinity_name = self._assign(binding)
            check_quotas(self._quotas, self.bindings.values(), binding, clusters)
        except SchedulingError as error:
            if error.reason == "NoClusterFit":
                self._set_clusters(binding, {})
            else:
                self._set_clusters(binding, before)
                self._failing[binding] = None
            binding.status.fail(error.reason, error.message, binding.clusters, moved=binding.clusters != before)
        else:
            binding.affinity_name = affinity_name
            self._set_clusters(binding, clusters)
            binding.status.succeed(binding.generation, binding.clusters, moved=binding.clusters != before)
        self._report_applied(binding)

    def _assign(self, binding: ResourceBinding) -> tuple[dict[str, int], str]:
        """The replicas for each target cluster, and the name of the affinity term that gave them."""
        placement = binding.spec.placement
        members = list(self.members.values())
        division = Division(
            resource=binding.resource,
            replicas=binding.spec.replicas,
            placement=placement,
            current=binding.clusters,
            evicting=binding.spec.evicting,
            room=cache(partial(self._room, binding)),
            fresh=binding.must_reschedule,
        )
        terms = placement.cluster_affinities
        if not terms:
            return assign(division, members, placement.cluster_affinity), ""
        names = [term.affinity_name for term in terms]
        resumes = binding.affinity_name in names and not division.fresh
        start = names.index(binding.affinity_name) if resumes else 0
        errors = []
        for term in terms[start:]:
            try:
                return assign(division, members, term), term.affinity_name
            except SchedulingError as error:
                errors.append(error)
        raise errors[0]

    def _room(self, binding: ResourceBinding, cluster: str) -> int:
        """How many more of the binding's replicas fit in a cluster."""
        if cluster in self._running and binding.pattern:
            return self._running[cluster].room_for(binding.pattern)
        free = self.members[cluster].free
        if free is None:
            sentence = "These clusters have neither nodes nor a status.resourceSummary, so they count as full: {}."
            self._warnings.add(sentence, cluster)
            return 0
        self._warnings.add("Room comes from pooled totals, which overstate it, for the clusters {}.", cluster)
        return self._pooled.room(binding, cluster, free)

    def _set_clusters(self, binding: ResourceBinding, clusters: dict[str, int]) -> None:
        before = binding.clusters
        binding.clusters = dict(sorted(clusters.items()))
        self._pooled.count(binding, -1)
        for name in sorted(before.keys() | clusters.keys()):
            binding.unreported[name] = binding.unreported.get(name, 0) + clusters.get(name, 0) - before.get(name, 0)
            self._deliver(binding, name)
        self._pooled.count(binding, 1)
        if any(count > clusters.get(name, 0) for name, count in before.items()):
            self._retry_failing()

    def _deliver(self, binding: ResourceBinding, cluster: str) -> None:
        member = self._running.get(cluster)
        if member is None or binding.workload is None:
            return
        if cluster in binding.clusters:
            member.deliver(binding.workload, binding.clusters[cluster] if binding.pattern else None)
        else:
            member.withdraw(binding.workload)

    def _report_applied(self, binding: ResourceBinding) -> None:
        all_ready = all(name in self.members and self.members[name].ready for name in binding.clusters)
        binding.status.set_fully_applied(bool(binding.clusters) and all_ready)
