"""A simulation that is driven step by step."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from podfit.arguments import assumed_ids
from podfit.encoding.caveats import Caveat
from podfit.encoding.errors import InputError
from podfit.garbage_collection import rare_collections
from podfit.output.progress import ProgressLine
from podfit.output.text import counted, duration
from podfit.scenarios.cluster import Cluster, load
from podfit.scenarios.files.events import EventReader, ScenarioEvent, in_folder, instant
from podfit.scenarios.formats.decoding import Document, located
from podfit.scenarios.formats.sources import Source
from podfit.scenarios.reading import collector_paused
from podfit.searching import Surroundings, surroundings
from podfit.simulation.control_plane import ControlPlane
from podfit.simulation.results.answer import Simulation
from podfit.simulation.results.meters import WAITING_PLACES
from podfit.simulation.results.statuses import ObjectsNow, object_named
from podfit.simulation.settings import Discipline, Scoring, checked_settings
from podfit.solver.placement import Policy
from podfit.solver.queues.caveats import of_arrival


class Simulator:
    """A cluster on a virtual clock, which starts at 0.

    `apply`, `delete` and the like change the cluster at once. The scheduler runs only in `advance` and `run`. Each of
    these returns the simulator, so that calls can be chained.

    Parameters
    ----------
    cluster
        A Cluster, or anything that `load` reads.
    events, members, base, assume
        As for `simulate`: what happens when, Karmada's member clusters, the folder of their paths, accepted caveats.
    policy, queue, preemption, scoring, rescoring, seed, random_ties, cycle_limit
        As for `simulate`: how pods are scheduled.
    initial_backoff, max_backoff, pop_from_backoff
        As for `simulate`: how long a pod waits after a failed attempt.
    """

    def __init__(
        self,
        cluster: Cluster | Source = (),
        *,
        events: Iterable[Mapping[str, Any]] = (),
        policy: Policy = "kube",
        queue: Discipline = "backfill",
        preemption: bool = True,
        seed: int = 0,
        cycle_limit: float | timedelta = 0.2,
        initial_backoff: float | timedelta = 1.0,
        max_backoff: float | timedelta = 10.0,
        pop_from_backoff: bool = False,
        rescoring: bool = False,
        scoring: Scoring = "kube",
        random_ties: bool = False,
        members: Mapping[str, Source] | None = None,
        assume: str | Sequence[str] = (),
        base: str | os.PathLike[str] = ".",
    ) -> None:
        settings = checked_settings(
            policy=policy,
            queue=queue,
            preemption=preemption,
            seed=seed,
            cycle_limit=cycle_limit,
            initial_backoff=initial_backoff,
            max_backoff=max_backoff,
            pop_from_backoff=pop_from_backoff,
            rescoring=rescoring,
            scoring=scoring,
            random_ties=random_ties,
        )
        self._assumed = assumed_ids(assume)
        initial = _loaded(cluster, base)
        if not isinstance(members or {}, Mapping):
            raise InputError("members: expected the files of each member cluster, by its name")
        self._members = {}
        member_planes = {}
        for name, source in (members or {}).items():
            with located(f"members.{name}"):
                self._members[name] = _loaded(source, base)
                member_planes[name] = ControlPlane(self._members[name], settings, events=[], members={})
        options = initial.options
        self._reader = EventReader(options.namespace, base, initial.inventory.generated, options.columns)
        with collector_paused(), _progress(lambda: "setting up the simulated cluster"):
            self._events = self._reader.read_all(events)
            self._plane = ControlPlane(initial, settings, self._events, member_planes)
        self._steps: list[ScenarioEvent | float] = []
        """What the caller has done so far: each change, and each time up to which it ran."""
        self._has_run_out = False

    @property
    def now(self) -> float:
        """The virtual time, in seconds."""
        return self._plane.cluster.now

    def apply(self, *sources: Source) -> Simulator:
        """Apply whatever `load` reads. As with `kubectl apply`, an object replaces its namesake."""
        return self._do("apply", sources)

    def delete(self, *names: str) -> Simulator:
        """Delete pods, workloads, nodes or other objects, named as in `web`, `shop/web` or `Deployment/shop/web`."""
        return self._do("delete", names)

    def fail(self, *names: str) -> Simulator:
        """Fail pods, or all the pods of workloads. A node that fails is removed; see also `outage`."""
        return self._do("fail", names)

    def complete(self, *names: str) -> Simulator:
        """Let pods, or all the pods of workloads, succeed now."""
        return self._do("complete", names)

    def scale(self, workload: str, replicas: int) -> Simulator:
        """Set a workload's size."""
        return self._do("scale", workload, replicas=replicas)

    def cordon(self, *nodes: str) -> Simulator:
        """Close nodes to new pods."""
        return self._do("cordon", nodes)

    def uncordon(self, *nodes: str) -> Simulator:
        """Open cordoned nodes again."""
        return self._do("uncordon", nodes)

    def drain(self, *nodes: str) -> Simulator:
        """Cordon nodes, and evict their pods as fast as the disruption budgets allow."""
        return self._do("drain", nodes)

    def outage(self, *nodes: str) -> Simulator:
        """Make nodes unreachable. Their Node objects remain, and their pods are evicted after `tolerationSeconds`."""
        return self._do("outage", nodes)

    def recover(self, *nodes: str) -> Simulator:
        """End the outage of nodes."""
        return self._do("recover", nodes)

    def advance(
        self, seconds: float | str | timedelta = 0, *, until: float | str | timedelta | None = None
    ) -> Simulator:
        """Run for so long, or to a time. With neither, schedule what is ready now."""
        end = self.now + instant(seconds, "seconds") if until is None else instant(until, "until")
        if end < self.now:
            raise InputError(f"until: {end:g} is before the clock, which is at {self.now:g}")
        self._has_run_out = False
        self._run_until(round(end, 9))
        return self

    def run(self) -> Simulator:
        """Run until nothing more can happen."""
        self._run_until(math.inf)
        self._has_run_out = True
        return self

    def status(self, name: str) -> Document:
        """One of `objects`, named as in `web-0`, `shop/web-0` or `PodGroup/shop/train`."""
        return object_named(self._plane, name)

    def objects(self) -> list[Document]:
        """The Pods, PodGroups and ResourceBindings that exist now, with their statuses, shaped as in Kubernetes."""
        return ObjectsNow(self._plane).documents()

    def result(self) -> Simulation:
        """All that has happened so far. After `run`, it ends at the last thing that happened."""
        with collector_paused(), _progress(lambda: "writing up the simulation"):
            result = self._written_up(self._plane)
            changes = [each for plane in self._planes() for each in plane.cluster.kueue.arrival_changes]
            if not changes or "queue-arrival" in self._assumed:
                return result
            other = self._run_one_by_one()
            if other is None or result.conclusion not in (None, other.conclusion):
                return self._written_up(self._plane, of_arrival(changes, decides=True))
            result.one_by_one = other
            result.warnings += [each.message for each in of_arrival(changes, decides=False)]
            return result

    def __repr__(self) -> str:
        cluster = self._plane.cluster
        waiting = sum(pod.waiting for pod in cluster.occupancy.pods)
        bound = len(cluster.occupancy.pods) - waiting
        nodes = counted(len(cluster.nodes), "node")
        return f"Simulator(at {duration(self.now)}: {nodes}; pods: {bound:,} bound, {waiting:,} waiting)"

    def _planes(self) -> list[ControlPlane]:
        return [self._plane, *self._plane.members.values()]

    def _written_up(self, plane: ControlPlane, caveats: Sequence[Caveat] = ()) -> Simulation:
        plane.cluster.kueue.explain_waits()
        end = plane.last_change() if self._has_run_out else self.now
        return Simulation(plane, end, self._assumed, more_caveats=caveats)

    def _run_one_by_one(self) -> Simulation | None:
        """The same run, with Kueue deciding about each manifest before the next comes."""
        settings = replace(self._plane.settings, one_by_one=True)
        try:
            members = {name: ControlPlane(each, settings, [], {}) for name, each in self._members.items()}
            plane = ControlPlane(self._plane.initial, settings, self._events, members)
            for step in self._steps:
                _take_step(plane, step)
        except InputError:
            # In that order an event may name a pod that is gone, or preemptions may never end.
            return None
        return self._written_up(plane)

    def _run_until(self, end: float) -> None:
        with rare_collections(), _progress(lambda: self._activity(end)):
            self._step(end)

    def _step(self, step: ScenarioEvent | float) -> None:
        _take_step(self._plane, step)
        self._steps.append(step)

    def _activity(self, end: float) -> str:
        """Another thread asks for this while the simulation runs, so it only reads counts."""
        cluster = self._plane.cluster
        runner = self._plane.runner
        time = duration(cluster.now) if end == math.inf else f"{duration(cluster.now)} of {duration(end)}"
        waiting = sum(cluster.queue.depth[place] for place in WAITING_PLACES)
        ahead = {"pod": runner.arrivals_ahead, "event": runner.events_ahead}
        to_come = " and ".join(counted(count, noun) for noun, count in ahead.items() if count)
        line = f"simulating, at {time}: {waiting:,} waiting"
        return f"{line}, {to_come} to come" if to_come else line

    def _do(self, action: str, value: object, **more: object) -> Simulator:
        self._has_run_out = False
        self._step(self._reader.read({"at": self.now, action: value, **more}, action))
        return self


def _take_step(plane: ControlPlane, step: ScenarioEvent | float) -> None:
    """Carries out a change, or runs up to a time."""
    if isinstance(step, ScenarioEvent):
        plane.runner.carry_out(step)
        plane.cluster.settle()
    else:
        plane.run_until(step)


def _progress(describe: Callable[[], str]) -> ProgressLine:
    return ProgressLine(describe, (surroundings.get() or Surroundings()).progress, delay=1.0)


def _loaded(source: Cluster | Source, base: str | os.PathLike[str]) -> Cluster:
    return source if isinstance(source, Cluster) else load(in_folder(source, base))
