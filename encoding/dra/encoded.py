"""Claims in the terms of an encoding: signatures, and columns of the resource table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.dra.allocations import Allocations
from podfit.encoding.dra.devices import Allocation
from podfit.encoding.dra.table import NO_CLAIMS, ClaimTable
from podfit.encoding.resources import LARGEST, RuleColumn
from podfit.encoding.signatures import Signatures
from podfit.encoding.spec import PODS

_MOST_PODS = 2**12


class EncodedClaims:
    """`held` has the allocations of the tracked running pods, by index. Those of one signature are all the same."""

    def __init__(self, table: ClaimTable, signatures: Signatures, held: Mapping[int, Allocation]) -> None:
        self.table = table
        self.kind_of: Ints = np.array([table.kind_of(each.spec) for each in signatures.templates], np.int64)
        """(signatures,): an index into the table's kinds, or `NO_CLAIMS`."""
        self.is_tracked = bool(table.tracked.any())
        self._held = {int(signatures.of_pod[row]): allocation for row, allocation in held.items()}
        self._at_home = Counter((int(signatures.of_pod[row]), node) for row, _, _, node in table.running if row in held)
        self.columns: list[RuleColumn] = []
        self.columns_of: list[list[str]] = [[] for _ in table.kinds]
        """For each kind, the names of the columns that it takes from."""
        self.auxiliary: set[str] = set()
        """The names of the columns whose totals would mean nothing to a user."""
        self._add_columns()

    def _add_columns(self) -> None:
        table = self.table
        slots = np.array([min(node.allocatable.get(PODS, 0), _MOST_PODS) for node in table.nodes.nodes], np.int64)
        names: Counter[str] = Counter()
        for each in table.counting.sums():
            if max([*each.demand, *filter(None, each.supply)]) * _MOST_PODS >= LARGEST:
                continue  # A sum of amounts only tightens bounds, so one that could overflow is left out.
            names[each.name] += 1
            name = each.name if names[each.name] == 1 else f"{each.name} ({names[each.name]})"
            supply = np.array([-1 if amount is None else amount for amount in each.supply], np.int64)[table.layout_of]
            has_no_limit = (supply < 0) | table.irregular
            supply[has_no_limit] = slots[has_no_limit] * max(each.demand)
            self.columns.append(RuleColumn(name, supply, np.array([*each.demand, 0], np.int64)[self.kind_of]))
            for kind in np.flatnonzero(each.demand).tolist():
                self.columns_of[kind].append(name)
            if has_no_limit.any() or name != each.name or not each.counts_devices:
                self.auxiliary.add(name)

    def is_tracked_on(self, signature: int, node: int) -> bool:
        kind = int(self.kind_of[signature])
        return kind != NO_CLAIMS and bool(self.table.tracked[kind, node])

    def held_by(self, signature: int) -> Allocation | None:
        """The devices that the running pods of a signature have on their own nodes, if they are tracked."""
        return self._held.get(signature)

    def bind(self, allocations: Allocations, signature: int, node: int) -> None:
        """A running pod that is put on its own node has the devices that it had."""
        if self.is_tracked_on(signature, node):
            is_home = allocations.count(signature, node) < self._at_home.get((signature, node), 0)
            held = self._held[signature] if is_home and allocations.restores else None
            allocations.take(signature, int(self.kind_of[signature]), node, held)
