"""Replacements that tolerate the taints of a dead node, so that kube-scheduler may send them there."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.sequential.kube_placer import scheduler_choices
from podfit.solver.sequential.randomised import RandomPlacer


class WatchingPlacer(RandomPlacer):
    """A placer that also notes the signatures for which kube-scheduler would have picked a dead node."""

    def __init__(self, state: State, random: np.random.Generator, budget: Budget, samples: bool, watched: set[int]):
        super().__init__(state, random, budget, samples=samples)
        self._watched = watched
        self.sent_to_dead_node: set[int] = set()

    def _is_watched(self, signature: int) -> bool:
        return signature in self._watched or super()._is_watched(signature)

    def _watch(self, signature: int, within: Bools | None) -> None:
        super()._watch(signature, within)
        if signature in self._watched and self._prefers_dead_node(signature):
            self.sent_to_dead_node.add(signature)

    def _prefers_dead_node(self, signature: int) -> bool:
        state = self.state
        passing = scheduler_choices(state, signature, state.present | state.closed)
        if not (passing & state.closed).any():
            return False
        nodes = np.flatnonzero(passing)
        total = sum(state.scores(signature, nodes).values(), np.zeros(len(nodes), np.int64))
        return bool(state.closed[nodes[np.argmax(total * len(self.ties) + self.ties[nodes])]])
