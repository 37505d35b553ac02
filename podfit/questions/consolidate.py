"""Which nodes can go, or be replaced, and by which moves?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from podfit.answer import Answer, Frame, Section
from podfit.diagnosis.unplaced import why_section
from podfit.output.tables import Table
from podfit.output.text import counted, number
from podfit.questions.parts.fleet import Fleet
from podfit.questions.parts.rearranged import PIN_TEXTS, Rearranged, such_as
from podfit.questions.parts.savings import Savings
from podfit.scenarios.cluster import load_catalog
from podfit.searching import DEFAULT_TIME_LIMIT, searching, stop_warnings
from podfit.solver.budget import Budget
from podfit.solver.moves.search import rearrange
from podfit.solver.moves.task import NOWHERE
from podfit.solver.problem import Problem
from podfit.solver.sequential.scheduler import sequential_pass

if TYPE_CHECKING:
    from podfit.scenarios.cluster import Cluster
    from podfit.scenarios.formats.sources import Source

_SEARCH_SHARE = 0.9


def consolidate(
    cluster: Cluster,
    catalog: Source | None = None,
    *,
    time_limit: float = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
) -> Consolidation:
    """Find the most cost that can go or, where no node has a price, the most nodes; and then the fewest moves.

    Room is kept for the pending pods that the cluster's own nodes can hold, and no node is bought for the others.

    Parameters
    ----------
    catalog
        Priced node types that may replace nodes: a table, a frame or dicts. It also prices the nodes that have no
        price of their own, by their instance type.
    time_limit
        Seconds for the whole search.
    deterministic
        Count work in place of time, so that the same input and `seed` always give the same plan.
    """
    notes: list[str] = []
    types = None if catalog is None else load_catalog(catalog, notes.append)
    with searching(time_limit, seed, deterministic) as budget:
        savings = Savings(cluster.snapshot, types, cluster.options.zones)
        found, fleet = savings.begin(budget, seed)
        rearrange(found.progress, budget.part(_SEARCH_SHARE))
        kube = _left_to_the_scheduler(found, budget.overtime(), seed)
    return Consolidation(savings, found, fleet, kube, notes + stop_warnings(budget))


def _left_to_the_scheduler(found: Rearranged, budget: Budget, seed: int) -> dict[str, int | None]:
    """What the kube policy does if the plan's nodes are added and removed, and no pod is told where to go."""
    task, layout = found.progress.task, found.progress.layout
    stays = task.now.present & (task.used(layout) | ~(task.choices.closable | task.optional))
    homeless = (task.initial.node == NOWHERE) | ~stays[task.initial.node]
    prepared, state = found.prepared, task.now.copy()
    for pods in (prepared.bound, prepared.daemons):
        state.remove(pods[~stays[pods.node]])
    state.set_present(stays)
    queue = prepared.signature_of[prepared.by_priority(np.sort(found.pods[homeless]))]
    budget.report("the kube policy")
    kube = sequential_pass(Problem(state, queue, task.gangs), budget, seed)
    return {"placed": len(kube.plan) if kube.finished else None, "wanted": len(queue)}


