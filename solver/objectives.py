"""The goals of placing a batch: admission tier by tier, and then a preference."""

from __future__ import annotations

from typing import Literal

import numpy as np

from podfit.encoding.arrays import Bools
from podfit.encoding.encode import Encoding
from podfit.encoding.preferences import Preferences
from podfit.encoding.resources import POD_SLOT
from podfit.encoding.spec import PODS
from podfit.solver.goals import Goal
from podfit.solver.problem import Problem

Prefer = Literal["score", "pack"]
_SIDE_GOAL_SECONDS = 1.0


def priorities(problem: Problem) -> list[int]:
    """The priorities of the pending pods, highest first."""
    tiers: list[int] = np.unique(problem.encoding.priority[problem.asked > 0])[::-1].tolist()
    return tiers


def admission_goals(problem: Problem, maximize: str = PODS) -> list[Goal]:
    """A goal for each of `priorities`. Where a resource is maximised, the number of pods follows, tier by tier."""
    priority = problem.encoding.priority
    weights = problem.encoding.resources.column(maximize)
    tiers = priorities(problem)
    goals = []
    for tier in tiers:
        goals += daemon_goals(problem.encoding, (priority == tier) & (problem.asked > 0), maximize)
        goals.append(Goal(f"{maximize} at priority {tier}", weights * (priority == tier), priority=tier))
    if maximize != PODS:
        patience = _SIDE_GOAL_SECONDS / max(len(tiers), 1)
        goals += [Goal(f"pods at priority {tier}", 1 * (priority == tier), patience=patience) for tier in tiers]
    return goals


def daemon_goals(encoding: Encoding, tier: Bools, maximize: str = PODS) -> list[Goal]:
    """What comes before the goal of a tier (signatures,), so that none of its other pods displaces a DaemonSet's."""
    daemons = tier & encoding.is_queued_daemon
    if not daemons.any() or (maximize == PODS and np.array_equal(daemons, tier)):
        return []
    return [Goal(f"DaemonSet pods at priority {encoding.priority[daemons].min()}", daemons.astype(np.int64))]


def preference_goals(problem: Problem, prefer: Prefer = "score") -> list[Goal]:
    encoding = problem.encoding
    waiting = np.flatnonzero(problem.wanted).tolist()
    goals = []
    groups = (group for each in waiting for group in encoding.rules(each).groups)
    if together := tuple(dict.fromkeys(group.counter for group in groups if not group.required)):
        traits_of = encoding.signatures.traits_of
        goals.append(Goal("domains used", per_domain=together, traits_of=traits_of, patience=_SIDE_GOAL_SECONDS))
    if prefer == "pack":
        goals.append(Goal("nodes used", per_node=1 * ~_occupied(problem)))
    elif any(map((preferences := Preferences(problem.start)).scorers, waiting)):
        goals.append(Goal("score", per_placement=preferences, patience=_SIDE_GOAL_SECONDS))
    return goals


def _occupied(problem: Problem) -> Bools:
    """(nodes,): those that run a pod which would outlive the node, and so are in use whatever the plan is."""
    encoding = problem.encoding
    per_node = {
        traits
        for template, traits in zip(encoding.templates, encoding.traits_of, strict=True)
        if template.daemon or template.mirror
    }
    theirs = problem.start.tally(encoding.context.counter(encoding.context.each_node(), per_node))[:-1]
    return encoding.resources.allocatable[:, POD_SLOT] - problem.start.free[:, POD_SLOT] > theirs
