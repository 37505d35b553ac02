"""The answer of `size`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from os import PathLike
from typing import get_args

import numpy as np

from podfit.answer import Answer, Figure, Frame, YesOrNo
from podfit.claims import Findings, Scope, of_all, pending_templates, templates_of
from podfit.diagnosis.unplaced import why_section
from podfit.diagnosis.utilisation import utilisation_section, utilisation_table
from podfit.encoding.bindings import Bindings
from podfit.encoding.caveats import listing
from podfit.encoding.constraints import Skew
from podfit.encoding.spec import ZONE
from podfit.output.fleet_files import FleetFiles
from podfit.output.node_groups import node_groups_table
from podfit.output.overview import Overview
from podfit.output.patches import Patch, patches_table
from podfit.output.placements import placements_table
from podfit.output.tables import Section, Table
from podfit.output.text import counted
from podfit.questions import size_overview, size_tables
from podfit.questions.size_costs import FleetCosts
from podfit.questions.size_rollouts import RolloutRoom, rollouts_table, with_fleet
from podfit.releases.room import RestartRoom
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.formats.documents import user_path
from podfit.scenarios.offers import Offers
from podfit.scenarios.patching import pods_that_wait
from podfit.solver.losses.outcomes import MOST_TRIALS
from podfit.solver.sizing.policies import Fleets, Policy

_WORTH_STEERING = 0.05
_DEAR = 1.1
"""Times the cost of the packed fleet."""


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
    fleet = Frame("`type`, `nodes`, `cost`; and the same by policy, such as `kube_nodes` and `steered_cost`.")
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
    utilisation = Frame("`resource`, `allocatable`, `before`, `after`, of the whole cluster with the new nodes.")

    def __init__(
        self,
        cluster: Cluster,
        offers: Offers,
        fleets: Fleets,
        patches: Sequence[Patch],
        restarts: Sequence[RestartRoom],
        asked: Policy,
        survive: str | None,
        assumed: Collection[str],
        seconds: float,
        notes: list[str],
    ) -> None:
        bought = fleets.bought
        prepared = bought.prepared
        self.cluster = cluster
        self.prepared = prepared
        self._fleets = fleets
        self._asked = asked
        self._survive = survive
        self._priced = size_tables.priced_fleets(fleets)
        self._chosen = self._priced[bought.policy]
        self._new_nodes = prepared.snapshot.nodes[len(cluster.snapshot.nodes) :]
        self._cannot_survive = size_tables.cannot_survive_table(fleets)
        self.bindings = Bindings.join([prepared.daemons, bought.plan])
        pods = np.concatenate([prepared.daemon_pods, prepared.pods_of(bought.plan)])
        unplaced = size_tables.unplaced_on_fleet(bought, fleets.packed.search.problems)
        self.policy = bought.policy
        self.placed = len(pods)
        self.wanted = len(pods) + len(unplaced)
        self.cost = self._chosen.cost
        self.kube_placed = bought.kube_placed
        kube = self._priced.get("kube")
        self.kube_cost = kube.cost if kube else None
        """Of the fleet for the kube policy; None if none was found."""
        bound = min(fleets.bound / offers.offerings.scale, self.cost)
        scheduled = pending_templates(prepared.snapshot)
        if survive:
            scheduled += templates_of(prepared.snapshot, prepared.bound_pods)
        evidence = self._chosen.evidence
        adds_nodes = bool(self._new_nodes) or self.placed < self.wanted
        super().__init__(
            Findings(
                shown=self._check_holds(),
                scopes=[
                    Scope(
                        prepared.snapshot,
                        scheduled,
                        adds_nodes=adds_nodes,
                        scores=bool(evidence and not evidence.proved),
                    )
                ],
                assumed=assumed,
                value=self.cost,
                bound=bound,
                optimal=self._admits_most() and self.cost <= bound and (not survive or self._survives() is True),
                kube_scheduler={"placed": self.kube_placed, "cost": self.kube_cost, "nodes": kube and kube.nodes},
                seconds=seconds,
            )
        )
        self.fits = self._plan_exists()
        self.survives = self._survives()
        self.exposed = self._exposed()
        self.trials = evidence.trials if evidence else 0
        self.failed_trials = evidence.failed if evidence else 0
        if survive:
            survives = self._claims.proved(self._cluster_survives())
            self.kube_scheduler = {**(self.kube_scheduler or {}), "survives": survives}
        self._costs = FleetCosts.of(offers, bought, places_all=self.placed == self.wanted)
        self._money = self._costs.money
        self.currency = self._money.currency
        self.price_period = self._money.period
        self.monthly_cost = self._money.monthly(self.cost)
        self.costs = {each: self._priced[each].cost if each in self._priced else None for each in get_args(Policy)}
        change = self._costs.change
        self.today_cost = change.today if change else None
        self.proposed_cost = change.proposed if change else None
        self.cost_change = change.change if change else None
        self._rollouts = RolloutRoom(rollouts_table(restarts, prepared.snapshot, self._claims), cluster.options.surge)
        self.rollout_room = self._rollouts.for_all
        self._files = FleetFiles(
            cluster,
            prepared.snapshot,
            size_tables.node_groups(self._chosen),
            patches,
            binds_pods=self.policy == "optimal",
        )
        self.tables = {
            "policies": size_tables.policies_table(self._priced, self.bound),
            "pools": size_tables.pools_table(self._chosen),
            "node_groups": node_groups_table(self._files.groups),
            "patches": patches_table(self._files.patches),
            "fleet": size_tables.types_table(self._chosen, self._priced),
            "nodes": size_tables.nodes_table(self._chosen, bought.offering_of, self._new_nodes),
            "namespaces": self._costs.namespaces,
            "rollouts": self._rollouts.table,
            "cannot_survive": self._cannot_survive,
            "placements": placements_table(prepared, pods, self.bindings),
            "unplaced": unplaced,
            "utilisation": utilisation_table(prepared.encoding, prepared.bound, self.bindings),
        }
        self.warnings = prepared.warnings + notes + self._zone_warnings(offers)

    def apply(self, bind: bool = True) -> Cluster:
        """The cluster with the nodes and the patches, and the plan carried out or, without `bind`, its pods pending."""
        grown = with_fleet(self.cluster, self._new_nodes, self._files.patches)
        return grown.bind(self.placements) if bind else grown

    def export(self, path: str | PathLike[str], table: str | None = None, *, overwrite: bool = False) -> None:
        """Write a folder with all that you apply (a name with no extension), NodePools or a table (.csv, .parquet).

        A .yaml or .json file gets Karpenter NodePools or, under the optimal policy, Bindings. The `table`
        "node_groups" asks for the former and "placements" for the latter, under any policy.
        """
        self._files.write(self, user_path(path), table, overwrite)

    def _admits_most(self) -> bool:
        packed = self._fleets.packed
        return packed.admits_most and len(self._fleets.bought.plan) >= len(packed.cluster.plan)

    def _plan_exists(self) -> bool | None:
        """Whether some fleet has a plan for every pod, as far as the search showed."""
        if self.placed == self.wanted:
            return True
        if self._fleets.packed.impossible or self.prepared.snapshot.refused or len(self.prepared.stuck_daemons):
            return False
        return None

    def _check_holds(self) -> bool | None:
        exists = self._plan_exists()
        if not exists:
            return exists
        if self.policy != self._asked:
            return False if self._fleets.tied else None
        tried = self._fleets.tried
        holds = None if tried and not tried.is_shown_to_hold else True
        return of_all([holds, self._survives()]) if self._survive else holds

    def _survives(self) -> bool | None:
        if not self._survive:
            return None
        if self._fleets.tried:
            return self._cluster_survives()
        spares = self._fleets.packed.spares
        return not spares.exposed if spares and spares.checked else None

    def _cluster_survives(self) -> bool | None:
        """A layout that lacks some of the pods can show that a loss is not survived, but not that all are."""
        survival = self._fleets.bought.survival
        tried = self._fleets.tried
        if self._fleets.tied or (tried and tried.cannot_survive):
            return False
        if survival is None:
            return None
        is_whole = self.kube_placed == self.wanted and (tried is None or tried.is_shown_to_hold)
        return None if survival.survives and not is_whole else survival.survives

    def _exposed(self) -> list[str]:
        if self._fleets.tried:
            return list(dict.fromkeys(name for names in self._cannot_survive.columns["losses"] for name in names))
        spares = self._fleets.packed.spares
        return spares.exposed if spares and spares.checked else []

    def _say_yes(self) -> str:
        return " ".join(filter(None, [self._found_as_sentence(), self._evidence(), self._steering_saves()]))

    def _steering_saves(self) -> str:
        steered = self._priced.get("steered")
        if self.policy != "kube" or steered is None or steered.cost >= (1 - _WORTH_STEERING) * self.cost:
            return ""
        saving = f"{self._money.rate(steered.cost)}, {1 - steered.cost / self.cost:.0%} less"
        return f"With patches to the workloads it costs {saving}: see `--policy steered`."

    def _say_no(self) -> str:
        if self._plan_exists() and self._asked != "optimal":
            tied = [name for _, name in self._fleets.tied]
            names = listing(self._cannot_survive.columns["workload"] if self._fleets.tried else tied)
            failure = f"Does not survive the loss of any one {self._survive}: {names} would not come back."
            if any(self._doubts()):
                return f"{failure} As for the rest, {self._say_found()}"
            return f"{failure} For all the rest, {self._about_the_fleet()}"
        return super()._say_no()

    def _say_found(self) -> str:
        doubts = "; ".join(self._doubts())
        if not doubts:
            return self._about_the_fleet()
        whose = "With each pod bound as planned" if self.policy == "optimal" else "The best fleet found"
        return f"{doubts}. {whose}: {self._about_the_fleet()}"

    def _doubts(self) -> Iterator[str]:
        """What keeps a fleet from being a yes."""
        tried = self._fleets.tried
        if self.policy != self._asked and self.placed == self.wanted:
            search = "found in the time limit" if self._fleets.has_sought_all else "sought"
            yield f"no fleet was {search} on which kube-scheduler places every pod in any order"
        elif tried and tried.may_not_start:
            names = listing(sorted(name for _, name in tried.may_not_start))
            yield f"whatever is bought, their own rules may leave pods of {names} with no node"
        elif tried and tried.evidence.failed:
            yield f"a pod had no node in {tried.evidence.failed:,} of {counted(tried.evidence.trials, 'trial')}"
        elif tried and not tried.is_shown_to_hold:
            yield "the time ran out before the fleet had enough trials"
        elif tried and not self._admits_most() and self._fleets.packed.admits_most:
            yield "kube-scheduler did not place every pod in queue order"
        elif tried and self._survive and self._survives() is None and self.placed == self.wanted:
            yield self._open_survival()
        if self._asked != "optimal":
            return
        if self._survive and self._survives() is False:
            yield f"no fleet was found that survives the loss of any one {self._survive}"
        elif self._survive and self._survives() is None:
            yield f"the time ran out before the loss of every {self._survive} was tried"

    def _open_survival(self) -> str:
        survival = self._fleets.bought.survival
        if survival and survival.failed_layouts:
            return f"the loss of a {self._survive} strands pods in some of the layouts that kube-scheduler may make"
        return f"the time ran out before the loss of every {self._survive} was tried"

    def _evidence(self) -> str:
        evidence = self._chosen.evidence
        if evidence is None or (self.wanted == 0 and not self._survive):
            return ""
        if evidence.proved:
            return "kube-scheduler places every pod in whatever order they arrive."
        losses = f", and brought them back after the loss of a {self._survive}," if self._survive else ""
        sentence = f"kube-scheduler placed every pod{losses} in each of {counted(evidence.trials, 'order')} of arrival"
        if evidence.trials < MOST_TRIALS:
            return f"{sentence}; a longer time limit would allow the usual {MOST_TRIALS} or more."
        return f"{sentence}."

    def _about_the_fleet(self) -> str:
        purchase = self._purchase()
        left = self.wanted - self.placed
        if not left and not self._new_nodes:
            return f"add nothing: the cluster has room for its {counted(self.wanted, 'pending pod')}."
        if not left:
            return f"{purchase}."
        left_out = f"{purchase}. {counted(left, 'pod')} of {self.wanted:,} left out"
        if not self._admits_most():
            return f"{left_out}: it is not proved that no fleet does better."
        if self.bound is None:
            return f"{left_out}."
        return f"{left_out}: no fleet from this catalog does better."

    def _purchase(self) -> str:
        if not self._new_nodes:
            return "add nothing" if self._proved_best else "no node was found to add"
        purchase = f"add {counted(len(self._new_nodes), 'node')} for {self._money.in_full(self.cost)}"
        tried = self._fleets.tried
        if tried and tried.steering:
            purchase += f", and patch {counted(len(tried.steering), 'workload')}"
        if self.bound is not None and self.cost <= self.bound:
            return f"{purchase}; nothing cheaper will do"
        if not self.bound:
            return f"{purchase}, which is not proved the cheapest"
        least = self._money.rate(self.bound, round_down=True)
        return f"{purchase}; no fleet costs less than {least} ({1 - self.bound / self.cost:.1%} below)"

    def summary(self) -> Iterator[str | Section]:
        if self.policy == "optimal":
            yield from self._about_the_plan()
        yield from self._remarks()
        tried = self._fleets.tried
        if tried and tried.hardest and self.cost > _DEAR * self._priced["optimal"].cost:
            names = listing(name for _, name in tried.hardest)
            yield f"On cheaper fleets kube-scheduler left pods of {names} with no node."
        yield from self._start_for_daemon_sets()
        if self._fleets.packing_profile and "packing_profile" not in self._priced:
            yield "No cheaper fleet was found for a scheduler that packs (MostAllocated)."
        if len(self._priced) > 1 and any(each.nodes for each in self._priced.values()):
            yield self._costs.policies_section(self.tables["policies"])
        yield self._costs.pools_section(self.tables["pools"])
        yield from self._costs.by_namespace()
        yield self._rollouts.section()
        failing = self._cannot_survive.columns
        schema = {"workload": str, "cause": str, "message": str}
        yield Section("What the cluster does not bring back", Table(schema, [failing[name] for name in schema]))
        yield why_section(self.tables["unplaced"])
        yield utilisation_section(self.tables["utilisation"])
        yield self._next_steps()

    def overview(self) -> Overview:
        return Overview(
            size_overview.headline(self, self._costs, self._survive),
            list(self._costs.key_figures(len(self._new_nodes), self.cost)),
            self._remarks(),
            self._next_steps(),
            plots=["cost", "namespaces"],
            parts=self._costs.by_namespace(),
        )

    def _remarks(self) -> list[str]:
        return list(filter(None, [self._costs.comparison(), self._costs.about_the_unit(), self._rollouts.sentence()]))

    def _next_steps(self) -> Section:
        steps = size_overview.steps_before_buying(self)
        if self.conclusion is not None and self.placed == self.wanted:
            steps += self._costs.cheaper_policies(self.policy, self.tables["policies"])
            if self._new_nodes or self._files.patches:
                steps += ["write the files to apply with `--export FOLDER`", *self._files.next_steps()]
            if self._costs.replaces_today and self.conclusion:
                steps.append("drain today's nodes and remove them; until then you pay for both fleets")
            steps += self._rollouts.steps()
        return size_overview.steps_section(steps)

    def _about_the_plan(self) -> Iterator[str]:
        if self.exposed:
            yield f"No spares were found that cover the loss of {listing(self.exposed, 5)}."
        elif self.survives:
            yield f"With each pod bound as planned, the pods of any one {self._survive} fit on the rest."
        if not self.placed or self.kube_placed is None:
            return
        if self.kube_placed >= self.placed:
            yield "kube-scheduler would place as many on this fleet, if they arrive in queue order."
        else:
            yield f"On this fleet kube-scheduler would place only {self.kube_placed:,} of those {self.placed:,} pods."

    def _start_for_daemon_sets(self) -> Iterator[str]:
        """The fleet has room for its DaemonSet pods, but one that comes late must take that room by force."""
        snapshot = self.cluster.snapshot
        pending = [each.spec.priority for each in pending_templates(snapshot) if not each.daemon]
        if not self._new_nodes or self.policy == "optimal" or not pending:
            return
        weak = [each.workload for each in snapshot.daemon_sets if each.workload and each.spec.priority <= max(pending)]
        running = {pod.template.workload for pod in snapshot.pods if pod.node and pod.template.daemon}
        if late := [each.name for each in weak if each not in running]:
            yield f"Create these DaemonSets before the other workloads, as they preempt none: {listing(late)}."
        if weak and pods_that_wait(self.cluster.inventory):
            names = listing(each.name for each in weak)
            yield f"Pods are pending already, so keep each new node cordoned until it runs the pods of {names}."

    def _zone_warnings(self, offers: Offers) -> list[str]:
        """Kubernetes measures spread only over zones that have nodes, so one zone satisfies any constraint."""
        nodes = self.prepared.encoding.nodes
        empty = sorted({each.zone for each in offers.offerings} - {"", *nodes.labels.column(ZONE)[1]})
        rules = map(self.prepared.encoding.rules, np.unique(self.bindings.signature).tolist())
        if empty and any(
            skew.counter.topology.domain is nodes.domains(ZONE) for each in rules for skew in each.of_kind(Skew)
        ):
            return [
                f"The fleet has no node in {', '.join(empty)}, and spread counts only zones that have one. "
                "Set minDomains on the constraint to require them."
            ]
        return []
