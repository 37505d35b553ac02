"""The grammar of Kubernetes quantities. `podfit.scenarios.formats.quantity` adds the units of the model, and errors."""

from __future__ import annotations

import re
from fractions import Fraction

SUFFIXES: dict[str, Fraction | int] = {
    "": 1,
    **{suffix: Fraction(1, 1000**power) for power, suffix in enumerate("mun", 1)},
    **{suffix: 1000**power for power, suffix in enumerate("kMGTPE", 1)},
    **{suffix + "i": 1024**power for power, suffix in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"([+-]?(?:[0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40}))(?:[eE]([+-]?[0-9]{1,2})|([a-zA-Z]*))")


def quantity_value(text: str) -> Fraction | int | None:
    """The value of a quantity such as `250m`, `1.5Gi` or `1e3`; None for any other text."""
    found = _QUANTITY.fullmatch(text)
    if found is None or (found[3] or "") not in SUFFIXES:
        return None
    digits, exponent, suffix = found.groups()
    number = int(digits) if digits.isdigit() else Fraction(digits)
    return number * (Fraction(10) ** int(exponent) if exponent else SUFFIXES[suffix])
