"""The budget of a question's search, and the progress line."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from podfit.encoding.errors import InputError
from podfit.output.text import printable
from podfit.solver.budget import Budget

T = TypeVar("T")
DEFAULT_TIME_LIMIT = 10.0
_QUIET_SECONDS, _REDRAW_SECONDS, _LOG_SECONDS = 1.0, 0.2, 3.0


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
    around, line = surroundings.get() or Surroundings(), _ProgressLine(time_limit)
    shown = line.redraws if around.progress is None else around.progress
    if shown:
        line.start()
    try:
        yield Budget(time_limit, deterministic=deterministic, workers=around.workers, stop=around.stop, report=line.say)
    finally:
        line.done.set()
        if shown:
            line.join()


def stop_warnings(budget: Budget) -> list[str]:
    return ["The search was interrupted, so this is the best that it had found."] * budget.stop.is_set()


class _ProgressLine(threading.Thread):
    def __init__(self, time_limit: float) -> None:
        super().__init__(daemon=True)
        self.done, self._limit, self._text = threading.Event(), time_limit, "searching"
        self.redraws = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)

    def say(self, text: str) -> None:
        self._text = text

    def run(self) -> None:
        started, width = time.monotonic(), 0
        pause = _QUIET_SECONDS if self.redraws else _LOG_SECONDS
        while not self.done.wait(pause):
            line = printable(f"[{time.monotonic() - started:.0f} of {self._limit:g} s] {self._text}")
            if self.redraws:
                line, pause, width = line[:79], _REDRAW_SECONDS, 79
            print(f"\r{line:{width}}" if self.redraws else f"{line}\n", end="", file=sys.stderr, flush=True)
        if width:
            print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)
