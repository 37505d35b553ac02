"""Place a run of equal pods, each on a top-ranked node, without ranking every node for every pod."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Attraction, Capacity, Exclusion, Skew
from podfit.encoding.encode import RuleSet
from podfit.encoding.scorers import FixedScore, Scorer
from podfit.encoding.state import State
from podfit.encoding.verdicts import unavailable_message
from podfit.solver.budget import Budget
from podfit.solver.sequential.node_groups import NodeGroups

_SHORTEST_MERGE = 4


class Ranking(Protocol):
    """A node's rank is its load score plus what the scorers give it."""

    def load(self, state: State, signature: int, nodes: Ints, copies: int) -> Ints:
        """The score for the last of `copies` more pods on each node. It may depend on that node alone."""

    def scorers(self, rules: RuleSet) -> Sequence[Scorer]: ...


@runtime_checkable
class DeviceRanking(Ranking, Protocol):
    """A ranking that also chooses the GPUs. It is asked about one pod at a time."""

    def devices(self, state: State, signature: int, node: int) -> int:
        """A bit for each GPU that the pod is to take from."""


class KubeRanking:
    """The scores of kube-scheduler."""

    def load(self, state: State, signature: int, nodes: Ints, copies: int) -> Ints:
        return state.encoding.rules(signature).load.total(state, signature, nodes, copies)

    def scorers(self, rules: RuleSet) -> Sequence[Scorer]:
        return rules.scorers

    def delay(self, signature: int) -> Ints | None:
        """(nodes,): what `load` takes off the scheduler's own scores, if anything."""
        return None


