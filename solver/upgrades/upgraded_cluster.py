"""A cluster with the nodes that are to replace some of its own. Pods and nodes are indices into a snapshot's."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Node
from podfit.encoding.node_labels import is_control_plane
from podfit.encoding.node_loss import Fate, NodeLoss
from podfit.encoding.offerings import add_nodes
from podfit.encoding.owners import Owner, owner_of
from podfit.encoding.provisioning import with_pods_bound
from podfit.encoding.state import State
from podfit.solver.losses.casualties import Casualty, Cause
from podfit.solver.losses.displacement import LossTerms, RunningCluster
from podfit.solver.prepared import Prepared
from podfit.solver.upgrades.eviction_order import EvictionOrder, eviction_order, with_expendable_last


@dataclass(frozen=True)
class UpgradeTerms:
    """What is to be replaced, and within which limits."""

    nodes: Ints
    replacements: Sequence[Node]
    """What takes the place of each of `nodes`."""
    accepted: Collection[Owner] = ()
    max_surge: int | None = None
    max_unavailable: int | None = None
    """The most nodes that a wave drains before their replacements have joined."""
    has_choice_of_types: bool = False
    """The replacements could have been of other types, so that their lack of room proves nothing."""
    unready_pods_recover: bool = False
    """The user vouches that the replacement of a pod which is not ready will be."""
    may_add_nodes: bool = True
    added: Sequence[Node] = ()
    """Nodes for the pending pods. They join before the first wave and stay, so they are no part of the surge."""


class PlannedWave(NamedTuple):
    """One wave of an upgrade. Its nodes are positions in `UpgradeTerms.nodes`.

    Before it, the nodes of the wave before are deleted, and those of their replacements join that have not yet.
    """

    surged: tuple[int, ...]
    """The nodes whose replacements join now, while they themselves are still there."""
    drained: tuple[int, ...]
    cordoned: tuple[int, ...] = ()
    """Nodes of later waves that take no more pods from now on."""
    by_workload: bool = False
    """Its proof needs the pods to go in `order_by_need`, those too whose names and nodes are not known in advance."""


class WaitForPending(NamedTuple):
    """Running pods that can go only once pending ones run, for their budget's sake or that of their StatefulSet."""

    casualties: Sequence[Casualty]
    pending: Ints
    least: int
    """How many of the `pending` pods must have a node."""

    @property
    def pods(self) -> Ints:
        return np.array([each.pod for each in self.casualties], np.int64)


def surge_of(waves: Sequence[PlannedWave]) -> int:
    """The most replacements that exist at once beside the nodes which they replace."""
    ahead: set[int] = set()
    most = 0
    for wave in waves:
        ahead.update(wave.surged)
        most = max(most, len(ahead))
        ahead.difference_update(wave.drained)
    return most


