"""The choice of a flavor for each pod set and resource group of a workload."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from podfit.encoding.labels import matches
from podfit.encoding.nodes import tolerates
from podfit.encoding.queues import ClusterQueue, Flavor, FlavorResource, Queues, ResourceGroup
from podfit.encoding.spec import PODS, PodSpec
from podfit.solver.queues.quota_tree import QuotaHolder, QuotaTree
from podfit.solver.queues.workloads import FlavorAssignment, PodSet, QueuedWorkload

VictimsFor: TypeAlias = Callable[[FlavorResource, int], list[QueuedWorkload]]
"""Whom the workload would evict to get an amount of one resource."""


class Fit(IntEnum):
    """How a quota can be had, from worst to best."""

    NEVER = 0
    NO_VICTIMS = 1
    """Only by preemption, and nothing may be preempted."""
    BY_PREEMPTING = 2
    BY_RECLAIMING = 3
    """All the victims are in other queues."""
    NOW = 4


class Prospect(NamedTuple):
    """How an amount of one resource could be had in one flavor."""

    fit: Fit
    borrowing: int
    """The height of the cohort that would lend the quota; 0 if none has to."""


class Shortage(NamedTuple):
    """A quota that is too small for a workload now."""

    key: FlavorResource
    needed: int
    available: int
    most: int


@dataclass
class Proposal:
    """The flavors that one attempt has found for a workload."""

    assignment: FlavorAssignment | None = None
    """None if some pod set has none."""
    scarce: set[FlavorResource] = field(default_factory=set)
    """The quotas that only preemption could free."""
    borrowing: int = 0
    next_flavors: dict[tuple[int, int], int] = field(default_factory=dict)
    shortages: list[Shortage] = field(default_factory=list)
    objections: list[str] = field(default_factory=list)
    """What no quota would cure, each as a clause."""
    lacks_room: bool = False
    victims: list[QueuedWorkload] = field(default_factory=list)

    @property
    def can_start(self) -> bool:
        """Whether the workload has its quota now, or once its victims are gone."""
        return self.assignment is not None and bool(self.victims or not self.scarce)


def charged_requests(pod_set: PodSet, queue: ClusterQueue) -> dict[str, int]:
    """What a pod set counts for in a queue: its requests and, if the queue has a quota of pods, their number."""
    requests = dict(pod_set.requests)
    if any(PODS in group.resources for group in queue.groups):
        requests[PODS] = pod_set.pods
    return requests


def objection_to(flavor: Flavor, pod_set: PodSet, *, has_only_topologies: bool) -> str:
    """Why a pod set cannot have a flavor, whatever the quota; empty if it can."""
    if pod_set.topology is None and flavor.topology and not has_only_topologies:
        return f"flavor {flavor.name} is only for pods that ask for a topology"
    if pod_set.topology is not None and not flavor.topology:
        return f"flavor {flavor.name} has no Topology"
    if pod_set.topology and flavor.levels and pod_set.topology not in flavor.levels:
        return f"the Topology of flavor {flavor.name} has no level {pod_set.topology}"
    for spec in pod_set.specs:
        for taint in flavor.taints:
            if taint.is_hard and not tolerates(spec.tolerations + flavor.tolerations, taint):
                return f"flavor {flavor.name} has the untolerated taint {taint.key}"
        if not _selects(spec, dict(flavor.node_labels)):
            return f"flavor {flavor.name} does not match the node selector or affinity"
    return ""


def _selects(spec: PodSpec, labels: Mapping[str, str]) -> bool:
    """Whether a pod's node selector and affinity allow a flavor's labels. Keys that it lacks are not compared."""
    if any(labels.get(key, value) != value for key, value in spec.node_selector):
        return False
    terms = [tuple(each for each in term.expressions if each.key in labels) for term in spec.required_nodes or ()]
    return not terms or any(matches(term, labels) for term in terms)


class FlavorChooser:
    """Chooses among the flavors of one ClusterQueue."""

    def __init__(self, queues: Queues, tree: QuotaTree, name: str) -> None:
        self._queues = queues
        self._tree = tree
        self._queue = queues.cluster_queues[name]
        self._member: QuotaHolder = tree.queues[name]
        names = [name for group in self._queue.groups for name in group.flavors]
        self._flavors = {name: queues.flavors.get(name, Flavor(name)) for name in names}
        self._has_only_topologies = all(each.topology for each in self._flavors.values())
        self._covered = {resource for group in self._queue.groups for resource in group.resources}
        self._objections: dict[tuple[object, ...], str] = {}
        preemption = self._queue.preemption
        shares_fairly = bool(queues.fair_strategies) and preemption.reclaim != "Never"
        self._preempts_while_borrowing = preemption.while_borrowing or shares_fairly

    def objection(self, flavor: str, pod_set: PodSet) -> str:
        key = (flavor, pod_set.specs, pod_set.topology)
        if key not in self._objections:
            self._objections[key] = objection_to(
                self._flavors[flavor], pod_set, has_only_topologies=self._has_only_topologies
            )
        return self._objections[key]

    def uncovered(self, pod_set: PodSet) -> list[str]:
        """The resources that keep a pod set out, as the queue has no quota of them."""
        if self._queues.ignores_uncovered:
            return []
        return [resource for resource, _ in pod_set.requests if resource not in self._covered]

    def propose(
        self,
        pod_sets: Sequence[PodSet],
        victims_for: VictimsFor,
        start: Mapping[tuple[int, int], int],
        only: FlavorAssignment | None = None,
    ) -> Proposal:
        """Chooses a flavor for each pod set and resource group, and notes which quotas only preemption could free.

        `start` is as `QueuedWorkload.next_flavors`. With `only`, no flavor but those of that assignment is tried.
        """
        proposal = Proposal()
        usage: Counter[FlavorResource] = Counter()
        chosen = []
        for number, pod_set in enumerate(pod_sets):
            if uncovered := self.uncovered(pod_set):
                proposal.objections.append(f"it has no quota of {', '.join(uncovered)}")
                return proposal
            requests = charged_requests(pod_set, self._queue)
            flavors = []
            next_flavors = {}
            for index, group in enumerate(self._queue.groups):
                asked = {resource: requests[resource] for resource in group.resources if resource in requests}
                if not asked:
                    continue
                names = group.flavors[start.get((number, index), 0) :]
                names = tuple(name for name in names if only is None or name in only.flavors[number])
                flavor, prospects, last_tried = self._choose(names, pod_set, asked, usage, victims_for, proposal)
                if not flavor:
                    return proposal
                if following := _after(last_tried, group):
                    next_flavors[number, index] = following
                flavors.append(flavor)
                usage.update({(flavor, resource): amount for resource, amount in asked.items()})
                proposal.scarce.update((flavor, name) for name, each in prospects.items() if each.fit < Fit.NOW)
                proposal.borrowing = max(proposal.borrowing, *(each.borrowing for each in prospects.values()))
            proposal.next_flavors |= next_flavors
            chosen.append(tuple(flavors))
        proposal.assignment = FlavorAssignment(tuple(chosen), tuple(each.pods for each in pod_sets), usage)
        return proposal

    def _choose(
        self,
        names: Sequence[str],
        pod_set: PodSet,
        asked: Mapping[str, int],
        earlier: Counter[FlavorResource],
        victims_for: VictimsFor,
        proposal: Proposal,
    ) -> tuple[str, dict[str, Prospect], str]:
        """The best flavor, if any; the prospect of each resource in it; and the flavor at which the search stopped.

        `earlier` is what the workload's earlier pod sets use.
        """
        best: tuple[str, dict[str, Prospect]] = "", {}
        best_prospect = Prospect(Fit.NEVER, 0)
        shortages: list[Shortage] = []
        objections = []
        last_tried = ""
        for name in names:
            if objection := self.objection(name, pod_set):
                objections.append(objection)
                continue
            prospects = {
                resource: self.prospect((name, resource), earlier[name, resource] + amount, victims_for, shortages)
                for resource, amount in asked.items()
            }
            worst = min(prospects.values(), key=self.merit)
            if self.ends_search(worst):
                best = name, prospects
                best_prospect = worst
                last_tried = name
                break
            if worst.fit > Fit.NEVER and self.merit(worst) > self.merit(best_prospect):
                best = name, prospects
                best_prospect = worst
        if best_prospect.fit < Fit.NOW:
            proposal.shortages += shortages
            proposal.objections += objections
        return *best, last_tried

    def prospect(
        self, key: FlavorResource, amount: int, victims_for: VictimsFor, shortages: list[Shortage]
    ) -> Prospect:
        """Adds to `shortages` if the amount is not to be had now."""
        member = self._member
        available = max(member.available(key), 0)
        lender = member.lender(key, amount)
        if amount <= available:
            return Prospect(Fit.NOW, lender.height)
        most = member.most(key)
        shortages.append(Shortage(key, amount, available, most))
        has_claim = amount <= member.total[key] or lender.parent is not None
        if amount > most or not (has_claim or self._preempts_while_borrowing):
            return Prospect(Fit.NEVER, 0)
        victims = victims_for(key, amount)
        if not victims:
            return Prospect(Fit.NO_VICTIMS, lender.height)
        evicts_own = any(each.cluster_queue == member.name for each in victims)
        with self._tree.without(victims):
            return Prospect(Fit.BY_PREEMPTING if evicts_own else Fit.BY_RECLAIMING, member.lender(key, amount).height)

    def merit(self, prospect: Prospect) -> tuple[int, int, int]:
        """A key by which the flavor that the queue prefers is the highest."""
        is_possible = min(prospect.fit, Fit.BY_PREEMPTING)
        if self._queue.fungibility.prefers_preemption:
            return is_possible, -prospect.borrowing, prospect.fit
        return is_possible, prospect.fit, -prospect.borrowing

    def ends_search(self, prospect: Prospect) -> bool:
        """Whether the queue takes a flavor with this as its worst prospect, and tries no more."""
        fungibility = self._queue.fungibility
        if prospect.fit < (Fit.BY_PREEMPTING if fungibility.stops_at_preemption else Fit.NOW):
            return False
        return fungibility.stops_at_borrowing or not prospect.borrowing


def _after(flavor: str, group: ResourceGroup) -> int:
    """Where the search goes on after a flavor. It is 0 after the last, and after a search that tried them all."""
    return (group.flavors.index(flavor) + 1) % len(group.flavors) if flavor else 0
