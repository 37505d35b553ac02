"""The limits of Volcano's and KAI's queues, which their schedulers apply pod by pod."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec import field
from msgspec.structs import replace

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.queues import QUEUE_GUARANTEE, QUEUES_ABSENT, QueueLimit, QueueShare
from podfit.encoding.spec import CPU, GPU, MEMORY, PODS, WHOLE_DEVICE, PodSpec
from podfit.encoding.volcano import VolcanoQueueSpec, VolcanoRules, VolcanoTerms
from podfit.scenarios.admission.pods import PriorityClass
from podfit.scenarios.caveats.unlisted import QUEUES_OF_SCHEDULERS, SETTINGS_OF_KAI
from podfit.scenarios.formats.decoding import Record, Unchecked, located
from podfit.scenarios.formats.quantity import Quantity, amounts, format_amount
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds.api import Count
from podfit.scenarios.kinds.kai_configuration import KaiConfiguration
from podfit.scenarios.kinds.known import KAI_SETTINGS
from podfit.scenarios.kinds.pod_groups import PodGroupSpec
from podfit.scenarios.kinds.submissions import SubmittedPod
from podfit.scenarios.kinds.volcano_configuration import read_volcano_configuration
from podfit.scenarios.workloads.controllers import Object

VOLCANO_QUEUE = ("scheduling.volcano.sh", "Queue")
KAI_QUEUE = ("scheduling.run.ai", "Queue")
_KAI_POD_GROUP = ("scheduling.run.ai", "PodGroup")
_KAI_DEFAULT_QUEUE = "default-queue"
_KAI_DEFAULT_PARENT = "default-parent-queue"
_VOLCANO_ROOT = "root"
_VOLCANO_JOBS = "batch.volcano.sh"
_KAI_PRIORITIES = {"train": 50, "build-preemptible": 75, "build": 100, "inference": 125}
"""The PriorityClasses that come with KAI."""
_KAI_DEFAULT_CLASSES = {"Deployment": "inference", "Notebook": "build"}
_KAI_NOT_PREEMPTIBLE = 100
"""From this priority up, a workload may use only its queue's own quota."""
_KAI_UNITS = {GPU: WHOLE_DEVICE, CPU: 1, MEMORY: 10**6}
"""A queue of KAI counts in GPUs, millicores and megabytes."""
_LARGEST = 2**62


class _Guarantee(Unchecked):
    resource: dict[str, Quantity] = {}


class _VolcanoSpec(Record):
    capability: dict[str, Quantity] = {}
    guarantee: _Guarantee = field(default_factory=_Guarantee)
    parent: str = ""
    affinity: Unchecked | None = None
    reclaimable: bool = True
    weight: Count = 1
    priority: Count = 0
    deserved: dict[str, Quantity] = {}


class _VolcanoStatus(Unchecked):
    state: str = ""


class _Prioritised(Unchecked):
    priority_class_name: str = ""


class _Created(Unchecked):
    creation_timestamp: str | None = None


class VolcanoQueue(Unchecked):
    metadata: _Created = field(default_factory=_Created)
    spec: _VolcanoSpec = field(default_factory=_VolcanoSpec)
    status: _VolcanoStatus = field(default_factory=_VolcanoStatus)

    @property
    def parent(self) -> str:
        return self.spec.parent


class _KaiResource(Record):
    """Both are 0 unless stated, and -1 stands for no limit."""

    quota: Quantity = 0
    limit: Quantity = 0

    def __post_init__(self) -> None:
        for value in (self.quota, self.limit):
            if not re.fullmatch(r"-?[0-9]{1,19}(\.[0-9]{0,19})?", str(value)):
                raise ValueError(f"{str(value)[:60]!r} is not a plain number")


class _KaiResources(Record):
    gpu: _KaiResource = field(default_factory=_KaiResource)
    cpu: _KaiResource = field(default_factory=_KaiResource)
    memory: _KaiResource = field(default_factory=_KaiResource)


