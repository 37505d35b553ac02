"""A rate of growth, and the day on which it reaches a factor."""

from __future__ import annotations

import re
from datetime import date, datetime, timedelta
from math import floor, log
from typing import NamedTuple

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.shares import share_of

_DAYS = {"day": 1.0, "week": 7.0, "month": 365.25 / 12, "quarter": 365.25 / 4, "year": 365.25}
_ABBREVIATIONS = {"d": "day", "w": "week", "wk": "week", "mo": "month", "q": "quarter", "y": "year", "yr": "year"}


class GrowthRate(NamedTuple):
    """Demand rises by `share` of itself in each `period`, compounded, from the day `start`."""

    share: float
    period: str
    start: date

    def __str__(self) -> str:
        return f"{self.share * 100:g}% a {self.period}"

    def reaches(self, factor: float) -> date | None:
        """The last day on which demand is no more than that factor; None if the calendar ends first."""
        days = floor(log(factor) / log(1 + self.share) * _DAYS[self.period] + 1e-9)
        return self.start + timedelta(days) if days <= (date.max - self.start).days else None


def read_growth_rate(growth: str | None, today: date | str | None) -> GrowthRate | None:
    """From text such as `8%/month` or `50% a year`."""
    start = _read_date(today)
    if growth is None:
        return None
    found = re.fullmatch(r"(.+?) *(?:/| per | a ) *([a-z]+)", str(growth).strip().lower()[:100])
    period = _ABBREVIATIONS.get(found[2], found[2]) if found else ""
    if found is None or period not in _DAYS:
        raise InputError(f"growth: {str(growth)[:60]!r} is not a rate such as 8%/month; a period is {', '.join(_DAYS)}")
    share = float(share_of("growth", found[1]))
    if 1 + share == 1:
        raise InputError(f"growth: {growth!r} is no growth; give a rate above 0")
    return GrowthRate(share, period, start)


def _read_date(today: date | str | None) -> date:
    if isinstance(today, datetime):
        return today.date()
    try:
        return date.today() if today is None else date.fromisoformat(str(today))
    except ValueError:
        raise InputError(f"today: {str(today)[:60]!r} is not a date such as 2026-03-31") from None