class Placer:
    """Binds pods in `state`. Equal ranks go to the node with the greater entry in `ties`, a permutation."""

    def __init__(self, state: State, ranking: Ranking, ties: Ints, budget: Budget) -> None:
        self.state = state
        self.ranking = ranking
        self.ties = ties
        self.budget = budget
        self._scaled: dict[object, list[int]] = {}
        self._varying: dict[RuleSet, list[Scorer]] = {}
        self._device_ranking = ranking if isinstance(ranking, DeviceRanking) else None

    def bind(self, signature: int, node: int) -> int:
        """Returns the pod's devices."""
        return self.state.bind(
            signature, node, self._device_ranking.devices(self.state, signature, node) if self._device_ranking else 0
        )

    def place(self, signature: int, count: int, within: Bools | None = None) -> Bindings:
        """Place up to `count` pods, stopping at the first that no node takes."""
        parts = []
        while count and self.budget.left:
            merged = (
                self._merge(signature, count, within) if count >= _SHORTEST_MERGE and not self._device_ranking else None
            )
            if merged is None:
                # The first pod of a self-affine group may be all that stands in the way of merging.
                attractions = self.state.encoding.rules(signature).of_kind(Attraction) if count > 1 else []
                steps = 1 if self._device_ranking or any(each.is_first(self.state) for each in attractions) else count
                parts.append(self._step_by_step(signature, steps, within))
                if len(parts[-1]) < steps:
                    break
            elif len(merged):
                parts.append(self.state.add(Bindings.of(signature, merged)))
            else:
                break
            count -= len(parts[-1])
        return parts[0] if len(parts) == 1 else Bindings.join(parts)

    def why_refused(self, signature: int) -> str:
        """The message for the pod at which `place` stopped."""
        return unavailable_message(self.state, signature)

    def _scorers(self, rules: RuleSet) -> list[Scorer]:
        """The scorers that could tell two nodes apart."""
        if rules not in self._varying:
            scorers = self.ranking.scorers(rules)
            self._varying[rules] = [each for each in scorers if each.counters or self._varies(each, rules.allowed)]
        return self._varying[rules]

    def _varies(self, scorer: Scorer, allowed: Bools) -> bool:
        """Whether a score that counts no pods differs among some nodes. Most pods share both with many others."""

        def varies() -> bool:
            return bool(allowed.any() and np.ptp(scorer.raw(self.state, np.flatnonzero(allowed))))

        return self.state.encoding.context.once((scorer, id(allowed)), varies)

    def _step_by_step(self, signature: int, count: int, within: Bools | None) -> Bindings:
        """Filter and score for each pod. A node's load score is worked out one pod ahead, for many nodes at once."""
        state = self.state
        size = len(self.ties)
        scorers = self._scorers(state.encoding.rules(signature))
        nodes = []
        devices = []
        now = np.empty(size, np.int64)
        following = np.empty(size, np.int64)
        stale = np.ones(size, bool)
        for step in range(count):
            self.budget.count_arrays(40, size)
            passing = state.feasible(signature)
            feasible = (passing if within is None else passing & within).nonzero()[0]
            if not len(feasible) or (step and not self.budget.left):
                break
            if count == 1:
                rank = self.ranking.load(state, signature, feasible, 1)
            else:
                if not step:
                    every = np.flatnonzero(state.encoding.rules(signature).allowed)
                    now[every] = self.ranking.load(state, signature, every, 1)
                rank = now[feasible]
            for scorer in scorers:
                rank += scorer.score(state, feasible)
            node = int(feasible[(rank * size + self.ties[feasible]).argmax()])
            if step + 1 < count:
                if stale[node]:
                    rows = np.flatnonzero(stale)
                    following[rows] = self.ranking.load(state, signature, rows, 2)
                    stale[rows] = False
                now[node] = following[node]
                stale[node] = True
            nodes.append(node)
            devices.append(self.bind(signature, node))
        return Bindings(np.full(len(nodes), signature), np.array(nodes, np.int64), np.array(devices, np.int64))

    def _merge(self, signature: int, count: int, within: Bools | None) -> Ints | None:
        """The nodes that the next pods would take one by one, or None where there is no quicker way to find them."""
        state = self.state
        encoding = self.state.encoding
        rules = encoding.rules(signature)
        traits = encoding.traits_of[signature]
        share = encoding.templates[signature].spec.gpu_share
        self_excluding = (each.counter for each in rules.of_kind(Exclusion) if traits in each.counter.members)
        if (
            (share and share.devices > 1)
            or any(each.is_first(state) for each in rules.of_kind(Attraction))
            or any(not counter.topology.per_node for counter in self_excluding)
            or not all(isinstance(each, Capacity) for each in rules.opaque)
        ):
            return None
        size = len(self.ties)
        room = state.copies(signature)
        self.budget.count_arrays(100, size)
        skews = [each for each in rules.of_kind(Skew) if traits in each.counter.members]
        for each in rules.changing:
            if isinstance(each, Attraction | Skew) and each not in skews:
                room *= each.passes(state, signature)
        nodes = np.flatnonzero(room if within is None else room * within)
        if not len(nodes):
            return nodes
        bonus = np.zeros(size, np.int64)
        scaled = []
        for scorer in self._scorers(rules):
            if type(scorer) is FixedScore:
                bonus += scorer.weight * scorer.values
            elif (
                any(traits in each.members for each in scorer.counters)
                or scorer.reads_feasible_set
                or np.ptp(scorer.raw(state, nodes))
            ):
                scaled.append(scorer)

        def rank(nodes: Ints, copies: int) -> Ints:
            self.budget.count_arrays(40, len(nodes))
            return (self.ranking.load(state, signature, nodes, copies) + bonus[nodes]) * size + self.ties[nodes]

        if not skews and not scaled:
            return _best_picks(count, nodes, room, rank)
        groups = NodeGroups(state, traits, nodes, skews, scaled)
        if not groups.are_few:
            return None
        picks = groups.take(count, room, rank, self._scaled)
        self.budget.count(len(picks) * 3e-6 * (1 + 2 * len(scaled)))
        return np.array(picks, np.int64)


def _best_picks(count: int, nodes: Ints, room: Ints, rank: Callable[[Ints, int], Ints]) -> Ints:
    """The nodes of up to `count` pods in turn, where a pod changes nothing but its own node.

    Each node has a sequence of ranks, for its first more pod, its second and so on. Always taking the best head
    gives the same order as sorting by the lowest rank so far in each sequence: a node that rises after a pod,
    as under MostAllocated, is taken again at once. So 90, 95, 70 on one node and 80 on another sort as
    90, 90, 80, 70.
    """
    layers: list[Ints] = []
    lowest = np.full(len(nodes), np.iinfo(np.int64).max)
    best = lowest[:0]
    while len(nodes):
        depth = len(layers) + 1
        lowest = np.minimum(lowest, rank(nodes, depth))
        best = np.concatenate([best, lowest])
        if len(best) > count:
            best = np.partition(best, -count)[-count:]
        cut = best.min()
        kept = lowest >= cut
        layers.append(np.stack([nodes[kept], lowest[kept]]))
        deeper = (room[nodes] > depth) & (lowest > cut if len(best) == count else True)
        nodes = nodes[deeper]
        lowest = lowest[deeper]
    picks, keys = np.concatenate(layers, axis=1)
    in_turn: Ints = picks[np.argsort(-keys, kind="stable")[:count]]
    return in_turn
