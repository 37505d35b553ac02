"""Which nodes can go, or be replaced, and by which moves?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

import numpy as np

from podfit.answer import Answer, Bound, Figure, Frame
from podfit.arguments import assumed_ids, catalog_options_of, one_of, search_options
from podfit.claims import Findings
from podfit.diagnosis.pins import PIN_TEXTS, such_as
from podfit.diagnosis.unplaced import why_section
from podfit.encoding.caveats import CAVEAT_KINDS
from podfit.encoding.disruption import Pin
from podfit.encoding.errors import InputError
from podfit.encoding.model import Node
from podfit.encoding.node_labels import INSTANCE_TYPE, SPOT, capacity_type_of
from podfit.encoding.offerings import Offerings, price_scale
from podfit.encoding.spec import ZONE
from podfit.output.tables import Section, Table
from podfit.output.text import counted, number
from podfit.questions.rearrangement import Rearrangement, moves_pinned_pods
from podfit.scenarios.cluster import Cluster, as_cluster
from podfit.scenarios.edits import add_bought_nodes
from podfit.scenarios.formats.sources import Source
from podfit.scenarios.offers import offerings_for
from podfit.searching import DEFAULT_TIME_LIMIT, searching, stop_warnings
from podfit.solver.losses.displacement import is_untested
from podfit.solver.moves.consolidation import Consolidated, find_consolidation
from podfit.solver.prepared import Prepared


def consolidate(
    cluster: Cluster | Source,
    catalog: Source | None = None,
    *,
    policy: Literal["optimal"] | None = None,
    region: str | None = None,
    arch: Sequence[str] | str | None = None,
    capacity_type: Sequence[str] | str | None = None,
    cloud: Literal["eks", "gke", "aks", "none"] | None = None,
    max_pods: int | None = None,
    currency: str | None = None,
    price_period: Literal["hour", "day", "week", "month", "year"] | None = None,
    assume: str | Sequence[str] = (),
    time_limit: float | timedelta = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
) -> Consolidation:
    """Find the most cost that can go or, where no node has a price, the most nodes; and then the fewest moves.

    Room is kept for the pending pods that the cluster's own nodes can hold, and no node is bought for the others.

    Parameters
    ----------
    cluster
        A Cluster, or anything that `load` reads.
    catalog
        Priced node types that may replace nodes: a table, a frame or dicts. It also prices the nodes that have no
        price of their own, by their instance type.
    policy
        By default a yes also needs kube-scheduler to place every pod once the nodes have gone. "optimal" is for those
        who bind each pod as planned.
    region
        Whose prices count, if the catalog has several. By default, that of the zones or of the cluster's nodes.
    arch
        The architectures that may be bought, such as "amd64,arm64", or "any". By default, those of the cluster's nodes.
    capacity_type
        Which of "on-demand", "spot" and "reserved" may be bought, or "any". By default, those of the cluster's nodes.
    cloud
        Whose formula turns the catalog's raw sizes into room for pods, or "none" if they are allocatable already. By
        default, the catalog and the cluster tell.
    max_pods
        The most pods on a new node whose row does not say. By default, what its cloud allows at the least.
    currency
        That of the prices, such as "EUR", if they do not say.
    price_period
        What a price is for, if it does not say. The catalog's prices for other periods are converted.
    assume
        The ids of caveats to accept, so that they no longer stand against the answer.
    time_limit
        Seconds for the whole search.
    seed
        Decides ties.
    deterministic
        Count work in place of time, so that the same input and `seed` always give the same answer.
    """
    one_of("policy", policy, None, "optimal")
    assumed = assumed_ids(assume)
    options = search_options(time_limit, seed, deterministic)
    catalog_options = catalog_options_of(cloud, max_pods, currency, price_period)
    cluster = as_cluster(cluster)
    notes: list[str] = []
    snapshot = cluster.snapshot
    known = [node.price for node in snapshot.nodes]
    offerings = Offerings([], np.zeros(0, np.int64), price_scale(filter(None, known)))
    if catalog is not None:
        offers = offerings_for(
            cluster,
            catalog,
            region=region,
            arch=arch,
            capacity_type=capacity_type,
            catalog_options=catalog_options,
            moves_pods=True,
        )
        snapshot = offers.snapshot
        known = offers.node_prices
        notes += offers.notes
        if not known or any(price is not None for price in known):
            offerings = offers.offerings
    prices = _prices(snapshot.nodes, known, catalog is not None, notes)
    cost = np.ones(len(snapshot.nodes), np.int64)
    if prices is not None:
        cost = np.array([round((price or 0) * offerings.scale) for price in prices], np.int64)
    with searching(options) as budget:
        prepared = Prepared(snapshot)
        found = find_consolidation(prepared, cost, offerings, budget, options.seed, assumed)
        if Pin.CAVEAT in found.pins and found.most_saving <= 0:
            # If nothing can be saved even by moving the pods whose rules are not known, those rules do not matter.
            unpinned = find_consolidation(prepared, cost, offerings, budget, options.seed, CAVEAT_KINDS)
            if unpinned.most_saving <= 0 and not moves_pinned_pods(unpinned.search, prepared, found.pins):
                found = unpinned
    saving = _found_saving(prepared, found, offerings, prices, int(cost.sum()))
    warnings = [*prepared.warnings, *notes, *stop_warnings(budget)]
    return Consolidation(cluster, saving, policy, assumed, budget.used, warnings)


def _prices(
    nodes: Sequence[Node], prices: list[float | None], has_catalog: bool, notes: list[str]
) -> list[float | None] | None:
    """The `prices` of the nodes, or None if none is known."""
    spot = [node.name for node, price in zip(nodes, prices, strict=True) if price is None and _is_spot(node)]
    if has_catalog and spot:
        notes.append(f"The catalog has no spot price for {counted(len(spot), 'spot node')}, such as {spot[0]}.")
    unknown = [node.name for node, price in zip(nodes, prices, strict=True) if price is None]
    if len(unknown) < len(nodes):
        if unknown:
            notes.append(
                f"A node is kept if its price is not known: {counted(len(unknown), 'node')}, such as {unknown[0]}."
            )
        return prices
    if has_catalog and spot:
        notes.append("No node has a price, so nodes are counted, and none is replaced.")
    elif has_catalog and unknown:
        raise InputError(
            f"catalog: the price of no node is known, so nothing can be compared with it. Node {unknown[0]} needs "
            f"a price of its own, or a {INSTANCE_TYPE} label that names a type of the catalog"
        )
    return None


def _is_spot(node: Node) -> bool:
    return capacity_type_of(node.labels) == SPOT


def _found_saving(
    prepared: Prepared, found: Consolidated, offerings: Offerings, prices: list[float | None] | None, total: int
) -> FoundSaving:
    """All that the answer reads of the search."""
    problem = found.search.best.problem
    nodes = found.search.prepared.snapshot.nodes

    def in_units(cost: int) -> float:
        return cost if prices is None else cost / offerings.scale

    waiting = found.left_out + len(prepared.snapshot.refused)
    pins = dict(zip(prepared.names(prepared.bound_pods), found.pins, strict=True))
    return FoundSaving(
        plan=Rearrangement.of(found.search, pins),
        removed=found.removed.tolist(),
        added=[(nodes[node], offerings[problem.fleet.offering_of[node]].node.name) for node in found.bought.tolist()],
        holds=found.holds,
        prices=prices,
        total=in_units(total),
        saving=in_units(found.saving),
        bound=in_units(found.most_saving),
        moves_bound=found.fewest_moves,
        optimal=found.optimal,
        pending_placed=len(problem.queue),
        pending_tried=found.pending_tried,
        waiting=waiting,
        is_untested=is_untested(prepared, waiting),
        kube={"placed": found.kube_placed, "wanted": found.kube_wanted},
    )


@dataclass(frozen=True, kw_only=True)
class FoundSaving:
    """What the search for a saving found. Nodes are indices into the cluster's; costs are prices, or else nodes."""

    plan: Rearrangement
    removed: list[int]
    added: list[tuple[Node, str]]
    """Each new node, and the name of its type."""
    holds: dict[int, tuple[str, Pin]]
    """For each node that must stay, the pod that holds it and why. There is no pod if the node is annotated."""
    prices: list[float | None] | None
    """Of each of the cluster's nodes; None if no node has one."""
    total: float
    """What the cluster's nodes cost now."""
    saving: float
    bound: float
    moves_bound: int
    optimal: bool
    pending_placed: int
    """How many pending pods room is kept for."""
    pending_tried: bool
    """False if the search ended before each pending pod had been offered the cluster's own nodes."""
    waiting: int
    """How many pending pods no room is kept for, not counting DaemonSet pods."""
    is_untested: bool
    """Some pods wait and no workload runs yet, so that a node which is left empty is not shown to be spare."""
    kube: dict[str, int | None]
    """How many pods kube-scheduler has `placed`, of those `wanted`, if the nodes simply go."""


