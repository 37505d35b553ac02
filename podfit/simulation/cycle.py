"""Scheduling cycles: pop what is active, hand it to the solver, and bind it or send it back."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import cast

import numpy as np

from podfit.encoding.arrays import Bools
from podfit.encoding.constraints import Attraction, Skew
from podfit.encoding.model import Gang
from podfit.events.clock import Timer, Turn
from podfit.events.pods import PodRun
from podfit.events.queue import Entry
from podfit.events.waking import ORDER
from podfit.simulation.cluster import World
from podfit.simulation.placing import Engine, Refusal
from podfit.simulation.settings import Settings


@dataclass
class _Wait:
    """The time limit on the seats of a NonStrict gang."""

    seconds: float
    due: float = 0.0
    timer: Timer | None = None
    progress: int = -1
    """How far the cluster had come when it last ran out."""


class Cycles:
    def __init__(self, world: World, settings: Settings) -> None:
        self._world, self._live, self._queue, self._settings = world, world.live, world.queue, settings
        self.engine = Engine(world, settings)
        self._waits: dict[Entry, _Wait] = {}
        self._idle: dict[Entry, None] = {}
        """Gangs whose time limit is not running, since they would only take the same seats again."""

    def run(self) -> None:
        """Until nothing is active."""
        world, queue = self._world, self._queue
        while True:
            world.settle()
            if not (queue.depth["active"] or queue.depth["backoff"] or world.order):
                break
            self.engine.sync()
            world.order.move_up()
            if (entry := self._pop()) is None:
                break
            if self._settings.policy == "kube" or world.order or _goes_alone(entry):
                self._attempt(entry, search=self._settings.policy == "optimal")
                continue
            self._cycle(entry)
        self._resume_waits()

    def _pop(self) -> Entry | None:
        if entry := self._pop_hopeful():
            self._queue.single_out(entry)
        return entry

    def _pop_hopeful(self) -> Entry | None:
        while (entry := self._queue.pop()) and self._fails_again(entry):
            pass
        return entry

    def _fails_again(self, entry: Entry) -> bool:
        """Most attempts are retries for which there is still no room, and those end here."""
        if refusal := self._refused_again(entry):
            self.engine.placer.forget()
            self._reject(entry, refusal, self.engine.shape(entry.pods, self._gangs(entry)))
        return refusal is not None

    def _refused_again(self, entry: Entry) -> Refusal | None:
        world, engine, pods = self._world, self.engine, entry.pods
        if not entry.rejections or world.order.strict or pods[0].target or pods[-1].usable is None:
            return None
        if any(each.entry is entry or each.priority < entry.priority for each in world.holders):
            return None
        gangs = self._gangs(entry)
        if not all(gang.strict for gang in gangs.values()):
            return None
        refusal = engine.gang_refusal(pods, gangs, None) if entry.gangs else engine.refusal(pods[0])
        if not refusal.final or (self._preempts(entry) and engine.preemption(pods, gangs, None)):
            return None
        return refusal

    def _cycle(self, first: Entry) -> None:
        """All that is active is one batch, apart from retries for whose equals there is too little room already."""
        entries, surplus, taken = [first], [], Counter[Hashable]()
        if first.rejections:
            self._could_join(first, taken)
        while entry := self._pop_hopeful():
            room = not entry.rejections or self._could_join(entry, taken)
            if room or _goes_alone(entry) or (self._preempts(entry) and not entry.crowd):
                self._queue.single_out(entry)
                entries.append(entry)
            else:
                surplus.append(entry)
        alone = [entry for entry in entries if _goes_alone(entry)]
        together = [entry for entry in entries if not _goes_alone(entry)]
        for entry in alone:
            self._attempt(entry, search=True)
        self._batch(together)
        for entry in surplus:
            if not self._fails_again(entry):
                self._queue.single_out(entry)
                self._attempt(entry, search=False)

    def _could_join(self, entry: Entry, taken: Counter[Hashable]) -> bool:
        """Whether there may be room for it beside its equals that have been counted in `taken`."""
        gangs = self._gangs(entry)
        taken[shape := self.engine.shape(entry.pods, gangs)] += 1
        most = sum(map(self.engine.most_pods, {pod.signature for pod in entry.pods}))
        fresh = len(gangs) == 1 and not any(gang.satisfied for gang in gangs.values())
        return taken[shape] * (max(gang.min_member for gang in gangs.values()) if fresh else 1) <= most

    def _batch(self, entries: list[Entry]) -> None:
        """The optimizer is asked only about what the sequential pass leaves out."""
        if len(entries) == 1:
            self._attempt(entries[0], search=True)
            return
        world, engine = self._world, self.engine
        seated = [pod for entry in entries for pod in self._seat(entry, None)]
        pods = [pod for entry in entries for pod in entry.pods]
        if len(seated) < len(pods):
            left_out, flags = [pod for pod in pods if not pod.seat], [pod.batched for pod in seated]
            plan = engine.plan_of(seated)
            engine.unseat(seated)
            if entries[0].priority > entries[-1].priority and any(map(self._may_preempt, left_out)):
                # A pod is not bound only to be evicted by one of its own batch.
                for _, tier in groupby(entries, lambda entry: entry.priority):
                    self._batch(list(tier))
                return
            taken, placed = Counter[Hashable](), set(seated)
            hopeful = [each for each in entries if self._could_join(each, taken) or not placed.isdisjoint(each.pods)]
            asked = [pod for entry in hopeful for pod in entry.pods]
            gangs = world.groups.rules(name for entry in hopeful for name in entry.gangs)
            better = engine.improved(asked, gangs, plan) if len(asked) > len(plan) else plan
            if world.order.strict and len(better) < len(pods):
                for entry in entries:
                    self._attempt(entry, search=True)
                return
            seated = engine.seat_plan(seated if better is plan else asked, better)
            for pod, batched in zip(seated, flags if better is plan else (), strict=False):
                pod.batched = batched
        world.bind(seated)
        for entry in entries:
            if any(pod.waiting for pod in entry.pods):
                self._attempt(entry, search=False)

    def _attempt(self, entry: Entry, *, search: bool) -> None:
        """One pod or gang. It takes no notice of the nominations of lower priorities."""
        world, live = self._world, self._live
        self._queue.catch_up(entry)
        entry.pods = [pod for pod in entry.pods if pod.waiting]
        within = live.only(entry.pods[0].target) if entry.pods[0].target in live.rows else None
        if closed := world.order.closed_to(entry):
            usable = self._usable(entry)
            if usable.any() and not (usable & ~closed[0]).any():
                world.release(entry.pods)
                world.order.park(entry, usable)
                self._reject(entry, Refusal(frozenset({ORDER}), f"Waiting behind {closed[1].name} in a strict queue."))
                return
            within = ~closed[0] if within is None else within & ~closed[0]
        priority = entry.pods[0].priority
        lower = [
            (pod, pod.seat, pod.devices)
            for pod in world.holders
            if pod.hold == "nominated" and pod.priority < priority and pod.entry is not entry
        ]
        for pod, _, _ in lower:
            live.unseat(pod)
        seated = self._seat(entry, within)
        if search and entry.gangs and within is None and len(seated) < len(entry.pods):
            seated = self._search(entry, seated)
        world.bind(seated)
        refusal = None
        if rest := [pod for pod in entry.pods if pod.waiting]:
            entry.pods = rest
            refusal = self._judge(entry, within)
        world.release([pod for pod, node, devices in lower if not live.reseat(pod, node, devices)])
        if refusal is None:
            return
        # A reservation may come to nothing, so it does not take the place of a nomination.
        nominated, gangs = any(pod.hold == "nominated" for pod in rest), self._gangs(entry)
        if gangs and not nominated and not any(gang.strict for gang in gangs.values()):
            self._reserve(entry, gangs, within)
        self._reject(entry, refusal)
        if nominated:
            self._queue.start_over(entry, world.now)

    def _search(self, entry: Entry, seated: list[PodRun]) -> list[PodRun]:
        """Asks the optimizer about a gang of which the sequential pass has seated too few."""
        engine, pods = self.engine, entry.pods
        plan = engine.plan_of(seated)
        with self._live.without(pods):
            better = engine.improved(pods, self._gangs(entry), plan) if self._could_join(entry, Counter()) else plan
        if better is plan:
            return seated
        engine.unseat(seated)
        self._world.release(pods)
        return engine.seat_plan(pods, better)

    def _seat(self, entry: Entry, within: Bools | None) -> list[PodRun]:
        """The pods that may be bound, in order. A NonStrict gang that falls short keeps the seats that it had."""
        engine, live, pods, gangs = self.engine, self._live, entry.pods, self._gangs(entry)
        held = [(pod, pod.seat, pod.devices) for pod in self._world.holders if pod.entry is entry]
        for pod, _, _ in held:
            live.unseat(pod)
        if not entry.gangs:
            within = self._without_nominees(pods[0], within)
            if held and (within is None or within[live.rows[held[0][1]]]) and live.reseat(*held[0]):
                engine.placer.forget()
                pods[0].batched = False
                return pods
            self._world.release(pods)
            return pods if engine.seat_one(pods[0], within) else []
        if held:
            engine.placer.forget()
            problem = engine.problem(pods, gangs)
            kept = [pod for pod, node, devices in held if not problem.blocked and live.reseat(pod, node, devices)]
            seated = kept + engine.seat_all(pods, problem, within)
            counts = np.bincount([pod.signature for pod in seated], minlength=len(problem.wanted)) if seated else None
            if counts is not None and all(quorum.met(counts) for quorum in problem.quorums):
                self._world.release(pod for pod in pods if not pod.seat)
                return seated
            engine.unseat(seated)
        seated = (
            []
            if engine.is_hopeless(pods, gangs, within)
            else engine.seat_all(pods, engine.problem(pods, gangs), within)
        )
        if not seated:
            engine.placer.forget()
            for pod, node, devices in held:
                if pod.hold == "reserved":
                    live.reseat(pod, node, devices)
        self._world.release(pod for pod in pods if not pod.seat)
        return seated

    def _without_nominees(self, pod: PodRun, within: Bools | None) -> Bools | None:
        """A pod must pass both with and without the nominated pods, which may never come."""
        live, nominees = self._live, [each for each in self._world.holders if each.hold == "nominated"]
        if not nominees or not any(
            isinstance(each, Attraction | Skew) for each in live.encoding.rules(pod.signature).changing
        ):
            return within
        with live.without(nominees):
            passing = live.state.feasible(pod.signature)
        return passing if within is None else passing & within

    def _judge(self, entry: Entry, within: Bools | None) -> Refusal:
        """Finds why the entry has failed, and preempts for it if that helps."""
        world, engine, pods, gangs = self._world, self.engine, entry.pods, self._gangs(entry)
        with self._live.without(pods):
            refusal = engine.gang_refusal(pods, gangs, within) if entry.gangs else engine.refusal(pods[0])
            preemption = engine.preemption(pods, gangs, within) if self._preempts(entry) else None
        if closed := world.order.closed_to(entry):
            message = f"Waiting behind {closed[1].name} in a strict queue, or for room on the nodes that it cannot use."
            refusal = refusal._replace(message=message) if self._usable(entry).any() else refusal
        if world.order.strict or pods[-1].usable is None:
            usable = self._usable(entry)
            world.order.wait(entry, usable)
            by_number = np.zeros(len(self._live.numbers), bool)
            by_number[self._live.node_numbers[usable]] = True
            for pod in pods:
                pod.usable = by_number
        if preemption:
            world.release(pods)
            for victim in preemption.victims:
                world.delete(cast(PodRun, victim.pod), "preempted", f"by {entry.name}")
            for pod in engine.seat_plan(pods, preemption.plan):
                world.hold(pod, "nominated")
        return refusal

    def _reject(self, entry: Entry, refusal: Refusal, shape: Hashable = None) -> None:
        world = self._world
        changed = False
        for pod in entry.pods:
            changed |= world.set_condition(pod, False, "Unschedulable", refusal.message)
        if changed:
            world.history.note(world.now, "FailedScheduling", entry.name, "", refusal.message)
        entry.judged, entry.message, entry.patient = world.changes, refusal.message, ORDER in refusal.rejectors
        self._queue.catch_up(entry)
        self._queue.reject(entry, world.now, refusal.rejectors, shape)

    def _reserve(self, entry: Entry, gangs: Mapping[str, Gang], within: Bools | None) -> None:
        """Under NonStrict the members that have found a node keep it, up to the waiting time."""
        with self._live.without(entry.pods):
            problem = self.engine.problem(entry.pods, gangs)
        problem.quorums, first = [], not any(pod.hold for pod in entry.pods)
        for pod in self.engine.seat_all(entry.pods, problem, within):
            self._world.hold(pod, "reserved")
        if first and any(pod.hold for pod in entry.pods):
            wait = self._waits.setdefault(entry, _Wait(0))
            wait.seconds = max(min(gang.timeout for gang in gangs.values()), 1e-3)
            self._set_timer(entry, wait, self._world.now + wait.seconds)

    def _set_timer(self, entry: Entry, wait: _Wait, due: float) -> None:
        if wait.timer:
            wait.timer.cancel()
        self._idle.pop(entry, None)
        wait.due, wait.timer = due, self._world.clock.at(due, Turn.TIMEOUT, partial(self._time_out, entry, wait))

    def _time_out(self, entry: Entry, wait: _Wait) -> None:
        world = self._world
        if not any(pod.hold == "reserved" and pod.entry is entry for pod in entry.pods):
            del self._waits[entry]
        elif wait.progress == world.progress:
            self._idle[entry] = None
        else:
            wait.progress = world.progress
            world.history.note(world.now, "TimedOut", entry.name)
            self._queue.start_over(entry, world.now)
            world.release(entry.pods)

    def _resume_waits(self) -> None:
        for entry in list(self._idle):
            if (wait := self._waits[entry]).progress != self._world.progress:
                periods = math.ceil((self._world.now - wait.due) / wait.seconds)
                self._set_timer(entry, wait, wait.due + periods * wait.seconds)

    def _preempts(self, entry: Entry) -> bool:
        return all(map(self._may_preempt, entry.pods))

    def _may_preempt(self, pod: PodRun) -> bool:
        return self._settings.preemption and pod.template.spec.preempts and self._live.has_pods_below(pod.priority)

    def _usable(self, entry: Entry) -> Bools:
        """None for a DaemonSet's pod, which would close its node to all."""
        if entry.pods[0].target:
            return np.zeros(len(self._live.ties), bool)
        return self.engine.usable(entry.pods, self._gangs(entry))

    def _gangs(self, entry: Entry) -> dict[str, Gang]:
        return self._world.groups.rules(entry.gangs) if entry.gangs else {}


def _goes_alone(entry: Entry) -> bool:
    """Those that have their nodes already are left out of the optimizer's batch."""
    return any(pod.target or pod.hold for pod in entry.pods)
