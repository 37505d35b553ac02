"""What PodDisruptionBudgets allow, and what the eviction API says to each pod."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools
from podfit.encoding.encode import Encoding
from podfit.encoding.model import DisruptionBudget, Pod, Template, Workload
from podfit.encoding.node_loss import KINDS_WITH_STABLE_NAMES
from podfit.encoding.pod_index import PodIndex

_KINDS_WITH_SCALE = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "Rollout", "Cluster")
_KINDS_WITHOUT_SCALE = ("DaemonSet", "Job", "CronJob", "JobSet", "ScaledJob", "StrimziPodSet")
"""Their pods' controllers have no scale subresource."""


class BudgetStanding(NamedTuple):
    """A budget's pods as the disruption controller counts them."""

    healthy: int
    desired: int | None
    """None where the controller cannot tell, and so allows no disruption."""
    expected: int
    allowed: int


class _PodCounts:
    """The pods as the disruption controller counts them, for any budget.

    `pods` are all that exist, finished ones too, and a pending one for each that a controller has yet to create.
    """

    def __init__(self, pods: Iterable[Pod]) -> None:
        pods = list(pods)
        templates = {id(pod.template): pod.template for pod in pods}
        self._existing = Counter([id(pod.template) for pod in pods])
        self._healthy = self._existing.copy()
        wanted = self._existing.copy()
        for pod in pods:
            if not _is_healthy(pod):
                self._healthy[id(pod.template)] -= 1
                wanted[id(pod.template)] -= not _counts_towards_scale(pod)
        self._scales: Counter[tuple[str, str]] = Counter()
        for key, template in templates.items():
            if template.workload:
                self._scales[_owner(template.workload)] += wanted[key]
        self._templates = list(templates.values())
        self._index = PodIndex((template.namespace, template.labels) for template in self._templates)

    def standing(self, budget: DisruptionBudget) -> BudgetStanding:
        """Worked out from the pods alone."""
        selected = [self._templates[row] for row in self._index.select([budget.namespace], budget.selector)]
        if budget.needs_scale:
            expected = _scale_of_owners(selected, self._scales)
        else:
            expected = sum(self._existing[id(template)] for template in selected)
        desired = _desired_healthy(budget, expected)
        current = sum(self._healthy[id(template)] for template in selected)
        return BudgetStanding(current, desired, expected, 0 if desired is None else max(current - desired, 0))


def disruptions_allowed(budgets: Collection[DisruptionBudget], pods: Iterable[Pod]) -> dict[str, int]:
    """Each budget's `status.disruptionsAllowed`, by its name. `pods` are as for `_PodCounts`."""
    counts = _PodCounts(pods)
    return {budget.name: counts.standing(budget).allowed for budget in budgets}


def _owner(workload: Workload) -> tuple[str, str]:
    """A key for the workload, which is the same for the old and the new pods of a rollout."""
    return workload.kind, workload.name


def _is_healthy(pod: Pod) -> bool:
    return bool(pod.node) and pod.phase == "Running" and not pod.unready and not pod.terminating


def _counts_towards_scale(pod: Pod) -> bool:
    """A terminating pod has been replaced already, unless its replacement must have its name."""
    if pod.phase in ("Succeeded", "Failed"):
        return False
    workload = pod.template.workload
    return not pod.terminating or (workload is not None and workload.kind in KINDS_WITH_STABLE_NAMES)


def _scale_of_owners(selected: list[Template], scales: Counter[tuple[str, str]]) -> int:
    """The whole scale of every workload that has a selected pod; 0 if one has none. Ownerless pods add nothing."""
    owners = {_owner(template.workload) for template in selected if template.workload}
    if any(kind in _KINDS_WITHOUT_SCALE for kind, _ in owners) or any(each.mirror for each in selected):
        return 0
    return sum(scales[owner] for owner in owners)


def _desired_healthy(budget: DisruptionBudget, expected: int) -> int | None:
    """The pods that must stay healthy. Percentages round up: 25% of 10 is 3, in either field."""
    if not expected or (budget.needs_scale and budget.sync_failed):
        return None
    if budget.max_unavailable is not None:
        return max(expected - _pods_of(budget.max_unavailable, expected), 0)
    return None if budget.min_available is None else _pods_of(budget.min_available, expected)


