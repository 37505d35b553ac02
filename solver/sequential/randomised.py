"""kube-scheduler with what chance decides in a real cluster: the order of arrival, ties, and the nodes it scores."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Ints, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.sequential.kube_placer import KubePlacer
from podfit.solver.sequential.plain_rules import PlainRuleReader
from podfit.solver.sequential.runs import KubeRanking

ABOVE_ANY_SCORE = 10**6
_LEAST_NODES_SCORED = 100
_MOST_NODES_SHUFFLED = 300
_MOST_ARRIVALS = 500
"""Beyond this many pods, equal ones arrive in groups, which are placed far more quickly."""


def nodes_scored(nodes: int) -> int:
    """How many feasible nodes kube-scheduler looks for, under the default `percentageOfNodesToScore`."""
    return max(nodes * max(50 - nodes // 125, 5) // 100, _LEAST_NODES_SCORED)


def arrival_order(signatures: Ints, random: np.random.Generator) -> Ints:
    """A random order of pods, as positions in `signatures`. At times each controller's pods arrive together."""
    pods = len(signatures)
    together = pods if random.random() < 0.25 else -(-pods // _MOST_ARRIVALS)
    order = random.permutation(pods)
    if together <= 1:
        return order
    shuffled = signatures[order]
    _, group = np.unique(shuffled * pods + ranks_within(shuffled) // together, return_inverse=True)
    return order[np.argsort(random.permutation(pods)[group], kind="stable")]


class JoiningNodes(NamedTuple):
    """Nodes join one after another while some pods wait. Each of those takes the first to join that passes."""

    is_waiting: Bools
    """(signatures,)."""
    turn: Ints
    """(nodes,), or (trials, nodes): when each joins; 0 for those that are there from the start."""


class JoiningRanking(KubeRanking):
    """kube-scheduler's ranking while new nodes join one by one.

    For a waiting pod, a node's turn to join outweighs every score.
    """

    def __init__(self, joining: JoiningNodes) -> None:
        self._joining = joining

    def load(self, state: State, signature: int, nodes: Ints, copies: int) -> Ints:
        delay = self._joining.turn[nodes] * self._joining.is_waiting[signature]
        rank: Ints = super().load(state, signature, nodes, copies) - ABOVE_ANY_SCORE * delay
        return rank

    def delay(self, signature: int) -> Ints | None:
        return ABOVE_ANY_SCORE * self._joining.turn if self._joining.is_waiting[signature] else None


class RandomPlacer(KubePlacer):
    """Breaks ties anew for each run of pods. With `samples`, a lone pod is offered only some of the feasible nodes."""

    def __init__(
        self,
        state: State,
        random: np.random.Generator,
        budget: Budget,
        *,
        samples: bool,
        reader: PlainRuleReader | None = None,
    ) -> None:
        super().__init__(state, random.permutation(len(state.present)), budget, reader)
        self._random = random
        self._ties_twice = np.tile(self.ties, 2)
        nodes = int(np.count_nonzero(state.present | state.closed))
        self._scored = nodes_scored(nodes) if samples and nodes > _LEAST_NODES_SCORED else None

    def place(self, signature: int, count: int, within: Bools | None = None) -> Bindings:
        self._draw_ties()
        if self._scored and count == 1 and within is None and not self._is_watched(signature):
            feasible = np.flatnonzero(self.state.feasible(signature))
            within = np.zeros(len(self.ties), bool)
            within[self._random.permutation(feasible)[: self._scored]] = True
        return super().place(signature, count, within)

    def _draw_ties(self) -> None:
        """Shuffling thousands of nodes costs a tenth of a pod's time. Turning one shuffle by a random step is free."""
        nodes = len(self.ties)
        if nodes <= _MOST_NODES_SHUFFLED:
            self._random.shuffle(self.ties)
        else:
            step = int(self._random.random() * nodes)
            self.ties = self._ties_twice[step : step + nodes]
