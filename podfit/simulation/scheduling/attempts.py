"""One attempt to schedule one entry of the queue: it is bound, or it preempts, or it goes back to wait."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import cast

import numpy as np

from podfit.encoding.arrays import Bools
from podfit.encoding.model import Gang
from podfit.events.pods import PodRun, QueueEntry
from podfit.events.waking import ORDER, RESOURCES
from podfit.simulation.cluster import SimulatedCluster
from podfit.simulation.occupancy import Occupant, occupants
from podfit.simulation.scheduling.backfill import Backfill
from podfit.simulation.scheduling.nominees import Nominees
from podfit.simulation.scheduling.placing import Placing, signatures_of
from podfit.simulation.scheduling.preemption import VictimSearch
from podfit.simulation.scheduling.rejections import Rejection, Rejections
from podfit.simulation.scheduling.reservations import Reservations
from podfit.simulation.waiting.backlog import Backlog
from podfit.solver.sequential.victims import Nomination


class Attempts:
    """Each method takes an entry that is in flight."""

    def __init__(
        self, cluster: SimulatedCluster, placing: Placing, backlog: Backlog, backfill: Backfill, *, preemption: bool
    ) -> None:
        self._backlog = backlog
        self._backfill = backfill
        self._cluster = cluster
        self._occupancy = cluster.occupancy
        self._placing = placing
        self._rejections = Rejections(cluster, placing)
        self._nominees = Nominees(cluster)
        self.victims = VictimSearch(cluster, placing, self._rejections, enabled=preemption)
        self.reservations = Reservations(cluster, placing)

    def attempt(self, entry: QueueEntry, *, optimize: bool) -> None:
        """With `optimize`, the optimizer is asked about a gang that the sequential policy cannot place whole."""
        cluster = self._cluster
        cluster.queue.mark_events_seen(entry)
        entry.pods = [pod for pod in entry.pods if pod.waiting]
        within = self._occupancy.only(entry.pods[0].target)
        if closed := cluster.order.closed_to(entry):
            usable = self._usable_nodes(entry)
            if usable.any() and closed.cover(usable):
                cluster.release(entry.pods)
                cluster.order.park(entry, usable)
                message = f"Waiting behind {closed.first_ahead.name} in a strict queue."
                self._reject(entry, Rejection(frozenset({ORDER}), message))
                return
            within = ~closed.nodes if within is None else within & ~closed.nodes
        if reserved := self._backfill.closed_to(entry):
            within = ~reserved.nodes
        elif (avoided := self._backfill.to_avoid(entry)) and self._binds_whole(entry, ~avoided.nodes):
            return
        if cluster.holding and (self._waits_for_victims(entry) or self._binds_where_nominated(entry, within)):
            return
        if cluster.holding:
            with self._nominees.without_lower(entry):
                rejection = self._bind_or_preempt(entry, within, optimize=optimize)
        else:
            rejection = self._bind_or_preempt(entry, within, optimize=optimize)
        if rejection is not None:
            self._send_back(entry, rejection, within)

    def reject_if_unchanged(self, entry: QueueEntry) -> bool:
        """Rejects a retry for which there is certainly still no room, as with most, at less cost than an attempt."""
        cluster = self._cluster
        pods = entry.pods
        if not entry.rejections or cluster.order.strict or pods[0].target or pods[-1].usable_nodes is None:
            return False
        if cluster.holding and (cluster.holding.has_below(entry.priority) or cluster.holding.among(pods)):
            return False
        gangs = self._gangs(entry)
        if gangs and not all(gang.strict for gang in gangs.values()):
            return False
        rejection = self._rejection(entry, gangs, None)
        if not rejection.final or self.victims.find(pods, gangs, None):
            return False
        self._placing.placer.forget()
        self._reject(entry, rejection, self._placing.shape(pods, gangs))
        return True

    def may_have_room(self, entry: QueueEntry, counted: Counter[Hashable]) -> bool:
        """Whether there may be room for it beside the entries of its shape in `counted`, to which it is added."""
        gangs = self._gangs(entry)
        shape = self._placing.shape(entry.pods, gangs)
        counted[shape] += 1
        least_pods = 1
        if len(gangs) == 1:
            (gang,) = gangs.values()
            if not gang.satisfied:
                least_pods = gang.min_member
        most_pods = sum(map(self._placing.most_pods, {pod.signature for pod in entry.pods}))
        return counted[shape] * least_pods <= most_pods

    def place(self, entry: QueueEntry, within: Bools | None) -> list[PodRun]:
        """Gives hosts to the pods that may be bound, and returns them in order. Room that they held is tried first."""
        holding = self._cluster.holding
        held = occupants(holding.among(entry.pods)) if holding else []
        for each in held:
            self._occupancy.vacate(each.pod)
        if entry.gangs:
            return self._place_gang(entry, held, within)
        return self._place_pod(entry.pods[0], held, within)

    def _bind_or_preempt(self, entry: QueueEntry, within: Bools | None, *, optimize: bool) -> Rejection | None:
        """None if all its pods are bound."""
        placed = self.place(entry, within)
        if optimize and entry.gangs and within is None and len(placed) < len(entry.pods):
            placed = self._optimize_gang(entry, placed)
        self._cluster.bind(placed)
        rejection = None
        if unplaced := [pod for pod in entry.pods if pod.waiting]:
            entry.pods = unplaced
            rejection = self._explain_and_preempt(entry, within)
        return rejection

    def _binds_whole(self, entry: QueueEntry, within: Bools) -> bool:
        """Binds all its pods on those nodes, or none. One that holds room goes there instead."""
        if any(pod.hold for pod in entry.pods):
            return False
        placed = self.place(entry, within)
        if len(placed) < len(entry.pods):
            self._placing.undo(placed)
            self._placing.placer.forget()
            return False
        self._cluster.bind(placed)
        return True

    def _binds_where_nominated(self, entry: QueueEntry, within: Bools | None) -> bool:
        """A nominated pod mostly finds its room as it left it, which few of the many other nominees bear on."""
        pod = entry.pods[0]
        if entry.gangs or pod.hold != "nominated" or not self._cluster.holding.has_below(pod.priority):
            return False
        outranked = self._nominees.lift_lower_in_the_way(entry)
        (held,) = occupants([pod])
        self._occupancy.vacate(pod)
        if not self._takes_held_room(held, self._nominees.passing_without(pod, within)):
            for each in (held, *outranked):
                self._occupancy.occupy(*each)
            return False
        self._cluster.bind([pod])
        self._nominees.put_back(outranked)
        return True

    def _takes_held_room(self, held: Occupant, within: Bools | None) -> bool:
        is_open = within is None or within[self._occupancy.rows[held.host]]
        if not (is_open and self._occupancy.occupy_again(held)):
            return False
        self._placing.placer.forget()
        held.pod.batched = False
        return True

    def _place_pod(self, pod: PodRun, held: list[Occupant], within: Bools | None) -> list[PodRun]:
        within = self._nominees.passing_without(pod, within)
        if held and self._takes_held_room(held[0], within):
            return [pod]
        if pod.hold:
            self._cluster.release([pod])
        return [pod] if self._placing.place_one(pod, within) else []

    def _place_gang(self, entry: QueueEntry, held: list[Occupant], within: Bools | None) -> list[PodRun]:
        """A NonStrict gang that falls short keeps the room that it had reserved."""
        placing = self._placing
        pods = entry.pods
        gangs = self._gangs(entry)
        placed = self._complete_gang(entry, held, within) if held else []
        if not placed and not self._rejections.is_known_to_fail(pods, gangs, within):
            placed = placing.place_all(pods, placing.problem(pods, gangs), within)
        if not placed:
            placing.placer.forget()
            for each in held:
                if each.pod.hold == "reserved":
                    self._occupancy.occupy_again(each)
        self._cluster.release(pod for pod in pods if not pod.host)
        return placed

    def _complete_gang(self, entry: QueueEntry, held: list[Occupant], within: Bools | None) -> list[PodRun]:
        """Places a gang around the room that it held. If that falls short, it places none."""
        placing = self._placing
        placing.placer.forget()
        problem = placing.problem(entry.pods, self._gangs(entry))
        placed = [each.pod for each in held if not problem.blocked and self._occupancy.occupy_again(each)]
        placed += placing.place_all(entry.pods, problem, within)
        counts = np.bincount(signatures_of(placed), minlength=len(problem.wanted))
        if all(quorum.met(counts) for quorum in problem.quorums):
            return placed
        placing.undo(placed)
        return []

    def _optimize_gang(self, entry: QueueEntry, placed: list[PodRun]) -> list[PodRun]:
        placing = self._placing
        plan = placing.plan_of(placed)
        better = None
        with self._occupancy.without(entry.pods):
            if self.may_have_room(entry, Counter()):
                better = placing.better_plan(entry.pods, self._gangs(entry), plan)
        if better is None:
            return placed
        placing.undo(placed)
        self._cluster.release(entry.pods)
        return placing.follow_plan(entry.pods, better)

    def _waits_for_victims(self, entry: QueueEntry) -> bool:
        """Rejects an entry that has no room yet and whose victims are still terminating. It preempts no others."""
        occupancy = self._occupancy
        if not any(pod.hold == "nominated" and self._nominees.has_victims(pod, pod.host) for pod in entry.pods):
            return False
        with occupancy.without(entry.pods):
            if all(occupancy.state.feasible(each).any() for each in {pod.signature for pod in entry.pods}):
                return False
            rejection = self._rejection(entry, self._gangs(entry), None)
        self._reject(entry, rejection)
        return True

    def _explain_and_preempt(self, entry: QueueEntry, within: Bools | None) -> Rejection:
        """Finds why the entry has failed, and evicts for it if that helps."""
        order = self._cluster.order
        gangs = self._gangs(entry)
        with self._occupancy.without(entry.pods):
            rejection = self._rejection(entry, gangs, within)
            nomination = self.victims.find(entry.pods, gangs, within)
        closed = order.closed_to(entry)
        if closed and self._usable_nodes(entry).any():
            ahead = closed.first_ahead.name
            message = f"Waiting behind {ahead} in a strict queue, or for room on the nodes that it cannot use."
            rejection = rejection._replace(message=message)
        reserved = self._backfill.closed_to(entry)
        if reserved and any(self._occupancy.state.feasible(pod.signature)[reserved.nodes].any() for pod in entry.pods):
            message = f"Waiting, as it would not end before {reserved.first_ahead.name} needs the reserved nodes."
            rejection = Rejection(rejection.rejectors | {RESOURCES}, message)
        if order.strict or entry.pods[-1].usable_nodes is None:
            self.wait_for_room(entry)
        if nomination:
            self._preempt(entry, nomination)
        return rejection

    def wait_for_room(self, entry: QueueEntry) -> None:
        """Notes the nodes that the entry waits for, for a strict queue and for the report of starvation."""
        usable = self._usable_nodes(entry)
        self._cluster.order.wait_for_room(entry, usable)
        by_number = self._placing.once(("by number", usable.tobytes()), lambda: self._by_node_number(usable))
        for pod in entry.pods:
            pod.usable_nodes = by_number

    def _by_node_number(self, rows: Bools) -> Bools:
        by_number = np.zeros(len(self._occupancy.versions.numbers), bool)
        by_number[self._occupancy.node_numbers[rows]] = True
        return by_number

    def _preempt(self, entry: QueueEntry, nomination: Nomination) -> None:
        cluster = self._cluster
        cluster.release(entry.pods)
        for victim in nomination.victims:
            cluster.delete(cast(PodRun, victim.pod), "preempted", f"by {entry.name}")
        for pod in self._placing.follow_plan(entry.pods, nomination.plan):
            cluster.hold(pod, "nominated")

    def _send_back(self, entry: QueueEntry, rejection: Rejection, within: Bools | None) -> None:
        """A nominated entry goes to backoff. A NonStrict gang reserves room, unless it has the surer nomination."""
        gangs = self._gangs(entry)
        if any(pod.hold == "nominated" for pod in entry.pods):
            self._reject(entry, rejection)
            self._cluster.queue.restart_backoff(entry, self._cluster.now)
            return
        if gangs and not any(gang.strict for gang in gangs.values()):
            self.reservations.reserve(entry, gangs, within)
        self._reject(entry, rejection)

    def _reject(self, entry: QueueEntry, rejection: Rejection, shape: Hashable = None) -> None:
        cluster = self._cluster
        is_news = False
        for pod in entry.pods:
            is_news |= cluster.queueing.set_condition(pod, False, "Unschedulable", rejection.message)
        if is_news:
            cluster.history.note("FailedScheduling", entry.name, message=rejection.message)
        entry.changes_seen = cluster.history.changes
        entry.message = rejection.message
        entry.waits_for_turn = ORDER in rejection.rejectors
        cluster.queue.mark_events_seen(entry)
        self._backlog.reject(entry, rejection.rejectors, shape)
        self._backfill.note_waiting(entry)

    def _rejection(self, entry: QueueEntry, gangs: dict[str, Gang], within: Bools | None) -> Rejection:
        if entry.gangs:
            return self._rejections.of_gang(entry.pods, gangs, within)
        return self._rejections.of_pod(entry.pods[0])

    def _usable_nodes(self, entry: QueueEntry) -> Bools:
        """No nodes for a DaemonSet's pod, which would otherwise close its node to all."""
        if entry.pods[0].target:
            return self._occupancy.no_rows()
        return self._rejections.usable_nodes(entry.pods, self._gangs(entry))

    def _gangs(self, entry: QueueEntry) -> dict[str, Gang]:
        return self._cluster.gangs.for_solver(entry.gangs) if entry.gangs else {}
