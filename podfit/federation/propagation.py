"""Karmada's rules for choosing member clusters and dividing replicas among them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from heapq import heapify, heapreplace
from itertools import accumulate

from podfit.encoding.nodes import tolerates
from podfit.scenarios.kinds.karmada import BoundResource, ClusterAffinity, MemberCluster, Placement, Spread


class SchedulingError(Exception):
    """A binding cannot be scheduled. It has the reason and the message of the binding's `Scheduled` condition."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message


@dataclass(frozen=True)
class Division:
    """What is to be divided among the clusters, and where its replicas are now."""

    resource: BoundResource
    replicas: int
    placement: Placement
    current: Mapping[str, int]
    evicting: frozenset[str]
    room: Callable[[str], int]
    """How many more replicas fit in a cluster."""
    fresh: bool = False
    """Divide all the replicas anew."""


def assign(division: Division, members: Sequence[MemberCluster], affinity: ClusterAffinity | None) -> dict[str, int]:
    """The replicas for each target cluster."""
    objections = {member.name: _objection(division, member, affinity) for member in members}
    if not (passing := [member for member in members if not objections[member.name]]):
        entries = sorted(f"{count} {reason}" for reason, count in Counter(objections.values()).items())
        reasons = ", ".join(entries) or "no cluster exists"
        raise SchedulingError("NoClusterFit", f"0/{len(members)} clusters are available: {reasons}.")
    strategy = division.placement.strategy
    if division.placement.spread_constraints and strategy != "static":
        passing = _spread(division, passing)
    if strategy == "duplicated" or not division.replicas:
        return {member.name: division.replicas for member in passing}
    if strategy == "static":
        divided = webster(division.replicas, _static_weights(division.placement, passing), division.resource.uid)
    else:
        divided = _by_room(division, [member.name for member in passing])
    return {name: count for name, count in divided.items() if count}


def webster(replicas: int, weights: Mapping[str, int], uid: str = "") -> dict[str, int]:
    """Each replica goes to the greatest weight / (2 x given + 1); ties to the one given fewer, and then by name."""
    names = sorted((name for name in weights if weights[name] > 0), reverse=bool(uid) and _fnv1a(uid) % 2 == 1)
    heap = [(-float(weights[name]), 0, place) for place, name in enumerate(names)]
    heapify(heap)
    if not heap:
        return {}
    for _ in range(replicas):
        _, given, place = heap[0]
        heapreplace(heap, (-weights[names[place]] / (2 * given + 3), given + 1, place))
    return {names[place]: given for _, given, place in heap}


def _fnv1a(text: str) -> int:
    value = 0x811C9DC5
    for byte in text.encode():
        value = (value ^ byte) * 0x01000193 % 2**32
    return value


def _objection(division: Division, member: MemberCluster, affinity: ClusterAffinity | None) -> str:
    """Why the first filter that a cluster fails refuses it; empty if it passes them all."""
    placement = division.placement
    resource = division.resource
    if member.name not in division.current:
        if member.kinds is not None and (resource.api_version, resource.kind) not in member.kinds:
            return "cluster(s) did not have the API resource"
        for taint in member.taints:
            if not tolerates(placement.tolerations, taint):
                label = f"{taint.key}={taint.value}" if taint.value else taint.key
                return f"cluster(s) had untolerated taint {{{label}:{taint.effect}}}"
    if affinity and not affinity.selects(member):
        return "cluster(s) did not match the placement cluster affinity constraint"
    for name in (each.spread_by_field for each in placement.spread_constraints):
        if name != "cluster" and name not in member.properties:
            return f"cluster(s) did not have {'zones' if name == 'zone' else name} property"
    return "cluster(s) is in the process of eviction" if member.name in division.evicting else ""


def _unmet(message: str) -> SchedulingError:
    return SchedulingError("SchedulerError", f"failed to select clusters: {message}")