class Consolidation(Answer):
    """The answer of `consolidate`: add `added`, cordon `removable`, carry out `moves`, and delete `removable`."""

    question = "consolidate"
    added = Frame()
    """`name`, `type`, `zone`, `price`."""
    moves = Frame()
    """`pod`, `from`, `to`. Each pod is running again before the next is evicted."""
    placements = Frame()
    """`pod`, `node`: where the pending pods go after the moves, and the DaemonSet pods of the added nodes."""
    unplaced = Frame()
    """`pod`, `reason`, `message`: the pending pods that found no room on the cluster's own nodes."""
    held = Frame()
    """`node`, `reason`, `pod`: the nodes that cannot be emptied, whatever room the others have."""

    def __init__(
        self, savings: Savings, found: Rearranged, fleet: Fleet, kube: dict[str, int | None], notes: list[str]
    ) -> None:
        progress, task, names = found.progress, found.progress.task, found.prepared.encoding.nodes.names
        self._savings, used = savings, task.used(progress.layout)
        self.prepared, self.own_nodes = found.prepared, len(savings.cost)
        """The encoding has the cluster's own nodes first, and then those that were on offer."""
        self._removed = np.flatnonzero(task.choices.closable & ~used).tolist()
        self.removable = [names[node] for node in self._removed]
        closable = int(task.choices.cost[task.choices.closable].sum())
        self.saving = self._in_units(closable + progress.values[0])
        """In the unit of the prices or, where there are none, in nodes."""
        self.bound = self._in_units(closable + int(progress.bounds[0]))
        """No plan saves more."""
        self.moves_bound = -int(progress.bounds[1])
        """No plan that saves as much has fewer moves."""
        self.status = "optimal" if progress.optimal else "feasible"
        """"optimal" when both the saving and the number of moves meet their bounds."""
        self.kube_scheduler = kube
        """How many of the pods of the removed nodes, and of the pending ones, the kube policy places by itself."""
        catalog, bought = savings.catalog, np.flatnonzero(fleet.new & used).tolist()
        offers = [catalog.offers[offer] for offer in fleet.offer_of[bought].tolist()]
        added = [
            (names[node], catalog.types[offer.kind].node.name, offer.zone or None, catalog.types[offer.kind].node.price)
            for node, offer in zip(bought, offers, strict=True)
        ]
        held = [(names[node], pin.value, pod or None) for node, (pod, pin) in sorted(savings.holds.items())]
        self.tables = {
            "added": Table.of_rows({"name": str, "type": str, "zone": str, "price": float}, added),
            "moves": found.moves(),
            "placements": found.placements(),
            "unplaced": found.unplaced(),
            "held": Table.of_rows({"node": str, "reason": str, "pod": str}, held),
        }
        self.warnings = savings.prepared.warnings + savings.warnings + self._about_pending(len(task.queue)) + notes

    def _in_units(self, cost: int) -> float:
        return cost / self._savings.scale if self._savings.priced else cost

    def _about_pending(self, placed: int) -> list[str]:
        left = len(self.tables["unplaced"])
        kept = f"Room is kept for {counted(placed, 'pending pod')}."
        lost = f"No room is kept for {counted(left, 'pending pod')} that found none on the cluster's own nodes."
        return [kept] * bool(placed) + [lost] * bool(left)

    @property
    def proved_yes(self) -> bool:
        return self.saving > 0 and not self._savings.snapshot.unmodelled

    @property
    def verdict(self) -> str:
        """What is proved holds only while the pods that cannot move stay, so it names them."""
        nodes = self._savings.snapshot.nodes
        held = [(pod or nodes[node].name, pin) for node, (pod, pin) in sorted(self._savings.holds.items())]
        if not held:
            return self._about_saving()
        return f"{self._about_saving()} {counted(len(held), 'node')} must stay: {such_as(held)}."

    def _about_saving(self) -> str:
        savings, moves, added = self._savings, len(self.tables["moves"]), len(self.tables["added"])
        most = number(self.bound) if savings.priced else counted(self.bound, "node")
        if not self.removable:
            text = f"No saving was found, and none can be above {most}." if self.bound else "No node can go."
            return text + f" The pending pods take {counted(moves, 'move')}." * bool(moves)
        text = f"{len(self.removable):,} of {counted(len(savings.cost), 'node')} can "
        text += f"be replaced by {added:,}" if added else "go"
        if savings.priced:
            text += f", saving {number(self.saving)} of {number(self._in_units(int(savings.cost.sum())))}"
        text += f", with {counted(moves, 'move')}. "
        if self.saving < self.bound:
            text += f"No plan saves more than {most}."
        else:
            text += "No plan saves more" + (
                ", or as much with fewer moves." if moves and self.status == "optimal" else "."
            )
        if unmodelled := savings.snapshot.unmodelled:
            return (
                f"Unknown, since not all of the input is modelled. {' '.join(unmodelled[:3])} Apart from that, {text}"
            )
        return text

    def figures(self) -> dict[str, Any]:
        return {
            "removable": self.removable,
            "saving": self.saving,
            "bound": self.bound,
            "unit": "price" if self._savings.priced else "nodes",
            "status": self.status,
            "moves_bound": self.moves_bound,
            "kube_scheduler": self.kube_scheduler,
        }

    def summary(self) -> Iterator[str | Section]:
        savings, placed, wanted = self._savings, self.kube_scheduler["placed"], self.kube_scheduler["wanted"]
        if len(self.tables["moves"]) > self.moves_bound:
            yield f"No plan saves as much with fewer than {counted(self.moves_bound, 'move')}."
        if self.removable and wanted and placed is not None:
            alone = "If the nodes were simply removed, kube-scheduler would place"
            yield (
                f"{alone} every pod too."
                if placed == wanted
                else f"{alone} only {placed:,} of {counted(wanted, 'pod')}."
            )
        leaving = Counter(self.tables["moves"].columns["from"])
        columns: dict[str, list[Any]] = {"node": self.removable, "moves": [leaving[name] for name in self.removable]}
        if savings.priced:
            columns["price"] = [savings.prices[node] for node in self._removed]
        yield Section("Nodes to remove", Table(dict.fromkeys(columns, str), list(columns.values())))
        yield Section("Nodes to add", self.tables["added"])
        yield Section("Moves, in order", self.tables["moves"])
        reasons = Counter(pin for _, pin in savings.holds.values())
        sample = {pin: (savings.snapshot.nodes[node].name, pod) for node, (pod, pin) in reversed(savings.holds.items())}
        rows = [
            (count, sample[pin][0], f"{sample[pin][1] or 'it'} {PIN_TEXTS[pin]}")
            for pin, count in reasons.most_common()
        ]
        yield Section(
            "Nodes that cannot be emptied", Table.of_rows({"nodes": int, "such as": str, "because": str}, rows)
        )
        yield why_section(self.tables["unplaced"])
