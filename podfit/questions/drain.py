"""Can I lose these nodes, or any one zone or host?"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from podfit.answer import Answer, Frame, Section
from podfit.diagnosis.reasons import Reason, Reasons
from podfit.diagnosis.unplaced import UNPLACED, why_section
from podfit.encoding.arrays import Ints, split_by
from podfit.encoding.bindings import device_numbers
from podfit.encoding.errors import InputError
from podfit.encoding.nodes import NodeTable
from podfit.encoding.spec import HOSTNAME
from podfit.output.tables import Table
from podfit.output.text import counted
from podfit.questions.parts.running import Running
from podfit.scenarios.copies import as_if_pending
from podfit.scenarios.formats.decoding import suggestion
from podfit.scenarios.notes import listing
from podfit.searching import DEFAULT_TIME_LIMIT, searching, stop_warnings
from podfit.solver.budget import Budget
from podfit.solver.losses import Loss, Losses
from podfit.solver.prepared import Prepared

if TYPE_CHECKING:
    from podfit.scenarios.cluster import Cluster

_FEW_PODS = 1000
"""Up to this many displaced pods in all, the plans shown are kube-scheduler's own even where any plan would do."""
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
    cluster: Cluster,
    node: str | Sequence[str] = (),
    *,
    each: str | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
) -> Drain:
    """Lose nodes, and find room for their pods on the others. No other pod moves.

    Parameters
    ----------
    node
        The node, or the nodes, to lose together.
    each
        In place of `node`, a node label: the nodes with each of its values are lost in turn.
    time_limit
        Seconds for all the cases together.
    """
    names = [node] if isinstance(node, str) else list(node or ())
    if bool(names) == bool(each):
        raise InputError("drain needs either nodes to lose (--node) or a label to go through (--each), not both")
    with searching(time_limit, seed, deterministic) as budget:
        prepared = Prepared(cluster.snapshot)
        nodes = prepared.encoding.nodes
        cases = _each(nodes, each) if each else _named(nodes, names)
        running = Running(prepared, budget.part(0.5), seed)
        started = {prepared.encoding.templates[one].gang for one in np.flatnonzero(running.state.bound).tolist()}
        gangs = prepared.problem.gangs
        gangs = {name: replace(gang, satisfied=True) if name in started else gang for name, gang in gangs.items()}
        losses = Losses(running.state, running.bindings, gangs)
        outcomes = _decide(losses, list(cases.values()), budget, seed)
    return Drain(
        cluster, prepared, running, losses, dict(zip(cases, outcomes, strict=True)), each, stop_warnings(budget)
    )


def domains_of(nodes: NodeTable, label: str, option: str) -> dict[str, Ints]:
    """The nodes that have each value of a label."""
    column, codes = nodes.labels.column(label)
    if not codes:
        known = sorted({key for node in nodes.nodes for key in node.labels})
        ending = [key for key in known if key.lower().endswith(f"/{label.lower()}")]
        hint = f"; did you mean {ending[0]!r}?" if ending else suggestion(label, known)
        raise InputError(f"{option}: no node has the label {label!r}{hint}")
    return dict(zip(codes, split_by(column, len(codes)), strict=True))


def _each(nodes: NodeTable, label: str) -> dict[str, Ints]:
    """A node with no hostname label is still a host."""
    if label != HOSTNAME or not len(nodes):
        return domains_of(nodes, label, "each")
    hosts: dict[str, list[int]] = {}
    for number, node in enumerate(nodes.nodes):
        hosts.setdefault(node.labels.get(HOSTNAME, node.name), []).append(number)
    return {host: np.array(members, np.int64) for host, members in hosts.items()}


def _named(nodes: NodeTable, names: list[str]) -> dict[str, Ints]:
    names = list(dict.fromkeys(names))
    for name in names:
        if name not in nodes.index:
            raise InputError(f"node: there is no node {name!r}{suggestion(name, nodes.names)}")
    return {listing(names): np.array([nodes.index[name] for name in names], np.int64)}