class _KaiSpec(Record):
    parent_queue: str = ""
    preempt_min_runtime: str = ""
    resources: _KaiResources = field(default_factory=_KaiResources)


class KaiQueue(Unchecked):
    spec: _KaiSpec = field(default_factory=_KaiSpec)

    @property
    def parent(self) -> str:
        return self.spec.parent_queue


Queue = TypeVar("Queue", VolcanoQueue, KaiQueue)


class PodLimits(NamedTuple):
    limits: tuple[QueueLimit, ...] = ()
    caveats: tuple[Caveat, ...] = ()
    share: QueueShare | None = None


class QueueLimits:
    """Finds the limits that a pod counts against. A default queue that the input lacks sets none, as when installed."""

    def __init__(self, manifests: Sequence[Manifest], unlisted: Collection[str]) -> None:
        self._unlisted = {name for name, resource in QUEUES_OF_SCHEDULERS.items() if resource in unlisted}
        self._volcano: dict[str, VolcanoQueue] = {}
        self._live = {each.name for each in manifests if each.identity[:2] == VOLCANO_QUEUE and each.live}
        self._plugins = read_volcano_configuration(manifests)
        self._specs: dict[str, VolcanoQueueSpec] = {}
        self._kai = {each.name: each.read(KaiQueue) for each in manifests if each.identity[:2] == KAI_QUEUE}
        self.kai_settings = KaiConfiguration(manifests)
        self._unlisted_of_kai = [each for each in SETTINGS_OF_KAI if each in unlisted]
        pool_key = self.kai_settings.pool_key
        pools = [(each, each.metadata.labels.get(pool_key, "")) for each in manifests]
        self._pools_of_queues = {each.name: pool for each, pool in pools if each.identity[:2] == KAI_QUEUE}
        self._pools_of_groups = {each.key: pool for each, pool in pools if each.identity[:2] == _KAI_POD_GROUP}
        self._priorities = {"": 0, **_KAI_PRIORITIES}
        for manifest in manifests:
            if manifest.identity[:2] == VOLCANO_QUEUE:
                queue = self._volcano[manifest.name] = manifest.read(VolcanoQueue)
                with located(manifest.place):
                    self._specs[manifest.name] = _spec_of(manifest.name, queue)
            elif manifest.identity[:2] == ("scheduling.k8s.io", "PriorityClass"):
                given = manifest.read(PriorityClass)
                self._priorities[manifest.name] = given.value
                if given.global_default:
                    self._priorities[""] = given.value
        guaranteed: Counter[str] = Counter()
        for each in self._specs.values():
            guaranteed.update(dict(each.guarantee))
        # A live cluster may have any configuration. Manifests alone are taken to be for the default one.
        default = VolcanoRules(is_assumed=True, has_other_queue_order=any(each.live for each in manifests))
        rules = self._plugins.rules() if self._plugins else default
        self._rules = replace(rules, guaranteed=tuple(sorted(guaranteed.items())))

    def of(self, pod: SubmittedPod, spec: PodSpec, group: PodGroupSpec | None, row_queue: str) -> PodLimits:
        """`group` is the PodGroup that the pod names, and `row_queue` a table's `queue` that is not Kueue's."""
        if row_queue and (self._volcano or self._kai) and not spec.node_name:
            is_kai = row_queue in self._kai or not self._volcano
            return (self._of_kai if is_kai else self._of_volcano)(pod, spec, PodGroupSpec(queue=row_queue))
        if any(name in spec.scheduler_name for name in self._unlisted):
            return PodLimits(caveats=(caveat("queue-missing", f"those of {spec.scheduler_name}"),))
        if "volcano" in spec.scheduler_name and not spec.node_name:
            return self._of_volcano(pod, spec, group or PodGroupSpec())
        if self.kai_settings.schedules(spec.scheduler_name) and not spec.node_name:
            return self._of_kai(pod, spec, group or PodGroupSpec())
        return PodLimits()

    def _of_volcano(self, pod: SubmittedPod, spec: PodSpec, group: PodGroupSpec) -> PodLimits:
        annotations = (pod.manifest.metadata.annotations if pod.manifest else {}) | dict(pod.draft.annotations)
        named = annotations.get("scheduling.volcano.sh/queue-name") or pod.own_labels.get("volcano.sh/queue-name")
        name = group.queue or named or "default"
        plugins = self._plugins
        path = dict(_up_from(name, self._volcano))
        limits, in_doubt = self._limits_of_volcano(name, path, spec)
        caveats = [caveat("queue-rules", each) for each in self._rules_of_volcano(path, spec)]
        caveats += [caveat(QUEUE_GUARANTEE, each) for each in self._keeping_room(path, spec)]
        caveats += [caveat("volcano-limits", each) for each in in_doubt]
        if not path and name != "default" and (self._volcano or plugins is None or plugins.limits_queues):
            caveats.append(caveat("queue-missing" if self._volcano else QUEUES_ABSENT, f"Volcano's {name}"))
        if plugins is None or plugins.has_hierarchy:
            caveats += [caveat("queue-missing", f"Volcano's {each}") for each in _missing_parent(path, _VOLCANO_ROOT)]
        if plugins:
            caveats += [caveat("volcano-plugins", each) for each in plugins.lifted_rules(is_in_gang=bool(pod.gang))]
        rules = self._rules
        queue = self._specs.get(name) or VolcanoQueueSpec(name)
        is_declared = bool(group.min_member)
        priority_class = group.priority_class_name if is_declared else _class_of_volcano_job(pod)
        terms = VolcanoTerms(
            rules,
            queue,
            has_minimum=bool(group.min_resources) or not is_declared,
            exists_early=_exists_before_enqueueing(pod),
            priority=None if priority_class is None else self._priorities.get(priority_class),
        )
        is_reclaimable = queue.is_reclaimable and (rules.reclaims or rules.is_assumed)
        share = QueueShare("Volcano", name, is_reclaimable, volcano=terms)
        return PodLimits(tuple(limits), tuple(caveats), share)

    def _limits_of_volcano(
        self, name: str, path: Mapping[str, VolcanoQueue], spec: PodSpec
    ) -> tuple[list[QueueLimit], list[str]]:
        """The limits on a pod of queue `name`, and the names of those that a configuration or version may lift."""
        plugins = self._plugins
        limiting = path
        if plugins and not plugins.has_hierarchy:
            limiting = {name: path[name]} if path and plugins.limits_queues else {}
        requests = {PODS: 1, **dict(spec.requests)}
        limits = []
        in_doubt = []
        for each, queue in limiting.items():
            if queue.status.state not in ("", "Open"):
                limits.append(QueueLimit(f"what Volcano's queue {each} allows, as it is {queue.status.state}", 0, 1))
            for resource, most in self._specs[each].capability:
                if resource in requests:
                    words = f"the capability of Volcano's queue {each} ({format_amount(resource, most)} {resource})"
                    limits.append(QueueLimit(words, most, requests[resource], resource))
                    # By default a parent's does not hold, and a real cluster may have any configuration.
                    # Recent versions do not enforce a capability of pods.
                    if resource == PODS or (plugins is None and (each != name or each in self._live)):
                        in_doubt.append(words)
        return limits, in_doubt

    def _rules_of_volcano(self, path: Mapping[str, VolcanoQueue], spec: PodSpec) -> Iterator[str]:
        """What is not modelled, and may hold back a pod of the first of those queues."""
        plugins = self._plugins
        for name, queue in path.items():
            if queue.spec.affinity is not None and (plugins is None or plugins.has_node_groups):
                yield f"the node groups of Volcano's {name}"
        if plugins:
            yield from plugins.obstacles(is_best_effort=not (spec.requests or spec.gpu_share))

    def _keeping_room(self, path: Mapping[str, VolcanoQueue], spec: PodSpec) -> Iterator[str]:
        """The other queues that are guaranteed some of a resource that the pod requests."""
        requested = dict(spec.requests)
        for name, queue in self._specs.items():
            if self._rules.sharing and name not in path and any(each in requested for each, _ in queue.guarantee):
                yield f"Volcano's {name}"

    def _of_kai(self, pod: SubmittedPod, spec: PodSpec, group: PodGroupSpec) -> PodLimits:
        labels = pod.own_labels
        settings = self.kai_settings
        name = group.queue or labels.get(settings.queue_key) or labels.get("runai/queue") or _KAI_DEFAULT_QUEUE
        path = dict(_up_from(name, self._kai))
        priority = self._kai_priority(pod, labels, group)
        stated_kind = group.preemptibility or labels.get("kai.scheduler/preemptibility")
        is_preemptible = stated_kind != "non-preemptible" if stated_kind else priority < _KAI_NOT_PREEMPTIBLE
        pool = self._kai_pool(pod, name)
        shard = settings.shard(pool)
        min_runtime = next(filter(None, (each.spec.preempt_min_runtime for each in path.values())), "")
        rules = settings.rules(pool, min_runtime, uses_gpus=spec.uses_gpus or _requests_mig(spec))
        caveats = [caveat("queue-rules", each) for each in self._rules_of_kai(pod, spec, path, pool)]
        caveats += [caveat("kai-plugins", each) for each in shard.lifted_rules()]
        if not path:
            if self._kai or name != _KAI_DEFAULT_QUEUE:
                caveats.append(caveat("queue-missing" if self._kai else QUEUES_ABSENT, f"KAI's {name}"))
            return PodLimits((), tuple(caveats), QueueShare("KAI", name, is_preemptible, kai=rules))
        stated = list(_kai_limits(path, spec)) if shard.has_plugin("proportion") else []
        quotas = tuple(limit for limit, is_quota in stated if is_quota)
        limits = [limit for limit, is_quota in stated if not (is_quota and is_preemptible)]
        caveats += [caveat("queue-missing", f"KAI's {each}") for each in _missing_parent(path, _KAI_DEFAULT_PARENT)]
        if any(each.parent == name for each in self._kai.values()):
            limits.append(QueueLimit(f"what KAI's queue {name} allows, as it has child queues", 0, 1))
        share = QueueShare("KAI", name, is_preemptible, quotas, priority, kai=rules)
        return PodLimits(tuple(limits), tuple(caveats), share)

    def _kai_pool(self, pod: SubmittedPod, queue: str) -> str:
        """The node pool of the pod's PodGroup, which a new one has from the workload. A table's row has its queue's."""
        if pod.draft.row:
            return self._pools_of_queues.get(queue, "")
        return self._pools_of_groups.get(pod.gang, pod.own_labels.get(self.kai_settings.pool_key, ""))

    def _rules_of_kai(self, pod: SubmittedPod, spec: PodSpec, path: Mapping[str, KaiQueue], pool: str) -> Iterator[str]:
        """What is not modelled, and may hold back a pod of the first of those queues."""
        settings = self.kai_settings
        yield from settings.obstacles(pool)
        yield from (f"KAI's settings, as a snapshot could not list {each}" for each in self._unlisted_of_kai)
        if not pod.draft.row and settings.scheduler_name not in ("", spec.scheduler_name):
            yield f"the name {settings.scheduler_name} that KAI's Config gives its scheduler"
        yield from (f"the other node pool of KAI's {each}" for each in path if self._pools_of_queues[each] != pool)
        share = spec.gpu_share
        if share and share.memory_bytes and any(float(each.spec.resources.gpu.limit) >= 0 for each in path.values()):
            yield f"what GPU memory counts for in KAI's {next(iter(path))}"

    def _kai_priority(self, pod: SubmittedPod, labels: Mapping[str, str], group: PodGroupSpec) -> int:
        if pod.draft.row:
            return pod.draft.spec.priority or 0
        names = (
            group.priority_class_name,
            labels.get("priorityClassName", ""),
            pod.draft.spec.priority_class_name,
            _KAI_DEFAULT_CLASSES.get(pod.kind, "train"),
        )
        return next(self._priorities[name] for name in names if name and name in self._priorities)


