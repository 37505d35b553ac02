"""Admit pending pods one at a time, each on the node that takes the fewest removals."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from podfit.encoding.arrays import NO_INTS, UNLIMITED, Bools, Floats, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Exclusion
from podfit.encoding.gangs import Quorum
from podfit.solver.budget import Budget
from podfit.solver.moves.board import Board
from podfit.solver.moves.progress import Progress
from podfit.solver.moves.task import NOWHERE, Task

_NODES_TRIED, _DOMAINS_TRIED, _MOST_COPIES = 6, 4, 32


def removals(task: Task, free: Ints, residents: Bindings, signature: int, copies: int = 1) -> Ints:
    """(nodes, copies): the fewest residents that must leave for 1, 2, ... pods to fit, if the largest leave first."""
    demand = task.encoding.resources.demand
    least = np.zeros((len(free), copies), np.int64)
    counts = np.bincount(residents.node, minlength=len(free))
    first = np.cumsum(counts) - counts
    for column in np.flatnonzero(demand[signature][: len(task.encoding.resources.requested_columns)]).tolist():
        short = np.arange(1, copies + 1) * float(demand[signature, column]) - free[:, column, None]
        if (short > 0).any():
            amounts = demand[:, column][residents.signature]
            freed = np.append(0, np.cumsum(amounts[np.lexsort((-amounts, residents.node))], dtype=float))
            taken = np.searchsorted(freed, (freed[first, None] + short) * (1 - 1e-15)) - first[:, None]
            np.maximum(least, np.where(taken > counts[:, None], UNLIMITED, taken), out=least, where=short > 0)
    for each in task.encoding.rules(signature).of_kind(Exclusion):
        clashing = np.bincount(residents.node[task.members(each.counter)[residents.signature]], minlength=len(free))
        np.maximum(least, (clashing * (each.counter.topology.domain >= 0))[:, None], out=least)
    return least


def fewest_removals(task: Task, needed: Ints, budget: Budget) -> int:
    """A bound on the disruption of any plan that admits `needed` (signatures,) pods.

    Each signature is judged alone. Whatever a pod's place is said to be worth, the removals are at least the worth of
    all its pods, less the most that each node could gain by trading removals for places.
    """
    bound = 0
    for signature in np.flatnonzero(needed)[np.argsort(-(task.size * needed)[needed > 0])].tolist():
        if not budget.left:
            break
        budget.count_arrays(200, len(task.homes) + len(task.optional))
        most = np.minimum(task.copies(task.problem.start, signature), needed[signature])
        if not 0 < most.max() <= _MOST_COPIES:
            continue
        places = np.arange(1, most.max() + 1)
        least = removals(task, task.now.free, task.homes, signature, len(places))
        least = np.where(places <= most[:, None], least, UNLIMITED)[most > 0]
        steps = np.diff(least, prepend=0)[least < UNLIMITED]
        for worth in np.unique(np.append(steps, (least / places)[least < UNLIMITED]))[:200].tolist():
            gains = np.maximum((worth * places - least).max(axis=1), 0).sum()
            bound = max(bound, int(np.ceil(worth * needed[signature] - gains - 1e-6)))
    return bound


class Clearer:
    def __init__(self, progress: Progress) -> None:
        self.progress, self.task = progress, progress.task
        task = self.task
        rank = np.unique(task.encoding.priority, return_inverse=True)[1]
        self._cost: Floats = 1 + 0.1 * (rank / (rank.max() + 1) if task.evicting else task.size / task.size.max())
        """(signatures,): of removing one pod. A gang with no member to spare goes whole."""
        self._tied: Bools = np.array([bool(each.colocations) for each in task.encoding.templates], bool)
        self._tied[[each for quorum in task.problem.quorums for each in quorum.members]] = True
        self._estimated: tuple[int, Ints, Floats] = -1, NO_INTS, np.zeros(0)
        """The last signature that `_removals` was asked about, with the free room then and the answer."""
        self._survival = {each: survival for survival in task.survivals for each in survival.quorum.members}
        for survival in task.survivals:
            if any(task.running[list(signatures)].sum() == least for signatures, least in survival.quorum.needs):
                members = list(survival.quorum.members)
                self._cost[members] *= task.running[members].sum() if survival.expendable else 1e6

    def run(self, layout: Bindings, budget: Budget) -> None:
        """Admit what a layout leaves waiting, the highest priority first."""
        task, board = self.task, Board(self.task, layout, self.progress.rng)
        board.loose &= task.runs
        hopeless, checkpoints = set[int](), []
        for pods, quorum in self._units(layout):
            if not budget.left:
                break
            if quorum is None and task.signature[pods[0]] in hopeless:
                continue
            if self._admit_unit(board, pods, quorum, budget):
                checkpoints.append(board.layout)
            elif not len(task.targets_of(int(task.signature[pods[0]]))):
                hopeless.add(int(task.signature[pods[0]]))
            if len(checkpoints) > 16:
                del checkpoints[-2::-2]
        finishing = budget.overtime()
        while checkpoints and finishing.left and not self.progress.offer(checkpoints.pop(), finishing).itinerary:
            pass

    def _units(self, layout: Bindings) -> Iterator[tuple[Ints, Quorum | None]]:
        task = self.task
        waiting = np.flatnonzero(~task.runs & (layout.node == NOWHERE) & (task.waiting > 0)[task.signature])
        theirs = task.signature[waiting]
        waiting = waiting[np.lexsort((-task.size[theirs], -task.encoding.priority[theirs]))]
        gangs = {each: quorum for quorum in task.problem.quorums if quorum.is_gang for each in quorum.members}
        seen = set()
        for pod in waiting.tolist():
            if (quorum := gangs.get(int(task.signature[pod]))) is None:
                yield np.array([pod]), None
            elif quorum not in seen:
                seen.add(quorum)
                yield waiting[np.isin(task.signature[waiting], quorum.members)], quorum

    def _admit_unit(self, board: Board, pods: Ints, quorum: Quorum | None, budget: Budget) -> bool:
        """Try the most promising domains, and keep the best."""
        task = self.task
        if not self._tied[task.signature[pods[0]]]:
            return self._admit(board, int(pods[0]), board.open, budget)
        before = board.layout
        best, values = before, task.values(before)
        for within in self._domains(board, pods):
            board.reset(before)
            refused = set()
            for pod in pods.tolist():
                if task.signature[pod] not in refused and not self._admit(board, pod, within, budget):
                    refused.add(task.signature[pod])
            if not task.breach(layout := board.layout) and task.values(layout) > values:
                best, values = layout, task.values(layout)
        board.reset(best)
        return best is not before

    def _beneath(self, pods: Ints, signature: int) -> Ints:
        """Those of the pods that could make way for a pending one."""
        task = self.task
        chosen = task.runs[pods]
        if task.preemption:
            chosen &= task.encoding.priority[task.signature[pods]] < task.preemption.powers[signature]
        return pods[np.flatnonzero(chosen)]

    def _removals(self, board: Board, signature: int, hopeful: Bools) -> Floats:
        """(nodes,): about what it costs to make room for one pod."""
        task, free, (known, free_then, estimate) = self.task, board.state.free, self._estimated
        changed = (free != free_then).any(axis=1) if known == signature else np.ones(len(free), bool)
        pods = self._beneath(board.on(np.flatnonzero(changed)), signature)
        residents = Bindings.of(task.signature[pods], board.node[pods])
        least = removals(task, free, residents, signature)[:, 0]
        counts = np.bincount(residents.node, minlength=len(least))
        typical = np.bincount(residents.node, self._cost[residents.signature], len(least)) / np.maximum(counts, 1)
        fresh = np.where(least < UNLIMITED, least * np.maximum(typical, 1), np.inf)
        estimate = np.where(changed, fresh, estimate) if known == signature else fresh
        self._estimated = signature, free.copy(), estimate
        return np.where(hopeful, estimate, np.inf)

    def _domains(self, board: Board, pods: Ints) -> Iterator[Bools]:
        task, signature = self.task, int(self.task.signature[pods[0]])
        group = next((each for each in task.encoding.rules(signature).groups if each.required), None)
        if group is None or board.state.tally(group.counter).any():
            yield board.open
            return
        domain, count = group.counter.topology.domain, np.count_nonzero(task.signature[pods] == signature)
        cost, slots = (
            self._removals(board, signature, board.hopeful(signature)),
            task.copies(task.problem.start, signature),
        )
        totals = {}
        for each in np.unique(domain[cost < np.inf]).tolist():
            nodes = np.flatnonzero((domain == each) & (cost < np.inf))
            places = np.sort(np.repeat(cost[nodes], np.minimum(slots[nodes], count)))[:count]
            totals[each] = -len(places), places.sum()
        for each in sorted(totals, key=totals.__getitem__)[:_DOMAINS_TRIED]:
            yield domain == each

    def _admit(self, board: Board, pod: int, within: Bools, budget: Budget) -> bool:
        task, signature = self.task, int(self.task.signature[pod])
        if (target := pod - len(task.signature) + len(task.targets)) >= 0:
            within = within & (np.arange(len(within)) == task.targets[target])
        budget.count_arrays(60, len(within))
        if len(nodes := np.flatnonzero(board.state.feasible(signature) & within)):
            board.put(pod, int(nodes[task.ranking(True).load(board.state, signature, nodes, 1).argmax()]))
            return True
        if not budget.left:
            return False
        budget.count_arrays(200, len(board.node) // 8)
        estimate, options = self._removals(board, signature, board.hopeful(signature) & within), []
        for node in np.argsort(estimate, kind="stable")[:_NODES_TRIED].tolist():
            residents = board.on([node])
            residents = self._beneath(residents, signature)
            cost = self._cost[task.signature[residents]] * np.where(task.initial.node[residents] == node, 1, 0.01)
            if estimate[node] < np.inf and (chosen := board.in_the_way(signature, node, residents, cost)) is not None:
                victims = self._with_their_gangs(board, residents[chosen])
                options.append((len(victims) if task.evicting else 0, cost[chosen].sum(), node, victims))
        before = board.layout
        for *_, node, victims in sorted(options, key=lambda option: option[:3]):
            if board.replace(pod, node, victims) and self._make_good(board, victims, budget):
                return True
            board.reset(before)
        return False

    def _with_their_gangs(self, board: Board, victims: Ints) -> Ints:
        task = self.task
        if not (
            touched := {self._survival[each] for each in task.signature[victims].tolist() if each in self._survival}
        ):
            return victims
        alive = np.setdiff1d(np.flatnonzero(task.runs & (board.node != NOWHERE)), victims)
        kept = np.bincount(task.signature[alive], minlength=len(task.running))
        lost = [each for survival in touched if survival.broken(kept) for each in survival.quorum.members]
        return np.union1d(victims, alive[np.isin(task.signature[alive], lost)])

    def _make_good(self, board: Board, victims: Ints, budget: Budget) -> bool:
        """Whether the pods that were lifted may be evicted or, if they are to move, find other places."""
        task = self.task
        if not task.evicting:
            return not len(board.seat(victims, 10, budget))
        gone = np.bincount(task.signature[task.runs & (board.node == NOWHERE)], minlength=len(task.running))
        within = all(gone[each.signatures].sum() <= each.most for each in task.allowances)
        return within and not any(each.broken(task.running - gone) for each in task.survivals if not each.expendable)
