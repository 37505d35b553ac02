"""What a cluster's nodes cost, by the rows of a catalog."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from podfit.encoding.model import Node
from podfit.encoding.node_labels import INSTANCE_TYPE, ON_DEMAND, SPOT, capacity_type_of, well_known
from podfit.encoding.spec import DISK, ZONE


def node_prices(nodes: Sequence[Node], rows: Sequence[Node]) -> list[float | None]:
    """Each node's own price, or that of the row which its instance type names or, if it has none, of its size.

    Only a row of the node's capacity type counts, so a spot node with no spot row has no price.
    """
    by_name = defaultdict(list)
    by_size = defaultdict(set)
    for row in rows:
        for name in {row.name, well_known(row.labels, INSTANCE_TYPE)}:
            by_name[name, _capacity_type(row)].append(row)
        by_size[_size(row), _capacity_type(row)].add(row.price)

    def price_of(node: Node) -> float | None:
        capacity_type = _capacity_type(node)
        name = well_known(node.labels, INSTANCE_TYPE)
        if not name:
            prices = by_size[_size(node), capacity_type]
            return next(iter(prices)) if len(prices) == 1 else None
        named = by_name[name, capacity_type]
        if not named and capacity_type != SPOT:
            named = by_name[name, ON_DEMAND]
        return min(named, key=lambda row: _difference(row, node)).price if named else None

    return [price_of(node) if node.price is None else node.price for node in nodes]


def _capacity_type(node: Node) -> str:
    return capacity_type_of(node.labels) or ON_DEMAND


def _size(node: Node) -> frozenset[tuple[str, int]]:
    return frozenset((name, amount) for name, amount in node.allocatable.items() if amount and name != DISK)


def _difference(row: Node, node: Node) -> tuple[int, bool]:
    """How many of the row's labels the node lacks, and then whether the row is for no zone or another."""
    return len(row.labels.items() - node.labels.items()), well_known(row.labels, ZONE) != well_known(node.labels, ZONE)
