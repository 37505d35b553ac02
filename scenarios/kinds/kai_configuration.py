"""The settings of KAI's scheduler, from its Config and its SchedulingShards.

Each shard is a scheduler of its own. It sees only the nodes, the queues and the PodGroups of one node pool.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from msgspec import field

from podfit.encoding.kai import DEFAULT_STALE_SECONDS, KaiRules
from podfit.encoding.spec import Requirement
from podfit.scenarios.formats.dates import go_duration
from podfit.scenarios.formats.decoding import Unchecked
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds.config_maps import configuration_in_force
from podfit.scenarios.kinds.known import KAI_CONFIG, KAI_SHARD

_FILTERS = ("predicates", "topology", "dynamicresources")
_KNOWN_PLUGINS = frozenset(
    (
        *_FILTERS,
        *("elastic", "gpupack", "gpusharingorder", "gpuspread", "kubeflow", "minruntime", "nodeavailability"),
        *("nodeplacement", "nominatednode", "podaffinity", "priority", "proportion", "ray", "resourcetype"),
        *("snapshot", "subgrouporder", "taskorder"),
    )
)
_KNOWN_ACTIONS = ("allocate", "consolidation", "reclaim", "preempt", "stalegangeviction")
_TRUE = ("1", "t", "T", "true", "TRUE", "True")
"""As Go reads a flag."""


class _Global(Unchecked):
    scheduler_name: str = "kai-scheduler"
    queue_label_key: str = "kai.scheduler/queue"
    node_pool_label_key: str = "kai.scheduler/node-pool"


class _ConfigSpec(Unchecked):
    settings: _Global = field(default_factory=_Global, name="global")


class KaiConfig(Unchecked):
    spec: _ConfigSpec = field(default_factory=_ConfigSpec)


class _Flags(Unchecked, rename="kebab"):
    restrict_node_scheduling: str = ""
    cpu_worker_node_label_key: str = "node-role.kubernetes.io/cpu-worker"
    gpu_worker_node_label_key: str = "node-role.kubernetes.io/gpu-worker"
    max_consolidation_preemptees: str = ""
    default_staleness_grace_period: str = ""
    scheduler_name: str | None = None
    nodepool_label_key: str | None = None
    partition_label_value: str | None = None


class _Arguments(Unchecked):
    default_preempt_min_runtime: str = ""


class _Switch(Unchecked):
    """Of an action or a plugin."""

    enabled: bool | None = None
    arguments: _Arguments = field(default_factory=_Arguments)


class _Strategy(Unchecked):
    gpu: str = ""
    cpu: str = ""


class _MinRuntime(Unchecked):
    preempt_min_runtime: str = ""


class ShardSpec(Unchecked):
    partition_label_value: str = ""
    args: _Flags = field(default_factory=_Flags)
    placement_strategy: _Strategy = field(default_factory=_Strategy)
    queue_depth_per_action: dict[str, int] = {}
    min_runtime: _MinRuntime = field(default_factory=_MinRuntime)
    plugins: dict[str, _Switch] = {}
    actions: dict[str, _Switch] = {}

    def has_plugin(self, name: str) -> bool:
        return self.plugins.get(name, _Switch()).enabled is not False

    def has_action(self, name: str) -> bool:
        """Under the strategy `spread`, consolidation is off unless it is asked for."""
        enabled = self.actions.get(name, _Switch()).enabled
        if enabled is None:
            return name != "consolidation" or "spread" not in (self.placement_strategy.gpu, self.placement_strategy.cpu)
        return enabled

    def obstacles(self) -> Iterator[str]:
        """What is not modelled, and may keep a pod from a node that has room for it."""
        if not self.has_action("allocate"):
            yield "the lack of KAI's action allocate"
        if not self.has_plugin("priority"):
            yield "the lack of KAI's plugin priority"
        if self.queue_depth_per_action.get("allocate", -1) >= 0:
            yield "KAI's queueDepthPerAction"
        flags = self.args
        if (flags.scheduler_name, flags.nodepool_label_key, flags.partition_label_value) != (None, None, None):
            yield "the args that change which pods or nodes KAI's shard takes"
        yield from (f"KAI's plugin {each}" for each in self.plugins if self._is_unknown_plugin(each))
        yield from (f"KAI's action {each}" for each in self.actions if self._is_unknown_action(each))

    def lifted_rules(self) -> list[str]:
        """The plugins that podfit takes to be on, and that are off."""
        return [each for each in _FILTERS if not self.has_plugin(each)]

    @property
    def stale_seconds(self) -> float:
        stated = self.args.default_staleness_grace_period
        if stated.startswith("-") or not self.has_action("stalegangeviction"):
            return math.inf
        seconds = go_duration(stated) if stated else DEFAULT_STALE_SECONDS
        return seconds or 0.0

    @property
    def preempt_min_runtime(self) -> str:
        """For the queues that state none."""
        of_plugin = self.plugins.get("minruntime", _Switch()).arguments.default_preempt_min_runtime
        return of_plugin or self.min_runtime.preempt_min_runtime

    def _is_unknown_plugin(self, name: str) -> bool:
        return name not in _KNOWN_PLUGINS and self.has_plugin(name)

    def _is_unknown_action(self, name: str) -> bool:
        return name not in _KNOWN_ACTIONS and self.has_action(name)


class KaiShard(Unchecked):
    spec: ShardSpec = field(default_factory=ShardSpec)


class KaiConfiguration:
    """A node pool is named by the value of its label. That of the nodes without the label has the empty name."""

    def __init__(self, manifests: Sequence[Manifest]) -> None:
        configs = [(each, each.read(KaiConfig)) for each in manifests if each.identity[:2] == KAI_CONFIG]
        settings = (configuration_in_force(configs) or KaiConfig()).spec.settings
        self.scheduler_name = settings.scheduler_name if configs else ""
        """Empty if the input has no Config."""
        self.queue_key = settings.queue_label_key
        self.pool_key = settings.node_pool_label_key
        shards = (each.read(KaiShard).spec for each in manifests if each.identity[:2] == KAI_SHARD)
        self._shards = {each.partition_label_value: each for each in shards}

    def schedules(self, scheduler_name: str) -> bool:
        return "kai" in scheduler_name or "runai" in scheduler_name or scheduler_name == self.scheduler_name

    def shard(self, pool: str) -> ShardSpec:
        """The default one if the input lacks it."""
        return self._shards.get(pool) or ShardSpec()

    def obstacles(self, pool: str) -> Iterator[str]:
        """What may keep a pod of that pool from a node that has room for it."""
        if pool not in self._shards and (pool or self._shards):
            yield f"the lack of a SchedulingShard for KAI's node pool {pool or 'default'}"
        yield from self.shard(pool).obstacles()

    def rules(self, pool: str, min_runtime: str, *, uses_gpus: bool) -> KaiRules:
        """For a pod of that pool. `min_runtime` is the `preemptMinRuntime` of its queue, if that has one."""
        shard = self.shard(pool)
        protected_for = go_duration(min_runtime or shard.preempt_min_runtime or "0s")
        return KaiRules(
            node_rules=tuple(self._node_rules(pool, uses_gpus=uses_gpus)),
            consolidates=shard.has_action("consolidation") and shard.args.max_consolidation_preemptees != "0",
            reclaims=shard.has_action("reclaim"),
            preempts=shard.has_action("preempt"),
            stale_seconds=shard.stale_seconds,
            has_min_runtime=shard.has_plugin("minruntime") and bool(protected_for),
            is_assumed=pool not in self._shards,
        )

    def _node_rules(self, pool: str, *, uses_gpus: bool) -> Iterator[Requirement]:
        """With no sign of another pool there is no rule about pools, so that it shows in no message."""
        if pool:
            yield Requirement(self.pool_key, "In", (pool,))
        elif self.pool_key and any(self._shards):
            yield Requirement(self.pool_key, "DoesNotExist")
        flags = self.shard(pool).args
        if flags.restrict_node_scheduling in _TRUE:
            yield Requirement(
                flags.gpu_worker_node_label_key if uses_gpus else flags.cpu_worker_node_label_key, "Exists"
            )
