"""Costs as people write them. No currency and no period is assumed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from podfit.output.text import number
from podfit.scenarios.formats.prices import HOURS_IN, Period

_SIGNS = {"USD": "$", "$": "$", "EUR": "€", "GBP": "£", "¥": "¥"}
_PLAIN_DECIMALS = 4
"""The most that `number` writes."""


@dataclass(frozen=True)
class Money:
    """The unit of an answer's costs, as far as it is known. With neither part, costs are plain numbers."""

    currency: str | None = None
    period: Period | None = None

    @staticmethod
    def of_figures(figures: Mapping[str, Any]) -> Money:
        """The currency and the period of the answer with those figures."""
        return Money(figures["currency"], figures["price_period"])

    @property
    def axis_unit(self) -> str:
        """What follows "cost" on an axis whose costs are by the month if they can be, such as " a month, in USD"."""
        return (" a month" if self.period else "") + (f", in {self.currency}" if self.currency else "")

    def monthly(self, cost: float | None) -> float | None:
        """What a cost comes to in a month; None if its period is not known."""
        if cost is None or self.period is None:
            return None
        return round(cost * HOURS_IN["month"] / HOURS_IN[self.period], 6)

    def amount(self, value: float, *, round_down: bool = False) -> str:
        """Such as "$0.096", "$6.53" or "CHF 4,767". A lower bound stays true if it is rounded down."""
        if self.currency is None and self.period is None:
            return number(_rounded_down(value, _PLAIN_DECIMALS) if round_down else value)
        decimals = _decimals(value)
        if round_down:
            value = _rounded_down(value, decimals)
        whole, _, fraction = f"{value:,.{decimals}f}".partition(".")
        digits = f"{whole}.{fraction.rstrip('0').ljust(2, '0')}" if fraction else whole
        return self._with_sign(digits)

    @property
    def per_period(self) -> str:
        """Such as "an hour"; empty if the period is not known."""
        if self.period is None:
            return ""
        return "an hour" if self.period == "hour" else f"a {self.period}"

    def rate(self, cost: float, *, round_down: bool = False) -> str:
        """In the period of the prices: "$6.53 an hour"."""
        return f"{self.amount(cost, round_down=round_down)} {self.per_period}".rstrip()

    def by_month(self, cost: float, *, round_down: bool = False) -> str:
        """By the month if that can be worked out: "$4,767 a month"."""
        monthly = self.monthly(cost)
        if monthly is None:
            return self.amount(cost, round_down=round_down)
        return f"{self.amount(monthly, round_down=round_down)} a month"

    def in_full(self, cost: float) -> str:
        """Both of those: "$6.53 an hour, $4,767 a month"."""
        return ", ".join(dict.fromkeys([self.rate(cost), self.by_month(cost)]))

    def columns(self, costs: Sequence[float | None], bound: float | None = None) -> dict[str, list[str | None]]:
        """Costs in a table of a summary, by the titles of their columns. A `bound` is a last row, rounded down."""
        factors = {f"cost {self.per_period}".rstrip(): 1.0}
        if self.period:
            factors["cost a month"] = HOURS_IN["month"] / HOURS_IN[self.period]
        columns = {}
        for title, factor in factors.items():
            values = [None if cost is None else round(cost * factor, 5) for cost in costs]
            decimals = _shared_decimals([value for value in values if value])
            cells = [None if value is None else self._written(value, decimals) for value in values]
            if bound is not None:
                least = _rounded_down(bound * factor, decimals if self.currency or self.period else _PLAIN_DECIMALS)
                cells.append(self._written(least, decimals))
            columns[title] = cells
        return columns

    def _written(self, value: float, decimals: int) -> str:
        return self._with_sign(f"{value:,.{decimals}f}") if self.currency or self.period else number(value)

    def _with_sign(self, digits: str) -> str:
        return f"{_SIGNS.get(self.currency, self.currency + ' ')}{digits}" if self.currency else digits

    def how_to_state(self) -> str:
        """A sentence on the parts of the unit that are not known; empty if both are."""
        if self.currency and self.period:
            return ""
        if self.period:
            return "The prices name no currency. State it with an option such as `--currency USD`."
        if self.currency:
            return "The prices name no period. For a month's cost, state it with `--price-period hour` or the like."
        return (
            "The prices name no currency and no period. For a month's cost, state them with options such as "
            "`--currency USD --price-period hour`."
        )


def _rounded_down(value: float, decimals: int) -> float:
    return float(math.floor(round(value * 10**decimals, 6)) / 10**decimals)


def _shared_decimals(values: Sequence[float]) -> int:
    """For a column: whole units if its amounts are large, else cents, or two digits of the smallest."""
    if not values or (max(values) >= 100 and min(values) >= 10):
        return 0
    return min(max(2, 1 - math.floor(math.log10(min(values)))), 4)


def _decimals(value: float) -> int:
    """Whole units for large amounts, cents for others, and three significant digits below one."""
    if value == 0 or abs(value) >= 100:
        return 0
    return max(2, 2 - math.floor(math.log10(abs(value))))
