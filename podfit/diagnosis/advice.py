"""What `place` says when pods are left out: what stops them, and which changes let them in."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from podfit.diagnosis.bottleneck import bottleneck
from podfit.diagnosis.fixes import Fix, FixSearch
from podfit.diagnosis.reasons import quota_in_the_way
from podfit.output.tables import Table
from podfit.output.text import counted
from podfit.solver.budget import Budget
from podfit.solver.placement import BatchPlacement, Policy
from podfit.solver.prepared import Prepared

_MOST_SHOWN = 4


@dataclass(frozen=True)
class Advice:
    bottleneck: str | None = None
    fixes: Sequence[Fix] = ()
    beyond_help: int = 0
    """How many pods are refused, gated or in a gang that cannot start, or are DaemonSet pods with no room."""
    sought: bool = False
    """Whether a fix was looked for."""
    cut_short: bool = False
    """Whether the search for one ran out of time."""
    needed: bool = False
    """It is proved that the pods which a fix is for do not all get in without one."""

    def without_proofs(self) -> Advice:
        """For a cluster that may have more room than its input shows: no fix is known to be needed, or least."""
        return replace(self, fixes=[replace(fix, least=False) for fix in self.fixes], needed=False)

    def table(self) -> Table:
        rows = [
            (fix.change.kind, fix.change.text, fix.change.size, fix.least, fix.change.targets) for fix in self.fixes
        ]
        return Table.of_rows({"kind": str, "change": str, "size": int, "least": bool, "targets": list[str]}, rows)

    def sentences(self) -> Iterator[str]:
        if self.bottleneck and self.needed:
            yield f"The bottleneck is {self.bottleneck}."
        elif self.bottleneck:
            yield f"In this plan, the bottleneck is {self.bottleneck}."
        for number, fix in enumerate(self.fixes[:_MOST_SHOWN]):
            if number:
                opening = "Or"
            elif self.needed:
                opening = "The smallest fix found, checked by placing again"
            else:
                opening = "It is not proved that any change is needed. This one is enough, checked by placing again"
            doubt = " (not proved least)" if self.needed and not fix.least else ""
            yield f"{opening}: {fix.change.text}{doubt}."
        if self.fixes and self.beyond_help:
            yield f"That leaves aside {counted(self.beyond_help, 'pod')}, which more room cannot let in."
        if self.sought and not self.fixes:
            limit = "in the time kept for that" if self.cut_short else "among the changes that were tried"
            yield f"No fix was found {limit}. `podfit size` looks through a catalog of node types."


def advise(
    prepared: Prepared, outcome: BatchPlacement, policy: Policy, budget: Budget, seed: int, fixes: bool
) -> Advice:
    """Name the bottleneck of a placement that leaves pods out and, with `fixes`, look for changes that let them in."""
    plan = outcome.plan
    unplaced = len(prepared.queued) - len(plan) + len(prepared.stuck_daemons) + len(prepared.snapshot.refused)
    if not unplaced:
        return Advice()
    name = bottleneck(prepared, plan, budget.part(0.2).overtime(0.05))
    failed = outcome.kube.finished if policy == "kube" else outcome.impossible
    if not fixes:
        return Advice(name, needed=failed or len(plan) == len(prepared.queued))
    search = FixSearch(prepared, plan, policy, budget, seed)
    helpable = len(search.base.left)
    placed = plan.counts(len(prepared.problem.wanted))
    left = set(prepared.signature_of[search.base.left].tolist())
    if all(quota_in_the_way(prepared.problem, signature, placed) for signature in left):
        return Advice(name, beyond_help=unplaced, needed=True)
    fits = search.fits_unchanged(failed)
    if fits:
        return Advice(name)
    needed = fits is False
    found = search.run(needed)
    return Advice(name, found, unplaced - helpable, sought=True, cut_short=search.cut_short, needed=needed)
