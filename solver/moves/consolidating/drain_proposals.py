"""Choices of nodes that are worth a trial, and what to keep after all once a trial has failed."""

from __future__ import annotations

import math

import numpy as np

from podfit.encoding.arrays import Bools, Floats
from podfit.solver.budget import Budget
from podfit.solver.moves.consolidating.drain_choices import DrainChoices
from podfit.solver.moves.consolidating.drain_limits import DrainLimits
from podfit.solver.moves.consolidating.drain_trials import Played

_WEIGHT_OF_MOVES = 0.3
"""How much an average node's evictions count against draining it, where the room that it has counts as 1."""


class DrainProposals:
    """Every choice that it returns keeps to the limits, and to those of the offerings."""

    def __init__(self, choices: DrainChoices, limits: DrainLimits, seed: int) -> None:
        self._choices = choices
        self._limits = limits
        self._random = np.random.default_rng([seed, 2])
        self._use: Floats = np.maximum(limits.worth, 0)
        self._setbacks: Floats = np.zeros(len(choices.own))
        """(nodes,): how often each had to be kept after a trial."""
        self._evictions: Floats = (
            choices.evictions / max(choices.evictions[choices.may_go].sum(), 1) * choices.may_go.sum()
        )

    def with_fewer(
        self, kept: Bools, budget: Budget, *, enough: float = math.inf, noise: float = 0.0, spared: Bools | None = None
    ) -> Bools:
        """The choice without the nodes of `removals`."""
        return self.without(kept, self.removals(kept, budget, enough=enough, noise=noise, spared=spared))

    def without(self, kept: Bools, nodes: list[int]) -> Bools:
        fewer = kept.copy()
        fewer[nodes] = False
        return self._choices.in_order_of_offer(fewer)

    def removals(
        self, kept: Bools, budget: Budget, *, enough: float = math.inf, noise: float = 0.0, spared: Bools | None = None
    ) -> list[int]:
        """Nodes to give up until the saving is `enough`: first those that cost most for the scarce slack they take.

        The limits hold after each of them.
        """
        choices = self._choices
        worth = self._limits.worth
        removed: list[int] = []
        slack = self._limits.slack(kept)
        saving = choices.saving(kept)
        is_open = kept & (choices.may_go | choices.may_buy)
        if spared is not None:
            is_open &= ~spared
        appeal = choices.cost / (1 + _WEIGHT_OF_MOVES * self._evictions) / (1 + self._setbacks) ** (0.5 if noise else 2)
        appeal = appeal * np.exp(noise * self._random.standard_normal(len(kept)))
        while saving < enough and is_open.any():
            budget.count_arrays(12, worth.size // 12)
            scarcity = 1 / np.maximum(slack, 1e-6) ** 2
            taken = scarcity @ self._use
            rank = np.where(is_open, appeal / (taken / max(taken[is_open].mean(), 1e-300) + 0.05), -1)
            for node in np.argsort(-rank, kind="stable")[: np.count_nonzero(is_open)].tolist():
                is_open[node] = False
                if (slack >= worth[:, node]).all():
                    removed.append(node)
                    slack = slack - worth[:, node]
                    saving += int(choices.cost[node])
                    break
        return removed

    def near(self, kept: Bools, enough: int, budget: Budget) -> Bools | None:
        """A random choice that has a few other nodes, and saves `enough`. None if this attempt found none."""
        choices = self._choices
        more = np.zeros(len(kept), bool)
        closed = ~kept & (choices.own | choices.may_buy)
        offered = closed & choices.may_buy
        if offered.any() and self._random.random() < 0.5:
            offering = choices.fleet.offering_of[self._random.choice(np.flatnonzero(offered))]
            alike = np.flatnonzero(offered & (choices.fleet.offering_of == offering))
            more[alike[: self._random.geometric(0.5)]] = True
            closed &= ~more
        if (closed & choices.own).any():
            own = self._random.permutation(np.flatnonzero(closed & choices.own))
            more[own[: self._random.geometric(0.7 if more.any() else 0.35) - 1]] = True
        found = self.with_fewer(kept | more, budget, enough=enough, noise=0.5, spared=more)
        return found if choices.saving(found) >= enough and self.allows(found) else None

    def allows(self, kept: Bools) -> bool:
        return self._limits.broken_by(kept) is None and self._choices.fleet.allows(np.flatnonzero(kept))

    def within_limits(self, kept: Bools) -> Bools | None:
        """The choice with the nodes that must stay, and as few others as meet the limits. None if none do."""
        choices = self._choices
        kept = (kept & (choices.own | choices.may_buy)) | (choices.own & ~choices.may_go)
        while (short := np.maximum(-self._limits.slack(kept), 0)).any():
            relief = np.minimum(self._use, short[:, None]).sum(axis=0) * self._may_add(kept)
            if not relief.any():
                return None
            kept[np.argmax(relief / np.maximum(choices.cost, 1e-9))] = True
        return choices.in_order_of_offer(kept)

    def after_failure(self, kept: Bools, played: Played, excess: int = 1) -> Bools | None:
        """The choice with nodes for the pods that the trials stranded, `excess` times over. None if none could help."""
        choices = self._choices
        cluster = choices.cluster
        more = kept.copy()
        if played.overfull is not None and len(helpful := np.flatnonzero(played.overfull & self._may_add(more))):
            more[helpful[choices.cost[helpful].argmin()]] = True
        demand = cluster.encoding.resources.demand
        stranded = played.stranded * excess
        wanted = [each.share * demand[cluster.replacement[each.pod]] for each in stranded]
        short = np.sum(wanted, axis=0)
        room = choices.free + choices.displaced
        left = choices.free.copy()
        for each, amounts in zip(stranded, wanted, strict=True):
            source = cluster.bindings.node[each.pod]
            if source < 0 or kept[source] or not more[source] or excess > 1:
                taking = np.flatnonzero(each.helpful & more & ~kept & (left >= amounts).all(axis=1))
                if len(taking):
                    left[taking[0]] -= amounts
                elif len(helpful := np.flatnonzero(each.helpful & self._may_add(more))):
                    covered = (room[helpful][:, short > 0] / short[short > 0]).min(axis=1, initial=1).clip(1e-3, 1)
                    # Only the pod's own node is sure to help it.
                    node = helpful[np.argmin(choices.cost[helpful] / covered * np.where(helpful == source, 0.8, 1))]
                    more[node] = True
                    left[node] -= amounts * (node != source)
            short = np.maximum(short - amounts, 0)
        self._setbacks += more & ~kept & choices.own
        return self.within_limits(more) if (more & ~kept).any() else None

    def _may_add(self, kept: Bools) -> Bools:
        addable = ~kept & (self._choices.own | self._choices.may_buy)
        for limit in self._choices.fleet.limits:
            addable[limit.nodes] &= limit.has_room_for(kept)
        return addable
