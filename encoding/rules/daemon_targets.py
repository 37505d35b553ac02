"""DaemonSet pods that wait in the queue like any others."""

from collections.abc import Iterator

import numpy as np

from podfit.encoding.constraints import Exclusion, Filter, Mask
from podfit.encoding.context import Rule
from podfit.encoding.profile import Profile

_REASON = "node(s) didn't satisfy plugin(s) [NodeAffinity]"


class DaemonTargets(Rule):
    """Each pod is for one node. Saying that they go to those nodes, one to each, lets them share a signature."""

    name = "DaemonTargets"

    def prefilters(self, pod: int, profile: Profile) -> Iterator[Filter]:
        if targets := self.traits[pod].targets:
            allowed = np.zeros(len(self.nodes), bool)
            allowed[[self.nodes.index[name] for name in targets.nodes]] = True
            yield Mask(self.name, _REASON, allowed)
            yield Exclusion(self.name, _REASON, self.context.counter(self.context.each_node(), [pod]))
