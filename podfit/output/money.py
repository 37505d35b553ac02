"""Costs as people write them. No currency and no period is assumed."""

from __future__ import annotations

import math
from dataclasses import dataclass

from podfit.output.text import number
from podfit.scenarios.formats.prices import HOURS_IN, Period

_SIGNS = {"USD": "$", "$": "$", "EUR": "€", "GBP": "£", "¥": "¥"}


@dataclass(frozen=True)
class Money:
    """The unit of an answer's costs, as far as it is known. With neither part, costs are plain numbers."""

    currency: str | None = None
    period: Period | None = None

    def monthly(self, cost: float | None) -> float | None:
        """What a cost comes to in a month; None if its period is not known."""
        if cost is None or self.period is None:
            return None
        return round(cost * HOURS_IN["month"] / HOURS_IN[self.period], 6)

    def amount(self, value: float, *, round_down: bool = False) -> str:
        """Such as "$0.096", "$6.53" or "CHF 4,767". A lower bound stays true if it is rounded down."""
        if self.currency is None and self.period is None:
            return number(value)
        decimals = _decimals(value)
        if round_down:
            value = math.floor(round(value * 10**decimals, 6)) / 10**decimals
        whole, _, fraction = f"{value:,.{decimals}f}".partition(".")
        digits = f"{whole}.{fraction.rstrip('0').ljust(2, '0')}" if fraction else whole
        return f"{_SIGNS.get(self.currency, self.currency + ' ')}{digits}" if self.currency else digits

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

    def cells(self, cost: float) -> dict[str, str]:
        """A cost in a table of a summary, by the titles of its columns."""
        cells = {f"cost {self.per_period}".rstrip(): self.amount(cost)}
        if (monthly := self.monthly(cost)) is not None:
            cells["cost a month"] = self.amount(monthly)
        return cells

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


def _decimals(value: float) -> int:
    """Whole units for large amounts, cents for others, and three significant digits below one."""
    if value == 0 or abs(value) >= 100:
        return 0
    return max(2, 2 - math.floor(math.log10(abs(value))))
