"""Which pods a loss of nodes displaces, and the cluster that their replacements meet. Many losses share an encoding."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Floats, Ints, split_by
from podfit.encoding.bindings import Bindings
from podfit.encoding.budgets import EvictionApi
from podfit.encoding.constraints import Capacity
from podfit.encoding.model import Pod, Snapshot, Template, distinct_templates
from podfit.encoding.node_loss import Fate, NodeLoss, fate, may_return
from podfit.encoding.owners import Owner, owner_of
from podfit.encoding.provisioning import with_pods_bound
from podfit.encoding.state import State
from podfit.solver.losses.casualties import Casualty, Cause, NotReplaced
from podfit.solver.losses.domains import fullest_first
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem
from podfit.solver.sequential.residents import Resident


class LossTerms(NamedTuple):
    """How nodes are lost, and whose loss the user accepts."""

    way: NodeLoss = NodeLoss.OUTAGE
    accepted: Collection[Owner] = ()


class Recovery(NamedTuple):
    """Unready pods that a drain evicts at once, and whose replacements are ready like any others."""

    pods: list[int]
    allowed: int
    """The disruptions that their budget allows once they are all back."""


@dataclass(frozen=True)
class Displacement:
    """What the loss of some nodes does before the scheduler has a say. Pods are indices into the snapshot's."""

    nodes: Ints
    pods: Ints
    """All that need another node, in queue order."""
    required: Ints
    """Those of them whose loss is not accepted."""
    casualties: list[Casualty]
    """Those that make the loss fail however much room there is."""
    budget_of: dict[int, int]
    """In a drain, for each pod whose eviction uses up a disruption, the index of its budget."""
    recoveries: dict[int, Recovery]
    """In a drain, the budgets that allow nothing now and will once their unready pods are replaced, by index."""

    @property
    def must_recover(self) -> list[int]:
        """The unready pods whose replacements must become ready before a budget lets the drain go on."""
        needed = set(self.budget_of.values())
        return [pod for budget, each in self.recoveries.items() if budget in needed for pod in each.pods]


def with_foreseen_pods(snapshot: Snapshot, way: NodeLoss, *, also_pending: bool = False) -> Snapshot:
    """With the pods that such a loss brings about: replacements that differ, and pods that stay terminating.

    The replacement of a pod with claims differs in that it holds no devices yet.
    """
    templates = distinct_templates(pod for pod in snapshot.pods if pod.node or also_pending)
    foreseen = [Pod("", new, "any") for new in map(_new_in_place_of, templates) if new]
    seen_on_dead_nodes = way is NodeLoss.OUTAGE and any(
        each.spec.affinity or each.spec.anti_affinity or (may_return(each, way) and not each.daemon)
        for each in templates
    )
    if seen_on_dead_nodes:
        foreseen += [Pod("", each, "any", terminating=True) for each in templates]
    return dataclasses.replace(snapshot, foreseen=tuple(foreseen)) if foreseen else snapshot


def _new_in_place_of(template: Template) -> Template | None:
    return template.replacement or (template if template.spec.device_claims else None)


def seconds_to_encode(snapshot: Snapshot) -> float:
    """Roughly how long it takes to make a `RunningCluster`."""
    return 2e-3 + 1e-5 * len(snapshot.pods)


def is_untested(prepared: Prepared, waiting: int) -> bool:
    """Whether doing without some nodes shows nothing, given that `waiting` pending pods have no node even with them.

    Pods that wait in a running cluster are its everyday state. If none runs yet, they are what was to be tested.
    """
    pods = prepared.snapshot.pods
    bound = (pods[pod] for pod in prepared.bound_pods.tolist())
    return bool(waiting) and all(fate(pod.template, pod.terminating) is Fate.GOES_WITH_NODE for pod in bound)


