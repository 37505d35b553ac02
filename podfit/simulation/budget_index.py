"""Which pods each budget of a namespace depends on, so that a change has only their budgets counted again."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from podfit.encoding.labels import matches
from podfit.encoding.model import DisruptionBudget
from podfit.encoding.spec import Labels
from podfit.events.pods import PodRun


class BudgetIndex:
    """A budget depends on all the pods of each workload of which it selects one, since it may count by their scale.

    A pod with no owner is a workload of its own here. `pods` are all that exist now, by name. `allowed` is what the
    caller has worked out for some budgets, and loses each entry that may be out of date.
    """

    def __init__(
        self, budgets: Sequence[DisruptionBudget], pods: Mapping[str, PodRun], allowed: dict[str, int]
    ) -> None:
        self.budgets = {budget.name: budget for budget in budgets}
        self.changes: Counter[str] = Counter()
        """For each budget, goes up when what it allows may have changed."""
        self._pods = pods
        self._allowed = allowed
        self._order = {name: number for number, name in enumerate(self.budgets)}
        self._by_label: defaultdict[tuple[str, str] | None, list[str]] = defaultdict(list)
        """The budgets by a label that their pods may have to have, and under None if they ask for no value."""
        for budget in budgets:
            choices = [each for each in budget.selector or () if each.operator == "In"]
            labels = [(choices[0].key, value) for value in choices[0].values] if choices else [None]
            for label in labels:
                self._by_label[label].append(budget.name)
        self._selecting: dict[Labels, tuple[str, ...]] = {}
        self._workload_of: dict[str, str] = {}
        self._names_of: defaultdict[str, set[str]] = defaultdict(set)
        """The pods of each workload, and some that it has had."""
        self._budgets_of: defaultdict[str, set[str]] = defaultdict(set)
        self._workloads_of: defaultdict[str, set[str]] = defaultdict(set)

    def selecting(self, labels: Labels) -> tuple[str, ...]:
        """The budgets that select a pod with those labels, in their order."""
        if labels not in self._selecting:
            by_key = dict(labels)
            possible = {name for label in (None, *labels) for name in self._by_label.get(label, ())}
            found = (name for name in possible if matches(self.budgets[name].selector, by_key))
            self._selecting[labels] = tuple(sorted(found, key=self._order.__getitem__))
        return self._selecting[labels]

    def note_pod(self, pod: PodRun) -> None:
        """The pod is new, has changed or is about to go."""
        template = pod.template
        workload = template.workload.name if template.workload else pod.name
        before = self._workload_of.get(pod.name, workload)
        self._workload_of[pod.name] = workload
        self._names_of[workload].add(pod.name)
        for budget in self.selecting(template.labels):
            self._budgets_of[workload].add(budget)
            self._workloads_of[budget].add(workload)
        for each in {before, workload}:
            self._note_changed(self._budgets_of.get(each, ()))

    def note_object(self, name: str) -> None:
        """An object has changed. Unless it is a workload that has had pods, it may bear on any."""
        self._note_changed(self._budgets_of.get(name, ()) if name in self._names_of else self.budgets)

    def _note_changed(self, budgets: Iterable[str]) -> None:
        for budget in budgets:
            self.changes[budget] += 1
            self._allowed.pop(budget, None)

    def pods_for(self, budget: str) -> list[PodRun]:
        """All that it depends on, in no order."""
        found = []
        for workload in list(self._workloads_of[budget]):
            names = self._names_of[workload]
            names -= {name for name in names if name not in self._pods or self._workload_of[name] != workload}
            found += [self._pods[name] for name in names]
            if not names:
                self._workloads_of[budget].remove(workload)
        return found
