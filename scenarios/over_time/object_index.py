"""The objects that exist at one moment of a simulation or a rollout, by category, by name and by namespace."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Self, get_args

from podfit.scenarios.categories import Category, category_of, manifests_of
from podfit.scenarios.inventory import Entry, Identity, Inventory, Manifest, PodRecord
from podfit.scenarios.operators.making import made_by
from podfit.scenarios.workloads.ownership import stated_workload


class ObjectIndex:
    """Holds objects as they are given, and works out nothing from them."""

    def __init__(self) -> None:
        self._objects: dict[Category, dict[Identity, Manifest]] = {name: {} for name in get_args(Category)}
        self._by_key: dict[str, tuple[Manifest, ...]] = {}
        self._neighbours: dict[str, dict[str | Identity, Entry]] = {}
        """For each namespace, what bears on a workload that is applied to it: running pods, autoscalers and so on."""
        self._namespaces_with_others: set[str] = set()
        """Those with objects of the category `others`, such as autoscalers."""
        self.dumped_namespaces: set[str] = set()
        """Those with a pod of a live cluster."""

    def copy(self) -> Self:
        other = copy.copy(self)
        other._objects = {category: dict(objects) for category, objects in self._objects.items()}
        other._by_key = dict(self._by_key)
        other._neighbours = {namespace: dict(entries) for namespace, entries in self._neighbours.items()}
        other._namespaces_with_others = set(self._namespaces_with_others)
        other.dumped_namespaces = set(self.dumped_namespaces)
        return other

    def of_category(self, category: Category) -> Mapping[Identity, Manifest]:
        return self._objects[category]

    def after(self, batch: Inventory, category: Category) -> list[Manifest]:
        """The objects of a category once the batch is applied."""
        new = {each.identity: each for each in manifests_of(batch, category)}
        return list((self._objects[category] | new).values())

    def named(self, key: str) -> tuple[Manifest, ...]:
        """The objects of any kind with that `namespace/name`."""
        return self._by_key.get(key, ())

    def get(self, manifest: Manifest) -> Manifest | None:
        """The stored version of an object."""
        return self._objects[category_of(manifest)].get(manifest.identity)

    def made_from(self, resource: Manifest) -> list[Manifest]:
        """The workloads and budgets that an operator has made from a resource, and that go when it does."""
        if not resource.operated:
            return []
        return made_by(resource, (*self._objects["workloads"].values(), *self._objects["selecting"].values()))

    def manifests(self) -> Iterator[Manifest]:
        """All the stored objects."""
        for objects in self._objects.values():
            yield from objects.values()

    def keys(self) -> Iterable[str]:
        """The `namespace/name` of each object that has been stored."""
        return self._by_key

    def neighbours_of(self, batch: Inventory) -> list[Entry]:
        """What is already in the namespaces of a batch's workloads, where that can bear on their pods."""
        namespaces = {each.namespace for each in batch.manifests() if category_of(each) in ("workloads", "others")}
        namespaces &= self.dumped_namespaces | self._namespaces_with_others
        return [entry for namespace in sorted(namespaces) for entry in self._neighbours.get(namespace, {}).values()]

    def running_pods(self) -> Iterator[PodRecord]:
        """The pods of a dump whose workloads have not been removed since."""
        for entries in self._neighbours.values():
            yield from (each for each in entries.values() if isinstance(each, PodRecord))

    def put_running_pod(self, record: PodRecord) -> None:
        self._neighbours.setdefault(record.draft.namespace, {})[record.name] = record

    def put(self, manifest: Manifest) -> None:
        """Stores an object as it is, without working out what follows from it."""
        category = category_of(manifest)
        self._objects[category][manifest.identity] = manifest
        if category == "others" or (category == "workloads" and (manifest.live or manifest.kind != "Job")):
            self._neighbours.setdefault(manifest.namespace, {})[manifest.identity] = manifest
        if category == "others":
            self._namespaces_with_others.add(manifest.namespace)
        others = (each for each in self.named(manifest.key) if each.identity != manifest.identity)
        self._by_key[manifest.key] = (*others, manifest)

    def remove(self, manifest: Manifest) -> None:
        """Removes a stored object, without working out what follows from that."""
        del self._objects[category_of(manifest)][manifest.identity]
        self._forget_neighbour(manifest)
        self._by_key[manifest.key] = tuple(each for each in self.named(manifest.key) if each is not manifest)

    def _forget_neighbour(self, manifest: Manifest) -> None:
        """An object and its pods no longer bear on what is applied to their namespace."""
        neighbours = self._neighbours.get(manifest.namespace, {})
        if neighbours.pop(manifest.identity, None) and manifest.namespace in self.dumped_namespaces:
            for name, entry in list(neighbours.items()):
                if isinstance(entry, PodRecord) and stated_workload(entry.draft) == (manifest.kind, manifest.key):
                    del neighbours[name]
