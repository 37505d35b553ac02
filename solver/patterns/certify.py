"""The most that one node of each class can be worth, proved with CP-SAT. The pattern bound rests on it."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Floats, Ints
from podfit.solver.budget import Budget
from podfit.solver.models.cpsat import CpSatSearch, run_together
from podfit.solver.models.linear import Model, total
from podfit.solver.patterns.node_classes import Knapsacks
from podfit.solver.patterns.pricing import Patterns

_PRICE_ROUNDS = 12
_RESOLUTION = 10**7
"""Values are rounded up to whole numbers, with the most that a node could be worth at about this."""


def fractional_bounds(knapsacks: Knapsacks, value: Floats, limit: Ints) -> Floats:
    """(classes,): bounds from filling each node with fractions of pods, on a weighted sum of its resources.

    Any weights give a true bound. Each round shifts them towards the resources that the last filling overran.
    """
    classes = np.arange(len(value))[:, None]
    room = np.maximum(knapsacks.room, 1)
    weights = np.ones(room.shape)
    best = np.full(len(value), np.inf)
    for number in range(_PRICE_ROUNDS):
        size = (weights / weights.sum(axis=1, keepdims=True) / room) @ knapsacks.demand.T * (1 - 1e-12) + 1e-300
        order = np.argsort(-np.where(limit > 0, value, 0) / np.maximum(size, 1e-100), axis=1)
        sizes = size[classes, order]
        copies = limit[classes, order]
        before = np.cumsum(sizes * copies, axis=1) - sizes * copies
        taken = np.zeros_like(value)
        taken[classes, order] = np.minimum(np.clip(1 - before, 0, None) / np.maximum(sizes, 1e-100), copies)
        best = np.minimum(best, (taken * value).sum(axis=1))
        weights *= np.exp(np.clip(taken @ knapsacks.demand / room - 1, -1, 1) * 2 / (1 + number) ** 0.5)
    bounds: Floats = best * (1 + 1e-9)
    return bounds


def best_patterns(
    knapsacks: Knapsacks, value: Floats, limit: Ints, enough: Floats, seconds_each: float, budget: Budget
) -> tuple[Patterns, Floats]:
    """For each class, a content that is worth more than `enough` if one is found; and (classes,) a bound.

    The bounds are true however little time there was. They ignore how GPUs are shared, which only allows more.
    """
    limit = limit * (value > 0)
    most_worth = np.maximum(fractional_bounds(knapsacks, value, limit), enough)
    budget.count_arrays(20 * _PRICE_ROUNDS, value.size)
    undecided = np.flatnonzero(most_worth > enough)
    undecided = undecided[np.argsort(enough[undecided] / most_worth[undecided])].tolist()
    owners = []
    contents = []
    for first in range(0, len(undecided), budget.workers):
        if not budget.left:
            break
        batch = undecided[first : first + budget.workers]
        scales = [_RESOLUTION / most_worth[each] for each in batch]
        searches = [
            _knapsack(knapsacks, each, value[each] * scale, limit[each], enough[each] * scale)
            for each, scale in zip(batch, scales, strict=True)
        ]
        answers = run_together(searches, budget.part(most=seconds_each))
        for each, scale, answer in zip(batch, scales, answers, strict=True):
            most_worth[each] = min(most_worth[each], max(answer.bound / scale, enough[each]))
            if answer.values is not None and answer.values[: limit.shape[1]].any():
                owners.append(each)
                contents.append(answer.values[: limit.shape[1]])
    return Patterns(np.array(owners, np.int64), np.array(contents, np.int64).reshape(-1, limit.shape[1])), most_worth


def _knapsack(knapsacks: Knapsacks, node_class: int, value: Floats, limit: Ints, enough: float) -> CpSatSearch:
    """One more item fills the node alone and is worth `enough`, so nothing below that has to be searched."""
    model = Model()
    model.upper += limit.tolist()
    shapes = np.flatnonzero(limit)
    filler = model.variable(1)
    variables = shapes.tolist()
    for amounts, room in zip(knapsacks.demand[shapes].T.tolist(), knapsacks.room[node_class].tolist(), strict=True):
        model.at_most([*zip(variables, amounts, strict=True), (filler, room)], room)
    model.at_most(total(variables), 0, when=filler)
    pairs = shapes[np.argwhere(np.triu(knapsacks.clash[np.ix_(shapes, shapes)]))]
    present = {shape: model.any_of([shape]) for shape in np.unique(pairs).tolist()}
    for first, second in pairs.tolist():
        model.at_most(total([present[first], present[second]]), 1)
    objective = [*zip(variables, np.ceil(value[shapes]).astype(np.int64).tolist(), strict=True), (filler, int(enough))]
    search = CpSatSearch(model, objective, hint=dict.fromkeys(range(len(model.upper)), 0) | {filler: 1})
    search.parameters.num_workers = 1
    search.parameters.cut_level = 0
    search.parameters.cp_model_probing_level = 0
    search.parameters.symmetry_level = 0
    return search
