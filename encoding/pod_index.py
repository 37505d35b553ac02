"""Find pods by namespace and label selector."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias

from podfit.encoding.labels import accepts
from podfit.encoding.spec import Labels, Requirement, Selector

_Holders: TypeAlias = dict[str, set[int]]
"""For each value of one label key, the pods that have it."""


class PodIndex:
    """The labels of a list of pods. A pod is its position in that list.

    A lived-in cluster has thousands of selectors that each match a few of thousands of pods. So a selector costs about
    as much as the pods that have its values, where a `LabelIndex` would go through all pods for each.
    """

    def __init__(self, pods: Iterable[tuple[str, Labels]]) -> None:
        """Each pod is given as its namespace and its labels."""
        self._pods_of: defaultdict[str, list[int]] = defaultdict(list)
        self._labels: list[Labels] = []
        for pod, (namespace, labels) in enumerate(pods):
            self._pods_of[namespace].append(pod)
            self._labels.append(labels)
        self._holders_of: dict[str, dict[str, _Holders]] = {}

    @property
    def namespaces(self) -> list[str]:
        """The namespaces that have a pod."""
        return list(self._pods_of)

    def select(self, namespaces: Iterable[str], selector: Selector | None) -> frozenset[int]:
        """The pods in any of the namespaces that satisfy a selector."""
        if selector is None:
            return frozenset()
        return frozenset(pod for name in namespaces if name in self._pods_of for pod in self._select(name, selector))

    def _select(self, namespace: str, selector: Selector) -> Iterable[int]:
        holders = self._holders(namespace)
        required = []
        refused = []
        for requirement in selector:
            by_value = holders.get(requirement.key, {})
            if accepts(requirement, None):
                refused.append(_pods_judged(by_value, requirement, accepted=False))
            else:
                required.append(_pods_judged(by_value, requirement, accepted=True))
        required.sort(key=len)
        chosen = required[0].intersection(*required[1:]) if required else set(self._pods_of[namespace])
        for pods in refused:
            chosen -= pods
        return chosen

    def _holders(self, namespace: str) -> dict[str, _Holders]:
        """By label key."""
        if namespace not in self._holders_of:
            holders: dict[str, _Holders] = {}
            for pod in self._pods_of[namespace]:
                for key, value in self._labels[pod]:
                    holders.setdefault(key, {}).setdefault(value, set()).add(pod)
            self._holders_of[namespace] = holders
        return self._holders_of[namespace]


def _pods_judged(by_value: _Holders, requirement: Requirement, *, accepted: bool) -> set[int]:
    """The pods whose value of the label the requirement accepts, or refuses. The set may be the index's own."""
    values = requirement.values if requirement.operator in ("In", "NotIn") else by_value
    sets = [by_value[value] for value in values if value in by_value and accepts(requirement, value) == accepted]
    return sets[0] if len(sets) == 1 else set().union(*sets)
