"""Persistent volumes: where they can be reached, how many a node can attach, and who may share them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import UNLIMITED, Bools, Ints
from podfit.encoding.constraints import Attraction, Capacity, Counter, Exclusion, Filter, Mask, PlanSteps, StateView
from podfit.encoding.context import Context, Rule
from podfit.encoding.node_labels import BETA_FORMS
from podfit.encoding.profile import Profile
from podfit.encoding.spec import HOSTNAME, REGION, ZONE, Labels, NodeTerm, Requirement
from podfit.encoding.storage import Claim, Provisioning
from podfit.encoding.volume_supply import NO_SPACE, NO_VOLUME, VolumeSupply

_OUT_OF_REACH = "node(s) didn't match PersistentVolume's node affinity"
_DISK_CONFLICT = "node(s) had no available disk"
_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
)
_ATTACHED_ELSEWHERE = "node(s) could not attach a ReadWriteOnce volume that a pod uses on another node"
_NEVER_BOUND = "pod names its node, so its WaitForFirstConsumer PersistentVolumeClaim is never bound"
_ANYWHERE = Provisioning()
_CURRENT_KEY = {BETA_FORMS[ZONE]: ZONE, BETA_FORMS[REGION]: REGION}


def _users(context: Context) -> dict[str, list[tuple[int, Claim]]]:
    """For each volume, or unbound claim, that several pods use: their traits, each with its claim."""

    def build() -> dict[str, list[tuple[int, Claim]]]:
        users = defaultdict(list)
        for pod, traits in enumerate(context.traits):
            for claim in traits.claims:
                if claim.name:
                    users[claim.volume or claim.name].append((pod, claim))
        return users

    return context.once(_users, build)


class VolumeRestrictions(Rule):
    """A ReadWriteOncePod claim serves one pod in the whole cluster, and a pod that writes to an inline disk keeps the
    disk's other users off its node."""

    name = "VolumeRestrictions"

    def filters(self, pod: int, profile: Profile) -> Iterator[Filter]:
        context = self.context
        for claim in self.traits[pod].claims:
            if not claim.name:
                continue
            users = _users(context)[claim.volume or claim.name]
            if claim.inline_mount:
                clashing = (
                    user
                    for user, other in users
                    if other.inline_mount and "write" in (claim.inline_mount, other.inline_mount)
                )
                yield context.shared(
                    Exclusion, self.name, _DISK_CONFLICT, context.counter(context.each_node(), clashing)
                )
            if claim.single_pod:
                same_claim = (user for user, other in users if other.name == claim.name)
                yield context.shared(
                    Exclusion, self.name, _IN_USE, context.counter(context.whole_cluster(), same_claim)
                )


@dataclass(frozen=True, eq=False)
class Attachment(Attraction):
    """The node has the other pods of a ReadWriteOnce disk. Plans obey this, but kube-scheduler does not know of it."""

    reach: Attraction | None
    """What the scheduler does know: a volume that is yet to be made stays in the zone of its first pod."""

    def within_reach(self, state: StateView, signature: int) -> Bools:
        """The nodes that the scheduler takes to be fit for the disk."""
        if self.reach is None:
            return np.ones(len(state.free), bool)
        return self.reach.passes(state, signature) | self.passes(state, signature)


