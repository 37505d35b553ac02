"""What a user does to carry out a consolidation."""

from __future__ import annotations

from collections import defaultdict

from podfit.encoding.errors import InputError
from podfit.encoding.owners import Owner, owner_of
from podfit.output.tables import Table
from podfit.questions.consolidate.plans import SavingPlan
from podfit.runbooks.steps import Eviction, Wave
from podfit.scenarios.cluster import Cluster


def _pods_to_create(cluster: Cluster, plan: SavingPlan) -> dict[Owner, list[str]]:
    """The pods of each workload, if the plan has an order of applying them. DaemonSets come first."""
    if not plan.apply_order:
        return {}
    pods: defaultdict[Owner, list[str]] = defaultdict(list)
    for pod in cluster.snapshot.pods:
        if not pod.node and pod.name not in cluster.inventory.entries:
            pods[owner_of(pod)].append(pod.name)
    in_turn = {owner: pods.pop(owner) for owner in plan.apply_order}
    return pods | in_turn


def apply_order_table(cluster: Cluster, plan: SavingPlan) -> Table:
    return Table.of_rows({"kind": str, "workload": str}, list(_pods_to_create(cluster, plan)))


def waves_of(cluster: Cluster, plan: SavingPlan) -> tuple[Wave, ...]:
    """The waves of a plan: one that adds nodes, cordons those that go and evicts their pods; then one for each workload
    to apply in turn.
    """
    moves = plan.rearrangement.moves.columns
    if not plan.by_scheduler and (moves["pod"] or plan.pending_placed):
        raise InputError(
            "this plan needs each pod bound to its node, and kube-scheduler binds a replacement before anyone else "
            "can. For a plan that cordons and evictions carry out, ask again without `--policy optimal`"
        )
    if not plan.removed:
        raise InputError("no node can go, so there is nothing to carry out")
    snapshot = cluster.snapshot
    disposed_of = [snapshot.pods[pod] for pod in plan.disposed_of]
    evictions = [Eviction(pod.name, pod.node, returns=False) for pod in disposed_of]
    evictions += map(Eviction, moves["pod"], moves["from"])
    drained = tuple(snapshot.nodes[node].name for node in plan.removed)
    waves = [Wave(new_nodes=tuple(node for node, _ in plan.added), drained=drained, evictions=tuple(evictions))]
    placed = set(plan.rearrangement.placements.columns["pod"])
    for pods in _pods_to_create(cluster, plan).values():
        waves.append(Wave(applied=tuple(pods), admitted=tuple(pod for pod in pods if pod in placed)))
    return tuple(waves)
