"""The answer of `drain`."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from podfit.answer import Answer, Figure, Frame, YesOrNo
from podfit.claims import Findings
from podfit.diagnosis.cures import Cure
from podfit.diagnosis.unplaced import UNPLACED
from podfit.encoding.errors import InputError
from podfit.encoding.node_loss import Fate
from podfit.encoding.unknowns import of_all
from podfit.output.placements import pending_warnings, placements_table
from podfit.output.tables import Section, Table
from podfit.questions.drain.cases import DrainCase
from podfit.questions.drain.findings import DrainFindings
from podfit.questions.drain.summary import summary_of
from podfit.questions.drain.verdict import DrainVerdict
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.formats.decoding import suggestion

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
        found: DrainFindings,
        cures: list[Cure],
        assumed: Collection[str],
        seconds: float,
        notes: list[str],
    ) -> None:
        self.cluster = cluster
        self._found = found
        self._cures = cures
        cases = found.cases
        survives = found.if_tested(found.survival.survives)
        rooms = [case.room for case in cases]
        survived = [case.survives for case in cases]
        super().__init__(
            Findings(
                shown=survives,
                scopes=[found.scope(cases)],
                assumed=assumed,
                value=rooms.count(True),
                bound=len(rooms) - rooms.count(False),
                optimal=all(case.is_optimal for case in cases),
                seconds=seconds,
            )
        )
        self.survives = survives
        self.room = found.if_tested(of_all(rooms))
        self.way = found.way.value
        self.trials = sum(case.trials for case in cases)
        self.failed_trials = sum(case.failed_trials for case in cases)
        self.kube_scheduler = {"survives": self.survives, "cases": None if found.untried() else survived.count(True)}
        self.tables = self._case_tables()
        self.warnings = [*found.prepared.warnings, *pending_warnings(found.running), *found.remarks(), *notes]

    def apply(self, case: str | None = None) -> Cluster:
        """The cluster without the nodes of a case, by default the worst, and with the pods where its plan has them.

        The pods that the plan has no node for are pending, and those that nothing creates again are gone.
        """
        import polars as pl

        cases = {each.name: each for each in self._found.cases}
        if case is not None and case not in cases:
            raise InputError(f"case: there is no case {case!r}{suggestion(str(case), cases)}")
        chosen = self._found.cases[0] if case is None else cases[case]
        first = len(self._found.prepared.bound)
        placed_first = placements_table(
            self._found.prepared, self._found.running.pods[first:], self._found.running.bindings[first:]
        )
        moves = self.placements.filter(pl.col("case") == chosen.name, ~pl.col("pod").is_in(chosen.with_fate(Fate.LOST)))
        return self.cluster.bind(placed_first.frame).remove_nodes(*chosen.removed).bind(moves)

    def _case_tables(self) -> dict[str, Table]:
        cases = []
        stranded = []
        for case in self._found.cases:
            rows, gangs = case.stranded()
            cases.append(self._case_row(case, [pod for pod, _, _ in rows], gangs))
            stranded += [(case.name, *row) for row in rows]
        moves: dict[str, Any] = {"case": str, "pod": str, "from": str, "node": str}
        if self._found.survival.cluster.encoding.devices:
            moves |= {"device": int, "devices": list[int]}
        cures = [(each.case, each.kind, each.text, each.workloads, each.survives) for each in self._cures]
        return {
            "cases": Table.of_rows(_CASES, cases),
            "failures": Table.of_rows(_FAILURES, [row for case in self._found.cases for row in case.failure_rows()]),
            "cures": Table.of_rows(_CURES, cures),
            "stranded": Table.of_rows({"case": str, **UNPLACED}, stranded),
            "placements": Table.of_rows(moves, [row for case in self._found.cases for row in case.placement_rows()]),
        }

    def _case_row(self, case: DrainCase, stranded: list[str], gangs: list[str]) -> tuple[Any, ...]:
        claims = of_room = self._claims
        if claims.caveats:
            scope = self._found.scope([case])
            claims = of_room = self._claims.within(scope, case.survives)
            if scope.passed_trials:
                of_room = self._claims.within(replace(scope, passed_trials=0), case.survives)
        survives = claims.proved(self._found.if_tested(case.survives))
        is_decided = (case.room is not None and case.loss.is_planned) or bool(case.survives)
        return (
            case.name,
            case.removed,
            survives,
            of_room.proved(self._found.if_tested(case.room)),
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

    def _say_yes(self) -> str:
        return DrainVerdict(self._found).yes()

    def _say_no(self) -> str:
        return DrainVerdict(self._found).no()

    def _say_found(self) -> str:
        return DrainVerdict(self._found).unknown()

    def summary(self) -> Iterator[str | Section]:
        return summary_of(self._found, self._cures, self.tables)
