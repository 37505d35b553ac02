"""A scheduler profile: which plugins run, with what weights and arguments."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Literal

from podfit.encoding.spec import (
    CPU,
    DEFAULT_SCHEDULER,
    HOSTNAME,
    MEMORY,
    ZONE,
    NodeTerm,
    SpreadConstraint,
    Value,
)

if TYPE_CHECKING:
    from podfit.encoding.model import Node, Template

DEFAULT_WEIGHTS = (
    ("TaintToleration", 3),
    ("NodeAffinity", 2),
    ("NodeResourcesFit", 1),
    ("PodTopologySpread", 2),
    ("InterPodAffinity", 2),
    ("NodeResourcesBalancedAllocation", 1),
    ("ImageLocality", 1),
)
SYSTEM_SPREAD = (
    SpreadConstraint(None, HOSTNAME, max_skew=3, hard=False),
    SpreadConstraint(None, ZONE, max_skew=5, hard=False),
)


class Plugin(Value, frozen=True):
    """A user's own filter, scorer or both. Each is called with a pod's template and all the nodes.

    `filter` returns whether each node may take the pod, and `score` gives each node 0 to 100. `sign` returns what
    the two depend on, or None to decline; pods that are not signed are never taken from a cached ranking.
    """

    name: str
    filter: Callable[[Template, Sequence[Node]], Sequence[bool]] | None = None
    score: Callable[[Template, Sequence[Node]], Sequence[int]] | None = None
    sign: Callable[[Template], Hashable | None] | None = None
    weight: int = 1


class Profile(Value, frozen=True):
    """The defaults are those of kube-scheduler 1.34."""

    name: str = DEFAULT_SCHEDULER
    weights: tuple[tuple[str, int], ...] = DEFAULT_WEIGHTS
    """The score plugins that run."""
    disabled_filters: frozenset[str] = frozenset()
    strategy: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"] = "LeastAllocated"
    scored_resources: tuple[tuple[str, int], ...] = ((CPU, 1), (MEMORY, 1))
    ratio_shape: tuple[tuple[int, int], ...] = ()
    """(utilisation 0 to 100, score 0 to 10) points of RequestedToCapacityRatio."""
    balanced_resources: tuple[str, ...] = (CPU, MEMORY)
    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()
    hard_pod_affinity_weight: int = 1
    ignore_preferred_terms_of_existing_pods: bool = False
    default_spread: tuple[SpreadConstraint, ...] | None = None
    """None is `defaultingType: System`."""
    added_required_nodes: tuple[NodeTerm, ...] | None = None
    added_preferred_nodes: tuple[NodeTerm, ...] = ()
    plugins: tuple[Plugin, ...] = ()
