"""Scheduling cycles: pop what is active, and try it one entry at a time or, under `optimal`, as a batch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from itertools import groupby

from podfit.encoding.bindings import Bindings
from podfit.events.pods import PodRun, QueueEntry
from podfit.simulation.cluster import SimulatedCluster
from podfit.simulation.scheduling.attempts import Attempts
from podfit.simulation.scheduling.backfill import Backfill
from podfit.simulation.scheduling.placing import Placing
from podfit.simulation.scheduling.volcano_sessions import VolcanoSessions
from podfit.simulation.settings import Settings
from podfit.simulation.waiting.backlog import Backlog, RankedBacklog
from podfit.simulation.waiting.retry_groups import RetryGroupBacklog


class SchedulingLoop:
    def __init__(self, cluster: SimulatedCluster, settings: Settings) -> None:
        self._cluster = cluster
        self._queue = cluster.queue
        self._optimal = settings.policy == "optimal"
        self.placing = Placing(cluster, settings)
        self._backfill = Backfill(cluster, self.placing, enabled=settings.queue == "reserve")
        self._backlog = _backlog_for(cluster, self._backfill, settings)
        self._attempts = Attempts(cluster, self.placing, self._backlog, self._backfill, preemption=settings.preemption)
        self._volcano = VolcanoSessions(cluster, self.placing, self._backfill)
        self.before_attempt: Callable[[], None] = lambda: None
        """Called while no entry is in flight, so that it may end the run by raising an exception."""

    def run(self) -> None:
        """Until nothing is active. Volcano's sessions come after kube-scheduler, which does not wait for a period."""
        self._run_active()
        while self._volcano.is_due:
            self.before_attempt()
            self._volcano.run()
            self._run_active()

    def _run_active(self) -> None:
        cluster = self._cluster
        depth = self._queue.depth
        while True:
            cluster.settle()
            if not (depth["active"] or depth["backoff"] or cluster.order.has_waiting or self._backlog.may_have_room):
                break
            if depth["active"]:
                self.before_attempt()
            self.placing.sync()
            cluster.order.activate_next(cluster.occupancy.epoch)
            is_batch = self._optimal and not (cluster.order.has_waiting or self._backfill.has_waiting)
            self._backlog.activate_next(many=is_batch)
            entry = self._pop()
            if entry is None and self._backlog.may_have_room:
                continue
            if entry is None:
                break
            self._queue.separate(entry)
            if not is_batch or _has_its_node(entry):
                self._attempts.attempt(entry, optimize=self._optimal)
            else:
                self._schedule_all_active(entry)
        self._attempts.reservations.resume()

    def _pop(self) -> QueueEntry | None:
        """The next entry that is worth an attempt. Those before it are rejected."""
        while True:
            entry = self._queue.pop()
            if entry is not None and entry.leads_retry_group:
                self._backlog.try_retry_group(entry)
            elif entry is not None and self._volcano.takes(entry):
                continue
            elif entry is None or self._backlog.has_activated(entry) or not self._attempts.reject_if_unchanged(entry):
                return entry

    def _schedule_all_active(self, first: QueueEntry) -> None:
        """All that is active is one batch, apart from retries for whose equals there is too little room already."""
        attempts = self._attempts
        entries = [first]
        surplus = []
        retries: Counter[Hashable] = Counter()
        if first.rejections:
            attempts.may_have_room(first, retries)
        while entry := self._pop():
            has_room = not entry.rejections or attempts.may_have_room(entry, retries)
            if has_room or _has_its_node(entry) or (attempts.victims.all_may_preempt(entry.pods) and not entry.equals):
                self._queue.separate(entry)
                entries.append(entry)
            else:
                surplus.append(entry)
        alone = [entry for entry in entries if _has_its_node(entry)]
        together = [entry for entry in entries if not _has_its_node(entry)]
        if not self._cluster.order.strict:
            together.sort(key=lambda entry: (-entry.priority, entry.expected_seconds))
        for entry in alone:
            attempts.attempt(entry, optimize=True)
        self._schedule_batch(together)
        for entry in surplus:
            if not attempts.reject_if_unchanged(entry):
                self._queue.separate(entry)
                attempts.attempt(entry, optimize=False)

    def _schedule_batch(self, entries: list[QueueEntry]) -> None:
        """The optimizer is asked only if the sequential pass leaves something out."""
        attempts = self._attempts
        if len(entries) == 1:
            attempts.attempt(entries[0], optimize=True)
            return
        placed = [pod for entry in entries for pod in attempts.place(entry, None)]
        left_out = [pod for entry in entries for pod in entry.pods if not pod.host]
        has_tiers = entries[0].priority > entries[-1].priority
        if left_out:
            plan = self.placing.plan_of(placed)
            self.placing.undo(placed)
            if has_tiers and any(map(attempts.victims.may_preempt, left_out)):
                # A pod is not bound only to be evicted by one of its own batch.
                for _, tier in groupby(entries, lambda entry: entry.priority):
                    self._schedule_batch(list(tier))
                return
            total = len(placed) + len(left_out)
            placed = self._place_best(entries, placed, plan)
            if self._cluster.order.strict and len(placed) < total:
                # Later entries may have taken the room of earlier ones.
                self.placing.undo(placed)
                for entry in entries:
                    attempts.attempt(entry, optimize=True)
                return
        self._cluster.bind(placed)
        for entry in entries:
            if any(pod.waiting for pod in entry.pods):
                attempts.attempt(entry, optimize=False)

    def _place_best(self, entries: list[QueueEntry], placed: list[PodRun], plan: Bindings) -> list[PodRun]:
        """Follows the optimizer's plan or, if that admits no more, the sequential `plan` of the pods `placed`."""
        counted: Counter[Hashable] = Counter()
        in_plan = set(placed)
        candidates = [
            entry
            for entry in entries
            if self._attempts.may_have_room(entry, counted) or not in_plan.isdisjoint(entry.pods)
        ]
        pods = [pod for entry in candidates for pod in entry.pods]
        if len(pods) > len(plan):
            gangs = self._cluster.gangs.for_solver(name for entry in candidates for name in entry.gangs)
            better = self.placing.better_plan(pods, gangs, plan)
            if better is not None:
                return self.placing.follow_plan(pods, better)
        batched = [pod.batched for pod in placed]
        placed = self.placing.follow_plan(placed, plan)
        for pod, was_batched in zip(placed, batched, strict=True):
            pod.batched = was_batched
        return placed


def _backlog_for(cluster: SimulatedCluster, backfill: Backfill, settings: Settings) -> Backlog:
    """A strict queue parks its own entries."""
    if settings.queue == "strict":
        return Backlog(cluster)
    is_optimal = settings.policy == "optimal"
    if is_optimal or cluster.serves_by_age:
        return RankedBacklog(cluster, backfill, shortest_first=is_optimal, preemption=settings.preemption)
    return RetryGroupBacklog(cluster, preemption=settings.preemption)


def _has_its_node(entry: QueueEntry) -> bool:
    """Such an entry, a DaemonSet's pod or one that holds room, is left out of the optimizer's batch."""
    return any(pod.target or pod.hold for pod in entry.pods)
