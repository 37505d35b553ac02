"""Every way to declare a gang: by an object such as a PodGroup, on the pods alone, or by the workload's kind."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, get_args

import msgspec
from msgspec.structs import replace

from podfit.encoding.errors import InputError
from podfit.encoding.model import Gang, MatchPolicy, Pod
from podfit.scenarios.formats.dates import go_duration
from podfit.scenarios.formats.decoding import Unchecked, decode, located
from podfit.scenarios.formats.quantity import amounts
from podfit.scenarios.inventory import Draft, Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.kinds.gpus import without_shares
from podfit.scenarios.kinds.pod_groups import KAI_SUBGROUP, KOORDINATOR, PodGroups, PodGroupSpec, linked_gangs
from podfit.scenarios.notes import Notes
from podfit.scenarios.workloads.controllers import Object
from podfit.scenarios.workloads.expansion import annotated_count

TABLE_GANG = "podfit/gang"
TABLE_MINIMUM = "podfit/min-member"
KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
_YUNIKORN = "yunikorn.apache.org/"
_LEGACY = "pod-group.scheduling.sigs.k8s.io"
_LEGACY_X = "pod-group.scheduling.x-k8s.io"
_NAMING_LABELS = ("scheduling.x-k8s.io/pod-group", _LEGACY, f"{_LEGACY}/name", f"{_LEGACY_X}/name")
_NAMING_ANNOTATIONS = (
    KOORDINATOR + "name",
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/group-name",
    "pod-group-name",
    TABLE_GANG,
)
_MINIMUMS = (
    KOORDINATOR + "min-available",
    f"{_LEGACY}/min-available",
    f"{_LEGACY_X}/min-available",
    "kueue.x-k8s.io/pod-group-total-count",
    TABLE_MINIMUM,
)
_KOORDINATOR_TIMEOUT = 600.0
_YUNIKORN_TIMEOUT = 900.0


class _TaskGroup(Unchecked):
    name: str
    min_member: api.Count


class Membership(NamedTuple):
    gang: str = ""
    task: str = ""


class Gangs:
    """Collects the gangs of a cluster from PodGroups, workloads and pods. `finish` returns them."""

    def __init__(self, warnings: Notes, groups: PodGroups) -> None:
        self.groups = groups
        self.warnings = warnings
        self._gangs: dict[str, Gang] = {}
        self._basic_groups: set[str] = set()
        """Groups whose policy is `basic`."""
        self._settings: dict[str, Mapping[str, str]] = {}
        """The annotations of each PodGroup, and whatever its first pod says."""
        self._under_koordinator: set[str] = set()
        self._need_all_members: set[str] = set()
        """Gangs whose minimum, if nothing states one, is all their members."""
        self._provisional: set[str] = set()
        """Gangs that are left out if they have no members: a workload's, and the pattern of a replicated group."""
        self.undeclared: set[str] = set()
        """Gangs that pods name and nothing declares. One of live pods needs all its members; any other never starts."""

    def declare(self, manifest: Manifest) -> None:
        """Reads a PodGroup or a Workload."""
        with located(manifest.place):
            name = manifest.key
            spec = decode(manifest.json, Object[PodGroupSpec], trusted=manifest.live).spec
            resources = without_shares(amounts(spec.min_resources, "spec.minResources"))
        policies = {f"{name}-{group.name}": group.policy for group in spec.pod_groups}
        if spec.scheduling_policy is not None:
            policies[name] = spec.scheduling_policy
        for each, policy in policies.items():
            if policy.gang is None:
                self._basic_groups.add(each)
            else:
                self._gangs[each] = Gang(each, policy.gang.min_count, linked=self.groups.starting_with(each) or ())
        parents = {group.parent for group in spec.sub_groups}
        tasks = {group.name: group.min_member for group in spec.sub_groups if group.name not in parents}
        if spec.min_member >= sum(spec.min_task_member.values()):
            tasks |= spec.min_task_member
        in_subgroups = sum(each.min_sub_groups * each.sub_group_size for each in spec.sub_group_policy)
        if manifest.kind == "PodGroup" and not policies:
            self._settings[name] = manifest.metadata.annotations
            self._gangs[name] = Gang(
                name,
                max(spec.min_member, sum(tasks.values()), in_subgroups),
                tuple(sorted(each for each in tasks.items() if each[1])),
                min_resources=tuple(sorted(each for each in resources.items() if each[1])),
                timeout=float(spec.schedule_timeout_seconds),
            )

    def imply(self, gang: Gang, kind: str, *, fills_later: bool = False) -> str:
        """Adds the gang of a workload, and returns its name, which may have had to change.

        One that `fills_later` is kept although it has no members yet.
        """
        name = gang.name
        while name in self._gangs:
            name += f"-{kind.lower()}"
        self._gangs[name] = replace(gang, name=name)
        if not fills_later:
            self._provisional.add(name)
        return name

    def join(self, draft: Draft, implied: Membership) -> Membership:
        """The gang of a pod. One that it names wins over its workload's, unless nothing declares it."""
        if not (draft.labels or draft.annotations or draft.spec.scheduling_group or draft.spec.workload_ref):
            return implied
        labels = dict(draft.labels)
        annotations = dict(draft.annotations)
        name = self._named(draft, labels, annotations)
        if not name or name in self._basic_groups:
            return Membership() if name else implied
        if name not in self._gangs:
            if (gang := _declared_on_pod(name, labels, annotations)) is not None:
                self._gangs[name] = gang
                self._settings[name] = labels | annotations
            elif implied.gang:
                return implied
            elif draft.admitted or TABLE_GANG in annotations:
                self._need_all_members.add(name)
                if draft.admitted:
                    self.undeclared.add(name)
            else:
                self.undeclared.add(name)
        elif (minimum := annotated_count(annotations, TABLE_MINIMUM)) not in (None, self._gangs[name].min_member):
            raise InputError(f"min_member: {minimum} differs from {self._gangs[name].min_member}, given for {name}")
        if draft.spec.scheduler_name == "koord-scheduler" or _has_koordinator_key(annotations):
            self._under_koordinator.add(name)
        task = (
            annotations.get("volcano.sh/task-spec")
            or labels.get("volcano.sh/task-spec")
            or labels.get(KAI_SUBGROUP)
            or annotations.get(_YUNIKORN + "task-group-name")
        )
        return Membership(name, task or implied.task)

    def named_by(self, draft: Draft) -> str:
        """The group that a pod names, whether or not anything declares it."""
        return self._named(draft, dict(draft.labels), dict(draft.annotations))

    def _named(self, draft: Draft, labels: Mapping[str, str], annotations: Mapping[str, str]) -> str:
        if reference := draft.spec.workload_ref:
            group = f"{draft.namespace}/{reference.name}-{reference.pod_group}"
            if not reference.pod_group_replica_key or group in self._basic_groups:
                return group
            replica = f"{group}-{reference.pod_group_replica_key}"
            if group in self._gangs:
                self._gangs.setdefault(replica, replace(self._gangs[group], name=replica))
                self._provisional.add(group)
            return replica
        names = [draft.spec.scheduling_group.pod_group_name] if draft.spec.scheduling_group else []
        names += [labels[key] for key in _NAMING_LABELS if key in labels]
        names += [annotations[key] for key in _NAMING_ANNOTATIONS if key in annotations]
        names.append(labels.get(KUEUE_GROUP) or annotations.get(KUEUE_GROUP, ""))
        if _YUNIKORN + "task-group-name" in annotations or _YUNIKORN + "task-groups" in annotations:
            names.append(annotations.get(_YUNIKORN + "app-id") or labels.get("applicationId", ""))
        return next((f"{draft.namespace}/{name}" for name in names if name), "")

    def finish(self, pods: Sequence[Pod], finished: Iterable[Pod]) -> dict[str, Gang]:
        """All gangs, once their members are known."""
        sizes = Counter([pod.template.gang for pod in pods])
        waiting = {pod.template.gang for pod in pods if not pod.node} - {""}
        started = {pod.template.gang for pod in finished if pod.node}
        self.undeclared -= self._gangs.keys()
        for name in sorted(self._need_all_members):
            self._gangs.setdefault(name, Gang(name, sizes[name], has_object=False))
        gangs = {}
        for name, gang in self._gangs.items():
            if sizes[name] or name not in self._provisional:
                gang = self._with_settings(gang, self._settings.get(name, {}))
                gangs[name] = replace(gang, satisfied=name in started)
        for name in sorted(waiting):
            if name in gangs and sizes[name] < gangs[name].min_member and name not in started:
                sentence = "There are fewer pods than the gang's minimum, so none can start on any cluster, in {}."
                self.warnings.add(sentence, f"{name} ({sizes[name]} of {gangs[name].min_member})")
        return gangs

    def _with_settings(self, gang: Gang, settings: Mapping[str, str]) -> Gang:
        """The gang with Koordinator's settings, and with each system's defaults."""
        if gang.name not in self._under_koordinator and not _has_koordinator_key(settings):
            policy = settings.get(f"{_LEGACY}/match-policy")
            gang = replace(gang, timeout=gang.timeout or Gang("", 0).timeout)
            return replace(gang, policy=policy) if policy in get_args(MatchPolicy) else gang

        def setting(key: str, default: Any, parse: Callable[[str], Any], fallback: str = "") -> Any:
            text = settings.get(KOORDINATOR + key) or settings.get(fallback)
            if text and (value := parse(text)) is not None:
                return value
            if text:
                self.warnings.add(f"The {key} {text[:60]!r} is not valid, so the default holds, for {{}}.", gang.name)
            return default

        policies = {policy: policy for policy in get_args(MatchPolicy)}
        policy = setting("match-policy", "once-satisfied", policies.get, f"{_LEGACY}/match-policy")
        if policy == "once-satisfied" and settings.get(KOORDINATOR + "close-history-evaluate") == "true":
            policy = "waiting-and-running"
        timeout = gang.timeout or _KOORDINATOR_TIMEOUT
        return replace(
            gang,
            policy=policy,
            strict=setting("mode", True, {"Strict": True, "NonStrict": False}.get),
            timeout=timeout if gang.has_object else setting("waiting-time", timeout, go_duration),
            linked=tuple(name for name in dict.fromkeys(linked_gangs(gang.name, settings)) if name != gang.name),
        )


