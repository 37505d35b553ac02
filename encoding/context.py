"""What rules are given to work with, and the shape of a rule."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar, cast

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.constraints import Counter, Filter, Mask, Topology
from podfit.encoding.domains import domains_of
from podfit.encoding.dra.encoded import EncodedClaims
from podfit.encoding.labels import LabelIndex
from podfit.encoding.model import Snapshot, TopologyLevel
from podfit.encoding.nodes import NodeTable
from podfit.encoding.profile import Profile
from podfit.encoding.resources import ResourceTable
from podfit.encoding.scorers import Scorer
from podfit.encoding.signatures import Traits
from podfit.encoding.spec import Selector, Toleration

T = TypeVar("T")


class Context:
    """The nodes and the pods' traits as columns. It hands out one shared object for equal requests."""

    def __init__(
        self,
        snapshot: Snapshot,
        nodes: NodeTable,
        traits: list[Traits],
        resources: ResourceTable,
        claims: EncodedClaims | None = None,
    ) -> None:
        self.snapshot = snapshot
        self.nodes = nodes
        self.traits = traits
        self.resources = resources
        self.claims = claims
        self.pod_labels = LabelIndex([each.labels for each in traits])
        self.terminating: Bools = np.array([each.terminating for each in traits], bool)
        names: defaultdict[str, int] = defaultdict(lambda: len(names))
        self._namespace_of = np.array([names[each.namespace] for each in traits], np.int64)
        self._namespaces = dict(names)
        self._namespace_labels = LabelIndex(
            [
                (dict(snapshot.namespaces.get(name, ())) | {"kubernetes.io/metadata.name": name}).items()
                for name in names
            ]
        )
        self._cache: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """The value that `make` gave the first time that this key was asked for."""
        if key not in self._cache:
            self._cache[key] = make()
        return cast(T, self._cache[key])

    def shared(self, kind: Callable[..., T], *arguments: Hashable) -> T:
        """`kind(*arguments)`, made once."""
        return self.once((kind, arguments), lambda: kind(*arguments))

    def mask(self, plugin: str, reason: str, key: Hashable, make: Callable[[], Bools]) -> tuple[Mask, ...]:
        """A mask for the nodes that `make` allows, or none if it allows them all. `key` is what `make` depends on."""

        def build() -> tuple[Mask, ...]:
            allowed = make()
            return () if allowed.all() else (Mask(plugin, reason, allowed),)

        return self.once((plugin, reason, key), build)

    def refusal(self, plugin: str, reason: str) -> Mask:
        """A filter that refuses the pod before any node is looked at."""
        return self.once((plugin, reason), lambda: Mask(plugin, reason, np.zeros(len(self.nodes), bool), up_front=True))

    def pods_in(self, namespaces: Iterable[str], selector: Selector | None = None) -> Bools:
        """(traits,): the pods in any of the named or selected namespaces."""
        chosen = self._namespace_labels.select(selector)
        chosen[[self._namespaces[name] for name in namespaces if name in self._namespaces]] = True
        return chosen[self._namespace_of]

    def topology(
        self, key: str, eligible: Bools | None = None, tolerations: tuple[Toleration, ...] | None = None
    ) -> Topology:
        """The domains of a node label. Only pods on `eligible` nodes count. `tolerations` are as in `Topology`."""
        return self._topology(key, self.nodes.domains(key), eligible, tolerations)

    def level(self, key: str, level: TopologyLevel | None) -> Topology:
        """The domains of one level of a network topology."""
        if level is None:
            return self.topology(key)
        return self.once((key, level), lambda: self._topology((key, level), domains_of(self.nodes, key, level), None))

    def each_node(self) -> Topology:
        return self.once("each node", lambda: self._topology(("node",), np.arange(len(self.nodes)), None))

    def whole_cluster(self) -> Topology:
        return self.once("cluster", lambda: self._topology(("all",), np.zeros(len(self.nodes), np.int64), None))

    def _topology(
        self, key: Hashable, domain: Ints, eligible: Bools | None, tolerations: tuple[Toleration, ...] | None = None
    ) -> Topology:
        def build() -> Topology:
            size = int(domain.max(initial=-1)) + 1
            counted = domain if eligible is None else np.where(eligible, domain, -1)
            return Topology(domain, counted, size, size == np.count_nonzero(domain >= 0), tolerations)

        left_out = b"" if eligible is None or eligible.all() else np.packbits(eligible).tobytes()
        return self.once((Topology, key, left_out, tolerations), build)

    def counter(self, topology: Topology, members: Iterable[int]) -> Counter:
        return self.shared(Counter, topology, frozenset(members))


class Rule:
    """One plugin of the scheduler. `pod` is an index into `context.traits`."""

    name: str

    def __init__(self, context: Context) -> None:
        self.context = context
        self.nodes = context.nodes
        self.traits = context.traits

    def prefilters(self, pod: int, profile: Profile) -> Iterable[Filter]:
        """Filters that the scheduler applies before those of any plugin."""
        return ()

    def filters(self, pod: int, profile: Profile) -> Iterable[Filter]:
        return ()

    def scorers(self, pod: int, profile: Profile, weight: int) -> Iterable[Scorer]:
        return ()
