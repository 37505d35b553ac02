"""kube-scheduler's own choice of a node, which may be one where the pod never starts."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.rules.volumes import Attachment
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.sequential import plain_runs
from podfit.solver.sequential.plain_rules import PlainRuleReader
from podfit.solver.sequential.runs import KubeRanking, Placer

AWAY_FROM_DISK = (
    "kube-scheduler may send it to another node than the one that its ReadWriteOnce disk is attached to, where it "
    "never starts"
)
KEEP_TOGETHER = "Give the pods that share the disk required pod affinity to each other on kubernetes.io/hostname."
_LONGEST_PLAIN_RUN = 1000
"""A longer one is better merged by array operations, and may have to stop for the time."""
_FEW_PODS = 10


def scheduler_choices(state: State, signature: int, among: Bools) -> Bools:
    """(nodes,): those of `among` that pass the filters which kube-scheduler runs."""
    rules = state.encoding.rules(signature)
    passing = rules.allowed & among
    for each in rules.changing:
        if isinstance(each, Attachment):
            passing &= each.within_reach(state, signature)
        else:
            passing &= each.passes(state, signature)
    return passing


def may_miss_disk(state: State, signature: int, within: Bools | None = None) -> bool:
    """Whether kube-scheduler is free to pick a node for the pod that cannot attach one of its disks."""
    if not state.encoding.rules(signature).of_kind(Attachment):
        return False
    among = state.present if within is None else state.present & within
    return bool((scheduler_choices(state, signature, among) & ~state.feasible(signature)).any())


class KubePlacer(Placer):
    """Places only the pods that are sure to start on the node that kube-scheduler picks.

    A pod that shares a ReadWriteOnce disk is sure to only if the filters leave no node but the disk's. A better score
    is not enough, since scores shift with every pod and a large cluster has only some of its nodes scored.
    """

    def __init__(self, state: State, ties: Ints, budget: Budget, reader: PlainRuleReader | None = None) -> None:
        """Placers on one encoding save time by sharing a `reader`."""
        super().__init__(state, KubeRanking(), ties, budget)
        self.away_from_disk: set[int] = set()
        """The signatures of which a pod may have been bound away from its disk. No more of their pods are placed,
        since a bound pod gets no second attempt."""
        is_large = plain_runs.LEAST_NODES <= len(ties) <= plain_runs.MOST_NODES
        self._plain_runs = plain_runs.PlainRuns(state, reader) if is_large else None

    def place(self, signature: int, count: int, within: Bools | None = None) -> Bindings:
        if not self._is_watched(signature):
            plain = self._place_plain_run(signature, count, within)
            return super().place(signature, count, within) if plain is None else plain
        parts = []
        for _ in range(count):
            self._watch(signature, within)
            if signature in self.away_from_disk:
                break
            parts.append(super().place(signature, 1, within))
            if not len(parts[-1]):
                break
        return Bindings.join(parts)

    def _place_plain_run(self, signature: int, count: int, within: Bools | None) -> Bindings | None:
        """None if the pods have unusual rules, or it is not the quicker way."""
        if not (
            self._plain_runs
            and 0 < count <= _LONGEST_PLAIN_RUN
            and isinstance(self.ranking, KubeRanking)
            and self.budget.left
        ):
            return None
        delay = self.ranking.delay(signature)
        nodes = self._plain_runs.nodes_for(signature, count, self.ties, within, delay)
        if nodes is None:
            return None
        self.budget.count(1.5e-4 + 3e-8 * len(self.ties) + 1e-5 * len(nodes))
        placed = Bindings(np.full(len(nodes), signature), np.array(nodes, np.int64), np.zeros(len(nodes), np.int64))
        if len(nodes) > _FEW_PODS:
            return self.state.add(placed)
        for node in nodes:
            self.state.bind(signature, node)
        return placed

    def why_refused(self, signature: int) -> str:
        if signature in self.away_from_disk:
            return f"{AWAY_FROM_DISK}. {KEEP_TOGETHER}"
        return super().why_refused(signature)

    def _is_watched(self, signature: int) -> bool:
        """Whether the scheduler could pick a node on which such a pod never starts."""
        return bool(self.state.encoding.rules(signature).of_kind(Attachment))

    def _watch(self, signature: int, within: Bools | None) -> None:
        """Notes whether it may do so for the next pod."""
        if may_miss_disk(self.state, signature, within):
            self.away_from_disk.add(signature)
