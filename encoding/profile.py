"""A scheduler profile: which plugins run, with what weights and arguments."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from numbers import Integral
from typing import Any, Literal, TypeAlias, get_args

from msgspec.structs import force_setattr

from podfit.encoding.errors import InputError
from podfit.encoding.spec import (
    CPU,
    DEFAULT_SCHEDULER,
    HOSTNAME,
    MEMORY,
    ZONE,
    NodeTerm,
    PodSpec,
    SpreadConstraint,
    Value,
)

Strategy: TypeAlias = Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]
FILTERS = (
    *("NodeUnschedulable", "NodeName", "TaintToleration", "NodeAffinity", "NodePorts", "NodeResourcesFit"),
    *("VolumeRestrictions", "NodeVolumeLimits", "VolumeBinding", "VolumeZone", "PodTopologySpread", "InterPodAffinity"),
    "NodeDeclaredFeatures",
)
"""kube-scheduler's filter plugins."""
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
    """A user's own filter, scorer or both. Each is called with a pod's `Template` and all the `Node`s.

    Parameters
    ----------
    name
        What reasons and scores call it.
    filter
        Returns whether each node may take the pod.
    score
        Gives each node 0 to 100.
    sign
        Returns what the two depend on, or None to decline. Pods that are not signed never use a cached ranking.
    weight
        What its score is multiplied by.
    """

    name: str
    filter: Callable[[Any, Sequence[Any]], Sequence[bool]] | None = None
    score: Callable[[Any, Sequence[Any]], Sequence[int]] | None = None
    sign: Callable[[Any], Hashable | None] | None = None
    weight: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InputError(f"Plugin: name: {self.name!r} is not a name; write Plugin('MyRule', filter=...)")
        for field in ("filter", "score", "sign"):
            function = getattr(self, field)
            if function is not None and not callable(function):
                raise InputError(f"Plugin {self.name}: {field}: {function!r} is not a function")
        if self.filter is None and self.score is None:
            raise InputError(f"Plugin {self.name}: it needs a filter, a score or both")
        force_setattr(self, "weight", _whole(self.weight, f"Plugin {self.name}: weight"))


class Profile(Value, frozen=True):
    """A scheduler's plugins with their weights and arguments, for `Cluster.with_scheduler`.

    The defaults are those of kube-scheduler 1.34. A list will do for a tuple, and a dict for pairs.

    Parameters
    ----------
    name
        The `schedulerName` that it serves.
    weights
        The weight of each score plugin that runs, as in `{"NodeResourcesFit": 1}`. The others do not run.
    disabled_filters
        The filter plugins to leave out, as in `["NodePorts"]`.
    strategy, scored_resources, ratio_shape
        How load is scored: `LeastAllocated`, `MostAllocated` or `RequestedToCapacityRatio`, on which resources with
        what weights, and for the last strategy the (utilisation 0 to 100, score 0 to 10) points of its curve.
    balanced_resources
        The `resources` of NodeResourcesBalancedAllocation.
    ignored_resources, ignored_resource_groups, hard_pod_affinity_weight, ignore_preferred_terms_of_existing_pods
        The plugin argument of the same name in a KubeSchedulerConfiguration.
    added_required_nodes, added_preferred_nodes
        The terms of NodeAffinity's `addedAffinity`.
    default_spread
        None is the system's default spreading, and `()` turns it off.
    plugins
        Your own `Plugin`s.
    preempts
        False where the DefaultPreemption plugin is disabled.
    """

    name: str = DEFAULT_SCHEDULER
    weights: tuple[tuple[str, int], ...] = DEFAULT_WEIGHTS
    """The score plugins that run."""
    disabled_filters: frozenset[str] = frozenset()
    strategy: Strategy = "LeastAllocated"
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
    preempts: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InputError(f"Profile: name: {self.name!r} is not the name of a scheduler")
        if self.name in get_args(Strategy):
            raise InputError(f"Profile: name: {self.name!r} is a strategy; write Profile(strategy={self.name!r})")
        for field, kind in _ITEM_TYPES.items():
            if getattr(self, field) is not None or field not in ("default_spread", "added_required_nodes"):
                force_setattr(self, field, _items(getattr(self, field), kind, field))
        force_setattr(self, "disabled_filters", frozenset(self.disabled_filters))
        for field in ("weights", "scored_resources", "ratio_shape"):
            force_setattr(self, field, _pairs(getattr(self, field), field))
        affinity_weight = _whole(self.hard_pod_affinity_weight, "Profile: hard_pod_affinity_weight")
        force_setattr(self, "hard_pod_affinity_weight", affinity_weight)
        self._check_choices()

    def _check_choices(self) -> None:
        _check_choice(self.strategy, get_args(Strategy), "strategy")
        for name, _ in self.weights:
            _check_choice(name, dict(DEFAULT_WEIGHTS), "weights")
        for name in self.disabled_filters:
            _check_choice(name, (*FILTERS, "SchedulingGates", "SharedDevices"), "disabled_filters")
        if self.strategy == "RequestedToCapacityRatio":
            utilisations = [utilisation for utilisation, _ in self.ratio_shape]
            in_range = all(utilisation <= 100 and score <= 10 for utilisation, score in self.ratio_shape)
            if not (utilisations and in_range and utilisations == sorted(set(utilisations))):
                raise InputError(
                    "Profile: ratio_shape: needs points of rising utilisation (0 to 100) and a score (0 to 10), "
                    "such as [(0, 0), (100, 10)]"
                )


