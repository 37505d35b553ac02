"""The answer of `size`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from podfit.answer import Answer, Frame, Section
from podfit.diagnosis.reasons import Reason
from podfit.diagnosis.unplaced import unplaced_table, why_section
from podfit.diagnosis.utilisation import utilisation_section, utilisation_table
from podfit.encoding.arrays import NO_INTS, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Skew
from podfit.encoding.spec import ZONE
from podfit.encoding.verdicts import unavailable_message
from podfit.output.placements import placements_table
from podfit.output.tables import Table
from podfit.output.text import counted, number
from podfit.questions.parts.buying import Bought, Shop
from podfit.questions.parts.fleet import node_object
from podfit.questions.parts.survival import Survival
from podfit.solver.prepared import Prepared
from podfit.solver.sizing.search import Sizing

if TYPE_CHECKING:
    from podfit.scenarios.cluster import Cluster


@dataclass(frozen=True)
class KubeFleet:
    placed: int | None
    """On the cheapest fleet; None if the time ran out."""
    offers: Ints | None
    """Of each node of a fleet on which it places as many pods as the plan; None if none was found."""


@dataclass(frozen=True)
class Findings:
    shop: Shop
    bought: Bought
    prepared: Prepared
    sizing: Sizing
    bound: int
    survive: str | None
    survival: Survival | None
    kube: KubeFleet | None


class Sized(Answer):
    """Costs are in the catalog's unit."""

    question = "size"
    nodes = Frame()
    """`name`, `type`, `zone`, `price` of each node to add."""
    fleet = Frame()
    """`type`, `nodes`, `cost`; and `kube_nodes`, its nodes in the fleet that kube-scheduler needs."""
    placements = Frame()
    """`pod`, `node`, in binding order, with the DaemonSet pods of the new nodes first."""
    unplaced = Frame()
    """`pod`, `reason`, `message`."""
    utilisation = Frame()
    """Of the whole cluster with the new nodes."""

    def __init__(self, cluster: Cluster, findings: Findings, notes: list[str]) -> None:
        self.cluster, self._findings, self.prepared = cluster, findings, findings.prepared
        prepared, shop, plan, best = findings.prepared, findings.shop, findings.bought.plan, findings.sizing.best
        self.bindings = Bindings.join([prepared.daemons, plan])
        pods = np.concatenate([prepared.daemon_pods, prepared.queued[prepared.problem.positions(plan)]])
        self._new_nodes = prepared.snapshot.nodes[len(cluster.snapshot.nodes) :]
        cost = shop.cost(findings.bought)
        self._admits_most = all(
            goal.value(plan) >= bound for goal, bound in zip(best.goals[:-1], best.bounds, strict=False)
        )
        self.cost = cost / shop.scale
        self.bound = min(findings.bound, cost) / shop.scale
        """No fleet that places as many pods costs less."""
        self.survives = findings.survival and (
            False if findings.survival.exposed else findings.survival.checked or None
        )
        """With `survive`: True once every loss has been tried and survived; None if the time ran out."""
        self.status = (
            "optimal"
            if self._admits_most and cost <= findings.bound and (self.survives or not findings.survive)
            else "feasible"
        )
        kube = findings.kube or KubeFleet(None, None)
        self.prices = {each.node.name: each.node.price or 0.0 for each in shop.catalog.types}
        """Of one node of each type in the catalog."""
        self.kube_placed = kube.placed
        self.kube_cost = None if kube.offers is None else int(shop.price[kube.offers].sum()) / shop.scale
        """Of the cheapest fleet found on which the kube policy places as many pods."""
        offers = [shop.catalog.offers[each] for each in findings.bought.offers.tolist()]
        rows = [
            (node.name, shop.catalog.types[offer.kind].node.name, offer.zone or None, node.price)
            for node, offer in zip(self._new_nodes, offers, strict=True)
        ]
        self.tables = {
            "fleet": self._fleet(kube.offers),
            "nodes": Table.of_rows({"name": str, "type": str, "zone": str, "price": float}, rows),
            "placements": placements_table(prepared, pods, self.bindings),
            "unplaced": self._unplaced(),
            "utilisation": utilisation_table(prepared.encoding, prepared.bound, self.bindings),
        }
        self.placed, self.wanted = len(pods), len(pods) + len(self.tables["unplaced"])
        self.warnings = prepared.warnings + notes + self._zone_warnings()

    @property
    def fits(self) -> bool | None:
        """Whether every pending pod has a place on the fleet; False only if no fleet would give it one."""
        if self.placed == self.wanted:
            return None if self.prepared.snapshot.unmodelled else True
        best, asked = self._findings.sizing.best, self.prepared.problem.asked
        short = any(bound < goal.worth(asked) for goal, bound in zip(best.goals[:-1], best.bounds, strict=False))
        return False if short or self.prepared.snapshot.refused or len(self.prepared.stuck_daemons) else None

    @property
    def proved_yes(self) -> bool:
        return self.fits is True and (self.survives is True or not self._findings.survive)

    def apply(self, bind: bool = True) -> Cluster:
        """The cluster with the nodes added and the plan carried out or, without `bind`, its pods still pending."""
        grown = self.cluster.add([node_object(node) for node in self._new_nodes]) if self._new_nodes else self.cluster
        return grown.bind(self.placements) if bind else grown

    @property
    def verdict(self) -> str:
        survival, what = self._findings.survival, self._findings.survive
        if not survival or self.survives:
            return self._about_the_fleet()
        if survival.exposed:
            doubt = f"No fleet was found that survives the loss of any one {what}."
        else:
            doubt = f"Unknown: the time ran out before the loss of every {what} was tried."
        return f"{doubt} Apart from that: {self._about_the_fleet()}"

    def _about_the_fleet(self) -> str:
        nodes, left = len(self._new_nodes), self.wanted - self.placed
        if not nodes:
            sentence = "Add nothing" if self.status == "optimal" else "No node was found to add"
        elif self.cost <= self.bound:
            sentence = f"Add {counted(nodes, 'node')} for {number(self.cost)}; nothing cheaper will do"
        elif not self.bound:
            sentence = f"Add {counted(nodes, 'node')} for {number(self.cost)}, which is not proved the cheapest"
        else:
            sentence = (
                f"Add {counted(nodes, 'node')} for {number(self.cost)}; no fleet costs less than {number(self.bound)}"
            )
            sentence += f" ({1 - self.bound / self.cost:.1%} below)"
        if left:
            why = (
                "no fleet from this catalog does better"
                if self._admits_most
                else "the search ended before placing them or proving that it cannot"
            )
            return f"{sentence}. {counted(left, 'pod')} of {self.wanted:,} left out: {why}."
        if unmodelled := self.prepared.snapshot.unmodelled:
            return f"{sentence}, for what is modelled. {' '.join(unmodelled[:3])}"
        return (
            f"{sentence}."
            if nodes
            else f"{sentence}: the cluster has room for its {counted(self.wanted, 'pending pod')}."
        )

    def figures(self) -> dict[str, Any]:
        survival, kube = self._findings.survival, self._findings.kube
        nodes = None if kube is None or kube.offers is None else len(kube.offers)
        return {
            "cost": self.cost,
            "bound": self.bound,
            "status": self.status,
            "fits": self.fits,
            "placed": self.placed,
            "wanted": self.wanted,
            "kube_scheduler": {"placed": self.kube_placed, "cost": self.kube_cost, "nodes": nodes},
        } | ({"survives": self.survives, "exposed": survival.exposed} if survival else {})

    def summary(self) -> Iterator[str | Section]:
        survival, what = self._findings.survival, self._findings.survive
        if survival and survival.exposed:
            names = ", ".join(survival.exposed[:5])
            yield f"No spares were found that cover the loss of {names}; `drain` shows the pods at risk."
        elif self.survives:
            yield f"The pods of any one {what} fit on the rest."
        if self._findings.kube and self.placed:
            yield self._kube_sentence()
        fleet = self.tables["fleet"]
        shown = {
            name: kind
            for name, kind in fleet.schema.items()
            if name != "kube_nodes" or self.kube_cost not in (None, self.cost)
        }
        yield Section("Fleet", Table(shown, [fleet.columns[name] for name in shown]))
        yield why_section(self.tables["unplaced"])
        yield utilisation_section(self.tables["utilisation"])

    def _kube_sentence(self) -> str:
        if self.kube_placed is None:
            return "The time ran out before the kube-scheduler policy had tried every pod on this fleet."
        if self.kube_placed >= self.placed:
            return "kube-scheduler would place as many on this fleet."
        sentence = f"On this fleet kube-scheduler would place only {self.kube_placed:,} of those {self.placed:,} pods"
        if self.kube_cost is None:
            return f"{sentence}, and no fleet was found on which it places them all."
        more = f" ({self.kube_cost / self.cost - 1:+.1%})" if self.cost else ""
        return f"{sentence}. The cheapest fleet found on which it places them all costs {number(self.kube_cost)}{more}."

    def _fleet(self, kube_offers: Ints | None) -> Table:
        shop = self._findings.shop
        ours, theirs = (
            Counter(shop.catalog.kind_of[each].tolist())
            for each in (self._findings.bought.offers, NO_INTS if kube_offers is None else kube_offers)
        )
        price = dict(zip(shop.catalog.kind_of.tolist(), shop.price.tolist(), strict=True))
        rows = [
            (
                shop.catalog.types[kind].node.name,
                ours[kind],
                ours[kind] * price[kind] / shop.scale,
                None if kube_offers is None else theirs[kind],
            )
            for kind in sorted(ours | theirs, key=lambda kind: (-ours[kind] * price[kind], kind))
        ]
        return Table.of_rows({"type": str, "nodes": int, "cost": float, "kube_nodes": int}, rows)

    def _unplaced(self) -> Table:
        """Whether a pod could ever fit is a question about the catalog, not about the nodes that were bought."""
        prepared, sizing = self.prepared, self._findings.sizing
        table, market = unplaced_table(prepared, self._findings.bought.plan), sizing.market
        kinds = np.zeros(len(market.sample.start.free), bool)
        kinds[market.sample_node] = True
        signature_of = (
            dict(zip(prepared.names(prepared.queued), prepared.problem.queue.tolist(), strict=True))
            if len(table)
            else {}
        )
        rows, words = [], {}
        for pod, reason, message in zip(*table.columns.values(), strict=True):
            signature = signature_of.get(pod)
            if signature is not None and reason != Reason.GATED and market.sample.wanted[signature] and kinds.any():
                if not market.holds[signature].any() and signature not in words:
                    words[signature] = unavailable_message(market.sample.start, signature, kinds).replace(
                        "nodes are available", "offers of the catalog can hold it"
                    )
                if signature in words and reason in (Reason.NEVER_FITS, Reason.NO_ROOM):
                    message = words[signature]
                elif reason == Reason.NEVER_FITS:
                    reason, message = (
                        Reason.NO_ROOM.value,
                        f"A type in the catalog could hold it, but none was added for it. {message}",
                    )
            rows.append((pod, reason, message))
        return Table.of_rows(table.schema, rows)

    def _zone_warnings(self) -> list[str]:
        """Kubernetes measures spread only over zones that have nodes, so one zone satisfies any constraint."""
        nodes, offers = self.prepared.encoding.nodes, self._findings.shop.catalog.offers
        empty = sorted({offer.zone for offer in offers} - {"", *nodes.labels.column(ZONE)[1]})
        rules = map(self.prepared.encoding.rules, np.unique(self.bindings.signature).tolist())
        if empty and any(
            skew.counter.topology.domain is nodes.domains(ZONE) for each in rules for skew in each.of_kind(Skew)
        ):
            return [
                f"The fleet has no node in {', '.join(empty)}, and spread counts only zones that have one. "
                "Set minDomains on the constraint to require them."
            ]
        return []