def configures_queues(manifest: Manifest) -> bool:
    """Whether the object is a queue of Volcano or KAI, or holds the configuration of either."""
    kinds = (VOLCANO_QUEUE, KAI_QUEUE, *KAI_SETTINGS)
    return manifest.identity[:2] in kinds or read_volcano_configuration([manifest]) is not None


def _spec_of(name: str, queue: VolcanoQueue) -> VolcanoQueueSpec:
    """A capability of no CPU or no memory is one that was not stated."""
    given = queue.spec
    capability = amounts(given.capability, "spec.capability")
    return VolcanoQueueSpec(
        name,
        weight=max(given.weight, 1),
        priority=given.priority,
        created=queue.metadata.creation_timestamp or "",
        capability=tuple((each, most) for each, most in capability.items() if most or each not in (CPU, MEMORY)),
        guarantee=tuple(amounts(given.guarantee.resource, "spec.guarantee.resource").items()),
        deserved=tuple(amounts(given.deserved, "spec.deserved").items()),
        is_reclaimable=given.reclaimable,
    )


def _class_of_volcano_job(pod: SubmittedPod) -> str | None:
    """The `priorityClassName` of the pod's Volcano Job, whatever those of its tasks. None if it has no such Job."""
    if pod.manifest is None or pod.manifest.identity.group != _VOLCANO_JOBS:
        return None
    return pod.manifest.read(Object[_Prioritised]).spec.priority_class_name


