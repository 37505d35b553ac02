"""The table of pods that a plan leaves out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import cache

import numpy as np

from podfit.diagnosis.reasons import REASON_OF_HOLD, Reason, Reasons, node_mask, refused_rows
from podfit.encoding.bindings import Bindings
from podfit.output.tables import Section, Table
from podfit.solver.prepared import Prepared

UNPLACED = {"pod": str, "reason": str, "message": str}


def unplaced_table(prepared: Prepared, plan: Bindings, refusals: Mapping[int, str] | None = None) -> Table:
    """`refusals` are the messages of a sequential pass, by the place in the queue at which each run starts."""
    problem = prepared.problem
    reasons = Reasons(problem, plan)
    rows: list[tuple[str, str, str]] = []
    places = np.delete(np.arange(len(problem.queue)), problem.positions(plan))
    is_daemon = prepared.encoding.is_queued_daemon[problem.queue[places]]
    stuck = np.concatenate([prepared.stuck_daemons, prepared.queued[places[is_daemon]]])
    places = places[~is_daemon]
    for pod, name, node in zip(stuck.tolist(), prepared.names(stuck), prepared.targets(stuck).tolist(), strict=True):
        reason, message = reasons.why(int(prepared.signature_of[pod]), node_mask(problem, node))
        rows.append((name, reason.value, message))
    starts = np.flatnonzero(np.diff(problem.queue, prepend=-1))
    runs = starts[np.searchsorted(starts, places, "right") - 1]
    # A signature's placements go to its first pods, so a pod may be left out that was never refused itself.
    latest = {int(problem.queue[place]): message for place, message in (refusals or {}).items()}
    why = cache(reasons.why)
    for name, signature, run in zip(
        prepared.names(prepared.queued[places]), problem.queue[places].tolist(), runs.tolist(), strict=True
    ):
        reason, message = why(signature, None, (refusals or {}).get(run, latest.get(signature)))
        rows.append((name, reason.value, message))
    rows += refused_rows(prepared.snapshot)
    return Table.of_rows(UNPLACED, rows)


def untried_table(prepared: Prepared) -> Table:
    """The table of unplaced pods for a search that had no time to begin.

    It builds no pod's rules, as that takes seconds in a large cluster.
    """
    rows = []
    for index in np.concatenate([prepared.stuck_daemons, prepared.queued]).tolist():
        pod = prepared.snapshot.pods[index]
        if hold := pod.template.hold:
            rows.append((pod.name, REASON_OF_HOLD[hold.reason].value, hold.message))
        else:
            rows.append((pod.name, Reason.NOT_TRIED.value, "The search ended before it was tried."))
    return Table.of_rows(UNPLACED, rows + refused_rows(prepared.snapshot))


def why_section(unplaced: Table) -> Section:
    """For each reason, how many pods have it and the message that most of them have."""
    pods, reasons, messages = (unplaced.columns[name] for name in UNPLACED)
    pairs = list(zip(reasons, messages, strict=True))
    rows = []
    for reason, count in Counter(reasons).most_common():
        commonest = Counter(pair for pair in pairs if pair[0] == reason).most_common(1)[0][0]
        rows.append((count, reason, pods[pairs.index(commonest)], commonest[1]))
    return Section("Left out", Table.of_rows({"pods": int, "reason": str, "such as": str, "message": str}, rows))
