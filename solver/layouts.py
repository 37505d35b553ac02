"""Operations on layouts. `podfit.solver.problem` says what a layout is."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from podfit.encoding.arrays import Ints, group_rows, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.encoding.state import State
from podfit.solver.goals import Goal
from podfit.solver.problem import NOWHERE, Problem


def with_places(layout: Bindings, rows: Ints, places: Bindings) -> Bindings:
    """A copy of the layout in which the pods of those rows have the nodes and devices of `places`."""
    node = layout.node.copy()
    devices = layout.devices.copy()
    node[rows] = places.node
    devices[rows] = places.devices
    return Bindings(layout.signature, node, devices)


def layout_of_plan(problem: Problem, plan: Bindings) -> Bindings:
    """The layout in which the pending pods are where a plan has them, and no running pod has moved."""
    return with_places(problem.initial, len(problem.movable) + problem.positions(plan), plan)


def layout_values(
    problem: Problem, goals: Sequence[Goal], layout: Bindings, disrupted: Ints | None = None
) -> tuple[int, ...]:
    """Each goal's value. `disrupted` has the row of each step's pod; without it, each displaced pod counts once."""
    plan = layout[problem.admitted(layout)]
    running_nodes = layout.node[problem.surviving(layout)]
    signatures = layout.signature[problem.displaced(layout) if disrupted is None else disrupted]
    return tuple(goal.value(plan, running_nodes, signatures) for goal in goals)


def state_of(problem: Problem, layout: Bindings) -> State:
    """A new state, with every pod where the layout has it."""
    state = problem.now.copy()
    changed = problem.displaced(layout) | problem.admitted(layout)
    state.remove(problem.initial[changed & problem.is_running])
    state.add(layout[changed & (layout.node != NOWHERE)])
    state.set_present(problem.present_with(layout))
    return state


def layout_violation(problem: Problem, layout: Bindings) -> str | None:
    """What is wrong with a layout, filters apart."""
    surviving = layout[problem.surviving(layout)]
    admitted = layout[problem.admitted(layout)]
    if violation := problem.violation(admitted, surviving):
        return violation
    if problem.must_place_all and len(admitted) < len(problem.queue):
        return "leaves a pending pod with no node"
    if ((problem.target != NOWHERE) & (layout.node != NOWHERE) & (layout.node != problem.target)).any():
        return "puts a DaemonSet pod on another node than its own"
    if (rules := problem.eviction) is None:
        return "leaves a running pod with no node" if len(surviving) < len(problem.movable) else None
    kept = surviving.counts(len(problem.running))
    if any(minimum.broken(kept) for minimum in rules.gang_minimums):
        return "leaves a gang running below its minimum"
    if not rules.allows(problem.running - kept):
        return "evicts more pods than are allowed"
    if rules.indirect.signatures[layout.signature[indirect_victims(problem, layout)]].sum() > rules.indirect.most:
        return "evicts a pod for one that may not preempt it"
    return None


def victim_groups(problem: Problem) -> Ints:
    """(movable pods,): a number that the members of a running gang share, as do the other pods of one node."""
    assert problem.eviction is not None
    gang_of = np.full(len(problem.running), -1)
    for number, minimum in enumerate(problem.eviction.gang_minimums, len(problem.optional)):
        gang_of[list(minimum.quorum.members)] = number
    gangs = gang_of[problem.movable.signature]
    return np.where(gangs < 0, problem.movable.node, gangs)


def indirect_victims(problem: Problem, layout: Bindings) -> Ints:
    """The rows of evicted pods for which no pod that may preempt them comes to their node, or to one of their gang."""
    assert problem.eviction is not None
    admitted = layout[problem.admitted(layout)]
    groups = victim_groups(problem)
    lowest = np.iinfo(np.int64).min
    on_node = np.full(len(problem.optional), lowest)
    np.maximum.at(on_node, admitted.node, problem.eviction.preempts_below[admitted.signature])
    in_group = np.full(len(problem.optional) + len(problem.eviction.gang_minimums), lowest)
    np.maximum.at(in_group, groups, on_node[problem.movable.node])
    evicted = np.flatnonzero(problem.displaced(layout))
    return evicted[np.flatnonzero(problem.encoding.priority[layout.signature[evicted]] >= in_group[groups[evicted]])]


def dealt(problem: Problem, layout: Bindings, rows: Ints, places: Bindings) -> Bindings:
    """The layout with `places` dealt out to the pods of those rows, so that few of them move, and few change zone.

    A pod takes a place of its own signature. Pods that get none end `NOWHERE`, and places that are over are dropped.
    """
    node = layout.node.copy()
    devices = layout.devices.copy()
    node[rows] = NOWHERE
    devices[rows] = 0
    # A pod's origin is where it runs now or, for a DaemonSet pod, the node that it is for.
    origin = np.where(problem.is_running, problem.initial.node, problem.target)
    span = len(problem.optional) + len(rows) + len(places) + 1

    def deal(pod_keys: Ints, place_keys: Ints) -> None:
        nonlocal rows, places
        takers, taken = _pairs(layout.signature[rows] * span + pod_keys, places.signature * span + place_keys)
        node[rows[takers]] = places.node[taken]
        devices[rows[takers]] = places.devices[taken]
        rows = np.delete(rows, takers)
        places = places[np.delete(np.arange(len(places)), taken)]

    if problem.rearranges:
        if problem.encoding.devices and len(rows):
            nodes = np.concatenate([origin[rows], places.node])
            bits = np.concatenate([problem.initial.devices[rows], places.devices])
            keys = group_rows(nodes, bits)[1]
            deal(keys[: len(rows)], keys[len(rows) :])
        deal(origin[rows] + 1, places.node + 1)
        for domain in problem.couplings.wide_domains:
            deal(np.where(problem.is_running[rows], domain[origin[rows]] + 1, 0), domain[places.node] + 1)
    deal(np.zeros_like(rows), np.zeros_like(places.node))
    return Bindings(layout.signature, node, devices)


def with_fewest_moves(problem: Problem, layout: Bindings) -> Bindings:
    """The same outcome, with no two equal pods moving where one would do."""
    if problem.eviction:
        return layout
    rows = np.flatnonzero(problem.displaced(layout) | ~problem.is_running)
    return dealt(problem, layout, rows, layout[rows[layout.node[rows] != NOWHERE]])


def _pairs(left: Ints, right: Ints) -> tuple[Ints, Ints]:
    """Positions in each, paired so that their keys are equal. The earliest of equal keys are used."""
    order = np.argsort(right, kind="stable")
    at = np.searchsorted(right[order], left) + ranks_within(left)
    found = at < np.searchsorted(right[order], left, "right")
    return np.flatnonzero(found), order[at[found]]
