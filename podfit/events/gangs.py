"""PodGroups: their members, their status, and the one entry in the queue of those that start together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace

from podfit.encoding.model import Gang
from podfit.events.group_status import GroupStatus, MemberCounts
from podfit.events.history import History
from podfit.events.order import QueueOrder
from podfit.events.pods import PodRun, QueueEntry
from podfit.events.queue import SchedulingQueue
from podfit.events.waking import GangChanged


@dataclass(eq=False)
class GangRun:
    """One life of a PodGroup."""

    name: str
    gang: Gang | None = None
    """None while pods name a PodGroup that does not exist."""
    implied: bool = False
    """A workload implies it, and stays admitted while its last completions run."""
    members: dict[PodRun, None] = field(default_factory=dict)
    waiting: dict[PodRun, None] = field(default_factory=dict)
    """The members that are neither bound nor gated."""
    counts: MemberCounts = field(default_factory=MemberCounts)
    satisfied: bool = False
    """A member has been bound."""
    interrupted: bool = False
    """It is a job that has lost a member. Those that succeed do not run again for the sake of a replacement."""
    status: GroupStatus | None = None
    finished: bool = False
    """Its phase is Finished, and it has had no new member since."""
    entry: QueueEntry | None = None
    earlier_attempts: int = 0
    """Those of the entries that it had before."""
    created_at: float | None = None
    scheduled_at: float | None = None
    finished_at: float | None = None
    gone_at: float | None = None
    minimum: int = 0
    """The last `minMember` that it had."""


class GangTracker:
    """Is told of each change to a pod or a PodGroup. `recount` and `requeue` then do what follows from them."""

    def __init__(self, queue: SchedulingQueue, order: QueueOrder, history: History) -> None:
        self._queue = queue
        self._order = order
        self._history = history
        self._clock = history.clock
        self.current: dict[str, GangRun] = {}
        self.runs: list[GangRun] = []
        """All that there have been."""
        self._without_object: dict[str, Gang] = {}
        """The gangs that pods declare, and that so exist only while they have members."""
        self._linked_from: defaultdict[str, set[str]] = defaultdict(set)
        """For each gang, those that list it."""
        self.redefined: set[str] = set()
        """The gangs whose PodGroups have come, changed or gone since the cluster last cleared this."""
        self._to_recount: dict[GangRun, None] = {}
        self._to_requeue: dict[str, bool] = {}
        """The gangs whose entries are out of date, and whether the change may help them."""

    def declare(self, gang: Gang, *, implied: bool = False) -> None:
        if not gang.has_object:
            self._without_object[gang.name] = gang
            if gang.name not in self.current or self.current[gang.name].gang:
                return
        group = self._group(gang.name)
        if group.gang != gang:
            self._define(group, gang)
            group.implied = implied

    def delete(self, name: str) -> None:
        """The PodGroup goes, and its pods stay."""
        if group := self.current.get(name):
            self.recount()
            self._define(group, None)
            group.satisfied = False
            self._drop_if_empty(group)

    def join(self, pod: PodRun) -> None:
        if not pod.template.gang:
            return
        group = self._group(pod.template.gang)
        if group.gang is None and group.name in self._without_object:
            self._define(group, self._without_object[group.name])
        group.members[pod] = None
        group.finished = False
        if group.created_at is None:
            group.created_at = self._clock.now
        self.pod_changed(pod)

    def leave(self, pod: PodRun) -> None:
        if group := self.current.get(pod.template.gang):
            group.members.pop(pod, None)
            self.pod_changed(pod)

    def pod_changed(self, pod: PodRun) -> None:
        group = self.current.get(pod.template.gang)
        if group is None:
            return
        self._to_recount[group] = None
        group.counts.note_change(pod)
        if pod.node:
            group.satisfied = True
        if pod not in group.members or not pod.waiting or pod.is_gated:
            group.waiting.pop(pod, None)
            self._to_requeue.setdefault(group.name, False)
        elif pod not in group.waiting:
            group.waiting[pod] = None
            self.wake(group.name)

    def wake(self, name: str) -> None:
        self._to_requeue[name] = True

    def recount(self) -> None:
        """Brings the statuses up to date."""
        changed = self._to_recount
        if not changed:
            return
        self._to_recount = {}
        for group in changed:
            if group.gang and not group.finished:
                self._set_status(group, group.gang.min_member)
            self._drop_if_empty(group)

    def requeue(self, gate: Callable[[QueueEntry], bool]) -> None:
        """Brings the entries up to date. `gate` says of each whether its gangs lack members, so it must wait."""
        may_help = self._to_requeue
        if not may_help:
            return
        self._to_requeue = {}
        done: set[str] = set()
        for name in may_help:
            if name not in done:
                together = self._linked_with(name)
                done.update(together)
                self._requeue(together, gate, wake=any(may_help.get(each) for each in together))

    def for_solver(self, names: Iterable[str]) -> dict[str, Gang]:
        """Those of the gangs that exist, with the minimums and the history that count now."""
        gangs = {}
        for group in self._existing(names):
            gang = group.gang
            if gang is None:
                continue
            if (group.implied or group.interrupted) and group.status and group.status.succeeded:
                # The newest members come first, as the oldest have mostly ended.
                left = (pod for pod in reversed(group.members) if pod.ended_at is None)
                gang = replace(gang, min_member=len(list(islice(left, gang.min_member))), task_minimums=())
            gangs[group.name] = replace(gang, satisfied=group.satisfied)
        return gangs

    def _existing(self, names: Iterable[str]) -> list[GangRun]:
        return [self.current[name] for name in names if name in self.current]

    def _set_status(self, group: GangRun, minimum: int) -> None:
        now = self._clock.now
        status = group.counts.status(group.members, minimum)
        if status != group.status:
            self._history.pod_groups.append((now, group.name, *status))
        group.status = status
        group.finished = status.phase == "Finished"
        group.finished_at = now if group.finished else None
        if group.scheduled_at is None and status.scheduled >= max(minimum, 1):
            group.scheduled_at = now

    def _linked_with(self, name: str) -> tuple[str, ...]:
        """The gang and all that must start with it."""
        found = {name}
        unvisited = [name]
        while unvisited:
            each = unvisited.pop()
            linked = set(self._linked_from.get(each, ()))
            if (group := self.current.get(each)) and group.gang:
                linked.update(group.gang.linked)
            unvisited += linked - found
            found |= linked
        return tuple(sorted(found))

    def _requeue(self, names: tuple[str, ...], gate: Callable[[QueueEntry], bool], *, wake: bool) -> None:
        queue = self._queue
        groups = self._existing(names)
        pods = sorted((pod for group in groups for pod in group.waiting), key=lambda pod: (-pod.priority, pod.number))
        for group in groups:
            if group.entry and (group.entry.gangs != names or not pods):
                self._remove_entry(group.entry)
        if not pods:
            return
        entries = [group.entry for group in groups if group.entry]
        entry = entries[0] if entries else QueueEntry(" + ".join(names), gangs=names)
        queue.separate(entry)
        for group in groups:
            group.entry = entry
        entry.pods = pods
        for pod in pods:
            if pod.entry is not entry:
                pod.set_entry(entry)
        gated = gate(entry)
        queue.update(entry, pods[0].priority, wake_key=entry, gated=gated and bool(entry.place))
        if not entry.place:
            queue.add(entry, self._clock.now, gated=gated)
        elif wake:
            queue.notify(GangChanged(), self._clock.now, only=entry)
        if gated:
            self._order.remove(entry)

    def _remove_entry(self, entry: QueueEntry) -> None:
        self._queue.remove(entry)
        self._order.remove(entry)
        for pod in entry.pods:
            if pod.entry is entry:
                pod.set_entry(None)
        for group in self._existing(entry.gangs):
            if group.entry is entry:
                group.entry = None
                group.earlier_attempts += entry.attempts

    def _group(self, name: str) -> GangRun:
        if name not in self.current:
            self.current[name] = GangRun(name)
            self.runs.append(self.current[name])
        return self.current[name]

    def _define(self, group: GangRun, gang: Gang | None) -> None:
        for name in self._linked_with(group.name):
            self.wake(name)
        if group.gang:
            for other in group.gang.linked:
                self._linked_from[other].discard(group.name)
        group.gang = gang
        self.redefined.add(group.name)
        self._to_recount[group] = None
        if gang:
            for other in gang.linked:
                self._linked_from[other].add(group.name)
            group.satisfied |= gang.satisfied
            group.minimum = gang.min_member

    def _drop_if_empty(self, group: GangRun) -> None:
        has_object = group.gang and group.gang.has_object
        if group.members or has_object or self.current.get(group.name) is not group:
            return
        if group.entry:
            self._remove_entry(group.entry)
        self._define(group, None)
        del self.current[group.name]
        group.gone_at = self._clock.now