class UpgradedCluster:
    """One layout of the pending pods, with every old node and every replacement encoded."""

    def __init__(self, prepared: Prepared, plan: Bindings, terms: UpgradeTerms) -> None:
        """`plan` is where the scheduler has put the pending pods of `prepared`, before any replacement joins."""
        self.terms = terms
        self.placed_first: Ints = prepared.pods_of(plan)
        """The pods of that plan. No runbook knows their nodes."""
        snapshot = prepared.snapshot
        pods = np.concatenate([prepared.daemon_pods, self.placed_first])
        if len(pods):
            snapshot = with_pods_bound(snapshot, pods, Bindings.join([prepared.daemons, plan]))
        self.old = terms.nodes
        self.new: Ints = len(snapshot.nodes) + np.arange(len(terms.nodes))
        self.added: Ints = len(snapshot.nodes) + len(terms.nodes) + np.arange(len(terms.added))
        grown = add_nodes(snapshot, [*terms.replacements, *terms.added])
        self.running = RunningCluster.of(grown, LossTerms(NodeLoss.DRAIN, terms.accepted))
        self.encoding = self.running.encoding
        self.snapshot = self.running.snapshot
        self.displacement = self.running.displacement(self.old)
        self.position: Ints = np.full(len(self.encoding.nodes) + 1, -1)
        """(nodes + 1,): each node's place in `old`, or -1. The last entry is for a pod that has no node."""
        self.position[self.old] = np.arange(len(self.old))
        self.was_pending: Bools = np.zeros(len(self.snapshot.pods), bool)
        self.was_pending[prepared.queued] = True
        self.must_return: Bools = ~self.running.expendable
        """(pods,): the next eviction waits for its replacement. Under a budget it must, even for a placeholder."""
        under_budget = np.array(list(self.displacement.budget_of), np.int64)
        self.must_return[self.running.with_fate(under_budget, Fate.REPLACED)] = True
        self.must_return[self.running.with_fate(self.must_recover, Fate.REPLACED)] = True

    @cached_property
    def remains(self) -> Bools:
        """(nodes,): those that the cluster has in the end."""
        remains: Bools = self.position[:-1] < 0
        return remains

    @cached_property
    def is_control_plane(self) -> Bools:
        """(old nodes,)."""
        return np.array([is_control_plane(self.snapshot.nodes[node].labels) for node in self.old.tolist()], bool)

    @cached_property
    def emptied(self) -> State:
        """With only the pods that are sure to stay where they are. No plan leaves more room on any node."""
        running = self.running
        bound = np.flatnonzero(running.bindings.node >= 0)
        is_terminating = np.array([self.snapshot.pods[pod].terminating for pod in bound.tolist()], bool)
        may_go = bound[running.expendable[bound] | self.was_pending[bound] | is_terminating]
        state = running.state.copy()
        state.remove(running.bindings[np.union1d(may_go, self.displacement.pods)])
        return state

    @cached_property
    def competing(self) -> Ints:
        """The pods that are still pending, and that some node could take.

        Placeholders are left out where each evicted pod would preempt them.
        """
        running = self.running
        prepared = running.prepared
        evicted = self.displacement.pods[self.must_return[self.displacement.pods]]
        specs = [self.encoding.templates[each].spec for each in np.unique(running.replacement[evicted]).tolist()]
        give_way = all(each.preempts and each.priority >= 0 for each in specs)
        signatures = prepared.signature_of[prepared.queued]
        hopeful = [
            each
            for each in np.unique(signatures).tolist()
            if each not in prepared.problem.blocked
            and not (give_way and self.encoding.priority[each] < 0)
            and self.emptied.copies(each).any()
        ]
        pods: Ints = prepared.queued[np.isin(signatures, hopeful)]
        return pods

    @cached_property
    def order_by_need(self) -> EvictionOrder:
        """For the waves in which every pod is proved to find a node."""
        return eviction_order(self.running)

    @cached_property
    def order(self) -> EvictionOrder:
        """For all other waves."""
        return with_expendable_last(self.order_by_need, self.running)

    def in_eviction_order(self, pods: Ints) -> Ints:
        ordered: Ints = pods[np.argsort(self.order.owner_of[pods], kind="stable")]
        return ordered

    @cached_property
    def must_recover(self) -> Ints:
        """The unready pods that a budget or a StatefulSet waits for. They are evicted before the first wave."""
        found = self.displacement.must_recover
        found += [pod for earlier in self.unready_before.values() for pod in earlier]
        return np.array(self._by_ordinal({pod for pod in found if not self.was_pending[pod]}), np.int64)

    @cached_property
    def unready_before(self) -> dict[int, list[int]]:
        """For the pods of ordered StatefulSets, those with lower ordinals that are evicted too and are not ready."""
        ordered: dict[Owner, list[int]] = {}
        for number in self.displacement.pods.tolist():
            pod = self.snapshot.pods[number]
            if pod.template.workload and pod.template.workload.ordered:
                ordered.setdefault(owner_of(pod), []).append(number)
        found = {}
        for members in ordered.values():
            unready: list[int] = []
            for number in self._by_ordinal(members):
                if unready:
                    found[number] = unready
                if self.snapshot.pods[number].unready and not self.was_pending[number]:
                    unready = [*unready, number]
        return found

    def _by_ordinal(self, pods: Iterable[int]) -> list[int]:
        every = self.snapshot.pods
        return sorted(pods, key=lambda pod: (len(every[pod].name), every[pod].name))

    @cached_property
    def waits(self) -> list[WaitForPending]:
        """The casualties of a drain that a new node may cure, by giving pending pods a place."""
        running = self.running
        evictions = running.evictions
        pods = self.snapshot.pods
        competing = self.competing.tolist()
        held: dict[tuple[int, Owner | None], list[Casualty]] = {}
        for each in self.displacement.casualties if competing else ():
            selecting = evictions.selecting(int(running.bindings.signature[each.pod]))
            workload = pods[each.pod].template.workload
            is_replaced = len(running.with_fate(np.array([each.pod]), Fate.REPLACED)) > 0
            if each.cause is Cause.EVICTION_REFUSED and len(selecting) == 1:
                held.setdefault((selecting[0], None), []).append(each)
            elif each.cause is Cause.NOT_REPLACED and workload and workload.ordered and is_replaced:
                held.setdefault((-1, owner_of(pods[each.pod])), []).append(each)
        waits = []
        for (budget, owner), casualties in held.items():
            if owner:
                pending = [pod for pod in competing if owner_of(pods[pod]) == owner]
                least = len(pending)
            else:
                standing = evictions.standings[budget]
                pending = self.competing_under(budget)
                if standing.desired is None or standing.healthy + len(pending) <= standing.desired:
                    continue
                least = max(standing.desired + 1 - standing.healthy, 1)
            if any(workload.ordered for pod in pending if (workload := pods[pod].template.workload)):
                least = len(pending)  # The trials would let a later pod start without the earlier ones.
            if pending:
                waits.append(WaitForPending(casualties, np.array(pending, np.int64), least))
        return waits

    def competing_under(self, budget: int) -> list[int]:
        """Those of the `competing` pods that a budget selects."""
        is_selected = self.running.evictions.limits[budget].signatures
        pods: list[int] = self.competing[is_selected[self.running.replacement[self.competing]]].tolist()
        return pods

    def named_evictions(self, wave: PlannedWave) -> Ints:
        """The pods that a wave evicts by name, in order: those that the input has on its nodes."""
        pods = self._on(wave)
        return self.in_eviction_order(pods[~self.was_pending[pods] & ~np.isin(pods, self.must_recover)])

    def placed_first_on(self, wave: PlannedWave) -> Ints:
        pods = self._on(wave)
        chosen: Ints = pods[self.was_pending[pods]]
        return chosen

    def _on(self, wave: PlannedWave) -> Ints:
        pods = self.running.pods_on(self.old[list(wave.drained)])
        return self.running.with_fate(pods, Fate.REPLACED, Fate.LOST)

    def least_demand(self, pods: Ints) -> Floats:
        """(those pods, resources): what each uses at the least, be it replaced by now or not."""
        demand = self.encoding.resources.demand
        running = self.running
        least: Floats = np.minimum(demand[running.bindings.signature[pods]], demand[running.replacement[pods]]) * 1.0
        return least
