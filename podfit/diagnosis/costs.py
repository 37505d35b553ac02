"""What a cluster costs: today against a proposal, and by namespace."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from podfit.encoding.bindings import Bindings
from podfit.encoding.encode import Encoding
from podfit.encoding.model import Node
from podfit.encoding.spec import CPU, GPU, MEMORY
from podfit.output.money import Money
from podfit.output.namespaces import DAEMON_SETS, IDLE, largest_namespaces, summed_rows
from podfit.output.overview import KeyFigure
from podfit.output.tables import Section, Table
from podfit.output.text import counted
from podfit.scenarios.buying.own_types import CORES_PER_UNIT, size_in_cores

SHARING_RULE = (
    "Each node's price is shared by what its pods request of it, where 8 GiB of memory weighs as much as a core and "
    "a GPU as much as 32 cores. What no pod requests is idle."
)


@dataclass(frozen=True)
class CostChange:
    """The prices of the nodes today, and of those after a proposal. None stands for a price that is not known."""

    today_prices: Sequence[float | None]
    proposed_prices: Sequence[float | None]
    control_plane_nodes: int = 0
    """How many are in neither, since they stay as they are."""

    @property
    def today(self) -> float | None:
        """None unless every node has a price."""
        return _total(self.today_prices)

    @property
    def proposed(self) -> float | None:
        return _total(self.proposed_prices)

    @property
    def change(self) -> float | None:
        """As a part of today's cost: -0.25 is a quarter less."""
        if not self.today or self.proposed is None:
            return None
        return round(self.proposed / self.today - 1, 9)

    def sentence(self, money: Money) -> str:
        """Empty if there are no nodes today."""
        if not self.today_prices:
            return ""
        if self.today is None or self.proposed is None:
            prices = self.today_prices if self.today is None else self.proposed_prices
            return (
                f"There is no comparison with today, as the price of {prices.count(None):,} of the cluster's "
                f"{counted(len(prices), 'node')} is not known. List their types in the catalog."
            )
        today = f"Today the cluster's nodes cost {money.by_month(self.today)}"
        if self.proposed == self.today:
            return f"{today}, and that stays the same."
        change = "" if self.change is None else f", which is {_more_or_less(self.change)}"
        sentence = f"{today}. As proposed they cost {money.by_month(self.proposed)}{change}."
        if self.control_plane_nodes:
            return f"{sentence} That leaves out {counted(self.control_plane_nodes, 'control-plane node')}."
        return sentence

    def key_figures(self, money: Money) -> Iterator[KeyFigure]:
        sides = {"Today": self.today_prices, "Proposed": self.proposed_prices}
        for label, prices in sides.items():
            nodes = counted(len(prices), "node")
            if (total := _total(prices)) is None:
                yield KeyFigure(label, "Not known", f"{nodes}, {prices.count(None):,} with no price")
            elif prices:
                yield KeyFigure(label, money.by_month(total), nodes)
        if self.change and self.today is not None and self.proposed is not None:
            yield KeyFigure("Change", _more_or_less(self.change), money.by_month(abs(self.proposed - self.today)))


@dataclass(frozen=True)
class ClusterCosts:
    """What an answer that changes a cluster's nodes says about money."""

    money: Money
    is_priced: bool
    """False if a node costs its size in cores."""
    change: CostChange | None
    """None if there is nothing to compare."""
    namespaces: Table
    """From `namespace_costs`."""

    @property
    def idle_share(self) -> float:
        """The idle part of the cost of the nodes that have a price."""
        return math.fsum(row["share"] for row in self.namespaces.rows() if row["namespace"] == IDLE)

    def comparison(self) -> str:
        """Today against the proposal; empty if there is nothing to compare."""
        return self.change.sentence(self.money) if self.change else ""

    def about_the_unit(self) -> str:
        """What to give for costs in money by the month; empty if they are."""
        if self.is_priced:
            return self.money.how_to_state()
        return "Costs are in cores, as the nodes have no prices. Give `--catalog` a price list for costs in money."

    def by_month(self, cost: float, *, round_down: bool = False) -> str:
        amount = self.money.by_month(cost, round_down=round_down)
        return amount if self.is_priced else f"{amount} cores' worth"

    def by_namespace(self) -> list[str | Section]:
        """The table for a summary, and the rule behind it."""
        if not len(self.namespaces):
            return []
        is_whole = self.change is None or self.change.proposed is not None
        title = "Cost by namespace, as proposed" if is_whole else "Cost by namespace, of the nodes that have a price"
        return [namespace_section(title, self.namespaces, self.money), SHARING_RULE]


def _total(prices: Sequence[float | None]) -> float | None:
    return None if None in prices else round(math.fsum(filter(None, prices)), 9)


def _more_or_less(change: float) -> str:
    return f"{abs(change):.1%} {'more' if change > 0 else 'less'}"


def namespace_costs(
    encoding: Encoding, nodes: Sequence[Node], layout: Bindings, prices: Sequence[float | None], money: Money
) -> Table:
    """Shares out the `prices` of the encoding's `nodes` by `SHARING_RULE`, the dearest namespace first.

    `layout` has every pod that is on a node. A node with no price, and its pods, are left out.
    """
    price = np.array([each or 0.0 for each in prices])
    layout = layout[np.array([each is not None for each in prices], bool)[layout.node]]
    resources = encoding.resources
    weights = (resources.column(name) * (CORES_PER_UNIT[name] / resources.unit(name)) for name in (CPU, MEMORY, GPU))
    requested = np.sum(list(weights), axis=0)[layout.signature]
    requested_on_node = np.bincount(layout.node, requested, len(price))
    # The pods of an overfilled node pay its price and no more.
    size = np.maximum([size_in_cores(node.allocatable) for node in nodes], requested_on_node)
    price_of_core = np.divide(price, size, out=np.zeros(len(price)), where=size > 0)
    payers = [DAEMON_SETS if each.daemon else each.namespace for each in encoding.templates]
    names, payer_of = np.unique(np.array(payers, str), return_inverse=True)
    payer = payer_of[layout.signature]
    costs = np.bincount(payer, requested * price_of_core[layout.node], len(names)).tolist()
    pods = np.bincount(payer, minlength=len(names)).tolist()
    found = [row for row in zip(names.tolist(), pods, costs, strict=True) if row[1]]
    found.sort(key=lambda row: (row[0] == DAEMON_SETS, -row[2]))
    total = float(price.sum())
    found.append((IDLE, 0, max(total - math.fsum(costs), 0.0)))
    rows = [(name, count, round(cost, 9), money.monthly(cost), cost / total) for name, count, cost in found if total]
    return Table.of_rows({"namespace": str, "pods": int, "cost": float, "monthly_cost": float, "share": float}, rows)


def namespace_section(title: str, table: Table, money: Money) -> Section:
    """The rows of `largest_namespaces`, and their total."""
    rows = largest_namespaces(table)
    rows.append(summed_rows("(total)", rows))
    columns: dict[str, Sequence[object]] = {
        "namespace": [row["namespace"] for row in rows],
        "pods": [row["pods"] or None for row in rows],
        **money.columns([row["cost"] for row in rows]),
        "share": [f"{row['share']:.1%}" for row in rows],
    }
    return Section(title, Table(dict.fromkeys(columns, str), list(columns.values())))
