"""The verdict of `size` in words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from podfit.encoding.caveats import listing
from podfit.output.money import Money
from podfit.output.text import counted
from podfit.questions.size.findings import FleetFindings
from podfit.questions.size.policies import PolicyCosts
from podfit.solver.evidence import AMPLE_TRIALS


@dataclass(frozen=True)
class FleetVerdict:
    found: FleetFindings
    policies: PolicyCosts
    money: Money
    bound: float | None
    """As the answer may claim it."""
    is_proved_best: bool

    def yes(self) -> str:
        sentences = filter(
            None, [self._about_the_fleet(), self._evidence(), self._steering_saves(), self._binding_saves()]
        )
        return _capitalised(" ".join(sentences)) + self.found.volumes.after_verdict()

    def no(self) -> str:
        found = self.found
        if not found.plan_exists:
            return _capitalised(self._with_doubts())
        if found.asked == "optimal":
            return _capitalised(self._with_doubts()) + found.volumes.after_verdict()
        return f"Does not survive {self._failing_loss()}{found.volumes.after_verdict()} {self._about_the_rest()}"

    def unknown(self) -> str:
        """It follows "Unknown: ". A loss that fails is named also if a caveat keeps that from being a no."""
        found = self.found
        if found.holds is False and found.plan_exists and found.asked != "optimal":
            return f"as far as the input shows, it does not survive {self._failing_loss()} {self._about_the_rest()}"
        return self._with_doubts()

    def _failing_loss(self) -> str:
        found = self.found
        tied = [name for _, name in found.fleets.tied]
        names = listing(found.cannot_survive.columns["workload"] if found.fleets.tried else tied)
        return f"the loss of any one {found.survive}: {names} would not come back."

    def _about_the_rest(self) -> str:
        if any(self._doubts()):
            return f"As for the rest, {self._with_doubts()}"
        return f"For all the rest, {self._about_the_fleet()}"

    def _with_doubts(self) -> str:
        doubts = "; ".join(self._doubts())
        if not doubts:
            return self._about_the_fleet()
        if not self.found.fleets.packed.is_found and self.found.policy == "optimal":
            return f"{doubts}."
        whose = "With each pod bound as planned" if self.found.policy == "optimal" else "The best fleet found"
        return f"{doubts}. {whose}: {self._about_the_fleet()}"

    def _doubts(self) -> Iterator[str]:
        """What keeps a fleet from being a yes."""
        found = self.found
        tried = found.fleets.tried
        if found.policy == "optimal" and not found.fleets.packed.is_found:
            yield "the time limit is too short for a cluster of this size"
        elif found.policy != found.asked and found.places_all:
            search = "found in the time limit" if found.fleets.has_sought_all else "sought"
            yield f"no fleet was {search} on which kube-scheduler places every pod in any order"
        elif tried and tried.may_not_start:
            names = listing(sorted(name for _, name in tried.may_not_start))
            yield f"whatever is bought, their own rules may leave pods of {names} with no node"
        elif given_up := found.fleets.given_up:
            names = listing(sorted(name for _, name in given_up))
            yield f"no fleet was found that brings {names} back after the loss of any one {found.survive}"
        elif tried and tried.evidence.failed:
            yield f"a pod had no node in {tried.evidence.failed:,} of {counted(tried.evidence.trials, 'trial')}"
        elif tried and not (tried.is_shown_to_hold if found.holds else tried.is_a_yes):
            yield "the time ran out before the fleet had enough trials"
        elif tried and not found.admits_most and found.fleets.packed.admits_most:
            yield "kube-scheduler did not place every pod in queue order"
        elif tried and found.survive and found.survives is None and found.places_all:
            yield self._open_survival()
        if found.asked != "optimal":
            return
        if found.survive and found.survives is False:
            yield f"no fleet was found that survives the loss of any one {found.survive}"
        elif found.survive and found.survives is None:
            yield f"the time ran out before the loss of every {found.survive} was tried"

    def _open_survival(self) -> str:
        domain = self.found.survive
        survival = self.found.fleets.bought.survival
        if survival and survival.failed_layouts:
            return f"the loss of a {domain} strands pods in some of the layouts that kube-scheduler may make"
        return f"the time ran out before the loss of every {domain} was tried"

    def _evidence(self) -> str:
        found = self.found
        evidence = found.chosen.evidence
        if evidence is None or (found.wanted == 0 and not found.survive):
            return ""
        if evidence.proved:
            return "kube-scheduler places every pod in whatever order they arrive."
        losses = f", and brought them back after the loss of a {found.survive}," if found.survive else ""
        sentence = f"kube-scheduler placed every pod{losses} in each of {counted(evidence.trials, 'order')} of arrival"
        if evidence.trials < AMPLE_TRIALS:
            return f"{sentence}; a longer time limit would allow the usual {AMPLE_TRIALS} or more."
        return f"{sentence}."

    def _steering_saves(self) -> str:
        saving = self.policies.worthwhile_saving("steered")
        if saving is None:
            return ""
        cost = self.money.rate(self.found.priced["steered"].cost)
        return f"With patches to the workloads it costs {cost}, {saving.part:.0%} less: see `--policy steered`."

    def _binding_saves(self) -> str:
        saving = self.policies.saving_after_binding()
        if saving is None:
            return ""
        cost = self.money.rate(self.found.chosen.cost - saving.amount)
        return f"If it first binds the pending pods that have room today, about {cost} will do, {saving.part:.0%} less."

    def _about_the_fleet(self) -> str:
        found = self.found
        if found.places_all and not found.new_nodes:
            return f"add nothing: the cluster has room for its {counted(found.wanted, 'pending pod')}."
        if found.places_all:
            return f"{self._purchase()}."
        if found.fleets.tried and found.fleets.bought.kube_placed is None:
            return f"{self._purchase()}. The time ran out before {counted(len(found.unplaced), 'pod')} had a turn."
        left_out = f"{self._purchase()}. {counted(len(found.unplaced), 'pod')} of {found.wanted:,} left out"
        if not found.admits_most:
            return f"{left_out}: it is not proved that no fleet does better."
        if self.bound is None:
            return f"{left_out}."
        return f"{left_out}: no fleet from this catalog does better."

    def _purchase(self) -> str:
        found = self.found
        if not found.new_nodes:
            return "add nothing" if self.is_proved_best else "no node was found to add"
        cost = found.chosen.cost
        purchase = f"add {counted(len(found.new_nodes), 'node')} for {self.money.in_full(cost)}"
        tried = found.fleets.tried
        if tried and tried.steering:
            purchase += f", and patch {counted(len(tried.steering), 'workload')}"
        if self.bound is not None and cost <= self.bound:
            return f"{purchase}; nothing cheaper will do"
        if not self.bound:
            return f"{purchase}, which is not proved the cheapest"
        least = self.money.rate(self.bound, round_down=True)
        return f"{purchase}; no fleet costs less than {least} ({1 - self.bound / cost:.1%} below)"


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
