"""How many more copies of this pod, workload or gang?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from podfit.answer import Answer, Frame, Section
from podfit.diagnosis.bottleneck import Obstacles, refusal_kind, stuck_pod
from podfit.encoding.arrays import NO_INTS, Ints
from podfit.encoding.bindings import Bindings
from podfit.output.placements import placements_table
from podfit.output.tables import Table
from podfit.output.text import counted
from podfit.questions.parts.copying import Copied, copy_name
from podfit.scenarios.copies import Original, read_original
from podfit.scenarios.notes import listing
from podfit.searching import DEFAULT_TIME_LIMIT, searching, stop_warnings
from podfit.solver.budget import Budget
from podfit.solver.copies import Copies, CopySearch, most_copies
from podfit.solver.placement import place_batch
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem

if TYPE_CHECKING:
    import polars as pl

    from podfit.scenarios.cluster import Cluster
    from podfit.scenarios.formats.sources import Source

_MOST_PODS, _MOST_SIGNATURES = 2_000_000, 10_000
"""Counting stops at this many pods or, where rules tell the copies apart, at this many kinds of pod."""


def headroom(
    cluster: Cluster,
    add: Source,
    *,
    time_limit: float = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
) -> Headroom:
    """Count the whole copies of some pods that fit, once the cluster's own pending pods have their places.

    Parameters
    ----------
    add
        Anything that `load` reads: a pod, a workload, a gang or a mix. All the pods that it wants are one copy.
    time_limit
        Seconds for the whole search.
    """
    with searching(time_limit, seed, deterministic) as budget:
        original = read_original(cluster, add)
        return Headroom(cluster, original, budget, seed)


class Headroom(Answer):
    """The answer of `headroom`."""

    question = "headroom"
    nodes = Frame()
    """`node`, the `pods` of copies that it takes, and what it is `limited_by`; the fullest first."""
    limits = Frame()
    """`limited_by`, `nodes`: what keeps the next pod off how many nodes."""

    def __init__(self, cluster: Cluster, original: Original, budget: Budget, seed: int) -> None:
        self._original, self._notes = original, list[str]()
        self.pods_per_copy = len(original.pods)
        allowed, refusal = _admission(original)
        copied = Copied(cluster.snapshot, original, 2)
        bound = most_copies(copied.prepared.problem.start, *copied.signatures)
        bound = bound if allowed is None else min(bound, allowed)
        offered = min(bound, max(_MOST_PODS // self.pods_per_copy, 1))
        if copied.alike:
            signatures = np.broadcast_to(copied.signatures[0], (offered + 1, self.pods_per_copy))
        else:
            offered = min(offered, max(_MOST_SIGNATURES // len(np.unique(copied.signatures[0])), 1))
            copied = Copied(cluster.snapshot, original, offered + 1) if offered > 1 else copied
            signatures = copied.signatures
        self._prepared, self._signatures = copied.prepared, signatures
        start, gangs = self._prepared.problem.start, self._prepared.problem.gangs
        own, own_kube, self._settled = self._own_pods(copied.first, budget, seed)

        search = CopySearch(start, gangs, signatures[:offered], seed)
        budget.report("the kube policy")
        kube, finished = search.under_kube(own_kube, budget.part(0.4)) if own_kube is not None else (None, False)
        self.kube_copies = kube.count if kube and finished else None
        """How many copies kube-scheduler would place whole, one after another; None if the time ran out first."""
        same_pods = own_kube is not None and np.array_equal(np.sort(own.signature), np.sort(own_kube.signature))
        best, self.bound = kube if kube and same_pods else Copies(0, own), bound
        # Room that is free only because some pending pods never had their turn is not room for copies.
        if self._settled or own_kube is not None:
            best, self.bound = search.best(own, best, bound, budget)
        self.copies, self._plan = best.count, best.plan
        self.status = "optimal" if self.copies == self.bound and (self._settled or not bound) else "feasible"

        stuck = stuck_pod(search.problem(own.signature, 0).after(best.plan), signatures[best.count], budget.overtime())
        obstacles, self.message = stuck or (None, "The search ended while there was room for more.")
        self.limited_by = obstacles.chief if obstacles else "the search"
        """The resource or the rule that stops the next copy."""
        if self.copies == allowed:
            self.limited_by, self.message = refusal
        elif self.copies == offered < self.bound:
            self._notes.append(f"Counting stopped at {counted(offered, 'copy', 'copies')}; more may fit.")
        self.tables = self._tables(obstacles)
        self._unmodelled = [*self._prepared.snapshot.unmodelled, *_gates_not_modelled(original)]
        shared = {name for pod in original.pods for name in pod.template.claims if name in original.snapshot.claims}
        if shared := shared - original.own_claims:
            self._notes.append(
                f"All copies mount the cluster's claim, which must allow that: {listing(sorted(shared))}."
            )
        self.warnings = [
            *dict.fromkeys(self._unmodelled + self._prepared.warnings + self._notes + stop_warnings(budget))
        ]

    def _own_pods(self, first: int, budget: Budget, seed: int) -> tuple[Bindings, Bindings | None, bool]:
        """The best plan for the cluster's pending pods; the kube policy's, if it finished; and whether that is all."""
        prepared = self._prepared
        self._queued = prepared.queued[prepared.queued < first]
        if not len(self._queued):
            return Bindings(), Bindings(), True
        problem = Problem(prepared.problem.start, prepared.signature_of[self._queued], prepared.problem.gangs)
        outcome = place_batch(problem, budget.part(0.5), prefer=None, seed=seed)
        if len(outcome.plan):
            self._notes.append(f"Room is kept first for the cluster's {counted(len(outcome.plan), 'pending pod')}.")
        if left := len(self._queued) - len(outcome.plan):
            self._notes.append(f"No place was found for {counted(left, 'pending pod')}, so no room is kept for them.")
        return outcome.plan, outcome.kube.plan if outcome.kube.finished else None, outcome.optimal

    def _tables(self, obstacles: Obstacles | None) -> dict[str, Table]:
        names = self._prepared.encoding.nodes.names
        pods = np.bincount(self._plan.node[self._of_copies], minlength=len(names))
        order = np.argsort(-pods, kind="stable")
        reasons = [*(obstacles.names if obstacles else ()), None]
        of_node = obstacles.of_node[order].tolist() if obstacles else [-1] * len(names)
        limits = [reasons[each] for each in of_node]
        return {
            "nodes": Table(
                {"node": str, "pods": int, "limited_by": str},
                [[names[node] for node in order.tolist()], pods[order].tolist(), limits],
            ),
            "limits": Table.of_rows({"limited_by": str, "nodes": int}, Counter(filter(None, limits)).most_common()),
        }

    @cached_property
    def _of_copies(self) -> Ints:
        """The steps of the plan that place a copy's pod."""
        return np.flatnonzero(~np.isin(self._plan.signature, self._prepared.signature_of[self._queued]))

    @cached_property
    def placements(self) -> pl.DataFrame:
        """`pod`, `node` in binding order, for the pending pods and the copies, which are named `NAME-copy-N`."""
        prepared, copies = self._prepared, self._signatures[: self.copies]
        names = prepared.names(self._queued)
        names += [copy_name(pod.name, number + 1) for number in range(len(copies)) for pod in self._original.pods]
        queue = np.concatenate([prepared.signature_of[self._queued], copies.ravel()])
        positions = Problem(prepared.problem.start, queue, {}).positions(self._plan)
        table = placements_table(prepared, NO_INTS, Bindings.join([prepared.daemons, self._plan]))
        table.columns["pod"] = prepared.names(prepared.daemon_pods) + [names[each] for each in positions.tolist()]
        return table.frame

    @property
    def proved_yes(self) -> bool:
        return self.copies > 0 and self._settled and not self._unmodelled

    @property
    def verdict(self) -> str:
        size = f" of {self.pods_per_copy:,} pods" * (self.pods_per_copy > 1)
        room = f"Room for {counted(self.copies, 'more copy', 'more copies')}{size}"
        if not self.copies:
            room = f"No room for a copy{size}" if not self.bound else f"Unknown: no room was found for a copy{size}"
        proof = f" (at most {self.bound:,})" * (self.bound > self.copies)
        doubt = ""
        if self.copies and self._unmodelled:
            doubt = f" But not all of the input is modelled. {' '.join(self._unmodelled[:3])}"
        elif self.copies and not self._settled:
            doubt = " But some of that room may be needed by pending pods that the search did not place."
        return f"{room}{proof}; limited by {self.limited_by}.{doubt}"

    def figures(self) -> dict[str, Any]:
        return {
            "copies": self.copies,
            "bound": self.bound,
            "status": self.status,
            "limited_by": self.limited_by,
            "message": self.message,
            "pods_per_copy": self.pods_per_copy,
            "kube_scheduler": {"copies": self.kube_copies},
        }

    def summary(self) -> Iterator[str | Section]:
        if self.kube_copies is None:
            yield "The time ran out before the kube-scheduler policy had placed all that it could."
        elif self.copies or self.kube_copies:
            yield f"kube-scheduler, taking one copy after another, would place {self.kube_copies:,}."
        yield f"The next pod: {self.message}"
        yield Section("What stops it", self.tables["limits"])
        if self.copies:
            yield Section("Pods of copies, by node", self.tables["nodes"])


def _admission(original: Original) -> tuple[int | None, tuple[str, str]]:
    """The most copies that would be let through to the scheduler; and the name and the words of what stops more."""
    if not original.snapshot.refused and any(pod.template.gang for pod in original.pods):
        for obstacle in Prepared(original.snapshot).problem.blocked.values():
            return 0, ("gang", f"Cannot start on any nodes: {obstacle}.")
    allowed, objection = original.allowed(original.pods)
    return allowed, (refusal_kind(objection), f"The API server would refuse it: {objection}.")


def _gates_not_modelled(original: Original) -> Iterator[str]:
    """A gang's `minResources` holds for the first copy. For later ones it follows only if its pods ask for as much."""
    asked: Counter[tuple[str, str]] = Counter()
    for pod in original.pods:
        asked.update({(pod.template.gang, name): amount for name, amount in (*pod.template.spec.requests, ("pods", 1))})
    for name in dict.fromkeys(pod.template.gang for pod in original.pods):
        gang = original.snapshot.gangs.get(name)
        if gang and any(amount > asked[name, resource] for resource, amount in gang.min_resources):
            yield f"The minResources of gang {name} exceed its pods' requests, which is not modelled for later copies."
