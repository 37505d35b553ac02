"""Search for the smallest changes that free a release. Each is checked by rolling it out again."""

from __future__ import annotations

from dataclasses import dataclass, replace

from podfit.releases.outcome import RolloutOutcome
from podfit.releases.release import Release
from podfit.releases.remedies import (
    Amendment,
    HigherQuota,
    LooserRule,
    MoreNodes,
    OtherStrategy,
    RolloutRemedy,
    SeveralChanges,
    UncordonedNodes,
)
from podfit.releases.trial_results import RolloutTrial
from podfit.releases.trials import RolloutTrials
from podfit.solver.budget import Budget
from podfit.solver.evidence import AMPLE_TRIALS, LEAST_TRIALS

_REMEDIES: tuple[type[RolloutRemedy], ...] = (UncordonedNodes, OtherStrategy, HigherQuota, LooserRule, MoreNodes)
_MOST_STEPS = 20
"""A kind of change is given up once it has been taken this many steps further."""
_TRIALS_OF_A_FIX = 30
"""Enough for a release that always stuck. One that stuck only at times needs `AMPLE_TRIALS` to show a difference."""


@dataclass(frozen=True)
class RolloutFix:
    kind: str
    amendment: Amendment
    trials: int
    """In how many trials it was tried, all of which finished."""

    @property
    def text(self) -> str:
        return "; and ".join(self.amendment.phrases())


class RolloutFixSearch:
    def __init__(self, trials: RolloutTrials, release: Release, outcome: RolloutOutcome) -> None:
        self._trials = trials
        self._release = release
        failed = [number for number, trial in zip(outcome.numbers, outcome.trials, strict=True) if not trial.finishes]
        wanted = _TRIALS_OF_A_FIX if len(failed) == len(outcome.trials) else AMPLE_TRIALS
        self._numbers = list(dict.fromkeys([*failed, *range(wanted)]))[:wanted]
        """Those of the trials that a fix must pass, the likeliest to fail first."""
        self._least_trials = LEAST_TRIALS * len(outcome.trials) // len(failed)
        """Enough that the release would be expected to stick a few times if the change did nothing."""

    def run(self, budget: Budget) -> list[RolloutFix]:
        """The smallest first and, among those of one size, the least drastic."""
        found: list[RolloutFix] = []
        for done, remedy in enumerate(_REMEDIES):
            budget.report(f"a fix: {remedy.kind}")
            share = 1 / (len(_REMEDIES) - done) if found else 0.6
            if fix := self._fix_by(remedy(self._trials, self._release), budget.part(share)):
                found.append(fix)
        if not found and (fix := self._fix_by(SeveralChanges(self._trials, self._release), budget)):
            found.append(fix)
        return sorted(found, key=lambda fix: len(fix.amendment.targets()))

    def _fix_by(self, remedy: RolloutRemedy, budget: Budget) -> RolloutFix | None:
        amendment: Amendment | None = Amendment()
        for step in range(_MOST_STEPS):
            if amendment is None:
                return None
            passed, failure = self._check(amendment, budget)
            if failure is None:
                is_shown = step > 0 and passed >= min(self._least_trials, len(self._numbers))
                return self._fewer_nodes(RolloutFix(remedy.kind, amendment, passed), budget) if is_shown else None
            amendment = remedy.next_step(
                amendment, {key: each for key, each in failure.progress.items() if each.obstacle}
            )
        return None

    def _fewer_nodes(self, fix: RolloutFix, budget: Budget) -> RolloutFix:
        """Leaves out each new or uncordoned node that it can do without, the last first."""
        for name in reversed(fix.amendment.uncordoned):
            others = tuple(each for each in fix.amendment.uncordoned if each != name)
            fewer = replace(fix.amendment, uncordoned=others)
            if others and self._does_as_well(fewer, fix, budget):
                fix = replace(fix, amendment=fewer)
        needed = set()
        for at in reversed(range(len(fix.amendment.models))):
            models = fix.amendment.models
            fewer = replace(fix.amendment, models=models[:at] + models[at + 1 :])
            if models[at].name in needed or not fewer.targets():
                continue
            if self._does_as_well(fewer, fix, budget):
                fix = replace(fix, amendment=fewer)
            else:
                needed.add(models[at].name)
        return fix

    def _does_as_well(self, amendment: Amendment, fix: RolloutFix, budget: Budget) -> bool:
        passed, failure = self._check(amendment, budget)
        return failure is None and passed >= fix.trials

    def _check(self, amendment: Amendment, budget: Budget) -> tuple[int, RolloutTrial | None]:
        """How many trials finish before one sticks or the time runs out, and the one that sticks."""
        release = amendment.applied_to(self._release)
        nodes = amendment.changed_nodes(self._trials.nodes)
        for passed, number in enumerate(self._numbers):
            trial = self._trials.run(release, number, budget, nodes)
            if trial is None or not trial.finishes:
                return passed, trial
        return len(self._numbers), None
