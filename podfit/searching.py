"""The budget of a question's search."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from podfit.encoding.errors import InputError
from podfit.output.progress import SearchProgress
from podfit.solver.budget import Budget

T = TypeVar("T")
DEFAULT_TIME_LIMIT = 10.0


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


def one_of(option: str, value: T, *choices: T) -> T:
    if value not in choices:
        raise InputError(f"{option}: {value!r} is not one of {', '.join(map(str, choices))}")
    return value


def check_search(time_limit: float, seed: int) -> None:
    if not isinstance(time_limit, int | float) or not 0 < time_limit < math.inf:
        raise InputError(f"time limit: {time_limit!r} is not a number of seconds above 0")
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"seed: {seed!r} is not a whole number from 0 up")


@contextmanager
def searching(time_limit: float, seed: int, deterministic: bool) -> Iterator[Budget]:
    """Check the options that every search takes, and show its progress on stderr once it has taken a second."""
    check_search(time_limit, seed)
    around = surroundings.get() or Surroundings()
    with SearchProgress(time_limit, around.progress) as line:
        yield Budget(
            time_limit, deterministic=deterministic, workers=around.workers, stop=around.stop, report=line.report
        )


def stop_warnings(budget: Budget) -> list[str]:
    return ["The search was interrupted, so this is the best that it had found."] * budget.stop.is_set()
