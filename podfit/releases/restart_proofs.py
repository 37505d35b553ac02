"""Decides by counting whether a restart has room, where the workload's rules are simple enough for that to be sound."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Attraction, Capacity, Exclusion, Filter, Skew
from podfit.encoding.model import Template
from podfit.encoding.state import State
from podfit.scenarios.workloads.updates import UpdateStrategy
from podfit.solver.budget import Budget

_SECONDS_PER_POD = 3e-5


def counted_room(
    kind: str, strategy: UpdateStrategy, templates: Sequence[Template], own: Bindings, state: State, budget: Budget
) -> bool | None:
    """Whether a workload whose pods are `own` in that state has room to replace them; None if only a trial can tell.

    Its pods must be ready, unless it is a Deployment, and their replacements the same. The state is left as it was.
    """
    budget.count(_SECONDS_PER_POD * (len(own) + 5))
    if any(map(_tells_revisions_apart, templates)):
        return None
    signatures = np.unique(own.signature).tolist()
    filters = {signature: state.encoding.rules(signature).changing for signature in signatures}
    if not all(_is_understood(each) for rules in filters.values() for each in rules):
        return None
    spreads = [each for rules in filters.values() for each in rules if _is_relative(each, state)]
    if kind == "Deployment" and len(signatures) == 1 and not any(each.claims for each in templates):
        needs_surge = strategy.type == "RollingUpdate" and not strategy.unavailable(len(own), round_up=False)
        if needs_surge and not state.feasible(signatures[0]).any():
            return False
        return (len(spreads) <= 1 and _has_places(own, len(own) + needs_surge, state)) or None
    stops_first = kind == "StatefulSet" or (kind == "DaemonSet" and not strategy.surge(len(own)))
    if stops_first and all(isinstance(each, Skew) and each.max_skew == 1 for each in spreads):
        return _each_keeps_its_place(own, state) or None
    return None


def _tells_revisions_apart(template: Template) -> bool:
    """Whether a rule may count the old pods and the new ones separately."""
    spec = template.spec
    by_term = any(term.match_label_keys or term.mismatch_label_keys for term in spec.affinity + spec.anti_affinity)
    return by_term or any(each.hard and each.match_label_keys for each in spec.spread)


def _is_understood(rule: Filter) -> bool:
    """An affinity to the workload's own pods is not, since what it allows changes as they go."""
    return isinstance(rule, Capacity | Exclusion | Skew) or (isinstance(rule, Attraction) and not rule.own)


def _is_relative(rule: Filter, state: State) -> bool:
    """Whether it spreads the workload's pods against the emptiest domain. Below `min_domains` it is a plain cap."""
    return isinstance(rule, Skew) and rule.own and len(state.live_domains(rule.counter.topology)) >= rule.min_domains


def _has_places(own: Bindings, wanted: int, state: State) -> bool:
    """Whether that many equal pods find nodes once the workload's own have gone.

    A Deployment sticks only when a new pod has no node while fewer than `wanted` of its pods run. Under caps on nodes
    and zones and one spread constraint, pods that are added until none fits are as few as in any arrangement that
    leaves the next pod no node: the emptiest domain is then full, and every other is full or `maxSkew` above it.
    """
    signature = int(own.signature[0])
    state.remove(own)
    added: list[tuple[int, int]] = []
    while len(added) < wanted and (feasible := state.feasible(signature)).any():
        node = int(feasible.argmax())
        added.append((node, state.bind(signature, node)))
    for node, devices in added:
        state.unbind(signature, node, devices)
    state.add(own)
    return len(added) == wanted


def _each_keeps_its_place(own: Bindings, state: State) -> bool:
    """Whether each pod's replacement could take the place that it leaves.

    One that goes elsewhere takes free room, and keeps a spread with a `maxSkew` of 1 even, so it spoils nothing.
    """
    for signature, node, devices in own.rows():
        state.unbind(signature, node, devices)
        passes = state.feasible(signature)[node]
        state.bind(signature, node, devices)
        if not passes:
            return False
    return True
