"""The webhooks that may not come back after a loss of nodes, where it is not certain that they stay down."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.webhook_servers import is_called_for, never_back, servers_of
from podfit.solver.losses.displacement import Displacement, RunningCluster


def caveats_of_lost_webhooks(cluster: RunningCluster, losses: Sequence[Displacement]) -> Iterator[Caveat]:
    """The caveats for webhooks that may stay down after one of the losses.

    In a drain, a webhook's pod may still answer for its own replacement while it ends. A budget makes that sure.
    """
    pods = cluster.snapshot.pods
    webhooks = [(each, servers_of(each, pods)) for each in cluster.snapshot.needed_webhooks]
    for loss in losses if webhooks else ():
        lost = set(loss.pods.tolist())
        required = loss.required.tolist()
        accepted = lost.difference(required)
        # Nothing says that the pods whose loss is accepted come back.
        in_doubt = [webhook for webhook, servers in webhooks if servers and accepted.issuperset(servers)]
        in_doubt += never_back(webhooks, pods, lost - _kept_by_budgets(cluster, loss), certainly=False)
        for webhook in in_doubt:
            if any(is_called_for(webhook, pods[pod], certainly=False) for pod in required):
                yield caveat("webhook-evicted", webhook.name)


def _kept_by_budgets(cluster: RunningCluster, loss: Displacement) -> set[int]:
    """The displaced pods under a budget that lets them go only while another of its pods is ready."""
    return {pod for pod, budget in loss.budget_of.items() if cluster.evictions.standings[budget].desired}
