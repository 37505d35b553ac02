"""The limits of Volcano's and KAI's queues, as side constraints on the pods that are placed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.state import State


class Quota(NamedTuple):
    """A side constraint: the problem's pods that end on a node use at most `most` between them."""

    name: str
    usage: Ints
    """(signatures,): what one pod uses. None is negative."""
    most: int


def queue_quotas(start: State, wanted: Ints, running: Ints) -> list[Quota]:
    """The limits of queues that the `wanted` pods (signatures,) could exceed, beside the pods of a state.

    The `running` ones are among the wanted. They keep their part of a queue that is over its limit already.
    """
    quotas = []
    for name, (usage, limit) in start.encoding.queue_limits.items():
        users = np.flatnonzero(usage * (wanted > 0))
        if not len(users):
            continue
        most = max(limit - int(usage @ start.bound), int(usage @ running), 0)
        if usage[users].astype(float) @ wanted[users] > most:
            # Amounts of memory are needlessly large for a model.
            unit = int(np.gcd.reduce(usage[usage > 0]))
            quotas.append(Quota(name, usage // unit, most // unit))
    return quotas
