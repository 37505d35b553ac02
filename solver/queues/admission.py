"""Kueue's scheduler: cycles in which the head of each ClusterQueue gets quota, preempts, or waits."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from podfit.encoding.labels import matches
from podfit.encoding.queues import FlavorResource, QueueHold, Queues
from podfit.encoding.spec import NAMESPACE_NAME, Labels
from podfit.solver.queues.fair_sharing import next_in_turn, victims_by_share
from podfit.solver.queues.flavors import FlavorChooser, Proposal
from podfit.solver.queues.messages import behind_message, hold_for
from podfit.solver.queues.preemption import PreemptionTrial, victims_by_priority
from podfit.solver.queues.quota_tree import QuotaHolder, QuotaTree
from podfit.solver.queues.waiting import WaitingWorkloads
from podfit.solver.queues.workloads import FlavorAssignment, PodSet, QueuedWorkload, TopologyRoom, Usage, without_pods

_MOST_EVICTIONS = 10
"""Of one workload in one `settle`. More than this means that workloads evict each other for ever."""
_EVICTIONS_IN_A_SECOND = 5
"""By the time that one workload has been evicted so often, Kueue has looked again at what it had set aside."""


@dataclass
class Decisions:
    """What one `settle` did. A workload may be in both, and its `assignment` says how it ended."""

    admitted: dict[QueuedWorkload, None] = field(default_factory=dict)
    """In the order of their last admission."""
    evicted: dict[QueuedWorkload, int] = field(default_factory=dict)
    """How often each workload was evicted."""

    @property
    def is_endless(self) -> bool:
        return any(times > _MOST_EVICTIONS for times in self.evicted.values())


@dataclass
class _Cycle:
    """What the heads that have had their turn have claimed."""

    reserved: list[tuple[QuotaHolder, Usage]] = field(default_factory=list)
    """Quota that is kept from the later heads, for workloads that are not admitted yet."""
    victims: dict[QueuedWorkload, QueuedWorkload] = field(default_factory=dict)
    """Each with its preemptor."""
    has_progressed: bool = False

    def reserve(self, queue: QuotaHolder, usage: Usage) -> None:
        queue.charge(usage)
        self.reserved.append((queue, usage))


class KueueScheduler:
    """The state of Kueue. Workloads are submitted and withdrawn, and `settle` then decides all that it can.

    Without `room`, the nodes are taken to have room for whatever has quota.
    """

    def __init__(self, queues: Queues, namespaces: Mapping[str, Labels], room: TopologyRoom | None = None) -> None:
        self.queues = queues
        self.namespaces = namespaces
        self.room = room
        self.tree = QuotaTree(queues)
        self.choosers = {name: FlavorChooser(queues, self.tree, name) for name in queues.cluster_queues}
        self._waiting = {name: self._waiting_workloads(name) for name in queues.cluster_queues}
        self._freed: set[QuotaHolder] = set()
        """The roots under which quota has been given back, and whose workloads have yet to be tried again."""
        self._decisions = Decisions()
        self._fits_alone: dict[Hashable, bool] = {}
        """By a workload's shape and flavors: whether it would have room if no other workload ran."""
        self._clock = 0.0
        """Later than every admission so far."""

    def submit(self, workload: QueuedWorkload) -> None:
        """Puts a workload in its queue. If no queue takes it, its `hold` says why."""
        workload.cluster_queue = ""
        workload.next_flavors = {}
        workload.hold = None
        if obstacle := self.obstacle(workload.local_queue):
            workload.hold = QueueHold("queue", obstacle)
            return
        workload.cluster_queue = self.queues.local_queues[workload.local_queue].cluster_queue
        self._waiting[workload.cluster_queue].add(workload)

    def restore(
        self, workload: QueuedWorkload, queue: str, assignment: FlavorAssignment, since: float | None = None
    ) -> None:
        """Charges a workload's assignment to a ClusterQueue, even if that overdraws the quota."""
        self._clock = max(self._clock, since or 0.0) + 1
        workload.cluster_queue = queue
        workload.assignment = assignment
        workload.reserved_at = self._clock if since is None else since
        workload.hold = None
        self.tree.charge([workload])
        self.tree.of(workload).admitted[workload] = None

    def withdraw(self, workload: QueuedWorkload) -> None:
        """Removes a workload that has finished or is deleted, and frees its quota."""
        if workload.assignment:
            self.tree.charge([workload], -1)
            del self.tree.of(workload).admitted[workload]
            self._freed.add(self.tree.of(workload).root)
        elif workload.cluster_queue:
            self._waiting[workload.cluster_queue].remove(workload)
        workload.assignment = None
        workload.cluster_queue = ""

    def evict(self, workload: QueuedWorkload, why: str) -> None:
        """Takes a workload's quota away, and queues it again at its old place. `why` is a clause."""
        self.withdraw(workload)
        workload.evicted_for = why
        if self.room:
            self.room.vacate(workload)
        self._decisions.evicted[workload] = self._decisions.evicted.get(workload, 0) + 1
        self.submit(workload)
        if self._decisions.evicted[workload] == _EVICTIONS_IN_A_SECOND:
            self._wake()

    def drain_stopped_queues(self) -> None:
        """Evicts the workloads of the queues whose stop policy is HoldAndDrain."""
        for name, member in self.tree.queues.items():
            for workload in list(member.admitted):
                queues = (self.queues.cluster_queues[name], self.queues.local_queues.get(workload.local_queue))
                if any(each and each.stop_policy == "HoldAndDrain" for each in queues):
                    self.evict(workload, "evicted, as its queue is drained")

    def settle(self) -> Decisions:
        """Runs cycles until nothing more changes. Returns what has been decided since the last call."""
        self.run_cycles()
        decisions = self._decisions
        self._decisions = Decisions()
        return decisions

    def run_cycles(self) -> None:
        """Runs cycles until nothing more changes. The next `settle` returns what they decide."""
        seen: set[object] = set()
        while not self._decisions.is_endless:
            heads = self._heads()
            state = tuple((head, *head.next_flavors.items()) for head in heads)
            if heads and state not in seen:
                seen.add(state)
                if self._cycle(heads):
                    seen.clear()
            elif self._freed:
                # Kueue looks at what it has set aside a second later, so preemptors and their victims go first.
                self._wake()
                self._freed.clear()
                seen.clear()
            else:
                break

    def hold_of(self, workload: QueuedWorkload) -> QueueHold:
        """Why a workload waits, by the quota that is unused now."""
        if not workload.cluster_queue:
            assert workload.hold is not None
            return workload.hold
        name = workload.cluster_queue
        waiting = self._waiting[name]
        head = waiting.head()
        proposal = self.without_preempting(workload.pod_sets, name)
        if proposal.can_start and self.queues.cluster_queues[name].strict and head and head is not workload:
            reason = self.hold_of(head).reason
            return QueueHold(reason, behind_message(head.name, name))
        tried = waiting.first_like(workload).hold
        return tried if proposal.can_start and tried else hold_for(proposal, name)

    def without_preempting(self, pod_sets: Sequence[PodSet], queue: str) -> Proposal:
        """What pod sets would get of the quota that is unused now."""
        return self.choosers[queue].propose(pod_sets, lambda key, amount: [], {})

    def head_of(self, queue: str) -> QueuedWorkload | None:
        """After `settle`: a workload that still waits at the head of a ClusterQueue, as one does under StrictFIFO."""
        return self._waiting[queue].head()

    def obstacle(self, local_queue: str) -> str:
        """Why no workload of a LocalQueue is even tried; empty if they are."""
        namespace, _, name = local_queue.partition("/")
        local = self.queues.local_queues.get(local_queue)
        if not name:
            return "Kueue manages it, and it names no queue."
        if local is None:
            return f"LocalQueue {local_queue} does not exist."
        queue = self.queues.cluster_queues.get(local.cluster_queue)
        if queue is None:
            return f"ClusterQueue {local.cluster_queue} does not exist."
        if local.stop_policy != "None":
            return f"LocalQueue {local_queue} is stopped ({local.stop_policy})."
        if queue.stop_policy != "None":
            return f"ClusterQueue {queue.name} is stopped ({queue.stop_policy})."
        if queue.fault:
            return f"ClusterQueue {queue.name} is not active: {queue.fault}."
        if queue.namespaces is None:
            return f"ClusterQueue {queue.name} has no namespaceSelector, and so admits no namespace."
        if not matches(queue.namespaces, {NAMESPACE_NAME: namespace, **dict(self.namespaces.get(namespace, ()))}):
            return f"The namespaceSelector of ClusterQueue {queue.name} does not match the namespace {namespace}."
        return ""

    def _wake(self) -> None:
        """The workloads that were set aside are tried again, wherever quota has been given back."""
        for name, waiting in self._waiting.items():
            if self.tree.queues[name].root in self._freed:
                waiting.wake()

    def _waiting_workloads(self, name: str) -> WaitingWorkloads:
        """A new, empty queue for the ClusterQueue of that name."""
        return WaitingWorkloads()

    def _heads(self) -> list[QueuedWorkload]:
        """The workloads of the next cycle."""
        return [head for waiting in self._waiting.values() if (head := waiting.head())]

    def _cycle(self, heads: Sequence[QueuedWorkload]) -> bool:
        """Every head gets its flavors by the same state, and they then take turns. Returns whether any got further."""
        proposals = {head: self._propose(head) for head in heads}
        cycle = _Cycle()
        for head in self._in_turn(proposals):
            self._take_turn(head, proposals[head], cycle)
        for queue, usage in cycle.reserved:
            queue.charge(usage, -1)
        for victim, preemptor in cycle.victims.items():
            self.evict(victim, f"preempted by {preemptor.name}")
        return cycle.has_progressed or bool(cycle.victims)

    def _in_turn(self, proposals: Mapping[QueuedWorkload, Proposal]) -> Iterator[QueuedWorkload]:
        """The heads of a cycle: those that borrow least first or, under fair sharing, those with the lowest share."""
        if not self.queues.fair_strategies or len(proposals) == 1:
            yield from sorted(proposals, key=lambda head: (proposals[head].borrowing, head.order))
            return
        heads = {
            self.tree.of(head): (head, proposal.assignment.usage if proposal.assignment else {})
            for head, proposal in proposals.items()
        }
        while heads:
            yield heads.pop(next_in_turn(heads))[0]

    def _take_turn(self, workload: QueuedWorkload, proposal: Proposal, cycle: _Cycle) -> None:
        """Admits a head, notes its victims or leaves it waiting, given what the earlier heads have claimed."""
        queue = self.tree.of(workload)
        is_strict = self.queues.cluster_queues[queue.name].strict
        shares_victims = any(each in cycle.victims for each in proposal.victims)
        if shares_victims:
            with self.tree.without(cycle.victims):
                workload.next_flavors = {}
                proposal = self._propose(workload, cycle.victims, only=proposal.assignment)
        workload.next_flavors = proposal.next_flavors
        assignment = proposal.assignment
        if assignment is None or not proposal.can_start:
            self._keep_waiting(workload, proposal, cycle)
            return
        gone = {*cycle.victims, *proposal.victims}
        with self.tree.without(gone):
            has_quota = queue.has_quota_for(assignment.usage)
        if not has_quota:
            workload.hold = hold_for(Proposal(), queue.name)
        elif proposal.victims or shares_victims:
            cycle.reserve(queue, assignment.usage)
            cycle.victims.update(dict.fromkeys(proposal.victims, workload))
            workload.next_flavors = {}
            self._waiting[queue.name].preemptor = None if is_strict else workload
        elif self._has_room(workload, assignment, ()):
            self._admit(workload, assignment)
            cycle.has_progressed = True
        else:
            workload.next_flavors = {}

    def _keep_waiting(self, workload: QueuedWorkload, proposal: Proposal, cycle: _Cycle) -> None:
        """For a head that cannot start. Under BestEffortFIFO it makes way once it has tried all its flavors."""
        queue = self.tree.of(workload)
        settings = self.queues.cluster_queues[queue.name]
        workload.hold = hold_for(proposal, queue.name)
        if proposal.assignment and settings.preemption.reclaim != "Any":
            # What others borrowed meanwhile might not be got back.
            cycle.reserve(queue, _reservable(queue, proposal.assignment.usage, borrows=proposal.borrowing > 0))
        if not (settings.strict or proposal.next_flavors):
            self._waiting[queue.name].set_aside(workload)
            cycle.has_progressed = True

    def _admit(self, workload: QueuedWorkload, assignment: FlavorAssignment) -> None:
        self._waiting[workload.cluster_queue].remove(workload)
        self.restore(workload, workload.cluster_queue, assignment)
        if self.room:
            self.room.occupy(workload)
        self._decisions.admitted.pop(workload, None)
        self._decisions.admitted[workload] = None

    def _propose(
        self,
        workload: QueuedWorkload,
        already_evicted: Collection[QueuedWorkload] = (),
        only: FlavorAssignment | None = None,
    ) -> Proposal:
        """Flavors and victims for all of a workload's pods or, under partial admission, for as many as can start."""
        whole = self._propose_for(workload, workload.pod_sets, already_evicted, only)
        spare = sum(each.spare_pods for each in workload.pod_sets)
        if whole.can_start or not spare:
            return whole

        def without(dropped: int) -> Proposal:
            return self._propose_for(workload, without_pods(workload.pod_sets, dropped), already_evicted, only)

        fewest = bisect_left(range(spare + 1), True, key=lambda dropped: without(dropped).can_start)
        return without(fewest) if fewest <= spare else whole

    def _propose_for(
        self,
        workload: QueuedWorkload,
        pod_sets: Sequence[PodSet],
        already_evicted: Collection[QueuedWorkload],
        only: FlavorAssignment | None,
    ) -> Proposal:
        """Flavors and victims for exactly those pod sets."""
        policy = self.queues.cluster_queues[workload.cluster_queue].preemption

        @cache
        def victims_for(key: FlavorResource, amount: int) -> list[QueuedWorkload]:
            return self._victims(PreemptionTrial(self.tree, workload, policy, {key: amount}, [key], already_evicted))

        proposal = self.choosers[workload.cluster_queue].propose(pod_sets, victims_for, workload.next_flavors, only)
        assignment = proposal.assignment
        if assignment is None:
            return proposal
        if not proposal.scarce and not self._has_room(workload, assignment, already_evicted):
            proposal.lacks_room = True
            proposal.scarce = set(assignment.usage)
        if proposal.scarce and len(assignment.usage) == 1 and not (self.room and self.has_topology(assignment)):
            proposal.victims = victims_for(*next(iter(assignment.usage.items())))
        elif proposal.scarce:
            trial = PreemptionTrial(self.tree, workload, policy, assignment.usage, proposal.scarce, already_evicted)
            if self.room:
                trial.has_room = partial(self._has_room, workload, assignment, already_evicted)
            proposal.victims = self._victims(trial)
        if proposal.lacks_room and not proposal.victims and not self._has_room_alone(workload, assignment):
            proposal.assignment = None
        return proposal

    def _has_room_alone(self, workload: QueuedWorkload, assignment: FlavorAssignment) -> bool:
        key = (workload.shape, assignment.flavors, assignment.pods)
        if key not in self._fits_alone:
            everyone = [each for queue in self.tree.queues.values() for each in queue.admitted]
            self._fits_alone[key] = self._has_room(workload, assignment, everyone)
        return self._fits_alone[key]

    def _victims(self, trial: PreemptionTrial) -> list[QueuedWorkload]:
        if not trial.policy.is_enabled:
            return []
        strategies = self.queues.fair_strategies
        return victims_by_share(trial, strategies) if strategies else victims_by_priority(trial)

    def _has_room(
        self, workload: QueuedWorkload, assignment: FlavorAssignment, *gone: Collection[QueuedWorkload]
    ) -> bool:
        if self.room is None or not self.has_topology(assignment):
            return True
        return self.room.fits(workload, assignment, {each for some in gone for each in some})

    def has_topology(self, assignment: FlavorAssignment) -> bool:
        """Whether one of the flavors has a Topology, so that Kueue looks at the nodes."""
        flavors = self.queues.flavors
        return any(name in flavors and flavors[name].topology for name in assignment.flavor_names)


def _reservable(queue: QuotaHolder, usage: Usage, *, borrows: bool) -> Usage:
    """The part of a usage that lies within the queue's own quota or, if it `borrows`, within its borrowing limit."""
    part = {}
    for key, amount in usage.items():
        unused = queue.total[key] - queue.used[key]
        limit = queue.quota(key).borrowing_limit if borrows else 0
        part[key] = amount if limit is None else max(min(amount, unused + limit), 0)
    return part
