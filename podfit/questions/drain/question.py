"""Can I lose these nodes, or any one zone or host?"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

import numpy as np

from podfit.arguments import assumed_ids, names_of, one_of, search_options
from podfit.diagnosis.cures import find_cures, has_time_for_a_cure
from podfit.encoding.arrays import Ints
from podfit.encoding.caveats import listing
from podfit.encoding.errors import InputError
from podfit.encoding.node_loss import NodeLoss
from podfit.encoding.nodes import NodeTable
from podfit.questions.accepting import accepted_owners
from podfit.questions.drain.answer import Drain
from podfit.questions.drain.cases import cases_worst_first
from podfit.questions.drain.findings import DrainFindings
from podfit.questions.queueing import through_queues
from podfit.questions.shared_parameters import describes_shared_parameters
from podfit.questions.topology import unknown_label
from podfit.questions.untried import keeps_time_limit
from podfit.scenarios.cluster import Cluster, as_cluster
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.formats.sources import Source
from podfit.scenarios.names import find_nodes, short_name
from podfit.searching import DEFAULT_TIME_LIMIT, FixedWork, searching, stop_warnings
from podfit.solver.budget import Budget
from podfit.solver.losses.displacement import LossTerms
from podfit.solver.losses.domains import failure_domains
from podfit.solver.losses.survival import LEAST_LAYOUTS, judge_survival
from podfit.solver.prepared import prepare_in_queue_order

__all__ = ["Drain", "drain"]

_SHARE_FOR_CURES = 0.07
_ANSWER_SECONDS_PER_POD = 2e-5
_ANSWER_SECONDS_OVER_LIMIT = 0.6
"""So much of the time for writing the answer may come after the limit."""


@keeps_time_limit
@describes_shared_parameters
def drain(
    cluster: Cluster | Source,
    node: str | Sequence[str] = (),
    *,
    each: str | None = None,
    as_: Literal["drain", "outage", "deleted"] | None = None,
    accept: str | Sequence[str] = (),
    assume: str | Sequence[str] = (),
    time_limit: float | timedelta = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
) -> Drain:
    """Lose nodes, and see whether the cluster's own controllers and scheduler bring their pods back on the others.

    Parameters
    ----------
    node
        The node, or the nodes, to lose together.
    each
        In place of `node`, a node label: the nodes with each of its values are lost in turn.
    as_
        How they are lost. "drain", the default with `node`: they are cordoned, and pods are evicted within their
        budgets. "outage", the default with `each`: they are unreachable, and their Node objects remain. "deleted":
        they are gone.
    accept
        The workloads, or ownerless pods, whose loss fails no case.
    seed
        Decides ties and the orders that are tried.
    """
    names = names_of("node", node)
    if bool(names) == bool(each):
        raise InputError("drain needs either nodes to lose (--node) or a label to go through (--each), not both")
    one_of("as", as_, None, *(way.value for way in NodeLoss))
    way = NodeLoss(as_ or (NodeLoss.OUTAGE if each else NodeLoss.DRAIN))
    assumed = assumed_ids(assume)
    options = search_options(time_limit, seed, deterministic)
    cluster, _ = through_queues(as_cluster(cluster))
    _refuse_leaving_nodes(cluster, names)
    terms = LossTerms(way, accepted_owners(cluster.snapshot, accept))
    with searching(options, FixedWork(cluster.snapshot, least=2.5)) as budget:
        prepared = prepare_in_queue_order(cluster.snapshot)
        nodes = prepared.encoding.nodes
        lost = _each(nodes, each) if each else _named(nodes, names)
        within = _less_time_for_the_answer(budget, len(cluster.snapshot.pods))
        judging = (
            within.part(1 - _SHARE_FOR_CURES)
            if has_time_for_a_cure(prepared.snapshot, within.part(_SHARE_FOR_CURES))
            else within
        )
        survival = judge_survival(prepared, lost, terms, judging, options.seed, least_layouts=LEAST_LAYOUTS)
        cases = cases_worst_first(survival)
        failing = {case.name: case.loss for case in cases if case.loss.casualties}
        cures = find_cures(survival.cluster, failing, within, options.seed)
    found = DrainFindings(cluster, prepared, survival, cases, each)
    return Drain(cluster, found, cures, assumed, budget.used, stop_warnings(budget))


def _less_time_for_the_answer(budget: Budget, pods: int) -> Budget:
    """The tables of a large cluster take seconds to write. The search keeps half of its time in any case."""
    reserve = max(_ANSWER_SECONDS_PER_POD * pods - _ANSWER_SECONDS_OVER_LIMIT, 0)
    return budget.part(most=max(budget.left - reserve, budget.left / 2))


def _refuse_leaving_nodes(cluster: Cluster, names: list[str]) -> None:
    """Such a node is in the input, but no longer in the snapshot."""
    unknown = {short_name(str(name)) for name in names} - {node.name for node in cluster.snapshot.nodes}
    if unknown and (leaving := sorted(unknown & cluster.inventory.nodes.keys())):
        raise InputError(f"node: {listing(leaving)} is being deleted already; `place` says whether its pods find room")


def _each(nodes: NodeTable, label: str) -> dict[str, Ints]:
    if domains := failure_domains(nodes, label):
        return domains
    raise unknown_label(nodes, label, "each")


def _named(nodes: NodeTable, names: list[str]) -> dict[str, Ints]:
    with located("node"):
        names = find_nodes(names, nodes.index)
    return {listing(names): np.array([nodes.index[name] for name in names], np.int64)}
