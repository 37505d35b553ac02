"""The line on standard error that shows how far a search or a batch is."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from typing import Self

from podfit.output.text import printable

_WIDTH = 79
_REDRAW_SECONDS = 0.2
_LOG_SECONDS = 3.0


class ProgressLine:
    """Shows the text that `describe` returns, again and again, for as long as the `with` lasts.

    On a terminal and in a notebook one line is redrawn, starting after `delay` seconds, and wiped at the end. Anywhere
    else a new line is printed every few seconds. With `shown` None, only a terminal or a notebook shows anything.
    """

    def __init__(self, describe: Callable[[], str], shown: bool | None = None, delay: float = 0.0) -> None:
        self._describe = describe
        self._delay = delay
        self._redraws = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self._shown = self._redraws if shown is None else shown
        self._needs_wiping = False
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._keep_drawing, daemon=True)

    def __enter__(self) -> Self:
        if self._shown:
            if self._redraws and not self._delay:
                self._draw()
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._shown:
            self._finished.set()
            self._thread.join()
        if self._needs_wiping:
            _write(f"\r{'':{_WIDTH}}\r")

    def say(self, sentence: str) -> None:
        """Prints a line that stays."""
        if self._shown:
            _write(f"\r{sentence:{_WIDTH}}\n" if self._redraws else f"{sentence}\n")

    def _keep_drawing(self) -> None:
        interval = _REDRAW_SECONDS if self._redraws else _LOG_SECONDS
        pause = max(interval, self._delay)
        while not self._finished.wait(pause):
            self._draw()
            pause = interval

    def _draw(self) -> None:
        line = printable(self._describe())
        if self._redraws:
            self._needs_wiping = True
            _write(f"\r{line[:_WIDTH]:{_WIDTH}}")
        else:
            _write(f"{line}\n")


class SearchProgress(ProgressLine):
    """The time that a search has used and what it is doing, once it has taken a second."""

    def __init__(self, time_limit: float | None, shown: bool | None = None) -> None:
        """`time_limit` is None if the limit counts work, and so says nothing of the clock."""
        super().__init__(self._line, shown, delay=1.0)
        self._time_limit = time_limit
        self._started = time.monotonic()
        self._activity = "searching"

    def report(self, activity: str) -> None:
        self._activity = activity

    def _line(self) -> str:
        limit = "" if self._time_limit is None else f" of {self._time_limit:g}"
        return f"[{time.monotonic() - self._started:.0f}{limit} s] {self._activity}"


class BatchProgress(ProgressLine):
    """A bar of the runs that have ended, with an estimate of the time left."""

    _BAR_WIDTH = 24

    def __init__(self, total: int, shown: bool | None = None) -> None:
        super().__init__(self._line, shown if total else False)
        self._total = total
        self._done = 0
        self._failed = 0
        self._first_ended = 0.0

    def advance(self, failed: bool) -> None:
        if not self._done:
            # The first run's time includes starting the workers, and so says little about the rest.
            self._first_ended = time.monotonic()
        self._done += 1
        if failed:
            self._failed += 1

    def _line(self) -> str:
        filled = "#" * (self._BAR_WIDTH * self._done // self._total)
        line = f"[{filled:-<{self._BAR_WIDTH}}] {self._done:,} of {self._total:,} runs"
        if self._failed:
            line += f", {self._failed:,} failed"
        if 2 < self._done < self._total:
            left = (time.monotonic() - self._first_ended) * (self._total - self._done) / (self._done - 1)
            line += f", about {left:,.0f} s left" if left < 120 else f", about {left / 60:,.0f} min left"
        return line


def _write(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)
