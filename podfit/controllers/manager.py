"""Controllers, which keep each workload at its size. The cost of a change is that of the pods that it touches."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from functools import partial
from heapq import nlargest
from itertools import count, islice
from typing import TYPE_CHECKING, TypeAlias

from podfit.encoding.daemons import daemon_pods
from podfit.encoding.errors import InputError
from podfit.encoding.model import Node
from podfit.encoding.nodes import NodeTable
from podfit.events.pods import PodRun
from podfit.scenarios.applying import NewPod, Recipe
from podfit.scenarios.formats.tables import ROW
from podfit.scenarios.workloads.expansion import Part
from podfit.simulation.occupancy import SERVICES

if TYPE_CHECKING:
    from podfit.simulation.cluster import World

Key: TypeAlias = tuple[str, str]
"""A workload's kind and `namespace/name`."""


@dataclass(eq=False)
class Replicas:
    """The pods of one part of a workload."""

    kind: str
    stem: str
    make: Callable[[int, str], NewPod]
    count: int = 0
    completions: int | None = None
    """None where pods are made again even when they succeed."""
    part: Part | None = None
    """None for a table's row, and for a workload that is known only by its pods."""
    ordered: bool = False
    live: dict[PodRun, None] = field(default_factory=dict)
    """Those that count towards its size."""
    ended: dict[PodRun, None] = field(default_factory=dict)
    """Its other pods that still exist."""
    starting: dict[PodRun, None] = field(default_factory=dict)
    """The live ones that do not run yet."""
    taken: set[int] = field(default_factory=set)
    lowest_free: int = 0
    succeeded: int = 0
    found_succeeded: int = 0
    """How many pods had succeeded when they were read. A Job's status counts them too."""

    @property
    def wanted(self) -> int:
        return self.count if self.completions is None else max(0, min(self.count, self.completions - self.succeeded))

    @property
    def keeps_ordinals(self) -> bool:
        """A pod is replaced by one with the same index."""
        return self.part is not None and bool(self.part.index_labels or self.part.bare_name)

    @property
    def keeps_names(self) -> bool:
        return bool(self.part.name_label) if self.part else self.kind == "StatefulSet"

    def free_ordinals(self) -> Iterator[int]:
        return (
            each for each in count(max(self.lowest_free, self.part.first if self.part else 0)) if each not in self.taken
        )

    def lacking(self, used: Container[str]) -> Iterator[str]:
        names = (name for name in map(self.name, self.free_ordinals()) if self.keeps_ordinals or name not in used)
        return islice(names, max(self.wanted - len(self.live), 0))

    def name(self, ordinal: int) -> str:
        return self.stem if self.part and self.part.bare_name else f"{self.stem}-{ordinal}"


