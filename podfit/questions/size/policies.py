"""The fleets of the three policies side by side, and what one saves over another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from podfit.diagnosis.costs import ClusterCosts
from podfit.encoding.caveats import listing
from podfit.encoding.owners import Owner
from podfit.output.tables import Section, Table
from podfit.output.text import counted
from podfit.questions.size.findings import FleetFindings
from podfit.questions.size.tables import PricedFleet

_HOLDS_IF = {
    "kube": "the workloads stay as they are",
    "packing_profile": "the scheduler scores by MostAllocated",
    "steered": "the workloads are patched",
    "optimal": "each pod is bound as planned",
}
_WORTH_SAYING = 0.05
"""The least saving for which another policy is suggested."""
_WORTH_ASKING_AGAIN = 0.2
"""The same for an estimate, which takes a new dump to confirm."""
_DEAR = 1.1
"""Times the cost of the packed fleet."""


class Saving(NamedTuple):
    amount: float
    part: float
    """Of the cost of the fleet for the kube policy."""


@dataclass(frozen=True)
class PolicyCosts:
    found: FleetFindings
    costs: ClusterCosts
    bound: float | None
    """As the answer may claim it."""

    def saving(self, policy: str) -> Saving | None:
        """Over the fleet for the kube policy; None if either was not found, or this one costs no less or does less."""
        kube = self.found.priced.get("kube")
        other = self.found.priced.get(policy)
        if kube is None or other is None or other.cost >= kube.cost:
            return None
        if not self._given_up(policy) <= self._given_up("kube"):
            return None
        return Saving(kube.cost - other.cost, 1 - other.cost / kube.cost)

    def worthwhile_saving(self, policy: str) -> Saving | None:
        """The `saving` if it is large enough to suggest to a user who asked for the kube policy."""
        saving = self.saving(policy)
        return saving if saving and saving.part > _WORTH_SAYING and self.found.policy == "kube" else None

    def saving_after_binding(self) -> Saving | None:
        """By estimate, if the waiting pods that have room today are bound first; None unless that is worth saying."""
        fleet = self.found.fleets.after_binding
        if fleet is None or self.found.policy != "kube":
            return None
        cost = self.found.chosen.cost
        amount = cost - PricedFleet(fleet.offerings, fleet.counts).cost
        return Saving(amount, amount / cost) if amount > _WORTH_ASKING_AGAIN * cost else None

    def section(self) -> Section:
        """A row for each policy, whether or not it has a fleet, and one for the bound. Empty if none buys a node."""
        priced = self.found.priced
        policies = [each for each in _HOLDS_IF if each in priced or each != "packing_profile"]
        costs = [priced[each].cost if each in priced else None for each in policies]
        rows: list[tuple[object, ...]] = [self._row(each) for each in policies]
        names = [each.replace("_", " ") for each in policies]
        if self.bound:
            names.append("lower bound")
            rows.append((None, None, None, "proof", None))
        titles = ("over bound", "nodes", "pools", "evidence", "holds if")
        columns: dict[str, Sequence[object]] = {
            "policy": names,
            **self.costs.money.columns(costs, bound=self.bound or None),
            **dict(zip(titles, zip(*rows, strict=True), strict=True)),
        }
        is_shown = any(each.nodes for each in priced.values())
        table = Table(dict.fromkeys(columns, str), [column if is_shown else () for column in columns.values()])
        return Section("What each policy costs", table)

    def remarks(self) -> Iterator[str]:
        """Why the fleet costs more than the packed one, and what a packing scheduler would save."""
        found = self.found
        tried = found.fleets.tried
        packed = found.priced["optimal"].cost if "optimal" in found.priced else 0
        if tried and tried.hardest and found.chosen.cost > _DEAR * packed:
            names = listing(name for _, name in tried.hardest)
            yield f"On cheaper fleets kube-scheduler left pods of {names} with no node."
        elif tried and tried.tightest and found.chosen.cost > _DEAR * packed:
            names = listing(name for _, name in tried.tightest)
            yield (
                f"By estimate, on a cheaper fleet the pods of {names} would find no node if they came last, since "
                "kube-scheduler spreads the others over every node. A larger type for them may cost far less."
            )
        kube = found.priced.get("kube")
        if kube is None or kube.cost <= packed:
            return
        packer = "a scheduler profile that packs (MostAllocated)"
        if saving := self.saving("packing_profile"):
            yield f"With no patch, {packer} would save {self.costs.by_month(saving.amount)} ({saving.part:.0%})."
        elif found.fleets.packing_profile and found.fleets.packing_profile.is_shown_to_hold:
            yield f"No cheaper fleet was found for {packer}."
        elif any(each.strategy == "LeastAllocated" for each in found.cluster.snapshot.profiles):
            yield f"What {packer} would save was not found in the time limit."

    def _given_up(self, policy: str) -> set[Owner]:
        """The workloads that the policy's fleet does not bring back after a loss, although they must come back."""
        fleets = self.found.fleets
        tried = {"kube": fleets.kube, "packing_profile": fleets.packing_profile, "steered": fleets.steered}.get(policy)
        return {*fleets.tied, *tried.cannot_survive} if tried else set()

    def _row(self, policy: str) -> tuple[str | None, int | None, int | None, str, str]:
        fleets = self.found.fleets
        fleet = self.found.priced.get(policy)
        if fleet is None:
            return None, None, None, "not found" if fleets.has_sought_all else "not sought", _HOLDS_IF[policy]
        over_bound = f"{fleet.cost / self.bound - 1:.1%}" if self.bound else None
        holds_if = _HOLDS_IF[policy]
        if policy == "steered" and fleets.steered is fleets.kube:
            holds_if = "as for kube: no patch was found to help"
        if policy == "optimal" and self.found.survive and fleets.packed.exposed is None:
            holds_if += "; not shown to survive a loss"
        if given_up := self._given_up(policy):
            holds_if += f"; a loss fails {counted(len(given_up), 'workload')}"
        return over_bound, fleet.nodes, len(fleet.by_pool()), _evidence(fleet), holds_if


def _evidence(fleet: PricedFleet) -> str:
    evidence = fleet.evidence
    if evidence is None:
        return "plan"
    if evidence.proved:
        return "proof"
    trials = counted(evidence.trials, "trial")
    return f"fails {evidence.failed:,} of {trials}" if evidence.failed else trials
