"""When pods are left out: what stops them, and the smallest changes that are shown to let them all in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from podfit.diagnosis.bottleneck import bottleneck
from podfit.diagnosis.changes import (
    Change,
    lower_request,
    more_nodes,
    relaxations,
    request_steps,
    together,
    uncordon,
)
from podfit.encoding.arrays import Ints, group_rows
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Mask
from podfit.encoding.model import Node
from podfit.encoding.rules.gates import GATED
from podfit.encoding.spec import HOSTNAME
from podfit.encoding.state import State
from podfit.output.tables import Table
from podfit.output.text import counted
from podfit.solver.budget import Budget
from podfit.solver.couplings import Couplings
from podfit.solver.feasibility import place_all
from podfit.solver.placement import Policy
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem
from podfit.solver.sequential.scheduler import sequential_pass
from podfit.solver.verify.ordering import valid_part

T = TypeVar("T")
_KINDS = ("uncordon", "tolerate", "relax_selector", "add_nodes", "relax_rule", "lower_request", "several")
"""Among fixes of one size, the least drastic first."""
_CONTROL_PLANE = {"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}
_MOST_SHOWN, _MOST_SHAPES = 4, 4
_MOST_RELAXATIONS, _MOST_MODELS, _MOST_NEW_NODES, _FEW_PODS = 8, 12, 5000, 200


@dataclass(frozen=True)
class Fix:
    change: Change
    least: bool
    """It is proved that the same change, one step smaller, would not do."""


@dataclass(frozen=True)
class Trial:
    """A cluster, and a plan for those of its pending pods that room can help."""

    prepared: Prepared
    problem: Problem
    queued: Ints
    plan: Bindings
    fits: bool | None = None

    @property
    def left(self) -> Ints:
        return np.delete(self.queued, self.problem.positions(self.plan))


@dataclass(frozen=True)
class Advice:
    bottleneck: str | None = None
    fixes: Sequence[Fix] = ()
    beyond_help: int = 0
    """The pods that are refused, gated or in a gang that cannot start, and DaemonSet pods with no room."""
    sought: bool = False

    def table(self) -> Table:
        rows = [
            (fix.change.kind, fix.change.text, fix.change.size, fix.least, fix.change.targets) for fix in self.fixes
        ]
        return Table.of_rows({"kind": str, "change": str, "size": int, "least": bool, "targets": list[str]}, rows)

    def sentences(self) -> Iterator[str]:
        if self.bottleneck:
            yield f"The bottleneck is {self.bottleneck}."
        for number, fix in enumerate(self.fixes[:_MOST_SHOWN]):
            doubt = " (not proved least)" * (not fix.least)
            yield f"{'Or' if number else 'The smallest fix found, checked by placing again'}: {fix.change.text}{doubt}."
        if self.fixes and self.beyond_help:
            yield f"That leaves aside {counted(self.beyond_help, 'pod')}, which more room cannot let in."
        if self.sought and not self.fixes:
            yield "No fix was found in the time kept for that. `podfit size` looks through a catalog of node types."


def advise(prepared: Prepared, plan: Bindings, policy: Policy, budget: Budget, seed: int, fixes: bool) -> Advice:
    unplaced = len(prepared.queued) - len(plan) + len(prepared.stuck_daemons) + len(prepared.snapshot.refused)
    if not unplaced:
        return Advice()
    name = bottleneck(prepared, plan, budget.part(0.2).overtime(0.05))
    if not fixes:
        return Advice(name)
    search = FixSearch(prepared, plan, policy, budget, seed)
    helpable = len(search.base.left)
    return Advice(name, search.run(), unplaced - helpable, sought=helpable > 0)


def _helpable(prepared: Prepared) -> tuple[Problem, Ints]:
    """The problem without the pods that are gated or whose gang cannot start on any nodes, and its pods."""
    problem = prepared.problem
    waiting = np.flatnonzero(problem.wanted).tolist()
    held = {one for one in waiting if any(each.reason == GATED for each in problem.encoding.rules(one).of_kind(Mask))}
    for quorum in problem.quorums:
        if not quorum.met(problem.wanted * ~np.isin(np.arange(len(problem.wanted)), list(held))):
            held.update(quorum.members)
    kept = ~np.isin(problem.queue, [*held, *problem.blocked])
    return problem if kept.all() else Problem(problem.start, problem.queue[kept], problem.gangs), prepared.queued[kept]


class FixSearch:
    """Every fix is checked by encoding the changed cluster and placing its pods, starting from the plan at hand."""

    def __init__(self, prepared: Prepared, plan: Bindings, policy: Policy, budget: Budget, seed: int) -> None:
        self.policy, self.budget, self.seed = policy, budget, seed
        problem, queued = _helpable(prepared)
        self.base = Trial(prepared, problem, queued, plan)
        self._is_small = len(queued) <= _FEW_PODS
        """Then a change that greedy packing does not settle is worth a search."""

    def run(self) -> list[Fix]:
        """The smallest first."""
        base, helpful = self.base, []
        if not len(base.left) or _seconds_to_try(base) > self.budget.left:
            return []
        self.budget.report("looking for a fix")
        changes = relaxations(base.prepared, base.problem.after(base.plan), base.left)[:_MOST_RELAXATIONS]
        fixes = list(self._more_nodes(base, self.budget.part(0.7 if changes else 0.9)))
        for change in changes:
            trial = self._try(base, change, self.budget.part(0.2), self._is_small)
            if trial.fits:
                fixes.append(
                    self._fewest_uncordoned(trial) if change.kind == "uncordon" else Fix(change, change.size == 1)
                )
            elif len(trial.left) < len(base.left):
                helpful.append(change)
        fixes += self._lower_requests(base, self.budget.part(0.6))
        if not fixes:
            fixes += self._combined(helpful)
        return sorted(fixes, key=lambda fix: (fix.change.size, _KINDS.index(fix.change.kind)))

    def _try(self, base: Trial, change: Change, budget: Budget, search: bool = True) -> Trial:
        seconds = _seconds_to_try(base)
        if seconds > self.budget.left:
            return base
        budget.count(seconds)
        prepared = Prepared(change.apply(base.prepared.snapshot))
        problem, queued = _helpable(prepared)
        if self.policy == "kube":
            kube = sequential_pass(problem, self.budget, self.seed)
            plan, fits = kube.plan, len(kube.plan) == len(queued) if kube.finished else None
        else:
            pods = base.queued[base.problem.positions(base.plan)]
            kept = Bindings(prepared.signature_of[pods], base.plan.node, base.plan.devices)
            start = valid_part(problem, Couplings(problem.encoding, problem.wanted), kept, budget)
            attempt = place_all(problem, start, budget, self.seed, search=search)
            plan, fits = attempt.plan, attempt.fits
        if len(prepared.stuck_daemons) > len(base.prepared.stuck_daemons):
            fits = False
        return Trial(prepared, problem, queued, plan, fits)

    def _least(self, base: Trial, change: Callable[[int], Change], enough: int, budget: Budget, guess: int = 0) -> Fix:
        """Bisect for the smallest of a series of changes, of which number `enough` works and number 0 is none.

        Greedy packing comes close, so the search then starts just below what that reached.
        """
        refuted, guesses = {0}, [guess, guess - 1]
        for search in (False, True) if self.policy == "optimal" else (True,):
            low = max(refuted)
            while enough - low > 1 and budget.left:
                middle = next((each for each in guesses if low < each < enough), (low + enough) // 2)
                fits = self._try(base, change(middle), budget.part(0.5 if search else 1), search).fits
                refuted.update([middle] * (fits is False))
                low, enough = (low, middle) if fits else (middle, enough)
            guesses = [enough - 1]
        return Fix(change(enough), enough - 1 in refuted)

    def _fewest_uncordoned(self, trial: Trial) -> Fix:
        """The nodes that took the most pods are kept."""
        nodes = self.base.prepared.encoding.nodes
        opened = np.flatnonzero(nodes.cordoned & ~trial.prepared.encoding.nodes.cordoned)
        taken = np.bincount(trial.plan.node, minlength=len(nodes))[opened]
        names = [nodes.names[node] for node in opened[np.argsort(-taken, kind="stable")].tolist()]
        change = self._least(self.base, partial(_first, uncordon, names), len(names), self.budget.part(0.3)).change
        return Fix(change, change.size == 1)

    def _more_nodes(self, base: Trial, budget: Budget) -> Iterator[Fix]:
        """Nodes like one that is there or, if no one kind will do, a mix."""
        for series in _node_series(base):
            if not budget.left:
                return
            trial = self._try(base, more_nodes(series), budget, search=False)
            if trial.fits is None and self._is_small:
                trial = self._try(base, more_nodes(series), budget.part(0.3))
            if not trial.fits:
                continue
            # Those that took pods come first, so that the shortest start of the series that works has no idle kind.
            used = np.bincount(trial.plan.node, minlength=len(trial.problem.start.free))[-len(series) :] > 0
            ordered = [series[at] for at in np.argsort(~used, kind="stable").tolist()]
            fix = self._least(base, partial(_first, more_nodes, ordered), len(series), budget, int(used.sum()))
            yield Fix(fix.change, fix.least and (fix.change.size == 1 or all(each is series[0] for each in series)))
            return

    def _lower_requests(self, base: Trial, budget: Budget) -> Iterator[Fix]:
        """Only where the pods that are left are of one workload, and by half at most."""
        names, workload_of = base.prepared.workloads
        owners, signatures = np.unique(workload_of[base.left]), np.unique(base.prepared.signature_of[base.left])
        if len(owners) > 1 or len(signatures) > _MOST_SHAPES:
            return
        specs = [base.prepared.encoding.templates[each].spec for each in signatures.tolist()]
        for resource, amount in dict(sorted(pair for spec in specs for pair in spec.requests)).items():
            steps = [amount, *request_steps(resource, amount)]

            def change(count: int, resource: str = resource, steps: Sequence[int] = steps) -> Change:
                return lower_request(names[owners[0]], resource, steps[0], steps[count])

            if (
                len(steps) > 1
                and budget.left
                and self._try(base, change(len(steps) - 1), budget.part(0.3), self._is_small).fits
            ):
                yield self._least(base, change, len(steps) - 1, budget)

    def _combined(self, helpful: list[Change]) -> Iterator[Fix]:
        """Take each relaxation that lets more pods in, and then add nodes or lower a request for the rest."""
        trial, taken = self.base, list[Change]()
        for change in helpful:
            if not self.budget.left:
                return
            if len((after := self._try(trial, change, self.budget.part(0.2), self._is_small)).left) < len(trial.left):
                trial, taken = after, [*taken, change]
            if trial.fits:
                yield Fix(together(taken), least=False)
                return
        for last in (self._more_nodes, self._lower_requests) if taken else ():
            for fix in last(trial, self.budget):
                yield Fix(together([*taken, fix.change]), least=False)
                return


def _seconds_to_try(base: Trial) -> float:
    """Roughly what it takes to encode the cluster again, which cannot be cut short."""
    return 2e-3 + 3e-6 * len(base.prepared.snapshot.pods) + 4e-5 * len(base.prepared.encoding.signatures)


def _first(change: Callable[[Sequence[T]], Change], series: Sequence[T], count: int) -> Change:
    return change(series[:count])


def _node_series(base: Trial) -> Iterator[list[Node]]:
    """Lists of nodes to copy that should be more than enough for the pods that are left; the most promising first."""
    encoding, nodes = base.problem.encoding, base.prepared.snapshot.nodes
    signatures, counts = np.unique(base.prepared.signature_of[base.left], return_counts=True)
    if not nodes:
        return
    empty = State(encoding)
    masks = {id(mask): mask for mask in (encoding.rules(each).allowed for each in signatures.tolist())}
    templates = [encoding.templates[each] for each in signatures.tolist()]
    keys = {
        term.topology_key
        for each in templates
        for term in (*each.spec.spread, *each.spec.affinity, *each.spec.anti_affinity)
    }
    region = group_rows(np.zeros(len(nodes), np.int64), *map(encoding.nodes.domains, sorted(keys - {HOSTNAME})))[1]
    control = np.array([not _CONTROL_PLANE.isdisjoint(node.labels) for node in nodes])
    models, _ = group_rows(encoding.resources.allocatable, region, control, encoding.nodes.cordoned, *masks.values())
    models = np.sort(models[~encoding.nodes.cordoned[models]])
    room = np.array(
        [np.minimum(empty.copies(each)[models], count) for each, count in zip(signatures.tolist(), counts, strict=True)]
    )
    if not room.any(axis=1).all():
        return
    # Roughly how many of each model it takes: by the resource that runs out first, and with each shape on its own.
    capacity = np.maximum(encoding.resources.allocatable[models], 1)
    demand = ((room > 0) * counts[:, None]).T.astype(float) @ encoding.resources.demand[signatures]
    apart = np.ceil(counts[:, None] / np.maximum(room, 1) * (room > 0))
    fewest, ample = np.maximum(np.ceil((demand / capacity).max(axis=1)), apart.max(axis=0)), apart.sum(axis=0)
    price = np.array([nodes[model].price or 1.0 for model in models.tolist()])
    bulk = (capacity / capacity.max(axis=0)).sum(axis=1)
    order = np.lexsort((bulk, fewest * price, control[models], -(counts @ (room > 0))))
    alone = [nodes[models[order[0]]]] if room[:, order[0]].all() else []
    if alone:
        yield alone * min(int(ample[order[0]]), _MOST_NEW_NODES)
    covering = {int(order[np.argmax(each[order] > 0)]) for each in room}
    _, first_of_region = np.unique(region[models[order]], return_index=True)
    mix = [at for at in dict.fromkeys([*sorted(covering), *order[first_of_region].tolist()]) if room[:, at].any()]
    if len(mix := mix[:_MOST_MODELS]) > 1:
        rounds = min(int(counts.sum()), _MOST_NEW_NODES // len(mix))
        yield [nodes[models[at]] for _ in range(rounds) for at in mix]
    # DaemonSets and rules take some of the room, so the last try has a node for every pod.
    if alone and counts.sum() > ample[order[0]]:
        yield alone * min(int(counts.sum()), _MOST_NEW_NODES)
