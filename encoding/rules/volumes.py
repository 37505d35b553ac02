"""Persistent volumes: where they can be reached, how many a node can attach, and who may share them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from podfit.encoding.arrays import UNLIMITED, Bools, Ints
from podfit.encoding.constraints import Capacity, Counter, Exclusion, Filter, Mask, PlanSteps, StateView
from podfit.encoding.context import Context, Rule
from podfit.encoding.profile import Profile
from podfit.encoding.spec import ZONE, Labels, NodeTerm, Requirement

_OUT_OF_REACH = "node(s) didn't match PersistentVolume's node affinity"
_NOT_PROVISIONED = "node(s) didn't find available persistent volumes to bind"
_REGION = "topology.kubernetes.io/region"
_CURRENT_KEY = {"failure-domain.beta.kubernetes.io/zone": ZONE, "failure-domain.beta.kubernetes.io/region": _REGION}


class VolumeRestrictions(Rule):
    """A ReadWriteOncePod claim serves one pod in the whole cluster."""

    name = "VolumeRestrictions"

    @cached_property
    def _users(self) -> dict[str, list[int]]:
        users = defaultdict(list)
        for pod, traits in enumerate(self.traits):
            for claim in traits.claims:
                users[claim.name].append(pod)
        return users

    def filters(self, pod: int, profile: Profile) -> Iterator[Filter]:
        reason = (
            "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
            "already in-use by another pod"
        )
        for claim in self.traits[pod].claims:
            if claim.single_pod and claim.name:
                counter = self.context.counter(self.context.whole_cluster(), self._users[claim.name])
                yield self.context.shared(Exclusion, self.name, reason, counter)


def shared_volumes(context: Context) -> dict[int, dict[str, Counter]]:
    """For each attach column, the volumes that several pods use, each with a count of its users on every node."""

    def build() -> dict[int, dict[str, Counter]]:
        users: defaultdict[tuple[int, str], list[int]] = defaultdict(list)
        for pod, traits in enumerate(context.traits):
            for claim in traits.claims:
                if claim.name and claim.driver in context.resources.drivers:
                    users[context.resources.drivers[claim.driver], claim.volume or claim.name].append(pod)
        volumes: defaultdict[int, dict[str, Counter]] = defaultdict(dict)
        for (column, volume), pods in users.items():
            volumes[column][volume] = context.counter(context.each_node(), pods)
        return dict(volumes)

    return context.once(shared_volumes, build)


@dataclass(frozen=True, eq=False)
class AttachLimit(Capacity):
    """The volumes of one driver that a pod adds to a node keep it within its limit. A shared volume counts once."""

    column: int
    volumes: tuple[Counter, ...]
    """Every shared volume of the driver."""
    modelled = True

    def copies(self, state: StateView, signature: int) -> Ints:
        pod = state.encoding.traits_of[signature]
        own = int(state.encoding.resources.demand[signature, self.column])
        left = state.free[:, self.column].copy()
        adds = np.full(len(state.free), own > 0)
        for volume in self.volumes:
            attached = state.tally(volume)[:-1] > 0
            left -= attached | (pod in volume.members)
            adds |= ~attached & (pod in volume.members)
        # A pod that attaches nothing new passes even on a node that is over its limit.
        return np.where(adds & (left < 0), 0, left // own if own else UNLIMITED)

    def refused_steps(self, replay: PlanSteps, steps: Ints) -> Bools:
        start = replay.start
        free = start.free[:, self.column].copy()
        attaching = start.encoding.resources.demand[replay.plan.signature, self.column]
        for volume in self.volumes:
            attached = start.tally(volume)[:-1] > 0
            free -= attached
            if len(users := replay.counted_by(volume)):
                nodes, first = np.unique(replay.plan.node[users], return_index=True)
                attaching[users[first]] += ~attached[nodes]
        return replay.overdrawing(free, attaching)[steps]


class NodeVolumeLimits(Rule):
    name = "NodeVolumeLimits"

    def filters(self, pod: int, profile: Profile) -> Iterator[Filter]:
        for driver, column in self.context.resources.drivers.items():
            if any(claim.driver == driver for claim in self.traits[pod].claims):
                volumes = tuple(shared_volumes(self.context).get(column, {}).values())
                yield self.context.shared(AttachLimit, self.name, "node(s) exceed max volume count", column, volumes)


@dataclass(frozen=True, eq=False)
class _Reach(Mask):
    """A node gives both reasons if it fails both a bound and an unbound claim."""

    parts: tuple[tuple[str, Bools], ...] = ()

    def refusals(self, state: StateView, signature: int) -> Iterator[tuple[str, Bools]]:
        return ((reason, ~allowed) for reason, allowed in self.parts)


class VolumeBinding(Rule):
    """A node must reach each bound volume, and be one where each unbound claim can be provisioned."""

    name = "VolumeBinding"

    def prefilters(self, pod: int, profile: Profile) -> Iterable[Filter]:
        return [self.context.refusal(self.name, claim.refusal) for claim in self.traits[pod].claims if claim.refusal]

    def filters(self, pod: int, profile: Profile) -> Iterator[Filter]:
        needs = tuple(
            (_OUT_OF_REACH if claim.volume else _NOT_PROVISIONED, claim.node_affinity)
            for claim in self.traits[pod].claims
            if claim.node_affinity is not None
        )
        if needs:
            yield self.context.shared(self._reach, needs)

    def _reach(self, needs: tuple[tuple[str, tuple[NodeTerm, ...]], ...]) -> _Reach:
        parts: dict[str, Bools] = {}
        for reason, terms in needs:
            parts[reason] = self.nodes.match_any(terms) & parts.get(reason, True)
        return _Reach(self.name, needs[0][0], np.logical_and.reduce(list(parts.values())), parts=tuple(parts.items()))


class VolumeZone(Rule):
    """A node that has any zone or region label must be in one of the zones that a volume's labels name."""

    name = "VolumeZone"

    def filters(self, pod: int, profile: Profile) -> Iterator[Filter]:
        for claim in self.traits[pod].claims:
            if claim.zones:
                reason = "node(s) had no available volume zone"
                yield from self.context.mask(self.name, reason, claim.zones, partial(self._reaching, claim.zones))

    def _reaching(self, zones: Labels) -> Bools:
        select = self.nodes.labels.select
        reaching = np.ones(len(self.nodes), bool)
        for key, value in zones:
            values = tuple(each.strip() for each in value.split("__"))
            renamed = (Requirement(key, "DoesNotExist"), Requirement(_CURRENT_KEY.get(key, key), "In", values))
            reaching &= select((Requirement(key, "In", values),)) | select(renamed)
        return reaching | select(tuple(Requirement(key, "DoesNotExist") for key in (*_CURRENT_KEY, ZONE, _REGION)))