def _spread(division: Division, members: list[MemberCluster]) -> list[MemberCluster]:
    """The clusters that the spread constraints choose: current targets first, and then those with most room."""
    by_field = {
        each.spread_by_field: each for each in division.placement.spread_constraints if not each.spread_by_label
    }
    if by_field and not by_field.keys() & {"cluster", "region"}:
        raise _unmet("just support cluster and region spread constraint")
    room = {member.name: division.room(member.name) + division.current.get(member.name, 0) for member in members}
    ranked = sorted(members, key=lambda member: (member.name not in division.current, -room[member.name], member.name))
    clusters = by_field.get("cluster", Spread())
    leaders = []  # The best cluster of each chosen region.
    if regions := by_field.get("region"):
        best = {member.properties["region"]: member for member in reversed(ranked)}
        leaders = [member for member in ranked if member in best.values()]
        leaders = leaders[: regions.max_groups or None][: clusters.max_groups or None]
        if len(leaders) < regions.min_groups:
            raise _unmet("the number of feasible region is less than spreadConstraint.MinGroups")
        chosen_regions = {member.properties["region"] for member in leaders}
        ranked = leaders + [
            each for each in ranked if each.properties["region"] in chosen_regions and each not in leaders
        ]
    if len(ranked) < clusters.min_groups:
        raise _unmet("the number of feasible clusters is less than spreadConstraint.MinGroups")
    most = clusters.max_groups or len(ranked)
    chosen = ranked[:most]
    if division.placement.strategy == "duplicated":
        return chosen
    # While the replicas do not fit, roomier clusters are swapped in, from the last place up.
    rest = ranked[most:]
    for place in reversed(range(len(leaders), len(chosen))):
        if not rest or sum(room[member.name] for member in chosen) >= division.replicas:
            break
        roomiest = max(range(len(rest)), key=lambda each: room[rest[each].name])
        if room[rest[roomiest].name] > room[chosen[place].name]:
            chosen[place], rest[roomiest] = rest[roomiest], chosen[place]
    return chosen


def chooses_among_regions(placement: Placement, members: Sequence[MemberCluster]) -> bool:
    """Whether the spread constraints leave regions out. Karmada ranks them by more than their best cluster."""
    most = {each.spread_by_field: each.max_groups for each in placement.spread_constraints if not each.spread_by_label}
    regions = {member.properties["region"] for member in members if "region" in member.properties}
    return "region" in most and placement.strategy != "static" and 0 < most["region"] < len(regions)


def _static_weights(placement: Placement, members: list[MemberCluster]) -> dict[str, int]:
    assert placement.replica_scheduling is not None
    entries = placement.replica_scheduling.weight_preference.static_weight_list
    weights = {
        member.name: max((each.weight for each in entries if each.target_cluster.selects(member)), default=0)
        for member in members
    }
    return weights if any(weights.values()) else dict.fromkeys(weights, 1)


def _by_room(division: Division, names: list[str]) -> dict[str, int]:
    """Growth divides only the extra replicas, and shrinking divides the new total by the current counts."""
    kept = {name: division.current[name] for name in names if division.current.get(name)}
    if division.fresh:
        weights = {name: division.room(name) + kept.get(name, 0) for name in names}
        kept = {}
    elif sum(kept.values()) == division.replicas:
        return kept
    elif sum(kept.values()) > division.replicas:
        weights = kept
        kept = {}
    else:
        weights = {name: division.room(name) for name in names}
    wanted = division.replicas - sum(kept.values())
    if (total := sum(weights.values())) < wanted:
        shortage = f"Clusters available replicas {total} are not enough to schedule."
        raise SchedulingError("Unschedulable", f"failed to assign replicas: failed to scale up: {shortage}")
    if division.placement.strategy == "aggregated":
        order = sorted(weights, key=lambda name: (name not in kept, -weights[name], name))
        enough = next(at for at, room in enumerate(accumulate(map(weights.__getitem__, order))) if room >= wanted)
        weights = {name: weights[name] for name in order[: enough + 1]}
    return dict(Counter(kept) + Counter(webster(wanted, weights, division.resource.uid)))
