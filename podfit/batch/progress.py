"""How far a batch is, on standard error."""

from __future__ import annotations

import sys
import time

_WIDTH, _REDRAW_SECONDS, _LOG_SECONDS = 24, 0.1, 5.0


class Progress:
    """A bar on a terminal and in a notebook. In a log, a line every few seconds, and only if asked for."""

    def __init__(self, total: int, shown: bool | None) -> None:
        self._redraws = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self._shown = self._redraws if shown is None else shown
        self._total, self._done, self._failed = total, 0, 0
        self._started = self._drawn = time.monotonic()

    def __enter__(self) -> Progress:
        if self._redraws and self._total:
            self._draw()
        return self

    def __exit__(self, *_: object) -> None:
        if self._redraws and self._total:
            self._print(f"\r{'':79}\r")

    def say(self, sentence: str) -> None:
        self._print(f"\r{sentence:79}\n" if self._redraws else f"{sentence}\n")

    def advance(self, failed: bool) -> None:
        if not self._done:
            # The first run's time includes starting the workers, and so says little about the rest.
            self._started = time.monotonic()
        self._done, self._failed = self._done + 1, self._failed + failed
        if time.monotonic() - self._drawn >= (_REDRAW_SECONDS if self._redraws else _LOG_SECONDS):
            self._draw()

    def _draw(self) -> None:
        self._drawn = time.monotonic()
        line = f"{self._done:,} of {self._total:,} runs" + f", {self._failed:,} failed" * bool(self._failed)
        if 2 < self._done < self._total:
            left = (self._drawn - self._started) * (self._total - self._done) / (self._done - 1)
            line += f", about {left:,.0f} s left" if left < 120 else f", about {left / 60:,.0f} min left"
        bar = f"[{'#' * (_WIDTH * self._done // self._total):-<{_WIDTH}}]"
        self._print(f"\r{f'{bar} {line}':79}" if self._redraws else f"{line}\n")

    def _print(self, text: str) -> None:
        if self._shown:
            print(text, end="", file=sys.stderr, flush=True)
