"""The part of the cluster model that keeps a group of pods in one rack, block or other domain."""

from __future__ import annotations

from msgspec import Struct

from podfit.encoding.spec import Selector, Value


class NodeMembers(Value, frozen=True):
    """The nodes that one of the names, the regular expressions over names, or the label selectors matches."""

    names: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    selectors: tuple[Selector, ...] = ()


class TopologyLevel(Struct, frozen=True, gc=False, cache_hash=True):
    """What makes a level's domains other than the values of one node label."""

    wider: tuple[str, ...] = ()
    """The labels of the levels above. A domain is a path of values, since rack names repeat across blocks."""
    also_needed: tuple[str, ...] = ()
    """More labels without which a node is in no domain."""
    unlabelled_alone: bool = False
    """A node without the level's own label is a domain by itself."""
    node_sets: tuple[NodeMembers, ...] | None = None
    """The domains, where objects list them and no label does."""
    of_kai: bool = False
    """KAI keeps a pod off the nodes that are in no domain, even if it only prefers the level."""


class Colocation(Value, frozen=True):
    """The pods that name the same `group` go, or would rather go, to nodes with one value of the label `key`."""

    group: str
    key: str
    required: bool = True
    exclusive: bool = False
    """No other exclusive group on the same key may use that value."""
    level: TopologyLevel | None = None
    """With `node_sets`, `key` is only the level's name."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The node labels that decide a node's domain, widest first."""
        level = self.level or TopologyLevel()
        if level.node_sets is None:
            return (*level.wider, self.key, *level.also_needed)
        return tuple(each.key for nodes in level.node_sets for selector in nodes.selectors for each in selector)
