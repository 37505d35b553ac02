"""ResourceBindings: which member clusters a workload goes to, and what its conditions say."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING

from podfit.encoding.spec import PODS, Amounts
from podfit.events.pods import Condition, condition_after
from podfit.events.queue import Entry
from podfit.federation.propagation import Request, SchedulingError, assign
from podfit.scenarios.applying import NewPod, Recipe
from podfit.scenarios.formats.quantity import format_amount
from podfit.scenarios.inventory import Identity, Manifest
from podfit.scenarios.kinds import karmada
from podfit.scenarios.kinds.karmada import Member, Placement, Policy, Resource
from podfit.simulation.cluster import World

if TYPE_CHECKING:
    from podfit.simulation.simulator import Simulator

_APPLIED = {
    True: ("FullyAppliedSuccess", "All works have been successfully applied"),
    False: ("FullyAppliedFailed", "Failed to apply all works, see status.aggregatedStatus for details"),
}
_UNLIMITED = 2**31 - 1


@dataclass(eq=False)
class Binding:
    name: str
    resource: Resource
    placement: Placement = field(default_factory=Placement)
    replicas: int = 0
    requests: Amounts = ()
    workload: Manifest | None = None
    pattern: NewPod | None = None
    """One of the workload's pods."""
    policy: Identity | None = None
    evicting: frozenset[str] = frozenset()
    triggered_at: float | None = None
    clusters: dict[str, int] = field(default_factory=dict)
    charged: dict[str, int] = field(default_factory=dict)
    """What it has taken from each cluster's pooled totals: those replicas that their statuses do not count."""
    term: str = ""
    generation: int = 0
    observed_generation: int = 0
    scheduled_at: float | None = None
    conditions: dict[str, Condition] = field(default_factory=dict)
    failures: int = 0
    failed_at: float = 0.0

    @property
    def reason(self) -> str:
        return self.conditions["Scheduled"].reason if self.conditions else ""


