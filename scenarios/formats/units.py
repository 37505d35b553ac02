"""The words for units that people write in headers and cells, in lower case, each with its size."""

from collections.abc import Mapping
from fractions import Fraction
from typing import TypeAlias

from podfit.encoding.quantities import SUFFIXES

Units: TypeAlias = Mapping[str, Fraction | int]

BYTES: Units = {
    **dict.fromkeys(("b", "byte", "bytes"), 1),
    **{f"{letter}i{b}".lower(): SUFFIXES[f"{letter}i"] for letter in "KMGTP" for b in ("", "b")},
    **{f"{letter}{b}".lower(): SUFFIXES[letter] for letter in "kMGTP" for b in ("", "b")},
}
CORES: Units = {
    **dict.fromkeys(("core", "cores", "cpu", "cpus", "vcpu", "vcpus"), 1),
    **dict.fromkeys(("milli", "millis", "millicore", "millicores", "mcpu", "mcores"), SUFFIXES["m"]),
    **{suffix: SUFFIXES[suffix] for suffix in ("m", "u", "n")},
}
SECONDS: Units = {
    "ns": SUFFIXES["n"],
    **dict.fromkeys(("us", "µs"), SUFFIXES["u"]),
    "ms": SUFFIXES["m"],
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