def _has_koordinator_key(annotations: Iterable[str]) -> bool:
    return any(key.startswith(KOORDINATOR) for key in annotations)


def _declared_on_pod(name: str, labels: Mapping[str, str], annotations: Mapping[str, str]) -> Gang | None:
    """A timeout of 0 stands for the system's default."""
    for key in _MINIMUMS:
        if (minimum := annotated_count({**labels, **annotations}, key)) is not None:
            return Gang(name, minimum, timeout=0.0, has_object=False)
    if text := annotations.get(_YUNIKORN + "task-groups"):
        try:
            groups = decode(text.encode(), list[_TaskGroup], _YUNIKORN + "task-groups")
        except (msgspec.DecodeError, RecursionError):
            raise InputError(f"{_YUNIKORN}task-groups: not valid JSON") from None
        parameters = annotations.get(_YUNIKORN + "schedulingPolicyParameters", "")
        stated = re.search(r"placeholderTimeoutInSeconds=([0-9]{1,9})", parameters)
        tasks = tuple(sorted((group.name, group.min_member) for group in groups if group.min_member))
        timeout = float(stated[1]) if stated else _YUNIKORN_TIMEOUT
        return Gang(name, sum(minimum for _, minimum in tasks), tasks, timeout=timeout, has_object=False)
    return None
