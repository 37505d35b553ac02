"""The costs of the answer of `size`, against today's and in words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from podfit.diagnosis.costs import SHARING_RULE, CostChange, namespace_costs, namespace_section
from podfit.encoding.bindings import Bindings
from podfit.encoding.node_labels import is_control_plane
from podfit.output.money import Money
from podfit.output.overview import KeyFigure
from podfit.output.tables import Section, Table
from podfit.output.text import counted
from podfit.scenarios.offers import Offers
from podfit.solver.sizing.policies import BoughtFleet

_HOLDS_IF = {
    "kube": "the workloads stay as they are",
    "packing_profile": "the scheduler scores by MostAllocated",
    "steered": "the workloads are patched",
    "optimal": "each pod is bound as planned",
}
_WORTH_SAYING = 0.05
"""The least saving for which another policy is suggested."""


@dataclass(frozen=True)
class FleetCosts:
    money: Money
    is_priced: bool
    """False if a node costs its size in cores."""
    change: CostChange | None
    """None if costs are not in money, or if a new fleet leaves pods out and so does not replace today's."""
    replaces_today: bool
    left_out_of_today: int
    """How many control-plane nodes a new fleet does not replace."""
    namespaces: Table

    @staticmethod
    def of(offers: Offers, bought: BoughtFleet, places_all: bool) -> FleetCosts:
        money = Money(*offers.price_unit) if offers.is_priced else Money()
        prepared = bought.prepared
        nodes = prepared.snapshot.nodes
        proposed = [*offers.node_prices, *(node.price for node in nodes[len(offers.node_prices) :])]
        today = offers.node_prices
        if former := offers.snapshot.former:
            priced = zip(former.nodes, offers.former_prices, strict=True)
            today = [price for node, price in priced if not is_control_plane(node.labels)]
        layout = Bindings.join([prepared.bound, prepared.daemons, bought.plan])
        shared = proposed if offers.is_priced else [None] * len(nodes)
        return FleetCosts(
            money,
            offers.is_priced,
            change=CostChange(today, proposed) if offers.is_priced and (places_all or not former) else None,
            replaces_today=former is not None,
            left_out_of_today=len(former.nodes) - len(today) if former else 0,
            namespaces=namespace_costs(prepared.encoding, nodes, layout, shared, money),
        )

    def comparison(self) -> str:
        """Today against the proposal; empty if there is nothing to compare."""
        sentence = self.change.sentence(self.money) if self.change else ""
        if sentence and self.left_out_of_today:
            return f"{sentence} That leaves out {counted(self.left_out_of_today, 'control-plane node')}."
        return sentence

    def about_the_unit(self) -> str:
        if self.is_priced:
            return self.money.how_to_state()
        return "Costs are in cores, as the nodes have no prices. Give `--catalog` a price list for costs in money."

    def key_figures(self, added_nodes: int, cost: float) -> Iterator[KeyFigure]:
        if added_nodes and not (self.change and (self.replaces_today or not self.change.today_prices)):
            yield KeyFigure("To add", self.by_month(cost), counted(added_nodes, "node"))
        if self.change:
            yield from self.change.key_figures(self.money)

    def by_month(self, cost: float) -> str:
        return self.money.by_month(cost) if self.is_priced else f"{self.money.amount(cost)} cores' worth"

    def by_namespace(self) -> list[str | Section]:
        if not len(self.namespaces):
            return []
        is_whole = self.change is None or self.change.proposed is not None
        title = "Cost by namespace, as proposed" if is_whole else "Cost by namespace, of the nodes that have a price"
        return [namespace_section(title, self.namespaces, self.money), SHARING_RULE]

    def policies_section(self, policies: Table) -> Section:
        rows = []
        for row in policies.rows():
            over_bound = None if row["over_bound"] is None else f"{row['over_bound']:.1%}"
            evidence = counted(row["trials"], "trial") if row["evidence"] == "trials" else row["evidence"]
            costs = self.money.cells(row["cost"]).values()
            name = row["policy"].replace("_", " ")
            rows.append((name, *costs, over_bound, row["nodes"], row["pools"], evidence, _HOLDS_IF[row["policy"]]))
        titles = ("policy", *self.money.cells(0), "over bound", "nodes", "pools", "evidence", "holds if")
        return Section("What each policy costs", Table.of_rows(dict.fromkeys(titles, str), rows))

    def pools_section(self, pools: Table) -> Section:
        names = ["pool", "type", "nodes", "zones"]
        if pools.columns["pool"] == pools.columns["type"]:
            names.remove("pool")
        if not any(pools.columns["zones"]):
            names.remove("zones")
        rows = [(*(row[name] for name in names), *self.money.cells(row["cost"]).values()) for row in pools.rows()]
        return Section("Pools to add", Table.of_rows(dict.fromkeys([*names, *self.money.cells(0)], str), rows))

    def cheaper_policies(self, policy: str, policies: Table) -> Iterator[str]:
        """Steps that would cut the cost of the fleet for the kube policy."""
        costs = {row["policy"]: row["cost"] for row in policies.rows()}
        cost = costs.get("kube")
        if policy != "kube" or not cost:
            return
        ways = {
            "steered": "look at `--policy steered`, which patches the workloads",
            "packing_profile": "have the scheduler score by MostAllocated, if you can configure it",
        }
        for other, way in ways.items():
            cheaper = costs.get(other)
            if cheaper is not None and cheaper <= (1 - _WORTH_SAYING) * cost:
                yield f"to save {self.by_month(cost - cheaper)} ({1 - cheaper / cost:.0%}), {way}"
