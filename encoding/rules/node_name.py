"""Pods that name their node."""

from collections.abc import Iterable

from podfit.encoding.constraints import Filter
from podfit.encoding.context import Rule
from podfit.encoding.profile import Profile


class NodeName(Rule):
    """Such a pod runs on that node or nowhere. `Snapshot.profile_of` says which of the other rules still apply."""

    name = "NodeName"

    def prefilters(self, pod: int, profile: Profile) -> Iterable[Filter]:
        node = self.traits[pod].spec.node_name
        if not node:
            return ()
        reason = "node(s) didn't match the requested node name"
        return self.context.mask(self.name, reason, node, lambda: self.nodes.named(node))
