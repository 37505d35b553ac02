"""The answer of `make_room`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from podfit.answer import Figure, Frame, YesOrNo
from podfit.claims import Findings, Scope, pending_templates
from podfit.diagnosis.pins import pinned_section, such_as
from podfit.diagnosis.unplaced import why_section
from podfit.encoding.caveats import listing
from podfit.encoding.disruption import Pin
from podfit.encoding.errors import InputError
from podfit.encoding.model import Pod
from podfit.encoding.node_loss import Fate, fate
from podfit.output.tables import Section, Table
from podfit.output.text import counted
from podfit.questions.make_room.plans import RoomPlan
from podfit.questions.queueing import caveats_of_unplaced
from podfit.runbooks.answers import RunbookAnswer
from podfit.runbooks.steps import Runbook
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.disruptions import evict
from podfit.solver.placement import BatchPlacement, Policy

By = Literal["moving", "evicting"]
_STEPS = {"action": str, "subject": str, "cordoned": list[str]}


@dataclass(frozen=True, kw_only=True)
class FoundRoom:
    """What the search for room found."""

    by: By
    policy: Policy
    plan: RoomPlan
    best: RoomPlan
    """The best that was found for pods that are bound as planned. Under the optimal policy it is `plan`."""
    bound: int
    """No plan that admits as much as `best` has fewer moves or evictions."""
    optimal: bool
    """Of `best`."""
    impossible: bool
    """It is proved that no plan admits every pending pod."""
    undisturbed: BatchPlacement
    """What could be placed with every running pod where it is."""
    has_ample_room: bool
    """Any scheduler places every pod, so that no trial is needed."""
    is_changing: bool
    """Pods that are in the cluster get nodes before any step, and chance decides which."""
    is_tested: bool
    """The plan has had all the trials that it needs."""


def _workload_of(pod: Pod) -> str:
    """A pod with no owner stands for itself."""
    return pod.template.workload.name if pod.template.workload else pod.name


class Disruption(RunbookAnswer):
    """The answer of `make_room`. Carry out the `steps`, or export them as a script.

    `value` is the number of moves and evictions, and no plan that admits as much has fewer than `bound`.
    `kube_scheduler` has the pods that it has `placed` with no running pod disturbed. Under the kube policy, the tables
    are those of the worst trial.
    """

    question = "make-room"
    fits = YesOrNo(
        "True if the plan places every pending pod, False if it is proved that no plan does, otherwise None."
    )
    by = Figure[By]('How room is made: "moving" or "evicting".')
    policy = Figure[Policy]('Who places the pods: "kube" for kube-scheduler, or "optimal" if each is bound as planned.')
    placed = Figure[int]("How many pending pods the plan places.")
    wanted = Figure[int]("How many pods want a node.")
    best_placed = Figure[int]("How many the best plan found places, if each pod is bound as planned.")
    trials = Figure[int]("In how many trials the steps were played, apart from those on which they were chosen.")
    failed_trials = Figure[int]("Those of them that went worse than any on which the steps were chosen.")
    steps = Frame(
        "`action` (evict, apply or wait), `subject`, and all the nodes that are `cordoned` meanwhile, in order. "
        "It is empty under the optimal policy."
    )
    moves = Frame("`pod`, `from`, `to`. Each pod is running again before the next is evicted.")
    evictions = Frame(
        "`pod`, `node`, `priority`, `gang`, `lost` for a pod that nothing will create again, and `preempted` for one "
        "that kube-scheduler evicts by itself."
    )
    placements = Frame("`pod`, `node`, in binding order.")
    unplaced = Frame("`pod`, `reason`, `message`: the pods that the plan leaves out.")

    def __init__(
        self, cluster: Cluster, found: FoundRoom, assumed: Collection[str], seconds: float, notes: list[str]
    ) -> None:
        plan = found.plan
        outcome = plan.outcome
        self.cluster = cluster
        self.prepared = outcome.prepared
        self.own_nodes = len(cluster.snapshot.nodes)
        self._found = found
        self.by = found.by
        self.policy = found.policy
        self.placed = len(outcome.placements)
        self.wanted = self.placed + len(outcome.unplaced)
        best = max(found.best, plan, key=lambda each: each.placed_by_priority)
        self.best_placed = len(best.outcome.placements)
        self.trials = plan.trials
        self.failed_trials = plan.failed_trials
        self.disruptions = plan.disruptions
        self._falls_short = plan.placed_by_priority < found.best.placed_by_priority
        # With preemption a plan may admit more than the best moves do, and their bound is then not about it.
        is_bounded = plan.placed_by_priority == found.best.placed_by_priority or not (
            self._falls_short or plan.preempted
        )
        fits = None
        if self.placed == self.wanted:
            fits = True if found.is_tested else None
        elif found.impossible or cluster.snapshot.refused:
            fits = False
        kube = found.undisturbed.kube
        super().__init__(
            Findings(
                shown=fits,
                scopes=[replace(self._scope(fits), needs_refused=True)],
                assumed=assumed,
                value=self.disruptions,
                bound=min(found.bound, self.disruptions) if is_bounded else 0,
                optimal=found.optimal and is_bounded and self.disruptions <= found.best.disruptions,
                kube_scheduler={"placed": len(self.prepared.daemons) + len(kube.plan) if kube.finished else None},
                seconds=seconds,
            ),
            cluster,
        )
        self.fits = fits
        self._pinned = [(name, pin) for name, pin in outcome.pins.items() if pin and pin is not Pin.DAEMON]
        self.tables = {
            "moves": outcome.moves,
            "evictions": self._evictions(),
            "placements": outcome.placements,
            "unplaced": outcome.unplaced,
            "steps": Table.of_rows(_STEPS, list(self._steps())),
        }
        self.warnings = self.prepared.warnings + self._losses() + notes

    def _scope(self, fits: bool | None) -> Scope:
        found = self._found
        snapshot = self.cluster.snapshot
        if fits and not self.disruptions:
            scope = Scope(snapshot, pending_templates(snapshot))
        elif self.by == "evicting":
            scope = Scope(snapshot, pending_templates(snapshot), evicts=bool(self.disruptions), preempts=True)
        else:
            scope = replace(found.plan.outcome.scope(snapshot), preempts=bool(found.plan.preempted))
        if fits is False:
            of_rivals = caveats_of_unplaced(snapshot, found.plan.outcome.unplaced)
            scope = replace(scope, met=[*scope.met, *(each for each in of_rivals if each.id == "queue-reclaim")])
        if fits:
            scope = replace(scope, passed_trials=found.plan.trials)
        return replace(scope, scores=self.policy == "kube" and fits is not False and not found.has_ample_room)

    def apply(self) -> Cluster:
        """The cluster with the plan carried out. Evicted pods that have an owner are pending again."""
        plan = self._found.plan
        inventory = self.cluster.inventory
        evict(inventory, [pod for pod in plan.evicted + plan.preempted if pod.node])
        return plan.outcome.apply(Cluster(inventory, self.cluster.options))

    def runbook(self) -> Runbook:
        """The steps as waves. One of them has all the evictions."""
        if self.policy == "optimal":
            raise InputError(
                "the optimal policy's plan needs each pod bound as planned, which cordons and evictions cannot do; "
                "leave out --policy optimal"
            )
        if not self._found.is_tested:
            raise InputError("the time ran out before the plan had its trials; give a longer --time-limit")
        plan = self._found.plan
        # A script lets any pod of negative priority go, so it does not matter which of those the scheduler picks.
        if preempted := [pod.name for pod in plan.preempted if pod.template.spec.priority >= 0]:
            raise InputError(
                f"there is no script, as kube-scheduler preempts pods by itself in this plan, such as {preempted[0]}, "
                "and a script stops when a pod is lost; follow `steps`, or plan again once it has done so"
            )
        return Runbook(plan.waves, tuple(pod.name for pod in plan.preempted))

    def _steps(self) -> Iterator[tuple[str, str, list[str]]]:
        for wave in self._found.plan.waves:
            yield from (("evict", each.pod, list(each.cordoned)) for each in wave.evictions)
            yield from (("apply", name, list(wave.reserved)) for name in self._workloads(wave.applied))
            if wave.admitted:
                yield "wait", listing(self._workloads(wave.admitted)), list(wave.reserved)

    def _workloads(self, pods: Collection[str]) -> list[str]:
        names = set(pods)
        chosen = (pod for pod in self.prepared.snapshot.pods if pod.name in names)
        return list(dict.fromkeys(map(_workload_of, chosen)))

    def _evictions(self) -> Table:
        plan = self._found.plan
        preempted = {pod.name for pod in plan.preempted}
        rows = []
        for pod in sorted(
            plan.evicted + plan.preempted, key=lambda pod: (pod.template.spec.priority, pod.template.gang)
        ):
            template = pod.template
            is_lost = fate(template) is Fate.LOST
            rows.append(
                (
                    pod.name,
                    pod.node or None,
                    template.spec.priority,
                    template.gang or None,
                    is_lost,
                    pod.name in preempted,
                )
            )
        schema = {"pod": str, "node": str, "priority": int, "gang": str, "lost": bool, "preempted": bool}
        return Table.of_rows(schema, rows)

    def _losses(self) -> list[str]:
        lost = [row["pod"] for row in self.tables["evictions"].rows() if row["lost"]]
        if not lost:
            return []
        return [f"An evicted pod with no owner is lost for good: {counted(len(lost), 'pod')}, such as {lost[0]}."]

    def _disruptions_of(self, plan: RoomPlan) -> str:
        planned = counted(plan.disruptions - len(plan.preempted), "move" if self.by == "moving" else "eviction")
        if not plan.preempted:
            return planned
        preempted = f"{counted(len(plan.preempted), 'pod')} that kube-scheduler preempts by itself"
        return f"{planned} and {preempted}" if plan.disruptions > len(plan.preempted) else preempted

    def _about_the_plan(self) -> str:
        if not self.wanted:
            return "there are no pending pods."
        plan = self._found.plan
        steps = self._disruptions_of(plan)
        if self.disruptions and self.bound:
            is_least = self.bound >= self.disruptions
            steps += ", the fewest possible" if is_least else f" (no fewer than {self.bound:,} could do)"
        text = f"{self.placed:,} of {counted(self.wanted, 'pending pod')} placed with {steps}."
        if self.policy == "optimal" and not self._found.has_ample_room:
            text += " Each pod must be bound as planned."
        if plan.most_placed > self.placed:
            text += f" With other ties and orders of arrival, kube-scheduler places up to {plan.most_placed:,}."
        if plan.threat:
            text += f" Beware: {plan.threat}."
        return text + self._about_the_best()

    def _about_the_best(self) -> str:
        """Why the best plan is not the one that is given."""
        found = self._found
        if not self._falls_short:
            return ""
        placed = len(found.best.outcome.placements)
        more = f"places {placed:,}" if placed > self.placed else "places more pods of high priority"
        ending = "no steps were found for kube-scheduler"
        if not found.is_tested:
            ending = "the time ran out before it was tried under kube-scheduler"
        return (
            f" A plan with {self._disruptions_of(found.best)} {more} if each pod is bound as planned "
            f"(--policy optimal), but {ending}{self._why_no_steps()}."
        )

    def _why_no_steps(self) -> str:
        """If the cluster changes by itself, the steps that were tried are those of another plan than the best."""
        found = self._found
        if not found.is_tested:
            return ""
        if found.is_changing and self.by == "moving":
            return " that hold wherever it first puts the pending pods which have room"
        if self.by == "evicting" and not found.plan.refusal:
            return ": replacements of the evicted pods may take the room first, unless you scale their workloads down"
        return f": {found.plan.refusal or 'other pods may take the room first'}"

    def _say_yes(self) -> str:
        return f"Fits: {self._about_the_plan()}"

    def _say_no(self) -> str:
        found = "" if self._proved_best else "in the best plan found, "
        text = f"Does not fit, even by {self.by}: {found}{self._about_the_plan()}"
        if self._pinned:
            text += f" {counted(len(self._pinned), 'running pod')} cannot make way: {such_as(self._pinned)}."
        return text

    def _say_found(self) -> str:
        if self._shown is not None or self._falls_short:
            return self._about_the_plan()
        if self.placed == self.wanted:
            return f"{self._about_the_plan()} The time ran out before other ties and orders of arrival were tried."
        doubt = "The search ended without proving that no plan places them all."
        return f"in the best plan found, {self._about_the_plan()} {doubt}"

    def _advice(self) -> Iterator[str]:
        """Whom the plan leaves out, and how to get steps for them."""
        found = self._found
        left = set(self.tables["unplaced"].columns["pod"])
        counts = Counter(_workload_of(pod) for pod in self.prepared.snapshot.pods if pod.name in left)
        if counts:
            names = [f"{name} ({counted(count, 'pod')})" for name, count in counts.most_common()]
            yield f"Still pending after this plan: {listing(names)}."
        if found.is_changing and self.by == "moving":
            yield (
                "Some pending pods get nodes by themselves, and which moves can work depends on where they land. For "
                "steps that admit more, ask again with a snapshot that is taken once they have."
            )
        elif found.plan.has_rivals and self.by == "moving":
            yield (
                "A pod that waits in the cluster can take the room that a move needs. To rule that out, scale those "
                "workloads down to their running pods, and ask with a new snapshot and their manifests at full size."
            )
        if found.plan.cut_short or not found.is_tested:
            yield "The time ran out before all plans were tried. A longer --time-limit may give steps for more pods."

    def summary(self) -> Iterator[str | Section]:
        if self._falls_short:
            yield from self._advice()
        if self.disruptions:
            undisturbed = self._found.undisturbed
            placed = len(self.prepared.daemons) + len(undisturbed.plan)
            text = f"With no pod disturbed, {'' if undisturbed.optimal else 'at least '}{placed:,} would be placed."
            if self.placed < placed and not self._falls_short:
                text += " This plan places fewer, as it has more of high priority."
            yield text
        if self.trials:
            held = f"{self.trials - self.failed_trials:,} of {counted(self.trials, 'unseen trial')}"
            yield f"With kube-scheduler placing every pod, the plan went as expected in {held}."
        yield from self._steps_section()
        yield Section("Moves, in order", self.tables["moves"])
        yield Section("Evictions", self.tables["evictions"])
        yield Section("Placements", self.tables["placements"])
        yield why_section(self.tables["unplaced"])
        if self.placed < self.wanted:
            yield pinned_section("Running pods that cannot make way", self._pinned)

    def _steps_section(self) -> Iterator[str | Section]:
        waves = self._found.plan.waves
        if len(waves) < 2 and not any(wave.evictions for wave in waves):
            return
        if any(wave.applied for wave in waves):
            yield "Apply the new workloads at their steps, and no sooner."
        rows = [
            (action, subject, listing(nodes) if len(nodes) < 3 else counted(len(nodes), "node"))
            for action, subject, nodes in self._steps()
        ]
        yield Section("Steps, in order", Table.of_rows(dict.fromkeys(_STEPS, str), rows))
