"""Will this release finish?"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from typing import Any

from podfit.answer import Answer, Figure, Frame, YesOrNo
from podfit.arguments import assumed_ids, search_options, takes_one_input
from podfit.claims import Findings, Scope
from podfit.encoding.caveat_kinds import MAY_LIFT_A_REFUSAL
from podfit.encoding.caveats import Caveat, listing
from podfit.encoding.errors import InputError
from podfit.encoding.model import Snapshot
from podfit.output.tables import Section, Table
from podfit.output.text import counted
from podfit.questions.shared_parameters import describes_shared_parameters
from podfit.releases.fixes import RolloutFix, RolloutFixSearch
from podfit.releases.node_choice import without_needless_doubts
from podfit.releases.outcome import RolloutOutcome, judge
from podfit.releases.pruning import pruning_caveats
from podfit.releases.release import Release, WorkloadChange
from podfit.releases.setting_up import RolloutSetUp
from podfit.scenarios.admission.validation import IMMUTABLE
from podfit.scenarios.cluster import Cluster, as_cluster, read_objects
from podfit.scenarios.formats.sources import Source
from podfit.scenarios.over_time.applying import AppliedObjects
from podfit.scenarios.over_time.object_store import ObjectStore
from podfit.searching import DEFAULT_TIME_LIMIT, searching, stop_warnings
from podfit.solver.parallel import free_cores

_WORKLOADS = {
    "workload": str,
    "kind": str,
    "change": str,
    "finishes": bool,
    "failed_trials": int,
    "pods": int,
    "updated": int,
    "old": int,
    "pending": int,
    "peak_pods": int,
    "reason": str,
}


@takes_one_input
@describes_shared_parameters
def rollout(
    cluster: Cluster | Source,
    *,
    apply: Source,
    fixes: bool = True,
    time_limit: float | timedelta = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
    assume: str | Sequence[str] = (),
) -> Rollout:
    """Apply a release to the cluster, and step through it as the controllers and the scheduler would.

    Parameters
    ----------
    cluster
        The cluster as it runs now: a Cluster, or anything that `load` reads.
    apply
        The release: manifests and folders, or - for standard input. An object replaces its namesake.
    fixes
        If it sticks, look for the smallest change that frees it.
    time_limit
        Seconds for applying the release, the trials and the fixes.
    seed
        Decides the trials' orders and ties.
    deterministic
        Count work in place of time, so that every run gives the same answer.
    """
    options = search_options(time_limit, seed, deterministic)
    assumed = assumed_ids(assume)
    cluster = as_cluster(cluster)
    if cluster.options.surge:
        raise InputError("surge: a rollout makes its own extra pods, so leave this option out")
    given = read_objects(apply, cluster)
    if not (given.entries or given.nodes or given.caveats or given.idle or given.unserved):
        raise InputError("apply: the release holds no workload, and no other object that podfit reads")
    with searching(options) as budget:
        set_up = RolloutSetUp(cluster, given)
        release = Release((), AppliedObjects(), 0, (), ObjectStore(cluster.options))
        outcome = RolloutOutcome(())
        caveats: list[Caveat] = []
        found = None
        ready = set_up.run(budget, options.seed)
        if stuck := set_up.stuck_part(ready, budget, options.seed):
            release, outcome, caveats = stuck
        elif ready:
            trials, release, fixed_caveats = ready
            outcome = judge(trials, release, budget)
            caveats = without_needless_doubts(outcome.caveats(fixed_caveats), cluster.snapshot, release)
            if outcome.finishes is False and not _refused(release):
                caveats += pruning_caveats(cluster, given, release, outcome, budget.part(0.6), options.seed)
            if fixes and outcome.failed and not _refused(release):
                found = RolloutFixSearch(trials, release, outcome).run(budget)
        seconds = budget.used
    needed = set_up.seconds_for_a_verdict(free_cores(budget)) if outcome.has_too_few_trials else 0
    seconds_needed = needed if needed > options.time_limit else 0
    defaults = _defaults_of(cluster.snapshot, release, outcome)
    answer = Rollout(release, outcome, found, caveats, assumed, seconds, seconds_needed, defaults)
    answer.warnings = list(dict.fromkeys([*given.warnings, *release.background.warnings, *answer.warnings]))
    if stuck:
        answer.warnings.append(
            f"No node would take a pod of {' '.join(release.changes[0].key)}, even if it were empty. There was too "
            "little time to judge the release's other workloads, or to look for fixes."
        )
    answer.warnings += stop_warnings(budget)
    return answer


def _defaults_of(cluster: Snapshot, release: Release, outcome: RolloutOutcome) -> list[Caveat]:
    """Those of the cluster that touch the release's pods, and those of its own objects."""
    new_pods = [new for change in release.changes for new in change.new_pods()]
    templates = [new.pod.template for new in new_pods]
    is_refused = bool(_refused(release)) or (outcome.finishes is False and any(new.refusal for new in new_pods))
    scores = bool(outcome.trials) and not (outcome.is_proved or is_refused)
    return [*cluster.defaults_for(templates, scores=scores), *release.background.defaults]


