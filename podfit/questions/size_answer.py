"""The answer of `size`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from podfit.answer import Answer, Figure, Frame, YesOrNo
from podfit.claims import Findings, Scope, of_all, pending_templates, templates_of
from podfit.diagnosis.unplaced import why_section
from podfit.diagnosis.utilisation import utilisation_section, utilisation_table
from podfit.encoding.bindings import Bindings
from podfit.encoding.caveats import listing
from podfit.encoding.constraints import Skew
from podfit.encoding.spec import ZONE
from podfit.output.nodes import node_object
from podfit.output.placements import placements_table
from podfit.output.tables import Section, Table
from podfit.output.text import counted, number
from podfit.scenarios.cluster import Cluster
from podfit.solver.losses.casualties import Cause
from podfit.solver.losses.survival import Survival
from podfit.solver.prepared import Prepared


class NewNode(NamedTuple):
    """A node to buy."""

    type: str
    zone: str
    price: int
    """In the catalog's unit, times `FoundFleet.price_scale`."""


@dataclass(frozen=True, kw_only=True)
class FoundFleet:
    """What the search for a fleet found."""

    prepared: Prepared
    """The cluster, with the new nodes after its own."""
    plan: Bindings
    """For `prepared.problem`."""
    unplaced: Table
    nodes: list[NewNode]
    bound: int
    """No fleet that places as many pods costs less. It is scaled as the nodes' prices are."""
    price_scale: int
    prices: dict[str, float]
    """Of each type, in the order and the unit of the catalog."""
    zones: set[str]
    """Those in which nodes were on offer."""
    admits_most: bool
    """It is proved that no fleet admits more."""
    impossible: bool
    """It is proved that no fleet places every pod."""
    survives: bool | None
    """Whether a plan has room after each loss; None unless every one was tried."""
    exposed: list[str]
    """The zones or nodes for whose loss no spares were found."""
    kube_placed: int | None
    """How many pods kube-scheduler places on this fleet; None if that was not tried to the end."""
    kube_survival: Survival | None
    """Of this fleet with the pods where kube-scheduler puts them; None if no loss was asked about."""
    kube_nodes: list[NewNode] | None
    """The cheapest fleet found on which kube-scheduler places as many pods as the plan."""

    def cost_of(self, nodes: list[NewNode]) -> float:
        return sum(node.price for node in nodes) / self.price_scale


