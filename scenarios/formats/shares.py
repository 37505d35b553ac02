"""Shares as people write them."""

from __future__ import annotations

import re
from fractions import Fraction

from podfit.encoding.errors import InputError


def share_of(option: str, value: object) -> Fraction:
    """`20%` or 0.2. A bare 20 or 1.2 is refused, since it could be a percentage, a share or a factor."""
    found = re.fullmatch(r"\+?([0-9]{1,6}(?:\.[0-9]{1,30})?|\.[0-9]{1,30}) ?(%?)", str(value).strip())
    if found and found[2]:
        return Fraction(found[1]) / 100
    if found and Fraction(found[1]) < 1:
        return Fraction(found[1])
    raise InputError(f"{option}: {str(value)[:60]!r} is not a percentage such as 20%, or a share below 1 such as 0.2")
