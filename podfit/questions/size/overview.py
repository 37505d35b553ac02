"""The answer of `size` in a manager's words."""

from __future__ import annotations

from collections.abc import Iterator

from podfit.diagnosis.costs import ClusterCosts, CostChange, namespace_costs
from podfit.encoding.bindings import Bindings
from podfit.encoding.caveats import listing
from podfit.encoding.node_labels import is_control_plane
from podfit.output.money import Money
from podfit.output.overview import KeyFigure
from podfit.output.protocols import AnswerData
from podfit.output.text import counted
from podfit.questions.size.findings import FleetFindings
from podfit.questions.size.policies import PolicyCosts
from podfit.scenarios.buying.offers import Offers


def cluster_costs(found: FleetFindings, offers: Offers) -> ClusterCosts:
    """A new fleet replaces today's workers, so it is compared with those, unless it leaves pods out."""
    prepared = found.prepared
    money = Money(*offers.price_unit) if offers.is_priced else Money()
    proposed = [*offers.node_prices, *(node.price for node in found.new_nodes)]
    change = CostChange(offers.node_prices, proposed)
    if former := offers.snapshot.former:
        priced = zip(former.nodes, offers.former_prices, strict=True)
        workers = [price for node, price in priced if not is_control_plane(node.labels)]
        change = CostChange(workers, proposed, control_plane_nodes=len(former.nodes) - len(workers))
    layout = Bindings.join([prepared.bound, found.bindings])
    prices = proposed if offers.is_priced else [None] * len(proposed)
    return ClusterCosts(
        money,
        offers.is_priced,
        change=change if offers.is_priced and (found.places_all or not former) else None,
        namespaces=namespace_costs(prepared.encoding, prepared.snapshot.nodes, layout, prices, money),
    )


def headline(answer: AnswerData, found: FleetFindings, costs: ClusterCosts, by_karpenter: bool) -> str:
    """The first sentence of the overview.

    It recommends a purchase only if the answer is a proved yes. `by_karpenter`: the user creates no node.
    """
    figures = answer.figures()
    nodes = len(found.new_nodes)
    purchase = f"{counted(nodes, 'node')} for {costs.by_month(found.chosen.cost)}"
    if figures["conclusion"] is None:
        best = f"The best plan found is to buy {purchase}" if nodes else "No node was found to be worth adding"
        return f"Not confirmed. {best}, but {_doubt(answer, found)}."
    if not figures["conclusion"]:
        return f"{_problem(found)} The best plan found for the rest is to buy {purchase if nodes else 'nothing'}."
    fit = "as they are"
    if found.policy == "optimal":
        fit = "if each pod is put on its planned node"
    elif len(answer.tables["patches"]):
        fit = "once their placement settings are patched"
    if found.survive:
        fit += f", and come back after the loss of any one {found.survive}"
    if not nodes:
        return f"Nothing needs to be bought. The workloads fit on today's nodes {fit}."
    action = "Budget for" if by_karpenter else "Buy"
    if found.cluster.snapshot.former:
        action = "Replace today's nodes with"
    elif by_karpenter:
        purchase = f"{counted(nodes, 'new node')}, at {costs.by_month(found.chosen.cost)}"
    return f"{action} {purchase}. All the workloads then fit {fit}."


def key_figures(found: FleetFindings, policies: PolicyCosts, costs: ClusterCosts) -> Iterator[KeyFigure]:
    """Today against the proposal or, where that cannot be had, the new nodes against the alternatives."""
    change = costs.change
    if change and change.today and change.proposed is not None:
        yield from change.key_figures(costs.money)
        return
    if not found.new_nodes:
        return
    yield KeyFigure("To add", costs.by_month(found.chosen.cost), counted(len(found.new_nodes), "node"))
    if saving := policies.worthwhile_saving("steered"):
        cost = costs.by_month(found.priced["steered"].cost)
        yield KeyFigure("With patched workloads", cost, f"{saving.part:.0%} less")
    if policies.bound and policies.bound < found.chosen.cost:
        yield KeyFigure("No fleet costs less than", costs.by_month(policies.bound, round_down=True), "proved")


def _problem(found: FleetFindings) -> str:
    if found.plan_exists is False:
        left_out = f"{len(found.unplaced):,} of {counted(found.wanted, 'waiting pod')}"
        return f"Buying nodes is not enough: {left_out} would still not run."
    if failing := found.cannot_survive.columns["workload"]:
        return f"Buying nodes is not enough: {listing(failing)} would not survive the loss of a {found.survive}."
    return f"No fleet was found that survives the loss of a {found.survive}."


def _doubt(answer: AnswerData, found: FleetFindings) -> str:
    if not found.places_all:
        return f"that leaves {counted(len(found.unplaced), 'pod')} with no node"
    if not all(answer.tables["caveats"].columns["assumed"]):
        return "some of the input is missing or not understood"
    if found.survive and not found.survives:
        return f"it was not shown that the workloads survive the loss of a {found.survive}"
    return "it was not shown that Kubernetes would find every pod a node"
