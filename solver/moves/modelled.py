"""The stages that use CP-SAT: on the whole task, and on a few nodes at a time."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Floats, Ints
from podfit.solver.budget import Budget
from podfit.solver.models.cpsat import CpSatSearch
from podfit.solver.models.linear import Terms
from podfit.solver.moves.board import Board
from podfit.solver.moves.clearing import removals
from podfit.solver.moves.model import MoveModel, Rigour
from podfit.solver.moves.progress import Progress
from podfit.solver.moves.task import NOWHERE, Task

_SECONDS_EACH = 0.15
_WIDEST_OBJECTIVE = 2**44
_MOST_RECEIVERS = 12
_OUTCOMES_FOR_A_PROOF, _OUTCOMES_FOR_A_PLAN = 100, 15
"""How many outcomes that no steps lead to are tried before giving up."""


def whole_model(task: Task, rigour: Rigour) -> MoveModel:
    return MoveModel(
        task, task.initial, task.problem.start, np.arange(len(task.initial)), np.arange(len(task.optional)), rigour
    )


def solve_whole(progress: Progress, level: int, rigour: Rigour, budget: Budget) -> None:
    """Look for an itinerary that beats the best on one aim. An outcome that has been tried is ruled out in turn."""
    task = progress.task
    whole = whole_model(task, rigour)
    model, (objective, constant) = whole.model, whole.objectives[level]
    for (terms, fixed), value in zip(whole.objectives[:level], progress.values, strict=False):
        model.at_least(terms, value - fixed)
    proving = rigour is not Rigour.GUIDE and not task.choices.unlisted.any()
    # In these cases one outcome of the model stands for several, of which the sequencer sees just one.
    ambiguous = (
        task.encoding.devices
        or task.minding_cordons.any()
        or (not task.evicting and (task.running * task.waiting).any())
    )
    earlier, in_vain = progress.values[:level], 0
    while budget.left and not progress.settled(level) and progress.values[:level] == earlier:
        if in_vain > (_OUTCOMES_FOR_A_PROOF if proving else _OUTCOMES_FOR_A_PLAN):
            return
        model.at_least(objective, progress.values[level] + task.aims[level].step - constant)
        search = CpSatSearch(model, objective, progress.seed())
        answer = search.run(budget)
        if proving:
            progress.tighten(level, answer.bound + constant)
        if answer.values is None:
            return
        layout = whole.layout_of(answer.values)
        if rigour is Rigour.VANISH:
            if layout is not None:
                board = Board(task, layout, progress.rng)
                board.loose &= task.runs
                board.seat(np.flatnonzero(task.runs & (layout.node == NOWHERE)), 50, budget)
                progress.offer(board.layout, budget.overtime())
            return
        conclusive = layout is not None and progress.offer(layout, budget.overtime(), thorough=True).conclusive
        promised = sum(gain * int(answer.values[variable]) for variable, gain in objective) + constant
        if progress.values[level] < promised:
            proving, in_vain = proving and conclusive and not ambiguous, in_vain + 1
        model.forbid({cell.variable: int(answer.values[cell.variable]) for cell in whole.formulation.cells})


class Neighbourhoods:
    """Frees a few nodes. Their pods may also go to a few more, whose own pods stay."""

    def __init__(self, progress: Progress) -> None:
        self.progress, self.task, self.rng = progress, progress.task, progress.rng
        self.board = Board(self.task, progress.layout, self.rng)
        self._size = 3.0

    def run(self, level: int, failures: int, budget: Budget) -> None:
        """Until that many in a row have brought nothing."""
        progress, board, failed = self.progress, self.board, 0
        while budget.left and failed < failures and not progress.settled(level):
            board.reset(progress.layout)
            board.set_open(self.task.used(progress.layout) | ~(self.task.choices.closable | self.task.optional))
            values = progress.values
            self._improve(*self._choose(level), budget)
            failed = 0 if progress.values > values else failed + 1

    def _improve(self, pods: Ints, nodes: Ints, budget: Budget) -> None:
        progress, board, layout = self.progress, self.board, self.progress.layout
        budget.count_arrays(100, len(layout))
        if not len(pods) or not len(nodes):
            return
        board.lift(pods)
        present = self.task.now.present & (self.task.used(board.layout) | ~self.task.optional)
        present[nodes] = True
        board.state.set_present(present)
        part = MoveModel(self.task, layout, board.state, pods, nodes, Rigour.GUIDE)
        search = CpSatSearch(part.model, _in_one_sum(part), progress.seed(), part.hint())
        search.parameters.num_workers, search.parameters.max_presolve_iterations = 1, 1
        search.parameters.cp_model_probing_level = search.parameters.symmetry_level = 0
        answer = search.run(budget.part(most=_SECONDS_EACH))
        self._size = min(max(self._size * (1.08 if answer.finished else 0.85), 1), len(present))
        changed = None if answer.values is None else part.layout_of(answer.values)
        if changed is not None and self.task.values(changed) > self.task.values(layout):
            progress.offer(changed, budget.overtime())

    def _draw(self, weights: Floats | Ints | Bools, count: int) -> Ints:
        possible = np.flatnonzero(weights > 0)
        return possible[np.argsort(self.rng.exponential(size=len(possible)) / weights[possible])[:count]]

    def _choose(self, level: int) -> tuple[Ints, Ints]:
        """The pods of the model, and its nodes."""
        task, board, layout, size = self.task, self.board, self.progress.layout, round(self._size)
        aim, displaced, extra = task.aims[level], task.displaced(layout), NO_INTS
        slack = np.maximum(board.state.free, 0) @ task.weights + 1e-9
        if aim.paid is not None:
            whole = np.maximum(task.problem.start.free, 0) @ task.weights + 1e-9
            freed = self._draw((aim.paid * slack / whole) ** 2 * board.open, size + 1)
            freed = np.union1d(freed, self._draw(~board.open & (aim.paid < aim.paid[freed].sum()), 3))
        elif aim.admitted is not None:
            extra = self._draw(
                (aim.admitted * (task.waiting > 0))[task.signature] * (~task.runs & (layout.node == NOWHERE)), 1
            )
            freed, extra = self._sites_for(extra, size)
        else:
            freed = self._draw(
                np.bincount(task.initial.node[displaced & board.open[task.initial.node]], minlength=len(slack)), size
            )
            if task.choices.closable.any():
                freed = np.union1d(freed, self._draw(~board.open & task.choices.closable, int(self.rng.integers(2))))
                freed = np.union1d(freed, self._draw(slack * board.open, max(size + 1 - len(freed), 1)))
            else:
                there = board.on(freed)
                others, extra = self._sites_for(self.rng.permutation(there[~task.runs[there]])[:1], size)
                freed = np.union1d(freed, others)
        pods = np.union1d(np.union1d(board.on(freed), np.flatnonzero(np.isin(task.initial.node, freed))), extra)
        if task.evicting:
            return self._with_whole_gangs(pods, freed)
        wanted = self.rng.choice(task.signature[pods], 3).tolist() if len(pods) else []
        roomy = sum((task.copies(board.state, each) > 0 for each in wanted), np.full(len(slack), 0.01))
        receivers = self._draw(slack * roomy * board.open, _MOST_RECEIVERS)
        return pods, np.setdiff1d(np.concatenate([freed, receivers, layout.node[pods]]), [NOWHERE])

    def _sites_for(self, pods: Ints, size: int) -> tuple[Ints, Ints]:
        """Nodes that few removals would open to a pending pod; and that pod with its gang and a few that are alike."""
        task, layout = self.task, self.progress.layout
        if not len(pods):
            return NO_INTS, pods
        signature = int(task.signature[pods[0]])
        gang = next((each.members for each in task.problem.quorums if signature in each.members), ())
        alike = np.flatnonzero((task.signature == signature) & ~task.runs & (layout.node == NOWHERE))
        pods = np.union1d(np.flatnonzero(np.isin(task.signature, gang) & ~task.runs), [*pods, *alike[:size]])
        limits = task.copies(task.problem.start, signature)
        least = removals(task, self.board.state.free, layout[task.runs & (layout.node != NOWHERE)], signature)[:, 0]
        appeal = (limits > 0) * (1.0 + np.minimum(least, 100)) ** -self.rng.choice([1, 4])
        for group in task.encoding.rules(signature).groups:
            if group.required and appeal.any():
                appeal *= group.counter.topology.domain == group.counter.topology.domain[self._draw(appeal, 1)]
        needed = int(np.ceil(np.count_nonzero(task.signature[pods] == signature) / max(limits.max(), 1)))
        return np.setdiff1d(np.append(self._draw(appeal, size + needed), layout.node[pods]), [NOWHERE]), pods

    def _with_whole_gangs(self, pods: Ints, nodes: Ints) -> tuple[Ints, Ints]:
        """All running members of their gangs too, and the pending pods that are placed where those run."""
        task, theirs = self.task, set(self.task.signature[pods].tolist())
        mates = [
            one for each in task.survivals if not theirs.isdisjoint(each.quorum.members) for one in each.quorum.members
        ]
        pods = np.union1d(pods, np.flatnonzero(np.isin(task.signature, mates) & task.runs))
        nodes = np.setdiff1d(np.concatenate([nodes, task.initial.node[pods], self.board.node[pods]]), [NOWHERE])
        there = self.board.on(nodes)
        return np.union1d(pods, there[~task.runs[there]]), nodes


def _in_one_sum(part: MoveModel) -> Terms:
    """Each aim outweighs all that follow. Those that would not fit in the sum are left out."""
    objective: list[tuple[int, int]] = []
    for aim, (terms, _) in zip(part.task.aims, part.objectives, strict=True):
        terms = [(variable, gain // aim.step) for variable, gain in terms]
        weight = 1 + sum(abs(gain) * part.model.upper[variable] for variable, gain in terms)
        if max((abs(gain) for _, gain in objective), default=0) * weight > _WIDEST_OBJECTIVE:
            break
        objective = [(variable, gain * weight) for variable, gain in objective] + terms
    return objective
