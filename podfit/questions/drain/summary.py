"""What `drain` prints below its verdict."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from podfit.diagnosis.cures import Cure
from podfit.diagnosis.unplaced import UNPLACED, why_section
from podfit.encoding.caveats import listing
from podfit.encoding.node_loss import NodeLoss
from podfit.encoding.owners import owner_of
from podfit.encoding.spec import HOSTNAME, ZONE
from podfit.output.tables import Section, Table
from podfit.output.text import counted
from podfit.questions.drain.cases import DrainCase
from podfit.questions.drain.findings import DrainFindings
from podfit.solver.evidence import AMPLE_TRIALS
from podfit.solver.losses.casualties import Cause
from podfit.solver.losses.layouts import MOST_LAYOUTS
from podfit.solver.sequential.victims import NEGLIGIBLE_CHANCE

_SURVIVE_OPTIONS = {ZONE: "zone", HOSTNAME: "node"}
_CURES_SHOWN = 4
_MANY_WORKLOADS = 20
"""With more that fail, their list no longer shows what they have in common."""


def summary_of(
    found: DrainFindings, tried_cures: Sequence[Cure], tables: Mapping[str, Table]
) -> Iterator[str | Section]:
    worst = tables["cases"].rows()[0]
    if not worst["survives"] and (shortfall := found.cases[0].shortfall()):
        yield shortfall
    cures = [each for each in tried_cures if each.case == worst["case"]][:_CURES_SHOWN]
    for number, cure in enumerate(cures):
        rest = "" if cure.survives else " Other pods still fail it."
        yield f"{'Or' if number else 'What would help, checked by trying again'}: {cure.text}.{rest}"
    if not any(each.survives for each in cures):
        yield from _next_steps(found, lacks_room=worst["room"] is False)
    yield from _evidence(found)
    yield _cases_section(found.cases, tables["cases"])
    if worst["broken_gangs"]:
        yield f"Gangs left below their minimum by the loss of {worst['case']}: {listing(worst['broken_gangs'])}."
    failures = list(found.cases[0].failure_rows())
    if worst["stranded"] and all(cause == Cause.NO_NODE for _, _, _, cause, _ in failures):
        stranded = tables["stranded"].columns
        first = Table(UNPLACED, [stranded[name][: len(worst["stranded"])] for name in UNPLACED])
        yield Section(f"Stranded by the loss of {worst['case']}", why_section(first).table)
    elif failures:
        pods = Counter((workload, cause) for _, _, workload, cause, _ in failures)
        messages = {(workload, cause): message for _, _, workload, cause, message in reversed(failures)}
        rows = [(key[0], count, key[1], messages[key]) for key, count in pods.most_common()]
        schema = {"workload": str, "pods": int, "cause": str, "message": str}
        yield Section(f"What fails in the cluster on the loss of {worst['case']}", Table.of_rows(schema, rows))
        if len(rows) > _MANY_WORKLOADS and worst["left_out"]:
            left_out = Table.of_rows(UNPLACED, found.cases[0].stranded_by_plan())
            yield Section("Why the best plan leaves pods out", why_section(left_out).table)
    if not found.label and found.running.finished:
        moves = tables["placements"].columns
        table = Table({"pod": str, "node": str}, [moves["pod"], moves["node"]])
        yield Section("Where the plan puts the pods", table)


def _next_steps(found: DrainFindings, *, lacks_room: bool) -> Iterator[str]:
    """For a worst case that no change of a setting saves."""
    worst = found.cases[0]
    tied = worst.tied_by_disks
    if workloads := dict.fromkeys(owner_of(worst.cluster.snapshot.pods[pod])[1] for pod in tied):
        yield (
            f"No other node reaches the disks of {listing(workloads)}. If a workload can do without those pods, "
            "as one that replicates its data can, name it with --accept."
        )
    only_disks = bool(tied) and worst.left_out <= len(tied)
    if lacks_room and not only_disks and found.way is NodeLoss.OUTAGE and found.label in _SURVIVE_OPTIONS:
        yield f"For the nodes to add, ask `size --survive {_SURVIVE_OPTIONS[found.label]}`."


def _evidence(found: DrainFindings) -> Iterator[str]:
    """What the outcomes under kube-scheduler rest on."""
    cases = found.cases
    if missed := sum(bool(case.room and case.kube_stranded) for case in cases):
        yield f"kube-scheduler would strand pods in {counted(missed, 'case')} where a plan for all of them exists."
    survival = found.survival
    held_so_far = sum(bool(case.loss.survives) and case.survives is None and not case.failed_layouts for case in cases)
    if untried := found.untried() - held_so_far:
        yield f"The time ran out before the kube-scheduler policy had finished {counted(untried, 'case')}."
    if held_so_far:
        yield (
            f"Survived so far, but in fewer than the {survival.least_layouts} layouts of the pending pods "
            f"that a yes needs: {counted(held_so_far, 'case')}. A longer time limit gives more."
        )
    survived = [case for case in cases if case.survives]
    by_trials = [case.trials for case in survived if not case.loss.certain]
    by_proof = [case for case in survived if not survival.rests_on_trials(case.name)]
    drawn = sum(case.loss.depends_on_draw for case in by_proof)
    if proved := len(by_proof) - drawn:
        yield f"In {counted(proved, 'case')} the yes is proved for any arrival order and any choice of nodes."
    if drawn:
        yield (
            f"In {counted(drawn, 'case')} the yes needs the scheduler to find placeholders to preempt. "
            f"The odds that such a case fails are proved to be below 1 in {round(1 / NEGLIGIBLE_CHANCE):,}."
        )
    if proved_first := len(survived) - len(by_proof) - len(by_trials):
        yield (
            f"In {counted(proved_first, 'case')} the yes is proved for the first layout of the pending pods, "
            "and held in the trials of the others."
        )
    if by_trials:
        least = min(by_trials)
        text = f"In {counted(len(by_trials), 'case')} the yes rests on trials over arrival orders and ties"
        if least < AMPLE_TRIALS:
            yield f"{text}, as few as {least}; a longer time limit gives more."
        else:
            yield f"{text}, {least:,} or more each."
    if found.running.placed and found.running.finished:
        layouts = min((case.layouts for case in survived), default=survival.layouts)
        more = "; a longer time limit gives more" if survival.survives and layouts < MOST_LAYOUTS else ""
        yield f"The pending pods were tried in {counted(layouts, 'layout')}{more}."


def _cases_section(cases: Sequence[DrainCase], table: Table) -> Section:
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
        for case, row in zip(cases, table.rows(), strict=True)
    ]
    schema = {"case": str, "nodes": int, "survives": bool, "displaced": int, "stranded": int}
    schema |= {"under kube-scheduler": int, "lost": int, "failed trials": str}
    columns = Table.of_rows(schema, rows).columns
    if any(case.room is False and not case.loss.optimal for case in cases):
        for title, key in (("best plan leaves out", "left_out"), ("any plan at least", "least_left_out")):
            schema[title] = int
            columns[title] = table.columns[key]
    return Section("Worst first", Table(schema, list(columns.values())))
