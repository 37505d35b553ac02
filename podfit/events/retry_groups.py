"""Entries of a long queue that go through it together, for as long as none of them has room."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.events.places import Places
from podfit.events.pods import ANY_CHANGES, MemberTable, Place, QueueEntry, RetryGroup
from podfit.events.waking import RESOURCES, PodBound

_LACKS_RESOURCES = frozenset({RESOURCES})


class RetryGroups:
    """Makes, splits, merges and dissolves each `RetryGroup`. Its leader is an ordinary entry of the queue."""

    def __init__(self, places: Places, *, pop_from_backoff: bool) -> None:
        self._places = places
        self._ready: tuple[Place, ...] = ("active", "backoff") if pop_from_backoff else ("active",)
        self._all: dict[RetryGroup, None] = {}
        self.table = MemberTable()
        self.members_woken: Callable[[RetryGroup, PodBound], Bools | None] = lambda *_: None
        """(members,): those that a binding wakes, of a group that has `free`."""

    def new(self, first: QueueEntry) -> RetryGroup:
        """An empty group, in the place of an entry that has just been rejected."""
        # Any pod will do, as the end of a pod wakes all that lack resources.
        leader = QueueEntry("retry group", first.priority, first.pods[:1], rank=math.inf, leads_retry_group=True)
        leader.timestamp = first.timestamp
        leader.sequence = self._places.next_number()
        leader.rejections = first.rejections
        leader.rejectors = _LACKS_RESOURCES
        leader.changes_seen = ANY_CHANGES
        group = RetryGroup(leader)
        leader.equals = group
        self._all[group] = None
        return group

    def join(self, group: RetryGroup, entry: QueueEntry, need: int) -> None:
        """An entry that has just been rejected becomes the last member."""
        table = self.table
        self._places.move(entry, "")
        member_index = table.add(entry)
        table.group[member_index] = group
        table.attempts[member_index] = entry.attempts - group.shared_attempts
        table.pods[member_index] = len(entry.pods)
        table.rank[member_index] = table.rank[group.members[-1]] + 1 if len(group.members) else 0
        table.need[member_index] = need
        group.members = np.concatenate((group.members, (member_index,)))
        group.follower_pods += len(entry.pods)
        self._places.move(group.leader, "unschedulable")

    def merge(self, ahead: RetryGroup, behind: RetryGroup) -> RetryGroup:
        """Joins two groups that have just failed, by moving the members of the smaller. Returns the larger."""
        members = np.concatenate((ahead.members, behind.members))
        rank = self.table.rank
        if len(ahead.members) <= len(behind.members):
            smaller, larger = ahead, behind
            rank[ahead.members] += rank[behind.members[0]] - rank[ahead.members[-1]] - 1
        else:
            smaller, larger = behind, ahead
            rank[behind.members] += rank[ahead.members[-1]] - rank[behind.members[0]] + 1
        self._transfer(smaller.members, smaller, larger)
        self._drop(smaller)
        larger.members = members
        self._places.move(larger.leader, "unschedulable")
        return larger

    def gather_parts(self, group: RetryGroup) -> None:
        """A group that is in flight takes back the members of each of its `parts` whose turn it is too."""
        for part in group.parts:
            if part.leader.place in self._ready and part.leader.sequence == group.leader.sequence:
                self._transfer(part.members, part, group)
                self._drop(part)
                members = np.concatenate((group.members, part.members))
                group.members = members[self.table.rank[members].argsort(kind="stable")]
                group.checked = min(group.checked, part.checked)
                self._places.move(group.leader, "in flight")
        group.parts = []

    def split(self, group: RetryGroup, chosen: Bools) -> RetryGroup:
        """The `chosen` members, which are some and not all, become another group in the same place."""
        leader = group.leader
        part = self.new(leader)
        part.leader.sequence = leader.sequence
        part.leader.changes_seen = leader.changes_seen
        part.checked = group.checked
        part.free = group.free
        part.members = group.members[chosen]
        group.members = group.members[~chosen]
        self._transfer(part.members, group, part)
        self._places.move(part.leader, leader.place)
        self._places.move(leader, leader.place)
        return part

    def woken_by(self, event: PodBound) -> list[QueueEntry]:
        """The leaders of the pooled members that a binding wakes. They are split from the other members."""
        leaders = []
        for group in [each for each in self._all if each.free is not None and each.leader.place == "unschedulable"]:
            woken = self.members_woken(group, event)
            if woken is None or not woken.any():
                continue
            if woken.all():
                leaders.append(group.leader)
                continue
            part = self.split(group, woken)
            group.parts = group.parts or [group]
            group.parts.append(part)
            part.parts = group.parts
            leaders.append(part.leader)
        return leaders

    def take(self, entry: QueueEntry) -> None:
        """Takes a member out, to go ahead of the others. If its group is in flight, both go back to active."""
        group = self.table.group[entry.member_index]
        leader = group.leader
        place: Place = "active" if leader.place == "in flight" else leader.place
        members = group.members
        index = entry.member_index
        group.members = members[1:] if members.item(0) == index else members[members != index]
        self._leave(entry, group, place)
        if len(group.members):
            self._places.move(leader, place)
        else:
            self._drop(group)

    def dissolve(self, group: RetryGroup) -> None:
        """Each member goes on by itself, from the place that it has in its group."""
        place = "active" if group.leader.place == "in flight" else group.leader.place
        for member_index in group.members.tolist():
            self._leave(self.table.entries[member_index], group, place)
        self._drop(group)

    def dissolve_all(self) -> None:
        for group in list(self._all):
            self.dissolve(group)

    def _leave(self, entry: QueueEntry, group: RetryGroup, place: Place) -> None:
        """Gives a member, as its own, the attempts that the leader has made for it."""
        leader = group.leader
        group.follower_pods -= self.table.pods.item(entry.member_index)
        entry.attempts = entry.all_attempts
        entry.member_table = None
        entry.timestamp = leader.timestamp
        entry.rejections = leader.rejections
        entry.sequence = leader.sequence
        entry.rank = self.table.rank.item(entry.member_index)
        self._places.move(entry, place)

    def _transfer(self, members: Ints, old: RetryGroup, new: RetryGroup) -> None:
        pods = int(self.table.pods[members].sum())
        old.follower_pods -= pods
        new.follower_pods += pods
        self.table.group[members] = new
        self.table.attempts[members] += old.shared_attempts - new.shared_attempts

    def _drop(self, group: RetryGroup) -> None:
        del self._all[group]
        self._places.move(group.leader, "")
