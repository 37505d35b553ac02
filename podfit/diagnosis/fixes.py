"""Search for the smallest changes to a cluster that are shown to let in the pods which a plan leaves out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np

from podfit.diagnosis.changes import (
    ProposedChange,
    imposed_request,
    lower_request,
    more_nodes,
    relaxations,
    request_steps,
    together,
    uncordon,
    worth_uncordoning,
)
from podfit.diagnosis.extra_nodes import node_lists
from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Mask
from podfit.encoding.imposed import ImposedRequest
from podfit.encoding.model import Node, distinct_templates, workload_name
from podfit.encoding.rules.gates import GATED
from podfit.encoding.spec import HOSTNAME
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.feasibility import place_all
from podfit.solver.placement import Policy
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem
from podfit.solver.sequential.scheduler import sequential_pass
from podfit.solver.verify.ordering import valid_part

T = TypeVar("T")
_Series: TypeAlias = Callable[[int, Budget, bool], bool | None]
"""Whether the pods fit after the change of that number, in that time, with or without a search."""
_KINDS = ("uncordon", "tolerate", "relax_selector", "add_nodes", "relax_rule", "lower_request", "several")
"""Among fixes of one size, the least drastic first."""
_MOST_SHAPES = 4
_MOST_RELAXATIONS = 8
_MOST_TRIED_SINGLY = 16
_FEW_PODS = 200
_FEW_TRIES = 5


@dataclass(frozen=True)
class Fix:
    change: ProposedChange
    least: bool
    """It is proved that no smaller version of the change would do, and that doing nothing would not either."""


@dataclass(frozen=True)
class FixTrial:
    """A cluster, and a plan for those of its pending pods that room can help."""

    prepared: Prepared
    problem: Problem
    queued: Ints
    plan: Bindings
    fits: bool | None = None

    @property
    def left(self) -> Ints:
        """The pods that the plan leaves out, as indices into the snapshot's."""
        return np.delete(self.queued, self.problem.positions(self.plan))


def _helpable(prepared: Prepared) -> tuple[Problem, Ints]:
    """The problem without the pods that are gated or whose gang cannot start on any nodes, and its pods."""
    problem = prepared.problem
    waiting = np.flatnonzero(problem.wanted).tolist()
    held = {one for one in waiting if any(each.reason == GATED for each in problem.encoding.rules(one).of_kind(Mask))}
    for quorum in problem.quorums:
        if not quorum.met(problem.wanted * ~np.isin(np.arange(len(problem.wanted)), list(held))):
            held.update(quorum.members)
    kept = ~np.isin(problem.queue, [*held, *problem.blocked])
    if kept.all():
        return problem, prepared.queued
    return Problem(problem.start, problem.queue[kept], problem.gangs), prepared.queued[kept]


