"""Trials of one consolidation: its new nodes join, its nodes are cordoned together, and their pods go one at a time."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Floats, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Attraction, Capacity, Exclusion, Skew
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.losses.domains import failure_domains
from podfit.solver.moves.drain_choices import DrainChoices, SavingTerms
from podfit.solver.moves.eviction_trials import PASSED, Admit, Cordon, Evict, EvictionTrials, Join, Step
from podfit.solver.moves.outages_after import Outages, Outcome
from podfit.solver.moves.pending_needs import PendingNeeds
from podfit.solver.problem import NOWHERE

_CELLS_OF_A_BATCH = 16_000
"""Trials times nodes."""
_BATCH_WITH_OUTAGES = 60
"""One trial of each batch goes on through the outages, so smaller batches try more layouts."""
_HARDEST_EVICTIONS = 100
"""These come first. If one fails, the rest are not worth playing."""


class Order(Enum):
    """In which order pods are evicted. The scheduler fills the emptiest node first, so the hard pods must lead."""

    FEWEST_SLOTS = auto()
    """By how many such pods the cluster has room for now. Pods with an affinity come after those that they follow."""
    LARGEST = auto()
    FEWEST_NODES = auto()
    """By how many nodes their selectors, tolerations and volumes allow."""
    RULES_FIRST = auto()
    """The pods under spread or anti-affinity, and then the others."""


class Stranded(NamedTuple):
    """A pod that a trial left with no node."""

    pod: int
    share: float
    """Of the trials."""
    helpful: Bools
    """(nodes,): those that might have prevented it, had they been kept or bought."""


@dataclass(frozen=True)
class Played:
    """Some trials of one choice."""

    failed: int
    outcome: Outcome
    """That of one trial."""
    stranded: list[Stranded] = field(default_factory=list)
    overfull: Bools | None = None
    """(nodes,): those of the taint groups that ended above the ceiling."""


class DrainTrials:
    """Every call plays trials that no earlier call has seen.

    Parameters
    ----------
    uncreated
        The names of the pending pods that only a manifest asks for. They may come before the evictions, or after them.
    """

    def __init__(
        self, choices: DrainChoices, pending: PendingNeeds, terms: SavingTerms, uncreated: Collection[str], seed: int
    ) -> None:
        self._choices = choices
        self._cluster = choices.cluster
        self._pending = pending
        self._terms = terms
        self._random = np.random.default_rng([seed, 1])
        is_settled = ~np.isin(pending.signatures, pending.signatures[~pending.is_required])
        self._competing = pending.pods[~is_settled & ~pending.is_daemon]
        is_uncreated = np.array([name in uncreated for name in self._cluster.prepared.names(pending.pods)], bool)
        self._late = np.flatnonzero(is_uncreated & is_settled & ~pending.is_daemon)
        placed = pending.today.node != NOWHERE
        self.today = Outcome(choices.own, pending.pods[placed], pending.today[placed])
        """The cluster as it is, once its pending pods are placed."""
        self._ceiling = np.maximum(terms.ceiling, choices.utilisation(choices.own, self._free_in(self.today))) + 1e-9
        """(groups, 2): a group that is above the ceiling now may stay as full as it is."""
        batch = _BATCH_WITH_OUTAGES if terms.survive else _CELLS_OF_A_BATCH // max(int(choices.own.sum()), 1)
        self.best_batch = int(np.clip(batch, 20, 250))
        """How many trials are best played at a time."""
        self._rank = cache(self._rank_of)

    def evictions(self, kept: Bools, order: Order) -> Ints:
        """The movable pods of the drained nodes, in that order."""
        cluster = self._cluster
        pods = self._choices.movable[~kept[cluster.bindings.node[self._choices.movable]]]
        signatures = cluster.replacement[pods].tolist()
        positions = sorted(range(len(pods)), key=lambda position: self._rank(signatures[position], order))
        return pods[np.array(positions, np.int64)]

    def _rank_of(self, signature: int, order: Order) -> tuple[float, ...]:
        choices = self._choices
        rules = self._cluster.encoding.rules(signature)
        demand = self._cluster.encoding.resources.demand[signature]
        asked = np.flatnonzero(demand)
        slots = float((choices.free[rules.allowed][:, asked] // demand[asked]).min(axis=1).sum())
        for rule in rules.of_kind(Skew):
            if not rule.counter.topology.per_node:
                # Such a pod may have to go to the emptiest domain.
                slots /= max(len(self._cluster.state.live_domains(rule.counter.topology)), 1)
        size = float((demand[:2] / np.maximum(choices.free[:, :2].sum(axis=0), 1)).sum())
        if order is Order.LARGEST:
            return -size, signature
        if order is Order.FEWEST_NODES:
            return int(rules.allowed.sum()), -size, signature
        if order is Order.RULES_FIRST:
            return not any(isinstance(each, Skew | Exclusion) for each in rules.changing), slots, -size, signature
        return bool(rules.of_kind(Attraction)), slots, -size, signature

    def is_certain(self, kept: Bools) -> bool:
        """Whether a choice leaves the scheduler nothing to decide."""
        pods = self._choices.movable
        return not len(self._pending.pods) and bool(kept[self._cluster.bindings.node[pods]].all())

    def play(self, kept: Bools, order: Order, trials: int, budget: Budget, *, explain: bool) -> Played | None:
        """None if the time ran out. Without `explain` it ends at the first failure, and names no pod."""
        evictions = self.evictions(kept, order)
        if len(evictions) and len(self._late):
            late = self._play(kept, evictions, self._late, trials // 2 or 1, budget, explain)
            if late is None or late.failed:
                return late
            trials = trials - trials // 2
        return self._play(kept, evictions, NO_INTS, trials, budget, explain)

    def _play(
        self, kept: Bools, evictions: Ints, late: Ints, trials: int, budget: Budget, explain: bool
    ) -> Played | None:
        choices = self._choices
        pending = self._pending
        budget.count(1e-3)
        seed = int(self._random.integers(2**62))
        played: EvictionTrials | None = EvictionTrials(
            self._cluster, trials, seed, absent=np.flatnonzero(~choices.own), competing=self._competing
        )
        assert played is not None
        opening: list[Step] = [Join(np.flatnonzero(kept & ~choices.own)), Cordon(np.flatnonzero(choices.own & ~kept))]
        if (played := played.after(opening, budget)) is None:
            return None
        missing = np.zeros((trials, len(pending.pods)), bool)
        if len(pending.pods):
            if (layouts := pending.play(played.state(0), trials, self._random, budget, late)) is None:
                return None
            played = played.with_landed(pending.pods, layouts.nodes, layouts.devices)
            missing = (layouts.nodes == NOWHERE) & pending.required_with(kept)
            missing[:, late] = False
        steps: list[Step] = [Evict(pod, required=False) for pod in self.disposed_of(kept).tolist()]
        steps += [Evict(pod) for pod in evictions.tolist()]
        if len(late):
            steps.append(Admit(self._random.permutation(pending.pods[late])))
        for part in (steps[:_HARDEST_EVICTIONS], steps[_HARDEST_EVICTIONS:]):
            if missing.any() or played.failed or not part:
                break
            if (played := played.after(part, budget, None if explain else 0)) is None:
                return None
        has_failed = (played.failed_at != PASSED) | missing.any(axis=1)
        outcome = Outcome(kept, *played.landed(0))
        if not has_failed.any():
            return self._against_ceiling(played, outcome)
        shares = {each.pod: each.trials / trials for each in played.failures}
        failing = missing.any(axis=0)
        shares |= dict(zip(pending.pods[failing].tolist(), missing.mean(axis=0)[failing].tolist(), strict=True))
        stranded = self._stranded(shares, played.state(int(has_failed.argmax())), budget) if explain else []
        return Played(int(has_failed.sum()), outcome, stranded)

    def disposed_of(self, kept: Bools) -> Ints:
        """The pods of the drained nodes that are evicted and not replaced."""
        pods = self._choices.disposable
        disposed: Ints = pods[~kept[self._cluster.bindings.node[pods]]]
        return disposed

    def _against_ceiling(self, played: EvictionTrials, outcome: Outcome) -> Played:
        if self._terms.ceiling == 1:
            return Played(0, outcome)
        is_above = np.count_nonzero(self._choices.utilisation(outcome.kept, played.free()) > self._ceiling, axis=2) > 0
        overfull = self._choices.taint_groups[is_above.any(axis=0)].sum(axis=0) > 0
        return Played(int(is_above.any(axis=1).sum()), outcome, overfull=overfull if overfull.any() else None)

    def is_under_ceiling(self, outcome: Outcome) -> bool:
        is_under = self._choices.utilisation(outcome.kept, self._free_in(outcome)) <= self._ceiling
        return self._terms.ceiling == 1 or bool(is_under.all())

    def _free_in(self, outcome: Outcome) -> Ints:
        cluster = self._cluster
        state = cluster.state.copy()
        running = cluster.bindings[outcome.pods]
        state.remove(running[running.node != NOWHERE])
        state.add(Bindings(cluster.replacement[outcome.pods], outcome.places.node, outcome.places.devices))
        return state.free

    def _stranded(self, shares: dict[int, float], state: State, budget: Budget) -> list[Stranded]:
        """`state` is that at the end of a trial that failed."""
        cluster = self._cluster

        @cache
        def passing(signature: int) -> Bools:
            budget.count(1e-4)
            nodes = self._has_room(signature)
            strictly = nodes.copy()
            for rule in cluster.encoding.rules(signature).changing:
                if not isinstance(rule, Capacity):
                    strictly &= rule.passes(state, signature)
            return strictly if (strictly & ~state.present).any() else nodes

        stranded = []
        for pod, share in shares.items():
            helpful = passing(int(cluster.replacement[pod])).copy()
            if (source := cluster.bindings.node[pod]) != NOWHERE:
                helpful[source] = True
            stranded.append(Stranded(pod, share, helpful))
        return stranded

    def _has_room(self, signature: int) -> Bools:
        """(nodes,): those that it may use, and that have the resources for it as they are now."""
        encoding = self._cluster.encoding
        free: Floats = self._choices.free
        fits: Bools = encoding.rules(signature).allowed & (free >= encoding.resources.demand[signature]).all(axis=1)
        return fits

    def through_outages(self, outcome: Outcome, trials: int, budget: Budget) -> Played | None:
        """Whether the cluster then survives up to so many trials of each outage. None if the time ran out."""
        label = self._terms.survive
        if label is None:
            return Played(0, outcome)
        cluster = self._cluster
        seed = int(self._random.integers(2**62))
        outages = Outages(outcome.snapshot(cluster.prepared), self._terms.accepted, budget)
        judged = outages.judge(label, trials, seed, budget)
        failing = [each for each in judged if each.survives is False]
        if not failing:
            return Played(0, outcome) if all(each.survives for each in judged) else None
        worst = max(failing, key=lambda each: len(each.stranded))
        outside = np.ones(len(outcome.kept), bool)
        outside[failure_domains(cluster.encoding.nodes, label)[worst.value]] = False
        pods = [number for number, pod in enumerate(cluster.snapshot.pods) if pod.name in worst.stranded]
        stranded = [Stranded(pod, 1.0, outside & self._has_room(int(cluster.replacement[pod]))) for pod in pods]
        return Played(1, outcome, stranded)
