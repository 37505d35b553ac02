"""The controller of workloads that want a number of pods, such as Deployments, Jobs and table rows."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from itertools import count, islice

from podfit.controllers.api import ClusterApi
from podfit.controllers.argo_rollouts import ArgoRollout
from podfit.controllers.deployments import Deployment
from podfit.controllers.replicas import KEEP_OLD_PODS, SERVICES, Replicas, WorkloadKey
from podfit.controllers.scale_down import surplus_pods
from podfit.controllers.stateful_sets import pod_to_update, pods_to_scale_down
from podfit.encoding.errors import InputError
from podfit.encoding.model import ROW, Template
from podfit.events.pods import PodRun
from podfit.scenarios.over_time.applying import AppliedWorkload, NewPod
from podfit.scenarios.workloads.expansion import Part

_WITH_REPLICA_SETS: dict[str, type[Deployment]] = {"Deployment": Deployment, "Rollout": ArgoRollout}

_JOB_FAILURES = ("failed", "evicted", "preempted", "node lost")
"""The outcomes of a pod that count against its Job's retries."""


class ReplicaController:
    """The cost of a change is that of the pods that it touches."""

    def __init__(self, cluster: ClusterApi) -> None:
        self._cluster = cluster
        self.parts: dict[WorkloadKey, dict[Hashable, Replicas]] = {}
        """Each workload's parts by their role. The role is None for pods that no object describes, and the revision
        for a Deployment's old ReplicaSets."""
        self.deployments: dict[Replicas, Deployment] = {}
        """By each of their ReplicaSets."""
        self.endless: dict[Replicas, None] = {}
        """Those whose pods end and are made again for ever."""
        self._owner: dict[PodRun, Replicas] = {}
        self._to_check: dict[Replicas, None] = {}
        self._failed_jobs: dict[Replicas, None] = {}
        """Those that have run out of retries, and have yet to stop their other pods."""
        self.over_quota: dict[str, dict[Replicas, None]] = {}
        """For each namespace, those whose next pod was not admitted."""

    def declare(self, workload: AppliedWorkload) -> bool:
        """Whether the workload is new. If its template has changed, its strategy says how its pods are replaced."""
        key = WorkloadKey.of_manifest(workload.manifest)
        is_new = key not in self.parts
        if key.kind in _WITH_REPLICA_SETS and workload.strategy:
            self._declare_deployment(key, workload)
            return is_new
        old = self.parts.get(key, {})
        for each in old.values():
            self.deployments.pop(each, None)
        self.parts[key] = {}
        for part in workload.parts:
            replicas = old.pop(_role(part), None)
            if replicas is None and len(workload.parts) == 1:
                replicas = old.pop(None, None)
            if replicas is None:
                replicas = Replicas(key.kind, "", partial(workload.make_pod, part))
            self.parts[key][_role(part)] = replicas
            if not is_new and _is_replaced_at_once(replicas, workload, part):
                for pod in list(replicas.live):
                    self._cluster.delete(pod, "replaced")
            self._update(replicas, workload, part)
            self._resize(replicas, part.count)
        for replicas in old.values():
            self._delete_pods(replicas)
        if workload.controller.runs_in_turn:
            _link_stages(list(self.parts[key].values()))
        return is_new

    def remove(self, key: WorkloadKey) -> None:
        for replicas in self.parts.pop(key, {}).values():
            self._delete_pods(replicas)

    def scale(self, replicas: Replicas, size: int) -> None:
        if deployment := self.deployments.get(replicas):
            deployment.change(size, deployment.strategy)
            self._to_check[replicas] = None
            return
        if replicas.completions is not None:
            replicas.completions = replicas.succeeded + size
        self._resize(replicas, size)

    def pods_of(self, key: WorkloadKey) -> list[PodRun]:
        return [pod for replicas in self.parts.get(key, {}).values() for pod in replicas.live]

    def missing_pods(self, pods: Iterable[PodRun]) -> Iterator[Template]:
        """A template for each pod that the owners of those pods want, and that does not exist yet."""
        for replicas in dict.fromkeys(map(self._owner.get, pods)):
            if replicas and replicas.live:
                yield from [next(iter(replicas.live)).template] * replicas.missing

    def part_of(self, key: WorkloadKey, new: NewPod) -> Replicas | None:
        """Which of the parts of a workload's object a pod belongs to."""
        parts = self.parts.setdefault(key, {})
        if new.part:
            replicas = parts.get(_role(new.part))
            if replicas in self.deployments and new.revision not in ("", replicas.revision):
                return self._old_replica_set(key, self.deployments[replicas], new)
            return replicas
        return next(iter(parts.values())) if len(parts) == 1 else None

    def inferred_part(self, key: WorkloadKey, new: NewPod) -> Replicas:
        """The part for a workload's pods that no object describes. Its new pods are copies of the first one."""
        parts = self.parts.setdefault(key, {})
        if None not in parts:
            completions = None if key.kind in SERVICES else 0
            parts[None] = Replicas(key.kind, key.name, lambda _, name: new.renamed(name), completions=completions)
        return parts[None]

    def owner_of(self, pod: PodRun) -> Replicas | None:
        return self._owner.get(pod)

    def adopt(self, pod: PodRun, replicas: Replicas) -> None:
        template = pod.template
        if replicas.completions is None and template.duration is not None:
            if template.duration + template.startup == 0:
                raise InputError(
                    f"{replicas.kind} {replicas.prefix}: podfit/duration: its pods would be made again without end"
                )
            self.endless[replicas] = None
        self._owner[pod] = replicas
        replicas.add(pod)

    def pod_changed(self, pod: PodRun) -> None:
        """It has become available or unavailable, or begun to terminate."""
        replicas = self._owner.get(pod)
        if replicas is None or pod not in replicas.live:
            return
        if pod.available:
            replicas.unavailable.pop(pod, None)
        elif replicas.waits or not pod.terminating:
            replicas.unavailable[pod] = None
        else:
            replicas.end(pod, succeeded=False)
        if replicas.ordered or replicas.strategy or pod.terminating:
            self._to_check[replicas] = None

    def pod_ending(self, pod: PodRun, outcome: str) -> None:
        """A pod that its node rejected is not replaced, as the next would be rejected too."""
        replicas = self._owner.get(pod)
        if replicas is None:
            return
        self._to_check[replicas] = None
        if pod not in replicas.live:
            return
        replicas.end(pod, succeeded=outcome == "succeeded")
        self._to_check.update(dict.fromkeys(replicas.later))
        if outcome == "rejected" and replicas.strategy:
            replicas.rejected = pod
        elif outcome == "rejected" or (replicas.kind == ROW and outcome == "deleted"):
            replicas.change_size(-1)
        elif outcome in _JOB_FAILURES and pod.template.retries is not None:
            replicas.failures += 1
            if replicas.failures > pod.template.retries:
                self._failed_jobs[replicas] = None

    def counts(self, pod: PodRun) -> bool:
        return pod in self._owner and pod in self._owner[pod].live

    def pod_deleted(self, pod: PodRun) -> None:
        if replicas := self._owner.pop(pod, None):
            replicas.ended.pop(pod, None)

    def pod_refused(self, replicas: Replicas, new: NewPod) -> None:
        """The pod was not admitted. No other is tried until `retry_refused`."""
        self.over_quota.setdefault(new.pod.template.namespace, {})[replicas] = None

    def retry_refused(self, namespace: str) -> None:
        """Tries again to create the pods that were not admitted to a namespace."""
        self._to_check.update(self.over_quota.pop(namespace, ()))

    def reconcile(self) -> None:
        while self._failed_jobs:
            job, _ = self._failed_jobs.popitem()
            job.count = 0
            for pod in list(job.live):
                self._cluster.delete(pod, "deleted")
        while self._to_check:
            changed = self._to_check
            self._to_check = {}
            for replicas in changed:
                self._create_missing(replicas)
                if deployment := self.deployments.get(replicas):
                    deployment.sync()
                elif replicas.outdated or replicas.condemned:
                    self._sync_stateful_set(replicas)

    def _declare_deployment(self, key: WorkloadKey, workload: AppliedWorkload) -> None:
        assert workload.strategy is not None
        (part,) = workload.parts
        existing = list(self.parts.get(key, {}).values())
        deployment = self.deployments.get(existing[0]) if existing else None
        if deployment:
            # The ReplicaSets of an update that the input shows under way were added after the newest one.
            existing.remove(deployment.new)
            existing.append(deployment.new)
        new = next((each for each in existing if each.revision == workload.revision), None)
        new = new or Replicas(key.kind, "", partial(workload.make_pod, part))
        self._update(new, workload, part)
        if deployment is None:
            size = sum(each.count for each in existing) if existing else part.count
            deployment = _WITH_REPLICA_SETS[key.kind](self._resize, new, size, workload.strategy)
            if not existing:
                new.count = size
        deployment.new = new
        deployment.old = [each for each in existing if each is not new and (each.count or each.has_pods)]
        self.parts[key] = {**{each.revision: each for each in deployment.old}, _role(part): new}
        for each in existing:
            self.deployments.pop(each, None)
        self.deployments.update(dict.fromkeys(deployment.replica_sets, deployment))
        deployment.change(part.count, workload.strategy)
        self._to_check[new] = None

    def _old_replica_set(self, key: WorkloadKey, deployment: Deployment, new: NewPod) -> Replicas:
        """For a pod of the input that shows an update under way. Each ReplicaSet is then as large as its pods say."""
        if not deployment.old:
            deployment.new.count = len(deployment.new.live)
        parts = self.parts[key]
        if new.revision not in parts:
            replicas = Replicas(key.kind, key.name, lambda _, name: new.renamed(name), revision=new.revision)
            replicas.strategy = deployment.strategy
            parts[new.revision] = replicas
            deployment.old.append(replicas)
            self.deployments[replicas] = deployment
        return parts[new.revision]

    def count_in(self, replicas: Replicas) -> None:
        """A live pod of the input is about to join a ReplicaSet, which grows by it if an update is under way."""
        deployment = self.deployments.get(replicas)
        if deployment and deployment.old:
            replicas.count += 1

    def _sync_stateful_set(self, replicas: Replicas) -> None:
        for pod in pods_to_scale_down(replicas):
            self._cluster.terminate(pod, "scaled down")
        if outdated := pod_to_update(replicas):
            self._cluster.terminate(outdated, "replaced")

    def _update(self, replicas: Replicas, workload: AppliedWorkload, part: Part) -> None:
        is_service = workload.manifest.kind in SERVICES
        if replicas.is_stateful_set and not replicas.outdated:
            replicas.make_old_pod = replicas.make_pod if replicas.live else None
        replicas.strategy = workload.strategy
        replicas.revision = workload.revision
        replicas.rejected = None
        replicas.prefix = f"{workload.manifest.namespace}/{part.prefix}"
        replicas.make_pod = partial(workload.make_pod, part)
        replicas.part = part
        replicas.ordered = workload.ordered
        replicas.completions = None if is_service else part.completions or part.count
        replicas.succeeded = max(replicas.succeeded, workload.succeeded)
        if is_service:
            self._cluster.expect_soon([replicas.pod_at(part.first)])

    def _create_missing(self, replicas: Replicas) -> None:
        while replicas.missing and not replicas.rejected:
            ordinal = next(replicas.free_ordinals())
            replicas.lowest_free_ordinal = ordinal
            if replicas.ordered and any((pod.ordinal or 0) < ordinal for pod in replicas.unavailable):
                break
            name = self._take_name(replicas, ordinal)
            if name is None:
                replicas.taken_ordinals.add(ordinal)
                continue
            new = replicas.pod_named(ordinal, name)
            if self._cluster.create(new._replace(ordinal=ordinal), replicas) is None:
                self.pod_refused(replicas, new)
                return
        self._cluster.forget_refusal(replicas)

    def _take_name(self, replicas: Replicas, ordinal: int) -> str | None:
        """The name for a new pod, or None if it should have another ordinal. A finished namesake may be deleted."""
        cluster = self._cluster
        name = replicas.pod_name(ordinal)
        namesake = cluster.pods.get(name)
        if namesake and replicas.keeps_names and namesake.ended_at is not None:
            cluster.delete(namesake, "replaced")
            return name
        if not replicas.keeps_ordinals and name in cluster.used_names and (namesake or not replicas.keeps_names):
            return None
        if namesake:
            retries = (f"{name}-retry-{number}" for number in count(1))
            return next(each for each in retries if each not in cluster.used_names)
        return name

    def _resize(self, replicas: Replicas, size: int) -> None:
        replicas.count = size
        self._to_check[replicas] = None
        if replicas.is_stateful_set:
            replicas.lowest_free_ordinal = 0
            for pod in replicas.live:
                replicas.classify(pod)
        else:
            deployment = self.deployments.get(replicas)
            outcome = "replaced" if deployment and replicas is not deployment.new else "scaled down"
            for pod in surplus_pods(replicas, deployment.replica_sets if deployment else (), self._cluster):
                self._cluster.terminate(pod, outcome)
        if replicas.ordered and replicas.part and replicas.part.claims:
            self._cluster.expect_soon(map(replicas.pod_at, islice(replicas.free_ordinals(), replicas.missing)))
        if not size:
            self.endless.pop(replicas, None)

    def _delete_pods(self, replicas: Replicas) -> None:
        for pod in (*replicas.live, *replicas.ended):
            self._cluster.delete(pod, "deleted")
        replicas.count = 0
        self.endless.pop(replicas, None)
        self.deployments.pop(replicas, None)


def _link_stages(stages: list[Replicas]) -> None:
    parts = {each: each.part for each in stages if each.part}
    for replicas, part in parts.items():
        replicas.earlier = [each for each, other in parts.items() if other.task in part.after]
        replicas.later = [each for each, other in parts.items() if part.task in other.after]


def _role(part: Part) -> Hashable:
    return tuple(sorted(part.role.items()))


def _is_replaced_at_once(replicas: Replicas, workload: AppliedWorkload, part: Part) -> bool:
    """Whether the kind has no strategy that is modelled, and its new pods would be placed or selected otherwise."""
    if workload.strategy or (workload.manifest.kind in KEEP_OLD_PODS and not workload.manifest.requests):
        return False
    if replicas.part is not None and replicas.part.template == part.template:
        return False
    name = f"{workload.manifest.namespace}/{part.prefix}-{part.first}"
    old = replicas.make_pod(part.first, name).pod.template
    new = workload.make_pod(part, part.first, name).pod.template
    return old.spec != new.spec or not part.template.metadata.labels.items() <= set(old.labels)
