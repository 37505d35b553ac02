"""Status conditions, such as a pod's `PodScheduled` and a ResourceBinding's `Scheduled`."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple


class StatusCondition(NamedTuple):
    status: bool
    reason: str
    message: str
    since: float
    """`lastTransitionTime`."""


_shared_condition = lru_cache(maxsize=16, typed=True)(StatusCondition)
"""All the pods that are bound at one instant have the same."""


def condition_after(
    old: StatusCondition | None, now: float, status: bool, reason: str = "", message: str = ""
) -> StatusCondition:
    """The condition that replaces `old`. Its time moves only when the status flips."""
    since = old.since if old and old.status == status else now
    return _shared_condition(status, reason, message, since)
