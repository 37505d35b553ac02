"""The PodDisruptionBudgets of a simulated cluster. Each is counted again only once its pods have changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from podfit.encoding.budgets import EvictionApi, disruptions_allowed
from podfit.encoding.encode import Encoding
from podfit.encoding.model import DisruptionBudget, Pod, Snapshot
from podfit.encoding.node_states import is_down
from podfit.events.pods import PodRun
from podfit.simulation.budget_index import BudgetIndex
from podfit.simulation.cluster import SimulatedCluster


class DisruptionBudgets:
    def __init__(self, cluster: SimulatedCluster) -> None:
        self._cluster = cluster
        self._known: tuple[DisruptionBudget, ...] = ()
        self._in_namespace: dict[str, list[DisruptionBudget]] = {}
        self._indexes: dict[str, BudgetIndex] = {}
        """For the namespaces that have been asked about."""
        self._allowed: dict[str, int] = {}
        """For the budgets that have not changed since they were counted."""
        self._refused: dict[PodRun, tuple[dict[str, int], str]] = {}
        """The count of changes of each of the pod's budgets when its eviction was last refused, and why."""
        cluster.history.watchers.append(self._note_change)

    def protecting(self, pod: PodRun) -> tuple[str, ...]:
        """Those that protect a pod from preemption. To the scheduler, an empty selector matches nothing."""
        self._follow_budgets()
        if pod.template.namespace not in self._in_namespace:
            return ()
        index = self._index(pod.template.namespace)
        return tuple([name for name in index.selecting(pod.template.labels) if index.budgets[name].selector])

    def disruptions_allowed(self, budget: str) -> int:
        """For one that `protecting` has just named."""
        if budget not in self._allowed:
            index = self._index(budget.partition("/")[0])
            self._allowed |= disruptions_allowed([index.budgets[budget]], self._as_counted(index.pods_for(budget)))
        return self._allowed[budget]

    def refusals(self, pods: Sequence[PodRun]) -> dict[PodRun, str]:
        """Why the eviction API refuses those that it does, if it is asked for each of the pods in turn."""
        self._follow_budgets()
        refusals = {}
        to_ask = {}
        for pod in pods:
            if pod.template.namespace not in self._in_namespace:
                continue
            index = self._index(pod.template.namespace)
            changes = {name: index.changes[name] for name in index.selecting(pod.template.labels)}
            if pod in self._refused and self._refused[pod][0] == changes:
                refusals[pod] = self._refused[pod][1]
            elif changes:
                to_ask[pod] = changes
        names = {name for changes in to_ask.values() for name in changes}
        for pod, refusal in self._ask(list(to_ask), names).items() if to_ask else ():
            self._refused[pod] = to_ask[pod], refusal
            refusals[pod] = refusal
        return refusals

    def _ask(self, pods: list[PodRun], names: set[str]) -> dict[PodRun, str]:
        """`names` are those of the budgets that select the pods."""
        namespaces = dict.fromkeys(pod.template.namespace for pod in pods)
        budgets = tuple(
            each for namespace in namespaces for each in self._in_namespace[namespace] if each.name in names
        )
        relevant = {pod for each in budgets for pod in self._index(each.namespace).pods_for(each.name)}
        counted = tuple(self._as_counted(relevant))
        encoding = Encoding(Snapshot(pods=counted, budgets=budgets))
        api = EvictionApi.of(encoding)
        index = {pod.name: number for number, pod in enumerate(counted)}
        granted: Counter[int] = Counter()
        refusals = {}
        for pod in pods:
            number = index[pod.name]
            budget, refusal = api.evict(counted[number], int(encoding.signatures.of_pod[number]))
            if refusal:
                refusals[pod] = refusal
            elif budget is not None:
                granted[budget] += 1
                if granted[budget] > api.standings[budget].allowed:
                    refusals[pod] = f"the budget {budgets[budget].name} is used up"
        return refusals

    def _as_counted(self, pods: Collection[PodRun]) -> list[Pod]:
        """What the disruption controller counts: each pod that exists, and a pending one for each that is wanted."""
        cluster = self._cluster
        down = {name for name in {pod.host for pod in pods} if name and is_down(cluster.nodes[name])}
        existing = [
            Pod(
                pod.name,
                pod.template,
                pod.node,
                pod.phase,
                pod.terminating,
                unready=pod.source.pod.unready or pod.node in down,
            )
            for pod in pods
        ]
        return [*existing, *(Pod("", template) for template in cluster.controllers.replicated.missing_pods(pods))]

    def _index(self, namespace: str) -> BudgetIndex:
        if namespace not in self._indexes:
            index = BudgetIndex(self._in_namespace[namespace], self._cluster.pods, self._allowed)
            self._indexes[namespace] = index
            for pod in self._cluster.in_namespace[namespace]:
                index.note_pod(pod)
        return self._indexes[namespace]

    def _note_change(self, name: str) -> None:
        """Of a pod or of an object, which is named as `Kind/namespace/name`."""
        if not self._indexes:
            return
        if pod := self._cluster.pods.get(name):
            if index := self._indexes.get(pod.template.namespace):
                index.note_pod(pod)
        elif index := self._indexes.get(name.rpartition("/")[0].rpartition("/")[2]):
            index.note_object(name.partition("/")[2])

    def _follow_budgets(self) -> None:
        """Forgets everything if the budgets themselves have changed."""
        budgets = self._cluster.occupancy.encoder.background.budgets
        if budgets is not self._known:
            self._known = budgets
            self._indexes = {}
            self._allowed = {}
            self._refused = {}
            self._in_namespace = {}
            for budget in budgets:
                self._in_namespace.setdefault(budget.namespace, []).append(budget)
