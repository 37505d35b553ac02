"""In which order pods are best given to kube-scheduler. It fills the emptiest node first, so hard pods must lead."""

from __future__ import annotations

from enum import Enum, auto
from functools import cache

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.constraints import Attraction, Exclusion, Skew
from podfit.encoding.owners import Owner, owner_of
from podfit.solver.moves.consolidating.drain_choices import DrainChoices


class Order(Enum):
    """What counts as hard."""

    FEWEST_SLOTS = auto()
    """By how many such pods the cluster has room for now. Pods with an affinity come after those that they follow."""
    LARGEST = auto()
    FEWEST_NODES = auto()
    """By how many nodes their selectors, tolerations and volumes allow."""
    RULES_FIRST = auto()
    """The pods under spread or anti-affinity, and then the others."""


class PodOrders:
    """Orders in which to give one cluster's pods to kube-scheduler. Pods are indices into the snapshot's."""

    def __init__(self, choices: DrainChoices) -> None:
        self._choices = choices
        self._cluster = choices.cluster
        self._rank = cache(self._rank_of)

    def sorted(self, pods: Ints, order: Order) -> Ints:
        """The pods, with those first whose replacements are hardest to place."""
        signatures = self._cluster.replacement[pods].tolist()
        positions = sorted(range(len(pods)), key=lambda position: self._rank(signatures[position], order))
        return pods[np.array(positions, np.int64)]

    def workloads(self, pods: Ints) -> list[Owner]:
        """The owners of the pods, each as early as its hardest pod."""
        every = self._cluster.snapshot.pods
        return list(dict.fromkeys(owner_of(every[pod]) for pod in self.sorted(pods, Order.FEWEST_SLOTS).tolist()))

    def _rank_of(self, signature: int, order: Order) -> tuple[float, ...]:
        free = self._choices.free
        rules = self._cluster.encoding.rules(signature)
        demand = self._cluster.encoding.resources.demand[signature]
        asked = np.flatnonzero(demand)
        slots = float((free[rules.allowed][:, asked] // demand[asked]).min(axis=1).sum())
        for rule in rules.of_kind(Skew):
            if not rule.counter.topology.per_node:
                # Such a pod may have to go to the emptiest domain.
                slots /= max(len(self._cluster.state.live_domains(rule.counter.topology)), 1)
        size = float((demand[:2] / np.maximum(free[:, :2].sum(axis=0), 1)).sum())
        if order is Order.LARGEST:
            return -size, signature
        if order is Order.FEWEST_NODES:
            return int(rules.allowed.sum()), -size, signature
        if order is Order.RULES_FIRST:
            return not any(isinstance(each, Skew | Exclusion) for each in rules.changing), slots, -size, signature
        return bool(rules.of_kind(Attraction)), slots, -size, signature