class Consolidation(Answer):
    """The answer of `consolidate`: add `added`, cordon `removable`, carry out `moves`, and delete `removable`.

    `value` is `saving`, and no plan saves more than `bound`. `kube_scheduler` has the pods that it has `placed` by
    itself, of those `wanted`: the pods of the removed nodes, and the pending ones.
    """

    question = "consolidate"
    removable = Figure[list[str]]("The names of the nodes that go.")
    saving = Figure[float]("In the unit of the prices or, where there are none, in nodes.")
    unit = Figure[str]('Of the saving: "price" or "nodes".')
    moves_bound = Bound[int]("No plan that saves as much has fewer moves.")
    added = Frame("`name`, `type`, `zone`, `price` of each node to add.")
    moves = Frame("`pod`, `from`, `to`. Each pod is running again before the next is evicted.")
    placements = Frame(
        "`pod`, `node`: where the pending pods go after the moves, and the DaemonSet pods of the added nodes."
    )
    unplaced = Frame("`pod`, `reason`, `message`: the pending pods that found no room on the cluster's own nodes.")
    held = Frame("`node`, `reason`, `pod`: the nodes that cannot be emptied, whatever room the others have.")

    def __init__(
        self,
        cluster: Cluster,
        found: FoundSaving,
        policy: str | None,
        assumed: Collection[str],
        seconds: float,
        warnings: list[str],
    ) -> None:
        nodes = cluster.snapshot.nodes
        self.cluster = cluster
        self.prepared = found.plan.prepared
        self.own_nodes = len(nodes)
        """The encoding has the cluster's own nodes first, and then those that were on offer."""
        self._found = found
        self._needs_kube = policy is None
        self.removable = [nodes[node].name for node in found.removed]
        self.saving = found.saving
        self.unit = "nodes" if found.prices is None else "price"
        super().__init__(
            Findings(
                shown=self._check_holds(),
                scopes=[found.plan.scope(cluster.snapshot, adds_nodes=bool(found.added))],
                assumed=assumed,
                value=found.saving,
                bound=found.bound,
                optimal=found.optimal,
                kube_scheduler=found.kube,
                seconds=seconds,
            )
        )
        self.moves_bound = found.moves_bound
        added = [(node.name, kind, node.labels.get(ZONE), node.price) for node, kind in found.added]
        held = [(nodes[node].name, pin.value, pod or None) for node, (pod, pin) in sorted(found.holds.items())]
        self.tables = {
            "added": Table.of_rows({"name": str, "type": str, "zone": str, "price": float}, added),
            "moves": found.plan.moves,
            "placements": found.plan.placements,
            "unplaced": found.plan.unplaced,
            "held": Table.of_rows({"node": str, "reason": str, "pod": str}, held),
        }
        self.warnings = [*warnings, *self._about_pending()]

    def apply(self) -> Cluster:
        """The cluster with the plan carried out: nodes added, pods moved and placed, and `removable` gone."""
        inventory = self.cluster.inventory
        add_bought_nodes(inventory, [node for node, _ in self._found.added])
        grown = Cluster(inventory, self.cluster.options)
        return self._found.plan.apply(grown).remove_nodes(*self.removable)

    def _check_holds(self) -> bool | None:
        found = self._found
        if found.saving <= 0:
            return None if found.bound > 0 else False
        if not found.pending_tried or found.is_untested:
            return None
        if not self._needs_kube:
            return True
        return None if found.kube["placed"] is None else found.kube["placed"] == found.kube["wanted"]

    def _about_pending(self) -> Iterator[str]:
        if placed := self._found.pending_placed:
            yield f"Room is kept for {counted(placed, 'pending pod')}."
        if left := len(self.tables["unplaced"]):
            why = "found none on the cluster's own nodes" if self._found.pending_tried else "the search did not place"
            yield f"No room is kept for {counted(left, 'pending pod')} that {why}."

    def _say_no(self) -> str:
        if self.saving > 0:
            return f"Does not fit without the nodes: {self._say_found()}"
        return super()._say_no()

    def _say_found(self) -> str:
        """What is proved holds only while the pods that cannot move stay, so it names them."""
        text = self._about_saving()
        if doubt := self._doubt():
            text = f"{doubt} {text}"
        found = self._found
        if found.waiting and found.pending_tried and not (found.is_untested and self.saving > 0):
            text += f" But no node was found for {counted(found.waiting, 'pending pod')} in the cluster as it is."
        nodes = self.cluster.snapshot.nodes
        if held := [(pod or nodes[node].name, pin) for node, (pod, pin) in sorted(self._found.holds.items())]:
            text += f" {counted(len(held), 'node')} must stay: {such_as(held)}."
        return text

    def _doubt(self) -> str:
        """What keeps a plan that saves something from being a yes, as words that lead up to the plan."""
        kube = self._found.kube
        if self.saving <= 0:
            return ""
        if not self._found.pending_tried:
            return "the time ran out before the pending pods were placed. With no room kept for the rest of them,"
        if self._found.is_untested:
            waiting = counted(self._found.waiting, "pending pod")
            return (
                f"nothing runs yet, and even with every node no place was found for {waiting}. `place` says why. "
                "With no room kept for them,"
            )
        if not self._needs_kube or kube["placed"] == kube["wanted"]:
            return ""
        if kube["placed"] is None:
            return "the time ran out before kube-scheduler had tried every pod. With each pod bound as planned,"
        share = f"{kube['placed']:,} of {counted(kube['wanted'] or 0, 'pod')}"
        return f"kube-scheduler would place only {share}. With each pod bound as planned,"

    def _about_saving(self) -> str:
        moves = len(self.tables["moves"])
        if not self.removable:
            if self.bound is None or self._bound_says_nothing():
                text = "no saving was found."
            elif self.bound:
                text = f"no saving was found, and none can be above {self._in_words(self.bound)}."
            else:
                text = "no node can go."
            return f"{text} The pending pods take {counted(moves, 'move')}." if moves else text
        text = f"{len(self.removable):,} of {counted(self.own_nodes, 'node')} can "
        text += f"be replaced by {len(self._found.added):,}" if self._found.added else "go"
        if self.unit == "price":
            text += f", saving {number(self.saving)} of {number(self._found.total)}"
        text += f", with {counted(moves, 'move')}."
        if self.bound is None or self._bound_says_nothing():
            return text
        if self.saving < self.bound:
            return f"{text} No plan saves more than {self._in_words(self.bound)}."
        if moves and self._proved_best:
            return f"{text} No plan saves more, or as much with fewer moves."
        return f"{text} No plan saves more."

    def _bound_says_nothing(self) -> bool:
        """Whether the bound is only that no more can be saved than all the nodes cost."""
        return self.saving < self._found.total <= self._found.bound

    def _in_words(self, saving: float) -> str:
        return number(saving) if self.unit == "price" else counted(saving, "node")

    def summary(self) -> Iterator[str | Section]:
        found = self._found
        if self.moves_bound and len(self.tables["moves"]) > self.moves_bound:
            yield f"No plan saves as much with fewer than {counted(self.moves_bound, 'move')}."
        placed = found.kube["placed"]
        wanted = found.kube["wanted"]
        if self.removable and wanted and placed is not None:
            outcome = "every pod too" if placed == wanted else f"only {placed:,} of {counted(wanted, 'pod')}"
            yield f"If the nodes were simply removed, kube-scheduler would place {outcome}."
        leaving = Counter(self.tables["moves"].columns["from"])
        columns: dict[str, list[Any]] = {"node": self.removable, "moves": [leaving[name] for name in self.removable]}
        if found.prices is not None:
            columns["price"] = [found.prices[node] for node in found.removed]
        yield Section("Nodes to remove", Table(dict.fromkeys(columns, str), list(columns.values())))
        yield Section("Nodes to add", self.tables["added"])
        yield Section("Moves, in order", self.tables["moves"])
        nodes = self.cluster.snapshot.nodes
        reasons = Counter(pin for _, pin in found.holds.values())
        sample = {pin: (nodes[node].name, pod) for node, (pod, pin) in reversed(found.holds.items())}
        rows = [
            (count, sample[pin][0], f"{sample[pin][1] or 'it'} {PIN_TEXTS[pin]}")
            for pin, count in reasons.most_common()
        ]
        yield Section(
            "Nodes that cannot be emptied", Table.of_rows({"nodes": int, "such as": str, "because": str}, rows)
        )
        yield why_section(self.tables["unplaced"])
