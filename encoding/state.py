"""What is on the nodes now, and what the rules say to one more pod."""

from __future__ import annotations

import collections
import copy
from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np

from podfit.encoding.arrays import NO_INTS, UNLIMITED, Bools, Ints
from podfit.encoding.bindings import Bindings, device_numbers
from podfit.encoding.constraints import Capacity, Counter, Exclusion, Topology
from podfit.encoding.devices import tightest_devices
from podfit.encoding.dra.allocations import Allocations
from podfit.encoding.encode import Encoding
from podfit.encoding.occupied_nodes import OccupiedNodes
from podfit.encoding.spec import Taint

_MOST_TALLY_ENTRIES = 2**21
"""Beyond this many in all, the tallies are dropped, and counted again as they are asked for."""


class State:
    """Starts with no pods. It is the one mutable thing in the encoding, so a search works on a `copy`."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self.present: Bools = np.ones(len(encoding.nodes), bool)
        """(nodes,): the others take no pods and, unless they are `closed`, form no domains. See `set_present`."""
        self.closed: Bools = np.zeros(len(encoding.nodes), bool)
        """(nodes,): those that were cordoned or died after encoding, and whose Node objects remain. See `close`."""
        self.closing_taints: tuple[Taint, ...] = ()
        self.free: Ints = encoding.resources.allocatable.copy(order="F")
        """(nodes, resources); below 0 where bound pods overfill a node."""
        self.scoring_free: Ints = self.free[:, :2].copy(order="F")
        """(nodes, 2): CPU and memory as the strategies score them."""
        self.devices: Ints = encoding.devices.empty() if encoding.devices else NO_INTS
        """(nodes, devices, parts): what is free on each GPU, where GPUs are shared."""
        claims = encoding.claims
        self.allocations = Allocations(claims.table) if claims and claims.is_tracked else None
        """The devices that claims hold, if it matters anywhere which they are."""
        self.bound: Ints = np.zeros(len(encoding.signatures), np.int64)
        """(signatures,): the pods on nodes."""
        self._nodes_of: dict[int, collections.Counter[int]] = {}
        """For each set of traits, its pods on each node. Copies of the state share an entry until one changes it."""
        self._unshared: set[int] = set()
        """The traits whose entry in `_nodes_of` no copy of the state has too."""
        self._on_offer: Bools | None = None
        self._live: dict[Topology, Ints] = {}
        self._counted: dict[Topology, Ints] = {}
        self._forget_tallies()

    def copy(self) -> State:
        twin = copy.copy(self)
        twin.free = self.free.copy(order="F")
        twin.scoring_free = self.scoring_free.copy(order="F")
        twin.devices = self.devices.copy()
        twin.allocations = self.allocations and self.allocations.copy()
        twin.bound = self.bound.copy()
        twin._nodes_of = self._nodes_of.copy()
        twin._unshared = set()
        self._unshared = set()
        twin._forget_tallies()
        return twin

    def set_present(self, present: Bools, on_offer: Bools | None = None) -> None:
        """Say which nodes take pods. No rule counts the pods of the others, unless they are `closed`.

        The nodes `on_offer` are present, but may never be bought. Their DaemonSet pods keep a pod off those very nodes,
        and off no other.
        """
        self._on_offer = on_offer if on_offer is not None and on_offer.any() else None
        if present is self.present or not np.array_equal(present, self.present):
            self.present = present
            self._forget_domains()

    def close(self, nodes: Ints, taints: tuple[Taint, ...]) -> None:
        """Let nodes take no more pods, as they get those taints. They stay in their domains, and their pods count."""
        self.closed = self.closed.copy()
        self.closed[nodes] = True
        self.closing_taints = taints
        self.present = self.present & ~self.closed
        self._forget_domains()

    def reopen(self, nodes: Ints) -> None:
        """Let closed nodes take pods again."""
        self.closed = self.closed.copy()
        self.closed[nodes] = False
        self.present = self.present.copy()
        self.present[nodes] = True
        self._forget_domains()

    def delete(self, nodes: Ints) -> None:
        """Let nodes cease to exist, whether they are present or closed."""
        remains = np.ones(len(self.present), bool)
        remains[nodes] = False
        self.closed = self.closed & remains
        self.present = self.present & remains
        self._forget_domains()

    def in_domains(self, topology: Topology) -> Bools:
        """(nodes,): those that exist, as far as a topology is concerned."""
        if self.closing_taints and topology.keeps_nodes_with(self.closing_taints):
            return self.present | self.closed
        return self.present

    def bind(self, signature: int, node: int, devices: int = 0) -> int:
        """Put one pod on a node, with no check. Returns its devices: those given, or else the tightest fit."""
        resources = self.encoding.resources
        traits = self.encoding.traits_of[signature]
        self.free[node] -= resources.demand[signature]
        self.scoring_free[node] -= resources.scoring_demand[signature]
        self.bound[signature] += 1
        self._nodes_with(traits)[node] += 1
        for tally, counted in self._watching.get(traits, ()):
            tally[counted[node]] += 1
            tally[-1] = 0
        if self.allocations:
            self._change_allocations([signature], [node], 1)
        return self._take_devices(signature, node, devices, 1) if self.encoding.devices else 0

    def unbind(self, signature: int, node: int, devices: int = 0) -> None:
        """Take one pod off a node, and off the devices that `bind` gave it."""
        resources = self.encoding.resources
        traits = self.encoding.traits_of[signature]
        self.free[node] += resources.demand[signature]
        self.scoring_free[node] += resources.scoring_demand[signature]
        self.bound[signature] -= 1
        self._nodes_with(traits)[node] -= 1
        for tally, counted in self._watching.get(traits, ()):
            tally[counted[node]] -= 1
            tally[-1] = 0
        if self.allocations:
            self._change_allocations([signature], [node], -1)
        if self.encoding.devices:
            self._take_devices(signature, node, devices, -1)

    def add(self, bindings: Bindings) -> Bindings:
        """Put pods on nodes, with no check. Returns the bindings with any missing devices filled in."""
        self._change(bindings, 1)
        return Bindings(bindings.signature, bindings.node, self._change_devices(bindings, 1))

    def remove(self, bindings: Bindings) -> None:
        self._change(bindings, -1)
        self._change_devices(bindings, -1)

    def tally(self, counter: Counter) -> Ints:
        """(domains + 1,): the counted pods in each domain. The last entry, which domain -1 reads, is always 0."""
        if counter not in self._tallies:
            if self._tally_entries > _MOST_TALLY_ENTRIES:
                self._forget_tallies()
            tally = np.zeros(counter.topology.size + 1, np.int64)
            counted = self._counted_domains(counter.topology)
            for traits in counter.members:
                self._watching.setdefault(traits, []).append((tally, counted))
                if nodes := self._nodes_of.get(traits):
                    np.add.at(tally, counted[list(nodes)], list(nodes.values()))
            tally[-1] = 0
            self._tallies[counter] = tally
            self._tally_entries += len(tally)
        return self._tallies[counter]

    def _counted_domains(self, topology: Topology) -> Ints:
        """(nodes,): the domain that each node's pods count in; -1 also where the node is absent."""
        if topology not in self._counted:
            existing = self.in_domains(topology)
            self._counted[topology] = topology.counted if existing.all() else np.where(existing, topology.counted, -1)
        return self._counted[topology]

    def daemons_on_offer(self, counter: Counter) -> Ints | None:
        """(nodes,): the counted DaemonSet pods on each node that is on offer; None if no other node could see one."""
        if self._on_offer is None or counter.topology.per_node:
            return None
        daemons = counter.members & self.encoding.daemon_traits
        if not daemons:
            return None
        context = self.encoding.context
        on_node: Ints = self.tally(context.counter(context.each_node(), daemons))[:-1] * self._on_offer
        return on_node * (counter.topology.counted >= 0)

    def meets_counted_pod(self, counter: Counter) -> Bools:
        """(nodes,): those on which a pod would be in one domain with a counted pod, whichever nodes are bought."""
        tally = self.tally(counter)
        domain = counter.topology.domain
        if (daemons := self.daemons_on_offer(counter)) is None:
            return (tally > 0)[domain]
        certain = tally - np.bincount(np.maximum(counter.topology.counted, 0), daemons, len(tally))
        meets: Bools = (certain > 0)[domain] | (daemons > 0)
        return meets

    def counters_on_nodes(self, key: Hashable, counters: Sequence[Counter]) -> Ints:
        """(nodes,): how many of some counters, which count by node, have a pod on each. `key` stands for them."""
        if key not in self._occupied:
            occupied = self._occupied[key] = OccupiedNodes(counters, len(self.present))
            for counter in counters:
                for traits in counter.members:
                    self._occupying.setdefault(traits, []).append((occupied, counter))
        counts: Ints = self._occupied[key].counts(self._nodes_of) * (self._counted_domains(counters[0].topology) >= 0)
        return counts

    def live_domains(self, topology: Topology) -> Ints:
        """The domains that have a node whose pods count."""
        if topology not in self._live:
            nodes_in = np.bincount(self._counted_domains(topology) + 1, minlength=1)[1:]
            self._live[topology] = np.flatnonzero(nodes_in)
        return self._live[topology]

    def feasible(self, signature: int) -> Bools:
        """(nodes,): where one more pod passes every filter."""
        rules = self.encoding.rules(signature)
        feasible = rules.allowed & self.present
        for each in rules.changing:
            feasible &= each.passes(self, signature)
        return feasible

    def copies(self, signature: int, twin: int | None = None) -> Ints:
        """(nodes,): the most pods of a signature that each node could take, whatever else is bound first.

        Spread and affinity are left out, since other pods can lift them. With `twin`, the like signature in another
        copy of the workload, it is for all copies: a rule that keeps apart the pods of one copy alone sets no limit,
        and an opaque one may be such a rule.
        """
        rules = self.encoding.rules(signature)
        traits_of = self.encoding.traits_of
        traits = {traits_of[signature], traits_of[signature if twin is None else twin]}
        most = (rules.allowed & self.present) * UNLIMITED
        for each in rules.changing:
            if isinstance(each, Capacity):
                if each.modelled:
                    np.minimum(most, each.copies(self, signature), out=most)
                elif twin in (None, signature):
                    np.minimum(most, np.maximum(each.copies(self, signature), 0), out=most)
            elif isinstance(each, Exclusion):
                most *= each.passes(self, signature)
                if traits <= each.counter.members:
                    np.minimum(most, 1, out=most, where=each.counter.topology.domain >= 0)
        return most

    def scores(self, signature: int, feasible: Ints) -> dict[str, Ints]:
        """Each plugin's weighted score for the feasible nodes, of which there must be one at least."""
        rules = self.encoding.rules(signature)
        scaled = {scorer.plugin: scorer.score(self, feasible) for scorer in rules.scorers}
        return scaled | rules.load.by_plugin(self, signature, feasible)

    def _forget_domains(self) -> None:
        self._live = {}
        self._counted = {}
        self._forget_tallies()

    def _forget_tallies(self) -> None:
        self._tallies: dict[Counter, Ints] = {}
        self._watching: dict[int, list[tuple[Ints, Ints]]] = {}
        self._tally_entries = 0
        self._occupied: dict[Hashable, OccupiedNodes] = {}
        self._occupying: dict[int, list[tuple[OccupiedNodes, Counter]]] = {}

    def _nodes_with(self, traits: int) -> collections.Counter[int]:
        """For a caller that changes them."""
        for occupied, counter in self._occupying.get(traits, ()):
            occupied.stale.add(counter)
        if traits not in self._unshared:
            self._nodes_of[traits] = collections.Counter(self._nodes_of.get(traits))
            self._unshared.add(traits)
        return self._nodes_of[traits]

    def _change(self, bindings: Bindings, sign: int) -> None:
        if not len(bindings):
            return
        resources = self.encoding.resources
        signatures = bindings.signature
        nodes = bindings.node
        for free, demand in ((self.free, resources.demand), (self.scoring_free, resources.scoring_demand)):
            for column in range(free.shape[1]):
                np.subtract.at(free[:, column], nodes, sign * demand[:, column][signatures])
        np.add.at(self.bound, signatures, sign)
        if self.allocations:
            self._change_allocations(signatures.tolist(), nodes.tolist(), sign)
        traits_of = self.encoding.signatures.traits_of[signatures]
        order = np.argsort(traits_of, kind="stable")
        in_order = traits_of[order]
        nodes = nodes[order]
        edges = [0, *(np.flatnonzero(np.diff(in_order)) + 1).tolist(), len(order)]
        for start, end in pairwise(edges):
            traits = int(in_order[start])
            where = nodes[start:end]
            pods_on = self._nodes_with(traits)
            if sign > 0:
                pods_on.update(where.tolist())
            else:
                pods_on.subtract(where.tolist())
            for tally, counted in self._watching.get(traits, ()):
                np.add.at(tally, counted[where], sign)
                tally[-1] = 0

    def _change_allocations(self, signatures: list[int], nodes: list[int], sign: int) -> None:
        claims = self.encoding.claims
        assert claims is not None
        assert self.allocations is not None
        for signature, node in zip(signatures, nodes, strict=True):
            if sign > 0:
                claims.bind(self.allocations, signature, node)
            else:
                self.allocations.release(signature, node)

    def _change_devices(self, bindings: Bindings, sign: int) -> Ints:
        if not self.encoding.devices:
            return bindings.devices
        rows = bindings.rows()
        return np.array([self._take_devices(*row, sign) for row in rows], np.int64)

    def _take_devices(self, signature: int, node: int, bits: int, sign: int) -> int:
        devices = self.encoding.devices
        assert devices is not None
        if not devices.count[signature]:
            return 0
        need = devices.need(signature, node)
        free = self.devices[node, : devices.installed[node]]
        chosen = device_numbers(bits) or tightest_devices(free, need, int(devices.count[signature])).tolist()
        free[chosen] -= sign * need
        return sum(1 << number for number in chosen)


def bound_state(encoding: Encoding) -> tuple[State, Ints, Bindings]:
    """The state of the snapshot itself; the indices of its bound pods; and their bindings, in the same order."""
    pods = np.flatnonzero(encoding.node_of_pod >= 0)
    bindings = Bindings.of(encoding.signatures.of_pod[pods], encoding.node_of_pod[pods])
    if devices := encoding.devices:
        for row, (pod, node) in enumerate(zip(pods.tolist(), bindings.node.tolist(), strict=True)):
            known = set(encoding.snapshot.pods[pod].devices)
            if len(known) == devices.count[bindings.signature[row]] and max(known, default=0) < devices.installed[node]:
                bindings.devices[row] = sum(1 << number for number in known)
        # Pods whose devices are not known take what is left, the largest first.
        order = np.lexsort((-devices.need(bindings.signature, bindings.node)[:, -1], bindings.devices == 0))
        pods = pods[order]
        bindings = bindings[order]
    state = State(encoding)
    return state, pods, state.add(bindings)
