"""The PodDisruptionBudgets of a simulated cluster. A namespace is counted again only once it has changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from podfit.encoding.budgets import EvictionApi, disruptions_allowed
from podfit.encoding.encode import Encoding
from podfit.encoding.labels import matches
from podfit.encoding.model import DisruptionBudget, Pod, Snapshot
from podfit.encoding.node_states import is_down
from podfit.encoding.spec import Labels
from podfit.events.pods import PodRun
from podfit.simulation.cluster import SimulatedCluster


class DisruptionBudgets:
    def __init__(self, cluster: SimulatedCluster) -> None:
        self._cluster = cluster
        self._changes = cluster.history.namespace_changes
        self._known: tuple[DisruptionBudget, ...] = ()
        self._in_namespace: dict[str, list[DisruptionBudget]] = {}
        self._protecting: dict[tuple[str, Labels], tuple[str, ...]] = {}
        """By a pod's namespace and labels."""
        self._allowed: dict[str, tuple[int, dict[str, int]]] = {}
        """By namespace: its count of changes, and what each budget allowed then."""
        self._refused: dict[PodRun, tuple[int, str]] = {}
        """The count of changes in the pod's namespace when its eviction was last refused, and why."""

    def protecting(self, pod: PodRun) -> tuple[str, ...]:
        """Those that protect a pod from preemption. To the scheduler, an empty selector matches nothing."""
        self._follow_budgets()
        template = pod.template
        key = (template.namespace, template.labels)
        if key not in self._protecting:
            labels = dict(template.labels)
            budgets = self._in_namespace.get(template.namespace, ())
            self._protecting[key] = tuple(
                each.name for each in budgets if each.selector and matches(each.selector, labels)
            )
        return self._protecting[key]

    def disruptions_allowed(self, budget: str) -> int:
        """For one that `protecting` has just named."""
        namespace = budget.partition("/")[0]
        changes = self._changes[namespace]
        if namespace not in self._allowed or self._allowed[namespace][0] != changes:
            self._allowed[namespace] = (
                changes,
                disruptions_allowed(self._in_namespace[namespace], self._pods(namespace)),
            )
        return self._allowed[namespace][1][budget]

    def refusals(self, pods: Sequence[PodRun]) -> dict[PodRun, str]:
        """Why the eviction API refuses those that it does, if it is asked for each of the pods in turn."""
        self._follow_budgets()
        refusals = {}
        to_ask = []
        for pod in pods:
            namespace = pod.template.namespace
            if pod in self._refused and self._refused[pod][0] == self._changes[namespace]:
                refusals[pod] = self._refused[pod][1]
            elif namespace in self._in_namespace:
                to_ask.append(pod)
        for pod, refusal in self._ask(to_ask).items() if to_ask else ():
            self._refused[pod] = self._changes[pod.template.namespace], refusal
            refusals[pod] = refusal
        return refusals

    def _ask(self, pods: list[PodRun]) -> dict[PodRun, str]:
        namespaces = dict.fromkeys(pod.template.namespace for pod in pods)
        budgets = tuple(budget for namespace in namespaces for budget in self._in_namespace[namespace])
        counted = tuple(pod for namespace in namespaces for pod in self._pods(namespace))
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

    def _pods(self, namespace: str) -> list[Pod]:
        """What the disruption controller counts: each pod that exists, and a pending one for each that is wanted."""
        cluster = self._cluster
        pods = cluster.in_namespace[namespace]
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

    def _follow_budgets(self) -> None:
        """Forgets everything if the budgets themselves have changed."""
        budgets = self._cluster.occupancy.encoder.background.budgets
        if budgets is not self._known:
            self._known = budgets
            self._protecting = {}
            self._allowed = {}
            self._refused = {}
            self._in_namespace = {}
            for budget in budgets:
                self._in_namespace.setdefault(budget.namespace, []).append(budget)