class RunningCluster:
    """A cluster that may lose nodes. Its snapshot is from `with_foreseen_pods`, and arrays are (pods of the snapshot,).

    Room is sought even for a pod that nothing creates again. An ownerless one comes after all others, so that it never
    takes the place of a pod that does come back.
    """

    def __init__(self, prepared: Prepared, terms: LossTerms) -> None:
        self.prepared = prepared
        self.terms = terms
        self.snapshot = prepared.snapshot
        self.encoding = prepared.encoding
        self.state = prepared.problem.start
        """It is never changed."""

        running = np.concatenate([prepared.bound_pods, prepared.daemon_pods])
        bindings = Bindings.join([prepared.bound, prepared.daemons])
        pods = len(self.snapshot.pods)
        self.bindings = Bindings(prepared.signature_of, np.full(pods, -1), np.zeros(pods, np.int64))
        """Where each pod runs; its node is -1 if it has none."""
        self.bindings.node[running] = bindings.node
        self.bindings.devices[running] = bindings.devices
        self._on_node = split_by(self.bindings.node, len(self.encoding.nodes))
        self._residents: dict[int, list[Resident]] = {}
        self._held_below: dict[int, Floats] = {}

        first_pods, position = self.encoding.signatures.by_template()
        samples = [self.snapshot.pods[pod] for pod in first_pods.tolist()]
        fates = [fate(each.template, each.terminating, terms.way, self.snapshot.claims).value for each in samples]
        self._fates: Ints = np.array(fates, np.int64)[position]
        self._is_terminating: Bools = np.array([each.terminating for each in samples], bool)[position]
        has_retries = np.array([bool(each.template.retries) for each in samples], bool)[position]
        self._not_replaced = NotReplaced(self.snapshot, terms.way, has_retries)
        replacement = self._foreseen([each.template.replacement for each in samples], terminating=False)[position]
        if (claims := self.encoding.claims) and claims.is_tracked:
            holds = np.array([claims.held_by(each) is not None for each in range(len(claims.kind_of))], bool)
            new = self._foreseen([_new_in_place_of(each.template) for each in samples], terminating=False)[position]
            replacement = np.where(holds[prepared.signature_of], new, replacement)
        self.replacement: Ints = np.where(replacement < 0, prepared.signature_of, replacement)
        """The signature of the pod that would take each one's place."""
        self.once_terminating = self._foreseen([each.template for each in samples], terminating=True)[position]
        """The signature of each pod while it is terminating; -1 if no rule would see it then."""

        self.accepted: Bools = np.zeros(pods, bool)
        if terms.accepted:
            self.accepted[:] = [owner_of(pod) in terms.accepted for pod in self.snapshot.pods]
        self.expendable: Bools = self.accepted | (self.encoding.priority[prepared.signature_of] < 0)
        """The pods that may end with no node. A negative priority marks a placeholder, which is there to give way."""
        priorities, tier = np.unique(-self.encoding.priority, return_inverse=True)
        ownerless = np.array([template.workload is None for template in self.encoding.templates], bool)
        self.tier: Ints = tier + len(priorities) * ownerless
        """(signatures,): the order in which room is sought."""

    @staticmethod
    def of(snapshot: Snapshot, terms: LossTerms) -> RunningCluster:
        return RunningCluster(Prepared(with_foreseen_pods(snapshot, terms.way)), terms)

    @staticmethod
    def after_binding(prepared: Prepared, pods: Ints, bindings: Bindings, terms: LossTerms) -> RunningCluster:
        """Once the pending pods at those indices run where `bindings` has them."""
        snapshot = with_pods_bound(prepared.snapshot, pods, bindings) if len(pods) else prepared.snapshot
        snapshot = with_foreseen_pods(snapshot, terms.way)
        return RunningCluster(prepared if snapshot is prepared.snapshot else Prepared(snapshot), terms)

    @staticmethod
    def after_plan(prepared: Prepared, plan: Bindings, terms: LossTerms) -> RunningCluster:
        """Once a plan for the pending pods is carried out."""
        pods = np.concatenate([prepared.daemon_pods, prepared.pods_of(plan)])
        return RunningCluster.after_binding(prepared, pods, Bindings.join([prepared.daemons, plan]), terms)

    def domains(self, label: str) -> dict[str, Ints]:
        """The nodes with each value of a label, the fullest first."""
        return fullest_first(self.state, label)

    def pods_on(self, nodes: Ints) -> Ints:
        if len(nodes) == 1:
            return self._on_node[int(nodes[0])]
        return np.sort(np.concatenate([NO_INTS, *(self._on_node[node] for node in nodes.tolist())]))

    def with_fate(self, pods: Ints, *fates: Fate) -> Ints:
        """Those of the pods that meet one of the fates if their node is lost."""
        is_wanted = np.zeros(len(Fate) + 1, bool)
        is_wanted[[each.value for each in fates]] = True
        chosen: Ints = pods[is_wanted[self._fates[pods]]]
        return chosen

    def never_return(self, pods: Ints) -> Ints:
        """Those of the running pods in whose place no pod is created if their node is lost."""
        return self.with_fate(pods, Fate.LOST, Fate.NEVER_ENDS, Fate.NEVER_EVICTED)

    @cached_property
    def drawn_to_dead_nodes(self) -> set[int]:
        """In an outage, the signatures that tolerate the taints of a dead node."""
        if self.terms.way is not NodeLoss.OUTAGE:
            return set()
        return {number for number, each in enumerate(self.encoding.templates) if may_return(each, NodeLoss.OUTAGE)}

    @cached_property
    def evictions(self) -> EvictionApi:
        return EvictionApi.of(self.encoding)

    @cached_property
    def free_at_most(self) -> Floats:
        """(nodes, resources): what is free once the expendable pods, and those that are terminating, have gone."""
        leaving = self.bindings[(self.bindings.node >= 0) & (self.expendable | self._is_terminating)]
        free = self.state.free.astype(float)
        np.add.at(free, leaving.node, self.encoding.resources.demand[leaving.signature])
        at_most: Floats = np.maximum(free, 0)
        return at_most

    @cached_property
    def lowest_expendable_priority(self) -> float:
        """Among the running pods; infinite if none is expendable."""
        signatures = self.bindings.signature[self.expendable & (self.bindings.node >= 0)]
        return float(self.encoding.priority[signatures].astype(float).min(initial=np.inf))

    def residents(self, node: int) -> list[Resident]:
        """The running pods of a node that may be preempted."""
        if node not in self._residents:
            pods = self._on_node[node]
            rows = zip(
                pods.tolist(), self.bindings.signature[pods].tolist(), self.bindings.devices[pods].tolist(), strict=True
            )
            self._residents[node] = [
                self.resident(pod, signature, node, devices, started=0)
                for pod, signature, devices in rows
                if self.may_be_preempted(pod)
            ]
        return self._residents[node]

    def may_be_preempted(self, pod: int) -> bool:
        return not self.snapshot.pods[pod].terminating and not self.snapshot.pods[pod].template.mirror

    def held_below(self, priority: int) -> Floats:
        """(nodes, resources): what the running pods of a lower priority request."""
        if priority not in self._held_below:
            is_lower = self.encoding.priority[self.bindings.signature] < priority
            lower = self.bindings[(self.bindings.node >= 0) & is_lower]
            demands = self.encoding.resources.demand[lower.signature].T
            held = [np.bincount(lower.node, each, len(self.encoding.nodes)) for each in demands]
            self._held_below[priority] = np.array(held, float).T
        return self._held_below[priority]

    def add_held_below(self, held: Floats, pods: Bindings, priority: int) -> None:
        """Adds to `held`, a copy of `held_below`, what those of the `pods` with a lower priority request."""
        lower = pods[self.encoding.priority[pods.signature] < priority]
        np.add.at(held, lower.node, self.encoding.resources.demand[lower.signature])

    def resident(self, pod: int, signature: int, node: int, devices: int, started: float) -> Resident:
        """A bound pod as preemption sees it. There, a budget with an empty selector protects no pod."""
        budgets = self.snapshot.budgets
        names = tuple([budgets[each].name for each in self.evictions.selecting(signature) if budgets[each].selector])
        return Resident(pod, signature, node, devices, self.encoding.priority.item(signature), started, names)

    def displacement(self, nodes: Ints) -> Displacement:
        pods = self.pods_on(nodes)
        pods = pods[self._fates[pods] != Fate.GOES_WITH_NODE.value]
        pods = pods[np.argsort(self.tier[self.replacement[pods]], kind="stable")]
        required = pods[~self.accepted[pods]]
        missed = pods[~self.expendable[pods]]
        casualties = list(self._not_replaced.among(missed, self._fates[missed], nodes))
        budget_of = {}
        recoveries = {}
        if self.terms.way is NodeLoss.DRAIN and self.snapshot.budgets:
            recoveries = self._recoveries(pods)
            for pod, signature in zip(pods.tolist(), self.bindings.signature[pods].tolist(), strict=True):
                eviction = self.evictions.evict(self.snapshot.pods[pod], signature)
                only_waits = eviction.budget in recoveries and len(self.evictions.selecting(signature)) == 1
                if eviction.refusal and not only_waits:
                    casualties.append(Casualty(pod, Cause.EVICTION_REFUSED, eviction.refusal))
                elif eviction.budget is not None:
                    budget_of[pod] = eviction.budget
        return Displacement(nodes, pods, required, casualties, budget_of, recoveries)

    def _recoveries(self, displaced: Ints) -> dict[int, Recovery]:
        evictions = self.evictions
        unready: dict[int, list[int]] = {}
        for number in self.with_fate(displaced, Fate.REPLACED).tolist():
            pod = self.snapshot.pods[number]
            signature = int(self.bindings.signature[number])
            if (pod.unready or pod.phase != "Running") and evictions.evict(pod, signature).budget is None:
                for budget in evictions.selecting(signature):
                    unready.setdefault(budget, []).append(number)
        recoveries = {}
        for budget, pods in unready.items():
            standing = evictions.standings[budget]
            if standing.desired is not None and standing.healthy <= standing.desired < standing.healthy + len(pods):
                recoveries[budget] = Recovery(pods, standing.healthy + len(pods) - standing.desired)
        return recoveries

    def state_after(self, displacement: Displacement) -> State:
        """Once the displaced pods have left, and none has been replaced."""
        state = self.state.copy()
        if self.terms.way is NodeLoss.DELETED:
            state.delete(displacement.nodes)
        else:
            state.close(displacement.nodes, self.terms.way.taints)
        state.remove(self.bindings[self._leaving(displacement)])
        state.add(self._terminating(displacement))
        return state

    def left_behind(self, displacement: Displacement) -> Bindings:
        """The pods that the lost nodes have in `state_after`."""
        staying = set(self.pods_on(displacement.nodes).tolist()).difference(self._leaving(displacement).tolist())
        return Bindings.join([self.bindings[np.array(sorted(staying), np.int64)], self._terminating(displacement)])

    def _leaving(self, displacement: Displacement) -> Ints:
        if self.terms.way is NodeLoss.OUTAGE:
            return displacement.pods
        on_lost_nodes = self.pods_on(displacement.nodes)
        if self.terms.way is NodeLoss.DELETED:
            return on_lost_nodes
        return np.append(displacement.pods, on_lost_nodes[self._is_terminating[on_lost_nodes]])

    def _terminating(self, displacement: Displacement) -> Bindings:
        """The displaced pods as rules go on seeing them on dead nodes."""
        if self.terms.way is not NodeLoss.OUTAGE:
            return Bindings()
        lingering = self.lingering(displacement.pods)
        return dataclasses.replace(self.bindings[lingering], signature=self.once_terminating[lingering])

    def lingering(self, pods: Ints) -> Ints:
        """Those that affinity still sees after an outage of their node, as no kubelet confirms that they have ended.

        One that is never evicted is among them only if it is expendable. Otherwise room is sought for it elsewhere.
        """
        evicted = self.with_fate(pods, Fate.REPLACED, Fate.LOST, Fate.NEVER_ENDS)
        staying = np.append(evicted, self.with_fate(pods[self.expendable[pods]], Fate.NEVER_EVICTED))
        seen: Ints = staying[self.once_terminating[staying] >= 0]
        return seen

    def problem(self, displacement: Displacement) -> Problem:
        """The replacements of the required pods, on the nodes that are left."""
        queue = self.replacement[displacement.required]
        return Problem(self.state_after(displacement), queue, self.prepared.problem.gangs)

    @cached_property
    def pending_for_rules(self) -> Ints:
        """The pending pods that have no node now, and that a loss might let in by changing spread or affinity."""
        queued = self.prepared.queued
        signatures = self.prepared.signature_of[queued]
        blocked = [
            signature
            for signature in np.unique(signatures).tolist()
            if not all(isinstance(each, Capacity) for each in self.encoding.rules(signature).changing)
            and not self.encoding.is_queued_daemon[signature]
            and not self.state.feasible(signature).any()
        ]
        pods: Ints = queued[np.isin(signatures, blocked)]
        return pods

    def _foreseen(self, templates: list[Template | None], terminating: bool) -> Ints:
        """The signature of each template's foreseen pod, or -1."""
        pairs = zip(self.snapshot.foreseen, self.encoding.signatures.of_foreseen.tolist(), strict=True)
        signatures = {id(pod.template): signature for pod, signature in pairs if pod.terminating == terminating}
        return np.array([signatures.get(id(template), -1) for template in templates], np.int64)
