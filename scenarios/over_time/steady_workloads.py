"""The workloads of a dump whose controllers have nothing to do, so that a rollout need not assemble them again.

Such a workload has all the pods that it wants, of one revision, and the release leaves it alone. Its pods still hold
room, wait for nodes and can be preempted, but their templates are those that the cluster was loaded with.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from podfit.encoding.arrays import distinct_objects
from podfit.encoding.caveats import Caveat
from podfit.encoding.model import Pod
from podfit.encoding.node_states import evicting_taints, is_down
from podfit.scenarios.admission.observations import Observations
from podfit.scenarios.categories import category_of
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.inventory import Draft, Identity, Inventory, Manifest, PodRecord
from podfit.scenarios.over_time.applying import NewPod
from podfit.scenarios.workloads.autoscalers import scaled_workload
from podfit.scenarios.workloads.field_ownership import field_ownership
from podfit.scenarios.workloads.forcing import is_forced
from podfit.scenarios.workloads.hooks import hooks_of
from podfit.scenarios.workloads.ownership import is_workload
from podfit.scenarios.workloads.revisions import is_replica_set_in_use, revision_of, stated_revision
from podfit.scenarios.workloads.template_digests import field_at, is_same_template
from podfit.scenarios.workloads.templates import BuiltTemplate
from podfit.scenarios.workloads.updates import ROLLING_KINDS

_JOBS = (("batch", "Job"), ("batch", "CronJob"))
"""They are steady only once all their pods have ended."""


@dataclass(frozen=True)
class SteadyWorkloads:
    entries: Collection[str | Identity]
    """Their objects, with their ReplicaSets and Jobs, and their pods."""
    pods: Mapping[Identity, Sequence[NewPod]]
    """Of each workload, those that have not ended."""
    ended: Mapping[str, BuiltTemplate]
    """Their pods that have run and ended, which a quota on the number of pods still counts."""
    daemon_sets: Sequence[NewPod]
    """A pattern for the pods of each."""
    unchanged: Collection[Identity]
    """Those that the release has just as they are."""
    observations: Observations
    caveats: tuple[Caveat, ...]
    """These two are of the whole cluster, which its other workloads alone would not show rightly."""


def steady_workloads(cluster: Cluster, release: Inventory) -> SteadyWorkloads:
    """The workloads whose controllers have nothing to do.

    None is steady under a release that changes nodes or has custom resources, as those may reach any workload.
    """
    return _SteadySearch(cluster, release).run()


class _SteadySearch:
    def __init__(self, cluster: Cluster, release: Inventory) -> None:
        self._release = release
        self._inventory = cluster.inventory
        self._snapshot = cluster.snapshot
        self._parts = cluster.assembled_parts
        self._at_quota = cluster.pods_at_quota
        self._assembled = {pod.name: pod for pod in cluster.snapshot.pods}
        nodes = cluster.snapshot.nodes
        self._calm_nodes = {"", *(node.name for node in nodes if not (is_down(node) or evicting_taints(node)))}
        """With the empty name of a pending pod's node."""

    def run(self) -> SteadyWorkloads:
        ownership = self._parts.ownership
        objects: defaultdict[Identity, list[Manifest]] = defaultdict(list)
        records: defaultdict[Identity, list[PodRecord]] = defaultdict(list)
        top_of: dict[Draft, Manifest | None] = {}
        for entry in self._inventory.entries.values():
            if isinstance(entry, PodRecord):
                if entry.draft not in top_of:
                    top_of[entry.draft] = ownership.of_pod(entry.draft)
                if top := top_of[entry.draft]:
                    records[top.identity].append(entry)
            elif is_workload(entry):
                objects[(ownership.of_object(entry) or entry).identity].append(entry)
        busy = {*self._growing(), *self._reached_by_release(objects)}
        entries: set[str | Identity] = set()
        pods = {}
        for identity, manifests in () if self._may_reach_any() else objects.items():
            live = [each for each in records[identity] if not each.finished]
            if identity[1:] not in busy and self._is_steady(identity, manifests, live):
                entries.update(each.identity for each in manifests)
                entries.update(each.name for each in records[identity])
                pods[identity] = [self._new_pod(each) for each in live if each.name in self._parts.built]
        patterns = [
            NewPod(Pod("", built.template), built, self._snapshot.claims, built.admitted.refusal)
            for built in self._parts.daemon_sets
            if (top := ownership.of_pod(built.draft)) and top.identity in pods
        ]
        finished = (each for identity in pods for each in records[identity] if each.finished and each.node)
        ended = {each.name: self._parts.built[each.name] for each in finished if each.name in self._parts.built}
        unchanged = pods.keys() & self._release.entries.keys()
        return SteadyWorkloads(
            entries, pods, ended, patterns, unchanged, self._parts.observations, self._snapshot.caveats
        )

    def _may_reach_any(self) -> bool:
        custom = (each for each in self._release.manifests() if category_of(each) in ("others", "karmada", "groups"))
        has_karmada = any(each.identity.group.endswith("karmada.io") for each in self._inventory.manifests())
        return bool(self._release.nodes) or has_karmada or any(scaled_workload(each) is None for each in custom)

    def _growing(self) -> Iterator[tuple[str, ...]]:
        """The kind, namespace and name of each workload that lacks pods, but for DaemonSets."""
        created = (pod for pod in self._snapshot.pods if pod.name not in self._inventory.entries)
        for pod in (*created, *(each.pod for each in self._snapshot.refused)):
            if (workload := pod.template.workload) and not pod.template.daemon:
                yield workload.kind, *workload.name.split("/", 1)

    def _reached_by_release(self, objects: Mapping[Identity, Sequence[Manifest]]) -> Iterator[tuple[str, ...]]:
        """As `_growing`, for those that the release may change."""
        top_of = {each.identity: top for top, manifests in objects.items() for each in manifests}
        for key, entry in self._release.entries.items():
            old = self._inventory.entries.get(key)
            if isinstance(entry, PodRecord):
                for record in (entry, old):
                    if isinstance(record, PodRecord) and (top := self._parts.ownership.of_pod(record.draft)):
                        yield top.identity[1:]
            elif target := scaled_workload(entry):
                yield target[0], entry.namespace, target[1]
            elif isinstance(old, Manifest) and key in top_of and not _is_unchanged(entry, old):
                yield top_of[entry.identity][1:]
            elif old is None and (top := self._parts.ownership.of_object(entry)):
                yield top.identity[1:]

    def _is_steady(self, identity: Identity, manifests: Sequence[Manifest], live: Sequence[PodRecord]) -> bool:
        top = next((each for each in manifests if each.identity == identity), None)
        if top is None or top.metadata.owner_references or not all(map(_is_as_dumped, manifests)):
            return False
        if identity[:2] in _JOBS:
            return not live
        if identity[:2] not in ROLLING_KINDS:
            return False
        revisions = {revision_of(draft) for draft in {each.draft for each in live}}
        if len(revisions) > 1 or (any(revisions) and stated_revision(top) not in ("", *revisions)):
            return False
        if len(manifests) > 2 and sum(map(is_replica_set_in_use, manifests)) > 1:
            return False
        built = self._parts.built
        templates = distinct_objects(built[each.name] for each in live if each.name in built)
        if not all(map(_is_plain, templates)):
            return False
        if top.kind == "DaemonSet":
            return not any(each.devices or each.nominated for each in live)
        return all(map(self._stays, live))

    def _stays(self, record: PodRecord) -> bool:
        """Whether only preemption can end a pod, and one like it would then be created at once."""
        pod = self._assembled.get(record.name)
        if pod is None or pod.node != record.node or pod.node not in self._calm_nodes or pod.name in self._at_quota:
            return False
        workload = pod.template.workload
        if workload and workload.ordered and (pod.unready or pod.phase != "Running"):
            return False
        return not (record.terminating or record.nominated or record.recreated or record.devices)

    def _new_pod(self, record: PodRecord) -> NewPod:
        built = self._parts.built[record.name]
        target = "" if record.node else record.target
        pod = Pod(
            record.name, built.template, record.node, record.phase, record.terminating, target, unready=record.unready
        )
        return NewPod(pod, built, self._snapshot.claims)


