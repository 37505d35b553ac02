"""Choose devices for the claims of one pod on one node, as kube-scheduler's structured allocator does.

It takes the requests in order, gives each the first devices that suit it, and backtracks if a later one gets none.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from podfit.encoding.dra.devices import Allocation, Attribute, Grant
from podfit.encoding.dra.layouts import requests_of
from podfit.encoding.dra.usage import DeviceUsage
from podfit.encoding.spec import DeviceClaim, DeviceRequest

MOST_DEVICES_A_CLAIM = 32
_MOST_STEPS = 50_000
"""The scheduler gives up on a node too, after ten seconds."""


class Allocator:
    """One search, which changes the `usage` that it is given.

    The scheduler charges a partition's counters before it looks at taints and constraints, and does not refund them
    when those refuse the device. It may thus miss an allocation that exists. `as_scheduler` repeats that, for plans;
    without it the search is complete, for bounds. `among` are the only devices to use, if given.
    """

    def __init__(
        self,
        usage: DeviceUsage,
        claims: Sequence[DeviceClaim],
        *,
        as_scheduler: bool,
        among: Collection[int] | None = None,
    ) -> None:
        self.gave_up = False
        """The search was too long, so a result of None proves nothing."""
        self._usage = usage
        self._layout = usage.layout
        self._claims = claims
        self._among = among
        self._requests = [
            (index, alternatives)
            for index, claim in enumerate(claims)
            if self._layout.needs_devices(claim)
            for alternatives in claim.requests
        ]
        self._chosen: list[list[tuple[Grant, bool]]] = [[] for _ in claims]
        """For each claim, its grants and whether each is for admin access."""
        self._values: defaultdict[tuple[int, int], list[Attribute]] = defaultdict(list)
        """For each claim and constraint, the values of the devices so far."""
        self._steps = 0
        self._loses_counters = as_scheduler and any(
            (device := self._layout.devices[number]).counters
            and (request.constraints or device.is_shared or not self._layout.is_tolerated(request, number))
            for request in requests_of(claims)
            for number in self._layout.selected(request)
        )

    def run(self) -> Allocation | None:
        if not self._usage.most_pods(self._claims) or not self._serve(0):
            return None
        return tuple(tuple(grant for grant, is_admin in chosen if not is_admin) for chosen in self._chosen)

    def _serve(self, position: int) -> bool:
        """Find devices for the requests from that position on."""
        if position == len(self._requests):
            return True
        claim, alternatives = self._requests[position]
        for request in alternatives:
            candidates = [Grant(*each) for each in self._layout.selected(request).items()]
            if not request.count:
                # `All` passes over the shared devices that are full.
                candidates = [each for each in candidates if not each.consumed or self._usage.shares_left(*each)]
            count = request.count or len(candidates)
            if 0 < count <= MOST_DEVICES_A_CLAIM - len(self._chosen[claim]):
                available = [each for each in candidates if self._is_available(claim, request, each)]
                if (request.count or len(available) == count) and self._pick(position, request, available, count):
                    return True
        return False

    def _is_available(self, claim: int, request: DeviceRequest, grant: Grant) -> bool:
        number = grant.device
        if self._among is not None and number not in self._among and not request.admin_access:
            return False
        if self._layout.devices[number].is_shared:
            return self._usage.shares_left(*grant) > 0
        if request.admin_access:
            return all(each.device != number for each, _ in self._chosen[claim])
        return not self._usage.users[number]

    def _pick(self, position: int, request: DeviceRequest, candidates: list[Grant], count: int) -> bool:
        """Take `count` of the candidates for a request, and serve the later requests."""
        if not count:
            return self._serve(position + 1)
        claim = self._requests[position][0]
        failed = set()
        for index, grant in enumerate(candidates if request.count else candidates[:1]):
            self._steps += 1
            self.gave_up |= self._steps > _MOST_STEPS
            device = self._layout.devices[grant.device]
            # Where a dead end leaves no trace, those that are certain can be skipped.
            if self.gave_up or (not self._loses_counters and len(candidates) - index < count):
                break
            if device in failed:
                continue
            if self._take(claim, request, grant):
                if self._pick(position, request, candidates[index + 1 :], count - 1):
                    return True
                self._give_back(claim, request, grant)
            if not self._loses_counters and not device.is_shared and not request.admin_access:
                failed.add(device)
        return False

    def _take(self, claim: int, request: DeviceRequest, grant: Grant) -> bool:
        usage = self._usage
        device = self._layout.devices[grant.device]
        if not usage.has_counters_for(grant.device):
            return False
        suits = self._layout.is_tolerated(request, grant.device) and all(
            self._meets(claim, index, grant.device) for index in request.constraints
        )
        if (suits or self._loses_counters) and not (device.is_shared and usage.users[grant.device]):
            usage.charge_counters(device, 1)
        if not suits:
            return False
        usage.record(grant, 1)
        self._chosen[claim].append((grant, request.admin_access))
        for index in request.constraints:
            value = device.attribute(self._claims[claim].constraints[index].attribute)
            assert value is not None
            self._values[claim, index].append(value)
        return True

    def _give_back(self, claim: int, request: DeviceRequest, grant: Grant) -> None:
        usage = self._usage
        device = self._layout.devices[grant.device]
        usage.record(grant, -1)
        if not device.is_shared or not (usage.users[grant.device] or self._loses_counters):
            usage.charge_counters(device, -1)
        self._chosen[claim].pop()
        for index in request.constraints:
            self._values[claim, index].pop()

    def _meets(self, claim: int, index: int, number: int) -> bool:
        constraint = self._claims[claim].constraints[index]
        value = self._layout.devices[number].attribute(constraint.attribute)
        earlier = self._values[claim, index]
        if value is None:
            return False
        return value not in earlier if constraint.distinct else not earlier or value == earlier[0]
