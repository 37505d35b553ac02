"""The cases of `drain`, by the names of their pods and nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from podfit.diagnosis.reasons import Reason, Reasons
from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import device_numbers
from podfit.encoding.constraints import Mask
from podfit.encoding.node_loss import Fate
from podfit.encoding.owners import owner_of
from podfit.encoding.rules.volumes import VolumeBinding, VolumeZone
from podfit.output.text import counted
from podfit.solver.losses.casualties import SCHEDULING_CAUSES, Cause
from podfit.solver.losses.displacement import RunningCluster
from podfit.solver.losses.loss import Loss
from podfit.solver.losses.survival import Survival
from podfit.solver.sequential.kube_placer import KEEP_TOGETHER

_FEW_PODS = 20
"""Where a plan strands more, the summary sets it beside the scheduler's outcome."""


@dataclass(frozen=True)
class DrainCase:
    """What the search showed of one loss."""

    name: str
    cluster: RunningCluster
    loss: Loss
    survives: bool | None
    room: bool | None
    kube_placed: int | None
    trials: int
    failed_trials: int
    layouts: int
    failed_layouts: int

    @cached_property
    def removed(self) -> list[str]:
        return [self.cluster.encoding.nodes.names[node] for node in self.loss.displacement.nodes.tolist()]

    @cached_property
    def pods(self) -> list[str]:
        """The displaced pods whose loss is not accepted, in queue order."""
        return self.cluster.prepared.names(self.loss.displacement.required)

    @cached_property
    def lost(self) -> list[str]:
        """The pods that nothing would create again.

        Of those that share an overdrawn quota, only as many as exceed it.
        """
        every = self.cluster.snapshot.pods
        displacement = self.loss.displacement
        failing = {each.pod for each in displacement.casualties}
        pods = self.cluster.with_fate(displacement.required, Fate.LOST).tolist()
        return [every[pod].name for pod in pods if pod in failing or not every[pod].template.overdraft]

    def with_fate(self, fate: Fate) -> list[str]:
        return self.cluster.prepared.names(self.cluster.with_fate(self.loss.displacement.required, fate))

    @property
    def preempts(self) -> bool:
        """Whether running pods make way, even if the time ran out before it was known which."""
        sample = self.loss.sample
        return bool(sample.preempted) if sample else self.loss.needs_preemption

    @property
    def preempted(self) -> list[str]:
        """The running pods that make way for the displaced ones."""
        return self.cluster.prepared.names(np.array(self.loss.sample.preempted if self.loss.sample else [], np.int64))

    @property
    def must_recover(self) -> list[str]:
        return self.cluster.prepared.names(np.array(self.loss.displacement.must_recover, np.int64))

    @cached_property
    def tied_by_disks(self) -> list[int]:
        """The stranded pods with a disk that none of the remaining nodes reaches, as indices into the snapshot."""
        encoding = self.cluster.encoding
        remaining = np.ones(len(encoding.nodes), bool)
        remaining[self.loss.displacement.nodes] = False

        @cache
        def is_tied(signature: int) -> bool:
            masks = encoding.rules(signature).of_kind(Mask)
            reaches = (each.allowed for each in masks if each.plugin in (VolumeBinding.name, VolumeZone.name))
            return any(each.any() and not (each & remaining).any() for each in reaches)

        stranded = (each.pod for each in self.loss.casualties if each.cause is Cause.NO_NODE)
        return [pod for pod in stranded if is_tied(int(self.cluster.replacement[pod]))]

    @property
    def left_out(self) -> int:
        """How many displaced pods the best plan found has no node for; before any is found, the bound on that."""
        return len(self.pods) - len(self.loss.plan) if self.loss.is_planned else self.loss.least_left_out

    @property
    def is_optimal(self) -> bool:
        """Whether it is shown that no plan strands less."""
        return self.room is not None and (self.room or self.loss.optimal)

    @property
    def kube_stranded(self) -> int | None:
        """How many pods kube-scheduler leaves with no node, of those that matter; None if it was not tried."""
        if self.kube_placed is None:
            return None
        return sum(
            each.cause in SCHEDULING_CAUSES for each in (self.loss.sample.casualties if self.loss.sample else ())
        )

    def badness(self) -> tuple[int, ...]:
        """Sorts the worst first: failures, open cases, then by what is stranded, lost and displaced."""
        survives = [False, None, True].index(self.survives)
        room = [False, None, True].index(self.room)
        failing = len(self.loss.casualties)
        return survives, not self.failed_trials, room, -self.left_out, -failing, -len(self.pods)

    def failure(self) -> str:
        """Why it is not survived, as the end of a sentence."""
        every = self.cluster.snapshot.pods
        casualties = self.loss.casualties
        counts = Counter(each.cause for each in casualties)
        displaced = counted(len(self.pods), "displaced pod")
        parts = []
        for cause in (
            Cause.EVICTION_REFUSED,
            Cause.NEVER_EVICTED,
            Cause.NOT_REPLACED,
            Cause.SENT_TO_DEAD_NODE,
            Cause.AWAY_FROM_DISK,
        ):
            if first := next((each for each in casualties if each.cause is cause), None):
                others = f" and {counts[cause] - 1:,} more" if counts[cause] > 1 else ""
                verb = "cannot be evicted" if cause is Cause.EVICTION_REFUSED else "would not come back"
                parts.append(f"{every[first.pod].name}{others} {verb}: {first.message}")
        if refused := next((each for each in casualties if each.cause is Cause.OVER_QUOTA), None):
            overdraft = every[refused.pod].template.overdraft
            assert overdraft is not None
            how_many = f"at least {counts[Cause.OVER_QUOTA]:,} of {displaced}"
            parts.append(f"{how_many} would not come back, as a replacement {overdraft.limit}")
        by_scheduler = []
        if self._fails_for_lack_of_room:
            parts.append(self._without_room(displaced))
        elif counts[Cause.NO_NODE]:
            up_to = "up to " if self._preempts_more else ""
            by_scheduler.append(f"strands {up_to}{counts[Cause.NO_NODE]:,} of {displaced}")
        if counts[Cause.PREEMPTED]:
            victims = counted(counts[Cause.PREEMPTED], "running pod")
            by_scheduler.append(f"preempts {'at least ' if self._preempts_more else ''}{victims}")
        if by_scheduler:
            parts.append(f"kube-scheduler {' and '.join(by_scheduler)}")
        if counts[Cause.OWNERLESS]:
            parts.append(f"nothing would create {counted(counts[Cause.OWNERLESS], 'ownerless pod')} again")
        text = f"{'; '.join(parts)}."
        if self.room:
            text += " A plan has room for every displaced pod."
        elif self.shortfall():
            text += " No plan has room for all."
        return f"{text} {KEEP_TOGETHER}" if counts[Cause.AWAY_FROM_DISK] else text

    def shortfall(self) -> str:
        """A sentence on what plans leave out, where that is much and `failure` gives the scheduler's outcome."""
        if self.room is not False or self._fails_for_lack_of_room or self.left_out <= _FEW_PODS:
            return ""
        least = self.loss.least_left_out
        if not self.loss.is_planned:
            text = f"every plan leaves out at least {least:,} pods"
        elif self.loss.optimal:
            text = f"the best plan leaves out {self.left_out:,} pods"
        else:
            text = f"the best plan found leaves out {self.left_out:,} pods, and every plan at least {least:,}"
        if self.cluster.expendable[self.loss.displacement.required].any():
            return f"Without preemption, {text}. That counts pods of negative priority too."
        return f"Without preemption, {text}."

    @property
    def _fails_for_lack_of_room(self) -> bool:
        return self.room is False and self.loss.certain is False and not self.preempted

    @property
    def _preempts_more(self) -> bool:
        return self.loss.sample is not None and self.loss.sample.preempts_more

    def _without_room(self, displaced: str) -> str:
        least = self.loss.least_left_out
        if not self.loss.is_planned:
            return f"every plan strands at least {least:,} of {displaced}"
        text = f"it strands {self.left_out:,} of {displaced}"
        if not self.loss.optimal:
            text = f"no plan has room for all. The best one found strands {self.left_out:,} of {displaced}"
            if least > 1:
                text += f", and every plan at least {least:,}"
        if not self.preempted and (self.kube_placed or 0) > len(self.loss.plan):
            text += f" (by priority, not by count: kube-scheduler strands {len(self.pods) - (self.kube_placed or 0):,})"
        return text

    def failure_rows(self) -> Iterator[tuple[str, str, str, str, str]]:
        """The case's rows of `failures`."""
        for each in self.loss.casualties:
            pod = self.cluster.snapshot.pods[each.pod]
            yield self.name, pod.name, owner_of(pod)[1], each.cause.value, each.message

    @cached_property
    def _signatures(self) -> Ints:
        signatures: Ints = self.cluster.replacement[self.loss.displacement.required]
        return signatures

    def placement_rows(self) -> Iterator[tuple[Any, ...]]:
        """The case's rows of `placements`."""
        encoding = self.cluster.encoding
        nodes = encoding.nodes.names
        plan = self.loss.plan
        homes = self.cluster.bindings.node[self.loss.displacement.required].tolist()
        positions = plan.positions_in(self._signatures).tolist()
        for step, (at, node) in enumerate(zip(positions, plan.node.tolist(), strict=True)):
            row: tuple[Any, ...] = (self.name, self.pods[at], nodes[homes[at]], nodes[node])
            if encoding.devices:
                numbers = device_numbers(int(plan.devices[step]))
                row += (numbers[0] if encoding.templates[plan.signature[step]].spec.gpu_share else None, numbers)
            yield row

    def stranded(self) -> tuple[list[tuple[str, str, str]], list[str]]:
        """The name, reason and message of each stranded pod; and the gangs that end below their minimum.

        They are those of the best plan or, where pods are preempted or placeholders left out, kube-scheduler's.
        """
        if self.survives or len(self.loss.plan) == len(self.pods):
            return self._stranded_by_scheduler() if self.preempted else [], []
        is_untried = self.survives is None and self.loss.sample is None
        if self.room is None or not self.loss.is_planned or is_untried:
            why = (Reason.NOT_TRIED.value, "The search ended before this case was decided.")
            return [(self.pods[at], *why) for at in self._left_by_plan], []
        return self._stranded_by_scheduler() if self.preempted else self.stranded_by_plan(), self._broken_gangs()

    def stranded_by_plan(self) -> list[tuple[str, str, str]]:
        """The name, reason and message of each pod that the best plan leaves out."""
        reasons = cache(Reasons(self.cluster.problem(self.loss.displacement), self.loss.plan).why)
        rows = []
        for at in self._left_by_plan:
            reason, message = reasons(int(self._signatures[at]))
            rows.append((self.pods[at], reason.value, message))
        return rows

    @property
    def _left_by_plan(self) -> list[int]:
        """As positions in `pods`."""
        left: list[int] = np.delete(np.arange(len(self.pods)), self.loss.plan.positions_in(self._signatures)).tolist()
        return left

    def _broken_gangs(self) -> list[str]:
        templates = self.cluster.encoding.templates
        if not any(templates[each].gang for each in self._signatures.tolist()):
            return []
        problem = self.cluster.problem(self.loss.displacement)
        placed = self.loss.plan.counts(len(problem.wanted))
        short = {each for quorum in problem.quorums if not quorum.met(placed) for each in quorum.members}
        return sorted({templates[each].gang for each in (*short, *problem.blocked)} - {""})

    def _stranded_by_scheduler(self) -> list[tuple[str, str, str]]:
        every = self.cluster.snapshot.pods
        reasons = {Cause.NO_NODE: Reason.NO_ROOM, Cause.PREEMPTED: Reason.PREEMPTED}
        casualties = (each for each in self.loss.casualties if each.cause in reasons)
        return [(every[each.pod].name, reasons[each.cause].value, each.message) for each in casualties]


def cases_worst_first(survival: Survival) -> list[DrainCase]:
    finished = survival.running.finished
    cases = [
        DrainCase(
            name,
            survival.cluster,
            loss,
            survival.case_survives(name),
            loss.room if finished else None,
            loss.kube_placed if finished else None,
            *survival.trials(name),
            *(survival.case_layouts(name) if finished else (0, 0)),
        )
        for name, loss in survival.losses.items()
    ]
    return sorted(cases, key=DrainCase.badness)
