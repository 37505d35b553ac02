"""The claims of a cluster's pods against the devices of its nodes.

Pods with equal claims are of one *kind*. On most layouts a kind's devices are only counted. Where it matters which
devices a pod gets, the kind is *tracked*, and `Allocations` follows the allocator's choices.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property, partial

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.dra.allocator import Allocator
from podfit.encoding.dra.counting import Claims, Counting
from podfit.encoding.dra.devices import Allocation, Grant
from podfit.encoding.dra.layouts import DeviceLayout, layouts_of, requests_of
from podfit.encoding.dra.usage import DeviceUsage
from podfit.encoding.model import Pod, Snapshot, Template
from podfit.encoding.nodes import NodeTable
from podfit.encoding.spec import DeviceClaim, PodSpec

NO_CLAIMS = -1
Grants = tuple[Grant, ...]


def claim_table(snapshot: Snapshot, nodes: NodeTable) -> ClaimTable | None:
    """The table of a snapshot's claims against its devices; None where no pod claims a device."""
    templates: list[Template] = [*(pod.template for pod in (*snapshot.pods, *snapshot.foreseen)), *snapshot.daemon_sets]
    specs = [template.spec for template in templates if template.spec.device_claims]
    return ClaimTable(snapshot, nodes, dict.fromkeys(specs)) if specs else None


