"""Nodes for the pending pods that have none, and that would otherwise take the replacements as they join."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Floats, Ints
from podfit.encoding.constraints import Attraction, Exclusion, Skew
from podfit.encoding.model import Node
from podfit.encoding.node_labels import is_control_plane
from podfit.solver.prepared import Prepared
from podfit.solver.running import Running
from podfit.solver.upgrades.upgraded_cluster import UpgradeTerms


def nodes_for_pending(prepared: Prepared, running: Running, terms: UpgradeTerms, fill: float) -> list[Node]:
    """Copies of some replacements, packed first fit. It is an estimate, and trials show whether it is enough.

    A node takes further pods only up to the share `fill` of its room, since the scheduler packs less well, and may
    leave other pods pending. For the rules, each old node stands in for an empty one like its replacement.
    """
    encoding = prepared.encoding
    state = running.state.copy()
    room = _room_when_empty(prepared, terms)
    is_worker = np.array([not is_control_plane(node.labels) for node in terms.replacements])
    models: list[int] = []
    used: list[Floats] = []
    guests: list[set[int]] = []
    for signature in _left_out(prepared, running).tolist():
        rules = encoding.rules(signature)
        demand = encoding.resources.demand[signature]
        passes = rules.allowed.copy()
        rivals: set[int] = set()
        for rule in rules.changing:
            if isinstance(rule, Exclusion | Skew) and rule.counter.topology.per_node:
                rivals |= rule.counter.members
            elif isinstance(rule, Exclusion | Skew | Attraction):
                passes &= rule.passes(state, signature)
        fits = passes[terms.nodes] & is_worker & (demand <= room).all(axis=1)
        if not fits.any():
            continue
        has_room = (
            number
            for number, model in enumerate(models)
            if fits[model] and rivals.isdisjoint(guests[number]) and (used[number] + demand <= fill * room[model]).all()
        )
        chosen = next(has_room, len(models))
        if chosen == len(models):
            # The middle one by size is of a usual type, and not the rare large one.
            candidates = np.flatnonzero(fits)
            models.append(int(candidates[np.argsort(room[candidates, 0], kind="stable")[(len(candidates) - 1) // 2]]))
            used.append(np.zeros(len(demand)))
            guests.append(set())
        used[chosen] += demand
        guests[chosen].add(encoding.traits_of[signature])
        state.bind(signature, int(terms.nodes[models[chosen]]))
    return [terms.replacements[model] for model in models]


def _left_out(prepared: Prepared, running: Running) -> Ints:
    """The signature of each pod that waits for a node, in queue order.

    A placeholder gives way, and needs none, unless a budget may make the upgrade wait for another placeholder.
    """
    encoding = prepared.encoding
    signatures = prepared.signature_of[prepared.queued[~np.isin(prepared.queued, running.pods)]]
    waits = ~encoding.is_queued_daemon[signatures] & ~np.isin(signatures, list(prepared.problem.blocked))
    if not prepared.snapshot.budgets or (encoding.priority[running.bindings.signature] >= 0).all():
        waits &= encoding.priority[signatures] >= 0
    waiting: Ints = signatures[waits]
    return waiting


def _room_when_empty(prepared: Prepared, terms: UpgradeTerms) -> Floats:
    """(old nodes, resources): about what each replacement has, beside its DaemonSet pods."""
    resources = prepared.encoding.resources
    is_daemon = prepared.encoding.is_daemon
    taken = np.zeros(resources.allocatable.shape)
    for bindings in (prepared.bound, prepared.daemons):
        daemons = bindings[is_daemon[bindings.signature]]
        np.add.at(taken, daemons.node, resources.demand[daemons.signature])
    room = resources.allocatable[terms.nodes].astype(float)
    for row, node in enumerate(terms.replacements):
        room[row] = [node.allocatable.get(name, old) for name, old in zip(resources.names, room[row], strict=True)]
    left: Floats = np.maximum(room - taken[terms.nodes], 0)
    return left