def _pods_of(value: int | str, total: int) -> int:
    return value if isinstance(value, int) else -(-int(value.removesuffix("%")) * total // 100)


def _as_reported(budget: DisruptionBudget, counted: BudgetStanding, is_scaled: bool) -> BudgetStanding:
    """The budget's own status has the last word, unless its workloads are to have other pods than it has seen."""
    status = budget.status
    if status is None or (is_scaled and status.expected not in (None, counted.expected)):
        return counted
    return BudgetStanding(
        healthy=counted.healthy if status.healthy is None else status.healthy,
        desired=counted.desired if status.desired is None or budget.sync_failed else status.desired,
        expected=counted.expected,
        allowed=max(status.allowed, 0),
    )


@dataclass(frozen=True, eq=False)
class EvictionLimit:
    """At most `most` pods of these signatures are down at once."""

    signatures: Bools
    most: int


class EvictionReply(NamedTuple):
    """What the eviction API does with one pod."""

    budget: int | None = None
    """The index of the budget that stands in the way, or that has one disruption less until the pod is replaced."""
    refusal: str = ""
    """Why it is refused, however long one waits."""


class EvictionApi:
    """The budgets of an encoded snapshot. Lists have an entry for each budget."""

    def __init__(self, encoding: Encoding, budgets: tuple[DisruptionBudget, ...] | None = None) -> None:
        """`budgets` stand in for the snapshot's own."""
        snapshot = encoding.snapshot
        self.budgets = snapshot.budgets if budgets is None else budgets
        self.standings: list[BudgetStanding] = []
        self.selected: list[list[int]] = []
        """The signatures that each budget selects."""
        self._signatures = len(encoding.signatures)
        self._selecting: dict[int, list[int]] = {}
        if not self.budgets:
            return
        pods = chain(snapshot.pods, snapshot.finished, (each.pod for each in snapshot.refused))
        counted = map(encoding.context.once(_PodCounts, lambda: _PodCounts(pods)).standing, self.budgets)
        signatures_of: dict[int, list[int]] = {}
        for signature, traits in enumerate(encoding.traits_of):
            signatures_of.setdefault(traits, []).append(signature)
        for number, (budget, standing) in enumerate(zip(self.budgets, counted, strict=True)):
            matching = encoding.context.pods_matching(budget.selector, (budget.namespace,))
            selected = sorted(signature for traits in matching for signature in signatures_of[traits])
            is_scaled = all(has_known_scale(encoding.templates[signature]) for signature in selected)
            self.standings.append(_as_reported(budget, standing, is_scaled))
            self.selected.append(selected)
            for signature in selected:
                self._selecting.setdefault(signature, []).append(number)

    @staticmethod
    def of(encoding: Encoding) -> EvictionApi:
        """For the snapshot's own budgets. It is made once for each encoding."""
        return encoding.context.once(EvictionApi, lambda: EvictionApi(encoding))

    @cached_property
    def limits(self) -> list[EvictionLimit]:
        is_selected = np.zeros((len(self.budgets), self._signatures), bool)
        for row, selected in zip(is_selected, self.selected, strict=True):
            row[selected] = True
        return [EvictionLimit(row, each.allowed) for row, each in zip(is_selected, self.standings, strict=True)]

    @cached_property
    def allowed(self) -> dict[str, int]:
        """The disruptions that each budget allows, by its name."""
        return {budget.name: standing.allowed for budget, standing in zip(self.budgets, self.standings, strict=True)}

    def selecting(self, signature: int) -> list[int]:
        """The indices of the budgets that select the pods of a signature."""
        return self._selecting.get(signature, [])

    def evict(self, pod: Pod, signature: int) -> EvictionReply:
        """What becomes of a request to evict a bound pod, while the others are as the snapshot has them."""
        selecting = self.selecting(signature)
        if not selecting or pod.terminating or pod.phase != "Running":
            return EvictionReply()
        number = selecting[0]
        if len(selecting) > 1:
            names = ", ".join(self.budgets[each].name for each in selecting)
            return EvictionReply(number, f"the eviction API refuses a pod that several budgets select ({names})")
        budget = self.budgets[number]
        standing = self.standings[number]
        is_met = standing.desired is not None and 0 < standing.desired <= standing.healthy
        if pod.unready and (budget.always_evicts_unhealthy or is_met):
            return EvictionReply()
        if standing.allowed:
            return EvictionReply(number)
        return EvictionReply(number, f"the budget {budget.name} allows no disruption, as {_why_none(budget, standing)}")


def has_known_scale(template: Template) -> bool:
    """Whether podfit sees as many replicas as the disruption controller does. An operator's resource may state more."""
    return template.workload is None or template.workload.kind in _KINDS_WITH_SCALE + _KINDS_WITHOUT_SCALE


def _why_none(budget: DisruptionBudget, standing: BudgetStanding) -> str:
    if budget.min_available is None and budget.max_unavailable is None:
        return "it has neither minAvailable nor maxUnavailable"
    if standing.desired is None:
        return "it counts by the scale of its pods' owners, and they have none"
    if standing.healthy > standing.desired:
        return "its status says"
    return f"it needs {standing.desired:,} healthy and has {standing.healthy:,}"
