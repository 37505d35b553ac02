"""A plan that moves or evicts running pods, as the answers of `consolidate` and `make_room` hold it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from podfit.claims import Scope, pending_templates, templates_of
from podfit.diagnosis.reasons import Reasons, node_mask, refused_rows
from podfit.diagnosis.unplaced import UNPLACED
from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings, device_numbers
from podfit.encoding.caveats import caveat
from podfit.encoding.disruption import Pin
from podfit.encoding.model import Pod, Snapshot, workload_name
from podfit.encoding.state import State
from podfit.output.placements import placements_table
from podfit.output.tables import Table
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.inventory import Inventory, PodRecord
from podfit.solver.layouts import state_of
from podfit.solver.losses.displacement import RunningCluster
from podfit.solver.moves.consolidating.outages_after import Outcome
from podfit.solver.moves.snapshot_search import SnapshotSearch
from podfit.solver.prepared import Prepared
from podfit.solver.problem import NOWHERE, Problem

_PINS_OF_CAUTION = (Pin.CHANGED, Pin.FEW_RETRIES)
"""Such a pod might well move. The search does not try, as it models a move as the same pod on another node."""


@dataclass(frozen=True)
class Rearrangement:
    """What a search did with a cluster's pods."""

    prepared: Prepared
    """The cluster, with any nodes that were on offer after its own."""
    pins: dict[str, Pin | None]
    """For each running pod by name, why it had to stay; None if it could go."""
    moves: Table
    placements: Table
    unplaced: Table

    @staticmethod
    def of(search: SnapshotSearch, pins: dict[str, Pin | None]) -> Rearrangement:
        """The best solution of a search, in names."""
        return Rearrangement(search.prepared, pins, _moves(search), _placements(search), _unplaced(search))

    @staticmethod
    def by_scheduler(
        cluster: RunningCluster, pins: dict[str, Pin | None], evicted: Ints, outcome: Outcome
    ) -> Rearrangement:
        """One trial in which the pods were `evicted` in that order, and kube-scheduler placed them."""
        prepared = cluster.prepared
        row_of = np.zeros(len(prepared.snapshot.pods), np.int64)
        row_of[outcome.pods] = np.arange(len(outcome.pods))
        moves = _moves_table(
            prepared, evicted, cluster.bindings.node[evicted].tolist(), outcome.places[row_of[evicted]]
        )
        was_pending = cluster.bindings.node[outcome.pods] == NOWHERE
        admitted = outcome.pods[was_pending]
        placements = _placements_on(prepared, outcome.kept, admitted, outcome.places[was_pending])

        def state() -> State:
            after = cluster.state.copy()
            after.remove(cluster.bindings[evicted])
            after.add(outcome.places)
            after.set_present(outcome.kept)
            return after

        return Rearrangement(prepared, pins, moves, placements, _left_out(prepared, admitted, outcome.kept, state))

    def scope(self, snapshot: Snapshot, *, adds_nodes: bool = False) -> Scope:
        """What a plan that moves pods depends on. `snapshot` is the cluster, without the nodes on offer."""
        # The search's own snapshot also has the caveats and the defaults of a catalog.
        snapshot = replace(snapshot, caveats=self.prepared.snapshot.caveats, defaults=self.prepared.snapshot.defaults)
        scheduled = pending_templates(snapshot)
        moved = set(self.moves.columns["pod"])
        is_moved = np.array([pod.name in moved for pod in snapshot.pods], bool)
        has_caveats = [number for number, pod in enumerate(snapshot.pods) if _has_caveats(pod) and not is_moved[number]]
        held_back = np.array([number for number in has_caveats if self._is_held_back(snapshot.pods[number])], np.int64)
        if cautious := {name for name, pin in self.pins.items() if pin in _PINS_OF_CAUTION}:
            changed = [pod.template for pod in snapshot.pods if pod.name in cautious]
            unmoved = caveat("cautious-pins", *dict.fromkeys(map(workload_name, changed)))
            snapshot = replace(snapshot, caveats=(*snapshot.caveats, unmoved))
        return Scope(
            snapshot,
            scheduled + [each.as_recreated for each in templates_of(snapshot, np.flatnonzero(is_moved))],
            unmoved=templates_of(snapshot, held_back),
            evicts=bool(moved),
            adds_nodes=adds_nodes,
        )

    def _is_held_back(self, pod: Pod) -> bool:
        """Whether a caveat may have kept the search from moving a pod. A rule that it did not know of cannot have."""
        if pod.name not in self.pins:
            return False
        pin = self.pins[pod.name]
        return pin is Pin.CAVEAT or (pin is None and any(each.hides == "capacity" for each in pod.template.caveats))

    def recreate_moved(self, inventory: Inventory) -> None:
        """Make each pod that moves the one that would be created in its place, where that differs or its age counts."""
        moved = set(self.moves.columns["pod"])
        for pod in self.prepared.snapshot.pods:
            if pod.name in moved and (pod.template.replacement or pod.protection_over):
                record = inventory.entries.get(pod.name)
                if isinstance(record, PodRecord):
                    inventory.entries[pod.name] = record.as_pending()

    def apply(self, cluster: Cluster) -> Cluster:
        """The cluster after the moves and then the placements. Of two moves of one pod, the later one holds."""
        return cluster.bind(self.moves.frame.rename({"to": "node"})).bind(self.placements.frame)


