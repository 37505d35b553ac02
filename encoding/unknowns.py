"""`all`, `any` and `not` for truth values, where None stands for one that is not known."""

from collections.abc import Iterable


def of_all(values: Iterable[bool | None]) -> bool | None:
    """False if one is false, and otherwise None if one is not known."""
    found = set(values)
    if False in found:
        return False
    return None if None in found else True


def of_any(values: Iterable[bool | None]) -> bool | None:
    """True if one is true, and otherwise None if one is not known."""
    return negated(of_all(map(negated, values)))


def negated(value: bool | None) -> bool | None:
    return None if value is None else not value
