"""The pods that training and serving operators make. A new kind is one function and one line in `OPERATORS`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from msgspec import field
from msgspec.structs import replace

from podfit.encoding.errors import InputError
from podfit.encoding.model import Gang
from podfit.scenarios.formats.decoding import Record, Unchecked
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.workloads.controllers import COMPLETION_INDEX, JobTemplate, Object, job_part
from podfit.scenarios.workloads.expansion import Expander, Expansion, Part, counted, digest, is_held, scaled

JOBSET_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
LWS = "leaderworkerset.sigs.k8s.io/"
_KUBEFLOW = "training.kubeflow.org/"
_VOLCANO = "volcano.sh/"
_JOBSET = "jobset.sigs.k8s.io/"
_RAY = "ray.io/"


def _prefixed(prefix: str, labels: dict[str, Any]) -> dict[str, str]:
    return {prefix + key: str(value) for key, value in labels.items()}


def _one_gang(manifest: Manifest, parts: Iterable[Part], minimum: int | None = None, **rest: Any) -> Expansion:
    """All the parts as one gang, of all their pods unless a minimum is given."""
    parts = tuple(replace(part, gang=manifest.key) for part in parts)
    total = counted(sum(part.count for part in parts), "spec")
    if minimum and manifest.scale is not None:
        minimum = min(minimum, total)
    return Expansion(parts, (Gang(manifest.key, minimum or total, **rest),) if total else (), assumed_gangs=True)


def _scalable(manifest: Manifest, names: Sequence[str]) -> str:
    """The part whose size a what-if sets: the only one, or else the workers."""
    chosen = names if len(names) == 1 else [name for name in names if name.lower() in ("worker", "workers")]
    if manifest.scale is not None and len(chosen) != 1:
        raise InputError(f"cannot tell which of its parts to scale: {', '.join(names) or 'it has no workers'}")
    return chosen[0] if chosen else ""


class _ReplicaSpec(Record):
    template: api.PodTemplate
    replicas: api.Count | None = None


class _SchedulingPolicy(Record):
    min_available: api.Count = 0


class _RunPolicy(Record):
    suspend: bool = False
    scheduling_policy: _SchedulingPolicy = field(default_factory=_SchedulingPolicy)


class KubeflowSpec(Record):
    pytorch_replica_specs: dict[str, _ReplicaSpec] = {}
    mpi_replica_specs: dict[str, _ReplicaSpec] = {}
    tf_replica_specs: dict[str, _ReplicaSpec] = {}
    run_policy: _RunPolicy = field(default_factory=_RunPolicy)


def kubeflow_job(framework: str, manifest: Manifest) -> Expansion:
    given = manifest.read(Object[KubeflowSpec])
    specs_field = f"{framework}ReplicaSpecs"
    specs = getattr(given.spec, f"{framework}_replica_specs")
    policy = given.spec.run_policy
    if not specs:
        raise InputError(f"spec.{specs_field}: missing")
    if given.status.finished or is_held(manifest, policy.suspend):
        return Expansion()
    parts = []
    scalable = _scalable(manifest, list(specs))
    mpi = manifest.kind == "MPIJob"
    for name, spec in specs.items():
        task = name.lower()
        path = f"spec.{specs_field}.{name}"
        default = 0 if mpi and task == "worker" else 1
        count = default if spec.replicas is None else spec.replicas
        if name == scalable:
            count = scaled(manifest, count, path)
        labels = {
            "job-name": manifest.name,
            "operator-name": "mpi-operator" if mpi else f"{manifest.kind.lower()}-controller",
        }
        if mpi or task == "master":
            labels["job-role"] = task
        parts.append(
            Part(
                spec.template,
                count,
                f"{manifest.name}-{task}",
                f"{path}.template",
                role={_KUBEFLOW + ("job-role" if mpi else "replica-type"): task},
                labels=_prefixed(_KUBEFLOW, labels),
                index_labels=() if task == "launcher" else (_KUBEFLOW + "replica-index",),
                completions=count,
                waits=True,
                task=task,
                podset=task,
            )
        )
    return _one_gang(manifest, parts, policy.scheduling_policy.min_available)


class _VolcanoTask(Record):
    template: api.PodTemplate
    name: str = ""
    replicas: api.Count = 0
    min_available: api.Count | None = None
    partition_policy: Any = None


class _VolcanoSpec(Record):
    tasks: tuple[_VolcanoTask, ...]
    min_available: api.Count = 0
    queue: str = "default"
    scheduler_name: str = "volcano"
    priority_class_name: str = ""
    network_topology: dict[str, Any] | None = None


class _VolcanoState(Unchecked):
    phase: str = ""


class _VolcanoStatus(Unchecked):
    state: _VolcanoState = field(default_factory=_VolcanoState)


class VolcanoJob(Record):
    spec: _VolcanoSpec
    status: _VolcanoStatus = field(default_factory=_VolcanoStatus)


def volcano_job(manifest: Manifest) -> Expansion:
    given = manifest.read(VolcanoJob)
    if given.status.state.phase not in ("", "Pending", "Running", "Restarting"):
        return Expansion()
    spec = given.spec
    parts = []
    minimums = {}
    names = [task.name or f"default{index}" for index, task in enumerate(spec.tasks)]
    scalable = _scalable(manifest, names)
    labels = {"job-name": manifest.name, "job-namespace": manifest.namespace, "queue-name": spec.queue}
    for index, (name, task) in enumerate(zip(names, spec.tasks, strict=True)):
        count = scaled(manifest, task.replicas, f"spec.tasks[{index}].replicas") if name == scalable else task.replicas
        minimums[name] = count if task.min_available is None else min(task.min_available, count)
        pod = replace(
            task.template.spec,
            scheduler_name=task.template.spec.scheduler_name or spec.scheduler_name,
            priority_class_name=task.template.spec.priority_class_name or spec.priority_class_name,
        )
        parts.append(
            Part(
                replace(task.template, spec=pod),
                count,
                f"{manifest.name}-{name}",
                f"spec.tasks[{index}].template",
                role={_VOLCANO + "task-spec": name},
                labels=_prefixed(_VOLCANO, labels),
                index_labels=(_VOLCANO + "task-index",),
                completions=count,
                waits=True,
                task=name,
                podset=name,
            )
        )
    minimum = spec.min_available or sum(minimums.values())
    binding = tuple(sorted(each for each in minimums.items() if each[1])) if minimum >= sum(minimums.values()) else ()
    confined = spec.network_topology and spec.network_topology.get("mode", "hard") == "hard"
    partitioned = any(task.partition_policy for task in spec.tasks)
    caveat_id = "gang-topology" if confined or partitioned else ""
    return replace(_one_gang(manifest, parts, minimum, task_minimums=binding), caveat_id=caveat_id)


class _ReplicatedJob(Record):
    name: str
    template: JobTemplate
    replicas: api.Count = 1
    depends_on: Any = None


class JobSetSpec(Record):
    replicated_jobs: tuple[_ReplicatedJob, ...]
    suspend: bool = False


def job_set(manifest: Manifest) -> Expansion:
    given = manifest.read(Object[JobSetSpec])
    if given.status.finished or is_held(manifest, given.spec.suspend):
        return Expansion()
    jobs = given.spec.replicated_jobs
    parts = list[Part]()
    scalable = _scalable(manifest, [each.name for each in jobs])
    for number, job in enumerate(jobs):
        path = f"spec.replicatedJobs[{number}]"
        spec = job.template.spec
        replicas = scaled(manifest, job.replicas, path) if job.name == scalable else job.replicas
        counted(len(parts) + replicas * max(spec.parallelism, 1), f"{path}.replicas")
        annotations = manifest.metadata.annotations | job.template.metadata.annotations
        for index in range(replicas):
            name = f"{manifest.name}-{job.name}-{index}"
            part = job_part(manifest.namespace, name, spec)
            labels = {
                "jobset-name": manifest.name,
                "job-global-index": len(parts),
                "job-key": digest(manifest.key, name),
            }
            parts.append(
                replace(
                    part,
                    field=f"{path}.template.spec.template",
                    role=_prefixed(_JOBSET, {"replicatedjob-name": job.name, "job-index": index}),
                    labels=dict(part.labels) | _prefixed(_JOBSET, labels),
                    index_labels=() if spec.completion_mode == "NonIndexed" else (COMPLETION_INDEX,),
                    task=job.name,
                    podset=job.name,
                    rank=index * part.count,
                    unit=name,
                    exclusive=annotations.get(JOBSET_EXCLUSIVE, ""),
                )
            )
    staged = any(job.depends_on for job in jobs)
    return replace(_one_gang(manifest, parts), caveat_id="staged-jobs" if staged else "")


class _LeaderWorkerTemplate(Record):
    worker_template: api.PodTemplate
    leader_template: api.PodTemplate | None = None
    size: api.Positive = 1


class LeaderWorkerSetSpec(Record):
    leader_worker_template: _LeaderWorkerTemplate
    replicas: api.Count = 1


def leader_worker_set(manifest: Manifest) -> Expansion:
    spec = manifest.read(Object[LeaderWorkerSetSpec]).spec
    group = spec.leader_worker_template
    replicas = scaled(manifest, spec.replicas)
    path = "spec.leaderWorkerTemplate"
    counted(replicas * group.size, "spec.replicas")
    parts = list[Part]()
    gangs = []
    for index in range(replicas):
        name = f"{manifest.name}-{index}"
        gangs.append(Gang(f"{manifest.namespace}/{name}", group.size))
        workers = Part(
            group.worker_template,
            group.size - 1,
            name,
            f"{path}.workerTemplate",
            role={LWS + "group-index": str(index)},
            labels=_prefixed(LWS, {"name": manifest.name, "group-key": digest(manifest.key, index)}),
            index_labels=(LWS + "worker-index",),
            first=1,
            waits=True,
            gang=gangs[-1].name,
            task="worker",
            podset=name,
            unit=name,
            exclusive=manifest.metadata.annotations.get(LWS + "exclusive-topology", ""),
        )
        role = {**workers.role, LWS + "worker-index": "0"}
        leader = replace(workers, count=1, first=0, role=role, task="leader", bare_name=True)
        if group.leader_template is not None:
            leader = replace(
                leader, template=group.leader_template, field=f"{path}.leaderTemplate", podset=f"{name}-leader"
            )
        parts += (leader, workers)
    subgroups = LWS + "subgroup-exclusive-topology" in manifest.metadata.annotations
    caveat_id = "gang-topology" if subgroups else ""
    return Expansion(tuple(parts), tuple(gangs), assumed_gangs=True, caveat_id=caveat_id)


class _RayHead(Record):
    template: api.PodTemplate

    unread = ("resources", "replicas")


class _RayGroup(Record):
    template: api.PodTemplate
    group_name: str = "workers"
    replicas: api.Count = 0
    min_replicas: api.Count = 0
    max_replicas: api.Count = 2**31 - 1
    num_of_hosts: api.Count = 1
    suspend: bool = False

    unread = ("resources",)


class _RayAutoscaler(Record):
    resources: api.Resources | None = None


class RaySpec(Record):
    head_group_spec: _RayHead
    worker_group_specs: tuple[_RayGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: _RayAutoscaler = field(default_factory=_RayAutoscaler)
    suspend: bool = False


def ray_cluster(manifest: Manifest) -> Expansion:
    spec = manifest.read(Object[RaySpec]).spec
    if is_held(manifest, spec.suspend):
        return Expansion()

    def part(template: api.PodTemplate, count: int, group: str, kind: str, path: str) -> Part:
        labels = _prefixed(_RAY, {"cluster": manifest.name, "node-type": kind, "is-ray-node": "yes"})
        prefix, task = (f"{manifest.name}-head", kind) if kind == "head" else (f"{manifest.name}-{group}-worker", group)
        return Part(
            template, count, prefix, f"{path}.template", {_RAY + "group": group}, labels, task=task, podset=group
        )

    head = spec.head_group_spec.template
    if spec.enable_in_tree_autoscaling:
        resources = spec.autoscaler_options.resources or api.Resources(limits={"cpu": "500m", "memory": "512Mi"})
        sidecars = [api.Container("autoscaler", each.image, resources) for each in head.spec.containers[:1]]
        head = replace(head, spec=replace(head.spec, containers=(*head.spec.containers, *sidecars)))
    parts = [part(head, 1, "headgroup", "head", "spec.headGroupSpec")]
    minimum = 1
    scalable = _scalable(manifest, [group.group_name for group in spec.worker_group_specs])
    for index, group in enumerate(spec.worker_group_specs):
        if not group.suspend:
            path = f"spec.workerGroupSpecs[{index}]"
            replicas = min(max(group.replicas, group.min_replicas), group.max_replicas)
            replicas = scaled(manifest, replicas, path) if group.group_name == scalable else replicas
            parts.append(part(group.template, replicas * group.num_of_hosts, group.group_name, "worker", path))
            minimum += min(group.min_replicas, replicas) * group.num_of_hosts
    return _one_gang(manifest, parts, minimum if spec.enable_in_tree_autoscaling else None)


OPERATORS: dict[tuple[str, str], Expander] = {
    ("kubeflow.org", "PyTorchJob"): partial(kubeflow_job, "pytorch"),
    ("kubeflow.org", "MPIJob"): partial(kubeflow_job, "mpi"),
    ("kubeflow.org", "TFJob"): partial(kubeflow_job, "tf"),
    ("batch.volcano.sh", "Job"): volcano_job,
    ("jobset.x-k8s.io", "JobSet"): job_set,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): leader_worker_set,
    ("ray.io", "RayCluster"): ray_cluster,
}
