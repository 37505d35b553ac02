"""The sentences with which `drain` answers."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from podfit.encoding.caveats import listing
from podfit.encoding.node_loss import Fate, NodeLoss
from podfit.output.text import counted
from podfit.questions.drain.findings import DrainFindings

_NOUNS = {NodeLoss.DRAIN: "draining", NodeLoss.OUTAGE: "an outage of", NodeLoss.DELETED: "the loss of"}


class DrainVerdict:
    def __init__(self, found: DrainFindings) -> None:
        self._found = found

    def yes(self) -> str:
        cluster = self._found.survival.cluster
        displaced = np.concatenate([case.loss.displacement.pods for case in self._found.cases])
        which = "every displaced pod that matters" if cluster.expendable[displaced].any() else "every displaced pod"
        sentences = [f"Survives {self._loss()}: kube-scheduler finds a node for {which}."]
        to_delete = [pod.name for pod in cluster.snapshot.pods if pod.awaits_deletion]
        to_delete += [pod for case in self._found.cases for pod in case.with_fate(Fate.REPLACED_ONCE_DELETED)]
        if to_delete:
            sentences.append(
                "But a StatefulSet's pod, or one with a disk of its own, comes back only once someone deletes it by "
                f"force or deletes its dead Node: {listing(dict.fromkeys(to_delete))}."
            )
        if preempted := dict.fromkeys(pod for case in self._found.cases for pod in case.preempted):
            sentences.append(f"To make room it preempts {listing(preempted)}.")
        elif any(case.preempts for case in self._found.cases):
            sentences.append("To make room it may preempt pods of negative priority.")
        if accepted := cluster.terms.accepted:
            sentences.append(f"The loss of {listing(sorted(key for _, key in accepted))} is accepted.")
        if self._found.waiting:
            sentences.append(f"But the cluster has no node for {counted(self._found.waiting, 'pending pod')} as it is.")
        return " ".join(sentences) + self._on_guessed_volumes()

    def no(self) -> str:
        worst = self._found.cases[0]
        if not self._found.label:
            return f"Does not survive {self._loss()}: {worst.failure()}{self._on_guessed_volumes()}"
        outcomes = [case.survives for case in self._found.cases]
        failing = f"{outcomes.count(False):,} of {counted(len(outcomes), 'case')}"
        if untried := self._found.untried():
            failing = f"at least {failing} ({untried:,} not decided)"
        if by_chance := outcomes.count(None) - untried:
            failing += f", and in {by_chance:,} more it is up to chance"
        worst_case = f"The worst is {self._loss(worst.name)}: {worst.failure()}"
        return f"Does not survive {failing}. {worst_case}{self._on_guessed_volumes()}"

    def unknown(self) -> str:
        worst = self._found.cases[0]
        survival = self._found.survival
        if not self._found.running.finished:
            return "the time ran out before the pending pods were placed."
        if survival.survives is False:
            return f"on {self._loss(worst.name)}, {worst.failure()}"
        if self._found.is_untested:
            waiting = counted(self._found.waiting, "pending pod")
            return f"even before a loss the cluster has no node for {waiting}, so it is not tested. `place` says why."
        if worst.loss.is_up_to_chance:
            return (
                "do not count on it. It depends on the order in which pods arrive, and on ties: "
                f"{self._loss(worst.name)} fails in {worst.failed_trials:,} of {worst.trials:,} trials. "
                f"In one, {worst.failure()}"
            )
        if survival.failed_layouts:
            text = "do not count on it. It depends on where kube-scheduler puts the pods that are still pending"
            text += f": {survival.failed_layouts} of the {survival.layouts} layouts that were tried fail"
            text += ", some only at times." if survival.failed_layouts == survival.layouts else "."
            if worst.loss.casualties:
                return f"{text} In one, on {self._loss(worst.name)}, {worst.failure()}"
            return text + next(self._failures_in_other_layouts(), "")
        if untried := self._found.untried():
            undecided = f"{untried:,} of {counted(len(self._found.cases), 'case')}"
            return f"the time ran out with {undecided} undecided. None is proved to fail."
        return f"on {self._loss()}, kube-scheduler finds a node for every displaced pod."

    def _failures_in_other_layouts(self) -> Iterator[str]:
        pods = self._found.survival.cluster.snapshot.pods
        for layout in self._found.survival.other_layouts:
            for name, loss in layout.items():
                for each in loss.casualties:
                    yield f" In one, {pods[each.pod].name} fails {self._loss(name)}: {each.message.removesuffix('.')}."
                if loss.impossible:
                    yield f" In one, there is too little room for {self._loss(name)}."

    def _loss(self, name: str | None = None) -> str:
        """The words for the loss of one case, or else of all."""
        if name is None and self._found.label:
            return f"{_NOUNS[self._found.way]} any one {self._found.label} ({counted(len(self._found.cases), 'case')})"
        return f"{_NOUNS[self._found.way]} {name or self._found.cases[0].name}"

    def _on_guessed_volumes(self) -> str:
        return self._found.guessed_volumes(self._found.cases).after_verdict()
