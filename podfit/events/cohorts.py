"""Entries of a long queue that go through it together, for as long as none of them has room."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.events.places import Places
from podfit.events.pods import ANY_CHANGES, Cohort, CohortSeats, Place, QueueEntry
from podfit.events.waking import RESOURCES, PodBound

_LACKS_RESOURCES = frozenset({RESOURCES})


class Cohorts:
    """Makes, splits, merges and dissolves each `Cohort`. Its leader is an ordinary entry of the queue."""

    def __init__(self, places: Places, *, pop_from_backoff: bool) -> None:
        self._places = places
        self._ready: tuple[Place, ...] = ("active", "backoff") if pop_from_backoff else ("active",)
        self._all: dict[Cohort, None] = {}
        self.seats = CohortSeats()
        self.members_woken: Callable[[Cohort, PodBound], Bools | None] = lambda *_: None
        """(members,): those that a binding wakes, of a cohort that has `free`."""

    def new(self, first: QueueEntry) -> Cohort:
        """An empty one, in the place of an entry that has just been rejected."""
        # Any pod will do, as the end of a pod wakes all that lack resources.
        leader = QueueEntry("cohort", first.priority, first.pods[:1], rank=math.inf, is_cohort=True)
        leader.timestamp = first.timestamp
        leader.sequence = self._places.next_number()
        leader.rejections = first.rejections
        leader.rejectors = _LACKS_RESOURCES
        leader.changes_seen = ANY_CHANGES
        cohort = Cohort(leader)
        leader.equals = cohort
        self._all[cohort] = None
        return cohort

    def join(self, cohort: Cohort, entry: QueueEntry, need: int) -> None:
        """An entry that has just been rejected becomes the last member."""
        seats = self.seats
        self._places.move(entry, "")
        seat = seats.add(entry)
        seats.cohort[seat] = cohort
        seats.attempts[seat] = entry.attempts - cohort.shared_attempts
        seats.pods[seat] = len(entry.pods)
        seats.rank[seat] = seats.rank[cohort.seats[-1]] + 1 if len(cohort.seats) else 0
        seats.need[seat] = need
        cohort.seats = np.concatenate((cohort.seats, (seat,)))
        cohort.follower_pods += len(entry.pods)
        self._places.move(cohort.leader, "unschedulable")

    def merge(self, ahead: Cohort, behind: Cohort) -> Cohort:
        """For two that have just failed. The members of the smaller one move. Returns the other."""
        members = np.concatenate((ahead.seats, behind.seats))
        rank = self.seats.rank
        if len(ahead.seats) <= len(behind.seats):
            smaller, larger = ahead, behind
            rank[ahead.seats] += rank[behind.seats[0]] - rank[ahead.seats[-1]] - 1
        else:
            smaller, larger = behind, ahead
            rank[behind.seats] += rank[ahead.seats[-1]] - rank[behind.seats[0]] + 1
        self._transfer(smaller.seats, smaller, larger)
        self._drop(smaller)
        larger.seats = members
        self._places.move(larger.leader, "unschedulable")
        return larger

    def gather_twins(self, cohort: Cohort) -> None:
        """A cohort that is in flight takes back the members of those of its twins whose turn it is too."""
        for twin in cohort.twins:
            if twin.leader.place in self._ready and twin.leader.sequence == cohort.leader.sequence:
                self._transfer(twin.seats, twin, cohort)
                self._drop(twin)
                members = np.concatenate((cohort.seats, twin.seats))
                cohort.seats = members[self.seats.rank[members].argsort(kind="stable")]
                cohort.checked = min(cohort.checked, twin.checked)
                self._places.move(cohort.leader, "in flight")
        cohort.twins = []

    def split(self, cohort: Cohort, chosen: Bools) -> Cohort:
        """Those members, which are some and not all, become another cohort in the same place."""
        leader = cohort.leader
        part = self.new(leader)
        part.leader.sequence = leader.sequence
        part.leader.changes_seen = leader.changes_seen
        part.checked = cohort.checked
        part.free = cohort.free
        part.seats = cohort.seats[chosen]
        cohort.seats = cohort.seats[~chosen]
        self._transfer(part.seats, cohort, part)
        self._places.move(part.leader, leader.place)
        self._places.move(leader, leader.place)
        return part

    def woken_by(self, event: PodBound) -> list[QueueEntry]:
        """The leaders of the pooled members that a binding wakes. They are split from the other members."""
        leaders = []
        for cohort in [each for each in self._all if each.free is not None and each.leader.place == "unschedulable"]:
            woken = self.members_woken(cohort, event)
            if woken is None or not woken.any():
                continue
            if woken.all():
                leaders.append(cohort.leader)
                continue
            part = self.split(cohort, woken)
            cohort.twins = cohort.twins or [cohort]
            cohort.twins.append(part)
            part.twins = cohort.twins
            leaders.append(part.leader)
        return leaders

    def take(self, entry: QueueEntry) -> None:
        """It goes on by itself, ahead of the other members. If the cohort is in flight, both go back to active."""
        cohort = self.seats.cohort[entry.seat]
        leader = cohort.leader
        place: Place = "active" if leader.place == "in flight" else leader.place
        seats = cohort.seats
        cohort.seats = seats[1:] if seats.item(0) == entry.seat else seats[seats != entry.seat]
        self._leave(entry, cohort, place)
        if len(cohort.seats):
            self._places.move(leader, place)
        else:
            self._drop(cohort)

    def dissolve(self, cohort: Cohort) -> None:
        """Each member goes on by itself, from the place that it has in its cohort."""
        place = "active" if cohort.leader.place == "in flight" else cohort.leader.place
        for seat in cohort.seats.tolist():
            self._leave(self.seats.entries[seat], cohort, place)
        self._drop(cohort)

    def dissolve_all(self) -> None:
        for cohort in list(self._all):
            self.dissolve(cohort)

    def _leave(self, entry: QueueEntry, cohort: Cohort, place: Place) -> None:
        """Gives a member, as its own, the attempts that the leader has made for it."""
        leader = cohort.leader
        cohort.follower_pods -= self.seats.pods.item(entry.seat)
        entry.attempts = entry.all_attempts
        entry.seats = None
        entry.timestamp = leader.timestamp
        entry.rejections = leader.rejections
        entry.sequence = leader.sequence
        entry.rank = self.seats.rank.item(entry.seat)
        self._places.move(entry, place)

    def _transfer(self, members: Ints, old: Cohort, new: Cohort) -> None:
        pods = int(self.seats.pods[members].sum())
        old.follower_pods -= pods
        new.follower_pods += pods
        self.seats.cohort[members] = new
        self.seats.attempts[members] += old.shared_attempts - new.shared_attempts

    def _drop(self, cohort: Cohort) -> None:
        del self._all[cohort]
        self._places.move(cohort.leader, "")
