"""One proof of ample room for each signature, which serves every small loss of a cluster.

Each pod that arrives closes one node at most to another pod. So a pod that passes on more nodes than a loss takes away
and its other pods can close finds a node in any order, whichever nodes the scheduler picks. In a large cluster that
holds for most pods, and it is worked out once, on the cluster as it is before any loss.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Capacity, Skew, is_host_skew
from podfit.encoding.node_loss import NodeLoss
from podfit.encoding.resources import POD_SLOT
from podfit.encoding.rules.node_resources import RequestsFit
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.couplings import Coupling, counters_of
from podfit.solver.losses.displacement import Displacement, RunningCluster
from podfit.solver.sequential.uncontended import is_local

MOST_NEEDED = 400
"""A loss of more nodes and pods than this, together, is judged by itself."""


class Spares(NamedTuple):
    """Nodes that take a pod of one signature after any loss, unless they are lost or another pod comes first."""

    in_domain: dict[int, Ints]
    """For each domain of `skew`. With no `skew` there is one entry."""
    skew: Skew | None = None
    """The pod's spread constraint over zones or the like. Its emptiest domain always passes, whichever that is."""

    @property
    def least(self) -> int:
        return min(map(len, self.in_domain.values()), default=0)


class SpareNodes:
    """The nodes that each signature has to spare, for losses whose `nodes_needed` is at most `most`."""

    def __init__(self, cluster: RunningCluster, most: int, budget: Budget) -> None:
        self._cluster = cluster
        self._most = most
        self._budget = budget
        self._roomiest_first = np.argsort(-cluster.state.free[:, POD_SLOT], kind="stable")
        self._spares: dict[int, Spares] = {}
        self._by_size: dict[Hashable, Spares] = {}
        self._counts: Ints = np.full(len(cluster.encoding.signatures), -1)
        """(signatures,): `Spares.least`; -1 until it is asked for."""

    def doubtful(self, signatures: Ints, needed: int) -> Ints:
        """Those of the signatures, each once, that are not shown to have `needed` spare nodes."""
        for signature in set(signatures[self._counts[signatures] < 0].tolist()):
            self._spares[signature] = self._find_once(signature)
            self._counts[signature] = self._spares[signature].least
        few = signatures[self._counts[signatures] < needed]
        return np.unique(few) if len(few) else NO_INTS

    def may_let_pending_pods_in(self, displacement: Displacement) -> bool:
        """False if it is sure that the pods which spread or affinity keeps pending stay so after the loss."""
        cluster = self._cluster
        if not len(cluster.pending_for_rules):
            return False
        if len(displacement.nodes) >= self._nodes_that_lift_a_rule:
            return True
        leaving = cluster.bindings.signature[cluster.pods_on(displacement.nodes)]
        is_seen = self._seen_by_pending_pods
        return bool(is_seen[leaving].any() or is_seen[cluster.replacement[displacement.pods]].any())

    def plan(self, displacement: Displacement) -> Bindings | None:
        """Each required pod on a spare node of its own, where none is `doubtful`. None if one needs a shared GPU."""
        cluster = self._cluster
        queue = cluster.replacement[displacement.required]
        if cluster.encoding.devices and cluster.encoding.devices.count[queue].any():
            return None
        taken = set(displacement.nodes.tolist())
        steps: list[tuple[int, int]] = []
        change = None
        for signature in queue.tolist():
            in_domain, skew = self._spares[signature]
            domain = 0
            if skew:
                change = change or _ChangeOnLostNodes(cluster, displacement)
                domain = min(in_domain, key=change.tally(skew, steps).item)
            node = next(each for each in in_domain[domain].data if each not in taken)
            taken.add(node)
            steps.append((signature, node))
        return Bindings.of(queue, [node for _, node in steps])

    def _find_once(self, signature: int) -> Spares:
        """Pods that need only room, on the same nodes, share their spares if they are of one size."""
        encoding = self._cluster.encoding
        rules = encoding.rules(signature)
        if has_side_rules(self._cluster, signature) or not all(type(each) is RequestsFit for each in rules.changing):
            return self._find(signature)
        key = id(rules.allowed), rules.changing, encoding.resources.demand[signature].tobytes()
        if key not in self._by_size:
            self._by_size[key] = self._find(signature)
        return self._by_size[key]

    def _find(self, signature: int) -> Spares:
        state = self._cluster.state
        self._budget.count_arrays(40, len(state.present))
        in_domain, skew = find_spares(self._cluster, state, signature, self._roomiest_first)
        return Spares({domain: nodes[: self._most].copy() for domain, nodes in in_domain.items()}, skew)

    @cached_property
    def _pending_signatures(self) -> list[int]:
        return sorted(set(self._cluster.replacement[self._cluster.pending_for_rules].tolist()))

    @cached_property
    def _seen_by_pending_pods(self) -> Bools:
        """(signatures,): those of the pods that rules keep pending, and those that these rules count."""
        encoding = self._cluster.encoding
        is_counted = np.zeros(len(encoding.signatures.traits), bool)
        for signature in self._pending_signatures:
            is_counted[encoding.traits_of[signature]] = True
            for rule in encoding.rules(signature).changing:
                if isinstance(rule, Coupling):
                    is_counted[list(counters_of(rule)[0].members)] = True
        is_seen: Bools = is_counted[encoding.signatures.traits_of]
        return is_seen

    @cached_property
    def _nodes_that_lift_a_rule(self) -> int:
        """The fewest nodes whose loss could let a pending pod in, whatever runs on them: by ending a spread domain."""
        cluster = self._cluster
        fewest = len(cluster.encoding.nodes)
        for signature in self._pending_signatures:
            if cluster.state.feasible(signature).any():
                return 0
            for rule in cluster.encoding.rules(signature).changing:
                if not isinstance(rule, Capacity | Coupling):
                    return 0
                if isinstance(rule, Skew) and not _keeps_lost_nodes(rule, cluster.terms.way):
                    sizes = np.bincount(rule.counter.topology.counted + 1)[1:]
                    fewest = int(sizes[sizes > 0].min(initial=fewest))
        return fewest