class FixSearch:
    """Every fix is checked by encoding the changed cluster and placing its pods, starting from the plan at hand."""

    def __init__(self, prepared: Prepared, plan: Bindings, policy: Policy, budget: Budget, seed: int) -> None:
        self._policy = policy
        self._budget = budget
        self._seed = seed
        problem, queued = _helpable(prepared)
        self.base = FixTrial(prepared, problem, queued, plan)
        self._is_small = len(queued) <= _FEW_PODS
        """Then a change that greedy packing does not settle is worth a search."""
        self._has_few_tries = not self._is_small and _seconds_to_try(self.base) * _FEW_TRIES > budget.left
        """Then the time goes to finding one fix, and none to proving it the least."""
        self._more_room_never_hurts = policy == "optimal" and not prepared.problem.blocked
        """Then a change that fails rules out the smaller ones. kube-scheduler may place fewer pods in more room."""
        self.cut_short = False
        """Whether a change went untried or undecided for lack of time."""

    def fits_unchanged(self, all_pods_failed: bool) -> bool | None:
        """Whether the pods that room can help get in with no change; None if that is not known.

        `all_pods_failed` is a proof about all the pending pods, which may rest on those that room cannot help.
        """
        base = self.base
        if base.problem is base.prepared.problem or self._policy == "kube":
            return False if all_pods_failed else None
        return place_all(base.problem, base.plan, self._budget.part(0.3), self._seed).fits

    def run(self, needed: bool) -> list[Fix]:
        """The smallest first. Unless some change is proved to be `needed`, none is the least."""
        base = self.base
        if _seconds_to_try(base) > self._budget.left:
            self.cut_short = True
            return []
        self._budget.report("looking for a fix")
        changes = relaxations(base.prepared, base.problem.after(base.plan), base.left)[:_MOST_RELAXATIONS]
        fixes = list(self._more_nodes(base, self._budget.part(0.7 if changes else 0.9)))
        if fixes and self._has_few_tries:
            self.cut_short = True
            return [Fix(fix.change, least=needed and fix.least) for fix in fixes]
        helpful = []
        for change in self._worth_trying(changes):
            trial = self._try(base, change, self._budget.part(0.2), self._is_small)
            if trial.fits and change.kind == "uncordon":
                fixes.append(self._fewest_uncordoned(trial))
            elif trial.fits:
                fixes.append(Fix(change, least=change.is_single))
            elif len(trial.left) < len(base.left):
                helpful.append(change)
        fixes += self._lower_requests(base, self._budget.part(0.6))
        if not fixes:
            fixes += self._combined(helpful)
        fixes.sort(key=lambda fix: (fix.change.size, _KINDS.index(fix.change.kind)))
        return [Fix(fix.change, least=needed and fix.least) for fix in fixes]

    def _worth_trying(self, changes: list[ProposedChange]) -> list[ProposedChange]:
        """A change that helps only some of the pods that are left out needs others beside it, and so several tries."""
        if not self._has_few_tries:
            return changes
        prepared = self.base.prepared
        left = self.base.left
        workloads = set(map(workload_name, distinct_templates(prepared.snapshot.pods[pod] for pod in left.tolist())))
        empty = State(prepared.encoding)
        signatures = set(prepared.signature_of[left].tolist())
        uncordoning_helps = all(worth_uncordoning(empty, each).any() for each in signatures)
        whole = [
            each
            for each in changes
            if (uncordoning_helps if each.kind == "uncordon" else workloads.issubset(each.targets))
        ]
        self.cut_short |= len(whole) < len(changes)
        return whole

    def _try(self, base: FixTrial, change: ProposedChange, budget: Budget, search: bool = True) -> FixTrial:
        """Place the pods in the changed cluster. With no time for that, `base` is returned undecided."""
        seconds = _seconds_to_try(base)
        if seconds > self._budget.left:
            self.cut_short = True
            return FixTrial(base.prepared, base.problem, base.queued, base.plan)
        budget.count(seconds)
        prepared = Prepared(change.apply(base.prepared.snapshot))
        problem, queued = _helpable(prepared)
        return self._place(base, FixTrial(prepared, problem, queued, Bindings()), budget, search)

    def _place(self, base: FixTrial, changed: FixTrial, budget: Budget, search: bool) -> FixTrial:
        """Place the pods of the `changed` cluster, which has no plan yet."""
        prepared = changed.prepared
        problem = changed.problem
        if self._policy == "kube":
            kube = sequential_pass(problem, self._budget, self._seed)
            plan = kube.plan
            fits = len(plan) == len(changed.queued) if kube.finished else None
        else:
            pods = base.queued[base.problem.positions(base.plan)]
            kept = Bindings(prepared.signature_of[pods], base.plan.node, base.plan.devices)
            start = valid_part(problem, kept, budget)
            attempt = place_all(problem, start, budget, self._seed, search=search)
            plan = attempt.plan
            fits = attempt.fits
        if len(prepared.stuck_daemons) > len(base.prepared.stuck_daemons):
            fits = False
        if fits is None and not budget.left:
            self.cut_short = True
        return FixTrial(prepared, problem, changed.queued, plan, fits)

    def _changing(self, base: FixTrial, change: Callable[[int], ProposedChange]) -> _Series:
        return lambda number, budget, search: self._try(base, change(number), budget, search).fits

    def _keeping_first(self, base: FixTrial, grown: FixTrial, new_nodes: Ints) -> _Series:
        """The cluster of `grown` with only the first so many of its `new_nodes`. That needs no new encoding."""

        def attempt(count: int, budget: Budget, search: bool) -> bool | None:
            budget.count(_seconds_to_try(base) / 4)
            state = grown.problem.start.copy()
            state.delete(new_nodes[count:])
            problem = Problem(state, grown.problem.queue, grown.problem.gangs)
            return self._place(base, replace(grown, problem=problem), budget, search).fits

        return attempt

    def _has_time(self, budget: Budget) -> bool:
        if budget.left:
            return True
        self.cut_short = True
        return False

    def _bisect(self, attempt: _Series, enough: int, budget: Budget, guess: int = 0) -> tuple[int, set[int]]:
        """The first of a series of changes that is found to work, and those that are proved not to.

        Number `enough` works, and number 0 is no change. Greedy packing comes close, so the search then starts just
        below what that reached.
        """
        refuted: set[int] = set()
        guesses = [guess, guess - 1]
        searches = [True]
        if self._policy == "optimal":
            searches = [False] if self._has_few_tries else [False, True]
        for search in searches:
            low = max(refuted, default=0)
            while enough - low > 1 and budget.left:
                middle = next((each for each in guesses if low < each < enough), (low + enough) // 2)
                fits = attempt(middle, budget.part(0.5 if search else 1), search)
                if fits:
                    enough = middle
                else:
                    low = middle
                if fits is False:
                    refuted.add(middle)
            guesses = [enough - 1]
        return enough, refuted

    def _fewest_uncordoned(self, trial: FixTrial) -> Fix:
        """The nodes that took the most pods are kept. Other choices of nodes are not tried."""
        nodes = self.base.prepared.encoding.nodes
        opened = np.flatnonzero(nodes.cordoned & ~trial.prepared.encoding.nodes.cordoned)
        taken = np.bincount(trial.plan.node, minlength=len(nodes))[opened]
        names = [nodes.names[node] for node in opened[np.argsort(-taken, kind="stable")].tolist()]
        attempt = self._changing(self.base, partial(_first, uncordon, names))
        count, _ = self._bisect(attempt, len(names), self._budget.part(0.3))
        return Fix(uncordon(names[:count]), least=count == 1)

    def _more_nodes(self, base: FixTrial, budget: Budget) -> Iterator[Fix]:
        """Nodes like one that is there or, if no one kind will do, a mix."""
        left = base.prepared.signature_of[base.left]
        for models in node_lists(base.problem.encoding, left, few_tries=self._has_few_tries):
            if not self._has_time(budget):
                return
            trial = self._try(base, more_nodes(models), budget, search=False)
            if trial.fits is None and self._is_small:
                trial = self._try(base, more_nodes(models), budget.part(0.3))
            if trial.fits:
                yield self._fewest_nodes(base, trial, models, budget)
                return

    def _fewest_nodes(self, base: FixTrial, grown: FixTrial, models: list[Node], budget: Budget) -> Fix:
        """`grown` has copies of all the `models`, and fits. Of a mix, only the shorter starts of the list are tried."""
        first_new = len(base.problem.start.free)
        used = grown.problem.used(grown.plan)[first_new:]
        # Those that took pods come first, so that the shortest start of the list that works has no idle kind.
        order = np.argsort(~used, kind="stable")
        models = [models[at] for at in order.tolist()]
        change = partial(_first, more_nodes, models)
        if self._policy == "kube" or _daemons_need_other_pods(grown.prepared):
            attempt = self._changing(base, change)
        else:
            attempt = self._keeping_first(base, grown, first_new + order)
            # Dropping the idle nodes is quick, and is worth going a little over the time.
            budget = budget.overtime(0.1)
        count, refuted = self._bisect(attempt, len(models), budget, int(used.sum()))
        if count > 1 and any(each is not models[0] for each in models[:count]):
            return Fix(change(count), least=False)
        if self._more_room_never_hurts and not _spreads_over_hosts(base.problem):
            return Fix(change(count), least=count == 1 or count - 1 in refuted)
        if count > _MOST_TRIED_SINGLY or self._has_few_tries:
            return Fix(change(count), least=False)
        least = True
        for fewer in sorted(set(range(1, count)) - refuted):
            fits = attempt(fewer, budget.part(0.5), True)
            if fits:
                return Fix(change(fewer), least)
            if fits is None:
                least = False
        return Fix(change(count), least)

    def _lower_requests(self, base: FixTrial, budget: Budget) -> Iterator[Fix]:
        """Only where the pods that are left are of one workload, and by half at most."""
        names, workload_of = base.prepared.workloads
        owners = np.unique(workload_of[base.left])
        signatures = np.unique(base.prepared.signature_of[base.left])
        if len(owners) > 1 or len(signatures) > _MOST_SHAPES:
            return
        workload = names[owners[0]]
        pods = base.prepared.snapshot.pods
        pending = distinct_templates(pods[pod] for pod in base.prepared.queued.tolist())
        templates = [each for each in pending if workload_name(each) == workload]
        specs = [each.spec for each in distinct_templates(pods[pod] for pod in base.left.tolist())]
        largest_requests = dict(sorted(pair for spec in specs for pair in spec.requests))
        for resource, amount in largest_requests.items():
            if self._has_time(budget):
                yield from self._lower_request(base, workload, imposed_request(templates, resource), amount, budget)

    def _lower_request(
        self, base: FixTrial, workload: str, imposed: ImposedRequest, old: int, budget: Budget
    ) -> Iterator[Fix]:
        """To a round amount, which is the least change only if one unit more is proved too much."""
        if imposed.least is None:
            return
        lowest = max(imposed.least, imposed.fixed + 1)
        amounts = [old, *(each for each in request_steps(imposed.resource, old) if each >= lowest)]
        lowered = partial(lower_request, workload, imposed, old)
        if len(amounts) == 1 or not self._try(base, lowered(amounts[-1]), budget.part(0.3), self._is_small).fits:
            return
        attempt = self._changing(base, lambda step: lowered(amounts[step]))
        step, refuted = self._bisect(attempt, len(amounts) - 1, budget)
        new = amounts[step]
        least = new + 1 == old
        if not least and self._more_room_never_hurts and (step == 1 or step - 1 in refuted):
            least = self._try(base, lowered(new + 1), budget.part(0.5)).fits is False
        yield Fix(lowered(new), least)

    def _combined(self, helpful: list[ProposedChange]) -> Iterator[Fix]:
        """Take each relaxation that lets more pods in, and then add nodes or lower a request for the rest."""
        trial = self.base
        taken: list[ProposedChange] = []
        for change in helpful:
            if not self._has_time(self._budget):
                return
            after = self._try(trial, change, self._budget.part(0.2), self._is_small)
            if len(after.left) < len(trial.left):
                trial = after
                taken.append(change)
            if trial.fits:
                yield Fix(together(taken), least=False)
                return
        if not taken:
            return
        for find_rest in (self._more_nodes, self._lower_requests):
            for fix in find_rest(trial, self._budget):
                yield Fix(together([*taken, fix.change]), least=False)
                return


def _spreads_over_hosts(problem: Problem) -> bool:
    """Then a new node is a new, empty domain, which can keep pods off the others."""
    specs = (problem.encoding.templates[each].spec for each in np.flatnonzero(problem.wanted).tolist())
    return any(term.hard and term.topology_key == HOSTNAME for spec in specs for term in spec.spread)


def _daemons_need_other_pods(prepared: Prepared) -> bool:
    """Then whether a DaemonSet pod starts on a new node may depend on which other nodes are added."""
    signatures = np.unique(prepared.daemons.signature).tolist()
    return any(prepared.encoding.rules(each).others_can_help for each in signatures)


def _seconds_to_try(base: FixTrial) -> float:
    """Roughly what it takes to encode the cluster again, which cannot be cut short."""
    return 2e-3 + 2e-6 * len(base.prepared.snapshot.pods) + 3e-5 * len(base.prepared.encoding.signatures)


def _first(change: Callable[[Sequence[T]], ProposedChange], targets: Sequence[T], count: int) -> ProposedChange:
    return change(targets[:count])
