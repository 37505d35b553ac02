"""Sets of numbers that are merged as links between them are found."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Ints, marked


class DisjointSets:
    """The numbers below `size`, each in a set of its own at first."""

    def __init__(self, size: int) -> None:
        self.set_of: Ints = np.arange(size)
        """(size,): equal for the members of one set."""

    def join(self, members: Ints | Bools) -> None:
        """Merges the sets of those members."""
        sets = self.set_of[members]
        if len(sets) and (sets != sets[0]).any():
            self.set_of[marked(sets, len(self.set_of))[self.set_of]] = sets[0]
