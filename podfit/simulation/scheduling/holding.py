"""The pods that take up room without being bound, indexed so that an attempt looks only at those that bear on it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count

from podfit.events.pods import PodRun


class HoldingPods:
    """Every list is in the order in which the pods came to hold their room."""

    def __init__(self) -> None:
        self._turns: dict[PodRun, int] = {}
        self._numbers = count()
        self._by_priority: dict[int, dict[PodRun, None]] = {}
        self._by_namespace: dict[str, dict[PodRun, None]] = {}
        self._changes: Counter[int] = Counter()
        """By priority."""

    def __bool__(self) -> bool:
        return bool(self._turns)

    def __iter__(self) -> Iterator[PodRun]:
        return iter(self._turns)

    def add(self, pod: PodRun) -> None:
        self._turns.setdefault(pod, next(self._numbers))
        self._changes[pod.priority] += 1
        self._by_priority.setdefault(pod.priority, {})[pod] = None
        self._by_namespace.setdefault(pod.template.namespace, {})[pod] = None

    def discard(self, pod: PodRun) -> None:
        if self._turns.pop(pod, None) is not None:
            self._changes[pod.priority] += 1
            del self._by_priority[pod.priority][pod]
            del self._by_namespace[pod.template.namespace][pod]

    def among(self, pods: Iterable[PodRun]) -> list[PodRun]:
        return sorted(filter(self._turns.__contains__, pods), key=self._turns.__getitem__) if self._turns else []

    def has_below(self, priority: float) -> bool:
        return any(pods for each, pods in self._by_priority.items() if each < priority)

    def changes_below(self, priority: float) -> int:
        """Goes up whenever a pod of lower priority takes room to hold, or gives it up."""
        return sum(changes for each, changes in self._changes.items() if each < priority)

    def below(self, priority: float) -> list[PodRun]:
        return self.among(pod for each, pods in self._by_priority.items() if each < priority for pod in pods)

    def in_namespace(self, namespace: str) -> Iterable[PodRun]:
        return self._by_namespace.get(namespace, ())
