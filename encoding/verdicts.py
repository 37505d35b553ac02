"""Why nodes refuse a pod, in the scheduler's words."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools
from podfit.encoding.constraints import Mask
from podfit.encoding.nodes import CORDON
from podfit.encoding.rules.gates import GATED
from podfit.encoding.rules.taints import CORDONED, UNTOLERATED
from podfit.encoding.state import State


class Verdict(NamedTuple):
    plugin: str
    reason: str
    nodes: Bools
    """(nodes,): those that give this reason."""


def verdicts(state: State, signature: int, first_only: bool = True) -> list[Verdict]:
    """The scheduler stops at a node's first failing filter; with `first_only` off, every filter speaks."""
    found = []
    undecided = state.present
    for each in state.encoding.rules(signature).filters:
        reasons = [Verdict(each.plugin, text, nodes & undecided) for text, nodes in each.refusals(state, signature)]
        for verdict in reasons:
            if np.count_nonzero(verdict.nodes):
                found.append(verdict)
                if first_only:
                    undecided = undecided & ~verdict.nodes
        if not np.count_nonzero(undecided):
            break
    return found


def unavailable_message(
    state: State, signature: int, among: Bools | None = None, found: list[Verdict] | None = None
) -> str:
    """The PodScheduled message for a pod that no node takes, or none of the nodes `among`.

    `found` are its verdicts, if the caller has them.
    """
    closed = int(np.count_nonzero(state.closed)) if among is None else 0
    among = state.present if among is None else among
    refusals = [each.reason for each in state.encoding.rules(signature).of_kind(Mask) if each.up_front]
    if GATED in refusals:
        return GATED
    if not among.any() and not closed:
        return "no nodes available to schedule pods"
    counts: Counter[str] = Counter()
    counts[CORDONED if state.closing_taints == (CORDON,) else UNTOLERATED] = closed
    for verdict in verdicts(state, signature) if found is None else found:
        counts[verdict.reason] += int(np.count_nonzero(verdict.nodes & among))
    entries = refusals[:1] or sorted(f"{count} {reason}" for reason, count in counts.items() if count)
    return f"0/{np.count_nonzero(among) + closed} nodes are available: {', '.join(entries)}."
