"""Cordons and taints."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.constraints import Filter
from podfit.encoding.context import Rule
from podfit.encoding.nodes import CORDON, tolerates
from podfit.encoding.profile import Profile
from podfit.encoding.scorers import FixedScore, Scorer, share_of_best

CORDONED = "node(s) were unschedulable"
UNTOLERATED = "node(s) had untolerated taint(s)"


class NodeUnschedulable(Rule):
    """A cordoned node takes only pods that tolerate the cordon."""

    name = "NodeUnschedulable"

    def filters(self, pod: int, profile: Profile) -> Iterable[Filter]:
        if tolerates(self.traits[pod].spec.tolerations, CORDON):
            return ()
        return self.context.mask(self.name, CORDONED, None, lambda: ~self.nodes.cordoned)


@dataclass(frozen=True, eq=False)
class _FewestTaints(FixedScore):
    def scale(self, raw: Ints) -> Ints:
        return np.subtract(100, share_of_best(raw))


class TaintToleration(Rule):
    """A pod must tolerate each NoSchedule and NoExecute taint, and avoids PreferNoSchedule ones."""

    name = "TaintToleration"

    def filters(self, pod: int, profile: Profile) -> Iterable[Filter]:
        spec = self.traits[pod].spec
        if spec.node_name:
            key = ("NoExecute", spec.tolerations)
            return self.context.mask(self.name, UNTOLERATED, key, lambda: self.nodes.tolerated_by_kubelet(spec))
        return self.context.mask(self.name, UNTOLERATED, spec.tolerations, lambda: self.nodes.tolerated_by(spec))

    def scorers(self, pod: int, profile: Profile, weight: int) -> Iterator[Scorer]:
        tolerations = self.traits[pod].spec.tolerations
        yield self.context.once(
            (self.name, tolerations, weight),
            lambda: _FewestTaints(self.name, weight, self.nodes.untolerated(tolerations, "PreferNoSchedule")),
        )
