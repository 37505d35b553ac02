"""Can I lose these nodes, or any one zone or host?"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

import numpy as np

from podfit.answer import Answer, Frame, YesOrNo
from podfit.arguments import assumed_ids, names_of, search_options
from podfit.claims import Findings, Scope, of_all, pending_templates, templates_of
from podfit.diagnosis.reasons import Reason, Reasons
from podfit.diagnosis.unplaced import UNPLACED, why_section
from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import device_numbers
from podfit.encoding.caveats import listing
from podfit.encoding.errors import InputError
from podfit.encoding.nodes import NodeTable
from podfit.output.placements import pending_warnings, placements_table
from podfit.output.tables import Section, Table
from podfit.output.text import counted
from podfit.questions.topology import unknown_label
from podfit.scenarios.cluster import Cluster, as_cluster
from podfit.scenarios.formats.decoding import located, suggestion
from podfit.scenarios.formats.sources import Source
from podfit.scenarios.names import find_nodes
from podfit.searching import DEFAULT_TIME_LIMIT, searching, stop_warnings
from podfit.solver.losses import Loss, Losses, failure_domains, is_untested
from podfit.solver.prepared import Prepared, prepare_in_queue_order
from podfit.solver.running import Running, schedule_pending

_CASES = {
    "case": str,
    "removed": list[str],
    "survives": bool,
    "room": bool,
    "displaced": int,
    "stranded": list[str],
    "lost": list[str],
    "broken_gangs": list[str],
    "status": str,
    "kube_scheduler": dict,
}


def drain(
    cluster: Cluster | Source,
    node: str | Sequence[str] = (),
    *,
    each: str | None = None,
    assume: str | Sequence[str] = (),
    time_limit: float | timedelta = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
) -> Drain:
    """Lose nodes, and find room for their pods on the others. No other pod moves.

    Parameters
    ----------
    cluster
        A Cluster, or anything that `load` reads.
    node
        The node, or the nodes, to lose together.
    each
        In place of `node`, a node label: the nodes with each of its values are lost in turn.
    assume
        The ids of caveats to accept, so that they no longer stand against the answer.
    time_limit
        Seconds for the whole search.
    seed
        Decides ties.
    deterministic
        Count work in place of time, so that the same input and `seed` always give the same answer.
    """
    names = names_of("node", node)
    if bool(names) == bool(each):
        raise InputError("drain needs either nodes to lose (--node) or a label to go through (--each), not both")
    assumed = assumed_ids(assume)
    options = search_options(time_limit, seed, deterministic)
    cluster = as_cluster(cluster)
    with searching(options) as budget:
        prepared = prepare_in_queue_order(cluster.snapshot)
        nodes = prepared.encoding.nodes
        cases = _each(nodes, each) if each else _named(nodes, names)
        running = schedule_pending(prepared, budget.part(0.5), options.seed)
        losses = Losses.after_scheduling(prepared, running)
        outcomes = losses.lose_each(list(cases.values()), budget, options.seed)
    by_name = dict(zip(cases, outcomes, strict=True))
    return Drain(cluster, prepared, running, losses, by_name, each, assumed, budget.used, stop_warnings(budget))


def _each(nodes: NodeTable, label: str) -> dict[str, Ints]:
    if domains := failure_domains(nodes, label):
        return domains
    raise unknown_label(nodes, label, "each")


def _named(nodes: NodeTable, names: list[str]) -> dict[str, Ints]:
    with located("node"):
        names = find_nodes(names, nodes.index)
    return {listing(names): np.array([nodes.index[name] for name in names], np.int64)}


@dataclass(frozen=True)
class _Case:
    """What the search showed of one loss."""

    name: str
    loss: Loss
    pods: list[str]
    """The displaced pods, in the order of `loss.displaced`."""
    lost: list[str]
    """Those that nothing would create again."""
    room: bool | None
    kube_placed: int | None

    @property
    def left_out(self) -> int:
        """How many displaced pods the best plan found has no node for."""
        return len(self.pods) - len(self.loss.plan)

    @property
    def is_optimal(self) -> bool:
        """Whether it is shown that no plan strands less."""
        return self.room is not None and (self.room or self.loss.optimal)

    @property
    def kube_stranded(self) -> int | None:
        return None if self.kube_placed is None else len(self.pods) - self.kube_placed

    @property
    def survives(self) -> bool | None:
        if self.lost or self.room is False:
            return False
        return None if self.kube_stranded is None else self.kube_stranded == 0

    def badness(self) -> tuple[int, ...]:
        """Sorts the worst first: failures, open cases, then by what is stranded, lost and displaced."""
        order = ([False, None, True].index(each) for each in (self.survives, self.room))
        return *order, -self.left_out, -(self.kube_stranded or 0), -len(self.lost), -len(self.pods)


class Drain(Answer):
    """The answer of `drain`.

    `value` is the number of cases that are shown to have room, and `bound` the number that may have.
    `kube_scheduler` has `survives`, and the number of `cases` in which kube-scheduler brings every pod back.
    """

    question = "drain"
    survives = YesOrNo("In all the cases, the cluster's own controllers and scheduler bring every pod back.")
    room = YesOrNo("In all the cases, a plan has room for every displaced pod, even one that nothing creates again.")
    cases = Frame(
        "Worst first: `case`, the `removed` nodes, `survives`, `room`, the number of pods `displaced`, those that the "
        "best plan leaves `stranded` (null while that is undecided), the ownerless ones that are `lost`, "
        "`broken_gangs`, `status`, and `kube_scheduler` with `survives` and `placed`."
    )
    stranded = Frame("`case`, `pod`, `reason`, `message`: the pods that the best plan of each case has no node for.")
    placements = Frame(
        "`case`, `pod`, `from`, `node`, in each case's binding order; `device` and `devices` where GPUs are shared."
    )

    def __init__(
        self,
        cluster: Cluster,
        prepared: Prepared,
        running: Running,
        losses: Losses,
        outcomes: dict[str, Loss],
        label: str | None,
        assumed: Collection[str],
        seconds: float,
        notes: list[str],
    ) -> None:
        self.cluster = cluster
        self._prepared = prepared
        self._running = running
        self._losses = losses
        self._label = label
        self._pending = pending_templates(prepared.snapshot)
        self._waiting = running.left_out + len(prepared.snapshot.refused)
        """How many pods have no node even before a loss."""
        self._is_untested = is_untested(prepared, self._waiting)
        self._cases = sorted((self._case(name, loss) for name, loss in outcomes.items()), key=_Case.badness)
        survives = self._if_tested(of_all([case.survives for case in self._cases]))
        rooms = [case.room for case in self._cases]
        survived = [case.survives for case in self._cases]
        super().__init__(
            Findings(
                shown=survives,
                scopes=[self._scope(self._cases)],
                assumed=assumed,
                value=rooms.count(True),
                bound=len(rooms) - rooms.count(False),
                optimal=all(case.is_optimal for case in self._cases),
                seconds=seconds,
            )
        )
        self.survives = survives
        self.room = self._if_tested(of_all(rooms))
        self.kube_scheduler = {"survives": self.survives, "cases": None if None in survived else survived.count(True)}
        self.tables = self._case_tables()
        self.warnings = [*prepared.warnings, *pending_warnings(running), *self._remarks(), *notes]

    def apply(self, case: str | None = None) -> Cluster:
        """The cluster without the nodes of a case, by default the worst, and with the pods where its plan has them.

        Stranded pods are pending, and ownerless ones are gone.
        """
        import polars as pl

        cases = {each.name: each for each in self._cases}
        if case is not None and case not in cases:
            raise InputError(f"case: there is no case {case!r}{suggestion(str(case), cases)}")
        chosen = self._cases[0] if case is None else cases[case]
        first = len(self._prepared.bound)
        placed_first = placements_table(self._prepared, self._running.pods[first:], self._running.bindings[first:])
        moves = self.placements.filter(pl.col("case") == chosen.name, ~pl.col("pod").is_in(chosen.lost))
        return self.cluster.bind(placed_first.frame).remove_nodes(*self._removed(chosen)).bind(moves)

    def _case(self, name: str, loss: Loss) -> _Case:
        pods = self._prepared.names(self._running.pods[loss.displaced])
        ownerless = self._losses.ownerless[self._running.bindings.signature[loss.displaced]]
        lost = [pods[at] for at in np.flatnonzero(ownerless).tolist()]
        if not self._running.finished:
            return _Case(name, loss, pods, lost, room=None, kube_placed=None)
        return _Case(name, loss, pods, lost, room=loss.survives, kube_placed=loss.kube_placed if pods else 0)

    def _if_tested(self, shown: bool | None) -> bool | None:
        return None if shown and self._is_untested else shown

    def _scope(self, cases: list[_Case]) -> Scope:
        displaced = self._running.pods[np.concatenate([case.loss.displaced for case in cases])]
        snapshot = self._prepared.snapshot
        return Scope(snapshot, [*self._pending, *templates_of(snapshot, displaced)])

    def _removed(self, case: _Case) -> list[str]:
        return [self._prepared.encoding.nodes.names[node] for node in case.loss.nodes.tolist()]

    def _remarks(self) -> Iterator[str]:
        if lost := [pod for case in self._cases for pod in case.lost]:
            yield f"Nothing owns these pods, so they are lost with their node: {listing(lost)}."
        spared = len(self._prepared.snapshot.nodes) - sum(len(case.loss.nodes) for case in self._cases)
        if self._label and spared:
            yield f"In no case, for lack of the label {self._label}: {counted(spared, 'node')}."
        if self._running.finished and not len(self._running.pods):
            yield "No pod runs in the cluster, so there is nothing to strand."

    def _case_tables(self) -> dict[str, Table]:
        cases = []
        stranded = []
        placements: list[tuple[Any, ...]] = []
        for case in self._cases:
            signatures = self._running.bindings.signature[case.loss.displaced]
            positions = case.loss.positions(signatures)
            left = np.delete(np.arange(len(case.pods)), positions)
            left_pods = [case.pods[at] for at in left.tolist()]
            reasons, gangs = self._why(case, signatures[left].tolist())
            cases.append(self._case_row(case, left_pods, gangs))
            stranded += [(case.name, pod, *why) for pod, why in zip(left_pods, reasons, strict=True)]
            placements += self._moves(case, positions)
        moves: dict[str, Any] = {"case": str, "pod": str, "from": str, "node": str}
        if self._prepared.encoding.devices:
            moves |= {"device": int, "devices": list[int]}
        return {
            "cases": Table.of_rows(_CASES, cases),
            "stranded": Table.of_rows({"case": str, **UNPLACED}, stranded),
            "placements": Table.of_rows(moves, placements),
        }

    def _case_row(self, case: _Case, stranded: list[str], gangs: list[str]) -> tuple[Any, ...]:
        claims = self._claims.within(self._scope([case]))
        survives = claims.proved(self._if_tested(case.survives))
        is_decided = case.room is not None
        return (
            case.name,
            self._removed(case),
            survives,
            claims.proved(self._if_tested(case.room)),
            len(case.pods) if self._running.finished else None,
            stranded if is_decided else None,
            case.lost,
            gangs if is_decided else None,
            claims.status(case.is_optimal),
            {"survives": survives, "placed": case.kube_placed},
        )

    def _moves(self, case: _Case, positions: Ints) -> Iterator[tuple[Any, ...]]:
        """The case's rows of `placements`. `positions` says where in `case.pods` each pod of its plan stands."""
        encoding = self._prepared.encoding
        nodes = encoding.nodes.names
        plan = case.loss.plan
        homes = self._running.bindings.node[case.loss.displaced].tolist()
        for step, (at, node) in enumerate(zip(positions.tolist(), plan.node.tolist(), strict=True)):
            row: tuple[Any, ...] = (case.name, case.pods[at], nodes[homes[at]], nodes[node])
            if encoding.devices:
                numbers = device_numbers(int(plan.devices[step]))
                row += (numbers[0] if encoding.templates[plan.signature[step]].spec.gpu_share else None, numbers)
            yield row

    def _why(self, case: _Case, signatures: list[int]) -> tuple[list[tuple[str, str]], list[str]]:
        """The reason and the message for each stranded pod, and the gangs that end below their minimum."""
        if not signatures:
            return [], []
        if case.room is None:
            return [(Reason.NOT_TRIED.value, "The search ended before this case was decided.")] * len(signatures), []
        problem = self._losses.problem(case.loss)
        why = cache(Reasons(problem, case.loss.plan).why)
        placed = case.loss.plan.counts(len(problem.wanted))
        short = {each for quorum in problem.quorums if not quorum.met(placed) for each in quorum.members}
        gangs = {problem.encoding.templates[each].gang for each in (*short, *problem.blocked)}
        return [(why(each)[0].value, why(each)[1]) for each in signatures], sorted(gangs - {""})

    def _loss(self) -> str:
        if self._label:
            return f"the loss of any one {self._label} ({counted(len(self._cases), 'case')})"
        return f"the loss of {self._cases[0].name}"

    def _say_yes(self) -> str:
        text = f"Survives {self._loss()}: kube-scheduler finds a node for every displaced pod."
        if self._waiting:
            text += f" But the cluster has no node for {counted(self._waiting, 'pending pod')} as it is."
        return text

    def _say_no(self) -> str:
        worst = self._cases[0]
        if not self._label:
            return f"Does not survive {self._loss()}: {self._failure(worst)}"
        outcomes = [case.survives for case in self._cases]
        failing = f"{outcomes.count(False):,} of {counted(len(outcomes), 'case')}"
        if None in outcomes:
            failing = f"at least {failing} ({outcomes.count(None):,} not decided)"
        return f"Does not survive {failing}. The worst is {worst.name}: {self._failure(worst)}"

    def _failure(self, case: _Case) -> str:
        """Why a case is not survived."""
        displaced = counted(len(case.pods), "displaced pod")
        if case.room is False:
            who = "it" if case.loss.optimal else "no plan has room for all, and the best one found"
            text = f"{who} strands {case.left_out:,} of {displaced}."
            if case.kube_stranded is not None and case.kube_stranded < case.left_out:
                text += f" The plan goes by priority, not by count: kube-scheduler strands {case.kube_stranded:,}."
            return text
        if case.kube_stranded:
            cause = f"kube-scheduler strands {case.kube_stranded:,} of {displaced}."
        else:
            cause = f"nothing would create {counted(len(case.lost), 'ownerless pod')} again."
        if self.room:
            return f"{cause} A plan has room for every displaced pod."
        return cause

    def _say_found(self) -> str:
        outcomes = [case.survives for case in self._cases]
        if not self._running.finished:
            return "the time ran out before the pending pods were placed."
        if False in outcomes:
            return f"on the loss of {self._cases[0].name}, {self._failure(self._cases[0])}"
        if self._is_untested:
            waiting = counted(self._waiting, "pending pod")
            return f"even before a loss the cluster has no node for {waiting}, so it is not tested. `place` says why."
        if None in outcomes:
            undecided = f"{outcomes.count(None):,} of {counted(len(outcomes), 'case')}"
            return f"the time ran out with {undecided} undecided. None is proved to fail."
        return f"on {self._loss()}, kube-scheduler finds a node for every displaced pod."

    def summary(self) -> Iterator[str | Section]:
        if missed := sum(bool(case.room and case.kube_stranded) for case in self._cases):
            yield f"kube-scheduler would strand pods in {counted(missed, 'case')} where a plan for all of them exists."
        if untried := sum(case.kube_placed is None for case in self._cases):
            yield f"The time ran out before the kube-scheduler policy had finished {counted(untried, 'case')}."
        rows = self.tables["cases"].rows()
        shown = [
            (
                case.name,
                len(row["removed"]),
                row["survives"],
                row["displaced"],
                None if row["stranded"] is None else len(row["stranded"]),
                case.kube_stranded,
                len(case.lost),
            )
            for case, row in zip(self._cases, rows, strict=True)
        ]
        schema = {"case": str, "nodes": int, "survives": bool, "displaced": int, "stranded": int}
        yield Section("Worst first", Table.of_rows(schema | {"under kube-scheduler": int, "ownerless": int}, shown))
        worst = rows[0]
        if worst["broken_gangs"]:
            yield f"Gangs left below their minimum by the loss of {worst['case']}: {listing(worst['broken_gangs'])}."
        if worst["stranded"]:
            stranded = self.tables["stranded"].columns
            first = Table(UNPLACED, [stranded[name][: len(worst["stranded"])] for name in UNPLACED])
            yield Section(f"Stranded by the loss of {worst['case']}", why_section(first).table)
        if not self._label and self._running.finished:
            moves = self.tables["placements"].columns
            yield Section(
                "Where the plan puts the pods", Table({"pod": str, "node": str}, [moves["pod"], moves["node"]])
            )
