"""The assembler of a simulation, which records what each pod was made from."""

from __future__ import annotations

from podfit.scenarios.admission.observations import Observations
from podfit.scenarios.assembly import Assembler
from podfit.scenarios.inventory import Inventory, Options
from podfit.scenarios.workloads.reconciling import Controller, Member


class RecordingAssembler(Assembler):
    """Leaves replacements and updates to the simulated controllers, and keeps what they need to make more pods."""

    replaces_terminating_pods = False  # A simulation replaces them when their grace period ends.
    looks_ahead = False

    def __init__(
        self, inventory: Inventory, options: Options, observed: Observations | None, *, is_first: bool
    ) -> None:
        """The first batch is the loaded cluster, whose pods are among those `observed`."""
        super().__init__(inventory, options, observed, is_observed=is_first)
        self.new_members: dict[str, Member] = {}
        """The pods that controllers created, by name."""
        self.rolls_updates = not is_first

    def gangs_implied_by(self, controller: Controller) -> tuple[str, ...]:
        keys = ((controller.manifest.identity, gang.name) for gang in controller.expansion.gangs)
        return tuple(self.implied[key] for key in keys if key in self.implied)

    def _add_new(self, controller: Controller, member: Member) -> None:
        self.new_members[member.record.name] = member
        super()._add_new(controller, member)