_ITEM_TYPES: dict[str, type] = {
    "disabled_filters": str,
    "balanced_resources": str,
    "ignored_resources": str,
    "ignored_resource_groups": str,
    "default_spread": SpreadConstraint,
    "added_required_nodes": NodeTerm,
    "added_preferred_nodes": NodeTerm,
    "plugins": Plugin,
}


def _items(given: object, kind: type, field: str) -> tuple[Any, ...]:
    """A collection of one type as a tuple. One item stands for a collection of itself."""
    items = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    for item in items:
        if not isinstance(item, kind):
            raise InputError(f"Profile: {field}: {item!r} is not a {kind.__name__}")
    return items


def _pairs(given: object, field: str) -> tuple[tuple[Any, int], ...]:
    """A dict or a collection of pairs as a tuple of pairs. The keys are names, but those of `ratio_shape` numbers."""
    pairs = []
    for pair in _items(given.items() if isinstance(given, Mapping) else given, object, field):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"Profile: {field}: {pair!r} is not a pair; give a dict, or a list of pairs")
        key, value = pair
        key = _whole(key, f"Profile: {field}") if field == "ratio_shape" else str(key)
        pairs.append((key, _whole(value, f"Profile: {field}: {key}")))
    return tuple(pairs)


def _whole(value: object, place: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 0 <= int(value) < 2**31:
        raise InputError(f"{place}: {value!r} is not a whole number of 0 or more")
    return int(value)


def _check_choice(name: object, choices: Collection[str], field: str) -> None:
    if not isinstance(name, str) or name not in choices:
        close = get_close_matches(str(name), choices, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"the choices are {', '.join(choices)}"
        raise InputError(f"Profile: {field}: {name!r} is not known; {hint}")


KUBELET = Profile("kubelet", disabled_filters=frozenset({"NodeUnschedulable", "PodTopologySpread", "InterPodAffinity"}))
"""For pods that name their node. The kubelet checks the rest as it admits a pod, or as it mounts its volumes."""


def can_be_signed(spec: PodSpec, profile: Profile) -> bool:
    """Whether kube-scheduler's own plugins give the pod a signature, without which it is never batched.

    A profile with default spreading signs no pod, not even one to which no default constraint applies.
    """
    spreads = "PodTopologySpread" in dict(profile.weights) or "PodTopologySpread" not in profile.disabled_filters
    if spreads and profile.default_spread != ():
        return False
    return not (spec.spread or spec.affinity or spec.anti_affinity or spec.resource_claims)
