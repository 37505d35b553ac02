"""The answer of `size` in a manager's words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from podfit.encoding.caveats import listing
from podfit.output.protocols import AnswerData
from podfit.output.tables import Section, Table
from podfit.output.text import counted
from podfit.questions.size_costs import FleetCosts

_PLACED_BY = {
    "kube": "with no change to the workloads",
    "steered": "once the workloads' placement settings are patched",
    "optimal": "provided that each pod is put on its planned node",
}


def headline(answer: AnswerData, costs: FleetCosts, survive: str | None) -> str:
    """It recommends a purchase only if the answer is a proved yes."""
    figures = answer.figures()
    nodes = len(answer.tables["nodes"])
    purchase = f"{counted(nodes, 'node')} for {costs.by_month(figures['cost'])}"
    if figures["conclusion"] is None:
        found = f"The best plan found is to buy {purchase}" if nodes else "No node was found to be worth adding"
        return f"Not confirmed. {found}, but {_doubt(answer, figures, survive)}."
    if not figures["conclusion"]:
        failing = answer.tables["cannot_survive"].columns["workload"]
        if figures["fits"] is False:
            left_out = f"{figures['wanted'] - figures['placed']:,} of {counted(figures['wanted'], 'waiting pod')}"
            problem = f"Buying nodes is not enough: {left_out} would still not run."
        elif failing:
            problem = f"Buying nodes is not enough: {listing(failing)} would not survive the loss of a {survive}."
        else:
            problem = f"No fleet was found that survives the loss of a {survive}."
        return f"{problem} The plan for the rest is to buy {purchase if nodes else 'nothing'}."
    outage = f", and come back after the loss of any one {survive}" if survive else ""
    placed_by = _PLACED_BY[figures["policy"]]
    if not nodes:
        condition = f", {placed_by}" if figures["policy"] == "optimal" or len(answer.tables["patches"]) else ""
        return f"Nothing needs to be bought. The workloads fit on today's nodes{outage}{condition}."
    action = "Replace today's nodes with" if costs.replaces_today else "Buy"
    if figures["policy"] == "steered" and not len(answer.tables["patches"]):
        placed_by = _PLACED_BY["kube"]
    return f"{action} {purchase}. All the workloads then fit{outage}, {placed_by}."


def _doubt(answer: AnswerData, figures: dict[str, Any], survive: str | None) -> str:
    if left_out := figures["wanted"] - figures["placed"]:
        return f"that leaves {counted(left_out, 'pod')} with no node"
    if not all(answer.tables["caveats"].columns["assumed"]):
        return "some of the input is missing or not understood"
    if survive and not figures["survives"]:
        return f"it was not shown that the workloads survive the loss of a {survive}"
    return "it was not shown that Kubernetes would find every pod a node"


def steps_before_buying(answer: AnswerData) -> list[str]:
    """What stands between the answer and a yes."""
    figures = answer.figures()
    steps = []
    open_caveats = dict.fromkeys(row["id"] for row in answer.tables["caveats"].rows() if not row["assumed"])
    if open_caveats and not figures["conclusion"]:
        steps.append(f"supply what the caveats name ({listing(open_caveats)}), or accept them with `--assume`")
    if unplaced := len(answer.tables["unplaced"]):
        steps.append(f"see why no node takes {counted(unplaced, 'pod')}, and change their requests or the catalog")
    if failing := answer.tables["cannot_survive"].columns["workload"]:
        steps.append(f"change {listing(failing)} so that they can come back, or accept their loss with `--accept`")
    if figures["conclusion"] is None:
        steps.append("ask again before you buy" if steps else "ask again with a longer `--time-limit` before you buy")
    return steps


def steps_section(steps: Sequence[str]) -> Section:
    """`steps` are phrases, in the order in which to act."""
    rows = [(number, f"{step[0].upper()}{step[1:]}.") for number, step in enumerate(steps, 1)]
    return Section("What to do next", Table.of_rows({"step": int, "action": str}, rows))