class Sized(Answer):
    """The answer of `size`. Costs are in the catalog's unit.

    `value` is `cost`, and no fleet that places as many pods costs less than `bound`. `kube_scheduler` has the pods that
    it `placed` on this fleet, and the `cost` and `nodes` of the cheapest fleet found on which it places as many.
    With `survive` it also has `survives`: whether it brings every pod back after each loss, from its own layout.
    """

    question = "size"
    cost = Figure[float]("Of the nodes to add.")
    fits = YesOrNo("True if the plan places every pending pod on the fleet, False if no fleet could, otherwise None.")
    placed = Figure[int]("How many pending pods the plan places, with the DaemonSet pods of the new nodes.")
    wanted = Figure[int]("How many pods want a node.")
    survives = YesOrNo("With `survive`: whether a plan has room after every loss. None if the time ran out first.")
    exposed = Figure[list[str]]("With `survive`: the zones or nodes for whose loss no spares were found.")
    nodes = Frame("`name`, `type`, `zone`, `price` of each node to add.")
    fleet = Frame("`type`, `nodes`, `cost`; and `kube_nodes`, its nodes in the fleet that kube-scheduler needs.")
    placements = Frame("`pod`, `node`, in binding order, with the DaemonSet pods of the new nodes first.")
    unplaced = Frame("`pod`, `reason`, `message`: the pods that the plan leaves out.")
    utilisation = Frame("`resource`, `allocatable`, `before`, `after`, of the whole cluster with the new nodes.")

    def __init__(
        self,
        cluster: Cluster,
        found: FoundFleet,
        policy: str | None,
        survive: str | None,
        assumed: Collection[str],
        seconds: float,
        notes: list[str],
    ) -> None:
        prepared = found.prepared
        self.cluster = cluster
        self.prepared = prepared
        self._found = found
        self._needs_kube = policy is None
        self._survive = survive
        self._new_nodes = prepared.snapshot.nodes[len(cluster.snapshot.nodes) :]
        self.bindings = Bindings.join([prepared.daemons, found.plan])
        pods = np.concatenate([prepared.daemon_pods, prepared.pods_of(found.plan)])
        self.placed = len(pods)
        self.wanted = len(pods) + len(found.unplaced)
        self.cost = found.cost_of(found.nodes)
        self.prices = found.prices
        """Of one node of each type in the catalog."""
        self.kube_placed = found.kube_placed
        self.kube_cost = None if found.kube_nodes is None else found.cost_of(found.kube_nodes)
        """Of the cheapest fleet found on which the kube policy places as many pods."""
        bound = min(found.bound / found.price_scale, self.cost)
        scheduled = pending_templates(prepared.snapshot)
        if survive:
            scheduled += templates_of(prepared.snapshot, prepared.bound_pods)
        adds_nodes = bool(found.nodes) or self.placed < self.wanted
        super().__init__(
            Findings(
                shown=self._check_holds(),
                scopes=[Scope(prepared.snapshot, scheduled, adds_nodes=adds_nodes)],
                assumed=assumed,
                value=self.cost,
                bound=bound,
                optimal=found.admits_most and self.cost <= bound and (not survive or found.survives is True),
                kube_scheduler={
                    "placed": self.kube_placed,
                    "cost": self.kube_cost,
                    "nodes": None if found.kube_nodes is None else len(found.kube_nodes),
                },
                seconds=seconds,
            )
        )
        self.fits = self._plan_exists()
        self.survives = found.survives
        self.exposed = found.exposed
        if found.kube_survival:
            survives = self._claims.proved(self._kube_survives())
            self.kube_scheduler = {**(self.kube_scheduler or {}), "survives": survives}
        rows = [
            (node.name, new.type, new.zone or None, node.price)
            for node, new in zip(self._new_nodes, found.nodes, strict=True)
        ]
        self.tables = {
            "fleet": self._fleet(),
            "nodes": Table.of_rows({"name": str, "type": str, "zone": str, "price": float}, rows),
            "placements": placements_table(prepared, pods, self.bindings),
            "unplaced": found.unplaced,
            "utilisation": utilisation_table(prepared.encoding, prepared.bound, self.bindings),
        }
        self.warnings = prepared.warnings + notes + self._zone_warnings()

    def apply(self, bind: bool = True) -> Cluster:
        """The cluster with the nodes added and the plan carried out or, without `bind`, its pods still pending."""
        grown = self.cluster.add([node_object(node) for node in self._new_nodes]) if self._new_nodes else self.cluster
        return grown.bind(self.placements) if bind else grown

    def _plan_exists(self) -> bool | None:
        """Whether some fleet has a plan for every pod, as far as the search showed."""
        if self.placed == self.wanted:
            return True
        if self._found.impossible or self.prepared.snapshot.refused or len(self.prepared.stuck_daemons):
            return False
        return None

    def _check_holds(self) -> bool | None:
        exists = self._plan_exists()
        if not exists:
            return exists
        conditions: list[bool | None] = []
        if self._survive:
            conditions.append(self._found.survives)
        if self._needs_kube:
            conditions.append(None if self.kube_placed is None else self.kube_placed == self.wanted)
        if self._needs_kube and self._survive:
            conditions.append(self._kube_survives())
        return of_all(conditions)

    def _kube_survives(self) -> bool | None:
        """A layout that lacks some of the pods can show that a loss is not survived, but not that all are."""
        survival = self._found.kube_survival
        if survival is None or (survival.survives and self.kube_placed != self.wanted):
            return None
        return survival.survives

    def _say_found(self) -> str:
        doubts = list(self._doubts())
        if not doubts:
            return self._about_the_fleet()
        return f"{'; '.join(doubts)}. With each pod bound as planned: {self._about_the_fleet()}"

    def _say_no(self) -> str:
        if self._kube_strands_pods():
            return f"Does not fit as bought: {self._say_found()}"
        if self._found.survives is not False and self._plan_exists() and self._kube_survives() is False:
            return f"Does not survive as bought: {self._say_found()}"
        return super()._say_no()

    def _kube_strands_pods(self) -> bool:
        """Whether kube-scheduler is to place the pods, and fails to on a fleet where a plan holds them all."""
        if not self._needs_kube or self.kube_placed is None:
            return False
        return self.kube_placed < self.placed == self.wanted

    def _doubts(self) -> Iterator[str]:
        """What keeps a fleet that has a plan from being a yes."""
        if self._kube_strands_pods():
            share = f"{self.kube_placed:,} of {counted(self.wanted, 'pod')}"
            cure = "" if self.kube_cost is None else f", and all on one that costs {number(self.kube_cost)}"
            yield f"kube-scheduler would place only {share} on this fleet{cure}"
        elif self._needs_kube and self.kube_placed is None and self.placed == self.wanted:
            yield "the time ran out before kube-scheduler had tried every pod on the fleet"
        if self._survive and self._found.survives is False:
            yield f"no fleet was found that survives the loss of any one {self._survive}"
        elif self._survive and self._found.survives is None:
            yield f"the time ran out before the loss of every {self._survive} was tried"
        if self._needs_kube and self._found.survives is not False and self.kube_placed == self.wanted:
            yield from self._kube_failures()

    def _kube_failures(self) -> Iterator[str]:
        """What keeps the losses from being survived with the pods where kube-scheduler puts them."""
        survival = self._found.kube_survival
        if survival is None:
            return
        failing = {name: loss for name, loss in survival.losses.items() if loss.casualties or loss.certain is False}
        causes = {name: {each.cause for each in loss.casualties} for name, loss in failing.items()}
        if stranding := [name for name in failing if causes[name] != {Cause.OWNERLESS}]:
            verb = "would" if survival.survives is False else "may"
            yield f"kube-scheduler {verb} strand pods on the loss of {self._survive} {listing(stranding)}"
        if losing := [name for name in failing if Cause.OWNERLESS in causes[name]]:
            yield f"nothing would create the ownerless pods of {self._survive} {listing(losing)} again"
        if survival.failed_layouts and not failing:
            yield f"the loss of a {self._survive} strands pods in some of the layouts that kube-scheduler may make"
        elif survival.survives is None and not failing and self._found.survives:
            yield f"the time ran out before the loss of every {self._survive} was tried under kube-scheduler"

    def _about_the_fleet(self) -> str:
        purchase = self._purchase()
        left = self.wanted - self.placed
        if not left and not self._new_nodes:
            return f"add nothing: the cluster has room for its {counted(self.wanted, 'pending pod')}."
        if not left:
            return f"{purchase}."
        left_out = f"{purchase}. {counted(left, 'pod')} of {self.wanted:,} left out"
        if not self._found.admits_most:
            return f"{left_out}: it is not proved that no fleet does better."
        if self.bound is None:
            return f"{left_out}."
        return f"{left_out}: no fleet from this catalog does better."

    def _purchase(self) -> str:
        if not self._new_nodes:
            return "add nothing" if self._proved_best else "no node was found to add"
        purchase = f"add {counted(len(self._new_nodes), 'node')} for {number(self.cost)}"
        if self.bound is not None and self.cost <= self.bound:
            return f"{purchase}; nothing cheaper will do"
        if not self.bound:
            return f"{purchase}, which is not proved the cheapest"
        return f"{purchase}; no fleet costs less than {number(self.bound)} ({1 - self.bound / self.cost:.1%} below)"

    def summary(self) -> Iterator[str | Section]:
        if self.exposed:
            names = listing(self.exposed, 5)
            yield f"No spares were found that cover the loss of {names}; `drain` shows the pods at risk."
        elif self.survives:
            yield f"With each pod bound as planned, the pods of any one {self._survive} fit on the rest."
        if not self._needs_kube and self._kube_survives() is False:
            yield f"If pods are not bound as planned: {'; '.join(self._kube_failures())}."
        if self.placed and self.kube_placed is not None:
            yield self._kube_sentence(self.kube_placed)
        fleet = self.tables["fleet"]
        shown = dict(fleet.schema)
        if self.kube_cost in (None, self.cost):
            del shown["kube_nodes"]
        yield Section("Fleet", Table(shown, [fleet.columns[name] for name in shown]))
        yield why_section(self.tables["unplaced"])
        yield utilisation_section(self.tables["utilisation"])

    def _kube_sentence(self, placed: int) -> str:
        if placed >= self.placed:
            return "kube-scheduler would place as many on this fleet."
        sentence = f"On this fleet kube-scheduler would place only {placed:,} of those {self.placed:,} pods"
        if self.kube_cost is None:
            return f"{sentence}, and no fleet was found on which it places them all."
        more = f" ({self.kube_cost / self.cost - 1:+.1%})" if self.cost else ""
        return f"{sentence}. The cheapest fleet found on which it places them all costs {number(self.kube_cost)}{more}."

    def _fleet(self) -> Table:
        """The dearest part of the fleet first, and otherwise in the catalog's order."""
        found = self._found
        counts = Counter(node.type for node in found.nodes)
        kube_counts = Counter(node.type for node in found.kube_nodes or ())
        rows = [
            (
                name,
                counts[name],
                found.cost_of([node for node in found.nodes if node.type == name]),
                None if found.kube_nodes is None else kube_counts[name],
            )
            for name in found.prices
            if counts[name] or kube_counts[name]
        ]
        rows.sort(key=lambda row: -row[2])
        return Table.of_rows({"type": str, "nodes": int, "cost": float, "kube_nodes": int}, rows)

    def _zone_warnings(self) -> list[str]:
        """Kubernetes measures spread only over zones that have nodes, so one zone satisfies any constraint."""
        nodes = self.prepared.encoding.nodes
        empty = sorted(self._found.zones - {"", *nodes.labels.column(ZONE)[1]})
        rules = map(self.prepared.encoding.rules, np.unique(self.bindings.signature).tolist())
        if empty and any(
            skew.counter.topology.domain is nodes.domains(ZONE) for each in rules for skew in each.of_kind(Skew)
        ):
            return [
                f"The fleet has no node in {', '.join(empty)}, and spread counts only zones that have one. "
                "Set minDomains on the constraint to require them."
            ]
        return []
