"""The answer of `size`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from os import PathLike
from typing import get_args

from podfit.answer import Answer, Figure, Frame, YesOrNo
from podfit.claims import pending_templates
from podfit.diagnosis.unplaced import why_section
from podfit.diagnosis.utilisation import utilisation_section, utilisation_table
from podfit.output.fleet_files import FleetFiles
from podfit.output.fleet_steps import FleetSteps
from podfit.output.node_groups import node_groups_table
from podfit.output.overview import Overview, Topic, steps_section
from podfit.output.patches import Patch, patches_table
from podfit.output.placements import placements_table
from podfit.output.tables import Section
from podfit.questions.queueing import ADMISSIONS, absent_queue_warnings
from podfit.questions.size.findings import FleetFindings
from podfit.questions.size.overview import cluster_costs, headline, key_figures
from podfit.questions.size.policies import PolicyCosts
from podfit.questions.size.rollouts import RolloutRoom, rollouts_table, with_fleet
from podfit.questions.size.steps import next_steps
from podfit.questions.size.summary import (
    about_the_plan,
    burstable_warnings,
    cannot_survive_section,
    pools_section,
    zone_warnings,
)
from podfit.questions.size.tables import node_groups, nodes_table, policies_table, pools_table, types_table
from podfit.questions.size.verdict import FleetVerdict
from podfit.releases.room import RestartRoom
from podfit.scenarios.buying.offers import Offers
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.formats.documents import user_path
from podfit.solver.sizing.bought_fleet import Policy


class Sized(Answer):
    """The answer of `size`. Costs are in the catalog's unit.

    `value` is `cost`, and no fleet that places as many pods costs less than `bound`. `kube_scheduler` has the pods that
    it `placed` on this fleet in queue order, and the `cost` and `nodes` of the fleet for the kube policy. With
    `survive` it also has `survives`: whether it brings every pod back after each loss of this fleet's nodes.
    """

    question = "size"
    policy = Figure[str]('Whose fleet this is: the policy asked for, or "optimal" if none was found for that.')
    cost = Figure[float]("Of the nodes to add.")
    currency = Figure[str | None]("That of every cost, if the prices or the options state it.")
    price_period = Figure[str | None]('What every cost is for, such as "hour", if the prices or the options state it.')
    monthly_cost = Figure[float | None]("`cost` for a month of 730 hours; None without a `price_period`.")
    costs = Figure[dict[str, float | None]]("`cost` under each policy; None where no fleet was found.")
    today_cost = Figure[float | None]("Of the cluster's nodes today; None unless each has a price.")
    proposed_cost = Figure[float | None]("Of all nodes: today's and the new ones or, after `new_fleet`, the new ones.")
    cost_change = Figure[float | None]("From `today_cost` to `proposed_cost`, as a part: -0.25 is a quarter less.")
    rollout_room = Figure[bool | None](
        "Whether each workload, restarted alone by its own strategy, finishes on the fleet and preempts nothing. None "
        "if that is not known, or there is no such workload."
    )
    fits = YesOrNo("True if every pending pod has a place on the fleet, False if no fleet has one, otherwise None.")
    placed = Figure[int]("How many pending pods the plan places, with the DaemonSet pods of the new nodes.")
    wanted = Figure[int]("How many pods want a node.")
    trials = Figure[int]("In how many orders of arrival the fleet was tried after the search. A proof needs none.")
    failed_trials = Figure[int]("How many of those left a pod without a node.")
    survives = YesOrNo(
        "With `survive`: whether the cluster brings every pod back after each loss or, under the optimal policy, "
        "whether a plan has room for them. None if the time ran out first."
    )
    exposed = Figure[list[str]]("With `survive`: the zones or nodes whose loss is not survived.")
    policies = Frame(
        "`policy`, `cost`, the part by which that is `over_bound`, `nodes`, `pools`, `evidence` (proof, trials or "
        "plan) and `trials`: the fleet found for each policy, and for kube-scheduler with a `packing_profile`."
    )
    pools = Frame("`pool`, `type`, `nodes`, the nodes in each of its `zones`, `cost`, `labels`, `taints`.")
    nodes = Frame("`name`, `type`, `zone`, `price`, `pool`, `labels`, `taints` of each node to add.")
    node_groups = Frame(
        "`pool`, `zone`, `type`, `count`, `capacity_type`, `arch`, the `labels` and `taints` that you must set, and "
        "the `automatic_labels` that the kubelet and the cloud are expected to: a row for each pool in each zone."
    )
    patches = Frame("`kind`, `namespace`, `name`, `patch` (a JSON merge patch as text): what steering adds.")
    fleet = Frame(
        "`type`, `nodes`, `cost`; and the same by policy: `kube_nodes`, `kube_cost`, `steered_nodes`, `steered_cost`, "
        "`optimal_nodes`, `optimal_cost`, `packing_profile_nodes`, `packing_profile_cost`."
    )
    namespaces = Frame(
        "`namespace`, `pods`, `cost`, `monthly_cost`, `share`: the price of all nodes as proposed, shared by requests. "
        "The last rows are `(DaemonSets)` and `(idle)`."
    )
    rollouts = Frame(
        "`workload`, `kind`, `has_room`, `trials`, `failed_trials`, the `reason` if it is no yes, and a `fix` of its "
        "strategy that was seen to work: each workload's restart on the fleet."
    )
    cannot_survive = Frame(
        "`workload`, `kind`, the `losses` that it was seen to fail in, `cause`, `message`: with `survive`, the "
        "workloads that the cluster does not bring back."
    )
    placements = Frame("`pod`, `node`, in binding order, with the DaemonSet pods of the new nodes first.")
    unplaced = Frame("`pod`, `reason`, `message`: the pods that the plan leaves out.")
    admissions = Frame(ADMISSIONS)
    utilisation = Frame("`resource`, `allocatable`, `before`, `after`, of the whole cluster with the new nodes.")

    def __init__(
        self,
        found: FleetFindings,
        offers: Offers,
        patches: Sequence[Patch],
        restarts: Sequence[RestartRoom],
        max_utilisation: float,
        assumed: Collection[str],
        seconds: float,
        notes: list[str],
    ) -> None:
        super().__init__(found.for_answer(assumed, seconds))
        cluster = found.cluster
        snapshot = found.prepared.snapshot
        self.cluster = cluster
        self.prepared = found.prepared
        self.bindings = found.bindings
        self.kube_placed = found.fleets.bought.kube_placed
        self._found = found
        self._costs = cluster_costs(found, offers)
        self._policies = PolicyCosts(found, self._costs, self.bound)
        self._verdict = FleetVerdict(found, self._policies, self._costs.money, self.bound, self._proved_best)
        self._rollouts = RolloutRoom(rollouts_table(restarts, snapshot, self._claims), cluster.options.surge)
        groups = node_groups(found.chosen)
        self._files = FleetFiles(cluster, snapshot, groups, patches, binds_pods=found.policy == "optimal")
        has_spares = bool(found.survive) or max_utilisation < 1 or cluster.options.surge
        self._fleet_steps = FleetSteps(self._files, pending_templates(cluster.snapshot), has_spares)
        self._set_outcome()
        self._set_costs()
        self._set_tables()
        self.warnings = [*self.prepared.warnings, *notes, *zone_warnings(found, offers)]
        self.warnings += burstable_warnings(found.chosen)
        self.warnings += absent_queue_warnings(pending_templates(found.prepared.snapshot))

    def _set_outcome(self) -> None:
        found = self._found
        evidence = found.chosen.evidence
        self.policy = found.policy
        self.placed = found.placed
        self.wanted = found.wanted
        self.fits = found.plan_exists
        self.survives = found.survives
        self.exposed = found.exposed
        self.trials = evidence.trials if evidence else 0
        self.failed_trials = evidence.failed if evidence else 0
        self.rollout_room = self._rollouts.for_all
        if found.survive:
            survives = self._claims.proved(found.cluster_survives)
            self.kube_scheduler = {**(self.kube_scheduler or {}), "survives": survives}

    def _set_costs(self) -> None:
        priced = self._found.priced
        money = self._costs.money
        change = self._costs.change
        self.cost = self._found.chosen.cost
        self.costs = {each: priced[each].cost if each in priced else None for each in get_args(Policy)}
        if not self._found.fleets.packed.is_found:
            self.costs["optimal"] = None
        self.kube_cost = self.costs["kube"]
        """Of the fleet for the kube policy; None if none was found."""
        self.currency = money.currency
        self.price_period = money.period
        self.monthly_cost = money.monthly(self.cost)
        self.today_cost = change.today if change else None
        self.proposed_cost = change.proposed if change else None
        self.cost_change = change.change if change else None

    def _set_tables(self) -> None:
        found = self._found
        prepared = self.prepared
        self.tables = {
            "policies": policies_table(found.priced, self.bound),
            "pools": pools_table(found.chosen),
            "node_groups": node_groups_table(self._files.groups),
            "patches": patches_table(self._files.patches),
            "fleet": types_table(found.chosen, found.priced),
            "nodes": nodes_table(found.chosen, found.fleets.bought.offering_of, found.new_nodes),
            "namespaces": self._costs.namespaces,
            "rollouts": self._rollouts.table,
            "cannot_survive": found.cannot_survive,
            "placements": placements_table(prepared, found.pods, self.bindings),
            "unplaced": found.unplaced,
            "admissions": found.queues.table(),
            "utilisation": utilisation_table(prepared.encoding, prepared.bound, self.bindings),
        }

    def apply(self, bind: bool = True) -> Cluster:
        """The cluster with the nodes and the patches, and the plan carried out or, without `bind`, its pods pending."""
        grown = with_fleet(self.cluster, self._found.new_nodes, self._files.patches)
        return grown.bind(self.placements) if bind else grown

    def export(self, path: str | PathLike[str], table: str | None = None, *, overwrite: bool = False) -> None:
        """Write a folder with all that you apply (a name with no extension), NodePools or a table (.csv, .parquet).

        A .yaml or .json file gets Karpenter NodePools or, under the optimal policy, Bindings. The `table`
        "node_groups" asks for the former and "placements" for the latter, under any policy.
        """
        self._files.write(self, user_path(path), table, overwrite)

    def _say_yes(self) -> str:
        return " ".join([self._verdict.yes(), *self._found.queues.sentences()])

    def _say_no(self) -> str:
        return " ".join([self._verdict.no(), *self._found.queues.sentences()])

    def _say_found(self) -> str:
        return self._verdict.unknown()

    def summary(self) -> Iterator[str | Section]:
        if self.policy == "optimal":
            yield from about_the_plan(self._found, self.survives)
        yield from self._remarks()
        yield self._policies.section()
        yield from self._policies.remarks()
        yield pools_section(self.tables["pools"], self._costs.money)
        yield from self._costs.by_namespace()
        yield self._rollouts.section()
        yield cannot_survive_section(self._found)
        yield from self._found.queues.summary()
        yield why_section(self.tables["unplaced"])
        yield utilisation_section(self.tables["utilisation"])
        yield self._next_steps()

    def overview(self) -> Overview:
        return Overview(
            headline(self, self._found, self._costs, self._fleet_steps.leaves_all_to_karpenter),
            list(key_figures(self._found, self._policies, self._costs)),
            self._remarks(),
            self._next_steps(),
            topics=[
                Topic("What the new nodes cost", "cost", [self._policies.section(), *self._policies.remarks()]),
                Topic("Where the money goes", "namespaces", self._costs.by_namespace()),
            ],
        )

    def _remarks(self) -> list[str]:
        return list(filter(None, [self._costs.comparison(), self._costs.about_the_unit(), self._rollouts.sentence()]))

    def _next_steps(self) -> Section:
        steps = next_steps(self, self._policies, self._costs, self._fleet_steps, self._rollouts, self.export_target)
        return steps_section(steps)
