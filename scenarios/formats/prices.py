"""The currency and the period that a price names, in its cell or in its column's title."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from podfit.encoding.errors import InputError

Period: TypeAlias = Literal["second", "minute", "hour", "day", "week", "month", "year"]

HOURS_IN: dict[Period, float] = {
    "second": 1 / 3600,
    "minute": 1 / 60,
    "hour": 1,
    "day": 24,
    "week": 168,
    "month": 730,
    "year": 8760,
}
"""A month is a twelfth of a year, as the clouds count it."""

_PERIOD_OF: dict[str, Period] = {
    **dict.fromkeys(("s", "sec", "second", "secondly"), "second"),
    **dict.fromkeys(("min", "minute", "minutely"), "minute"),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours", "hourly"), "hour"),
    **dict.fromkeys(("d", "day", "daily"), "day"),
    **dict.fromkeys(("wk", "week", "weekly"), "week"),
    **dict.fromkeys(("mo", "mon", "mth", "month", "monthly"), "month"),
    **dict.fromkeys(("y", "yr", "year", "yearly", "annum", "annual", "annually"), "year"),
}
_CODES = """AED ARS AUD BRL CAD CHF CLP CNY COP CZK DKK EUR GBP HKD HUF IDR ILS INR JPY KRW MXN MYR NOK NZD PHP PLN RON
RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR"""
_CURRENCY_OF = {
    **{code.lower(): code for code in _CODES.split()},
    **dict.fromkeys(("$", "dollar", "dollars"), "$"),
    **dict.fromkeys(("€", "euro", "euros"), "EUR"),
    **{"us$": "USD", "ca$": "CAD", "c$": "CAD", "a$": "AUD", "au$": "AUD", "nz$": "NZD", "hk$": "HKD", "s$": "SGD"},
    **{"r$": "BRL", "£": "GBP", "¥": "¥", "₹": "INR", "₩": "KRW", "₽": "RUB", "zł": "PLN", "rmb": "CNY", "kr": "kr"},
}
_SHARED_SIGNS = {
    "$": {"USD", "CAD", "AUD", "NZD", "HKD", "SGD", "TWD", "MXN", "ARS", "CLP", "COP"},
    "¥": {"JPY", "CNY"},
    "kr": {"SEK", "NOK", "DKK"},
}
_FILLERS = ("per", "an", "a", "in")
_WORD = re.compile(r"(?:\b(?:us|ca|c|au|a|nz|hk|s|r))?\$|[^\W_]+|[^\s/()\[\]_.,:-]")
_PRICE = re.compile(r"([^0-9]*?)([-+]?\.?[0-9](?:[0-9.,' \u2019\u00a0\u202f]*[0-9])?(?:[eE][-+]?[0-9]+)?)([^0-9]*)")


class PriceUnit(NamedTuple):
    """What a price is counted in. None is for not stated."""

    currency: str | None = None
    """A code such as `EUR`, or a sign that several currencies share, such as `$`."""
    period: Period | None = None

    def filled_from(self, other: PriceUnit) -> PriceUnit:
        """This unit, with the parts that it does not state taken from another."""
        return PriceUnit(self.currency or other.currency, self.period or other.period)


def unit_in(text: str) -> tuple[PriceUnit, list[str]]:
    """The unit that a text such as `Price (USD/month)` names, and its other words in lower case."""
    currencies = []
    period = None
    others = []
    for word in _WORD.findall(text.lower()):
        if word in _CURRENCY_OF:
            currencies.append(_CURRENCY_OF[word])
        elif word in _PERIOD_OF and period is None:
            period = _PERIOD_OF[word]
        elif word not in _FILLERS:
            others.append(word)
    return PriceUnit(one_currency(currencies), period), others


@lru_cache(maxsize=1000)
def unit_of(text: str) -> PriceUnit:
    """The unit of a text that names nothing else, such as `$ hourly`."""
    unit, others = unit_in(text)
    if others:
        raise InputError(f"{others[0][:40]!r} is neither a currency such as EUR nor a period such as month")
    return unit


def split_price(text: str) -> tuple[str, str]:
    """The number of a price, as it is written, and the text around it: `$0.10 hourly` has `0.10` and `$ hourly`."""
    # Google's lists say `/ 1 hour`.
    found = _PRICE.fullmatch(re.sub(r"/ *1 +(?=[A-Za-z])", "/", text[:100]))
    return (found[2], f"{found[1]} {found[3]}".strip()) if found else (text, "")


def one_currency(currencies: Iterable[str | None]) -> str | None:
    """The currency that all of them are. `$` beside `CAD` is `CAD`."""
    named = {each for each in currencies if each}
    named = {each for each in named if not _SHARED_SIGNS.get(each, set()) & named}
    if len(named) > 1:
        raise InputError(f"prices are in {' and '.join(sorted(named))}; convert them to one currency")
    return next(iter(named), None)


def common_unit(units: Iterable[PriceUnit], wanted: PriceUnit) -> PriceUnit:
    """The unit to give prices in: `wanted` as far as it is stated, and else their own. Mixed periods give hours."""
    distinct = set(units)
    currency = one_currency([wanted.currency, *(unit.currency for unit in distinct)])
    periods = {unit.period for unit in distinct if unit.period}
    if wanted.period or len(periods) < 2:
        return PriceUnit(currency, wanted.period or next(iter(periods), None))
    if any(unit.period is None for unit in distinct):
        raise InputError(f"prices are per {' and per '.join(sorted(periods))}, and some name no period; give each one")
    return PriceUnit(currency, "hour")


def same_unit(first: PriceUnit, second: PriceUnit) -> PriceUnit:
    """The unit of two sets of prices that are to be added as they are."""
    if first.period and second.period and first.period != second.period:
        raise InputError(f"price: some nodes are priced per {first.period} and others per {second.period}; use one")
    return common_unit([first], second)


def converted(amount: float, period: Period | None, wanted: Period | None) -> float:
    """A price per `period` as one per `wanted`, to six significant digits if that changes it."""
    if period is None or wanted is None or period == wanted:
        return amount
    return float(f"{amount * HOURS_IN[wanted] / HOURS_IN[period]:.6g}")
