"""Problems in which the choice of node cannot matter, so that no node needs a score."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Ints, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Attraction, Capacity, Exclusion, Filter, Skew
from podfit.encoding.resources import POD_SLOT
from podfit.encoding.state import State
from podfit.solver.problem import Problem


def _is_local(rule: Filter) -> bool:
    """Whether a pod changes its verdict on the pod's own node alone."""
    return isinstance(rule, Capacity) or (isinstance(rule, Exclusion) and rule.counter.topology.per_node)


def uncontended_plan(problem: Problem) -> Bindings | None:
    """A plan for every pod, if there is so much room that any scheduler would place them all.

    Each pod spoils one node at most. So with as many feasible nodes as there are pods, one is left for each whatever
    the others took. Under a spread constraint the emptiest domain always passes, so every domain needs that many.
    """
    pods = len(problem.queue)
    if problem.blocked or pods > len(problem.start.present):
        return None
    state = problem.start.copy()
    untouched = problem.start.present.copy()
    nodes = []
    devices = []
    for signature in problem.queue.tolist():
        rules = state.encoding.rules(signature)
        passing = rules.allowed & untouched
        skew = None
        for rule in rules.changing:
            if _is_local(rule):
                passing &= rule.passes(state, signature)
            elif isinstance(rule, Skew) and skew is None:
                skew = rule
            else:
                return None
        if np.count_nonzero(passing) < pods:
            return None
        if skew is not None:
            topology = skew.counter.topology
            live = state.live_domains(topology)
            in_domain = np.bincount(topology.counted[passing] + 1, minlength=topology.size + 1)[live + 1]
            if len(live) < skew.min_domains or in_domain.min() < pods:
                return None
            passing &= skew.passes(state, signature)
        node = int((state.free[:, POD_SLOT] * passing).argmax())
        nodes.append(node)
        devices.append(state.bind(signature, node))
        untouched[node] = False
    return Bindings(problem.queue, np.array(nodes, np.int64), np.array(devices, np.int64))


def fixed_room(state: State, signature: int) -> tuple[Ints, Skew | None] | None:
    """(nodes,) how many pods of a signature each takes, and the one spread constraint that they move, if any.

    None if the pods can get in each other's way in any other manner.
    """
    encoding = state.encoding
    traits = encoding.traits_of[signature]
    share = encoding.templates[signature].spec.gpu_share
    room = state.copies(signature)
    skew = None
    if share and share.devices > 1:
        return None
    for rule in encoding.rules(signature).changing:
        if _is_local(rule):
            continue
        if isinstance(rule, Attraction):
            if rule.is_first(state):
                return None
        elif not isinstance(rule, Exclusion | Skew):
            return None
        elif traits in rule.counter.members:
            if isinstance(rule, Exclusion) or skew or (rule.counter.topology.counted[room > 0] < 0).any():
                return None
            skew = rule
            continue
        room *= rule.passes(state, signature)
    return room, skew


def fill(state: State, signature: int, most: int, within: Bools | None = None) -> Ints | None:
    """The nodes, in order, of up to `most` pods of one signature, where every scheduler would place just as many."""
    if (fixed := fixed_room(state, signature)) is None:
        return None
    room, skew = fixed
    room = np.minimum(room if within is None else room * within, most)
    if skew is None:
        room = np.clip(most - (np.cumsum(room) - room), 0, room)
        return np.repeat(np.arange(len(room)), room)
    topology = skew.counter.topology
    tally = state.tally(skew.counter)
    live = state.live_domains(topology)
    reach = tally[:-1] + np.bincount(topology.counted + 1, room, topology.size + 1)[1:].astype(np.int64)
    ceiling = skew.max_skew
    if len(live) >= skew.min_domains:
        ceiling += min(int(reach[live].min()), (most + int(tally.sum())) // len(live))
    # Each domain takes pods up to the ceiling, on its nodes in turn; the pods then bind level by level.
    order = np.argsort(topology.counted, kind="stable")
    domain = topology.counted[order]
    before = np.cumsum(room[order]) - room[order]
    before -= before[np.searchsorted(domain, domain)]
    nodes = np.repeat(order, np.clip(ceiling - tally[domain] - before, 0, room[order]))
    level = tally[topology.counted[nodes]] + ranks_within(topology.counted[nodes])
    return nodes[np.argsort(level, kind="stable")[:most]]
