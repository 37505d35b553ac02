"""Thousands of signatures as a few dozen classes of pods, for estimates that must take milliseconds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import UNLIMITED, Bools, Floats, Ints
from podfit.encoding.constraints import Exclusion, Skew, is_host_exclusion
from podfit.encoding.resources import POD_SLOT
from podfit.encoding.state import State

_SMALL = 0.025
"""Of a typical node. Pods below this fill any gap, so their sizes need not be told apart."""
_LARGE = 0.1
"""From this size on, a pod that must spread is held to its zone."""
_SIZE_RATIOS = (1.1, 1.2, 1.4, 1.7, 2.2)
"""Of the largest to the smallest pod of a class. The first that gives few enough classes is taken."""
_MOST_CLASSES = 64
_MOST_DOMAINS = 8
"""Pods that spread over more domains than this are not dealt out to them."""
_NODES_PER_LONE_POD = 12
"""With more nodes than this for each of its pods, a workload that keeps them apart is like any other."""


@dataclass(frozen=True, eq=False)
class PodClass:
    """Pods of about one size that may use the same nodes."""

    signatures: Ints
    pods: Ints
    """Of each of those signatures."""
    per_node: Ints
    """(nodes,): the most that the rules allow on each, whatever its room."""
    mean: Floats
    """(resources,): what a pod takes."""
    largest: Floats
    """(resources,): what the largest must find free."""
    size: float
    """The part of a typical node that the largest takes."""


class _ClassPart(NamedTuple):
    """Some or all of the pods of one signature."""

    signature: int
    pods: int
    per_node: Ints
    size: float


def pod_classes(state: State, pods: Ints, others: Bools) -> list[PodClass]:
    """The classes of (signatures,) so many pods, the smallest first.

    `others` (signatures,) marks more signatures, which get a class though they may have no pod.
    """
    demand = state.encoding.resources.demand.astype(float)
    allocatable = state.encoding.resources.allocatable[:, :POD_SLOT]
    shares = demand[:, :POD_SLOT] / np.median(allocatable, axis=0).clip(1)
    parts = list(_parts(state, pods, others, shares.max(axis=1)))
    leaning = np.log2((shares[:, 0] + 1e-9) / (shares[:, 1] + 1e-9)).round().clip(-1, 1).tolist()
    # Devices are whole, and few to a node.
    extended = [row.tobytes() for row in np.minimum(demand[:, POD_SLOT + 1 :], 9) * (shares.max(axis=1) > 0)[:, None]]
    steps = np.log(np.array([each.size for each in parts]).clip(_SMALL) / _SMALL)
    alike: dict[Hashable, list[_ClassPart]] = {}
    for ratio in _SIZE_RATIOS:
        alike = defaultdict(list)
        for part, step in zip(parts, np.ceil(steps / np.log(ratio)).tolist(), strict=True):
            shape = leaning[part.signature] if step else 0
            alike[id(part.per_node), step, shape, extended[part.signature]].append(part)
        if len(alike) <= _MOST_CLASSES:
            break
    return sorted((_as_class(each, demand) for each in alike.values()), key=lambda each: each.size)


def _as_class(parts: list[_ClassPart], demand: Floats) -> PodClass:
    signatures = np.array([each.signature for each in parts], np.int64)
    pods = np.array([each.pods for each in parts], np.int64)
    own = demand[signatures]
    mean = np.average(own, axis=0, weights=pods + 1e-3)
    return PodClass(signatures, pods, parts[0].per_node, mean, own.max(axis=0), max(each.size for each in parts))


def _parts(state: State, pods: Ints, others: Bools, sizes: Floats) -> Iterator[_ClassPart]:
    """Parts that may use the same nodes share their `per_node`."""
    encoding = state.encoding
    shared: dict[bytes, Ints] = {}

    def on_any_of(nodes: Bools) -> Ints:
        key = np.packbits(nodes).tobytes()
        if key not in shared:
            shared[key] = nodes * UNLIMITED
        return shared[key]

    for signature in np.flatnonzero((pods > 0) | others).tolist():
        rules = encoding.rules(signature)
        count = int(pods[signature])
        size = float(sizes[signature])
        traits = encoding.traits_of[signature]
        allowed = rules.allowed & state.present
        own = [each for each in rules.changing if isinstance(each, Exclusion | Skew) and traits in each.counter.members]
        by_host = [each for each in own if is_host_exclusion(each)]
        is_crowded = bool(by_host) and count * _NODES_PER_LONE_POD > np.count_nonzero(allowed)
        spread = next((each for each in own if not each.counter.topology.per_node), None)
        in_domains = [(allowed, count)]
        if spread and count and (is_crowded or size >= _LARGE):
            in_domains = list(_dealt_evenly(state, spread, allowed, count))
        for nodes, dealt in in_domains:
            per_node = (nodes & by_host[0].passes(state, signature)) * 1 if is_crowded else on_any_of(nodes)
            yield _ClassPart(signature, dealt, per_node, size)


def _dealt_evenly(state: State, rule: Exclusion | Skew, allowed: Bools, pods: int) -> Iterator[tuple[Bools, int]]:
    """The nodes of each domain, and how many of the pods it gets if each goes to the one that has fewest."""
    domain = rule.counter.topology.domain
    domains = np.unique(domain[allowed & (domain >= 0)])
    if not 0 < len(domains) <= _MOST_DOMAINS:
        yield allowed, pods
        return
    levels = state.tally(rule.counter)[domains] + np.arange(pods)[:, None]
    dealt = np.bincount(np.argsort(levels.ravel(), kind="stable")[:pods] % len(domains), minlength=len(domains))
    for each, count in zip(domains.tolist(), dealt.tolist(), strict=True):
        if count:
            yield allowed & (domain == each), count
