"""Why a pod has no place."""

from __future__ import annotations

from enum import StrEnum
from functools import cached_property

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Capacity, Mask
from podfit.encoding.gangs import Quorum
from podfit.encoding.model import Snapshot
from podfit.encoding.rules.gates import GATED
from podfit.encoding.state import State
from podfit.encoding.verdicts import unavailable_message
from podfit.output.text import counted
from podfit.solver.budget import Budget
from podfit.solver.problem import Problem
from podfit.solver.queue_limits import Quota
from podfit.solver.queues.limits import limit_message
from podfit.solver.sequential.runs import KubeRanking, Placer
from podfit.solver.sequential.scheduler import QueueRun, Scheduler, seeded_ties

_SECONDS_FOR_GANGS = 0.5


class Reason(StrEnum):
    NEVER_FITS = "fits_no_node"
    """No node would take it even if it were empty."""
    NO_ROOM = "no_room"
    """The nodes that it could use are too full."""
    RULE = "blocked_by_rule"
    """A node has room, but spread, affinity, a port or a volume keeps it off."""
    GANG = "gang"
    """Its gang could not start."""
    WAITING = "waiting"
    """Its StatefulSet creates it only once an earlier pod runs."""
    GATED = "gated"
    QUOTA = "quota"
    """Its queue has too little quota left."""
    QUEUE = "queue"
    """Its queue is missing or stopped, or would not admit it with any amount of quota."""
    REFUSED = "refused"
    """The API server would not admit it."""
    PREEMPTED = "preempted"
    """It ran, until a displaced pod of higher priority took its place, or Kueue evicted its job."""
    NOT_TRIED = "not_tried"
    """The search ended before it had its turn."""


REASON_OF_HOLD = {"quota": Reason.QUOTA, "queue": Reason.QUEUE, "room": Reason.NO_ROOM, "preempted": Reason.PREEMPTED}


def quota_in_the_way(problem: Problem, signature: int, placed: Ints) -> Quota | None:
    """A quota that has too little left, beside `placed` (signatures,), for a pod or for the start of its gang."""
    gang = problem.gang_of.get(signature)
    for quota in problem.quotas:
        needed = int(quota.usage[signature])
        for members, least in gang.needs if gang and not gang.met(placed) else ():
            usages = np.sort(np.repeat(quota.usage[list(members)], problem.wanted[list(members)]))
            needed = max(needed, int(usages[:least].sum()))
        if needed > quota.most - quota.usage @ placed:
            return quota
    return None


class Reasons:
    """Judges unplaced pods against the state that a plan ends in."""

    def __init__(self, problem: Problem, plan: Bindings) -> None:
        self.problem = problem
        self._plan = plan
        self._placed = plan.counts(len(problem.wanted))
        unmet = (quorum for quorum in problem.quorums if not quorum.met(self._placed))
        self._unmet = {member: quorum for quorum in unmet for member in quorum.members}
        self._gang_messages: dict[Quorum, str] = {}
        self._budget = Budget(_SECONDS_FOR_GANGS, deterministic=True)

    @cached_property
    def state(self) -> State:
        return self.problem.after(self._plan)

    @cached_property
    def _empty(self) -> State:
        empty = State(self.problem.encoding)
        empty.set_present(self.problem.start.present)
        return empty

    def why(self, signature: int, among: Bools | None = None, last_attempt: str | None = None) -> tuple[Reason, str]:
        """The reason and the message. `last_attempt` is what the scheduler said to the pod, if that is known."""
        if hold := self.problem.encoding.templates[signature].hold:
            return REASON_OF_HOLD[hold.reason], hold.message
        if self.problem.quotas and (quota := quota_in_the_way(self.problem, signature, self._placed)):
            return Reason.QUOTA, limit_message(quota.name)
        rules = self.problem.encoding.rules(signature)
        state = self.state
        nodes = self.problem.start.present if among is None else among
        alone = signature not in self.problem.blocked and signature not in self._unmet
        if alone and not last_attempt and (state.feasible(signature) & nodes).any():
            return Reason.NOT_TRIED, "The search ended before it was tried. A node has room for it."
        message = last_attempt or unavailable_message(state, signature, among)
        if any(mask.reason == GATED for mask in rules.of_kind(Mask)):
            return Reason.GATED, GATED
        if not (self._empty.copies(signature) * nodes).any():
            return Reason.NEVER_FITS, message
        if signature in self.problem.blocked:
            return Reason.GANG, f"Cannot start on any nodes: {self.problem.blocked[signature]}."
        if quorum := self._unmet.get(signature):
            if not quorum.is_gang:
                return Reason.WAITING, f"StatefulSet {quorum.name} waits for an earlier pod that has no place."
            return Reason.GANG, self._gang_message(quorum)
        roomy = rules.allowed & nodes & state.present
        for each in rules.changing:
            if isinstance(each, Capacity):
                roomy &= each.passes(state, signature)
        return Reason.RULE if roomy.any() else Reason.NO_ROOM, message

    def _gang_message(self, quorum: Quorum) -> str:
        """Try the members as if they were no gang, to see how far they get and what stops them."""
        if quorum not in self._gang_messages:
            scheduler = Scheduler(
                self.problem,
                Placer(self.state, KubeRanking(), seeded_ties(len(self.state.free), 0), self._budget),
                explain=True,
            )
            fitting = scheduler.trial([QueueRun(each, int(self.problem.wanted[each]), each) for each in quorum.members])
            needed = max(least for _, least in quorum.needs) if " + " not in quorum.name else None
            message = f"Gang {quorum.name} could not start"
            if scheduler.refusals and self._budget.left:
                message += f": it needs {counted(needed, 'more pod')}" if needed else ": its gangs start together"
                message += f", and there is room for {fitting:,}. Then {next(iter(scheduler.refusals.values()))}"
            self._gang_messages[quorum] = message.removesuffix(".") + "."
        return self._gang_messages[quorum]


def node_mask(problem: Problem, node: int) -> Bools:
    """(nodes,): true for that node alone."""
    only: Bools = np.arange(len(problem.start.free)) == node
    return only


def refused_rows(snapshot: Snapshot) -> list[tuple[str, str, str]]:
    """The name, the reason and the message of each pod that the API server would refuse."""
    return [(each.pod.name, Reason.REFUSED.value, each.message) for each in snapshot.refused]