class ClaimTable:
    """Which nodes could serve each kind of pod. The allocator's results are cached, as many nodes are used alike."""

    def __init__(self, snapshot: Snapshot, nodes: NodeTable, specs: Iterable[PodSpec]) -> None:
        self.nodes = nodes
        self.network = snapshot.network_devices
        self._users = snapshot.claim_users
        self._numbers: dict[Claims, int] = {}
        self._kind_of = {spec: self._numbers.setdefault(self._seen(spec), len(self._numbers)) for spec in specs}
        self.kinds = list(self._numbers)
        self.layouts, self.layout_of = layouts_of(nodes, self.network, {each for kind in self.kinds for each in kind})
        self.counting = Counting(self.layouts, self.kinds, self._users)
        self._usages: list[tuple[int, Grants]] = [(layout, ()) for layout in range(len(self.layouts))]
        self._usage_numbers = {usage: number for number, usage in enumerate(self._usages)}
        self._chosen: dict[tuple[int, Grants, Claims], Allocation | None] = {}
        self._most: dict[tuple[int, Claims], int] = {}

        self.possible: Bools = np.zeros((len(self.kinds), len(self.layouts)), bool)
        """(kinds, layouts): whether the claims that are a pod's own could be served if no other pod ran."""
        for kind, layout in np.ndindex(self.possible.shape):
            self.possible[kind, layout] = self.most_pods(layout, own_claims(self.kinds[kind])) > 0
        self.running = [
            (row, pod, self._kind_of[pod.template.spec], nodes.index[pod.node])
            for row, pod in enumerate(snapshot.pods)
            if pod.template.spec.device_claims and pod.node in nodes.index
        ]
        """For each bound pod with claims: its index, the pod, its kind and its node."""
        self.irregular = self._irregular_nodes()
        """(nodes,): those with a pod that holds what it could not get today, such as a device that is tainted now."""
        self.tracked = self._tracked()
        """(kinds, nodes): whether it matters which devices the pod gets there."""

    def _seen(self, spec: PodSpec) -> Claims:
        """A spec's claims, without the name of any that only one pod uses: that is as good as the pod's own."""
        return tuple(
            replace(claim, name="") if self._users.get(claim.name) == 1 else claim for claim in spec.device_claims
        )

    def kind_of(self, spec: PodSpec) -> int:
        if not spec.device_claims:
            return NO_CLAIMS
        if spec not in self._kind_of:
            self._kind_of[spec] = self._numbers[self._seen(spec)]
        return self._kind_of[spec]

    def knows(self, spec: PodSpec) -> bool:
        return self._seen(spec) in self._numbers

    def known_allocation(self, pod: Pod, node: int) -> Allocation | None:
        """What the input shows of a bound pod's devices, if those are still there."""
        held = pod.held_devices
        if held is None or held.node != pod.node or held.allocation is None:
            return None
        return held.allocation if self.is_on(node, held.allocation, pod.template.spec.device_claims) else None

    def is_on(self, node: int, allocation: Allocation, claims: Claims) -> bool:
        """Whether an allocation is for so many claims, and of devices that the node reaches."""
        devices = self.layouts[self.layout_of[node]].devices
        return len(allocation) == len(claims) and all(each.device in devices for one in allocation for each in one)

    def _irregular_nodes(self) -> Bools:
        irregular = np.zeros(len(self.nodes), bool)
        verdicts: dict[tuple[int, int, Allocation | None], bool] = {}
        layout_of = self.layout_of.tolist()
        for _, pod, kind, node in self.running:
            key = (kind, layout_of[node], self.known_allocation(pod, node))
            if key not in verdicts:
                verdicts[key] = self._is_regular(*key)
            if not verdicts[key]:
                irregular[node] = True
        return irregular

    def _is_regular(self, kind: int, index: int, allocation: Allocation | None) -> bool:
        layout = self.layouts[index]
        if allocation is None:
            return bool(self.possible[kind, index]) or not layout.devices
        return all(map(partial(_could_get, layout), self.kinds[kind], allocation))

    def _tracked(self) -> Bools:
        by_layout = np.zeros_like(self.possible)
        for layout in range(len(self.layouts)):
            present = np.flatnonzero(self.possible[:, layout]).tolist()
            by_layout[list(self.counting.order_matters(layout, present)), layout] = True
        by_layout[[any(claim.name and claim.requests for claim in kind) for kind in self.kinds]] = True
        tracked: Bools = by_layout[:, self.layout_of] | self.irregular
        return tracked

    @cached_property
    def network_limits(self) -> list[tuple[list[int], int]]:
        """As `Counting.network_limits`, which hold only if every pod has what it asks for."""
        return [] if self.irregular.any() or not self.network.devices else self.counting.network_limits()

    def served_by_class(self, resource: str) -> Ints | None:
        """(nodes,): how many devices stand for an extended resource; -1 where it is allocatable. None with no class."""
        claims = [claim for kind in self.kinds for claim in kind if claim.extended_resource == resource]
        if not claims:
            return None
        requests = dict.fromkeys(requests_of(claims))
        amounts = []
        for layout in self.layouts:
            numbers = {number for request in requests for number in layout.selected(request)}
            amount = sum(2**20 if layout.devices[number].is_shared else 1 for number in numbers)
            amounts.append(-1 if resource in layout.by_plugin else amount)
        return np.array(amounts, np.int64)[self.layout_of]

    def usage_with(self, usage: int, grants: Sequence[Grant], sign: int) -> int:
        """The number of a use of a layout, once grants of the node's own devices are added or removed.

        The number of an unused layout is that of the layout.
        """
        layout, held = self._usages[usage]
        key = (layout, changed(held, grants, sign))
        number = self._usage_numbers.setdefault(key, len(self._usages))
        if number == len(self._usages):
            self._usages.append(key)
        return number

    def usage(self, usage: int, remote: Grants = ()) -> DeviceUsage:
        """`remote` are the grants of the network's devices."""
        layout, held = self._usages[usage]
        return DeviceUsage(self.layouts[layout], held + remote, self.network.devices)

    def choice(self, usage: int, remote: Grants, claims: Claims) -> Allocation | None:
        """What the scheduler gives those claims; None if it refuses the node."""
        key = (usage, remote, claims)
        if key not in self._chosen:
            self._chosen[key] = Allocator(self.usage(usage, remote), claims, as_scheduler=True).run()
        return self._chosen[key]

    def most_pods(self, usage: int, claims: Claims) -> int:
        """No choice of devices serves more pods with those claims, even if no other node uses the network's."""
        key = (usage, claims)
        if key not in self._most:
            allocator = Allocator(self.usage(usage), claims, as_scheduler=False)
            is_possible = allocator.run() is not None or allocator.gave_up
            self._most[key] = self.usage(usage).most_pods(claims) if is_possible else 0
        return self._most[key]


def _could_get(layout: DeviceLayout, claim: DeviceClaim, grants: Grants) -> bool:
    """Whether those very grants would serve a claim today."""
    held = {grant.device for grant in grants}
    requests = requests_of([claim])
    if len(requests) == 1 and not claim.constraints and all(map(layout.is_plain, held)) and held and requests[0].count:
        return len(held) == requests[0].count and held.issubset(layout.usable(requests[0]))
    again = Allocator(DeviceUsage(layout), [claim], as_scheduler=False, among=held).run()
    return again is not None and sorted(again[0]) == sorted(grants)


def own_claims(claims: Claims) -> Claims:
    """The claims that no other pod can share."""
    return tuple(claim for claim in claims if not claim.name)


def changed(held: Grants, grants: Sequence[Grant], sign: int) -> Grants:
    """Sorted grants, with some added or removed."""
    if sign > 0:
        return tuple(sorted((*held, *grants)))
    left = list(held)
    for grant in grants:
        left.remove(grant)
    return tuple(left)
