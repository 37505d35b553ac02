"""Check every step of a plan against every filter of its pod."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Filter, PlanSteps
from podfit.encoding.state import State
from podfit.solver.problem import Problem


class InvalidPlanError(RuntimeError):
    """A fault in podfit: it is raised in place of giving a wrong answer."""


def check_plan(problem: Problem, plan: Bindings) -> None:
    """Raise `InvalidPlanError` unless the plan is valid for a problem in which no running pod moves."""
    if violation := problem.violation(plan):
        raise InvalidPlanError(f"the plan {violation}")
    if (refused := refused_steps(problem.start_for(plan), plan)).any():
        raise InvalidPlanError(f"step {refused.argmax() + 1} of the plan does not pass the filters")


def refused_steps(start: State, plan: Bindings) -> Bools:
    """(steps,): those that a filter refuses, given that every earlier step was carried out."""
    if not len(plan):
        return np.zeros(0, bool)
    replay = PlanSteps(start, plan, start.encoding.signatures.traits_of)
    refused = ~start.present[plan.node]
    filtered: defaultdict[Filter, list[Ints]] = defaultdict(list)
    for steps in replay.of_traits.values():
        rules = start.encoding.rules(int(plan.signature[steps[0]]))
        refused[steps] |= ~rules.allowed[plan.node[steps]]
        for each in rules.changing:
            filtered[each].append(steps)
    one_by_one = set()
    for each, parts in filtered.items():
        steps = parts[0] if len(parts) == 1 else np.sort(np.concatenate(parts))
        verdicts = each.refused_steps(replay, steps)
        if verdicts is None:
            one_by_one.add(each)
        else:
            refused[steps] |= verdicts
    if one_by_one:
        refused |= _refused_one_by_one(start, plan, one_by_one)
    return refused


def _refused_one_by_one(start: State, plan: Bindings, filters: set[Filter]) -> Bools:
    """(steps,): those that one of the filters refuses, found by carrying the plan out."""
    state = start.copy()
    refused = np.zeros(len(plan), bool)
    for step, (signature, node, devices) in enumerate(plan.rows()):
        asked = (each for each in state.encoding.rules(signature).changing if each in filters)
        refused[step] = not all(each.passes(state, signature)[node] for each in asked)
        state.bind(signature, node, devices)
    return refused
