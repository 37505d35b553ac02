"""The caveats of pods that use what came after Kubernetes 1.34, where the input does not settle its effect."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.model import Node, Template
from podfit.encoding.nodes import NodeTable
from podfit.encoding.profile import can_be_signed
from podfit.encoding.rules.declared_features import has_features
from podfit.encoding.spec import PodSpec
from podfit.encoding.versions import (
    BATCHES_EQUAL_PODS,
    DEFAULT_FEATURES,
    FILTERS_DECLARED_FEATURES,
    REQUIRES_CSI_DRIVERS,
    SCORES_FREE_STORAGE,
)
from podfit.scenarios.caveats.nodes import nodes_open_to
from podfit.scenarios.inventory import ClusterVersion
from podfit.scenarios.kinds.profiles import Profiles
from podfit.scenarios.kinds.storage import Storage


class VersionCaveats:
    """A filter counts if the control plane may have it, and a score if the release that is modelled has it."""

    def __init__(self, version: ClusterVersion, nodes: Collection[Node], storage: Storage, profiles: Profiles) -> None:
        self._profiles = profiles
        self._has_soft_taints = any(not taint.is_hard for node in nodes for taint in node.taints)
        self._version = version
        self._nodes = nodes
        self._claims = storage.claims
        self._without_driver = {
            driver: NodeTable([node for node in nodes if node.name not in installed])
            for driver, installed in storage.required_drivers.items()
            if version.newest >= REQUIRES_CSI_DRIVERS
        }

    def caveats_of(self, template: Template, subject: str) -> Iterator[Caveat]:
        if self._version.newest >= BATCHES_EQUAL_PODS and self._batching_may_differ(template.spec):
            yield caveat("scheduler-batching", self._profiles.of(template.spec.scheduler_name).profile.name)
        if template.spec.required_features:
            yield from self._of_features(template.spec.required_features, subject)
        for claim in filter(None, map(self._claims.get, template.claims)):
            without_driver = self._without_driver.get(claim.driver)
            if without_driver and (lacking := nodes_open_to(template.spec, without_driver)):
                yield caveat("csi-driver-missing", *(f"{node.name} ({claim.driver})" for node in lacking))
            wanted = claim.provisioning
            if self._version.oldest >= SCORES_FREE_STORAGE and wanted and (wanted.volumes or wanted.capacities):
                yield caveat("scheduler-scores", "VolumeBinding (free storage)")

    def _batching_may_differ(self, spec: PodSpec) -> bool:
        """Whether the ranking of an equal pod may be reused, and may have another node on top than a fresh one.

        A ranking goes stale only in the scores that are scaled by the best feasible node's: those of preferred nodes
        and of soft taints.
        """
        profile = self._profiles.of(spec.scheduler_name).profile
        if spec.node_name or not can_be_signed(spec, profile):
            return False
        return bool(spec.preferred_nodes or profile.added_preferred_nodes or self._has_soft_taints)

    def _of_features(self, features: tuple[str, ...], subject: str) -> Iterator[Caveat]:
        if self._version.oldest < FILTERS_DECLARED_FEATURES:
            yield caveat("node-features", subject)
            return
        needs_gate = not set(features).issubset(DEFAULT_FEATURES)
        if needs_gate and any(node.declared_features is None for node in self._nodes):
            yield caveat("node-features-unknown", subject)
        if needs_gate:
            yield caveat("features-of-new-nodes", subject)
        elif not all(has_features(node, features) for node in self._nodes):
            yield caveat("kubelets-of-new-nodes", subject)
