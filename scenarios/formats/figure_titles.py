"""Titles that name a resource and which of its figures they hold, such as `CPU_LIM` or `Allocatable memory`."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from podfit.scenarios.formats.columns import Column, column_of

Meaning: TypeAlias = Literal["request", "limit", "allocatable", "alloc", "capacity"]
"""`alloc` may be short for allocatable or for allocated."""

_MEANINGS: dict[str, Meaning] = {
    **dict.fromkeys(("req", "reqs", "request", "requests"), "request"),
    **dict.fromkeys(("lim", "limit", "limits"), "limit"),
    **dict.fromkeys(("cap", "capacity"), "capacity"),
    "allocatable": "allocatable",
    "alloc": "alloc",
}


class TitledFigure(NamedTuple):
    resource: Column
    meaning: Meaning


@lru_cache(maxsize=1000)
def figure_of(title: str) -> TitledFigure | None:
    """What such a title holds; None for any other."""
    stem, bracket, unit = title[:300].replace("[", "(").partition("(")
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[CG]PU)(?=[A-Z][a-z])", " ", stem).lower())
    meanings = [_MEANINGS[word] for word in words if word in _MEANINGS]
    resource = column_of(" ".join(word for word in words if word not in _MEANINGS) + bracket + unit)
    if len(meanings) == 1 and resource is not None and resource.is_resource:
        return TitledFigure(resource, meanings[0])
    return None
