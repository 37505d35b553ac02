"""Does it fit, and where?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from podfit.answer import Answer, Frame, Section
from podfit.diagnosis.fixes import Advice, advise
from podfit.diagnosis.unplaced import unplaced_table, why_section
from podfit.diagnosis.utilisation import utilisation_section, utilisation_table
from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.errors import InputError
from podfit.encoding.model import workload_name
from podfit.encoding.spec import PODS
from podfit.output.placements import placements_table
from podfit.output.tables import Table
from podfit.output.text import amount, counted
from podfit.questions.parts.room import may_preempt, preemption_hint
from podfit.searching import DEFAULT_TIME_LIMIT, one_of, searching, stop_warnings
from podfit.solver.objectives import Prefer
from podfit.solver.placement import BatchPlacement, Policy, place_batch
from podfit.solver.prepared import Prepared

if TYPE_CHECKING:
    from podfit.scenarios.cluster import Cluster

_SHARE_FOR_FIXES, _SECONDS_KEPT_FOR_FIXES = 0.1, 1.0


def place(
    cluster: Cluster,
    *,
    policy: Policy = "optimal",
    maximize: str = PODS,
    prefer: Prefer = "score",
    fixes: bool = True,
    time_limit: float = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
) -> Plan:
    """Place the cluster's pending pods.

    Parameters
    ----------
    policy
        "optimal" searches for the best plan. "kube" does what kube-scheduler would, with gangs all or nothing.
    maximize
        What to admit most of in each priority tier, highest first: "pods" or the name of a resource.
    prefer
        Among plans that admit as much: the highest total "score", or "pack" on to the fewest nodes.
    fixes
        If pods are left out, use a tenth of the time to look for the smallest changes that let them in.
    time_limit
        Seconds for the whole search.
    deterministic
        Count work in place of time, so that the same input and `seed` always give the same plan.
    """
    one_of("policy", policy, "optimal", "kube")
    one_of("prefer", prefer, "score", "pack")
    with searching(time_limit, seed, deterministic) as budget:
        prepared = Prepared(cluster.snapshot)
        _check_resource(prepared, maximize)
        kept_back = min(_SHARE_FOR_FIXES, _SECONDS_KEPT_FOR_FIXES / time_limit) if fixes else 0
        kept_back += _SHARE_FOR_FIXES * may_preempt(prepared)
        outcome = place_batch(
            prepared.problem, budget.part(1 - kept_back), policy=policy, maximize=maximize, prefer=prefer, seed=seed
        )
        hint = preemption_hint(prepared, outcome.plan, budget.part(most=_SHARE_FOR_FIXES * time_limit), seed)
        advice = advise(prepared, outcome.plan, policy, budget.part(most=_SHARE_FOR_FIXES * time_limit), seed, fixes)
    return Plan(cluster, prepared, outcome, policy, maximize, hint + stop_warnings(budget), advice)


def _check_resource(prepared: Prepared, name: str) -> None:
    known = {*prepared.encoding.resources.names}
    if name not in known and len(prepared.queued):
        known.update(resource for node in prepared.snapshot.nodes for resource in node.allocatable)
        if name not in known:
            near = [each for each in sorted(known) if name.lower() in each] or get_close_matches(name, known, 1)
            hint = f"Did you mean {near[0]}?" if near else f"There are: {', '.join(sorted(known))}."
            raise InputError(f"maximize: no pod or node has the resource {name!r}. {hint}")


class Plan(Answer):
    """The answer of `place`."""

    question = "place"
    placements = Frame()
    """`pod`, `node`, in binding order. Where GPUs are shared, also `device` and `devices`."""
    unplaced = Frame()
    """`pod`, `reason`, `message`."""
    tiers = Frame()
    """`priority`, `value`, `bound`, `wanted`, highest first. A bound assumes the values of the tiers above it."""
    workloads = Frame()
    """`workload`, `wanted`, `placed`; those with pods left out come first."""
    utilisation = Frame()
    """`resource`, `allocatable`, and what is requested `before` and `after` the plan."""
    fixes = Frame()
    """`kind`, `change`, `size`, `least`, `targets`: changes that are shown to let the rest in, smallest first."""

    def __init__(
        self,
        cluster: Cluster,
        prepared: Prepared,
        outcome: BatchPlacement,
        policy: Policy,
        maximize: str,
        notes: list[str],
        advice: Advice,
    ) -> None:
        self.cluster, self.prepared, self.outcome, self.policy, self.maximize = (
            cluster,
            prepared,
            outcome,
            policy,
            maximize,
        )
        self.pods: Ints = np.concatenate(
            [prepared.daemon_pods, prepared.queued[prepared.problem.positions(outcome.plan)]]
        )
        """The placed pods, as indices into the snapshot's. `bindings` says where they go."""
        self.bindings = Bindings.join([prepared.daemons, outcome.plan])
        self.warnings = prepared.warnings + notes
        self.tables = {
            "tiers": self._tiers(),
            "placements": placements_table(prepared, self.pods, self.bindings),
            "unplaced": unplaced_table(prepared, outcome.plan, outcome.kube.refusals),
            "workloads": self._workloads(),
            "utilisation": utilisation_table(prepared.encoding, prepared.bound, self.bindings),
        }
        self.tables["fixes"] = advice.table()
        self._advice, self.bottleneck = advice, advice.bottleneck
        """The resource or the rule that stops most of the pods that are left out."""
        self.placed = len(self.pods)
        self.wanted = self.placed + len(self.tables["unplaced"])
        self.status = "optimal" if outcome.optimal else "feasible"
        """"optimal" when every tier meets its bound."""
        self.kube_placed = len(prepared.daemons) + len(outcome.kube.plan) if outcome.kube.finished else None
        """How many pods the kube policy places; None if the time ran out first."""

    def apply(self) -> Cluster:
        """The cluster with the plan carried out. The pods that it leaves out stay pending."""
        return self.cluster.bind(self.placements)

    @cached_property
    def fits(self) -> bool | None:
        """True, False if that is proved, else None. Under the kube policy: whether it placed every pod."""
        prepared = self.prepared
        if self.placed == self.wanted:
            return None if prepared.snapshot.unmodelled else True
        proved = self.outcome.impossible or prepared.snapshot.refused or len(prepared.stuck_daemons)
        return False if proved or (self.policy == "kube" and self.outcome.kube.finished) else None

    @property
    def proved_yes(self) -> bool:
        return self.fits is True

    @property
    def verdict(self) -> str:
        share, unmodelled = (
            f"{self.placed:,} of {counted(self.wanted, 'pending pod')}",
            self.prepared.snapshot.unmodelled,
        )
        if self.placed == self.wanted:
            nodes = counted(len(np.unique(self.bindings.node)), "node")
            done = f"{share} placed, on {nodes}" if self.wanted else "there are no pending pods"
            if not unmodelled:
                return f"Fits: {done}."
            return f"Unknown: {done}, but not all of the input is modelled. {' '.join(unmodelled[:3])}"
        if self.fits is None:
            return f"Unknown: {share} placed, and the search ended without proving that no plan places them all."
        if not self.prepared.snapshot.nodes:
            return f"Does not fit: there are no nodes for the {counted(self.wanted, 'pending pod')}."
        if self.policy == "kube":
            hope = "" if self.status == "optimal" else " The optimal policy may place more."
            return f"Does not fit under kube-scheduler: it places {share}.{hope}"
        return f"Does not fit: {share} placed{', and no plan does better' * (self.status == 'optimal')}."

    def figures(self) -> dict[str, Any]:
        return {
            "fits": self.fits,
            "status": self.status,
            "policy": self.policy,
            "maximize": self.maximize,
            "placed": self.placed,
            "wanted": self.wanted,
            "bottleneck": self.bottleneck,
            "kube_scheduler": {"placed": self.kube_placed},
        }

    def summary(self) -> Iterator[str | Section]:
        if self.policy == "optimal" and self.wanted:
            yield self._kube_sentence()
        if self.placed < self.wanted:
            yield from self._advice.sentences()
            tiers = self.tables["tiers"].columns
            columns = [[amount(self.maximize, each) for each in tiers[name]] for name in ("wanted", "value", "bound")]
            schema = {"priority": int, "wanted": str, "placed": str, "at most": str}
            yield Section(f"Admitted by priority ({self.maximize})", Table(schema, [tiers["priority"], *columns]))
        yield Section("Workloads", self.tables["workloads"])
        yield why_section(self.tables["unplaced"])
        yield utilisation_section(self.tables["utilisation"])

    def _kube_sentence(self) -> str:
        if self.kube_placed is None:
            return "The time ran out before the kube-scheduler policy had tried every pod."
        if self.kube_placed == self.wanted:
            return "kube-scheduler would place them all too."
        sentence = f"kube-scheduler, taking them in queue order, would place {self.kube_placed:,}"
        if self.maximize != PODS:
            used = self._amount(Bindings.join([self.prepared.daemons, self.outcome.kube.plan]).signature)
            total = amount(self.maximize, sum(self.tables["tiers"].columns["value"]))
            sentence += f", using {amount(self.maximize, self._in_units(used))} {self.maximize} against {total}"
        return f"{sentence}."

    def _amount(self, signatures: Ints) -> int:
        return sum(self.prepared.encoding.resources.column(self.maximize)[signatures].tolist())

    def _in_units(self, value: int) -> float:
        unit = self.prepared.encoding.resources.unit(self.maximize)
        return value / unit if value % unit else value // unit

    def _tiers(self) -> Table:
        """DaemonSet pods are charged before the search, and add the same to a tier's value and its bound."""
        prepared, priority = self.prepared, self.prepared.encoding.priority
        figures = {tier.priority: (tier.value, tier.bound, tier.asked) for tier in self.outcome.tiers}
        charged, stuck = prepared.daemons.signature, prepared.signature_of[prepared.stuck_daemons]
        for tier in {*priority[charged].tolist(), *priority[stuck].tolist()}:
            placed, left = (self._amount(each[priority[each] == tier]) for each in (charged, stuck))
            value, bound, asked = figures.get(tier, (0, 0, 0))
            figures[tier] = value + placed, bound + placed, asked + placed + left
        kind = float if prepared.encoding.resources.unit(self.maximize) > 1 else int
        rows = [(tier, *map(self._in_units, figures[tier])) for tier in sorted(figures, reverse=True)]
        return Table.of_rows({"priority": int, "value": kind, "bound": kind, "wanted": kind}, rows)

    def _workloads(self) -> Table:
        names, workload_of = self.prepared.workloads
        pending = np.bincount(workload_of[self.prepared.encoding.node_of_pod == -1], minlength=len(names))
        wanted = Counter(dict(zip(names, pending.tolist(), strict=True)))
        wanted.update(workload_name(each.pod.template) for each in self.prepared.snapshot.refused)
        placed = dict(zip(names, np.bincount(workload_of[self.pods], minlength=len(names)).tolist(), strict=True))
        rows = [(name, count, placed.get(name, 0)) for name, count in wanted.items() if count]
        rows.sort(key=lambda row: (row[2] - row[1], -row[1]))
        return Table.of_rows({"workload": str, "wanted": int, "placed": int}, rows)
