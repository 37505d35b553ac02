"""A placement problem in which some of the pods are running now.

A *layout* is where each pod ends up: `Bindings` with a row for each running pod of the task and then one for each
pending pod. `NOWHERE` is the node of a pod that is evicted or still waits.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Floats, Ints, group_rows, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Counter, Skew
from podfit.encoding.disruption import EvictionLimit, GangMinimum
from podfit.encoding.model import Gang
from podfit.encoding.nodes import CORDON, tolerates
from podfit.encoding.state import State
from podfit.solver.couplings import Couplings, counters_of
from podfit.solver.local.packing import PackingRanking, scarcity
from podfit.solver.problem import Cap, Problem

NOWHERE = -1


@dataclass(frozen=True, eq=False)
class Aim:
    """Something to maximise. Just one of the three arrays is given."""

    name: str
    admitted: Ints | None = None
    """(signatures,): gained for each pending pod that is placed."""
    paid: Ints | None = None
    """(nodes,): paid for each node that ends with one of the task's pods."""
    disturbed: Ints | None = None
    """(signatures,): paid for each move or eviction."""
    scale: int = 1
    """What 1 in the user's unit counts as."""

    @cached_property
    def step(self) -> int:
        return 1 if self.paid is None else math.gcd(*self.paid.tolist()) or 1


@dataclass(frozen=True)
class NodeChoices:
    """The nodes that exist only if they end with one of the task's pods. Every array is (nodes,)."""

    closable: Bools
    """They exist now. Those that end empty are cordoned first and deleted last."""
    offer_of: Ints
    """-1 for a node that exists now. The others can be bought, and those with one number are alike."""
    cost: Ints
    """0 for a node that is neither."""
    unlisted: Ints
    """How many more nodes like this one could be bought, beyond those in the encoding."""
    caps: Sequence[Cap] = ()

    @staticmethod
    def closed(nodes: int) -> NodeChoices:
        return NodeChoices(
            np.zeros(nodes, bool), np.full(nodes, -1), np.zeros(nodes, np.int64), np.zeros(nodes, np.int64)
        )


@dataclass(frozen=True)
class Preemption:
    powers: Ints
    """(signatures,): a pending pod may preempt the pods whose priority is below this."""
    allowances: Sequence[EvictionLimit]
    survivals: Sequence[GangMinimum]
    strays: EvictionLimit
    """Limits the evicted pods for which no pod that may preempt them comes to their node, or to one of their gang."""


