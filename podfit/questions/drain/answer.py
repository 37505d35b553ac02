"""The answer of `drain`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from podfit.answer import Answer, Figure, Frame, YesOrNo
from podfit.claims import Findings, Scope, of_all, pending_templates, templates_of
from podfit.diagnosis.cures import Cure
from podfit.diagnosis.unplaced import UNPLACED, why_section
from podfit.encoding.caveats import caveat, listing
from podfit.encoding.errors import InputError
from podfit.encoding.node_loss import Fate, NodeLoss, may_return
from podfit.encoding.owners import owner_of
from podfit.encoding.spec import HOSTNAME, ZONE
from podfit.output.placements import pending_warnings, placements_table
from podfit.output.tables import Section, Table
from podfit.output.text import counted
from podfit.questions.drain.cases import DrainCase
from podfit.questions.guessed_volumes import GuessedVolumes
from podfit.questions.lost_webhooks import caveats_of_lost_webhooks
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.formats.decoding import suggestion
from podfit.scenarios.kinds.storage_guesses import guessed_volumes
from podfit.solver.losses.casualties import Cause
from podfit.solver.losses.displacement import is_untested
from podfit.solver.losses.layouts import MOST_LAYOUTS
from podfit.solver.losses.loss import MOST_TRIALS
from podfit.solver.losses.survival import Survival
from podfit.solver.prepared import Prepared
from podfit.solver.sequential.victims import NEGLIGIBLE_CHANCE

_CASES = {
    "case": str,
    "removed": list[str],
    "survives": bool,
    "room": bool,
    "displaced": int,
    "stranded": list[str],
    "left_out": int,
    "least_left_out": int,
    "lost": list[str],
    "preempted": list[str],
    "to_delete": list[str],
    "broken_gangs": list[str],
    "trials": int,
    "failed_trials": int,
    "layouts": int,
    "failed_layouts": int,
    "status": str,
    "kube_scheduler": dict,
}
_FAILURES = {"case": str, "pod": str, "workload": str, "cause": str, "message": str}
_CURES = {"case": str, "kind": str, "text": str, "workloads": list[str], "survives": bool}
_NOUNS = {NodeLoss.DRAIN: "draining", NodeLoss.OUTAGE: "an outage of", NodeLoss.DELETED: "the loss of"}
_SURVIVE_OPTIONS = {ZONE: "zone", HOSTNAME: "node"}
_CURES_SHOWN = 4
_MANY_WORKLOADS = 20
"""With more that fail, their list no longer shows what they have in common."""


class Drain(Answer):
    """The answer of `drain`.

    `value` is the number of cases that are shown to have room, and `bound` the number that may have.
    `kube_scheduler` has `survives`, and the number of `cases` in which kube-scheduler brings every pod back.
    """

    question = "drain"
    survives = YesOrNo(
        "In all the cases, the cluster's own controllers and scheduler bring every pod back. None if that depends on "
        "the order in which pods arrive, or on ties."
    )
    room = YesOrNo(
        "In all the cases, a plan has room for every displaced pod, even one that nothing creates again, with no "
        "other pod moved or preempted."
    )
    way = Figure[str]('How the nodes are lost: "drain", "outage" or "deleted".')
    trials = Figure[int]("How many times a loss was played through, in all cases together. A proof needs none.")
    failed_trials = Figure[int]("How many of those failed.")
    cases = Frame(
        "Worst first: `case`, the `removed` nodes, `survives`, `room`, the number of pods `displaced`, those that are "
        "`stranded` (null while that is undecided), how many are `left_out` by the best plan found, the "
        "`least_left_out` by any, those that are `lost` as nothing creates them again, those that are `preempted`, "
        "those `to_delete` by force before they come back, `broken_gangs`, `trials`, `failed_trials`, the `layouts` of "
        "the pending pods in which it was judged, `failed_layouts`, `status`, and `kube_scheduler` with `survives` and "
        "`placed`."
    )
    failures = Frame("`case`, `pod`, `workload`, `cause`, `message`: the pods that make each case fail in the cluster.")
    cures = Frame(
        "`case`, `kind`, `text`, the `workloads` that it saves, and whether the case then `survives`: changes that "
        "were tried on the worst cases."
    )
    stranded = Frame("`case`, `pod`, `reason`, `message`: the `stranded` pods of each case.")
    placements = Frame(
        "`case`, `pod`, `from`, `node`, in each case's binding order; `device` and `devices` where GPUs are shared."
    )

    def __init__(
        self,
        cluster: Cluster,
        prepared: Prepared,
        survival: Survival,
        cases: list[DrainCase],
        cures: list[Cure],
        label: str | None,
        assumed: Collection[str],
        seconds: float,
        notes: list[str],
    ) -> None:
        self.cluster = cluster
        self._prepared = prepared
        self._survival = survival
        self._running = survival.running
        self._way = survival.cluster.terms.way
        self._cases = cases
        self._cures = cures
        self._label = label
        self._pending = list({each.caveats: each for each in pending_templates(prepared.snapshot)}.values())
        """One template of a pending pod for each set of caveats, as the scope of every case has them all."""
        self._waiting = self._running.left_out + len(prepared.snapshot.refused)
        """How many pods have no node even before a loss."""
        self._volumes = GuessedVolumes(guessed_volumes(survival.cluster.snapshot.claims, cluster.inventory))
        self._is_untested = is_untested(prepared, self._waiting)
        survives = self._if_tested(survival.survives)
        rooms = [case.room for case in cases]
        survived = [case.survives for case in cases]
        super().__init__(
            Findings(
                shown=survives,
                scopes=[self._scope(cases)],
                assumed=assumed,
                value=rooms.count(True),
                bound=len(rooms) - rooms.count(False),
                optimal=all(case.is_optimal for case in cases),
                seconds=seconds,
            )
        )
        self.survives = survives
        self.room = self._if_tested(of_all(rooms))
        self.way = self._way.value
        self.trials = sum(case.trials for case in cases)
        self.failed_trials = sum(case.failed_trials for case in cases)
        self.kube_scheduler = {"survives": self.survives, "cases": None if self._untried() else survived.count(True)}
        self.tables = self._case_tables()
        self.warnings = [*prepared.warnings, *pending_warnings(self._running), *self._remarks(), *notes]

    def apply(self, case: str | None = None) -> Cluster:
        """The cluster without the nodes of a case, by default the worst, and with the pods where its plan has them.

        The pods that the plan has no node for are pending, and those that nothing creates again are gone.
        """
        import polars as pl

        cases = {each.name: each for each in self._cases}
        if case is not None and case not in cases:
            raise InputError(f"case: there is no case {case!r}{suggestion(str(case), cases)}")
        chosen = self._cases[0] if case is None else cases[case]
        first = len(self._prepared.bound)
        placed_first = placements_table(self._prepared, self._running.pods[first:], self._running.bindings[first:])
        moves = self.placements.filter(pl.col("case") == chosen.name, ~pl.col("pod").is_in(chosen.with_fate(Fate.LOST)))
        return self.cluster.bind(placed_first.frame).remove_nodes(*chosen.removed).bind(moves)

    def _if_tested(self, shown: bool | None) -> bool | None:
        return None if shown and self._is_untested else shown

    def _untried(self) -> int:
        """How many cases the time ran out on."""
        return sum(case.survives is None and not self._survival.may_fail(case.name) for case in self._cases)

    def _scope(self, cases: list[DrainCase]) -> Scope:
        cluster = self._survival.cluster
        displaced = np.concatenate([case.loss.displacement.pods for case in cases])
        templates = [each.replacement or each for each in templates_of(cluster.snapshot, displaced)]
        fails_with_room_to_take = any(not case.survives for case in cases) and bool(cluster.expendable.any())
        must_recover = [pod for case in cases for pod in case.must_recover]
        met = [caveat("unready-pods", *must_recover)] if must_recover else []
        met += self._guessed_volumes(cases).caveats()
        met += caveats_of_lost_webhooks(cluster, [case.loss.displacement for case in cases])
        return Scope(
            cluster.snapshot,
            [*self._pending, *templates],
            evicts=self._way is NodeLoss.DRAIN and len(displaced) > 0,
            preempts=fails_with_room_to_take or any(case.preempts for case in cases),
            scores=self._rests_on_scores(cases),
            met=met,
            removes_pods=len(displaced) > 0,
            passed_trials=min((case.trials for case in cases if case.survives and not case.loss.certain), default=0),
        )

    def _rests_on_scores(self, cases: list[DrainCase]) -> bool:
        """Whether the outcome comes from trials, or from where the pending pods went, and not from a proof."""
        if self._running.placed:
            return True
        proofs = [case.loss.certain is not None or bool(case.loss.displacement.casualties) for case in cases]
        is_proved_no = any(case.survives is False and proved for case, proved in zip(cases, proofs, strict=True))
        return not (is_proved_no or all(proofs))

    def _guessed_volumes(self, cases: list[DrainCase]) -> GuessedVolumes:
        """Those of the pods that the cases displace."""
        if not self._volumes.is_doubted:
            return self._volumes
        displaced = np.concatenate([case.loss.displacement.required for case in cases])
        return self._volumes.used_by(templates_of(self._survival.cluster.snapshot, displaced))

    def _on_guessed_volumes(self) -> str:
        return self._guessed_volumes(self._cases).after_verdict()

    def _remarks(self) -> Iterator[str]:
        cluster = self._survival.cluster
        causes = {each.pod: each.cause for case in self._cases for each in case.loss.displacement.casualties}
        if lost := [cluster.snapshot.pods[pod].name for pod, cause in causes.items() if cause is Cause.OWNERLESS]:
            yield f"Nothing owns these pods, so they are lost with their node: {listing(lost)}."
        if self._way is NodeLoss.DRAIN:
            displaced = np.concatenate([case.loss.displacement.pods for case in self._cases])
            pods = (cluster.snapshot.pods[pod] for pod in displaced.tolist())
            tolerating = {id(each) for each in templates_of(cluster.snapshot, displaced) if may_return(each, self._way)}
            if returning := dict.fromkeys(owner_of(pod)[1] for pod in pods if id(pod.template) in tolerating):
                yield (
                    "These tolerate a cordon, so their pods may go back to a drained node until it is deleted; room is "
                    f"sought for them elsewhere: {listing(returning)}."
                )
        spared = len(cluster.snapshot.nodes) - sum(len(case.removed) for case in self._cases)
        if self._label and spared:
            yield f"In no case, for lack of the label {self._label}: {counted(spared, 'node')}."
        if self._running.finished and not len(self._running.pods):
            yield "No pod runs in the cluster, so there is nothing to strand."

    def _case_tables(self) -> dict[str, Table]:
        cases = []
        stranded = []
        for case in self._cases:
            rows, gangs = case.stranded()
            cases.append(self._case_row(case, [pod for pod, _, _ in rows], gangs))
            stranded += [(case.name, *row) for row in rows]
        moves: dict[str, Any] = {"case": str, "pod": str, "from": str, "node": str}
        if self._survival.cluster.encoding.devices:
            moves |= {"device": int, "devices": list[int]}
        cures = [(each.case, each.kind, each.text, each.workloads, each.survives) for each in self._cures]
        return {
            "cases": Table.of_rows(_CASES, cases),
            "failures": Table.of_rows(_FAILURES, [row for case in self._cases for row in case.failure_rows()]),
            "cures": Table.of_rows(_CURES, cures),
            "stranded": Table.of_rows({"case": str, **UNPLACED}, stranded),
            "placements": Table.of_rows(moves, [row for case in self._cases for row in case.placement_rows()]),
        }

    def _case_row(self, case: DrainCase, stranded: list[str], gangs: list[str]) -> tuple[Any, ...]:
        claims = of_room = self._claims
        if claims.caveats:
            scope = self._scope([case])
            claims = of_room = self._claims.within(scope, case.survives)
            if scope.passed_trials:
                of_room = self._claims.within(replace(scope, passed_trials=0), case.survives)
        survives = claims.proved(self._if_tested(case.survives))
        is_decided = (case.room is not None and case.loss.is_planned) or bool(case.survives)
        return (
            case.name,
            case.removed,
            survives,
            of_room.proved(self._if_tested(case.room)),
            len(case.pods) if case.loss.is_examined else None,
            stranded if is_decided else None,
            case.left_out if case.loss.is_planned else None,
            claims.bound(case.loss.least_left_out),
            case.lost,
            case.preempted if case.loss.sample or not case.preempts else None,
            case.with_fate(Fate.REPLACED_ONCE_DELETED),
            gangs if is_decided else None,
            case.trials,
            case.failed_trials,
            case.layouts,
            case.failed_layouts,
            claims.status(case.is_optimal),
            {"survives": survives, "placed": case.kube_placed},
        )

    def _loss(self, name: str | None = None) -> str:
        """Of one case, or else of all."""
        if name is None and self._label:
            return f"{_NOUNS[self._way]} any one {self._label} ({counted(len(self._cases), 'case')})"
        return f"{_NOUNS[self._way]} {name or self._cases[0].name}"

    def _say_yes(self) -> str:
        cluster = self._survival.cluster
        displaced = np.concatenate([case.loss.displacement.pods for case in self._cases])
        which = "every displaced pod that matters" if cluster.expendable[displaced].any() else "every displaced pod"
        sentences = [f"Survives {self._loss()}: kube-scheduler finds a node for {which}."]
        to_delete = [pod.name for pod in cluster.snapshot.pods if pod.awaits_deletion]
        to_delete += [pod for names in self.tables["cases"].columns["to_delete"] for pod in names]
        if to_delete:
            sentences.append(
                "But a StatefulSet's pod, or one with a disk of its own, comes back only once someone deletes it by "
                f"force or deletes its dead Node: {listing(dict.fromkeys(to_delete))}."
            )
        if preempted := dict.fromkeys(pod for case in self._cases for pod in case.preempted):
            sentences.append(f"To make room it preempts {listing(preempted)}.")
        elif any(case.preempts for case in self._cases):
            sentences.append("To make room it may preempt pods of negative priority.")
        if accepted := cluster.terms.accepted:
            sentences.append(f"The loss of {listing(sorted(key for _, key in accepted))} is accepted.")
        if self._waiting:
            sentences.append(f"But the cluster has no node for {counted(self._waiting, 'pending pod')} as it is.")
        return " ".join(sentences) + self._on_guessed_volumes()

    def _say_no(self) -> str:
        worst = self._cases[0]
        if not self._label:
            return f"Does not survive {self._loss()}: {worst.failure()}{self._on_guessed_volumes()}"
        outcomes = [case.survives for case in self._cases]
        failing = f"{outcomes.count(False):,} of {counted(len(outcomes), 'case')}"
        if untried := self._untried():
            failing = f"at least {failing} ({untried:,} not decided)"
        if by_chance := outcomes.count(None) - untried:
            failing += f", and in {by_chance:,} more it is up to chance"
        worst_case = f"The worst is {self._loss(worst.name)}: {worst.failure()}"
        return f"Does not survive {failing}. {worst_case}{self._on_guessed_volumes()}"

    def _say_found(self) -> str:
        worst = self._cases[0]
        survival = self._survival
        if not self._running.finished:
            return "the time ran out before the pending pods were placed."
        if survival.survives is False:
            return f"on {self._loss(worst.name)}, {worst.failure()}"
        if self._is_untested:
            waiting = counted(self._waiting, "pending pod")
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
        if untried := self._untried():
            undecided = f"{untried:,} of {counted(len(self._cases), 'case')}"
            return f"the time ran out with {undecided} undecided. None is proved to fail."
        return f"on {self._loss()}, kube-scheduler finds a node for every displaced pod."

    def _failures_in_other_layouts(self) -> Iterator[str]:
        pods = self._survival.cluster.snapshot.pods
        for layout in self._survival.other_layouts:
            for name, loss in layout.items():
                for each in loss.casualties:
                    yield f" In one, {pods[each.pod].name} fails {self._loss(name)}: {each.message.removesuffix('.')}."
                if loss.impossible:
                    yield f" In one, there is too little room for {self._loss(name)}."

    def summary(self) -> Iterator[str | Section]:
        worst = self.tables["cases"].rows()[0]
        if not worst["survives"] and (shortfall := self._cases[0].shortfall()):
            yield shortfall
        cures = [each for each in self._cures if each.case == worst["case"]][:_CURES_SHOWN]
        for number, cure in enumerate(cures):
            rest = "" if cure.survives else " Other pods still fail it."
            yield f"{'Or' if number else 'What would help, checked by trying again'}: {cure.text}.{rest}"
        needs_nodes = worst["room"] is False and not any(each.survives for each in cures)
        if needs_nodes and self._way is NodeLoss.OUTAGE and self._label in _SURVIVE_OPTIONS:
            yield f"For the nodes to add, ask `size --survive {_SURVIVE_OPTIONS[self._label]}`."
        yield from self._evidence()
        yield self._cases_section()
        if worst["broken_gangs"]:
            yield f"Gangs left below their minimum by the loss of {worst['case']}: {listing(worst['broken_gangs'])}."
        failures = list(self._cases[0].failure_rows())
        if worst["stranded"] and all(cause == Cause.NO_NODE for _, _, _, cause, _ in failures):
            stranded = self.tables["stranded"].columns
            first = Table(UNPLACED, [stranded[name][: len(worst["stranded"])] for name in UNPLACED])
            yield Section(f"Stranded by the loss of {worst['case']}", why_section(first).table)
        elif failures:
            pods = Counter((workload, cause) for _, _, workload, cause, _ in failures)
            messages = {(workload, cause): message for _, _, workload, cause, message in reversed(failures)}
            rows = [(key[0], count, key[1], messages[key]) for key, count in pods.most_common()]
            schema = {"workload": str, "pods": int, "cause": str, "message": str}
            yield Section(f"What fails in the cluster on the loss of {worst['case']}", Table.of_rows(schema, rows))
            if len(rows) > _MANY_WORKLOADS and worst["left_out"]:
                left_out = Table.of_rows(UNPLACED, self._cases[0].stranded_by_plan())
                yield Section("Why the best plan leaves pods out", why_section(left_out).table)
        if not self._label and self._running.finished:
            moves = self.tables["placements"].columns
            table = Table({"pod": str, "node": str}, [moves["pod"], moves["node"]])
            yield Section("Where the plan puts the pods", table)

    def _evidence(self) -> Iterator[str]:
        """What the outcomes under kube-scheduler rest on."""
        cases = self._cases
        if missed := sum(bool(case.room and case.kube_stranded) for case in cases):
            yield f"kube-scheduler would strand pods in {counted(missed, 'case')} where a plan for all of them exists."
        survival = self._survival
        held_so_far = sum(
            bool(case.loss.survives) and case.survives is None and not case.failed_layouts for case in cases
        )
        if untried := self._untried() - held_so_far:
            yield f"The time ran out before the kube-scheduler policy had finished {counted(untried, 'case')}."
        if held_so_far:
            yield (
                f"Survived so far, but in fewer than the {survival.least_layouts} layouts of the pending pods "
                f"that a yes needs: {counted(held_so_far, 'case')}. A longer time limit gives more."
            )
        survived = [case for case in cases if case.survives]
        by_trials = [case.trials for case in survived if survival.rests_on_trials(case.name)]
        if proved := len(survived) - len(by_trials):
            yield f"In {counted(proved, 'case')} the yes is proved for any arrival order and any choice of nodes."
        if drawn := sum(case.loss.depends_on_draw for case in survived if not survival.rests_on_trials(case.name)):
            yield (
                f"In {counted(drawn, 'case')} the proof needs the scheduler to find a placeholder to preempt. "
                f"A pod misses them all with odds below 1 in {round(1 / NEGLIGIBLE_CHANCE):,}."
            )
        if by_trials:
            least = min(by_trials)
            text = f"In {counted(len(by_trials), 'case')} the yes rests on trials over arrival orders and ties"
            if least < MOST_TRIALS:
                yield f"{text}, as few as {least}; a longer time limit gives more."
            else:
                yield f"{text}, {least:,} or more each."
        if self._running.placed and self._running.finished:
            layouts = min((case.layouts for case in survived), default=survival.layouts)
            more = "; a longer time limit gives more" if survival.survives and layouts < MOST_LAYOUTS else ""
            yield f"The pending pods were tried in {counted(layouts, 'layout')}{more}."

    def _cases_section(self) -> Section:
        rows = [
            (
                case.name,
                len(case.removed),
                row["survives"],
                row["displaced"],
                None if row["stranded"] is None else len(row["stranded"]),
                case.kube_stranded,
                len(case.lost),
                f"{case.failed_trials:,} of {case.trials:,}" if case.trials > 1 else None,
            )
            for case, row in zip(self._cases, self.tables["cases"].rows(), strict=True)
        ]
        schema = {"case": str, "nodes": int, "survives": bool, "displaced": int, "stranded": int}
        schema |= {"under kube-scheduler": int, "lost": int, "failed trials": str}
        columns = Table.of_rows(schema, rows).columns
        if any(case.room is False and not case.loss.optimal for case in self._cases):
            for title, key in (("best plan leaves out", "left_out"), ("any plan at least", "least_left_out")):
                schema[title] = int
                columns[title] = self.tables["cases"].columns[key]
        return Section("Worst first", Table(schema, list(columns.values())))
