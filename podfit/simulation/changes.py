"""Carries out a scenario's events."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice

from msgspec.structs import replace

from podfit.controllers.manager import Key, workload_key
from podfit.encoding.errors import InputError
from podfit.events.clock import Turn
from podfit.events.pods import PodRun
from podfit.events.waking import Change as AnyChange
from podfit.federation.scheduler import Federation
from podfit.scenarios.applying import Change, NewPod, Store
from podfit.scenarios.files.events import ScenarioEvent
from podfit.scenarios.formats.decoding import located, suggestion
from podfit.scenarios.inventory import Inventory, Manifest, Options
from podfit.scenarios.notes import listing
from podfit.scenarios.workloads.ownership import is_workload
from podfit.simulation.cluster import World
from podfit.simulation.occupancy import cordoned

_DOING = {"fail": "failed", "complete": "succeeded"}


class Changes:
    def __init__(self, world: World, federation: Federation, options: Options) -> None:
        self._world, self._federation, self.store = world, federation, Store(options)
        self.warnings: dict[str, None] = {}
        self.unmodelled: dict[str, None] = {}
        self._gone: set[str] = set()
        """The nodes and objects that have been deleted."""

    def foresee(self, events: list[ScenarioEvent]) -> None:
        """Goes through what will be applied, to find its faults now and to encode its pods and nodes ahead of time."""
        store, live, coming = self.store.copy(), self._world.live, []
        for event in events:
            if event.objects is not None:
                with located(event.place):
                    change = store.apply(event.objects)
                pods = {id(new.pod.template): new for new in (*change.pods, *change.daemon_sets)}
                coming += [(event.at + new.pod.arrival, new) for new in pods.values()]
                for node in change.nodes:
                    live.expect_node(node)
            elif event.action in ("cordon", "uncordon"):
                for name in event.names:
                    live.expect_cordon(name.rpartition("/")[2], event.action == "cordon")
        live.expect_later(coming)

    def carry_out(self, event: ScenarioEvent) -> None:
        with located(event.place):
            if event.objects is not None:
                self.apply(event.objects)
            for name in event.names:
                if (target := self._find(name, event.action)) is None:
                    self._world.warnings.add("Events were skipped, as what they name was gone by then: {}.", name)
                elif event.action == "delete":
                    self.delete(target)
                elif event.action == "scale":
                    self._scale(target, event.replicas)
                elif isinstance(target, str):
                    self._change_node(target, event.action)
                else:
                    for pod in [target] if isinstance(target, PodRun) else self._pods_of(target):
                        self._world.end(pod, _DOING[event.action])
        self._world.groups.recount()

    def apply(self, objects: Inventory, *, existing: bool = False) -> None:
        """`existing` objects are the cluster as it is at the start."""
        world, controllers, idle = self._world, self._world.controllers, set()
        if objects.idle:
            # A row with no replicas is read as one pod, which is then kept only as the pattern for scaling up.
            objects = objects.copy()
            idle = {each.name for each in objects.idle.values() if objects.entries.setdefault(each.name, each) is each}
        change = self.store.apply(objects)
        self._take_setting(change)
        for node in change.nodes:
            world.set_node(node)
        if self._federation.declare(change.karmada):
            for key, recipe in list(controllers.recipes.items()):
                if self._federation.claims(recipe):
                    controllers.remove(key)
        away = {(each.manifest.kind, each.manifest.key) for each in change.workloads if self._federation.claims(each)}
        implied = {name: (each.manifest.kind, each.manifest.key) for each in change.workloads for name in each.gangs}
        for name, gang in change.gangs.items():
            if implied.get(name) not in away:
                world.groups.declare(gang, implied=name in implied)
                world.changes += 1
        made_later = set(away)
        for recipe in change.workloads:
            key = recipe.manifest.kind, recipe.manifest.key
            if key not in away and (not controllers.declare(recipe) or recipe.controller.expansion.ordered):
                made_later.add(key)
        for pattern in change.daemon_sets:
            if workload_key(pattern) not in away:
                controllers.declare_daemon_set(pattern)
        coming = {}
        for new in change.pods:
            if new.pod.name in idle:
                controllers.stand_in(new)
            elif new.created and (workload_key(new) in made_later or new.pod.target or new.pod.name in world.pods):
                continue
            elif new.pod.arrival:
                coming[id(new.pod.template)] = world.now + new.pod.arrival, new
                world.clock.at(world.now + new.pod.arrival, Turn.EVENT, partial(self._arrive, new, False))
            else:
                self._arrive(new, existing)
        if existing:
            world.live.expect_later(coming.values())

    def delete(self, target: PodRun | Key | Manifest | str) -> None:
        world = self._world
        if isinstance(target, PodRun):
            world.delete(target, "deleted")
        elif isinstance(target, str):
            self._gone.add(target)
            world.remove_node(target)
        elif isinstance(target, Manifest):
            self._gone.add(target.key)
            world.note("Deleted", f"{target.kind}/{target.key}")
            for name in self.store.gangs_of(target):
                world.groups.retract(name)
            self._take_setting(self.store.delete(target))
            self._federation.retract(target)
            if target.kind in world.controllers.kinds.get(target.key, ()):
                world.controllers.remove((target.kind, target.key))
        else:
            self._gone.add(target[1])
            world.controllers.remove(target)

    def _arrive(self, new: NewPod, existing: bool) -> None:
        world = self._world
        if (old := world.pods.get(new.pod.name)) and old.ended_at is None:
            world.update(old, new)
            return
        if old:
            world.delete(old, "replaced")
        replicas = world.controllers.replicas_of(new)
        if world.create(new, replicas, existing=existing) is None and replicas:
            world.controllers.refused(replicas, new)

    def _take_setting(self, change: Change) -> None:
        world = self._world
        self.warnings |= dict.fromkeys(change.warnings)
        self.unmodelled |= dict.fromkeys(change.unmodelled)
        if change.setting and change.setting != world.live.setting:
            world.live.change_setting(change.setting)
            world.changes += 1
        if change.storage:
            storage = change.storage.builder.storage
            for pod in world.live.pods:
                if pod.template.claims and pod.waiting:
                    storage.claims_of(pod.source.built.draft, pod.name)
            if world.live.change_claims(dict(storage.claims)):
                world.changes += 1
                world.queue.notify(AnyChange(), world.now)
            world.controllers.quotas_changed()
        if change.quotas:
            world.set_quotas(change.quotas)

    def _scale(self, target: PodRun | Key | Manifest | str, size: int) -> None:
        assert isinstance(target, Manifest | tuple)
        controllers, key = self._world.controllers, _key_of(target)
        self._world.note("Scaled", "/".join(key), message=f"to {size}")
        if key[0] in controllers.kinds.get(key[1], ()) and controllers.scale(key, size):
            if isinstance(target, Manifest):
                self.store.put(replace(target, scale=size))
        else:
            assert isinstance(target, Manifest)
            self.apply(Inventory(entries={target.identity: replace(target, scale=size)}))

    def _change_node(self, name: str, action: str) -> None:
        if action == "fail":
            self.delete(name)
        else:
            self._world.set_node(cordoned(self._world.live.nodes[name], action == "cordon"), f"{action.capitalize()}ed")

    def _pods_of(self, target: Key | Manifest) -> list[PodRun]:
        return self._world.controllers.pods_of(_key_of(target))

    def _find(self, name: str, action: str) -> PodRun | Key | Manifest | str | None:
        """A node is its name. With no kind, a workload comes before a pod, a pod before a node, and the rest last."""
        world, parts, namespace = self._world, name.split("/"), self.store.options.namespace
        readings = [("", name), ("", f"{namespace}/{name}")]
        if len(parts) > 1:
            kind, rest = parts[0].lower(), "/".join(parts[1:])
            readings += [(kind, rest), (kind, f"{namespace}/{rest}")]
        found = [
            (rank, f"{kind}/{key}", target)
            for wanted, key in readings
            for rank, kind, target in self._named(key, action)
            if wanted in ("", kind.lower())
        ]
        if best := [each for each in found if each[0] == min(each[0] for each in found)]:
            if len(best) > 1:
                raise InputError(f"{name!r} could be {listing(each[1] for each in best)}; use one of these names")
            return best[0][2]
        exists = any(
            wanted in ("", kind.lower()) for wanted, key in readings for _, kind, _ in self._named(key, "delete")
        )
        if not exists and any(key in world.names or key in self._gone for _, key in readings):
            return None
        known = [*world.live.nodes, *world.controllers.kinds, *self.store.names(), *islice(world.pods, 10_000)]
        hint = "" if exists else suggestion(readings[-1][1], known) or suggestion(readings[-2][1], known)
        raise InputError(f"{action}: at {world.now:g} s there is nothing named {name!r} to {action}{hint}")

    def _named(self, key: str, action: str) -> Iterator[tuple[int, str, PodRun | Key | Manifest | str]]:
        world, manifests = self._world, {each.kind: each for each in self.store.named(key)}
        if action not in ("cordon", "uncordon"):
            for kind in world.controllers.kinds.get(key, ()):
                yield 0, kind, manifests.pop(kind, (kind, key))
            for kind, manifest in manifests.items():
                if is_workload(manifest) or action == "delete":
                    yield 0 if is_workload(manifest) else 3, kind, manifest
            if key in world.pods and action != "scale":
                yield 1, "Pod", world.pods[key]
        if key in world.live.nodes and action not in ("scale", "complete"):
            yield 2, "Node", key


def _key_of(target: Key | Manifest) -> Key:
    return (target.kind, target.key) if isinstance(target, Manifest) else target
