"""The solver's one input: pods to place, running pods that may make way, and nodes that may be added or removed.

A *layout* says where each pod of a problem ends up. It is a `Bindings` with a row for each movable pod and then one
for each pending pod, in queue order. `NOWHERE` is the node of a pod that is evicted or still waits.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from podfit.encoding.arrays import UNLIMITED, Bools, Floats, Ints, distinct_objects
from podfit.encoding.bindings import Bindings
from podfit.encoding.budgets import EvictionLimit
from podfit.encoding.constraints import Attraction, Counter, Skew
from podfit.encoding.disruption import GangMinimum
from podfit.encoding.gangs import GangRules, Quorum
from podfit.encoding.model import Gang
from podfit.encoding.nodes import CORDON, tolerates
from podfit.encoding.offerings import Fleet
from podfit.encoding.state import State
from podfit.solver.couplings import Couplings
from podfit.solver.disjoint_sets import DisjointSets
from podfit.solver.queue_limits import Quota, queue_quotas

NOWHERE = -1
MANY_SIGNATURES = 1_000
"""With more, as in a large cluster that has been lived in, no model with a variable for each is solved in time."""


@dataclass(frozen=True)
class EvictionRules:
    """Which running pods may be evicted for which pending ones."""

    preempts_below: Ints
    """(signatures,): a pending pod may preempt the pods whose priority is below this."""
    limits: Sequence[EvictionLimit]
    gang_minimums: Sequence[GangMinimum]
    indirect: EvictionLimit
    """Limits the victims for which no pod that may preempt them comes to their node, or to a node of their gang."""

    def allows(self, evicted: Ints) -> bool:
        """Whether that many pods of each signature may be evicted under the `limits`."""
        signatures = np.flatnonzero(evicted)
        counts = evicted[signatures]
        return all(counts @ limit.signatures[signatures] <= limit.most for limit in self.limits)


@dataclass(frozen=True)
class MovablePods:
    """The running pods that may make way. They move to other nodes or, with `eviction`, they are evicted."""

    pods: Bindings
    """Where they are now."""
    eviction: EvictionRules | None = None


class Problem:
    """Pods to place on the nodes of a state. It never changes the state that it is given.

    Parameters
    ----------
    now
        The cluster before the plan, with every running pod and with the DaemonSet pods of nodes that may be bought.
    queue
        (pods,): the signature of each pending pod, in the order in which the scheduler would try them.
    fleet
        The nodes that may be bought or removed. By default there are none.
    movable
        The running pods that may make way. By default, all stay where they are.
    targets
        (pods,): the one node that each pending DaemonSet pod is for, and `NOWHERE` for the other pods of the queue. It
        is needed with `movable`, where a layout must give each pod its own node and not that of an equal pod.
    must_place_all
        Every pending pod must be placed. Otherwise a goal says what each is worth.
    quotas
        Side constraints on the pods that are placed. By default, the limits of their queues.
    losses
        For each loss of nodes that the fleet must survive, the pods that then need a place on the nodes that are left.
        They are problems on the same encoding, and so share the choice of nodes with this one.
    """

    def __init__(
        self,
        now: State,
        queue: Ints,
        gangs: Mapping[str, Gang],
        *,
        fleet: Fleet | None = None,
        movable: MovablePods | None = None,
        targets: Ints | None = None,
        must_place_all: bool = False,
        quotas: Sequence[Quota] | None = None,
        losses: Sequence[Problem] = (),
    ) -> None:
        self.encoding = now.encoding
        self.queue = queue
        self.gangs = gangs
        self.must_place_all = must_place_all
        self.losses = losses

        self.fleet = fleet or Fleet.fixed(len(now.present))
        self.optional: Bools = self.fleet.offering_of >= 0
        """(nodes,): those that are bought only by a plan that uses them."""
        if self.optional.any():
            now = now.copy()
            now.set_present(now.present, on_offer=self.optional)
        self.now = now

        self.rearranges = movable is not None
        movable = movable or MovablePods(Bindings())
        self.movable = movable.pods
        self.eviction = movable.eviction
        self._targets = targets
        self.start = now
        """The cluster with only the pods that stay where they are."""
        if len(self.movable):
            self.start = now.copy()
            self.start.remove(self.movable)

        self.asked: Ints = np.bincount(queue, minlength=len(now.bound))
        """(signatures,): the pending pods."""
        # A member that moves still counts towards its gang's minimum. One that may be evicted does not.
        rules = GangRules(self.start if self.eviction else now, self.asked, gangs)
        self.quorums = rules.quorums
        self.blocked = rules.blocked
        """Why, for each signature whose gang cannot start on any nodes."""
        self.waiting: Ints = self.asked.copy()
        """(signatures,): the pending pods that are not blocked."""
        self.waiting[list(self.blocked)] = 0
        self.running: Ints = self.movable.counts(len(now.bound))
        """(signatures,): the movable pods."""
        self.wanted: Ints = self.waiting + self.running
        """(signatures,): all the pods that a plan finds a place for."""
        self.quotas = queue_quotas(self.start, self.wanted, self.running) if quotas is None else quotas
        self._members: dict[Counter, Bools] = {}

    def without_quorums(self) -> Problem:
        """A copy in which any part of a gang may be placed. Gangs that are `blocked` stay so."""
        problem = copy(self)
        problem.quorums = []
        return problem

    @cached_property
    def couplings(self) -> Couplings:
        return Couplings(self.encoding, self.wanted)

    @cached_property
    def scarcity(self) -> Floats:
        """(resources,): a weight for one unit of each. A typical node weighs about 1 in the resources that run out."""
        free = np.maximum(self.start.free[self.start.present], 0).astype(float)
        supply = free.sum(axis=0)
        demand = self.wanted.astype(float) @ self.encoding.resources.demand
        pressure = np.minimum(demand / np.maximum(supply, 1), 1) * (supply > 0)
        typical = np.maximum(supply, 1) / np.maximum(np.count_nonzero(free, axis=0), 1)
        weights: Floats = (pressure / max(pressure.max(), 1e-12)) ** 2 / typical
        return weights

    @cached_property
    def size(self) -> Floats:
        """(signatures,): a pod's requests, weighted by `scarcity`. None is 0."""
        size: Floats = self.encoding.resources.demand @ self.scarcity + 1e-9
        return size

    @cached_property
    def distinct_masks(self) -> list[Bools]:
        """Each set of nodes (nodes,) to which fixed rules hold some wanted pod."""
        masks = (self.encoding.rules(signature).allowed for signature in np.flatnonzero(self.wanted).tolist())
        return distinct_objects(masks)

    @cached_property
    def mask_table(self) -> tuple[Bools, Ints]:
        """`distinct_masks` as (masks, nodes), and (signatures,) the row of each signature that is wanted."""
        rows = {id(mask): row for row, mask in enumerate(self.distinct_masks)}
        row_of = np.zeros_like(self.wanted)
        for signature in np.flatnonzero(self.wanted).tolist():
            row_of[signature] = rows[id(self.encoding.rules(signature).allowed)]
        return np.array(self.distinct_masks, bool).reshape(len(rows), -1), row_of

    @cached_property
    def component(self) -> Ints:
        """(nodes,): equal for nodes that `distinct_masks` link, such as those of a tainted pool.

        Fixed rules keep each pod within one component, so pods in different ones never compete for a node.
        """
        sets = DisjointSets(len(self.start.present))
        for mask in self.distinct_masks:
            sets.join(mask)
        return sets.set_of

    @property
    def gang_of(self) -> dict[int, Quorum]:
        """For the signature of each pending member of a gang, the gang's quorum. It is empty if no gang waits."""
        return {member: quorum for quorum in self.quorums if quorum.is_gang for member in quorum.members}

    @property
    def has_gangs_or_quotas(self) -> bool:
        """Whether a gang or a queue's limit may keep out a pod that passes the filters."""
        return bool(self.quotas or self.blocked or self.gang_of)

    @property
    def has_many_workloads(self) -> bool:
        """Whether the cluster has, with its running pods."""
        return len(self.wanted) > MANY_SIGNATURES

    def counted_by(self, counter: Counter) -> Bools:
        """(signatures,): those whose pods the counter counts."""
        if counter not in self._members:
            signatures = self.encoding.signatures
            is_member = np.zeros(len(signatures.traits), bool)
            is_member[list(counter.members)] = True
            self._members[counter] = is_member[signatures.traits_of]
        return self._members[counter]

    def copies(self, state: State, signature: int) -> Ints:
        """(nodes,): as `State.copies`, less the nodes that lack a label for its affinity or are not its target."""
        most = state.copies(signature)
        for attraction in self.encoding.rules(signature).of_kind(Attraction):
            for counter in attraction.counters:
                most *= counter.topology.domain >= 0
        if signature in self._targets_of:
            most = np.minimum(most, np.bincount(self._targets_of[signature], minlength=len(most)))
        return most

    @cached_property
    def _targets_of(self) -> dict[int, Ints]:
        """For each signature of the pods that have a target, those nodes."""
        if self._targets is None:
            return {}
        signatures = np.unique(self.queue[self._targets != NOWHERE]).tolist()
        return {each: self._targets[(self.queue == each) & (self._targets != NOWHERE)] for each in signatures}

    @cached_property
    def sees_cordons(self) -> Bools:
        """(signatures,): those whose spread constraints honour taints, and so leave out the nodes that are to go."""
        sees = np.zeros(len(self.wanted), bool)
        if not self.fleet.removable.any():
            return sees
        for signature in np.flatnonzero(self.wanted).tolist():
            spec = self.encoding.templates[signature].spec
            spread = spec.spread or self.encoding.snapshot.profile(spec.scheduler_name).default_spread or ()
            if any(each.hard and each.honor_taints for each in spread) and not tolerates(spec.tolerations, CORDON):
                sees[signature] = bool(self.encoding.rules(signature).of_kind(Skew))
        return sees

    @cached_property
    def may_need_idle_nodes(self) -> bool:
        """Whether a node could be worth buying only for its DaemonSet pods, to whose zone another pod is attracted.

        No search buys such a node, so none that tries every other choice has thereby proved anything.
        """
        attractions = (each for each in self.couplings.holders if isinstance(each, Attraction))
        return any(self.now.daemons_on_offer(counter) is not None for each in attractions for counter in each.counters)

    def quota_left(self, signature: int, placed: Ints) -> int:
        """How many more pods of a signature the quotas allow, beside `placed` (signatures,)."""
        left = UNLIMITED
        for quota in self.quotas:
            if usage := int(quota.usage[signature]):
                left = min(left, (quota.most - int(quota.usage @ placed)) // usage)
        return max(left, 0)

    def violation(self, plan: Bindings, running: Bindings | None = None) -> str | None:
        """What is wrong with a plan, filters apart. `running` are the movable pods that end on a node."""
        admitted = plan.counts(len(self.wanted))
        if (admitted > self.waiting).any():
            return "places a pod that is not waiting"
        for quorum in self.quorums:
            if quorum.broken(admitted):
                return f"starts {quorum.name} below its minimum"
        on_nodes = plan if running is None else Bindings.join([running, plan])
        for quota in self.quotas:
            if quota.usage[on_nodes.signature].sum() > quota.most:
                return f"exceeds the quota {quota.name}"
        if not self.fleet.allows(on_nodes.node):
            return "uses more nodes of a type than there are"
        return None

    def positions(self, plan: Bindings) -> Ints:
        """Where in the queue each pod of a plan stands.

        A signature's pods take its placements in queue order, except that a DaemonSet pod takes the one on its node.
        """
        positions = plan.positions_in(self.queue)
        for signature, targets in self.encoding.daemon_targets.items():
            if self.asked[signature] == len(targets):
                steps = plan.signature == signature
                order = np.argsort(targets)
                ranks = order[np.searchsorted(targets, plan.node[steps], sorter=order)]
                positions[steps] = np.flatnonzero(self.queue == signature)[ranks]
        return positions

    def start_for(self, plan: Bindings) -> State:
        """The start, without the optional nodes that the plan leaves unused. Copy it before changing it."""
        if not self.optional.any():
            return self.start
        state = self.start.copy()
        state.set_present(self.present_with(plan))
        return state

    def after(self, plan: Bindings) -> State:
        """A new state, with the plan carried out."""
        state = self.start_for(plan).copy()
        state.add(plan)
        return state

    def used(self, pods: Bindings) -> Bools:
        """(nodes,): those that a plan or a layout has a pod on."""
        return np.bincount(pods.node + 1, minlength=len(self.optional) + 1)[1:] > 0

    def present_with(self, pods: Bindings) -> Bools:
        """(nodes,): those that exist while a plan or a layout is carried out: the cluster's own and the bought ones."""
        return self.now.present & (self.used(pods) | ~self.optional)

    def kept_by(self, pods: Bindings) -> Bools:
        """(nodes,): those that exist once a plan or a layout is carried out and the emptied nodes are removed."""
        return self.now.present & (self.used(pods) | ~self.fleet.chosen)

    @cached_property
    def initial(self) -> Bindings:
        """The layout in which nothing has happened."""
        return Bindings.join([self.movable, Bindings.of(self.queue, np.full(len(self.queue), NOWHERE))])

    @cached_property
    def is_running(self) -> Bools:
        """(pods,): the rows of a layout that are movable pods."""
        return np.arange(len(self.initial)) < len(self.movable)

    @cached_property
    def target(self) -> Ints:
        """(pods,): for each row of a layout, the one node that its pod is for; `NOWHERE` if it has a choice."""
        target = np.full(len(self.initial), NOWHERE)
        if self._targets is not None:
            target[len(self.movable) :] = self._targets
        return target

    def displaced(self, layout: Bindings) -> Bools:
        """(pods,): the running pods that do not end where they are now."""
        changed: Bools = (layout.node != self.initial.node) | (layout.devices != self.initial.devices)
        return self.is_running & changed

    def admitted(self, layout: Bindings) -> Bools:
        """(pods,): the pending pods that have a node."""
        placed: Bools = layout.node != NOWHERE
        return ~self.is_running & placed

    def surviving(self, layout: Bindings) -> Bools:
        """(pods,): the running pods that end on a node."""
        placed: Bools = layout.node != NOWHERE
        return self.is_running & placed
