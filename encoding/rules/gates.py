"""Scheduling gates."""

from collections.abc import Iterator

from podfit.encoding.constraints import Filter
from podfit.encoding.context import Rule
from podfit.encoding.profile import Profile

GATED = "Scheduling is blocked due to non-empty scheduling gates"


class SchedulingGates(Rule):
    """A pod with a gate is never tried."""

    name = "SchedulingGates"

    def prefilters(self, pod: int, profile: Profile) -> Iterator[Filter]:
        if self.traits[pod].spec.gates:
            yield self.context.refusal(self.name, GATED)
