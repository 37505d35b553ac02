"""The answer of `consolidate`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from podfit.answer import Bound, Figure, Frame
from podfit.claims import Findings
from podfit.diagnosis.costs import CostChange
from podfit.diagnosis.pins import PIN_TEXTS, such_as
from podfit.diagnosis.unplaced import why_section
from podfit.encoding.caveats import listing
from podfit.encoding.disruption import Pin
from podfit.encoding.spec import ZONE
from podfit.output.money import Money
from podfit.output.tables import Section, Table
from podfit.output.text import counted
from podfit.questions.consolidate import risks
from podfit.questions.consolidate.plans import NodeCosts, SavingPlan
from podfit.questions.consolidate.steps import apply_order_table, waves_of
from podfit.runbooks.answers import RunbookAnswer
from podfit.runbooks.steps import Runbook
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.edits import add_bought_nodes
from podfit.solver.evidence import AMPLE_TRIALS
from podfit.solver.moves.consolidating.drain_limits import Limit
from podfit.solver.moves.consolidating.outages_after import Outage, Resilience

_OBSTACLES = {
    None: "kube-scheduler strands a pod in a trial",
    Limit.ROOM: "the others lack the room",
    Limit.BOUND: "the others lack the room",
    Limit.PENDING: "pending pods need the room",
    Limit.ZONE: "its zone has no other",
    Limit.MOVES: "it takes more than `--max-moves`",
    Limit.UTILISATION: "the others would pass `--max-utilisation`",
    Limit.SURVIVAL: "the loss of a zone would leave too little room",
}


@dataclass(frozen=True, kw_only=True)
class FoundSavings:
    """All that the answer reads of the searches."""

    policy: str
    plan: SavingPlan
    """The one that the answer gives: `kube`, or `packed`."""
    kube: SavingPlan
    packed: SavingPlan
    was_packed: bool
    """False if there was no time for that search, so that `packed` is `kube`."""
    costs: NodeCosts
    money: Money
    has_terms: bool
    """The user has set a limit, or a loss to survive. `packed` and the bound take no account of those."""
    survive: str | None
    failing_now: Collection[Outage]
    """The outages that the user asks the cluster to survive, and that it does not survive as it is."""
    resilience: Resilience
    time_limit_wanted: int | None
    """Set if there was no time to try as large a plan as the limits allow."""


class Consolidation(RunbookAnswer):
    """The answer of `consolidate`: add `added`, cordon `removable`, evict the pods of `moves`, and delete `removable`.

    `value` is `saving`, and no plan saves more than `bound`. `kube_scheduler` has the pods that it has `placed` by
    itself, of those `wanted`: the pods of the removed nodes, and the pending ones.
    """

    question = "consolidate"
    policy = Figure[str]('Whom the plan is for: "kube" or "optimal".')
    removable = Figure[list[str]]("The names of the nodes that go.")
    removable_in_any_order = Figure[list[str] | None](
        "With an `apply_order`, the nodes that were found to be spare without it, with none added. Otherwise None."
    )
    saving = Figure[float]("In the unit of the prices or, where there are none, in nodes.")
    unit = Figure[str]('Of the saving: "price" or "nodes".')
    currency = Figure[str | None]("That of the prices, if it is known.")
    price_period = Figure[str | None]("What the prices are for, if it is known.")
    monthly_saving = Figure[float | None]("None unless the period of the prices is known.")
    kube_saving = Figure[float]("The most that was found with kube-scheduler placing the pods.")
    optimal_saving = Figure[float]("The most that was found with each pod bound as planned.")
    trials = Figure[int | None](
        "How many trials of kube-scheduler the plan was put to once it was chosen. 0 if it is proved to hold, "
        "and None if it binds each pod."
    )
    failed_trials = Figure[int | None]("0 wherever there are `trials`, since a plan that fails one is never given.")
    moves_bound = Bound[int]("No plan that saves as much has fewer moves.")
    added = Frame("`name`, `type`, `zone`, `price` of each node to add.")
    moves = Frame(
        '`pod`, `from`, `to`. Each pod is running again before the next is evicted. Under "kube", `to` is where the '
        "scheduler put it in one trial."
    )
    apply_order = Frame(
        "`kind`, `workload`: empty unless nothing runs yet and the plan needs the workloads applied in this order, "
        "each once the pods before it have nodes."
    )
    placements = Frame("`pod`, `node`: where the pending pods go, and the DaemonSet pods of the added nodes.")
    unplaced = Frame("`pod`, `reason`, `message`: the pending pods that found no room on the cluster's own nodes.")
    held = Frame("`node`, `reason`, `pod`: the nodes that cannot be emptied, whatever room the others have.")
    lost = Frame(
        "`pod`, `node`, `what`, `volumes`: what the plan ends for good. It is the data in an `empty_dir`, a "
        "`static_pod` that no other node runs, or an `ownerless_pod` that is annotated as safe to evict."
    )
    no_longer_survived = Frame(
        "`loss` (zone or node), `name`, `survives_now`, `stranded`, `workloads`: the outages after which pods would no "
        "longer come back. One that fails now too is listed if it would strand more workloads."
    )

    def __init__(
        self, cluster: Cluster, found: FoundSavings, assumed: Collection[str], seconds: float, warnings: list[str]
    ) -> None:
        plan = found.plan
        nodes = cluster.snapshot.nodes
        self.cluster = cluster
        self.prepared = plan.rearrangement.prepared
        self.own_nodes = len(nodes)
        """The encoding has the cluster's own nodes first, and then those that were on offer."""
        self._found = found
        self._plan = plan
        self._total = found.costs.in_units(sum(found.costs.scaled))
        self.policy = found.policy
        self.removable = [nodes[node].name for node in plan.removed]
        in_any_order = [nodes[node].name for node in plan.removed_in_any_order]
        self.removable_in_any_order = in_any_order if plan.apply_order else None
        self.saving = plan.saving
        self.unit = "nodes" if found.costs.prices is None else "price"
        self.currency = found.money.currency
        self.price_period = found.money.period
        self.monthly_saving = found.money.monthly(plan.saving)
        self.kube_saving = found.kube.saving
        self.optimal_saving = found.packed.saving
        self.trials = plan.trials
        self.failed_trials = None if plan.trials is None else 0
        scope = plan.rearrangement.scope(cluster.snapshot, adds_nodes=bool(plan.added))
        rests_on_trials = bool(plan.trials) or None in (plan.obstacles or ())
        scope = replace(scope, scores=rests_on_trials, evicts=scope.evicts or bool(plan.disposed_of))
        scope = replace(scope, passed_trials=plan.trials or 0, bought=[node for node, _ in plan.added])
        scopes = [scope, *risks.outage_scope(cluster.snapshot)] if found.survive else [scope]
        findings = Findings(
            shown=self._check_holds(),
            scopes=scopes,
            assumed=assumed,
            value=plan.saving,
            bound=plan.bound,
            optimal=plan.optimal,
            kube_scheduler=plan.kube,
            seconds=seconds,
        )
        super().__init__(findings, cluster)
        self.moves_bound = plan.moves_bound
        added = [(node.name, kind, node.labels.get(ZONE), node.price) for node, kind in plan.added]
        held = [(nodes[node].name, pin.value, pod or None) for node, (pod, pin) in sorted(plan.holds.items())]
        self.tables = {
            "added": Table.of_rows({"name": str, "type": str, "zone": str, "price": float}, added),
            "moves": plan.rearrangement.moves,
            "apply_order": apply_order_table(cluster, plan),
            "placements": plan.rearrangement.placements,
            "unplaced": plan.rearrangement.unplaced,
            "held": Table.of_rows({"node": str, "reason": str, "pod": str}, held),
            "lost": risks.lost_table(cluster.snapshot, plan),
            "no_longer_survived": risks.outages_table(found.resilience),
        }
        self.warnings = [*warnings, *self._about_pending()]

    def apply(self) -> Cluster:
        """The cluster with the plan carried out: nodes added, pods moved and placed, and `removable` gone.

        Under "kube", the pods are where the scheduler put them in one trial.
        """
        inventory = self.cluster.inventory
        add_bought_nodes(inventory, [node for node, _ in self._plan.added])
        self._plan.rearrangement.recreate_moved(inventory)
        for pod in self._plan.disposed_of:
            inventory.entries.pop(self.cluster.snapshot.pods[pod].name, None)
        grown = Cluster(inventory, self.cluster.options)
        return self._plan.rearrangement.apply(grown).remove_nodes(*self.removable)

    def runbook(self) -> Runbook:
        """Add nodes, cordon those that go, evict their pods in order, and apply the workloads of `apply_order`."""
        return Runbook(waves_of(self.cluster, self._plan))

    def _check_holds(self) -> bool | None:
        plan = self._plan
        if plan.saving > 0:
            return True if plan.pending_tried and not plan.is_untested else None
        if plan.bound <= 0:
            return False
        if self._found.failing_now:
            return None if len(self._found.costs.offerings) else False
        is_ruled_out = plan.obstacles is not None and self._found.policy == "kube" and not plan.is_untested
        return False if is_ruled_out else None

    def _about_pending(self) -> Iterator[str]:
        if placed := self._plan.pending_placed:
            yield f"Room is kept for {counted(placed, 'pending pod')}."
        if left := len(self.tables["unplaced"]):
            why = "found none on the cluster's own nodes" if self._plan.pending_tried else "the search did not place"
            if self._plan.pending_tried and left > self._plan.fewest_waiting and self._plan.by_scheduler:
                why = "may find none even with every node"
            yield f"No room is kept for {counted(left, 'pending pod')} that {why}."

    def _say_found(self) -> str:
        """What is proved holds only while the pods that cannot move stay, so it names them."""
        plan = self._plan
        text = self._about_saving() if self.removable else self._about_no_saving()
        if doubt := self._doubt():
            text = f"{doubt} {text}"
        if plan.waiting and plan.pending_tried and not (plan.is_untested and self._shown is None):
            text += f" {self._about_waiting()}"
        nodes = self.cluster.snapshot.nodes
        if held := [(pod or nodes[node].name, pin) for node, (pod, pin) in sorted(plan.holds.items())]:
            wanted = sum(pin is Pin.WANTED for _, pin in held)
            for_pending = f", {wanted:,} of them for pending pods" if 0 < wanted < len(held) else ""
            text += f" {counted(len(held), 'node')} must stay{for_pending}: {such_as(held)}."
        return text

    def _about_waiting(self) -> str:
        plan = self._plan
        pods = counted(plan.waiting, "pending pod")
        if plan.fewest_waiting == plan.waiting:
            return f"But no node was found for {pods} in the cluster as it is."
        return (
            f"But no node was found for {plan.fewest_waiting:,} to {pods} in the cluster as it is, "
            "depending on their order of arrival."
        )

    def _doubt(self) -> str:
        """What keeps a plan that saves something from being a yes, as words that lead up to the plan."""
        plan = self._plan
        if not plan.pending_tried and not plan.waiting and self.saving <= 0:
            return "the time ran out, so"
        if not plan.pending_tried:
            then = ". With no room kept for the rest of them," if self.saving > 0 else ", so"
            return f"the time ran out before the pending pods were placed{then}"
        if plan.is_untested and self._shown is None:
            order = " in some order of arrival" if plan.by_scheduler else ""
            then = "With no room kept for them," if self.saving > 0 else "So"
            return (
                f"nothing runs yet, and even with every node no place was found for "
                f"{counted(plan.waiting, 'pending pod')}{order}. `place` says why. {then}"
            )
        return ""

    def _about_no_saving(self) -> str:
        plan = self._plan
        if self._found.failing_now:
            found = "no node can go" if self._shown is False else "no saving was found"
            return f"{found}, as {risks.failing_now_words(self._found.failing_now)}"
        if plan.bound > 0 and plan.obstacles is not None and self._shown is False:
            reasons = dict.fromkeys(_OBSTACLES[each] for each in plan.obstacles)
            if not reasons:
                return "no node can go."
            why = f"Whichever is drained, {', or '.join(reasons)}."
            if None not in plan.obstacles:
                return f"no node can go. {why}"
            return f"no node can go by itself in the orders that were tried. {why} Other plans are not ruled out."
        if self.bound is None or self._bound_says_nothing():
            text = "no saving was found."
        elif self.bound:
            text = f"no saving was found, and none can be above {self._in_words(self.bound)}."
        else:
            text = "no node can go."
        moves = len(self.tables["moves"])
        return f"{text} The pending pods take {counted(moves, 'move')}." if moves else text

    def _about_saving(self) -> str:
        plan = self._plan
        moves = len(self.tables["moves"])
        text = f"{len(self.removable):,} of {counted(self.own_nodes, 'node')} can "
        text += f"be replaced by {len(plan.added):,}" if plan.added else "go"
        if self.unit == "price":
            money = self._found.money
            saving = money.monthly(self.saving)
            text += (
                f", saving {money.amount(self.saving if saving is None else saving)} of {money.by_month(self._total)}"
            )
        if plan.apply_order:
            text += ", but only if you apply the workloads one at a time, in the listed order."
        else:
            text += f", with {counted(moves, 'move')}."
        if plan.trials == 0 and moves:
            text += " Each pod is proved to find a node, wherever kube-scheduler puts those before it."
        if plan.trials:
            text += f" kube-scheduler finds each pod a node in all of {counted(plan.trials, 'trial')}."
        if self._found.survive:
            text += f" The cluster then survives the loss of any one {self._found.survive}."
        if plan.removed_in_any_order:
            text += f" In any order of arrival, {counted(len(plan.removed_in_any_order), 'node')} can go."
        if self.bound is None or self._bound_says_nothing():
            return text
        if self.saving < self.bound:
            return f"{text} No plan saves more than {self._in_words(self.bound)}."
        if moves and self._proved_best:
            return f"{text} No plan saves more, or as much with fewer moves."
        return f"{text} No plan saves more."

    def _bound_says_nothing(self) -> bool:
        """Whether the bound is only that no more can be saved than all the nodes cost."""
        return self.saving < self._total <= self._plan.bound

    def _in_words(self, saving: float) -> str:
        return self._found.money.by_month(saving) if self.unit == "price" else counted(saving, "node")

    def summary(self) -> Iterator[str | Section]:
        found = self._found
        plan = self._plan
        if self.removable:
            yield from self._about_cost()
            yield from risks.sentences(self.cluster.snapshot, plan, self.tables, found.resilience)
        if plan.by_scheduler and found.time_limit_wanted:
            yield f"There was no time to try a larger plan. `--time-limit {found.time_limit_wanted}` may save more."
        if self.removable and not found.was_packed and self.saving < (self.bound or 0):
            yield "There was no time to seek a packed plan too. `--policy optimal` does."
        if plan.trials and plan.trials < AMPLE_TRIALS:
            yield (
                f"So few trials could miss a failure that happens 1 time in {plan.trials // 3}. A longer "
                "`--time-limit` plays more."
            )
        if plan.apply_order:
            yield (
                "Nothing runs yet. Applied all at once, small pods may leave no node with room for a large one, so "
                "wait for each workload's pods before the next. `--export FILE.sh` leads you through that."
            )
        if self.removable_in_any_order:
            yield f"These can go whatever the order: {listing(self.removable_in_any_order)}."
        if plan.by_scheduler and found.policy == "optimal" and found.was_packed:
            yield "This is the plan for kube-scheduler, as the packed one saves less or breaks a limit that was set."
        if self.moves_bound and len(self.tables["moves"]) > self.moves_bound:
            yield f"No plan saves as much with fewer than {counted(self.moves_bound, 'move')}."
        if self.removable and not plan.by_scheduler and plan.kube["wanted"] and plan.kube["placed"] is not None:
            placed = plan.kube["placed"]
            wanted = plan.kube["wanted"]
            outcome = "every pod too" if placed == wanted else f"only {placed:,} of {counted(wanted, 'pod')}"
            yield f"If the nodes were simply removed, kube-scheduler would place {outcome} in one trial."
        if max(found.kube.saving, found.packed.saving) > 0:
            yield self._policies_section()
        yield self._removed_section()
        yield Section("Nodes to add", self.tables["added"])
        if plan.by_scheduler:
            moves = self.tables["moves"].columns
            yield Section("Evictions, in order", Table({"pod": str, "from": str}, [moves["pod"], moves["from"]]))
        else:
            yield Section("Moves, in order", self.tables["moves"])
        yield Section("Workloads to apply, in order", self.tables["apply_order"])
        yield from risks.sections(self.tables)
        yield self._held_section()
        yield why_section(self.tables["unplaced"])

    def _about_cost(self) -> Iterator[str]:
        today = self._found.costs.prices
        if today is None:
            return
        kept = [price for price, is_kept in zip(today, self._plan.outcome.kept.tolist(), strict=False) if is_kept]
        yield CostChange(today, [*kept, *(node.price for node, _ in self._plan.added)]).sentence(self._found.money)
        if advice := self._found.money.how_to_state():
            yield advice

    def _policies_section(self) -> Section:
        found = self._found
        evidence = counted(found.kube.trials, "trial") if found.kube.trials else "proof" if found.kube.removed else ""
        binding = "each pod is bound as planned" + (", with no limit set" if found.has_terms else "")
        steps = "you cordon and apply as listed" if found.kube.apply_order else "you cordon and evict as listed"
        rows: list[tuple[Any, ...]] = [
            (name, self._in_words(plan.saving), len(plan.removed), len(plan.rearrangement.moves), shown_by, holds_if)
            for name, plan, shown_by, holds_if in (
                ("kube", found.kube, evidence, steps),
                ("optimal", found.packed, "replay", binding),
            )
            if (found.kube.pending_tried if name == "kube" else found.was_packed)
        ]
        if self.bound is not None and not self._bound_says_nothing():
            rows.append(("bound", self._in_words(self.bound), None, None, "proof", "no plan saves more"))
        schema = {"policy": str, "saves": str, "nodes go": int, "moves": int, "evidence": str, "holds if": str}
        return Section("Savings", Table.of_rows(schema, rows))

    def _removed_section(self) -> Section:
        leaving = Counter(self.tables["moves"].columns["from"])
        columns: dict[str, list[Any]] = {"node": self.removable, "moves": [leaving[name] for name in self.removable]}
        if (prices := self._found.costs.prices) is not None:
            columns |= self._found.money.columns([prices[node] for node in self._plan.removed])
        return Section("Nodes to remove", Table(dict.fromkeys(columns, str), list(columns.values())))

    def _held_section(self) -> Section:
        nodes = self.cluster.snapshot.nodes
        holds = self._plan.holds
        sample = {pin: (nodes[node].name, pod) for node, (pod, pin) in reversed(holds.items())}
        rows = [
            (count, sample[pin][0], f"{sample[pin][1] or 'it'} {PIN_TEXTS[pin]}")
            for pin, count in Counter(pin for _, pin in holds.values()).most_common()
        ]
        schema = {"nodes": int, "such as": str, "because": str}
        return Section("Nodes that cannot be emptied", Table.of_rows(schema, rows))