def find_spares(cluster: RunningCluster, state: State, signature: int, order: Ints) -> Spares:
    """The spare nodes that a pod has in a state of the cluster, in the `order` of all nodes.

    A loss only takes pods away, so a node that passes a rule about its own pods goes on passing.
    """
    if has_side_rules(cluster, signature):
        return Spares({})
    rules = state.encoding.rules(signature)
    passing = rules.allowed & state.present
    skew = None
    for rule in rules.changing:
        if is_local(rule):
            passing &= rule.passes(state, signature)
        elif is_host_skew(rule):
            # These nodes pass even if the emptiest one has no such pod.
            passing &= (state.tally(rule.counter) <= rule.max_skew - rule.own)[rule.counter.topology.domain]
        elif isinstance(rule, Skew) and skew is None:
            skew = rule
        else:
            return Spares({})
    nodes = order[passing[order]]
    if skew is None:
        return Spares({0: nodes})
    live = state.live_domains(skew.counter.topology).tolist()
    if len(live) < skew.min_domains:
        return Spares({})
    domain = skew.counter.topology.counted[nodes]
    return Spares({each: nodes[domain == each] for each in live}, skew)


def has_side_rules(cluster: RunningCluster, signature: int) -> bool:
    """Whether such a pod may fail although a live node passes its filters."""
    template = cluster.encoding.templates[signature]
    is_drawn_away = signature in cluster.drawn_to_dead_nodes
    waits = signature in cluster.encoding.signatures.follows
    return bool(template.gang or template.limits or is_drawn_away or waits)


def nodes_needed(displacement: Displacement) -> int:
    """The spare nodes that leave one for a pod: the loss takes its own nodes, and each other pod may close one."""
    return len(displacement.nodes) + len(displacement.pods)


def _keeps_lost_nodes(skew: Skew, way: NodeLoss) -> bool:
    return bool(way.taints) and skew.counter.topology.keeps_nodes_with(way.taints)


class _ChangeOnLostNodes:
    """What spread constraints count after a loss, without a copy of the state."""

    def __init__(self, cluster: RunningCluster, displacement: Displacement) -> None:
        self._cluster = cluster
        before = cluster.bindings[cluster.pods_on(displacement.nodes)]
        after = cluster.left_behind(displacement)
        self._before = list(zip(before.signature.tolist(), before.node.tolist(), strict=True))
        self._after = list(zip(after.signature.tolist(), after.node.tolist(), strict=True))

    def tally(self, skew: Skew, steps: list[tuple[int, int]]) -> Ints:
        """As `State.tally`, once the first steps of a plan, each a signature and a node, are carried out."""
        cluster = self._cluster
        traits_of = cluster.encoding.traits_of
        counter = skew.counter
        added = steps + self._after if _keeps_lost_nodes(skew, cluster.terms.way) else steps
        tally = cluster.state.tally(counter).copy()
        for pods, sign in ((self._before, -1), (added, 1)):
            for signature, node in pods:
                if traits_of[signature] in counter.members:
                    tally[counter.topology.counted[node]] += sign
        return tally
