"""A plan that moves or evicts running pods, as the answers of `consolidate` and `make_room` hold it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from podfit.claims import Scope, pending_templates, templates_of
from podfit.diagnosis.reasons import Reason, Reasons, only_node
from podfit.diagnosis.unplaced import UNPLACED
from podfit.encoding.bindings import Bindings, device_numbers
from podfit.encoding.caveats import caveat
from podfit.encoding.disruption import Pin
from podfit.encoding.model import Pod, Snapshot, workload_name
from podfit.output.placements import placements_table
from podfit.output.tables import Table
from podfit.scenarios.cluster import Cluster
from podfit.solver.layouts import state_of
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

    def scope(self, snapshot: Snapshot, *, adds_nodes: bool = False) -> Scope:
        """What a plan that moves pods depends on. `snapshot` is the cluster, without the nodes on offer."""
        # The search's own snapshot also has the caveats of a catalog.
        snapshot = replace(snapshot, caveats=self.prepared.snapshot.caveats)
        scheduled = pending_templates(snapshot)
        moved = set(self.moves.columns["pod"])
        is_moved = np.array([pod.name in moved for pod in snapshot.pods], bool)
        is_held_back = np.array([self._is_held_back(pod) for pod in snapshot.pods], bool)
        changed = [pod.template for pod in snapshot.pods if self.pins.get(pod.name) in _PINS_OF_CAUTION]
        if changed:
            unmoved = caveat("cautious-pins", *dict.fromkeys(map(workload_name, changed)))
            snapshot = replace(snapshot, caveats=(*snapshot.caveats, unmoved))
        return Scope(
            snapshot,
            scheduled + templates_of(snapshot, np.flatnonzero(is_moved)),
            unmoved=templates_of(snapshot, np.flatnonzero(is_held_back & ~is_moved)),
            evicts=bool(moved),
            adds_nodes=adds_nodes,
        )

    def _is_held_back(self, pod: Pod) -> bool:
        """Whether a caveat may have kept the search from moving a pod. A rule that it did not know of cannot have."""
        if pod.name not in self.pins:
            return False
        pin = self.pins[pod.name]
        return pin is Pin.CAVEAT or (pin is None and any(each.hides == "capacity" for each in pod.template.caveats))

    def apply(self, cluster: Cluster) -> Cluster:
        """The cluster after the moves and then the placements. Of two moves of one pod, the later one holds."""
        return cluster.bind(self.moves.frame.rename({"to": "node"})).bind(self.placements.frame)


def moves_pinned_pods(search: SnapshotSearch, prepared: Prepared, pins: list[Pin | None]) -> bool:
    """Whether the best plan of a search moves one of `prepared.bound_pods` that has a pin among these."""
    pinned = {name for name, pin in zip(prepared.names(prepared.bound_pods), pins, strict=True) if pin}
    return not pinned.isdisjoint(_moves(search).columns["pod"])


def _moves(search: SnapshotSearch) -> Table:
    """Where GPUs are shared, also `device`: the one that a share goes to."""
    prepared = search.prepared
    names = prepared.encoding.nodes.names
    node_of = search.best.problem.initial.node.tolist()
    columns: dict[str, list[str | int | None]] = {"pod": [], "from": [], "to": [], "device": []}
    for row, node, bits in search.best.solution.steps.tolist():
        if node != NOWHERE:
            pod = prepared.snapshot.pods[search.pods[row]]
            columns["pod"].append(pod.name)
            columns["from"].append(names[node_of[row]])
            columns["to"].append(names[node])
            columns["device"].append(device_numbers(bits)[0] if pod.template.spec.gpu_share else None)
            node_of[row] = node
    schema: dict[str, type] = {"pod": str, "from": str, "to": str}
    if prepared.encoding.devices:
        schema["device"] = int
    return Table(schema, [columns[name] for name in schema])


def _placements(search: SnapshotSearch) -> Table:
    """The pending DaemonSet pods that fit as things are come first."""
    prepared = search.prepared
    best = search.best
    needed = best.problem.kept_by(best.layout)[prepared.daemons.node]
    pods = np.concatenate([prepared.daemon_pods[needed], search.admitted])
    return placements_table(prepared, pods, Bindings.join([prepared.daemons[needed], best.plan]))


def _unplaced(search: SnapshotSearch) -> Table:
    """The pending pods that are left, judged with the plan's pods in place, and with the nodes that it would remove."""
    prepared = search.prepared
    best = search.best
    left = prepared.queued[~np.isin(prepared.queued, search.admitted)]
    is_daemon = prepared.encoding.is_queued_daemon[prepared.signature_of[left]]
    stuck = np.append(prepared.stuck_daemons[~np.isin(prepared.stuck_daemons, search.admitted)], left[is_daemon])
    left = left[~is_daemon]
    rows = []
    if len(left) or len(stuck):
        state = state_of(best.problem, best.layout)
        kept = best.problem.kept_by(best.layout)
        state.set_present(kept | best.problem.fleet.removable)
        problem = Problem(state, prepared.signature_of[left], best.problem.gangs)
        reasons = Reasons(problem, Bindings())
        for pod, node in zip(stuck.tolist(), prepared.targets(stuck).tolist(), strict=True):
            if kept[node]:
                rows.append((pod, *reasons.why(int(prepared.signature_of[pod]), only_node(problem, node))))
        why = cache(reasons.why)
        rows += [(pod, *why(int(prepared.signature_of[pod]))) for pod in left.tolist()]
    named = [(prepared.snapshot.pods[pod].name, reason.value, message) for pod, reason, message in rows]
    refused = [(each.pod.name, Reason.REFUSED.value, each.message) for each in prepared.snapshot.refused]
    return Table.of_rows(UNPLACED, named + refused)
