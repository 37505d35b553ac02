"""An integer linear model that belongs to no solver."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

Terms: TypeAlias = Sequence[tuple[int, int]]
"""(variable, coefficient) pairs. A variable may appear more than once."""


def total(variables: Iterable[int], coefficient: int = 1) -> list[tuple[int, int]]:
    return [(variable, coefficient) for variable in variables]


def negated(terms: Terms) -> list[tuple[int, int]]:
    return [(variable, -coefficient) for variable, coefficient in terms]


class Row(NamedTuple):
    """The terms add up to at most `most`."""

    terms: list[tuple[int, int]]
    most: int


class Model:
    """Variables are numbers, and each takes whole values from 0 to its entry in `upper`."""

    def __init__(self) -> None:
        self.upper: list[int] = []
        self.rows: list[Row] = []
        self.switches: list[int] = []
        """The yes-or-no decisions, such as whether a gang starts."""

    def copy(self) -> Model:
        twin = Model()
        twin.upper = self.upper.copy()
        twin.switches = self.switches.copy()
        twin.rows = [Row(row.terms.copy(), row.most) for row in self.rows]
        return twin

    def variable(self, most: int) -> int:
        self.upper.append(most)
        return len(self.upper) - 1

    def switch(self) -> int:
        self.switches.append(self.variable(1))
        return self.switches[-1]

    def greatest(self, terms: Terms) -> int:
        return sum([coefficient * self.upper[variable] for variable, coefficient in terms if coefficient > 0])

    def at_most(self, terms: Terms, most: int, when: int | None = None) -> None:
        """Add a constraint, unless it cannot fail. With `when`, it holds only while that switch is on."""
        excess = self.greatest(terms) - most
        if excess <= 0:
            return
        if when is not None:
            terms = [*terms, (when, excess)]
            most = most + excess
        divisor = math.gcd(*[coefficient for _, coefficient in terms])
        if divisor > 1:
            terms = [(variable, coefficient // divisor) for variable, coefficient in terms]
            most = most // divisor
        self.rows.append(Row(list(terms), most))

    def at_least(self, terms: Terms, least: int, when: int | None = None) -> None:
        self.at_most(negated(terms), -least, when)

    def only_if(self, variables: Iterable[int], switch: int) -> None:
        """Each of the variables is 0 while the switch is off."""
        for variable in variables:
            self.at_most([(variable, 1), (switch, -self.upper[variable])], 0)

    def any_of(self, variables: Sequence[int]) -> int:
        """A switch that is on whenever one of the variables is above 0. It may be on otherwise too."""
        if len(variables) == 1 and self.upper[variables[0]] == 1:
            return variables[0]
        switch = self.switch()
        self.only_if(variables, switch)
        return switch

    def forbid(self, values: dict[int, int]) -> None:
        """Rule out the solutions in which all these variables have these values."""
        differences = []
        for variable, value in values.items():
            if value < self.upper[variable]:
                differences.append(self.switch())
                self.at_least([(variable, 1)], value + 1, when=differences[-1])
            if value > 0:
                differences.append(self.switch())
                self.at_most([(variable, 1)], value - 1, when=differences[-1])
        self.at_least(total(differences), 1)
