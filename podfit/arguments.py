"""The checks and conversions of the arguments that questions share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import wraps
from numbers import Integral, Real
from typing import ParamSpec, TypeVar, get_args

from podfit.encoding.caveat_kinds import CAVEAT_KINDS
from podfit.encoding.errors import InputError
from podfit.scenarios.formats.dates import span_seconds
from podfit.scenarios.formats.decoding import located, suggestion
from podfit.scenarios.formats.prices import Period, PriceUnit, unit_of
from podfit.scenarios.price_sheets.options import CatalogOptions, Formula

T = TypeVar("T")
P = ParamSpec("P")


def takes_one_input(question: Callable[P, T]) -> Callable[P, T]:
    """Decorates a question that takes one input, so that a call with more is told how to pass several files."""

    @wraps(question)
    def checked(*inputs: P.args, **options: P.kwargs) -> T:
        if len(inputs) > 1:
            name = question.__name__
            raise TypeError(
                f"{name}() takes one input, and its options by name. "
                f'Put several files in a list: {name}(["nodes.csv", "pods.csv"])'
            )
        return question(*inputs, **options)

    return checked


@dataclass(frozen=True)
class SearchOptions:
    """The options that every search takes, as plain Python values. Make them with `search_options`."""

    time_limit: float
    seed: int
    deterministic: bool


def search_options(time_limit: float | timedelta, seed: int, deterministic: bool) -> SearchOptions:
    """Check the options of a search. They may be numpy's numbers, and the limit may be a timedelta or like "2s"."""
    return SearchOptions(seconds_of("time limit", time_limit), whole_number("seed", seed), bool(deterministic))


def catalog_options_of(
    cloud: Formula | None, max_pods: int | None, currency: str | None, price_period: Period | None
) -> CatalogOptions:
    """The options of a question that say how to read its catalog."""
    one_of("cloud", cloud, None, *get_args(Formula))
    one_of("price_period", price_period, None, *get_args(Period))
    if max_pods is not None:
        max_pods = whole_number("max_pods", max_pods, least=1)
    if currency is not None:
        with located("currency"):
            code = unit_of(str(currency)).currency
        if code is None:
            raise InputError(f"currency: {currency!r} is not a currency such as EUR")
        currency = code
    return CatalogOptions(cloud, max_pods, PriceUnit(currency, price_period))


def seconds_of(option: str, value: object) -> float:
    """A span of time above 0: seconds, text such as "1m30s", or a timedelta of Python, numpy or pandas."""
    seconds = span_seconds(value)
    if not 0 < seconds < math.inf:
        raise InputError(f"{option}: {value!r} is not a number of seconds above 0")
    return seconds


def whole_number(option: str, value: object, least: int = 0) -> int:
    """A Python or numpy integer that is no less than `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{option}: {value!r} is not a whole number from {least} up")
    return int(value)


def fraction(option: str, value: object) -> float:
    """A number above 0 and at most 1."""
    number = _as_float(value)
    if not 0 < number <= 1:
        raise InputError(f"{option}: {value!r} is not above 0 and at most 1; write 80% as 0.8")
    return number


def _as_float(value: object) -> float:
    """NaN for what is not a number, so that it fails every range check."""
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan


def one_of(option: str, value: T, *choices: T) -> T:
    """The value, if it is among the choices. None may be a choice, and then stands for leaving the option out."""
    if value not in choices:
        named = ", ".join(str(each) for each in choices if each is not None)
        raise InputError(f"{option}: {value!r} is not one of {named}")
    return value


def names_of(option: str, value: str | Iterable[str] | None) -> list[str]:
    """One name or several, such as a list, an array or a frame's column, each once."""
    if value is None:
        return []
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"{option}: {name!r} is not a name")
    return list(dict.fromkeys(map(str, names)))


def assumed_ids(assume: str | Iterable[str] | None) -> frozenset[str]:
    """The ids of the caveats that the user accepts. One string may hold several, with commas between them."""
    ids = [each.strip() for text in names_of("assume", assume) for each in text.split(",") if each.strip()]
    for each in ids:
        if each not in CAVEAT_KINDS:
            hint = suggestion(each, CAVEAT_KINDS) or "; an answer's `caveats` give the ids that bear on it"
            raise InputError(f"assume: there is no caveat {each!r}{hint}")
    return frozenset(ids)