@dataclass(eq=False)
class Task:
    now: State
    """With the running pods, and with the DaemonSet pods of every node that can be bought."""
    homes: Bindings
    """The running pods that may be moved or evicted."""
    queue: Ints
    """The signature of each pending pod."""
    gangs: Mapping[str, Gang]
    aims: Sequence[Aim]
    """Each comes before the next. If none counts admissions, every pending pod must be placed."""
    choices: NodeChoices
    preemption: Preemption | None = None
    """With it, running pods are evicted. Without, they move."""
    targets: Ints = field(default_factory=NO_INTS.copy)
    """The last pods of the queue are of DaemonSets, and each is for its node here."""
    bought_daemons: Bindings = field(default_factory=Bindings)

    def __post_init__(self) -> None:
        self.encoding, self.optional = self.now.encoding, self.choices.offer_of >= 0
        self.evicting = self.preemption is not None
        self.allowances, self.survivals = (
            (self.preemption.allowances, self.preemption.survivals) if self.preemption else ((), ())
        )
        self.initial = Bindings.join([self.homes, Bindings.of(self.queue, np.full(len(self.queue), NOWHERE))])
        """The layout in which nothing has happened."""
        self.signature = self.initial.signature
        self.runs: Bools = self.initial.node != NOWHERE
        self.running = self.homes.counts(len(self.now.bound))
        """(signatures,)."""
        self.admits_all = all(aim.admitted is None for aim in self.aims)
        start = self.now.copy()
        start.remove(self.homes)
        # Only the pending pods form quorums: no pod in `homes` is of a gang that has one.
        self.problem = Problem(
            start if self.evicting else self.now, self.queue, self.gangs, self.optional, self.choices.caps
        )
        """Its start has only the pods that stay put, and it wants all the others."""
        self.waiting = self.problem.wanted
        """(signatures,): the pending pods whose gangs could start."""
        self.problem.start, self.problem.wanted = start, self.waiting + self.running
        self._rankings: dict[bool, PackingRanking] = {}
        self._members: dict[Counter, Bools] = {}

    @cached_property
    def couplings(self) -> Couplings:
        return Couplings(self.encoding, self.problem.wanted)

    @cached_property
    def weights(self) -> Floats:
        """(resources,): one unit of each, on a common scale."""
        return scarcity(self.problem)

    @cached_property
    def size(self) -> Floats:
        """(signatures,)."""
        size: Floats = self.encoding.resources.demand @ self.weights + 1e-9
        return size

    @cached_property
    def minding_cordons(self) -> Bools:
        """(signatures,): those whose spread constraints honour taints, and so leave cordoned nodes out."""
        minding = np.zeros(len(self.running), bool)
        for each in np.flatnonzero(self.problem.wanted).tolist() if self.choices.closable.any() else ():
            spec = self.encoding.templates[each].spec
            spread = spec.spread or self.encoding.snapshot.profile(spec.scheduler_name).default_spread or ()
            honours = any(one.hard and one.honor_taints for one in spread) and self.encoding.rules(each).of_kind(Skew)
            minding[each] = bool(honours) and not tolerates(spec.tolerations, CORDON)
        return minding

    @cached_property
    def _regions(self) -> list[Ints]:
        """Ways to divide the nodes that constraints care about: all together, and then one by one."""
        topologies = (one.topology for each in self.couplings.holders for one in counters_of(each))
        wide = list({each.domain.tobytes(): each.domain + 1 for each in topologies if not each.per_node}.values())
        return [group_rows(*wide)[1], *wide] if len(wide) > 1 else wide

    def ranking(self, snug: bool) -> PackingRanking:
        if snug not in self._rankings:
            self._rankings[snug] = PackingRanking(self.problem, snug)
        return self._rankings[snug]

    def members(self, counter: Counter) -> Bools:
        """(signatures,): those that it counts."""
        if counter not in self._members:
            self._members[counter] = np.isin(self.encoding.signatures.traits_of, list(counter.members))
        return self._members[counter]

    def copies(self, state: State, signature: int) -> Ints:
        """(nodes,): as `State.copies`, less the nodes that lack a label for its affinity or are not its target."""
        most = state.copies(signature)
        for each in self.encoding.rules(signature).changing:
            for counter in getattr(each, "counters", ()):
                most *= counter.topology.domain >= 0
        if len(targets := self.targets_of(signature)):
            most = np.minimum(most, np.bincount(targets, minlength=len(most)))
        return most

    def targets_of(self, signature: int) -> Ints:
        targets: Ints = self.targets[self.queue[len(self.queue) - len(self.targets) :] == signature]
        return targets

    def used(self, layout: Bindings) -> Bools:
        """(nodes,)."""
        return np.bincount(layout.node + 1, minlength=len(self.optional) + 1)[1:] > 0

    def displaced(self, layout: Bindings) -> Bools:
        """(pods,): running pods that do not end where they are now."""
        displaced: Bools = self.runs & ((layout.node != self.initial.node) | (layout.devices != self.initial.devices))
        return displaced

    def admitted(self, layout: Bindings) -> Bools:
        admitted: Bools = ~self.runs & (layout.node != NOWHERE)
        return admitted

    def values(self, layout: Bindings, disturbed: Ints | None = None) -> tuple[int, ...]:
        """`disturbed` has the pod of each step. Without it, each displaced pod counts once."""
        steps = self.signature[self.displaced(layout) if disturbed is None else disturbed]
        admitted = self.signature[self.admitted(layout)]
        values = []
        for aim in self.aims:
            if aim.admitted is not None:
                values.append(int(aim.admitted[admitted].sum()))
            elif aim.disturbed is not None:
                values.append(-int(aim.disturbed[steps].sum()))
            elif aim.paid is not None:
                values.append(-sum(aim.paid[self.used(layout)].tolist()))
        return tuple(values)

    def breach(self, layout: Bindings) -> str | None:
        """What is wrong with a layout, filters apart."""
        placed, size = layout.node != NOWHERE, len(self.running)
        admitted, kept = layout[placed & ~self.runs].counts(size), layout[placed & self.runs].counts(size)
        if (admitted > self.waiting).any() or any(quorum.broken(admitted) for quorum in self.problem.quorums):
            return "starts a gang below its minimum"
        if (self.admits_all and not placed.all()) or (not self.evicting and (kept < self.running).any()):
            return "leaves a pod with no node"
        if any(each.broken(kept) for each in self.survivals):
            return "leaves a gang running below its minimum"
        if any((self.running - kept)[each.signatures].sum() > each.most for each in self.allowances):
            return "evicts more pods than are allowed"
        if (rules := self.preemption) and rules.strays.signatures[
            self.signature[self.strays(layout)]
        ].sum() > rules.strays.most:
            return "evicts a pod for one that may not preempt it"
        daemons = layout.node[len(layout) - len(self.targets) :]
        if ((daemons != NOWHERE) & (daemons != self.targets)).any():
            return "puts a DaemonSet pod on another node than its own"
        if not self.problem.within_caps(layout.node):
            return "buys more nodes of a type than there are"
        return None

    @cached_property
    def fate(self) -> Ints:
        """(running pods,): a number that the members of a gang share, and the other pods of a node."""
        gangs = np.full(len(self.running), -1)
        for number, survival in enumerate(self.survivals, len(self.optional)):
            gangs[list(survival.quorum.members)] = number
        return np.where(gangs[self.homes.signature] < 0, self.homes.node, gangs[self.homes.signature])

    def strays(self, layout: Bindings) -> Ints:
        """The pods that `Preemption.strays` speaks of."""
        assert self.preemption is not None
        admitted, lowest = layout[self.admitted(layout)], np.iinfo(np.int64).min
        on_node, reach = np.full(len(self.optional), lowest), np.full(len(self.optional) + len(self.survivals), lowest)
        np.maximum.at(on_node, admitted.node, self.preemption.powers[admitted.signature])
        np.maximum.at(reach, self.fate, on_node[self.homes.node])
        evicted = np.flatnonzero(self.displaced(layout))
        return evicted[np.flatnonzero(self.encoding.priority[self.signature[evicted]] >= reach[self.fate[evicted]])]

    def state_of(self, layout: Bindings) -> State:
        """A new state, with every pod where the layout has it."""
        state, changed = self.now.copy(), self.displaced(layout) | self.admitted(layout)
        state.remove(self.initial[changed & self.runs])
        state.add(layout[changed & (layout.node != NOWHERE)])
        state.set_present(self.now.present & (~self.optional | self.used(layout)))
        return state

    def dealt(self, layout: Bindings, pods: Ints, slots: Bindings) -> Bindings:
        """The layout with the slots dealt out to those pods, so that few of them move, and few change zone."""
        node, devices = layout.node.copy(), layout.devices.copy()
        node[pods], devices[pods] = NOWHERE, 0
        origin = self.initial.node.copy()
        origin[len(origin) - len(self.targets) :] = self.targets
        span = len(self.optional) + 1

        def deal(theirs: Ints, offered: Ints) -> None:
            nonlocal pods, slots
            takers, taken = _matches(self.signature[pods] * span + theirs, slots.signature * span + offered)
            node[pods[takers]], devices[pods[takers]] = slots.node[taken], slots.devices[taken]
            pods, slots = np.delete(pods, takers), slots[np.delete(np.arange(len(slots)), taken)]

        if self.encoding.devices and len(pods):
            places = (
                np.concatenate([origin[pods], slots.node]),
                np.concatenate([self.initial.devices[pods], slots.devices]),
            )
            span += len(places[0])
            place = group_rows(*places)[1]
            deal(place[: len(pods)], place[len(pods) :])
        deal(origin[pods] + 1, slots.node + 1)
        for region in self._regions:
            deal(np.where(self.runs[pods], region[origin[pods]] + 1, 0), region[slots.node] + 1)
        deal(np.zeros_like(pods), np.zeros_like(slots.node))
        return Bindings(self.signature, node, devices)

    def tidied(self, layout: Bindings) -> Bindings:
        """The same outcome, with no two equal pods moving where one would do."""
        if self.evicting:
            return layout
        pods = np.flatnonzero(self.displaced(layout) | ~self.runs)
        return self.dealt(layout, pods, layout[pods[layout.node[pods] != NOWHERE]])


def _matches(left: Ints, right: Ints) -> tuple[Ints, Ints]:
    """Positions in each, paired so that their keys are equal. The earliest of equal keys are used."""
    order = np.argsort(right, kind="stable")
    at = np.searchsorted(right[order], left) + ranks_within(left)
    found = at < np.searchsorted(right[order], left, "right")
    return np.flatnonzero(found), order[at[found]]
