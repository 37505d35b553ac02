"""Why a workload waits, in words."""

from __future__ import annotations

from podfit.encoding.queues import QueueHold
from podfit.encoding.spec import CPU, counts_bytes
from podfit.solver.queues.flavors import Proposal, Shortage

_MOST_CLAUSES = 3


def behind_message(head: str, queue: str) -> str:
    return f"It waits behind {head} in ClusterQueue {queue}, which is StrictFIFO."


def hold_for(proposal: Proposal, queue: str) -> QueueHold:
    """Why a workload waits, given a proposal with which it cannot start."""
    if proposal.lacks_room and not proposal.shortages:
        return QueueHold(
            "room", f"ClusterQueue {queue} has the quota, but topology-aware scheduling finds no room on the nodes."
        )
    if proposal.shortages:
        clauses = [*map(_shortage, proposal.shortages), *proposal.objections][:_MOST_CLAUSES]
        return QueueHold("quota", f"It waits for quota in ClusterQueue {queue}: {'; '.join(clauses)}.")
    if proposal.objections:
        clauses = proposal.objections[:_MOST_CLAUSES]
        return QueueHold("queue", f"ClusterQueue {queue} cannot admit it: {'; '.join(clauses)}.")
    return QueueHold("quota", f"It waits for quota in ClusterQueue {queue}, which is kept for a workload ahead of it.")


def _shortage(shortage: Shortage) -> str:
    flavor, resource = shortage.key
    needs = f"it needs {_quota_text(resource, shortage.needed)} {resource} of flavor {flavor}"
    if shortage.needed > shortage.most:
        return f"{needs}, and the queue can never have more than {_quota_text(resource, shortage.most)}"
    return f"{needs}, and the unused quota is {_quota_text(resource, shortage.available)}"


def _quota_text(resource: str, amount: int) -> str:
    """As a quota would state it."""
    if resource == CPU:
        return f"{amount / 1000:,.10g}"
    if counts_bytes(resource):
        return f"{amount / 2**30:,.6g}Gi"
    return f"{amount:,}"
