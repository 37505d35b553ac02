"""How long jobs may wait."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from datetime import timedelta

from podfit.encoding.errors import InputError
from podfit.output.text import duration
from podfit.output.waits import percentile_name, percentile_rank
from podfit.scenarios.formats.dates import span_seconds

_TARGET = re.compile(
    r"(?:(?:p(?P<percent>[0-9]{1,3}(?:\.[0-9]+)?)|(?P<word>max|median))\s*(?:<=|[=:<])\s*)?(?P<time>.+)"
)
_PERCENT_OF = {"max": 100.0, "median": 50.0, None: 100.0}


@dataclass(frozen=True)
class WaitTarget:
    """A target that the `percent` percentile of the jobs' waits is at most so many seconds."""

    percent: float = 100.0
    seconds: float = 0.0

    @staticmethod
    def parse(given: str | float | timedelta) -> WaitTarget:
        """From text such as `p95=1h`. A time alone is the longest wait."""
        text = str(given.total_seconds() if isinstance(given, timedelta) else given)
        error = InputError(f"wait: {text[:60]!r} is not like p95=1h, median=10m or max=1d")
        found = _TARGET.fullmatch(text.strip().lower())
        if found is None:
            raise error
        limit = span_seconds(found["time"])
        percent = float(found["percent"]) if found["percent"] else _PERCENT_OF[found["word"]]
        if not (0 < percent <= 100 and 0 <= limit < math.inf):
            raise error
        return WaitTarget(percent, limit)

    @property
    def share(self) -> float:
        return self.percent / 100

    @property
    def name(self) -> str:
        """The name of the figure that the target limits."""
        return percentile_name(self.percent)

    def most_late(self, jobs: int) -> int:
        """How many of so many jobs may wait longer."""
        return max(jobs - 1 - percentile_rank(jobs, self.share), 0)

    def __str__(self) -> str:
        if self.percent == 100:
            return f"no job waits over {duration(self.seconds)}" if self.seconds else "no job waits"
        return f"{self.percent:g}% of the jobs start " + (
            f"within {duration(self.seconds)}" if self.seconds else "at once"
        )
