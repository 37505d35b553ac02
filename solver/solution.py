"""What a search returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from podfit.encoding.arrays import NO_INTS, Ints
from podfit.encoding.bindings import Bindings

Step: TypeAlias = tuple[int, int, int]
"""A movable pod's row in a layout, the node that it goes to and its devices there. An eviction goes `NOWHERE`."""


@dataclass(frozen=True, eq=False)
class Solution:
    """First the `steps` are taken, and then the pending pods are bound in the order of `plan`."""

    plan: Bindings
    steps: Ints = field(default_factory=lambda: np.zeros((0, 3), np.int64))
    """(steps, 3): each row is a `Step`."""
    layout: Bindings | None = None
    """Where every pod ends up. It is left out where no running pod may move, as it then follows from the plan."""
    admitted: Ints = field(default_factory=NO_INTS.copy)
    """With a layout: the row in it of each pod of the plan."""


@dataclass(frozen=True)
class Realisation:
    """The outcome of looking for an order of steps and bindings that leads to a layout."""

    solution: Solution | None
    """None if no order was found that leads to all of the layout."""
    conclusive: bool
    """No order is shorter than the solution's or, where there is no solution, no order exists."""
    stuck: Ints = field(default_factory=NO_INTS.copy)
    """The rows of the layout whose pods could not get to their places."""
    blamed: frozenset[int] | None = None
    """The traits whose pods have no order wherever the other pods go, if that is known."""
