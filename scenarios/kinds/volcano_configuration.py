"""The actions and plugins of Volcano's scheduler, from its ConfigMap."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from podfit.scenarios.formats.decoding import Unchecked, convert, located
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds.config_maps import configuration_in_force, held_documents
from podfit.scenarios.kinds.known import VOLCANO_CONFIGURATION

VOLCANO_NAMESPACE = "volcano-system"
_HARMLESS_PLUGINS = frozenset(
    (
        *("binpack", "capacity", "cdp", "conformance", "deviceshare", "drf", "gang", "network-topology-aware"),
        *("nodegroup", "nodeorder", "overcommit", "pdb", "predicates", "priority", "proportion", "resourcequota"),
        *("sla", "task-topology"),
    )
)
"""Each of these only orders or scores, or has rules that podfit reads from other objects."""


class _Plugin(Unchecked):
    name: str
    enable_hierarchy: bool = False
    enable_predicate: bool = True
    enable_job_ready: bool = True
    enabled_allocatable: bool = True


class _Tier(Unchecked):
    plugins: tuple[_Plugin, ...] = ()


class VolcanoConfiguration(Unchecked):
    actions: str = ""
    tiers: tuple[_Tier, ...] = ()

    @property
    def reclaims(self) -> bool:
        return self._has_action("reclaim", "gangreclaim")

    @property
    def preempts(self) -> bool:
        return self._has_action("preempt", "gangpreempt")

    @property
    def caps_by_weight(self) -> bool:
        """Whether a queue is refused room beyond the share that its weight gives it."""
        return any(each.enabled_allocatable for each in self._plugins("proportion"))

    @property
    def limits_queues(self) -> bool:
        return bool(self._plugins("proportion", "capacity"))

    @property
    def has_hierarchy(self) -> bool:
        """Whether the capability of a queue's parent counts."""
        return any(each.enable_hierarchy for each in self._plugins("capacity"))

    @property
    def has_node_groups(self) -> bool:
        return bool(self._plugins("nodegroup"))

    def obstacles(self, *, is_best_effort: bool) -> Iterator[str]:
        """What may keep a pod from a node that has room for it."""
        action = "backfill" if is_best_effort else "allocate"
        if not self._has_action(action):
            yield f"the lack of Volcano's action {action}"
        for tier in self.tiers:
            yield from (f"Volcano's plugin {each.name}" for each in tier.plugins if each.name not in _HARMLESS_PLUGINS)

    def lifted_rules(self, *, is_in_gang: bool) -> Iterator[str]:
        """The plugins that podfit takes to be on, and that are off."""
        if not any(each.enable_predicate for each in self._plugins("predicates")):
            yield "predicates"
        if is_in_gang and not any(each.enable_job_ready for each in self._plugins("gang")):
            yield "gang"

    def _has_action(self, *names: str) -> bool:
        return any(each.strip() in names for each in self.actions.split(","))

    def _plugins(self, *names: str) -> list[_Plugin]:
        return [each for tier in self.tiers for each in tier.plugins if each.name in names]


def configurations(manifest: Manifest) -> Iterator[tuple[str, VolcanoConfiguration]]:
    """The Volcano configurations that an object holds, with their keys."""
    for key, document in held_documents(manifest, lambda key, _: re.fullmatch(VOLCANO_CONFIGURATION, key)):
        with located(f"{manifest.place}: data.{key}"):
            configuration = convert(document, VolcanoConfiguration)
        yield key, configuration


def read_volcano_configuration(manifests: Iterable[Manifest]) -> VolcanoConfiguration | None:
    return configuration_in_force((manifest, each) for manifest in manifests for _, each in configurations(manifest))
