"""The budget of a question's search."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from podfit.arguments import SearchOptions
from podfit.encoding.model import Snapshot
from podfit.garbage_collection import rare_collections
from podfit.output.progress import SearchProgress
from podfit.solver.budget import Budget

DEFAULT_TIME_LIMIT = 10.0
_TOLERATED_OVERRUN = 0.8
"""Seconds. An answer may come one second after its limit, of which 0.2 is kept for errors in the estimates."""


@dataclass(frozen=True)
class Surroundings:
    """What the program that asks the questions decides for all of them."""

    progress: bool | None = None
    """None shows progress on a terminal and in a notebook."""
    workers: int | None = None
    """Solver threads; None for one a core."""
    stop: threading.Event = field(default_factory=threading.Event)
    """Once set, each search ends with the best that it has."""


surroundings: ContextVar[Surroundings | None] = ContextVar("surroundings", default=None)


@dataclass(frozen=True)
class FixedWork:
    """The work of a question that cannot be cut short. Amounts are multiples of the time to encode the snapshot."""

    snapshot: Snapshot
    least: float
    """What the whole call takes even if the search gets no time at all."""
    late: float = 0.0
    """The most that comes on top of the search's budget: before it, in its last step, and in building the answer."""


class LimitTooShortError(Exception):
    """A question's `FixedWork` alone would overrun its limit. `keeps_time_limit` turns this into an answer."""

    def __init__(self, seconds_needed: int) -> None:
        super().__init__(seconds_needed)
        self.seconds_needed = seconds_needed


def _encoding_seconds(snapshot: Snapshot) -> float:
    """About how long it takes to encode a snapshot and to put its bound pods on their nodes."""
    templates = len({id(pod.template) for pod in snapshot.pods})
    return 1e-6 * len(snapshot.pods) + 2e-5 * templates + 1e-5 * len(snapshot.nodes)


def _seconds_to_search(options: SearchOptions, fixed_work: FixedWork | None) -> float:
    """The time limit, less what the fixed work would make the answer late by.

    A deterministic limit counts work and promises no time by the clock, so the search gets all of it.
    """
    if fixed_work is None or options.deterministic:
        return options.time_limit
    unit = _encoding_seconds(fixed_work.snapshot)
    least = fixed_work.least * unit
    if least > options.time_limit + _TOLERATED_OVERRUN:
        raise LimitTooShortError(math.ceil(least))
    return options.time_limit - max(fixed_work.late * unit - _TOLERATED_OVERRUN, 0)


@contextmanager
def searching(options: SearchOptions, fixed_work: FixedWork | None = None) -> Iterator[Budget]:
    """The budget of a search, whose progress is shown on stderr once it has taken a second.

    It ends early enough for the `fixed_work` that follows. Raises `LimitTooShortError` if that alone is too much.
    """
    seconds = _seconds_to_search(options, fixed_work)
    around = surroundings.get() or Surroundings()
    limit = None if options.deterministic else options.time_limit
    with rare_collections(), SearchProgress(limit, around.progress) as line:
        yield Budget(
            seconds,
            deterministic=options.deterministic,
            workers=around.workers,
            stop=around.stop,
            report=line.report,
        )


def stop_warnings(budget: Budget) -> list[str]:
    """The warning for a search that the user has ended, if they have."""
    if budget.stop.is_set():
        return ["The search was interrupted, so this is the best that it had found."]
    return []