class SharedVolumes(Rule):
    """The pods of a disk that attaches to one node run on one node, and those of a new volume follow the first.

    A terminating pod does not count: a pod on another node only waits for it to let go of the disk.
    """

    name = "SharedVolumes"

    def filters(self, pod: int, profile: Profile) -> Iterator[Filter]:
        context = self.context
        for claim in self.traits[pod].claims:
            if not claim.name or claim.single_pod:
                continue
            users = [
                user for user, _ in _users(context)[claim.volume or claim.name] if not self.traits[user].terminating
            ]
            reach = self._reach_of_new_volume(claim, users)
            if claim.single_node and HOSTNAME not in claim.topology_keys:
                on_each_node = (context.counter(context.each_node(), users),)
                yield context.shared(Attachment, self.name, _ATTACHED_ELSEWHERE, on_each_node, True, reach)
            elif reach:
                yield reach

    def _reach_of_new_volume(self, claim: Claim, users: list[int]) -> Attraction | None:
        """Keeps the claim's users in the zone or on the node of the first. None if the volume has no such limit."""
        context = self.context
        if HOSTNAME in claim.topology_keys:
            topologies = [context.each_node()]
        else:
            topologies = [each for each in map(context.topology, claim.topology_keys) if each.size]
        if not topologies:
            return None
        counters = tuple(context.counter(topology, users) for topology in topologies)
        return context.shared(Attraction, self.name, _OUT_OF_REACH, counters, True)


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

    @cached_property
    def _volumes_of(self) -> dict[int, list[Counter]]:
        """By the traits of the pods that use them."""
        volumes_of: dict[int, list[Counter]] = {}
        for volume in self.volumes:
            for traits in volume.members:
                volumes_of.setdefault(traits, []).append(volume)
        return volumes_of

    def copies(self, state: StateView, signature: int) -> Ints:
        pod = state.encoding.traits_of[signature]
        own = int(state.encoding.resources.demand[signature, self.column])
        left = state.free[:, self.column].copy()
        adds = np.full(len(state.free), own > 0)
        if self.volumes:
            left -= state.counters_on_nodes(self, self.volumes)
        for volume in self._volumes_of.get(pod, ()):
            is_new = state.tally(volume)[:-1] <= 0
            left -= is_new
            adds |= is_new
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
    """A node attaches no more volumes of a driver than its CSINode allows."""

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


class _Need(NamedTuple):
    """What a claim asks of its pod's node."""

    is_bound: bool
    node_affinity: tuple[NodeTerm, ...] | None
    provisioning: Provisioning | None


class VolumeBinding(Rule):
    """A node must reach each bound volume, and be one for which each unbound claim finds a volume or gets a new one."""

    name = "VolumeBinding"

    @cached_property
    def _supply(self) -> VolumeSupply:
        return VolumeSupply(self.context.snapshot.claims.values(), self.nodes)

    def prefilters(self, pod: int, profile: Profile) -> Iterator[Filter]:
        traits = self.traits[pod]
        for claim in traits.claims:
            if claim.refusal:
                yield self.context.refusal(self.name, claim.refusal)
            elif claim.waits_for_scheduler and traits.spec.node_name:
                yield from self._bound_by_another_pod(claim)

    def _bound_by_another_pod(self, claim: Claim) -> Iterator[Filter]:
        """Only the scheduler has such a claim bound, and it never sees a pod that names its node."""
        users = _users(self.context)[claim.name] if claim.name else ()
        scheduled = [user for user, _ in users if not self.traits[user].spec.node_name]
        if scheduled:
            counter = self.context.counter(self.context.whole_cluster(), scheduled)
            yield self.context.shared(Attraction, self.name, _NEVER_BOUND, (counter,), False)
        else:
            yield self.context.refusal(self.name, _NEVER_BOUND)

    def filters(self, pod: int, profile: Profile) -> Iterator[Filter]:
        needs = tuple(
            _Need(bool(claim.volume), claim.node_affinity, claim.provisioning)
            for claim in self.traits[pod].claims
            if claim.node_affinity is not None or claim.provisioning not in (None, _ANYWHERE)
        )
        if needs:
            yield self.context.shared(self._reach, needs)

    def _reach(self, needs: tuple[_Need, ...]) -> _Reach:
        parts: defaultdict[str, Bools] = defaultdict(lambda: np.ones(len(self.nodes), bool))
        for is_bound, terms, wanted in needs:
            parts[_OUT_OF_REACH if is_bound else NO_VOLUME] &= self.nodes.match_any(terms)
            if wanted:
                parts[NO_VOLUME] &= self._supply.finds_volume(wanted)
                parts[NO_SPACE] &= self._supply.finds_space(wanted)
        allowed = np.logical_and.reduce(list(parts.values()))
        return _Reach(self.name, next(iter(parts)), allowed, parts=tuple(parts.items()))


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
        return reaching | select(tuple(Requirement(key, "DoesNotExist") for key in (*_CURRENT_KEY, ZONE, REGION)))
