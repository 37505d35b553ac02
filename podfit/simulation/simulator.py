"""A simulation that is driven step by step."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from podfit.controllers.manager import Replicas
from podfit.encoding.errors import InputError
from podfit.events.clock import Turn
from podfit.federation.scheduler import Federation
from podfit.output.text import counted, duration
from podfit.scenarios.applying import NewPod
from podfit.scenarios.cluster import Cluster, load
from podfit.scenarios.files.events import EventReader, in_folder, instant
from podfit.scenarios.formats.decoding import Document, located, suggestion
from podfit.scenarios.formats.sources import Source
from podfit.scenarios.inventory import Inventory, Manifest
from podfit.simulation import statuses
from podfit.simulation.changes import Changes
from podfit.simulation.cluster import World
from podfit.simulation.cycle import Cycles
from podfit.simulation.settings import Settings

if TYPE_CHECKING:
    from podfit.questions.simulate import Simulation


class Simulator:
    """A cluster on a virtual clock. It takes the options of `simulate`, apart from `until`.

    `apply`, `delete` and the like change the cluster at once. The scheduler runs only in `advance`.
    """

    def __init__(
        self,
        cluster: Source = (),
        *,
        events: Iterable[Mapping[str, Any]] = (),
        members: Mapping[str, Source] | None = None,
        base: str | os.PathLike[str] = ".",
        **options: Any,
    ) -> None:
        known = [each.name for each in fields(Settings)]
        for name in options.keys() - set(known):
            raise InputError(f"there is no option {name!r}{suggestion(name, known)}")
        self.settings = Settings(**options)
        self.cluster = cluster if isinstance(cluster, Cluster) else load(in_folder(cluster, base))
        if not isinstance(members or {}, Mapping):
            raise InputError("members: expected the files of each member cluster, by its name")
        simulators = {}
        for name, source in (members or {}).items():
            with located(f"members.{name}"):
                simulators[name] = Simulator(source, base=base, **options)
        self.world = World(self.settings)
        self.cycles, self.federation = Cycles(self.world, self.settings), Federation(self.world, simulators)
        self.changes = Changes(self.world, self.federation, self.cluster.options)
        inventory = self.cluster.inventory
        self._reader = EventReader(self.cluster.options.namespace, base, inventory.generated)
        scripted = self._reader.read_all(events)
        self.changes.apply(inventory, existing=True)
        self.changes.foresee(scripted)
        for event in scripted:
            self.world.clock.at(event.at, Turn.EVENT, partial(self.changes.carry_out, event))
        self.event_times = [event.at for event in scripted]
        self.world.settle()

    @property
    def now(self) -> float:
        return self.world.now

    def apply(self, *sources: Source) -> Simulator:
        """Takes whatever `load` reads. As with `kubectl apply`, an object replaces its namesake."""
        return self._do("apply", sources)

    def delete(self, *names: str) -> Simulator:
        """Pods, workloads, nodes or other objects, named as in `web`, `shop/web` or `Deployment/shop/web`."""
        return self._do("delete", names)

    def fail(self, *names: str) -> Simulator:
        """Pods, all the pods of workloads, or nodes."""
        return self._do("fail", names)

    def complete(self, *names: str) -> Simulator:
        return self._do("complete", names)

    def scale(self, workload: str, replicas: int) -> Simulator:
        return self._do("scale", workload, replicas=replicas)

    def cordon(self, *nodes: str) -> Simulator:
        return self._do("cordon", nodes)

    def uncordon(self, *nodes: str) -> Simulator:
        return self._do("uncordon", nodes)

    def advance(self, seconds: float | str = 0, *, until: float | str | None = None) -> Simulator:
        """Runs for so long, or to a time. With neither, it schedules what is ready now."""
        end = self.now + instant(seconds, "seconds") if until is None else instant(until, "until")
        if end < self.now:
            raise InputError(f"until: {end:g} is before the clock, which is at {self.now:g}")
        self._run(round(end, 9))
        return self

    def run(self) -> Simulator:
        """Runs until nothing more can happen."""
        self._run(math.inf)
        return self

    def status(self, name: str) -> Document:
        """One of `objects`, by `name`, `namespace/name`, or either after its kind and a slash."""
        return statuses.named(self, name)

    def objects(self) -> list[Document]:
        """The Pods, PodGroups and ResourceBindings that exist now, with their statuses, shaped as in Kubernetes."""
        return statuses.objects(self)

    def result(self) -> Simulation:
        """All that has happened so far."""
        from podfit.questions.simulate import Simulation

        return Simulation(self)

    def __repr__(self) -> str:
        pods = self.world.live.pods
        waiting = sum(pod.waiting for pod in pods)
        nodes = counted(len(self.world.live.nodes), "node")
        return f"Simulator(at {duration(self.now)}: {nodes}; pods: {len(pods) - waiting:,} bound, {waiting:,} waiting)"

    def next_time(self) -> float:
        """When something can next change by itself."""
        world = self.world
        due = min(world.clock.next_time(), world.queue.next_backoff_flush(), self.federation.next_time())
        return due if (flush := world.queue.next_pool_flush()) >= due or self._is_at_rest() else flush

    def room_for(self, pattern: NewPod) -> int:
        """How many more such pods the nodes would take now."""
        return self.cycles.engine.room_for(pattern)

    def receive(self, workload: Manifest, size: int | None, *, wanted: bool) -> None:
        """Runs a member cluster's share of a propagated workload."""
        held = next(
            (each for each in self.changes.store.named(workload.key) if each.identity == workload.identity), None
        )
        if wanted and (held is None or (held.json, held.scale) != (workload.json, size)):
            self.changes.apply(Inventory(entries={workload.identity: replace(workload, scale=size, live=False)}))
        elif held and not wanted:
            self.changes.delete(held)

    def _do(self, action: str, value: object, **more: object) -> Simulator:
        self.changes.carry_out(self._reader.read({"at": self.now, action: value, **more}, action))
        self.world.settle()
        return self

    def _run(self, end: float) -> None:
        world, queue = self.world, self.world.queue
        last_event = self.event_times[-1] if self.event_times else 0.0
        while True:
            self._instant()
            if end == math.inf and self.now >= last_event and (replicas := self._endless()):
                raise InputError(
                    f"until: missing, and {replicas.kind} {replicas.stem} replaces its finished pods for ever"
                )
            following = self.next_time()
            if (time := min(following, end)) == math.inf or following > end == self.now:
                return
            if queue.next_pool_flush() < time:
                queue.fail_until(time)
            world.clock.now = time

    def _endless(self) -> Replicas | None:
        every = (self, *self.federation.simulators.values())
        return next((replicas for each in every for replicas in each.world.controllers.endless), None)

    def _instant(self) -> None:
        """What is due comes first, then the flushes, and then the cycles, which may make more due."""
        world = self.world
        while True:
            while world.clock.run_turn():
                world.groups.recount()
            world.queue.flush(world.now)
            self.cycles.run()
            self.federation.run()
            if min(world.clock.next_time(), world.queue.next_backoff_flush()) > world.now:
                break
        world.history.sample(world.now, world.queue)

    def _is_at_rest(self) -> bool:
        """Whether every retry would fail as the last one did, so that it can be counted instead of run."""
        world = self.world
        return all(entry.judged == world.changes for entry in world.queue.pooled())