class Federation:
    """`simulators` are the members whose nodes are known. Their replicas run there, as pods."""

    def __init__(self, world: World, simulators: Mapping[str, Simulator]) -> None:
        self._world, self.simulators = world, simulators
        self.members: dict[str, Member] = {}
        self.bindings: dict[str, Binding] = {}
        self.unmodelled: dict[str, None] = {}
        self._policies: dict[Identity, Policy] = {}
        self._quotas: dict[Identity, dict[str, int]] = {}
        self._taken: dict[str, Counter[str]] = {}
        self._due: dict[Binding, float] = {}
        self._failing: dict[Binding, None] = {}
        """Those that wait for more room or quota."""
        self._seen = 0

    def declare(self, manifests: Iterable[Manifest]) -> bool:
        """Whether a policy was among them."""
        policies = False
        for manifest in manifests:
            if manifest.kind == "Cluster":
                self._set_member(manifest.name, karmada.read_member(manifest))
            elif manifest.kind in karmada.POLICIES:
                policy = self._policies[manifest.identity] = karmada.read_policy(manifest)
                policies = True
                for binding in self.bindings.values():
                    if binding.policy == manifest.identity:
                        self._edit(binding, placement=policy.spec.placement)
            elif manifest.kind == "FederatedResourceQuota":
                self._quotas[manifest.identity] = karmada.read_quota(manifest)
                self._retry_failing()
            elif manifest.kind in ("ResourceBinding", "ClusterResourceBinding"):
                self._state_binding(manifest)
            else:
                self._world.warnings.add("These kinds of Karmada's were not read: {}.", manifest.kind)
        return policies

    def retract(self, manifest: Manifest) -> None:
        """A binding outlives its policy, and not its workload."""
        self._policies.pop(manifest.identity, None)
        self._quotas.pop(manifest.identity, None)
        if manifest.identity[:2] == ("cluster.karmada.io", "Cluster"):
            self._set_member(manifest.name, None)
        elif binding := self.bindings.pop(
            manifest.key if manifest.kind.endswith("ResourceBinding") else _name(manifest), None
        ):
            self._set_clusters(binding, {})
            self._due.pop(binding, None)
            self._failing.pop(binding, None)
            self._world.note("Deleted", binding.name)
        self._retry_failing()

    def claims(self, recipe: Recipe) -> bool:
        """Makes or updates the workload's binding. False if no policy selects it, so that it runs here."""
        manifest = recipe.manifest
        if (binding := self.bindings.get(_name(manifest))) is None:
            found = [(claim, each) for each in self._policies.values() if (claim := each.claim_on(manifest))]
            if not found:
                return False
            policy = max(sorted(found, key=lambda each: each[1].manifest.name), key=lambda each: each[0])[1]
            binding = self.bindings[_name(manifest)] = Binding(_name(manifest), Resource(), policy.spec.placement)
            binding.policy = policy.manifest.identity
        version = manifest.document().get("apiVersion", "")
        binding.resource = Resource(
            version, manifest.kind, manifest.namespace, manifest.name, manifest.metadata.uid or binding.resource.uid
        )
        parts = recipe.controller.expansion.parts
        # Karmada divides a workload only if it has one template. Any other goes whole to each cluster.
        part = parts[0] if len(parts) == 1 and manifest.kind != "DaemonSet" else None
        binding.workload, binding.pattern = (
            manifest,
            recipe.make(part, part.first, f"{manifest.key}-0") if part else None,
        )
        requests = binding.pattern.pod.template.spec.requests if binding.pattern else ()
        self._edit(binding, replicas=part.count if part else 0, requests=requests, touched=True)
        for name in binding.clusters.keys() & self.simulators.keys() if binding not in self._due else ():
            self._deliver(binding, name)
        return True

    def next_time(self) -> float:
        return min((*self._due.values(), *(each.next_time() for each in self.simulators.values())), default=math.inf)

    def run(self) -> None:
        now = self._world.now
        while True:
            for simulator in self.simulators.values():
                simulator.advance(until=now)
            if (seen := sum(each.world.progress for each in self.simulators.values())) != self._seen:
                self._seen = seen
                self._retry_failing()
            if not (due := [binding for binding, time in self._due.items() if time <= now]):
                return
            for binding in due:
                del self._due[binding]
                self._schedule(binding)
                for name in binding.clusters.keys() & self.simulators.keys():
                    self.simulators[name].advance(until=now)

    def _set_member(self, name: str, member: Member | None) -> None:
        if member == self.members.get(name):
            return
        if member is None:
            del self.members[name]
        else:
            self.members[name] = member
        self._world.note("ClusterRemoved" if member is None else "ClusterApplied", name)
        for binding in self.bindings.values():
            follows = binding.placement.strategy == "duplicated" or (member is None and name in binding.clusters)
            if follows or binding.reason != "Success":
                self._due[binding] = self._world.now
            elif name in binding.clusters:
                self._report_applied(binding)

    def _state_binding(self, manifest: Manifest) -> None:
        given = karmada.read_binding(manifest)
        if (binding := self.bindings.get(manifest.key)) is None:
            binding = self.bindings[manifest.key] = Binding(manifest.key, given.resource, clusters=given.clusters)
            binding.term, binding.charged = given.term, {}
        stated = {"replicas": given.replicas, "requests": given.requests, "placement": given.placement}
        changes = {name: value for name, value in stated.items() if value is not None}
        self._edit(binding, touched=True, evicting=given.evicting, triggered_at=given.triggered_at, **changes)

    def _edit(self, binding: Binding, touched: bool = False, **values: object) -> None:
        changed = {name for name, value in values.items() if getattr(binding, name) != value}
        for name in changed - {"requests"}:
            setattr(binding, name, values[name])
        if "requests" in changed:
            self._charge(binding, -1)
            binding.requests = values["requests"]  # type: ignore[assignment]
            self._charge(binding, 1)
        for name in binding.placement.unmodelled:
            self.unmodelled[f"Karmada's {name} is not modelled, for {binding.name}."] = None
        if not (changed or touched):
            return
        binding.generation += 1
        self._world.note("BindingApplied", binding.name)
        if changed - {"requests"} or binding.reason != "Success":
            self._due[binding] = self._world.now
        elif binding not in self._due:
            binding.observed_generation = binding.generation

    def _retry_failing(self) -> None:
        """A retry waits out its backoff. With nothing changed it would only fail again, so none is made."""
        for binding in self._failing:
            delay = self._world.queue.delay(Entry(binding.name, rejections=binding.failures))
            self._due.setdefault(binding, max(self._world.now, binding.failed_at + delay))

    def _schedule(self, binding: Binding) -> None:
        now, before = self._world.now, binding.clusters
        self._failing.pop(binding, None)
        try:
            clusters, term = self._assign(binding)
            self._check_quotas(binding, clusters)
        except SchedulingError as error:
            status, reason, message = False, error.reason, error.message
            binding.failures, binding.failed_at = binding.failures + 1, now
            clusters = {} if reason == "NoClusterFit" else before
        else:
            status, reason, message = True, "Success", "Binding has been scheduled successfully."
            binding.term, binding.failures = term, 0
            binding.observed_generation, binding.scheduled_at = binding.generation, now
        self._set_clusters(binding, dict(sorted(clusters.items())))
        if reason not in ("Success", "NoClusterFit"):
            self._failing[binding] = None
        if self._set_condition(binding, "Scheduled", status, reason, message) or clusters != before:
            self._world.history.bindings.append((now, binding.name, str(status), reason, binding.clusters, message))
            self._world.history.note(
                now, "BindingScheduled" if status else "FailedScheduling", binding.name, "", message
            )
        self._report_applied(binding)

    def _assign(self, binding: Binding) -> tuple[dict[str, int], str]:
        placement, members = binding.placement, list(self.members.values())
        fresh = None not in (binding.triggered_at, binding.scheduled_at) and binding.triggered_at > binding.scheduled_at  # type: ignore[operator]
        room = cache(partial(self._room, binding))
        request = Request(
            binding.resource, binding.replicas, placement, binding.clusters, binding.evicting, room, fresh
        )
        if not (terms := placement.cluster_affinities):
            return assign(request, members, placement.cluster_affinity), ""
        start = next((at for at, term in enumerate(terms) if term.affinity_name == binding.term and not fresh), 0)
        errors = []
        for term in terms[start:]:
            try:
                return assign(request, members, term), term.affinity_name
            except SchedulingError as error:
                errors.append(error)
        raise errors[0]

    def _room(self, binding: Binding, name: str) -> int:
        if name in self.simulators and binding.pattern:
            return self.simulators[name].room_for(binding.pattern)
        if (free := self.members[name].free) is None:
            sentence = "These clusters have neither nodes nor a status.resourceSummary, so they count as full: {}."
            self._world.warnings.add(sentence, name)
            return 0
        self._world.warnings.add("Room comes from pooled totals, which overstate it, for the clusters {}.", name)
        taken = self._taken.get(name, Counter())
        asked = dict(binding.requests) | ({PODS: 1} if PODS in free else {})
        return max(
            0, min(((free.get(each, 0) - taken[each]) // amount for each, amount in asked.items()), default=_UNLIMITED)
        )

    def _check_quotas(self, binding: Binding, clusters: dict[str, int]) -> None:
        namespace, more = binding.name.partition("/")[0], sum(clusters.values()) - sum(binding.clusters.values())
        for identity, limits in self._quotas.items() if more > 0 else ():
            peers = [each for each in self.bindings.values() if each.name.startswith(f"{namespace}/")]
            for name, amount in (*binding.requests, (PODS, 1)) if identity.namespace == namespace else ():
                used = sum(
                    dict([*each.requests, (PODS, 1)]).get(name, 0) * sum(each.clusters.values()) for each in peers
                )
                if (total := used + more * amount) > limits.get(name, total):
                    raise SchedulingError(
                        "QuotaExceeded",
                        f"FederatedResourceQuota({namespace}/{identity.name}) exceeded for resource {name}: "
                        f"requested sum {format_amount(name, total)}, limit {format_amount(name, limits[name])}.",
                    )

    def _set_clusters(self, binding: Binding, clusters: dict[str, int]) -> None:
        before, binding.clusters = binding.clusters, clusters
        self._charge(binding, -1)
        for name in sorted(before.keys() | clusters.keys()):
            binding.charged[name] = binding.charged.get(name, 0) + clusters.get(name, 0) - before.get(name, 0)
            if name in self.simulators:
                self._deliver(binding, name)
        self._charge(binding, 1)
        if any(count > clusters.get(name, 0) for name, count in before.items()):
            self._retry_failing()

    def _charge(self, binding: Binding, sign: int) -> None:
        for name, count in binding.charged.items():
            used = {each: sign * count * amount for each, amount in (*binding.requests, (PODS, 1))}
            self._taken.setdefault(name, Counter()).update(used)

    def _deliver(self, binding: Binding, name: str) -> None:
        if binding.workload:
            size = binding.clusters.get(name) if binding.pattern else None
            self.simulators[name].receive(binding.workload, size, wanted=name in binding.clusters)

    def _report_applied(self, binding: Binding) -> None:
        applied = bool(binding.clusters) and all(
            name in self.members and self.members[name].ready for name in binding.clusters
        )
        self._set_condition(binding, "FullyApplied", applied, *_APPLIED[applied])

    def _set_condition(self, binding: Binding, kind: str, status: bool, reason: str, message: str) -> bool:
        old, now = binding.conditions.get(kind), self._world.now
        binding.conditions[kind] = new = condition_after(old, now, status, reason, message)
        if new != old:
            self._world.history.condition(now, "ResourceBinding", binding.name, kind, new)
        return new != old


def _name(workload: Manifest) -> str:
    return f"{workload.key}-{workload.kind.lower()}"