def _is_as_dumped(manifest: Manifest) -> bool:
    return manifest.live and not (manifest.replaced or manifest.requests or manifest.made or manifest.scale is not None)


def _is_plain(built: BuiltTemplate) -> bool:
    """Whether such a pod has no gang, queue or device that ties it to other objects."""
    template = built.template
    spec = template.spec
    has_devices = spec.device_claims or spec.resource_claims or spec.gpu_share
    has_group = template.gang or template.colocations or template.submission or template.limits
    return built.draft.admitted and not (has_devices or has_group or spec.node_name or template.irreplaceable)


def _is_unchanged(new: Manifest, old: Manifest) -> bool:
    """Whether applying an object over a steady workload is sure to start and stop no pod."""
    if new.identity[:2] not in ROLLING_KINDS or hooks_of(new.metadata.annotations) or new.metadata.deletion_timestamp:
        return False
    given = field_at(new.document(), "spec")
    live = field_at(old.document(), "spec")
    size = field_at(given, "replicas")
    if size is None and field_ownership(old.document()).resets_replicas:
        size = 1
    has_size = size in (None, field_at(live, "replicas"))
    fixed = ("paused", "ordinals", "selector", "serviceName")
    if not has_size or any(field_at(given, key) != field_at(live, key) for key in fixed):
        return False
    has_labels = new.metadata.labels.items() <= old.metadata.labels.items()
    return has_labels and not is_forced(new) and is_same_template(new, old)
