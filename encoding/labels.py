"""Label selectors, evaluated on many objects at once."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.spec import Labels, Requirement, Selector

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")


def accepts(requirement: Requirement, value: str | None) -> bool:
    """Whether a label's value, or None for no such label, satisfies one requirement."""
    match requirement.operator:
        case "In":
            return value in requirement.values
        case "NotIn":
            return value not in requirement.values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    if value is None or len(requirement.values) != 1:
        return False
    if not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(requirement.values[0])):
        return False
    difference = int(value) - int(requirement.values[0])
    return difference > 0 if requirement.operator == "Gt" else difference < 0


def matches(selector: Selector | None, labels: Mapping[str, str]) -> bool:
    """Whether one object's labels satisfy a selector."""
    return selector is not None and all(accepts(each, labels.get(each.key)) for each in selector)


class LabelIndex:
    """The labels of a list of objects, interned so that a selector costs a few array operations."""

    def __init__(self, objects: Sequence[Iterable[tuple[str, str]]]) -> None:
        self._size = len(objects)
        self._holders: dict[str, tuple[list[int], list[str]]] = {}
        self._columns: dict[str, tuple[Ints, dict[str, int]]] = {}
        for row, labels in enumerate(objects):
            for key, value in labels:
                if key not in self._holders:
                    self._holders[key] = [], []
                rows, values = self._holders[key]
                rows.append(row)
                values.append(value)

    def _holders_of(self, key: str) -> tuple[list[int], list[str]]:
        """The objects that have a label, and the value of each."""
        return self._holders.get(key, ([], []))

    def column(self, key: str) -> tuple[Ints, dict[str, int]]:
        """Each object's value of a label as a code, -1 where it has none; and the code of each value."""
        if key not in self._columns:
            rows, values = self._holders_of(key)
            codes: dict[str, int] = {}
            column = np.full(self._size, -1)
            column[rows] = [codes.setdefault(value, len(codes)) for value in values]
            self._columns[key] = column, codes
        return self._columns[key]

    def select(self, selector: Selector | None) -> Bools:
        """Which objects satisfy a selector."""
        chosen = np.full(self._size, selector is not None)
        for requirement in selector or ():
            column, codes = self.column(requirement.key)
            # The last entry answers for code -1. Values that a requirement does not name all get the same answer,
            # except under Gt and Lt.
            accepted = np.full(len(codes) + 1, requirement.operator in ("NotIn", "Exists"))
            accepted[-1] = accepts(requirement, None)
            for value in codes if requirement.operator in ("Gt", "Lt") else requirement.values:
                if value in codes:
                    accepted[codes[value]] = accepts(requirement, value)
            chosen &= accepted[column]
        return chosen


class LazyLabelIndex(LabelIndex):
    """An index that scans its objects for each key on first use. It suits nodes, of whose many labels few are read."""

    def __init__(self, objects: Sequence[Mapping[str, str]]) -> None:
        super().__init__(())
        self._size = len(objects)
        self._objects = objects

    def _holders_of(self, key: str) -> tuple[list[int], list[str]]:
        rows = [row for row, labels in enumerate(self._objects) if key in labels]
        return rows, [self._objects[row][key] for row in rows]


def with_own_labels(
    selector: Selector | None, labels: Labels, match: Sequence[str], mismatch: Sequence[str] = ()
) -> Selector | None:
    """A selector with `matchLabelKeys` and `mismatchLabelKeys` merged in. Keys that the pod lacks are ignored."""
    if selector is None or not (match or mismatch):
        return selector
    same = (Requirement(key, "In", (value,)) for key, value in labels if key in match)
    other = (Requirement(key, "NotIn", (value,)) for key, value in labels if key in mismatch)
    return (*selector, *same, *other)
