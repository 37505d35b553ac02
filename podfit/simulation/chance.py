"""What differs from one run of a real cluster to the next: how long pods take to start and stop, and ties."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from podfit.encoding.model import Template, workload_name

T = TypeVar("T")
_STARTUPS = (1, 3, 10, 30)
_TERMINATIONS = (0, 1, 5, 30)
"""Seconds. A workload's pods all take about one of these."""


class Chance:
    """The draws of a trial."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self._paces: dict[str, tuple[int, int]] = {}

    def reset(self, random: np.random.Generator) -> None:
        """Begins another trial."""
        self.random = random
        self._paces = {}

    def startup(self, template: Template) -> float:
        """Seconds from a pod's binding until it is ready."""
        return self._about(self._pace(template)[0])

    def termination(self, template: Template) -> float:
        """Seconds from a pod's deletion until it is gone."""
        return self._about(self._pace(template)[1])

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return [items[at] for at in self.random.permutation(len(items)).tolist()]

    def _pace(self, template: Template) -> tuple[int, int]:
        name = workload_name(template)
        if name not in self._paces:
            startup, termination = self.random.integers((len(_STARTUPS), len(_TERMINATIONS))).tolist()
            self._paces[name] = _STARTUPS[startup], _TERMINATIONS[termination]
        return self._paces[name]

    def _about(self, seconds: int) -> float:
        return float(seconds * (1 + int(self.random.random() < 0.3)))
