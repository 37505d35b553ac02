"""The answer of `upgrade`."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from podfit.answer import Bound, Figure, Frame, YesOrNo
from podfit.claims import Findings, Scope, templates_of
from podfit.encoding.bindings import device_numbers
from podfit.encoding.caveats import caveat, listing
from podfit.encoding.errors import InputError
from podfit.encoding.model import Pod
from podfit.encoding.node_labels import INSTANCE_TYPE, well_known
from podfit.encoding.node_loss import NodeLoss, may_return
from podfit.encoding.owners import owner_of
from podfit.encoding.spec import ZONE
from podfit.output.placements import pending_warnings
from podfit.output.tables import Section, Table
from podfit.output.text import counted
from podfit.questions.upgrade.cures import UpgradeCure
from podfit.questions.upgrade.runbook import upgrade_runbook
from podfit.runbooks.answers import RunbookAnswer
from podfit.runbooks.steps import Runbook
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.edits import add_bought_nodes
from podfit.scenarios.kinds.storage_guesses import guessed_volumes
from podfit.solver.evidence import LEAST_TRIALS
from podfit.solver.losses.displacement import is_untested
from podfit.solver.upgrades.blockers import BlockerKind
from podfit.solver.upgrades.checks import ENOUGH_TRIALS
from podfit.solver.upgrades.outcome import UpgradeOutcome
from podfit.solver.upgrades.plan import UpgradePlan

_BLOCKERS = {
    "node": str,
    "pod": str,
    "workload": str,
    "kind": str,
    "reason": str,
    "proved": bool,
    "cure": str,
    "checked": bool,
}
_STEPS = {"wave": int, "added": list[str], "drained": list[str], "surge": int, "evictions": int}
_NODES = {"node": str, "wave": int, "replacement": str, "joins": int, "type": str, "zone": str}
_TRADE_OFFS = {"surge": int, "waves": int, "evictions": int, "chosen": bool}
_ADDED = {"node": str, "like": str, "type": str, "zone": str}
_FEW_WAVES = 10
_LOCAL_DATA = {"pod": str, "node": str, "volume": str}


class Upgrade(RunbookAnswer):
    """The answer of `upgrade`.

    `value` is the least surge or, under `max_surge`, the number of waves. `kube_scheduler` has `finishes`.
    """

    question = "upgrade"
    finishes = YesOrNo(
        "True if the plan replaces every node within the budgets, by proof or in every trial. False if it is proved "
        "that no waves can."
    )
    surge = Figure[int | None]("The most extra nodes at once in the plan.")
    least_surge = Figure[int | None]("The least surge of any plan found. It may be below `surge`.")
    surge_bound = Bound[int]("No plan has less surge.")
    waves = Figure[int | None]("How many times the plan drains nodes.")
    proved_waves = Figure[int]("So many of the last waves are proved to finish, and the trials are of the others.")
    waves_bound = Bound[int]("No plan has fewer waves within `max_surge`, or within its default.")
    evictions = Figure[int | None]("How many the plan makes in one trial. A pod that moves twice counts twice.")
    trials = Figure[int](
        "How often the plan was played through, with ties that its search had not seen; 0 for a proof."
    )
    failed_trials = Figure[int](
        "How many of those failed. Above 0 there is no plan, and they are of the last one tried."
    )
    blockers = Frame(
        "`node`, `pod`, `workload`, `kind`, `reason`, whether it is `proved` to stop every plan, a `cure`, and whether "
        "that was `checked` by trying it."
    )
    steps = Frame(
        "`wave`, the nodes `added` before it, those `drained` in it and deleted after it, its `surge` and its "
        "`evictions`. A last row that drains nothing has the replacements which join at the end."
    )
    nodes = Frame(
        "Each `node` to replace, the `wave` that drains it, its `replacement`, the wave before which that `joins`, and "
        "the replacement's `type` and `zone`."
    )
    trade_offs = Frame(
        "`surge`, `waves`, `evictions`, `chosen`: the plans found, by rising surge. Each finishes, like the chosen one."
    )
    added_nodes = Frame(
        "The nodes that join first and stay, for pending pods that would take the replacements: `node`, the old one "
        "whose replacement it is `like`, `type` and `zone`."
    )
    local_data = Frame("`pod`, `node`, `volume` (emptyDir or hostPath): the data that is lost with the old nodes.")

    def __init__(
        self,
        cluster: Cluster,
        outcome: UpgradeOutcome,
        cures: Sequence[UpgradeCure],
        assumed: Collection[str],
        seconds: float,
        notes: list[str],
    ) -> None:
        self.cluster = cluster
        self._outcome = outcome
        self._upgraded = outcome.cluster
        self._plan = plan = outcome.plan if outcome.finishes else None
        provided_for = len(plan.started_first) if plan else 0
        running = dataclasses.replace(outcome.running, left_out=outcome.running.left_out - provided_for)
        self._waiting = running.left_out + len(cluster.snapshot.refused)
        """How many pods have no node before the first wave."""
        self._is_untested = bool(plan) and self._waiting > 0 and is_untested(outcome.prepared, self._waiting)
        finishes = None if self._is_untested else outcome.finishes
        cap = self._upgraded.terms.max_surge
        surge = plan.surge if plan else None
        waves = len(plan.waves) if plan else None
        least_surge = outcome.least_surge if plan else None
        surge_bound = waves_bound = is_best = None
        if plan:
            surge_bound = outcome.room.least_surge
            waves_bound = outcome.room.fewest_waves(outcome.allowed_surge)
            is_best = waves == waves_bound and (cap is not None or least_surge == surge_bound)
        findings = Findings(
            shown=finishes,
            scopes=[self._scope()],
            assumed=assumed,
            value=least_surge if cap is None else waves,
            bound=surge_bound if cap is None else waves_bound,
            optimal=is_best,
            seconds=seconds,
        )
        super().__init__(findings, cluster)
        self.finishes = finishes
        self.surge = surge
        self.least_surge = least_surge
        self.surge_bound = surge_bound
        self.waves = waves
        self.proved_waves = plan.proved_waves if plan else 0
        self.waves_bound = waves_bound
        self.evictions = sum(plan.evictions) if plan else None
        self.trials = plan.trials if plan else outcome.trials
        self.failed_trials = 0 if plan else outcome.failed_trials
        self.kube_scheduler = {"finishes": self.finishes}
        steps = list(self._step_rows(plan)) if plan else []
        blockers = {"blockers": Table.of_rows(_BLOCKERS, list(self._blocker_rows(cures)))}
        of_plan = {
            "nodes": Table.of_rows(_NODES, list(self._node_rows(steps))),
            "steps": Table.of_rows(_STEPS, steps),
            "trade_offs": Table.of_rows(_TRADE_OFFS, list(self._trade_off_rows())),
            "added_nodes": Table.of_rows(_ADDED, list(self._added_rows())),
            "local_data": Table.of_rows(_LOCAL_DATA, list(self._local_data_rows())),
        }
        # An export takes the first table, unless it is told another.
        self.tables = of_plan | blockers if plan else blockers | of_plan
        self.warnings = [*notes, *pending_warnings(running), *self._remarks()]

    def runbook(self) -> Runbook:
        """The waves as steps: the nodes to add, cordon, drain and delete, and the evictions in their order."""
        return upgrade_runbook(self._upgraded, self._checked_plan())

    def apply(self) -> Cluster:
        """The cluster once every node is replaced, with the pods where one trial left them."""
        import polars as pl

        plan = self._checked_plan()
        upgraded = self._upgraded
        nodes = upgraded.snapshot.nodes
        pods = upgraded.snapshot.pods
        bindings = upgraded.running.bindings
        ends = {pod: (bindings.node[pod], bindings.devices[pod]) for pod in upgraded.placed_first.tolist()}
        ends |= plan.ends
        inventory = self.cluster.inventory
        add_bought_nodes(inventory, [nodes[node] for node in (*upgraded.new.tolist(), *upgraded.added.tolist())])

        def bound(cluster: Cluster, where: dict[int, tuple[Any, Any]]) -> Cluster:
            rows = [
                (pods[pod].name, nodes[node].name, device_numbers(int(bits))) for pod, (node, bits) in where.items()
            ]
            schema = {"pod": pl.String(), "node": pl.String(), "devices": pl.List(pl.Int64)}
            return cluster.bind(pl.DataFrame(rows, schema, orient="row"))

        grown = Cluster(inventory, self.cluster.options)
        daemons = upgraded.running.prepared.daemon_pods.tolist()
        ends |= {pod: (bindings.node[pod], bindings.devices[pod]) for pod in daemons}
        pending = {pod.name for pod in grown.snapshot.pods if not pod.node}
        ends = {pod: end for pod, end in ends.items() if not pods[pod].template.daemon or pods[pod].name in pending}
        return bound(grown, ends).remove_nodes([nodes[node].name for node in upgraded.old.tolist()])

    def _checked_plan(self) -> UpgradePlan:
        if self._plan is None:
            raise InputError(f"upgrade: there is no plan to carry out. {self.verdict}")
        return self._plan

    def _scope(self) -> Scope:
        upgraded = self._upgraded
        snapshot = upgraded.snapshot
        proofs = [each for each in self._outcome.blockers if each.proved]
        if any(each.kind in (BlockerKind.EVICTION_REFUSED, BlockerKind.OWNERLESS) for each in proofs):
            # Such a no holds wherever the replacements could go.
            return Scope(snapshot, evicts=True, judges_workloads=False)
        pods = np.concatenate([upgraded.displacement.pods, np.flatnonzero(upgraded.was_pending)])
        templates = [each.as_recreated for each in templates_of(snapshot, pods)]
        met = []
        if len(upgraded.must_recover):
            met.append(caveat("unready-pods", *upgraded.running.prepared.names(upgraded.must_recover)))
        guesses = guessed_volumes(snapshot.claims, self.cluster.inventory)
        if doubted := dict.fromkeys(name for each in templates for name in each.claims if guesses.get(name)):
            met.append(caveat("volume-topology", *doubted))
        if self._plan and self._outcome.running.placed and self._plan.layouts < LEAST_TRIALS:
            met.append(caveat("few-layouts"))
        trials = self._plan.trials if self._plan else 0
        bought = snapshot.nodes[len(self.cluster.snapshot.nodes) :]
        return Scope(
            snapshot,
            templates,
            evicts=True,
            adds_nodes=True,
            scores=trials > 0,
            met=met,
            passed_trials=trials,
            bought=bought,
        )

    def _blocker_rows(self, cures: Sequence[UpgradeCure]) -> Iterator[tuple[Any, ...]]:
        snapshot = self._upgraded.snapshot
        for each, cure in zip(self._outcome.blockers, cures, strict=True):
            pod = None if each.pod is None else snapshot.pods[each.pod]
            names = (snapshot.nodes[each.node].name, pod and pod.name, pod and owner_of(pod)[1])
            yield (*names, each.kind.value, each.reason, each.proved, cure.text, cure.checked)

    def _step_rows(self, plan: UpgradePlan) -> Iterator[tuple[Any, ...]]:
        names = self._upgraded.encoding.nodes.names
        old = [names[node] for node in self._upgraded.old.tolist()]
        new = [names[node] for node in self._upgraded.new.tolist()]
        surged: set[int] = set()
        owed: set[int] = set()
        for number, (wave, evictions) in enumerate(zip(plan.waves, plan.evictions, strict=True), 1):
            surged.update(wave.surged)
            added = [new[each] for each in sorted({*owed, *wave.surged})]
            yield number, added, [old[each] for each in sorted(wave.drained)], len(surged), evictions
            owed = set(wave.drained) - surged
            surged.difference_update(wave.drained)
        if owed:
            yield len(plan.waves) + 1, [new[each] for each in sorted(owed)], [], 0, 0

    def _node_rows(self, steps: Sequence[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
        upgraded = self._upgraded
        nodes = upgraded.snapshot.nodes
        wave_of = {name: number for number, added, drained, *_ in steps for name in (*added, *drained)}
        for old, new in zip(upgraded.old.tolist(), upgraded.new.tolist(), strict=True):
            facts = (well_known(nodes[new].labels, key) or None for key in (INSTANCE_TYPE, ZONE))
            yield nodes[old].name, wave_of.get(nodes[old].name), nodes[new].name, wave_of.get(nodes[new].name), *facts

    def _trade_off_rows(self) -> Iterator[tuple[int, int, int, bool]]:
        for plan in self._outcome.trade_offs if self._plan else ():
            yield plan.surge, len(plan.waves), sum(plan.evictions), plan is self._plan

    def _added_rows(self) -> Iterator[tuple[str | None, ...]]:
        upgraded = self._upgraded
        for number, model in zip(upgraded.added.tolist(), upgraded.terms.added, strict=True) if self._plan else ():
            node = upgraded.snapshot.nodes[number]
            yield node.name, model.name, *(well_known(node.labels, key) or None for key in (INSTANCE_TYPE, ZONE))

    def _evicted(self) -> list[Pod]:
        return [self._upgraded.snapshot.pods[pod] for pod in self._upgraded.displacement.pods.tolist()]

    def _local_data_rows(self) -> Iterator[tuple[str, str | None, str]]:
        upgraded = self._upgraded
        for pod, was_pending in zip(self._evicted(), upgraded.was_pending[upgraded.displacement.pods], strict=True):
            node = None if was_pending else pod.node
            if pod.template.empty_dirs:
                yield pod.name, node, "emptyDir"
            if pod.template.local_storage:
                yield pod.name, node, "hostPath"

    def _remarks(self) -> Iterator[str]:
        # Only an ownerless pod has an owner that its template does not tell.
        evicted = {id(pod.template if pod.template.workload else pod): pod for pod in self._evicted()}.values()

        def owners(is_meant: Callable[[Pod], bool]) -> str:
            return listing(dict.fromkeys(owner_of(pod)[1] for pod in evicted if is_meant(pod)))

        if names := owners(lambda pod: pod.template.do_not_disrupt):
            yield f"An autoscaler would not disrupt these, but a drain evicts them, and so does this plan: {names}."
        if names := owners(lambda pod: may_return(pod.template, NodeLoss.DRAIN)):
            yield f"These tolerate a cordon, so their pods may go back to a drained node until it is deleted: {names}."
        if names := owners(lambda pod: bool(pod.template.gang)):
            yield f"The members of these gangs are evicted one at a time, which may restart their whole jobs: {names}."
        prepared = self._upgraded.running.prepared
        stuck = prepared.stuck_daemons[np.isin(prepared.targets(prepared.stuck_daemons), self._upgraded.new)]
        if daemon_sets := dict.fromkeys(owner_of(prepared.snapshot.pods[pod])[1] for pod in stuck.tolist()):
            yield f"The pods of these DaemonSets do not fit on some of the new nodes: {listing(daemon_sets)}."

    def _subject(self) -> str:
        return f"upgrade of {counted(len(self._upgraded.old), 'node')}"

    def _plan_in_words(self, plan: UpgradePlan) -> str:
        surge = f"a surge of {counted(plan.surge, 'node')}" if plan.surge else "no surge"
        return f"in {counted(len(plan.waves), 'wave')}, with {surge}"

    def _say_yes(self) -> str:
        assert self._plan is not None
        sentences = [f"The {self._subject()} finishes {self._plan_in_words(self._plan)}."]
        if added := len(self._upgraded.added):
            pending = counted(len(self._upgraded.competing), "pending pod")
            sentences.append(f"First add {counted(added, 'node')} for good, or {pending} would take the replacements.")
        if accepted := self._upgraded.terms.accepted:
            sentences.append(f"The loss of {listing(sorted(key for _, key in accepted))} is accepted.")
        if self._waiting:
            sentences.append(f"But the cluster has no node for {counted(self._waiting, 'pending pod')} as it is.")
        return " ".join(sentences)

    def _say_no(self) -> str:
        return f"The {self._subject()} does not finish. {self._blocked()}"

    def _blocked(self) -> str:
        rows = self.tables["blockers"].rows()
        first = rows[0]
        who = f"{first['pod']} on {first['node']}" if first["pod"] else first["node"]
        if len(rows) == 1:
            return f"It stops at {who}: {first['reason']}."
        nodes = counted(len({row["node"] for row in rows}), "node")
        at_least = "" if self._outcome.running.finished else "at least "
        return f"It has {at_least}{len(rows):,} blockers on {nodes}. One is {who}: {first['reason']}."

    def _say_found(self) -> str:
        if self._is_untested:
            waiting = counted(self._waiting, "pending pod")
            return f"the cluster has no node for {waiting} as it is, so the upgrade is not tested. `place` says why."
        if self._plan:
            return f"a plan for the {self._subject()} finishes {self._plan_in_words(self._plan)}."
        if self._outcome.finishes is False:
            return f"the {self._subject()} is blocked. {self._blocked()}"
        if self._outcome.blockers:
            return f"do not count on it. No plan was found for the {self._subject()}. {self._blocked()}"
        return (
            f"nothing was found to block the {self._subject()}, but the time ran out before a plan was checked; raise "
            "the time limit, or ask about one pool at a time."
        )

    def summary(self) -> Iterator[str | Section]:
        if self._plan:
            yield from self._how_good(self._plan)
            if len(self.tables["trade_offs"]) > 1:
                yield Section("What surge buys; --max-surge picks another plan", self.tables["trade_offs"])
            if len(self.tables["added_nodes"]):
                yield Section("Nodes to add first, for the pending pods", self.tables["added_nodes"])
            rows = [
                (row["wave"], len(row["added"]), len(row["drained"]), row["evictions"], listing(row["drained"]))
                for row in self.tables["steps"].rows()
            ]
            schema = {"wave": int, "add": int, "drain": int, "evictions": int, "drained nodes": str}
            yield Section("Waves; delete each one's drained nodes before the next", Table.of_rows(schema, rows))
        if blockers := self.tables["blockers"].rows():
            yield from _blocker_sections(blockers)
            if self._outcome.finishes is None and (competing := self._upgraded.competing).size:
                names = listing(self._upgraded.running.prepared.names(competing))
                yield f"Pending pods take the room on new nodes, so make room for them before the upgrade: {names}."
        if len(data := self.tables["local_data"]):
            yield f"Data in an emptyDir or a hostPath is lost, for {listing(dict.fromkeys(data.columns['pod']))}."

    def _how_good(self, plan: UpgradePlan) -> Iterator[str]:
        if self.surge_bound is not None and self.waves_bound is not None:
            least = f"The least surge is {self.least_surge:,}"
            if self.least_surge != self.surge_bound:
                least = f"The least surge found is {self.least_surge:,}, and none is below {self.surge_bound:,}"
            fewer = "fewer" if self.waves == self.waves_bound else f"fewer than {self.waves_bound:,}"
            yield f"{least}. With a surge of at most {self._outcome.allowed_surge:,}, no plan has {fewer} waves."
            alone = sum(len(wave.drained) == 1 for wave in plan.waves)
            if self._outcome.allowed_surge > 1 and plan.proved_waves and alone > max(self.waves_bound, _FEW_WAVES):
                yield f"{alone:,} waves drain a single node. A longer time limit may gather them into fewer."
        layouts = f", in {counted(plan.layouts, 'layout')} of the pending pods" if self._outcome.running.placed else ""
        if not plan.trials:
            yield "It is proved for every choice of the scheduler, as each wave's pods fit its own new nodes."
        elif plan.proved_waves:
            yield (
                f"The last {counted(plan.proved_waves, 'wave')} hold for every choice of the scheduler{layouts}. "
                f"What comes before passed all {plan.trials:,} trials of its ties."
            )
        else:
            more = "; a longer time limit gives more" if plan.trials < ENOUGH_TRIALS else ""
            yield f"It passed all {plan.trials:,} trials of the scheduler's ties{layouts}{more}."
        if (twice := sum(plan.evictions) - len(self._upgraded.displacement.pods)) > 0:
            yield f"Of its {sum(plan.evictions):,} evictions, about {twice:,} are of pods that have moved before."


def _blocker_sections(blockers: Sequence[dict[str, Any]]) -> Iterator[Section]:
    """One row for each workload and kind of blocker."""
    pods = Counter((row["workload"], row["kind"]) for row in blockers)
    first = {(row["workload"], row["kind"]): row for row in reversed(blockers)}
    rows = [(first[key], count) for key, count in pods.items()]
    schema = {"workload": str, "blockers": int, "such as on": str, "reason": str}
    reasons = [(row["workload"], count, row["node"], row["reason"]) for row, count in rows]
    yield Section("Blockers", Table.of_rows(schema, reasons))
    cures = dict.fromkeys((row["workload"], row["checked"], row["cure"]) for row, _ in rows)
    yield Section("Cures", Table.of_rows({"workload": str, "checked": bool, "cure": str}, list(cures)))
