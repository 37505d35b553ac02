"""PodGroups: their members, their status, and the one entry in the queue of those that start together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from msgspec.structs import replace

from podfit.encoding.model import Gang
from podfit.events.pods import PodRun
from podfit.events.queue import Entry
from podfit.events.waking import GangChanged
from podfit.solver.problem import Problem

if TYPE_CHECKING:
    from podfit.simulation.cluster import World


class GroupStatus(NamedTuple):
    phase: str
    scheduled: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0


def status_of(members: Iterable[PodRun], minimum: int) -> GroupStatus:
    """A function of the members as they are now, so it is never stale."""
    queued = gated = refused = bound = running = succeeded = failed = 0
    for pod in members:
        if pod.phase != "Pending":
            running += pod.phase == "Running"
            succeeded += pod.phase == "Succeeded"
            failed += pod.phase == "Failed"
        elif pod.node:
            bound += 1
        else:
            queued += 1
            gated += bool(pod.template.spec.gates)
            refused += pod.condition is not None and pod.condition.reason == "Unschedulable"
    placed, minimum = bound + running + succeeded, max(minimum, 1)
    phases = (
        ("Finished", succeeded >= minimum and not queued + bound + running),
        ("Failed", failed and queued + placed < minimum),
        ("Running", running + succeeded >= minimum),
        ("Scheduled", placed >= minimum),
        ("Unknown", placed and refused),
        ("Scheduling", placed),
        ("PreScheduling", queued - gated >= minimum),
    )
    return GroupStatus(next((name for name, holds in phases if holds), "Pending"), placed, running, succeeded, failed)


@dataclass(eq=False)
class Group:
    name: str
    gang: Gang | None = None
    """None while pods name a PodGroup that does not exist."""
    implied: bool = False
    """By a workload, which stays admitted while its last completions run."""
    members: dict[PodRun, None] = field(default_factory=dict)
    waiting: dict[PodRun, None] = field(default_factory=dict)
    """The members that are neither bound nor gated."""
    satisfied: bool = False
    status: GroupStatus | None = None
    sealed: bool = False
    """It has finished, and has had no new member since."""
    entry: Entry | None = None
    attempts: int = 0
    """Of its earlier entries."""
    created_at: float | None = None
    scheduled_at: float | None = None
    finished_at: float | None = None
    gone_at: float | None = None
    minimum: int = 0
    """The last that it had."""


class Groups:
    def __init__(self, world: World) -> None:
        self._world = world
        self.current: dict[str, Group] = {}
        self.every: list[Group] = []
        self._on_pods: dict[str, Gang] = {}
        """The gangs that have no object, and so exist only while they have members."""
        self._links: defaultdict[str, set[str]] = defaultdict(set)
        """For each gang, those that list it."""
        self._changed: dict[Group, None] = {}
        self._unqueued: dict[str, bool] = {}
        """The gangs whose entries are out of date, and whether the change may help them."""

    def declare(self, gang: Gang, *, implied: bool = False) -> None:
        if not gang.has_object:
            self._on_pods[gang.name] = gang
            if gang.name not in self.current or self.current[gang.name].gang:
                return
        group = self._group(gang.name)
        if group.gang != gang:
            self._define(group, gang)
            group.implied = implied

    def retract(self, name: str) -> None:
        if group := self.current.get(name):
            self.recount()
            self._define(group, None)
            group.satisfied = False
            self._drop_if_empty(group)

    def join(self, pod: PodRun) -> None:
        if pod.template.gang:
            group = self._group(pod.template.gang)
            if group.gang is None and group.name in self._on_pods:
                self._define(group, self._on_pods[group.name])
            group.members[pod], group.sealed = None, False
            group.created_at = self._world.now if group.created_at is None else group.created_at
            self.touch(pod)

    def leave(self, pod: PodRun) -> None:
        if group := self.current.get(pod.template.gang):
            del group.members[pod]
            self.touch(pod)

    def touch(self, pod: PodRun) -> None:
        """To be called after any change to a pod."""
        if (group := self.current.get(pod.template.gang)) is None:
            return
        self._changed[group] = None
        group.satisfied |= bool(pod.node)
        waits = pod in group.members and pod.waiting and not pod.template.spec.gates
        if waits and pod not in group.waiting:
            group.waiting[pod], self._unqueued[group.name] = None, True
        elif not waits:
            group.waiting.pop(pod, None)
            self._unqueued.setdefault(group.name, False)

    def wake(self, name: str) -> None:
        self._unqueued[name] = True

    def recount(self) -> None:
        changed, self._changed, now = self._changed, {}, self._world.now
        for group in changed:
            if group.gang and not group.sealed:
                status = status_of(group.members, group.gang.min_member)
                if status != group.status:
                    self._world.history.pod_groups.append((now, group.name, *status))
                group.status, group.sealed = status, status.phase == "Finished"
                group.finished_at = now if group.sealed else None
                if group.scheduled_at is None and status.scheduled >= max(group.gang.min_member, 1):
                    group.scheduled_at = now
            self._drop_if_empty(group)

    def requeue(self) -> None:
        """Brings the entries up to date. One whose gangs lack members is gated, since no attempt could help it."""
        names, self._unqueued = self._unqueued, {}
        done: set[str] = set()
        for name in names:
            if name not in done:
                together = self.linked_with(name)
                done.update(together)
                self._requeue(together, any(names.get(each) for each in together))

    def linked_with(self, name: str) -> tuple[str, ...]:
        found, fresh = {name}, [name]
        while fresh:
            group = self.current.get(each := fresh.pop())
            more = {*self._links.get(each, ()), *(group.gang.linked if group and group.gang else ())} - found
            found |= more
            fresh += more
        return tuple(sorted(found))

    def rules(self, names: Iterable[str]) -> dict[str, Gang]:
        """The gangs as the solver is to see them."""
        gangs = {}
        for group in filter(None, map(self.current.get, names)):
            if (gang := group.gang) is not None:
                if group.implied and group.status and group.status.succeeded:
                    left = sum(pod.ended_at is None for pod in group.members)
                    gang = replace(gang, min_member=min(gang.min_member, left), task_minimums=())
                gangs[group.name] = replace(gang, satisfied=group.satisfied)
        return gangs

    def _requeue(self, names: tuple[str, ...], may_help: bool) -> None:
        world, queue = self._world, self._world.queue
        groups = [self.current[name] for name in names if name in self.current]
        pods = sorted((pod for group in groups for pod in group.waiting), key=lambda pod: (-pod.priority, pod.number))
        for group in groups:
            if group.entry and (group.entry.gangs != names or not pods):
                self._retire(group.entry)
        if not pods:
            return
        entry = next((group.entry for group in groups if group.entry), None) or Entry(" + ".join(names), gangs=names)
        queue.single_out(entry)
        for group in groups:
            group.entry = entry
        entry.pods = pods
        for pod in pods:
            pod.queue_in(entry)
        if gated := self._lacks_members(entry):
            world.release(pods)
        queue.update(entry, pods[0].priority, entry, gated=gated and bool(entry.place))
        if not entry.place:
            queue.add(entry, world.now, gated=gated)
        elif may_help:
            queue.notify(GangChanged(), world.now, only=entry)
        if gated:
            world.order.remove(entry)

    def _lacks_members(self, entry: Entry) -> bool:
        live = self._world.live
        live.refresh(self._world.now)
        gangs = {name: replace(gang, min_resources=()) for name, gang in self.rules(entry.gangs).items()}
        with live.without(entry.pods):
            return bool(Problem(live.state, np.array([pod.signature for pod in entry.pods]), gangs).blocked)

    def _retire(self, entry: Entry) -> None:
        self._world.dequeue(entry)
        for pod in entry.pods:
            if pod.entry is entry:
                pod.queue_in(None)
        for group in filter(None, map(self.current.get, entry.gangs)):
            if group.entry is entry:
                group.entry, group.attempts = None, group.attempts + entry.attempts

    def _group(self, name: str) -> Group:
        if name not in self.current:
            self.current[name] = Group(name)
            self.every.append(self.current[name])
        return self.current[name]

    def _define(self, group: Group, gang: Gang | None) -> None:
        self._unqueued |= dict.fromkeys(self.linked_with(group.name), True)
        for other in group.gang.linked if group.gang else ():
            self._links[other].discard(group.name)
        for other in gang.linked if gang else ():
            self._links[other].add(group.name)
        group.gang, self._changed[group] = gang, None
        if gang:
            group.satisfied, group.minimum = group.satisfied or gang.satisfied, gang.min_member

    def _drop_if_empty(self, group: Group) -> None:
        if not group.members and not (group.gang and group.gang.has_object) and self.current.get(group.name) is group:
            if group.entry:
                self._retire(group.entry)
            self._define(group, None)
            del self.current[group.name]
            group.gone_at = self._world.now
