"""What rules are given to work with, and the shape of a rule."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.constraints import Counter, Filter, Mask, Topology
from podfit.encoding.domains import domains_of
from podfit.encoding.dra.encoded import EncodedClaims
from podfit.encoding.labels import matches
from podfit.encoding.model import Snapshot
from podfit.encoding.nodes import NodeTable
from podfit.encoding.pod_index import PodIndex
from podfit.encoding.profile import Profile
from podfit.encoding.resources import ResourceTable
from podfit.encoding.scorers import Scorer
from podfit.encoding.signatures import Traits
from podfit.encoding.spec import NAMESPACE_NAME, Selector, Toleration
from podfit.encoding.topology import TopologyLevel

T = TypeVar("T")
_NOT_MADE: Any = object()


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
        self.terminating = frozenset(pod for pod, each in enumerate(traits) if each.terminating)
        self._pods = PodIndex((each.namespace, each.labels) for each in traits)
        self._cache: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """The value that `make` gave the first time that this key was asked for."""
        value: T = self._cache.get(key, _NOT_MADE)
        if value is _NOT_MADE:
            value = make()
            self._cache[key] = value
        return value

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

    def pods_matching(
        self, selector: Selector | None, namespaces: tuple[str, ...], namespace_selector: Selector | None = None
    ) -> frozenset[int]:
        """The pods that satisfy a selector, in any of the named or selected namespaces. They are indices of traits."""

        def select() -> frozenset[int]:
            return self._pods.select((*namespaces, *self._namespaces_matching(namespace_selector)), selector)

        return self.once((PodIndex, selector, namespaces, namespace_selector), select)

    def _namespaces_matching(self, selector: Selector | None) -> list[str]:
        def labels_of(name: str) -> dict[str, str]:
            return dict(self.snapshot.namespaces.get(name, ())) | {NAMESPACE_NAME: name}

        def select() -> list[str]:
            return [name for name in self._pods.namespaces if matches(selector, labels_of(name))]

        return [] if selector is None else self.once(("namespaces", selector), select)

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
