"""Which waiting pods are worth another attempt. A long drain has hundreds of rounds, and most help none of them."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.constraints import Capacity
from podfit.solver.couplings import Coupling, counters_of
from podfit.solver.problem import Problem


class Retries:
    """Tells which waiting pods are worth another attempt, in a problem in which no live node gains room."""

    def __init__(self, problem: Problem) -> None:
        self._encoding = problem.encoding
        self._in_quorums = {signature for quorum in problem.quorums for signature in quorum.members}
        self._watched: dict[int, frozenset[int] | None] = {}

    def may_succeed(self, waiting: Ints, moved: Ints) -> Bools:
        """For each of the `waiting` signatures, whether a node could pass once pods of the `moved` ones come or go."""
        if not len(waiting) or not len(moved):
            return np.zeros(len(waiting), bool)
        traits = set(self._encoding.signatures.traits_of[moved].tolist())
        watched = map(self._traits_watched, waiting.tolist())
        return np.array([each is None or not traits.isdisjoint(each) for each in watched], bool)

    def _traits_watched(self, signature: int) -> frozenset[int] | None:
        """Its own traits, and those that its rules count. None if any pod might matter."""
        if signature not in self._watched:
            rules = [each for each in self._encoding.rules(signature).changing if not isinstance(each, Capacity)]
            counted = [counters_of(each)[0].members for each in rules if isinstance(each, Coupling)]
            is_known = len(counted) == len(rules) and signature not in self._in_quorums
            own = frozenset([self._encoding.traits_of[signature]])
            self._watched[signature] = own.union(*counted) if is_known else None
        return self._watched[signature]
