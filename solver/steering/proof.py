"""A proof that every pod gets a node in any order, whichever feasible nodes are picked.

It reads only the encoded cluster, with its patches applied, and shares nothing with the search for pools.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from podfit.encoding.arrays import Floats, Ints
from podfit.encoding.constraints import Counter, Exclusion, Skew
from podfit.encoding.rules.node_resources import RequestsFit
from podfit.encoding.rules.volumes import AttachLimit
from podfit.solver.problem import Problem

_ROUNDING = 1e-9


def pools_hold_in_any_order(problem: Problem) -> bool:
    """True only if the pods fall into pools that share no node, and no pod's rivals can close all its pool to it."""
    if problem.has_gangs_or_quotas:
        return False
    encoding = problem.encoding
    signatures_on = defaultdict(list)
    for signature in np.flatnonzero(problem.asked).tolist():
        allowed = encoding.rules(signature).allowed & problem.start.present
        signatures_on[np.packbits(allowed).tobytes()].append(signature)
    is_taken = np.zeros(len(encoding.nodes), bool)
    for signatures in signatures_on.values():
        nodes = np.flatnonzero(encoding.rules(signatures[0]).allowed & problem.start.present)
        if not len(nodes) or is_taken[nodes].any() or not _PoolProof(problem, np.array(signatures), nodes).holds():
            return False
        is_taken[nodes] = True
    return True


@dataclass
class _Limits:
    """The filters of the pods with one set of traits, apart from those on resources."""

    avoided: list[Counter] = field(default_factory=list)
    """It goes to no node that has one of these pods."""
    cap: Skew | None = None
    """A spread over nodes whose `minDomains` is never reached, so that `maxSkew` is the most counted pods on a node."""
    spread: Skew | None = None
    """A spread that counts these pods alone."""


class _PoolProof:
    """For the pods of some signatures, which alone can use some nodes. Arrays are by position in `signatures`."""

    def __init__(self, problem: Problem, signatures: Ints, nodes: Ints) -> None:
        self._problem = problem
        self._signatures = signatures
        self._nodes = nodes
        self._pods = problem.asked[signatures]
        self._traits = problem.encoding.signatures.traits_of[signatures]
        self._demand = problem.encoding.resources.demand[signatures]
        self._free = problem.start.free[nodes].min(axis=0).clip(0)
        self._limits: dict[int, _Limits] = {}

    def holds(self) -> bool:
        for signature, traits in zip(self._signatures.tolist(), self._traits.tolist(), strict=True):
            if traits not in self._limits:
                if (limits := self._read_limits(signature, traits)) is None:
                    return False
                self._limits[traits] = limits
        if (self._demand > self._free).any():
            return False
        can_overfill = bool((self._greatest_load() > self._free).any())
        return all(self._keeps_a_node(traits, can_overfill) for traits in self._limits)

    def _read_limits(self, signature: int, traits: int) -> _Limits | None:
        """None if there is a filter that this proof does not cover."""
        state = self._problem.start
        limits = _Limits()
        for rule in self._problem.encoding.rules(signature).changing:
            if isinstance(rule, RequestsFit) or (isinstance(rule, AttachLimit) and not rule.volumes):
                continue
            if not isinstance(rule, Exclusion | Skew):
                return None
            topology = rule.counter.topology
            domains = topology.counted[self._nodes]
            if (domains < 0).any() or state.tally(rule.counter)[domains].any():
                return None
            if isinstance(rule, Exclusion):
                if not topology.per_node:
                    return None
                limits.avoided.append(rule.counter)
                continue
            live = state.live_domains(topology)
            if len(live) < rule.min_domains:
                if limits.cap or not (topology.per_node and rule.own):
                    return None
                limits.cap = rule
            elif rule.counter.members:
                has_every_domain = np.isin(live, domains).all()
                if limits.spread or rule.counter.members != {traits} or not has_every_domain:
                    return None
                limits.spread = rule
        return limits

    def _most_in_a_domain(self, traits: int, spread: Skew) -> int:
        """When the last pod joins a domain, the emptiest has at most an even share of the others."""
        pods = int(self._pods[self._traits == traits].sum())
        domains = len(self._problem.start.live_domains(spread.counter.topology))
        return min(pods, (pods - 1) // domains + spread.max_skew)

    def _greatest_load(self) -> Floats:
        """(resources,): the most that the pods on one node could ask for, if only their other filters held them."""
        most = self._pods.copy()
        sharing: dict[tuple[Hashable, int], list[int]] = defaultdict(list)
        for traits, limits in self._limits.items():
            own = np.flatnonzero(self._traits == traits)
            on_a_node = int(self._pods[own].sum())
            if any(traits in counter.members for counter in limits.avoided):
                on_a_node = 1
            elif limits.spread:
                on_a_node = self._most_in_a_domain(traits, limits.spread)
            most[own] = np.minimum(most[own], on_a_node)
            # Pods that count each other under one cap are that many at most, since the last of them saw the others.
            key = (limits.cap.counter.members, limits.cap.max_skew) if limits.cap else (traits, on_a_node)
            sharing[key] += own.tolist()
        load = np.zeros(len(self._free), object)
        for (_, slots), rows in sharing.items():
            for column, demand in enumerate(self._demand[rows].T):
                order = np.argsort(-demand, kind="stable")
                pods = np.diff(np.minimum(np.cumsum(most[rows][order]), slots), prepend=0)
                load[column] += pods.astype(object) @ demand[order].astype(object)
        return load

    def _keeps_a_node(self, traits: int, can_overfill: bool) -> bool:
        """Whether a pod with those traits always has a node.

        Each rival gets a weight, such that the pods on a node which refuses this one weigh 1 or more. The rivals then
        close no more nodes than they weigh together. Under a spread the emptiest domain passes, so only that counts.
        """
        limits = self._limits[traits]
        is_own = self._traits == traits
        weight = np.zeros(len(self._pods))
        if limits.cap:
            weight[self._problem.counted_by(limits.cap.counter)[self._signatures]] = 1 / limits.cap.max_skew
        for counter in limits.avoided:
            weight[self._problem.counted_by(counter)[self._signatures]] = 1
        rivals = np.where(is_own, 0, self._pods)
        siblings = int(self._pods[is_own].sum()) - 1
        nodes = len(self._nodes)
        if limits.spread:
            topology = limits.spread.counter.topology
            live = self._problem.start.live_domains(topology)
            nodes = int(np.bincount(topology.counted[self._nodes])[live].min())
            siblings //= len(live)
            for other, theirs in self._limits.items():
                if theirs.spread and np.array_equal(theirs.spread.counter.topology.domain, topology.domain):
                    rows = self._traits == other
                    rivals[rows] = np.minimum(rivals[rows], self._most_in_a_domain(other, theirs.spread))
        weights = [weight]
        if can_overfill:
            weights = [np.maximum(weight, each) for each in self._weights_to_fill(self._demand[is_own].max(axis=0))]
        return any(rivals @ each + siblings * each[is_own].max() < nodes * (1 - _ROUNDING) for each in weights)

    def _weights_to_fill(self, demand: Ints) -> list[Floats]:
        """Two weights for the rivals that leave a node with less than `demand`: by number, and by requests."""
        largest = self._demand.max(axis=0)
        columns = demand > 0
        spare = (self._free - demand)[columns]
        fewest_pods = int((spare // largest[columns]).min()) + 1
        by_requests = (self._demand[:, columns] / (spare + 1)).max(axis=1)
        return [np.full(len(self._pods), 1 / fewest_pods), np.minimum(by_requests, 1)]
