"""The record of events and of changes of status, as rows in the order of time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar, cast

from podfit.events.clock import Clock
from podfit.events.conditions import StatusCondition

Row = TypeVar("Row", bound=tuple[Any, ...])


class RowLog(Generic[Row]):
    """Rows of one width. Their cells are kept in one list, which takes half the memory of a tuple for each."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._cells: list[Any] = []

    def __len__(self) -> int:
        return len(self._cells) // self._width

    def __iter__(self) -> Iterator[Row]:
        return cast(Iterator[Row], zip(*[iter(self._cells)] * self._width, strict=True))

    def __reversed__(self) -> Iterator[Row]:
        return (cast(Row, row[::-1]) for row in zip(*[reversed(self._cells)] * self._width, strict=True))

    def append(self, row: Row) -> None:
        self._cells += row

    def clear(self) -> None:
        self._cells.clear()


class History:
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.log: RowLog[tuple[float, str, str, str, str]] = RowLog(5)
        """Time, event, object, node, message."""
        self.conditions: RowLog[tuple[float, str, str, str, str, str, str, float]] = RowLog(8)
        """Time, the object's kind and name, and the condition's type, status, reason, message and transition time."""
        self.pod_groups: list[tuple[float, str, str, int, int, int, int]] = []
        """Time, group, and the fields of its `GroupStatus`."""
        self.bindings: list[tuple[float, str, str, str, dict[str, int], str]] = []
        """Time, binding, status, reason, the replicas in each cluster, message."""
        self.changes = 0
        """Goes up with whatever could change the outcome of a scheduling attempt."""
        self.progress = 0
        """As `changes`, apart from room that unbound pods take or give up."""
        self.watchers: list[Callable[[str], None]] = []
        """Each is told the name of every object that changes."""

    def note(self, event: str, name: str, node: str = "", message: str = "") -> None:
        """Logs something that leaves the cluster as it was."""
        self.log.append((self.clock.now, event, name, node, message))

    def note_change(self, event: str, name: str, node: str = "", message: str = "") -> None:
        """Logs a change to an object, whose name ends in `namespace/name` if it has a namespace."""
        self.changes += 1
        self.progress += 1
        self.tell_watchers(name)
        self.log.append((self.clock.now, event, name, node, message))

    def tell_watchers(self, name: str) -> None:
        """Also for a change that is not logged, such as that of a pod's node."""
        for watcher in self.watchers:
            watcher(name)

    def note_condition(self, kind: str, name: str, condition_type: str, condition: StatusCondition) -> None:
        status, reason, message, since = condition
        self.conditions.append((self.clock.now, kind, name, condition_type, str(status), reason, message, since))
