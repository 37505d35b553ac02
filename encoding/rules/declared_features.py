"""The features that a kubelet declares in its Node's status."""

from collections.abc import Iterable

import numpy as np

from podfit.encoding.constraints import Filter
from podfit.encoding.context import Rule
from podfit.encoding.model import Node
from podfit.encoding.profile import Profile
from podfit.encoding.versions import DEFAULT_FEATURES, FILTERS_DECLARED_FEATURES


def has_features(node: Node, features: Iterable[str]) -> bool:
    """A node of which it is not known is taken to have a current kubelet with default settings."""
    return set(features).issubset(DEFAULT_FEATURES if node.declared_features is None else node.declared_features)


class NodeDeclaredFeatures(Rule):
    """The node declares every feature that the pod's spec calls for."""

    name = "NodeDeclaredFeatures"

    def filters(self, pod: int, profile: Profile) -> Iterable[Filter]:
        features = self.traits[pod].spec.required_features
        if not features or self.context.snapshot.minor_version < FILTERS_DECLARED_FEATURES:
            return ()
        return self.context.mask(
            self.name,
            "node(s) didn't match Pod's required features",
            features,
            lambda: np.array([has_features(node, features) for node in self.nodes.nodes], bool),
        )