def _refused(release: Release) -> list[WorkloadChange]:
    return [change for change in release.changes if change.objection]


def _keeps_old_pods(change: WorkloadChange) -> bool:
    strategy = change.workload.strategy if change.workload else None
    return strategy is not None and strategy.type == "OnDelete" and change.kind == "updated" and not change.objection


def _against_a_refusal(caveats: Sequence[Caveat]) -> list[Caveat]:
    """The caveats of a release that the API server refuses. No room, choice of nodes or change to a pod lifts that."""
    others = (each for each in caveats if each.id not in MAY_LIFT_A_REFUSAL)
    return [each for each in others if each.hides != "capacity" and each.occasion not in ("scoring", "releasing")]


class Rollout(Answer):
    """The answer of `rollout`."""

    question = "rollout"
    finishes = YesOrNo(
        "True if every changed workload finishes in every trial, given that new pods become ready, and False if the "
        "release sticks in every trial. None if that is up to chance, or is not known."
    )
    trials = Figure[int]("How often it was rolled out, with other orders, ties and times to start and stop.")
    failed_trials = Figure[int]("In how many of those it stuck.")
    unchanged = Figure[int]("How many of the release's workloads are in the cluster already, and do not roll.")
    workloads = Frame(
        "`workload`, `kind`, `change` (new, updated, scaled or resumed), `finishes`, `failed_trials`; `pods`, how many "
        "it wants; `updated`, `old` and `pending`, its pods where it ends or sticks; `peak_pods`, the most at once "
        "without terminating ones; and the `reason` why it sticks. Objects of any kind that the API server refuses "
        "come first, and then the workloads that stick."
    )
    fixes = Frame(
        "`kind` (uncordon, strategy, quota, relax_rule, add_nodes or several), `change`, `trials`, `targets`: changes "
        "with which the release finished in that many trials out of as many, the smallest first."
    )
    preempted = Frame(
        "`pod`, `workload`, `node`, `priority`, `returns`: the pods of other workloads that the release evicts in one "
        "of the trials, and whether their replacements find nodes."
    )

    def __init__(
        self,
        release: Release,
        outcome: RolloutOutcome,
        fixes: Sequence[RolloutFix] | None,
        caveats: Sequence[Caveat],
        assumed: Collection[str],
        seconds: float,
        seconds_needed: float = 0,
        defaults: Sequence[Caveat] = (),
    ) -> None:
        """`fixes` is None if none was looked for. `seconds_needed` estimates a time limit that gives enough trials."""
        self._seconds_needed = seconds_needed
        self._refused = _refused(release)
        shown = False if self._refused else outcome.finishes
        if self._refused:
            caveats = _against_a_refusal(caveats)
        scope = Scope(
            met=caveats,
            met_defaults=defaults,
            passed_trials=outcome.passes,
            unread_validators=release.unread_validators,
        )
        super().__init__(Findings(shown=shown, scopes=[scope], assumed=assumed, seconds=seconds))
        self._outcome = outcome
        self._fixes = fixes
        self.finishes = shown
        self.trials = len(outcome.trials)
        self.failed_trials = len(outcome.failed)
        self.unchanged = release.unchanged
        rows = map(self._row, sorted(release.changes, key=self._rank))
        victims = outcome.sample.preempted if outcome.sample else ()
        self.tables = {
            "workloads": Table.of_rows(_WORKLOADS, list(rows)),
            "fixes": Table.of_rows(
                {"kind": str, "change": str, "trials": int, "targets": list[str]},
                [(fix.kind, fix.text, fix.trials, fix.amendment.targets()) for fix in fixes or ()],
            ),
            "preempted": Table.of_rows(
                {"pod": str, "workload": str, "node": str, "priority": int, "returns": bool}, list(victims)
            ),
        }
        self._on_delete = [change.key for change in release.changes if _keeps_old_pods(change)]
        self.warnings += [
            f"{' '.join(key)} is updated OnDelete, so its old pods stay as they are." for key in self._on_delete
        ]
        self.warnings += self._daemon_sets_without_nodes()

    def _rank(self, change: WorkloadChange) -> tuple[bool, int]:
        return not change.objection, -len(self._outcome.failures_of(change.key))

    def _daemon_sets_without_nodes(self) -> Iterator[str]:
        for row in self.tables["workloads"].rows():
            if row["kind"] == "DaemonSet" and row["pods"] == 0 and not row["reason"]:
                loss = f", so it loses its {counted(row['peak_pods'], 'pod')}" if row["peak_pods"] else ""
                yield f"DaemonSet {row['workload']} matches no node{loss}."

    def _row(self, change: WorkloadChange) -> tuple[Any, ...]:
        key = change.key
        outcome = self._outcome
        failures = outcome.failures_of(key)
        finishes = self._claims.proved(False if change.objection else outcome.verdict_on(key))
        head = (key.name, key.kind, change.kind, finishes, len(failures))
        if change.objection:
            return (*head, None, None, None, None, None, f"The API server refuses it: {change.objection}.")
        if not outcome.trials:
            return (*head, None, None, None, None, None, None)
        progress = (failures or outcome.trials)[0].progress[key]
        peak = max(trial.progress[key].peak_pods for trial in outcome.trials)
        reason = progress.obstacle.reason if progress.obstacle else None
        return (*head, progress.wanted, progress.updated, progress.old, progress.pending, peak, reason)

    def _say_yes(self) -> str:
        if not len(self.tables["workloads"]):
            return "The release finishes: it changes no workload."
        return f"The release finishes{self._conditions()}: {self._rolled()}.{self._evictions()}"

    def _conditions(self) -> str:
        """What a yes needs and no input can show."""
        workloads = self.tables["workloads"]
        if len(workloads) == len(self._on_delete):
            return ""
        steps = "its pauses and analyses pass and " if "Rollout" in workloads.columns["kind"] else ""
        return f" if {steps}its new pods become ready"

    def _say_no(self) -> str:
        return f"The release does not finish. {self._where_it_sticks()}"

    def _say_found(self) -> str:
        if self._outcome.has_too_few_trials and self._shown is None:
            found = f"the time allowed for {counted(self.trials, 'trial')}, which is too few; raise the time limit"
            found += (
                f", to about {math.ceil(self._seconds_needed / 10) * 10:,} seconds."
                if self._seconds_needed > 1
                else "."
            )
            return f"{found} {self._where_it_sticks()}".strip()
        if self._refused:
            return f"the release is refused. {self._where_it_sticks()}"
        if self._shown is False:
            return f"the release sticks in every trial. {self._where_it_sticks()}"
        if self.failed_trials:
            chance = f"it is up to chance, as the release sticks in {self.failed_trials} of {self.trials} trials."
            return f"{chance} {self._where_it_sticks()}"
        if self._outcome.sample and (jobs := self._outcome.sample.waited_for):
            return (
                f"the release may stick until {listing(map(' '.join, jobs))} has ended. If that is soon enough, give "
                "it the annotation podfit/duration."
            )
        return f"{self._rolled()}." if len(self.tables["workloads"]) else "the release changes no workload."

    def _rolled(self) -> str:
        rolled = len(self.tables["workloads"]) - len(self._on_delete)
        phrases = []
        if rolled:
            how = ", and would in any order" if self._outcome.is_proved else f" in all {self.trials} trials"
            phrases.append(f"{counted(rolled, 'workload')} rolled out{how}")
        if self._on_delete:
            phrases.append(f"no pod of {listing(map(' '.join, self._on_delete))} is updated until it is deleted")
        return ", and ".join(phrases)

    def _evictions(self) -> str:
        returns = self.tables["preempted"].columns["returns"]
        if not returns:
            return ""
        stranded = "" if all(returns) else ", and not all find a node again"
        return f" It may preempt {counted(len(returns), 'pod')} of other workloads{stranded}."

    def _where_it_sticks(self) -> str:
        stuck = [row for row in self.tables["workloads"].rows() if row["reason"]]
        if not stuck:
            return ""
        first = stuck[0]
        others = f" Also stuck: {listing(row['workload'] for row in stuck[1:])}." if stuck[1:] else ""
        subject = f"{first['kind']} {first['workload']}"
        if self._refused:
            return f"The API server refuses {subject}: {self._refused[0].objection}.{others}"
        return (
            f"{subject} sticks with {first['updated']:,} of {first['pods']:,} pods updated. {first['reason']}{others}"
        )

    def summary(self) -> Iterator[str | Section]:
        for number, fix in enumerate(self._fixes or ()):
            yield f"{'Or' if number else 'The smallest fix found, checked by rolling again'}: {fix.text}."
        if self._fixes is not None and not self._fixes:
            yield "No fix was found among other strategies, quotas, rules and more nodes, in the time allowed."
        immutable = [each.key for each in self._refused if each.objection.endswith(IMMUTABLE)]
        if jobs := [key.name for key in immutable if key.kind == "Job"]:
            yield f"A Job cannot be updated, so give it a new name, or delete it before the release: {listing(jobs)}."
        if others := [" ".join(key) for key in immutable if key.kind != "Job"]:
            yield f"An immutable field must keep its live value, unless the object is made anew: {listing(others)}."
        if self.unchanged:
            yield f"It leaves {counted(self.unchanged, 'workload')} unchanged."
        workloads = self.tables["workloads"]
        shown = ("workload", "kind", "change", "finishes", "pods", "updated", "peak_pods")
        yield Section(
            "Workloads", Table({name: _WORKLOADS[name] for name in shown}, [workloads.columns[name] for name in shown])
        )
        stuck = [(row["workload"], row["failed_trials"], row["reason"]) for row in workloads.rows() if row["reason"]]
        if len(stuck) > 1:
            yield Section(
                "Where they stick", Table.of_rows({"workload": str, "failed_trials": int, "reason": str}, stuck)
            )
        yield Section("Preempted", self.tables["preempted"])
