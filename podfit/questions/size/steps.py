"""What to do next, after an answer of `size`. Each step is a phrase."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from podfit.diagnosis.costs import ClusterCosts
from podfit.diagnosis.reasons import Reason
from podfit.encoding.caveats import listing
from podfit.output.fleet_steps import FleetSteps
from podfit.output.protocols import AnswerData
from podfit.output.text import counted
from podfit.questions.size.policies import PolicyCosts
from podfit.questions.size.rollouts import RolloutRoom
from podfit.solver.evidence import AMPLE_TRIALS

_WAYS_TO_SAVE = {
    "steered": "ask again with `--policy steered`, which patches the workloads",
    "packing_profile": "have the scheduler score by MostAllocated, and ask again with its configuration in the input",
}
_MUCH_IDLE = 0.3
"""Of the cost of all nodes."""


def next_steps(
    answer: AnswerData,
    policies: PolicyCosts,
    costs: ClusterCosts,
    fleet: FleetSteps,
    rollouts: RolloutRoom,
    exported: Path | None,
) -> Iterator[str]:
    """In the order in which to act. No step buys a fleet that is in doubt, or that leaves pods out."""
    found = policies.found
    conclusion = answer.figures()["conclusion"]
    yield from _before_buying(answer, conclusion)
    tried = found.fleets.tried
    is_in_doubt = conclusion is None or found.policy != found.asked or (tried and not tried.is_shown_to_hold)
    if is_in_doubt or not found.places_all:
        return
    if saving := policies.saving_after_binding():
        yield (
            f"to save about {costs.by_month(saving.amount)} ({saving.part:.0%}), let kube-scheduler bind the pending "
            "pods that today's nodes have room for, and ask again with a new dump: they then keep off the new nodes"
        )
    if tried and not tried.evidence.proved and tried.evidence.trials < AMPLE_TRIALS:
        trials = counted(tried.evidence.trials, "trial")
        yield f"for a surer answer, ask again with a longer `--time-limit`: this fleet had only {trials}"
    for policy, way in _WAYS_TO_SAVE.items():
        if saving := policies.worthwhile_saving(policy):
            yield f"to save {costs.by_month(saving.amount)} ({saving.part:.0%}), {way}"
    yield from fleet.phrases(exported)
    if found.cluster.snapshot.former and conclusion:
        yield "drain today's nodes and remove them; until then you pay for both fleets"
    yield from rollouts.steps()
    if not found.new_nodes and not fleet.has_spares and costs.idle_share >= _MUCH_IDLE:
        yield f"ask `podfit consolidate` whether some nodes can go, as {costs.idle_share:.0%} of the cost is idle"


def _before_buying(answer: AnswerData, conclusion: bool | None) -> list[str]:
    """What stands between the answer and a yes."""
    steps = []
    open_caveats = dict.fromkeys(row["id"] for row in answer.tables["caveats"].rows() if not row["assumed"])
    open_caveats.pop("few-trials", None)
    if open_caveats and not conclusion:
        steps.append(f"supply what the caveats name ({listing(open_caveats)}), or accept them with `--assume`")
    if unplaced := sum(reason != Reason.NOT_TRIED for reason in answer.tables["unplaced"].columns["reason"]):
        steps.append(f"see why no node takes {counted(unplaced, 'pod')}, and change their requests or the catalog")
    failing = answer.tables["cannot_survive"].columns["workload"]
    if failing and not conclusion:
        steps.append(f"change {listing(failing)} to come back after a loss, or accept their loss with `--accept`")
    if conclusion is None:
        steps.append("ask again before you buy" if steps else "ask again with a longer `--time-limit` before you buy")
    return steps