def _decide(losses: Losses, cases: list[Ints], budget: Budget, seed: int) -> list[Loss]:
    """Every case has the cheap steps before any has a dear one, so that a hard case cannot starve the rest."""
    outcomes = [losses.untried(nodes) for nodes in cases]

    def go_round(
        name: str, is_open: Callable[[Loss], bool], step: Callable[[Loss, Budget], Loss], within: Budget, shares: int
    ) -> None:
        """The largest case first. Each may take up to `shares` even shares of the time that is left."""
        waiting = [number for number, loss in enumerate(outcomes) if len(loss.displaced) and is_open(loss)]
        waiting.sort(key=lambda number: -len(outcomes[number].displaced))
        for done, number in enumerate(waiting):
            if not within.left:
                return
            within.report(f"{name}: case {done + 1:,} of {len(waiting):,}")
            within.count(1e-3)
            outcomes[number] = step(outcomes[number], within.part(min(shares / (len(waiting) - done), 1)))

    def kube(loss: Loss, part: Budget) -> Loss:
        return losses.under_kube(loss, part, seed)

    def search(loss: Loss, part: Budget) -> Loss:
        return losses.at_best(loss, part, seed)

    if sum(len(loss.displaced) for loss in outcomes) > _FEW_PODS:
        go_round("a first look", lambda _: True, lambda loss, _: losses.at_a_glance(loss), budget.part(0.9), 1)
    go_round("the kube policy", lambda loss: loss.kube_placed is None, kube, budget.part(0.5), 20)
    go_round("the search", lambda loss: loss.survives is None, search, budget.part(0.7), 1)
    go_round("the kube policy", lambda loss: loss.kube_placed is None, kube, budget.part(0.6), len(cases))
    go_round("the search", lambda loss: loss.survives is None, search, budget, 2)
    go_round("the search", lambda loss: not (loss.survives or loss.optimal), search, budget, 1)
    return outcomes


