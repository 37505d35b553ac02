"""The score matrix that the optimizer maximises."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.encode import RuleSet
from podfit.encoding.scorers import Scorer
from podfit.encoding.state import State


class Preferences:
    """What pods ask for: node affinity, taints, images, users' scorers, and affinity to the pods already running.

    The scores for load and spread are left out. They change with every pod placed, so their values at the start
    would send every replica to the same node.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self._rows: dict[int, Ints] = {}
        self._varying_scorers: dict[RuleSet, list[Scorer]] = {}
        self._nothing = np.zeros(len(state.free), np.int64)

    def __call__(self, signature: int) -> Ints:
        """(nodes,): the weighted score above that of the worst node with room; 0 on nodes with none."""
        if not (scorers := self.scorers(signature)):
            return self._nothing
        if signature not in self._rows:
            row = self._nothing.copy()
            nodes = np.flatnonzero(self._state.copies(signature))
            if len(nodes):
                row[nodes] = np.sum([scorer.score(self._state, nodes) for scorer in scorers], axis=0)
                row[nodes] -= row[nodes].min()
            self._rows[signature] = row
        return self._rows[signature]

    def scorers(self, signature: int) -> list[Scorer]:
        """The scorers that tell any two of the signature's nodes apart."""
        rules = self._state.encoding.rules(signature)
        if rules not in self._varying_scorers:
            nodes = np.flatnonzero(rules.allowed)
            self._varying_scorers[rules] = [
                scorer
                for scorer in rules.scorers
                if len(nodes) and not scorer.reads_feasible_set and np.ptp(scorer.raw(self._state, nodes))
            ]
        return self._varying_scorers[rules]
