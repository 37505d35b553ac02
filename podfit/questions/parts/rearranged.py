"""What `consolidate` and `make_room` share: from a snapshot's pods to the rows of a task, and back to tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from podfit.diagnosis.reasons import Reason, Reasons, only_node
from podfit.diagnosis.unplaced import UNPLACED
from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings, device_numbers
from podfit.encoding.disruption import Pin
from podfit.output.placements import placements_table
from podfit.output.tables import Section, Table
from podfit.solver.moves.progress import Progress
from podfit.solver.moves.task import NOWHERE
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem

PIN_TEXTS = {
    Pin.TERMINATING: "is terminating",
    Pin.DAEMON: "belongs to a DaemonSet",
    Pin.MIRROR: "is a mirror pod",
    Pin.OWNERLESS: "has no owner, so nothing would create it again",
    Pin.DO_NOT_DISRUPT: "is annotated not to be disrupted",
    Pin.LOCAL_VOLUME: "has a local volume",
    Pin.GANG: "is a member of a running gang",
    Pin.CAVEAT: "has rules that are not modelled or not in the input",
    Pin.BUDGET: "is held by a PodDisruptionBudget",
    Pin.PRIORITY: "has no lower priority than a pending pod that may preempt",
}


@dataclass(frozen=True)
class Rearranged:
    """A search, with the pod of the snapshot that each row of its task stands for."""

    prepared: Prepared
    progress: Progress
    pods: Ints

    def layout_with(self, pods: Ints, places: Bindings) -> Bindings:
        """The layout in which those pods of the snapshot have those places, and nothing else has happened."""
        initial, row_of = self.progress.task.initial, np.full(len(self.prepared.snapshot.pods), -1)
        row_of[self.pods] = np.arange(len(self.pods))
        rows, known = row_of[pods], row_of[pods] >= 0
        node, devices = initial.node.copy(), initial.devices.copy()
        node[rows[known]], devices[rows[known]] = places.node[known], places.devices[known]
        return Bindings(initial.signature, node, devices)

    @property
    def admitted(self) -> Ints:
        return self.pods[self.progress.best.admitted]

    def moves(self) -> Table:
        """Where GPUs are shared, also `device`: the one that a share goes to."""
        prepared, task = self.prepared, self.progress.task
        names, at = prepared.encoding.nodes.names, task.initial.node.tolist()
        rows = []
        for row, node, bits in self.progress.best.steps.tolist():
            if node != NOWHERE:
                pod = prepared.snapshot.pods[self.pods[row]]
                device = (
                    [device_numbers(bits)[0] if pod.template.spec.gpu_share else None] if task.encoding.devices else []
                )
                rows.append((pod.name, names[at[row]], names[node], *device))
                at[row] = node
        return Table.of_rows(
            {"pod": str, "from": str, "to": str} | ({"device": int} if task.encoding.devices else {}), rows
        )

    def placements(self) -> Table:
        """The pending DaemonSet pods that fit as things are come first."""
        prepared, best = self.prepared, self.progress.best
        task = self.progress.task
        own = (task.used(best.layout) | ~(task.choices.closable | task.optional))[prepared.daemons.node]
        pods = np.concatenate([prepared.daemon_pods[own], self.admitted])
        return placements_table(prepared, pods, Bindings.join([prepared.daemons[own], best.layout[best.admitted]]))

    def unplaced(self) -> Table:
        """The pending pods that are left, judged against the cluster as the plan leaves it."""
        prepared, task, layout = self.prepared, self.progress.task, self.progress.layout
        left = prepared.queued[~np.isin(prepared.queued, self.admitted)]
        stuck = prepared.stuck_daemons[~np.isin(prepared.stuck_daemons, self.admitted)]
        rows = []
        if len(left) or len(stuck):
            state = task.state_of(layout)
            state.set_present(state.present & (task.used(layout) | ~task.choices.closable))
            problem = Problem(state, prepared.signature_of[left], task.gangs)
            reasons = Reasons(problem, Bindings())
            why = cache(reasons.why)
            for pod, node in zip(stuck.tolist(), prepared.targets(stuck).tolist(), strict=True):
                if state.present[node]:
                    rows.append((pod, *reasons.why(int(prepared.signature_of[pod]), only_node(problem, node))))
            rows += [(pod, *why(int(prepared.signature_of[pod]))) for pod in left.tolist()]
        named = [(prepared.snapshot.pods[pod].name, reason.value, message) for pod, reason, message in rows]
        refused = [(each.pod.name, Reason.REFUSED.value, each.message) for each in prepared.snapshot.refused]
        return Table.of_rows(UNPLACED, named + refused)


def such_as(pinned: Sequence[tuple[str, Pin]]) -> str:
    """The first of those that stay for the commonest reason, and that reason."""
    ((commonest, _),) = Counter(pin for _, pin in pinned).most_common(1)
    return f"{next(name for name, pin in pinned if pin is commonest)} {PIN_TEXTS[commonest]}"


def pinned_section(title: str, pinned: Sequence[tuple[str, Pin]]) -> Section:
    """How many pods stay for each reason, with one of them by name."""
    sample = {pin: name for name, pin in reversed(pinned)}
    rows = [(count, sample[pin], PIN_TEXTS[pin]) for pin, count in Counter(pin for _, pin in pinned).most_common()]
    return Section(title, Table.of_rows({"pods": int, "such as": str, "which": str}, rows))