class Drain(Answer):
    """The answer of `drain`."""

    question = "drain"
    cases = Frame()
    """`case`, `removed`, `survives`, `room`, `displaced`, `stranded`, `lost`, `broken_gangs`, `status`,
    `kube_scheduler`."""
    stranded = Frame()
    """`case`, `pod`, `reason`, `message`: the pods that have no room."""
    placements = Frame()
    """`case`, `pod`, `from`, `node`, in each case's binding order; `device` and `devices` where GPUs are shared."""

    def __init__(
        self,
        cluster: Cluster,
        prepared: Prepared,
        running: Running,
        losses: Losses,
        outcomes: dict[str, Loss],
        label: str | None,
        notes: list[str],
    ) -> None:
        self._prepared, self._running, self._losses, self._label = prepared, running, losses, label
        displaced = running.pods[np.concatenate([loss.displaced for loss in outcomes.values()])]
        assumed, self._unmodelled = as_if_pending(cluster, prepared.names(self._one_of_each_template(displaced)))
        self._sure = running.finished and not self._unmodelled
        rows = sorted((self._case(name, loss) for name, loss in outcomes.items()), key=lambda each: _badness(each[0]))
        self._rows = [dict(zip(_CASES, case, strict=True)) for case, _, _ in rows]
        moves: dict[str, Any] = {"case": str, "pod": str, "from": str, "node": str}
        if prepared.encoding.devices:
            moves |= {"device": int, "devices": list[int]}
        self.tables = {
            "cases": Table.of_rows(_CASES, [case for case, _, _ in rows]),
            "stranded": Table.of_rows({"case": str, **UNPLACED}, [row for _, stranded, _ in rows for row in stranded]),
            "placements": Table.of_rows(moves, [row for _, _, placements in rows for row in placements]),
        }
        self.survives = _of_all([row["survives"] for row in self._rows])
        """In all the cases, every pod comes back."""
        self.room = _of_all([row["room"] for row in self._rows])
        """In all the cases, there is room for every displaced pod, whether or not anything would create it again."""
        self._lost = [pod for row in self._rows for pod in row["lost"]]
        if self._lost:
            notes.append(f"Nothing owns these pods, so they are lost with their node: {listing(self._lost)}.")
        if label and (spared := len(prepared.snapshot.nodes) - sum(len(loss.nodes) for loss in outcomes.values())):
            notes.append(f"In no case, for lack of the label {label}: {counted(spared, 'node')}.")
        if not len(running.pods):
            notes.append("No pod runs in the cluster, so there is nothing to strand.")
        self.warnings = [*dict.fromkeys([*self._unmodelled, *prepared.warnings, *assumed, *running.warnings, *notes])]

    def _one_of_each_template(self, pods: Ints) -> Ints:
        return pods[np.unique(self._prepared.encoding.signatures.twin_of_pod[pods], return_index=True)[1]]

    def _case(self, name: str, loss: Loss) -> tuple[tuple[Any, ...], list[tuple[Any, ...]], list[tuple[Any, ...]]]:
        """Its row of `cases`, and its rows of `stranded` and of `placements`."""
        encoding, before = self._prepared.encoding, self._running.bindings[loss.displaced]
        pods, nodes = self._prepared.names(self._running.pods[loss.displaced]), encoding.nodes.names
        positions, homes = loss.positions(before.signature), before.node.tolist()
        placements: list[tuple[Any, ...]] = [
            (name, pods[at], nodes[homes[at]], nodes[node])
            for at, node in zip(positions.tolist(), loss.plan.node.tolist(), strict=True)
        ]
        if encoding.devices:
            for step, (signature, bits) in enumerate(zip(loss.plan.signature, loss.plan.devices.tolist(), strict=True)):
                numbers = device_numbers(bits)
                placements[step] += (numbers[0] if encoding.templates[signature].spec.gpu_share else None, numbers)
        left = np.delete(np.arange(len(pods)), positions)
        stranded, gangs = self._why(loss, before.signature[left].tolist())
        kube_placed = loss.kube_placed if pods else 0
        kube_survives = None if kube_placed is None else kube_placed == len(pods)
        lost = [pods[at] for at in np.flatnonzero(self._losses.ownerless[before.signature]).tolist()]
        row = (
            name,
            [nodes[node] for node in loss.nodes.tolist()],
            not lost and self._trusted(loss.survives),
            self._trusted(loss.survives),
            len(pods),
            [pods[at] for at in left.tolist()],
            lost,
            gangs,
            "optimal" if loss.optimal or loss.survives else "feasible",
            {"survives": not lost and self._trusted(kube_survives), "placed": kube_placed},
        )
        return row, [(name, pods[at], *why) for at, why in zip(left.tolist(), stranded, strict=True)], placements

    def _trusted(self, survives: bool | None) -> bool | None:
        return None if survives and not self._sure else survives

    def _why(self, loss: Loss, signatures: list[int]) -> tuple[list[tuple[str, str]], list[str]]:
        """The reason and the message for each stranded pod, and the gangs that end below their minimum."""
        if not signatures:
            return [], []
        if not len(loss.plan) and loss.kube_placed is None and not loss.impossible:
            return [(Reason.NOT_TRIED.value, "The time ran out before this case had its turn.")] * len(signatures), []
        problem = self._losses.problem(loss)
        why, placed = cache(Reasons(problem, loss.plan).why), loss.plan.counts(len(problem.wanted))
        short = {each for quorum in problem.quorums if not quorum.met(placed) for each in quorum.members}
        gangs = {problem.encoding.templates[each].gang for each in (*short, *problem.blocked)}
        return [(why(each)[0].value, why(each)[1]) for each in signatures], sorted(gangs - {""})

    @property
    def proved_yes(self) -> bool:
        return self.survives is True

    @property
    def verdict(self) -> str:
        if self.survives is not False or self.room is False:
            return self._about_room()
        failing = sum(bool(row["lost"]) for row in self._rows)
        what = f"{failing:,} of {counted(len(self._rows), 'case')}"
        what = what if self._label else f"the loss of {self._rows[0]['case']}"
        room = "There is room for every displaced pod." if self.room else "Whether there is room is unknown."
        return (
            f"Does not survive {what}: nothing would create {counted(len(self._lost), 'ownerless pod')} again. {room}"
        )

    def _about_room(self) -> str:
        worst, cases = self._rows[0], counted(len(self._rows), "case")
        left = f"{len(worst['stranded']):,} of {counted(worst['displaced'], 'displaced pod')}"
        if self.survives:
            what = f"any one {self._label} ({cases})" if self._label else worst["case"]
            waiting = self._running.left_out
            but = f" But the cluster has no node for {counted(waiting, 'pending pod')} as it is." * bool(waiting)
            return f"Survives the loss of {what}: there is room for every displaced pod.{but}"
        if self.survives is False:
            failing = sum(row["survives"] is False for row in self._rows)
            if self._label:
                return f"Does not survive {failing:,} of {cases}. The worst, {worst['case']}, strands {left}."
            return f"Does not survive the loss of {worst['case']}: it strands {left}."
        if open_cases := sum(bool(row["stranded"]) for row in self._rows):
            return f"Unknown: the time ran out with {open_cases:,} of {cases} undecided. None is proved to fail."
        if not self._running.finished:
            return "Unknown: the time ran out before the pending pods were placed."
        unmodelled = " ".join(self._unmodelled[:3])
        return f"Unknown: there is room for every displaced pod, but not all of the input is modelled. {unmodelled}"

    def figures(self) -> dict[str, Any]:
        return {"survives": self.survives, "room": self.room}

    def summary(self) -> Iterator[str | Section]:
        rows = [
            (
                row["case"],
                len(row["removed"]),
                row["survives"],
                row["displaced"],
                len(row["stranded"]),
                _kube_stranded(row),
                len(row["lost"]),
            )
            for row in self._rows
        ]
        missed = sum(not row["stranded"] and bool(_kube_stranded(row)) for row in self._rows)
        if missed:
            yield f"kube-scheduler would strand pods in {counted(missed, 'case')} where a plan for all of them exists."
        if untried := sum(_kube_stranded(row) is None for row in self._rows):
            yield f"The time ran out before the kube-scheduler policy had finished {counted(untried, 'case')}."
        schema = {"case": str, "nodes": int, "survives": bool, "displaced": int, "stranded": int}
        yield Section("Worst first", Table.of_rows(schema | {"under kube-scheduler": int, "ownerless": int}, rows))
        worst = self._rows[0]
        if worst["broken_gangs"]:
            yield f"Gangs left below their minimum by the loss of {worst['case']}: {listing(worst['broken_gangs'])}."
        stranded = self.tables["stranded"].columns
        first = Table(UNPLACED, [stranded[name][: len(worst["stranded"])] for name in UNPLACED])
        yield Section(f"Stranded by the loss of {worst['case']}", why_section(first).table)
        if not self._label:
            moves = self.tables["placements"].columns
            yield Section("Where the pods go", Table({"pod": str, "node": str}, [moves["pod"], moves["node"]]))


def _of_all(verdicts: list[bool | None]) -> bool | None:
    return False if False in verdicts else None if None in verdicts else True


def _kube_stranded(row: dict[str, Any]) -> int | None:
    placed = row["kube_scheduler"]["placed"]
    return None if placed is None else row["displaced"] - placed


def _badness(case: tuple[Any, ...]) -> tuple[int, ...]:
    """Sorts the worst first: proved failures, open cases, then by what is stranded, lost and displaced."""
    row = dict(zip(_CASES, case, strict=True))
    order = ([False, None, True].index(row[key]) for key in ("survives", "room"))
    return *order, -len(row["stranded"]), -(_kube_stranded(row) or 0), -len(row["lost"]), -row["displaced"]