class Controllers:
    def __init__(self, world: World) -> None:
        self._world = world
        self.workloads: dict[Key, dict[object, Replicas]] = {}
        self.recipes: dict[Key, Recipe] = {}
        self.daemon_sets: dict[Key, NewPod] = {}
        self.kinds: dict[str, dict[str, None]] = {}
        """The kinds of the workloads of each name."""
        self.endless: dict[Replicas, None] = {}
        """Those whose pods end and are made again for ever."""
        self._daemons: dict[str, dict[Key, PodRun]] = {}
        """By the node that they are for."""
        self._short: dict[Replicas, None] = {}
        self._bare_nodes: dict[str, None] = {}
        self._over_quota: dict[str, dict[Replicas | str, None]] = {}

    def declare(self, recipe: Recipe) -> bool:
        """False if the workload existed. Its pods stay, unless their template has changed."""
        manifest, expansion = recipe.manifest, recipe.controller.expansion
        key = manifest.kind, manifest.key
        old, self.recipes[key] = self.workloads.get(key), recipe
        self.kinds.setdefault(manifest.key, {})[manifest.kind] = None
        if manifest.kind == "DaemonSet":
            return True
        parts = self.workloads[key] = {}
        for part in expansion.parts:
            role = tuple(sorted(part.role.items()))
            replicas = (old or {}).pop(role, None) or (
                old.pop(None, None) if old and len(expansion.parts) == 1 else None
            )
            replicas = parts[role] = replicas or Replicas(manifest.kind, "", partial(recipe.make, part))
            outdated = old is not None and _differs(replicas, recipe, part)
            replicas.stem, replicas.make = f"{manifest.namespace}/{part.prefix}", partial(recipe.make, part)
            replicas.part, replicas.ordered = part, expansion.ordered
            replicas.completions = None if manifest.kind in SERVICES else part.completions or part.count
            replicas.succeeded = max(replicas.succeeded, recipe.succeeded)
            for pod in list(replicas.live) if outdated else ():
                self._world.delete(pod, "replaced")
            self._resize(replicas, part.count)
            if manifest.kind in SERVICES:
                self._world.live.expect_soon([replicas.make(part.first, replicas.name(part.first))])
        for replicas in (old or {}).values():
            self._retire(replicas)
        return old is None

    def declare_daemon_set(self, pattern: NewPod) -> None:
        key, template = workload_key(pattern), pattern.pod.template
        assert key is not None
        old, self.daemon_sets[key] = self.daemon_sets.get(key), pattern
        self.kinds.setdefault(key[1], {})[key[0]] = None
        if old and old.pod.template.spec != template.spec:
            self._delete_daemons(key, "replaced")
        self._bare_nodes |= dict.fromkeys(self._world.live.nodes)

    def remove(self, key: Key) -> None:
        """With all its pods."""
        self.kinds[key[1]].pop(key[0])
        self.daemon_sets.pop(key, None)
        self._delete_daemons(key, "deleted")
        for replicas in self.workloads.pop(key, {}).values():
            self._retire(replicas)
        for gang in self.recipes.pop(key).gangs if key in self.recipes else ():
            self._world.groups.retract(gang)

    def scale(self, key: Key, size: int) -> bool:
        """False if the workload's object must be expanded again to tell what the size means."""
        if key[0] == "DaemonSet":
            raise InputError(f"{key[1]} is a DaemonSet, which has a pod on each eligible node and cannot be scaled")
        recipe, parts = self.recipes.get(key), list(self.workloads[key].values())
        if recipe and (key[0] not in SERVICES[:4] or recipe.controller.expansion.gangs or len(parts) != 1):
            return False
        if parts[0].completions is not None:
            parts[0].completions = parts[0].succeeded + size
        self._resize(parts[0], size)
        return True

    def pods_of(self, key: Key) -> list[PodRun]:
        daemons = [each[key] for each in self._daemons.values() if key in each] if key[0] == "DaemonSet" else []
        return [*daemons, *(pod for replicas in self.workloads.get(key, {}).values() for pod in replicas.live)]

    def waiting_for(self, node: str) -> list[PodRun]:
        """The DaemonSet pods that have yet to be bound to it."""
        return [pod for pod in self._daemons.get(node, {}).values() if pod.waiting]

    def replicas_of(self, new: NewPod) -> Replicas | None:
        """The part that a pod from the input belongs to. A workload with no object is as large as its pods say."""
        if (key := workload_key(new)) is None or new.pod.template.mirror:
            return None
        self.kinds.setdefault(key[1], {})[key[0]] = None
        if new.pod.template.daemon:
            return None
        parts = self.workloads.setdefault(key, {})
        if key in self.recipes:
            role = (
                tuple(sorted(new.part.role.items()))
                if new.part
                else next(iter(parts), None)
                if len(parts) == 1
                else None
            )
            return parts.get(role)
        replicas = self.stand_in(new)
        if not new.pod.terminating and new.pod.phase != "Failed":
            replicas.count += new.pod.phase != "Succeeded"
            replicas.completions = None if replicas.completions is None else replicas.completions + 1
        return replicas

    def stand_in(self, new: NewPod) -> Replicas:
        """For a workload with no object: its new pods are copies of this one."""
        key = workload_key(new)
        assert key is not None
        self.kinds.setdefault(key[1], {})[key[0]] = None
        parts = self.workloads.setdefault(key, {})
        if None not in parts:
            completions = None if key[0] in SERVICES else 0
            parts[None] = Replicas(key[0], key[1], lambda _, name: new.renamed(name), completions=completions)
        return parts[None]

    def adopt(self, pod: PodRun, replicas: Replicas | None) -> None:
        if pod.template.daemon and (key := workload_key(pod.source)) and pod.ended_at is None:
            self._daemons.setdefault(pod.node or pod.target, {})[key] = pod
        if replicas is None:
            return
        if replicas.completions is None and pod.template.duration is not None:
            if pod.template.duration + pod.template.startup == 0:
                raise InputError(
                    f"{replicas.kind} {replicas.stem}: podfit/duration: its pods would be made again without end"
                )
            self.endless[replicas] = None
        pod.replicas, pod.ordinal = replicas, pod.source.ordinal
        if pod.ended_at is None and (not pod.terminating or (replicas.part and replicas.part.waits)):
            replicas.live[pod] = None
            replicas.starting[pod] = None
        else:
            replicas.ended[pod] = None
            if pod.phase == "Succeeded":
                replicas.found_succeeded += 1
                replicas.succeeded = max(replicas.succeeded, replicas.found_succeeded)
        if pod.ordinal is not None and (pod in replicas.live or pod.phase == "Succeeded"):
            replicas.taken.add(pod.ordinal)

    def started(self, pod: PodRun) -> None:
        if pod.replicas and pod in pod.replicas.live:
            del pod.replicas.starting[pod]
            if pod.replicas.ordered:
                self._short[pod.replicas] = None

    def lost(self, pod: PodRun, outcome: str) -> None:
        """A pod is about to end. One that its node refused is not replaced, as the next would be refused too."""
        for each in self._over_quota.pop(pod.template.namespace, ()):
            self._retry(each)
        if pod.template.daemon and (key := workload_key(pod.source)):
            self._daemons.get(node := pod.node or pod.target, {}).pop(key, None)
            if outcome not in ("succeeded", "rejected"):
                self._bare_nodes[node] = None
        if (replicas := pod.replicas) is None or pod not in replicas.live:
            return
        del replicas.live[pod]
        replicas.ended[pod], self._short[replicas] = None, None
        replicas.starting.pop(pod, None)
        replicas.succeeded += outcome == "succeeded"
        if outcome == "rejected" or (replicas.kind == ROW and outcome == "deleted"):
            replicas.count -= 1
            replicas.completions = replicas.completions and replicas.completions - 1
        done = outcome == "succeeded" and replicas.completions is not None
        if pod.ordinal is not None and replicas.keeps_ordinals and not done:
            replicas.taken.discard(pod.ordinal)
            replicas.lowest_free = min(replicas.lowest_free, pod.ordinal)
        elif replicas.keeps_names and not done and (index := pod.name.rpartition("-")[2]).isdecimal():
            replicas.taken.discard(int(index))
            replicas.lowest_free = min(replicas.lowest_free, int(index))

    def refused(self, replicas: Replicas, new: NewPod) -> None:
        """It tries again once a pod of the namespace has ended, or the quotas have changed."""
        self._over_quota.setdefault(new.pod.template.namespace, {})[replicas] = None

    def node_changed(self, name: str) -> None:
        self._bare_nodes[name] = None

    def quotas_changed(self) -> None:
        waiting, self._over_quota = self._over_quota, {}
        for each in (each for namespace in waiting.values() for each in namespace):
            self._retry(each)

    def reconcile(self) -> None:
        if self._bare_nodes:
            names, self._bare_nodes = self._bare_nodes, {}
            if self.daemon_sets:
                self._fill_nodes([self._world.live.nodes[name] for name in names if name in self._world.live.nodes])
        while self._short:
            short, self._short = self._short, {}
            for replicas in short:
                self._fill(replicas)

    def _retry(self, each: Replicas | str) -> None:
        if isinstance(each, str):
            self._bare_nodes[each] = None
        else:
            self._short[each] = None

    def _fill(self, replicas: Replicas) -> None:
        world = self._world
        while len(replicas.live) < replicas.wanted:
            replicas.lowest_free = ordinal = next(replicas.free_ordinals())
            if replicas.ordered and any((pod.ordinal or 0) < ordinal for pod in replicas.starting):
                break
            name = replicas.name(ordinal)
            if (namesake := world.pods.get(name)) and replicas.keeps_names and namesake.ended_at is not None:
                world.delete(namesake, "replaced")
            elif not replicas.keeps_ordinals and name in world.names and (namesake or not replicas.keeps_names):
                replicas.taken.add(ordinal)
                continue
            elif namesake:
                name = next(each for again in count(1) if (each := f"{name}-retry-{again}") not in world.names)
            new = replicas.make(ordinal, name)
            if world.create(new._replace(ordinal=ordinal), replicas) is None:
                self.refused(replicas, new)
                return
        world.refused.pop(replicas, None)

    def _fill_nodes(self, nodes: list[Node]) -> None:
        table, world = NodeTable(nodes), self._world
        for key, pattern in self.daemon_sets.items():
            selected = table.selected_by(pattern.pod.template.spec)
            for name in (name for name, chosen in zip(table.names, selected, strict=True) if not chosen):
                if pod := self._daemons.get(name, {}).get(key):
                    world.delete(pod, "evicted")
            for new in daemon_pods(pattern.pod.template, table):
                if key not in self._daemons.get(new.target, ()):
                    if (namesake := world.pods.get(new.name)) and namesake.ended_at is not None:
                        world.delete(namesake, "replaced")
                    name = new.name + "-new" * (new.name in world.pods)
                    if world.create(pattern.renamed(name, new.target), None) is None:
                        self._over_quota.setdefault(new.template.namespace, {})[new.target] = None

    def _resize(self, replicas: Replicas, size: int) -> None:
        """The highest ordinals go first, or else pending pods and then the newest."""
        replicas.count, self._short[replicas] = size, None
        if (extra := len(replicas.live) - replicas.wanted) > 0:
            by_ordinal = replicas.keeps_ordinals
            for pod in nlargest(
                extra, replicas.live, lambda pod: ((pod.ordinal or 0) if by_ordinal else not pod.node, pod.number)
            ):
                self._world.delete(pod, "scaled down")
        if replicas.ordered and replicas.part and replicas.part.claims:
            coming = islice(replicas.free_ordinals(), max(-extra, 0))
            self._world.live.expect_soon(replicas.make(ordinal, replicas.name(ordinal)) for ordinal in coming)
        if not size:
            self.endless.pop(replicas, None)

    def _retire(self, replicas: Replicas) -> None:
        for pod in (*replicas.live, *replicas.ended):
            self._world.delete(pod, "deleted")
        replicas.count = 0
        self.endless.pop(replicas, None)

    def _delete_daemons(self, key: Key, outcome: str) -> None:
        for pod in self.pods_of(key) if key[0] == "DaemonSet" else ():
            self._world.delete(pod, outcome)


def workload_key(new: NewPod) -> Key | None:
    workload = new.pod.template.workload
    return (workload.kind, workload.name) if workload else None


def _differs(replicas: Replicas, recipe: Recipe, part: Part) -> bool:
    """Whether the new template would be placed or selected otherwise than the old."""
    if replicas.part is not None and replicas.part.template == part.template:
        return False
    name = f"{recipe.manifest.namespace}/{part.prefix}-{part.first}"
    old, new = replicas.make(part.first, name).pod.template, recipe.make(part, part.first, name).pod.template
    return old.spec != new.spec or not part.template.metadata.labels.items() <= set(old.labels)
