"""The actions and plugins of Volcano's scheduler, from its ConfigMap."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from msgspec import field

from podfit.encoding.volcano import DEFAULT_OVERCOMMIT, JOB_ORDER_PLUGINS, VolcanoRules
from podfit.scenarios.formats.decoding import Document, Unchecked, convert, located
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds.config_maps import configuration_in_force, held_documents
from podfit.scenarios.kinds.known import VOLCANO_CONFIGURATION

VOLCANO_NAMESPACE = "volcano-system"
_LARGEST_FACTOR = 1e6
_HARMLESS_PLUGINS = frozenset(
    (
        *("binpack", "capacity", "cdp", "conformance", "deviceshare", "drf", "gang", "network-topology-aware"),
        *("nodegroup", "nodeorder", "overcommit", "pdb", "predicates", "priority", "proportion", "resourcequota"),
        *("sla", "task-topology"),
    )
)
"""Each of these only orders or scores, or has rules that podfit reads from other objects."""
_ENQUEUE_PLUGINS = ("capacity", "overcommit", "proportion", "resourcequota")
"""Each votes on every job, and the first tier that has a vote decides."""


class _Arguments(Unchecked):
    overcommit_factor: float | str | None = field(default=None, name="overcommit-factor")


class _Plugin(Unchecked):
    name: str
    enable_hierarchy: bool = False
    enable_predicate: bool = True
    enable_job_ready: bool = True
    enable_job_enqueued: bool = True
    enable_job_order: bool = True
    enable_queue_order: bool = True
    enabled_allocatable: bool = True
    arguments: _Arguments | None = None

    @property
    def overcommit_factor(self) -> float:
        """Volcano takes its default in place of text, and of a factor below 1."""
        stated = self.arguments and self.arguments.overcommit_factor
        return min(stated, _LARGEST_FACTOR) if isinstance(stated, float) and stated >= 1 else DEFAULT_OVERCOMMIT


class _Tier(Unchecked):
    plugins: tuple[_Plugin, ...] = ()


class VolcanoConfiguration(Unchecked):
    actions: str = ""
    tiers: tuple[_Tier, ...] = ()

    def rules(self) -> VolcanoRules:
        """Without what the queues add to them."""
        voters = self._enqueue_voters()
        sharing = self._plugins("proportion", "capacity")
        ordering = (each.name for each in self._plugins(*JOB_ORDER_PLUGINS) if each.enable_job_order)
        is_plain = all(each.enable_queue_order and each.enabled_allocatable for each in sharing) and len(sharing) < 2
        has_hierarchy = any(each.enable_hierarchy for each in self._plugins("capacity", "drf"))
        caps_by_weight = any(each.enabled_allocatable for each in self._plugins("proportion"))
        return VolcanoRules(
            overcommit=next((each.overcommit_factor for each in voters if each.name == "overcommit"), None),
            enqueues_within_capability=any(each.name in ("proportion", "capacity") for each in voters),
            enqueues_within_quotas=any(each.name == "resourcequota" for each in voters),
            sharing="proportion" if caps_by_weight else "capacity" if sharing else "",
            job_order=tuple(dict.fromkeys(ordering)),
            preempts=self._has_action("preempt", "gangpreempt"),
            reclaims=self._has_action("reclaim", "gangreclaim"),
            has_deadlines=bool(self._plugins("sla")),
            has_other_queue_order=has_hierarchy or not is_plain,
        )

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

    def _enqueue_voters(self) -> list[_Plugin]:
        for tier in self.tiers if self._has_action("enqueue") else ():
            if voters := [each for each in tier.plugins if each.name in _ENQUEUE_PLUGINS and each.enable_job_enqueued]:
                return voters
        return []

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


def namespaces_of_volcano(objects: Iterable[Document]) -> set[str]:
    """Where the Deployments of its scheduler are, and so their ConfigMaps."""
    metadata = (each["metadata"] for each in objects if each.get("kind") == "Deployment")
    return {each["namespace"] for each in metadata if each.get("labels", {}).get("app") == "volcano-scheduler"}


def read_volcano_configuration(manifests: Iterable[Manifest]) -> VolcanoConfiguration | None:
    return configuration_in_force((manifest, each) for manifest in manifests for _, each in configurations(manifest))