def _exists_before_enqueueing(pod: SubmittedPod) -> bool | None:
    """Volcano's own Jobs get their pods only once they are enqueued, and so do those of some Kubeflow operators."""
    group = pod.manifest.identity.group if pod.manifest else ""
    if pod.draft.row or group == "kubeflow.org":
        return None
    return group != _VOLCANO_JOBS


def _kai_limits(path: Mapping[str, KaiQueue], spec: PodSpec) -> Iterator[tuple[QueueLimit, bool]]:
    """Each `limit` and `quota` of those queues that a pod counts against, and whether it is a quota."""
    requests = dict(spec.requests)
    share = spec.gpu_share
    requests[GPU] = share.compute * share.devices if share else requests.get(GPU, 0) * WHOLE_DEVICE
    for name, queue in path.items():
        given = queue.spec.resources
        for resource, stated in ((GPU, given.gpu), (CPU, given.cpu), (MEMORY, given.memory)):
            for noun, most in (("limit", float(stated.limit)), ("quota", float(stated.quota))):
                if not requests.get(resource) or not 0 <= most * _KAI_UNITS[resource] < _LARGEST:
                    continue
                whole = round(most * _KAI_UNITS[resource])
                text = f"{most:g}" if resource == GPU else format_amount(resource, whole)
                words = f"the {noun} of KAI's queue {name} ({text} {resource})"
                if noun == "quota":
                    words += " for workloads that cannot be preempted"
                yield QueueLimit(words, whole, requests[resource], resource), noun == "quota"


def _requests_mig(spec: PodSpec) -> bool:
    return any(name.startswith("nvidia.com/mig-") for name, _ in spec.requests)


def _missing_parent(path: Mapping[str, Queue], installed: str) -> set[str]:
    """The ancestor at which the input's queues break off, unless it is the one that is `installed` with no limit."""
    return {queue.parent for queue in path.values()} - {*path, installed, ""}


def _up_from(name: str, queues: Mapping[str, Queue]) -> Iterator[tuple[str, Queue]]:
    """A queue and its ancestors, as far as the input has them."""
    seen = set()
    while name in queues and name not in seen:
        seen.add(name)
        yield name, queues[name]
        name = queues[name].parent
