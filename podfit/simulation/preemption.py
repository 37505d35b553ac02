"""Puts the simulated cluster to the solver's DefaultPreemption: which pods could be evicted, under which budgets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache

from podfit.encoding.arrays import Bools
from podfit.encoding.budgets import disruptions_allowed
from podfit.encoding.labels import matches
from podfit.encoding.model import DisruptionBudget, Gang
from podfit.encoding.spec import Labels
from podfit.events.pods import PodRun
from podfit.simulation.cluster import SimulatedCluster
from podfit.simulation.placing import Placing
from podfit.simulation.rejections import Rejections
from podfit.solver.sequential.victims import Nomination, Preemptor, Resident


class VictimSearch:
    """It changes nothing: the caller evicts the victims."""

    def __init__(self, cluster: SimulatedCluster, placing: Placing, rejections: Rejections, *, enabled: bool) -> None:
        self._cluster = cluster
        self._occupancy = cluster.occupancy
        self._placing = placing
        self._rejections = rejections
        self._enabled = enabled
        self._known_budgets: tuple[DisruptionBudget, ...] = ()
        self._in_namespace: dict[str, list[DisruptionBudget]] = {}
        self._protecting: dict[tuple[str, Labels], tuple[str, ...]] = {}
        """By a pod's namespace and labels."""
        self._allowed: dict[str, dict[str, int]] = {}
        """By namespace and budget, for as long as the namespace's pods stay as they are."""

    def may_preempt(self, pod: PodRun) -> bool:
        spec = pod.template.spec
        if not (self._enabled and spec.preempts and self._occupancy.has_pods_below(pod.priority)):
            return False
        return self._occupancy.encoding.snapshot.profile(spec.scheduler_name).preempts

    def all_may_preempt(self, pods: Sequence[PodRun]) -> bool:
        return all(map(self.may_preempt, pods))

    def find(self, pods: Sequence[PodRun], gangs: Mapping[str, Gang], within: Bools | None) -> Nomination | None:
        """The victims that would let a pod or a gang start, and where it would go. None if no eviction helps."""
        if not self.all_may_preempt(pods):
            return None
        no_victims = self._rejections.key("no victims", pods, gangs, within)
        if no_victims in self._placing.remembered:
            return None
        found = self._search(pods, gangs, self._occupancy.state.present if within is None else within)
        if found is None:
            self._placing.remembered[no_victims] = True
        return found

    def _search(self, pods: Sequence[PodRun], gangs: Mapping[str, Gang], within: Bools) -> Nomination | None:
        placing = self._placing
        rows = self._occupancy.worth_preempting(pod.signature for pod in pods) & within
        if not rows.any():
            return None
        self._index_budgets()
        placer = placing.trial_placer(self._occupancy.state, placing.placer.ranking)
        preemptor = Preemptor(placer, cache(self._residents), self._disruptions_allowed)
        if gangs:
            return preemptor.for_gang(placing.problem(pods, gangs), rows, within)
        return preemptor.for_pod(pods[0].signature, rows)

    def _residents(self, row: int) -> list[Resident]:
        occupancy = self._occupancy
        residents = []
        for pod in occupancy.pods_on.get(occupancy.encoding.nodes.names[row], ()):
            if pod.node and not pod.terminating and not pod.template.mirror:
                since = self._cluster.now if pod.bound_at is None else pod.bound_at
                residents.append(
                    Resident(pod, pod.signature, row, pod.devices, pod.priority, since, self._budgets(pod))
                )
        return residents

    def _budgets(self, pod: PodRun) -> tuple[str, ...]:
        """Those that protect a pod from preemption. To the scheduler, an empty selector matches nothing."""
        template = pod.template
        key = (template.namespace, template.labels)
        if key not in self._protecting:
            labels = dict(template.labels)
            budgets = self._in_namespace.get(template.namespace, ())
            self._protecting[key] = tuple(
                each.name for each in budgets if each.selector and matches(each.selector, labels)
            )
        return self._protecting[key]

    def _index_budgets(self) -> None:
        """Forgets what changes have made untrue."""
        budgets = self._occupancy.encoder.background.budgets
        changed = self._cluster.history.changed_namespaces
        if "" in changed or budgets is not self._known_budgets:
            self._allowed = {}
        while changed:
            self._allowed.pop(changed.pop(), None)
        if budgets is not self._known_budgets:
            self._known_budgets = budgets
            self._protecting = {}
            self._in_namespace = {}
            for budget in budgets:
                self._in_namespace.setdefault(budget.namespace, []).append(budget)

    def _disruptions_allowed(self, budget: str) -> int:
        namespace = budget.partition("/")[0]
        if namespace not in self._allowed:
            pods = self._cluster.pods_for_budgets(namespace)
            self._allowed[namespace] = disruptions_allowed(self._in_namespace[namespace], pods)
        return self._allowed[namespace][budget]
