"""Let in the few pods that a good plan leaves out, without packing all the others again."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.local.packing import Packer
from podfit.solver.problem import Problem
from podfit.solver.verify.ordering import valid_part


def make_way(packer: Packer, plan: Bindings, wanted: Ints, budget: Budget, first: Bindings | None = None) -> Bindings:
    """A valid plan in which `wanted` (signatures,) pods choose their nodes first. It may be worse than `plan`.

    The pods that `plan` has on those nodes are placed again, and all others stay. `first` is where the wanted pods go,
    if that has been chosen already.
    """
    first = packer.pack_only(wanted, budget) if first is None else first
    stays = ~np.isin(plan.node, first.node) & (wanted[plan.signature] == 0)
    return packer.complete(valid_part(packer.problem, Bindings.join([first, plan[stays]]), budget), budget)


def undisputed_part(problem: Problem, plan: Bindings, placeable: Ints, budget: Budget) -> Bindings:
    """The valid part of a plan on the nodes that no pod which is left out could use, even by displacing others.

    A full GPU pool has no bearing on the pods of the other pools. `placeable` (signatures,) is the most pods that any
    plan places. Pods that share a queue's quota are all in dispute.
    """
    if problem.quotas:
        return Bindings()
    wanted = problem.encoding.allowed_to_any(np.flatnonzero(plan.counts(len(placeable)) < placeable).tolist())
    disputed = np.isin(problem.component, problem.component[wanted])
    return valid_part(problem, plan[~disputed[plan.node]], budget)
