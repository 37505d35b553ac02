"""The outages that a cluster survives once it is consolidated, against those that it survives now."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import NO_INTS, Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Snapshot
from podfit.encoding.node_loss import NodeLoss
from podfit.encoding.owners import Owner, owner_of
from podfit.encoding.provisioning import with_pods_bound
from podfit.encoding.spec import HOSTNAME, ZONE
from podfit.solver.budget import Budget
from podfit.solver.losses.displacement import LossTerms, RunningCluster
from podfit.solver.losses.outcomes import LossSearch
from podfit.solver.prepared import Prepared

_SECONDS_TO_ENCODE_A_POD = 3e-5
_TRIALS_TO_COMPARE = 5


@dataclass(frozen=True)
class Outcome:
    """Where a plan leaves the cluster. Nodes and pods are indices into a snapshot that has the nodes on offer too."""

    kept: Bools
    pods: Ints
    """Those that have moved or were pending. `places` says where they are."""
    places: Bindings

    @staticmethod
    def unchanged(own: Bools) -> Outcome:
        return Outcome(own, NO_INTS, Bindings())

    @staticmethod
    def join(kept: Bools, parts: Sequence[Outcome]) -> Outcome:
        """One outcome, from several that are about different pods."""
        pods = np.concatenate([each.pods for each in parts])
        return Outcome(kept, pods, Bindings.join([each.places for each in parts]))

    def snapshot(self, prepared: Prepared) -> Snapshot:
        """The cluster afterwards. A pod that has moved is its replacement, under the old name."""
        before = prepared.snapshot
        pods = list(before.pods)
        for pod in self.pods.tolist():
            if pods[pod].node and (new := pods[pod].template.replacement):
                pods[pod] = replace(pods[pod], template=new)
        after = with_pods_bound(
            dataclasses.replace(before, pods=tuple(pods), foreseen=(), queued_daemons=frozenset()),
            np.append(prepared.daemon_pods, self.pods),
            Bindings.join([prepared.daemons, self.places]),
        )
        gone = {before.nodes[node].name for node in np.flatnonzero(~self.kept).tolist()}
        return dataclasses.replace(
            after,
            nodes=tuple(node for node in after.nodes if node.name not in gone),
            pods=tuple(pod for pod in after.pods if (pod.node or pod.target) not in gone),
        )


class Outage(NamedTuple):
    """The loss of the nodes with one value of a label."""

    label: str
    value: str
    survives: bool | None
    """False if any trial failed, and None if the time ran out first."""
    stranded: dict[str, Owner]
    """The pods, by name, that did not come back in one such trial."""


class Outages:
    """Judges the outages of one cluster's zones and nodes."""

    def __init__(self, snapshot: Snapshot, accepted: Collection[Owner], budget: Budget) -> None:
        budget.count(2e-3 + _SECONDS_TO_ENCODE_A_POD * len(snapshot.pods))
        self._cluster = RunningCluster.of(snapshot, LossTerms(NodeLoss.OUTAGE, accepted))

    def values(self, label: str) -> list[str]:
        return list(self._cluster.domains(label))

    def judge(
        self, label: str, trials: int, seed: int, budget: Budget, values: Collection[str] | None = None
    ) -> list[Outage]:
        """The loss of each of the label's values, or of those `values` that some node has."""
        cluster = self._cluster
        cases = {value: nodes for value, nodes in cluster.domains(label).items() if values is None or value in values}
        losses = LossSearch(cluster, seed).judge(list(cases.values()), budget, trials=trials, plans=False)
        found = []
        for value, loss in zip(cases, losses, strict=True):
            pods = [cluster.snapshot.pods[each.pod] for each in loss.casualties]
            survives = False if loss.failed_trials else loss.survives
            found.append(Outage(label, value, survives, {pod.name: owner_of(pod) for pod in pods}))
        return found


class WorseOutage(NamedTuple):
    """An outage that a plan makes fail, or in which it strands workloads that come back now."""

    after: Outage
    survives_now: bool
    workloads: list[str]
    """Those that it newly strands."""


class Resilience(NamedTuple):
    """What a plan does to the cluster's outages."""

    worse: Sequence[WorseOutage] = ()
    unjudged: Sequence[str] = ()
    """The labels of which some outages could not be compared in the time."""


def compare_outages(
    prepared: Prepared, today: Outcome, after: Outcome, accepted: Collection[Owner], seed: int, budget: Budget
) -> Resilience:
    """Compares the outage of each zone and each node, today and afterwards.

    A new node is compared with the cluster's nodes taken together.
    """
    labels = [ZONE, HOSTNAME] if any(ZONE in node.labels for node in prepared.snapshot.nodes) else [HOSTNAME]
    if budget.left < 2 * _SECONDS_TO_ENCODE_A_POD * len(prepared.snapshot.pods):
        return Resilience(unjudged=labels)
    budget.report("outages before and after")
    outages_after = Outages(after.snapshot(prepared), accepted, budget)
    outages_now: Outages | None = None
    worse = []
    unjudged = []
    for label in labels:
        within = budget.part(0.6 if label == ZONE else 1)
        judged = outages_after.judge(label, _TRIALS_TO_COMPARE, seed, within.part(0.6))
        is_complete = all(each.survives is not None for each in judged)
        failing = [each for each in judged if each.survives is False]
        if failing and within.left:
            outages_now = outages_now or Outages(today.snapshot(prepared), accepted, budget)
            values = {each.value for each in failing}
            has_new = not values.issubset(outages_now.values(label))
            now = outages_now.judge(label, _TRIALS_TO_COMPARE, seed, within, None if has_new else values)
            by_value = {each.value: [each] for each in now}
            for outage in failing:
                before = by_value.get(outage.value, now)
                if any(each.survives is None for each in before):
                    is_complete = False
                elif found := _worse(outage, before):
                    worse.append(found)
        elif failing:
            is_complete = False
        if not is_complete:
            unjudged.append(label)
    return Resilience(worse, unjudged)


def _worse(after: Outage, before: list[Outage]) -> WorseOutage | None:
    failing_now = {owner for each in before for owner in each.stranded.values()}
    workloads = list(dict.fromkeys(owner[1] for owner in after.stranded.values() if owner not in failing_now))
    survives_now = all(each.survives for each in before)
    strands_more = len(after.stranded) > max((len(each.stranded) for each in before), default=0)
    return WorseOutage(after, survives_now, workloads) if survives_now or (workloads and strands_more) else None