def _has_caveats(pod: Pod) -> bool:
    template = pod.template
    return bool(template.caveats or (template.replacement and template.replacement.caveats))


def moves_pinned_pods(search: SnapshotSearch, prepared: Prepared, pins: list[Pin | None]) -> bool:
    """Whether the best plan of a search moves one of `prepared.bound_pods` that has a pin among these."""
    pinned = {name for name, pin in zip(prepared.names(prepared.bound_pods), pins, strict=True) if pin}
    return not pinned.isdisjoint(_moves(search).columns["pod"])


def _moves(search: SnapshotSearch) -> Table:
    node_of = search.best.problem.initial.node.tolist()
    steps = search.best.solution.steps
    steps = steps[steps[:, 1] != NOWHERE]
    sources = []
    for row, node, _ in steps.tolist():
        sources.append(node_of[row])
        node_of[row] = node
    pods = search.pods[steps[:, 0]]
    places = Bindings(search.prepared.signature_of[pods], steps[:, 1], steps[:, 2])
    return _moves_table(search.prepared, pods, sources, places)


def _moves_table(prepared: Prepared, pods: Ints, sources: list[int], places: Bindings) -> Table:
    """Where GPUs are shared, also `device`: the one that a share goes to."""
    names = prepared.encoding.nodes.names
    schema: dict[str, type] = {"pod": str, "from": str, "to": str}
    columns: list[list[Any]] = [
        prepared.names(pods),
        [names[node] for node in sources],
        [names[node] for node in places.node.tolist()],
    ]
    if prepared.encoding.devices:
        schema["device"] = int
        shares = (prepared.encoding.templates[each].spec.gpu_share for each in places.signature.tolist())
        devices = zip(shares, places.devices.tolist(), strict=True)
        columns.append([device_numbers(bits)[0] if share else None for share, bits in devices])
    return Table(schema, columns)


def _placements(search: SnapshotSearch) -> Table:
    best = search.best
    return _placements_on(search.prepared, best.problem.kept_by(best.layout), search.admitted, best.plan)


def _placements_on(prepared: Prepared, kept: Bools, admitted: Ints, plan: Bindings) -> Table:
    """The pending DaemonSet pods that fit as things are come first."""
    needed = kept[prepared.daemons.node]
    pods = np.concatenate([prepared.daemon_pods[needed], admitted])
    return placements_table(prepared, pods, Bindings.join([prepared.daemons[needed], plan]))


def _unplaced(search: SnapshotSearch) -> Table:
    """They are judged with the plan's pods in place, and with the nodes that it would remove."""
    best = search.best
    kept = best.problem.kept_by(best.layout)

    def state() -> State:
        after = state_of(best.problem, best.layout)
        after.set_present(kept | best.problem.fleet.removable)
        return after

    return _left_out(search.prepared, search.admitted, kept, state)


def _left_out(prepared: Prepared, admitted: Ints, kept: Bools, state: Callable[[], State]) -> Table:
    """The pending pods that are not `admitted`, with the reasons that hold in the state."""
    left = prepared.queued[~np.isin(prepared.queued, admitted)]
    is_daemon = prepared.encoding.is_queued_daemon[prepared.signature_of[left]]
    stuck = np.append(prepared.stuck_daemons[~np.isin(prepared.stuck_daemons, admitted)], left[is_daemon])
    left = left[~is_daemon]
    rows = []
    if len(left) or len(stuck):
        problem = Problem(state(), prepared.signature_of[left], prepared.problem.gangs)
        reasons = Reasons(problem, Bindings())
        for pod, node in zip(stuck.tolist(), prepared.targets(stuck).tolist(), strict=True):
            if kept[node]:
                rows.append((pod, *reasons.why(int(prepared.signature_of[pod]), node_mask(problem, node))))
        why = cache(reasons.why)
        rows += [(pod, *why(int(prepared.signature_of[pod]))) for pod in left.tolist()]
    named = [(prepared.snapshot.pods[pod].name, reason.value, message) for pod, reason, message in rows]
    refused = refused_rows(prepared.snapshot)
    return Table.of_rows(UNPLACED, named + refused)
