"""Dates and spans of time, as Kubernetes, schedulers and people write them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from numbers import Real

import numpy as np

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.units import SECONDS

LEAST_UNIX_TIME = 1e9
"""September 2001, or 31 years of seconds from the start of a run."""
_TIME = r"(?:[T ,]+([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}(?:\.[0-9]+)?))? ?([AP]M)?(?: ?(?:Z|UTC))?)?"
_DATE = re.compile(r"(\w{1,9})([-/. ])\s?(\w{1,9})(?:\2|, )\s?([0-9]{1,4})" + _TIME, re.IGNORECASE).fullmatch
_is_grouped_number = re.compile(r"[0-9]{1,3}([. ][0-9]{3})+").fullmatch
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SPAN = re.compile(r"(?:([0-9]{1,6})(?:-| days?,? ))?([0-9]{1,6}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]{1,9})?)").fullmatch
_NUMBER = r"([0-9]{1,12}(?:\.[0-9]{1,12})?)"
_GO_PIECE = _NUMBER + "(ns|us|µs|ms|s|m|h)"
_TYPED_PIECE = _NUMBER + f"({'|'.join(sorted(SECONDS, key=len, reverse=True))})"


def epoch_seconds(text: str, field: str) -> float:
    """The seconds since 1970 of a time as the Kubernetes API writes it. One with no zone is in UTC."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{field}: {text[:60]!r} is not a time such as 1970-01-01T00:05:00Z") from None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def in_seconds(time: float) -> float:
    """A Unix time that is in milliseconds, microseconds or nanoseconds, in seconds. Any other time stays as it is."""
    while time >= 1000 * LEAST_UNIX_TIME:
        time /= 1000
    return time


def is_date(text: str) -> bool:
    """Whether text has the form of a date, valid or not."""
    return bool(_DATE(text) or re.match("[0-9]{4}-[0-9]{2}-[0-9]{2}", text))


def span_seconds(value: object) -> float:
    """The seconds of a span in any form: a number, a timedelta, or text such as `90`, `1h30m` or `2:00:00`.

    Anything else gives NaN, so that it fails the caller's check of the range.
    """
    if isinstance(value, str | Real) and not isinstance(value, bool | np.timedelta64):
        with suppress(ValueError, OverflowError):
            return float(value)
    if isinstance(value, timedelta | np.timedelta64):
        return timedelta_seconds(value)
    if isinstance(value, str) and (span := typed_span(value)) is not None:
        return span
    return math.nan


def go_duration(text: str) -> float | None:
    """The seconds of a duration such as `1m30s`, as strictly as a Go program reads it. None for other text."""
    return _sum_of_pieces(_GO_PIECE, text)


def typed_span(text: str) -> float | None:
    """The seconds of a span as people type it: `1h30m`, `2 days`, `1 h 5 min`, or a `clock_span`."""
    if (span := clock_span(text.strip())) is not None:
        return span
    if re.search("[0-9 ]M(?![A-Za-z])", text):
        return None  # It may mean months.
    return _sum_of_pieces(_TYPED_PIECE, text.replace(" ", "").lower())


def _sum_of_pieces(piece: str, text: str) -> float | None:
    """The seconds of text that is all numbers with units. `piece` is the pattern of one number and its unit."""
    if not re.fullmatch(f"(?:{piece})+", text):
        return None
    return sum(float(number) * SECONDS[unit] for number, unit in re.findall(piece, text))


def timedelta_seconds(span: timedelta | np.timedelta64) -> float:
    """The seconds of a timedelta of Python, pandas or numpy."""
    return span.total_seconds() if isinstance(span, timedelta) else float(span / np.timedelta64(1, "s"))


def clock_span(text: str) -> float | None:
    """The seconds of `2:00:00`, of Slurm's `1-02:00:00` or of Python's `1 day, 2:00:00`. None for other text."""
    if (found := _SPAN(text)) is None:
        return None
    days, hours, minutes, seconds = (float(part or 0) for part in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def puts_day_first(cells: Iterable[str]) -> bool | None:
    """Whether a column's dates such as `03/01/2024` have the day first; None unless its cells show just one order."""
    orders = set()
    for found in filter(None, map(_DATE, cells)):
        if found[1].isdecimal() and found[3].isdecimal() and len(found[1]) <= 2:
            if int(found[1]) > 12:
                orders.add(True)
            if int(found[3]) > 12:
                orders.add(False)
    return orders.pop() if len(orders) == 1 else None


def date_seconds(text: str, day_first: bool | None) -> float | None:
    """The seconds since 1970, in UTC unless the date names its zone. None for text that is no date."""
    if text[4:5] == "-":
        with suppress(ValueError, OverflowError):
            return epoch_seconds(text, "date")
    if (found := _DATE(text)) is None or _is_grouped_number(text):
        return None
    first, separator, second, third, hour, minute, seconds, half = found.groups()
    hours = int(hour or 0)
    if half:
        hours = hours % 12 + (12 if half.upper() == "PM" else 0)
    try:
        year, month, day = _year_month_day(first, second, third, True if separator == "." else day_first)
        return datetime(year, month, day, hours, int(minute or 0), tzinfo=UTC).timestamp() + float(seconds or 0)
    except InputError as error:
        raise InputError(f"{text!r} {error}") from None
    except ValueError:
        raise InputError(f"{text[:60]!r} is not a date such as 2024-03-01 14:30:00") from None


def _year_month_day(first: str, second: str, third: str, day_first: bool | None) -> tuple[int, int, int]:
    if len(first) == 4 and first.isdecimal():
        return int(first), _month(second), int(third)
    year = int(third) + (2000 if len(third) <= 2 else 0)
    if not (first.isdecimal() and second.isdecimal()):
        day_first = first.isdecimal()
    elif day_first is None and int(first) != int(second):
        raise InputError("may have the day or the month first, and the column does not show which; write 2024-03-01")
    return (year, _month(second), int(first)) if day_first else (year, _month(first), int(second))


def _month(text: str) -> int:
    return int(text) if text.isdecimal() else _MONTHS.index(text[:3].lower()) + 1
