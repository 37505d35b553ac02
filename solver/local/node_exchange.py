"""Close a node or a few, perhaps open another, and find the pods new places.

This module chooses the nodes. A `Reseater` finds the places: by swaps for pending pods, which may all be shuffled,
and by ejection chains for running pods, of which few should move.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Floats, Ints
from podfit.encoding.resources import POD_SLOT
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.sampling import draw

_PROPOSALS = 50


class Exchange(NamedTuple):
    closing: Ints
    replacements: Ints = NO_INTS
    """The nodes of which one may be opened."""
    needs_replacement: bool = False
    """Without one there is too little room in all."""


class Reseater(Protocol):
    """Holds a layout of its own, which starts as the best one."""

    closable: Bools
    """(nodes,): those whose pods may leave."""

    @property
    def is_open(self) -> Bools:
        """(nodes,): those that may take pods."""

    @property
    def load(self) -> Floats:
        """(nodes, resources): what the problem's pods request on each."""

    def try_exchange(self, exchange: Exchange, tries: int, budget: Budget) -> bool:
        """Make the exchange if the pods find places and the layout is better. Returns whether it was made.

        `tries` is how often each of the closing nodes has been tried at least, this time included.
        """

    def finish(self, budget: Budget) -> None:
        """Offer the layout."""


def exchange_nodes(best: Incumbent, level: int, reseater: Reseater, most_failures: float, budget: Budget) -> None:
    """Improve a goal of cost or of moves, until it meets its bound or that many tries in a row have failed."""
    cost = best.goals[level].per_node
    proposals = _Proposals(best, reseater)
    failures = 0
    while failures < most_failures and budget.left and not best.settled(level):
        budget.count_arrays(300, len(reseater.closable))
        load = reseater.load
        if cost is not None and -int(cost[load[:, POD_SLOT] > 0].sum()) >= best.bounds[level]:
            break
        exchange = proposals.for_fewer_moves(load) if cost is None else proposals.for_less_cost(cost, load)
        failures += 1
        if len(exchange.closing):
            proposals.tries[exchange.closing] += 1
            if reseater.try_exchange(exchange, int(proposals.tries[exchange.closing].min()), budget):
                failures = 0
    reseater.finish(budget)


class _Proposals:
    """Draws exchanges after which the open nodes have enough room in all. A node tried often is drawn less often."""

    def __init__(self, best: Incumbent, reseater: Reseater) -> None:
        self.problem = best.problem
        self.rng = best.rng
        self.reseater = reseater
        self.room = np.maximum(self.problem.start.free, 0).astype(float)
        self.tries = np.zeros(len(self.room))
        self._residents = np.bincount(self.problem.movable.node, minlength=len(self.room))

    def _spare_room(self, load: Floats) -> Floats:
        """(resources,): what is free on all the open nodes together. There is no end of one that no pod requests."""
        return np.where(load.any(axis=0), (self.room - load)[self.reseater.is_open].sum(axis=0), np.inf)

    def for_less_cost(self, cost: Ints, load: Floats) -> Exchange:
        """Nodes that are poorly used and cost much for what they hold, and a cheaper one where that is needed."""
        problem = self.problem
        rng = self.rng
        reseater = self.reseater
        candidates = reseater.is_open & reseater.closable & (cost > 0)
        if not candidates.any():
            return Exchange(NO_INTS)
        spare = self._spare_room(load)
        requested = load @ problem.scarcity
        if rng.random() < 0.5:
            # What a node costs for what it holds: those at the top are the best to do without.
            waste = (cost / (requested + 1e-6) / (1 + self.tries)) ** 2
        else:
            # What its idle part costs: those at the top are the best to replace with a smaller one.
            filled = np.minimum(requested / (self.room @ problem.scarcity + 1e-12), 1)
            waste = cost * (1.02 - filled) / (1 + self.tries)
        waste *= candidates
        appeal = (waste / waste.max()) ** 3 + 1e-30 * candidates
        closed = problem.now.present & ~reseater.is_open
        for _ in range(_PROPOSALS):
            closing = draw(rng, appeal, rng.choice([1, 1, 1, 1, 1, 2, 2, 3]))
            missing = self.room[closing].sum(axis=0) - spare
            replacements = closed & (self.room >= missing).all(axis=1) & (cost < cost[closing].sum())
            kept = reseater.is_open.copy()
            kept[closing] = False
            for limit in problem.fleet.limits:
                replacements[limit.nodes] &= limit.has_room_for(kept)
            needs_replacement = bool((missing > 0).any())
            if replacements.any() or (not needs_replacement and (len(closing) == 1 or rng.random() < 0.2)):
                return Exchange(closing, np.flatnonzero(replacements), needs_replacement)
            appeal[closing] *= 0.5
        return Exchange(NO_INTS)

    def for_fewer_moves(self, load: Floats) -> Exchange:
        """A node that was to go and has many pods stays, and another goes that costs no less and has fewer."""
        fleet = self.problem.fleet
        reseater = self.reseater
        opening = draw(self.rng, self._residents**4.0 * (fleet.removable & ~reseater.is_open) / (1 + self.tries))
        if not len(opening):
            return Exchange(NO_INTS)
        self.tries[opening] += 1
        spare = self._spare_room(load) + self.room[opening[0]]
        candidates = reseater.is_open & reseater.closable & (fleet.cost >= fleet.cost[opening])
        candidates &= (self.room <= spare).all(axis=1)
        gain = np.maximum(self._residents[opening] - self._residents, 0)
        return Exchange(draw(self.rng, gain**3.0 * candidates / (1 + self.tries)), opening, needs_replacement=True)
