"""The pods of the jobs of Kubeflow's training and MPI operators, and of Volcano."""

from __future__ import annotations

from msgspec import field
from msgspec.structs import replace

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.decoding import Record, Unchecked
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.workloads.confinements import NetworkTopology, of_volcano
from podfit.scenarios.workloads.controllers import Object
from podfit.scenarios.workloads.expansion import Expansion, Part, is_held, scaled
from podfit.scenarios.workloads.operator_gangs import one_gang, prefixed, scalable_part
from podfit.scenarios.workloads.operator_init_containers import MPI_V1_LAUNCHER, PYTORCH_WORKER, with_init_container

_KUBEFLOW = "training.kubeflow.org/"
_VOLCANO = "volcano.sh/"


class _ReplicaSpec(Record):
    template: api.PodTemplate
    replicas: api.Count | None = None


class _SchedulingPolicy(Record):
    min_available: api.Count = 0


class _RunPolicy(Record):
    suspend: bool = False
    scheduling_policy: _SchedulingPolicy = field(default_factory=_SchedulingPolicy)


class _Versioned(Unchecked):
    api_version: str = ""


class KubeflowSpec(Record):
    pytorch_replica_specs: dict[str, _ReplicaSpec] = {}
    mpi_replica_specs: dict[str, _ReplicaSpec] = {}
    tf_replica_specs: dict[str, _ReplicaSpec] = {}
    jax_replica_specs: dict[str, _ReplicaSpec] = {}
    xgb_replica_specs: dict[str, _ReplicaSpec] = {}
    paddle_replica_specs: dict[str, _ReplicaSpec] = {}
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
    scalable = scalable_part(manifest, list(specs))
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
        template = spec.template
        if framework == "pytorch" and task == "worker" and "master" in map(str.lower, specs):
            template = with_init_container(template, PYTORCH_WORKER)
        elif task == "launcher" and manifest.read(_Versioned).api_version == "kubeflow.org/v1":
            template = with_init_container(template, MPI_V1_LAUNCHER)
        parts.append(
            Part(
                template,
                count,
                f"{manifest.name}-{task}",
                f"{path}.template",
                role={_KUBEFLOW + ("job-role" if mpi else "replica-type"): task},
                labels=prefixed(_KUBEFLOW, labels),
                index_labels=() if task == "launcher" else (_KUBEFLOW + "replica-index",),
                completions=count,
                waits=True,
                task=task,
                podset=task,
            )
        )
    return one_gang(manifest, parts, policy.scheduling_policy.min_available)


class _PartitionPolicy(Unchecked):
    partition_size: api.Positive
    network_topology: NetworkTopology | None = None


class _VolcanoTask(Record):
    template: api.PodTemplate
    name: str = ""
    replicas: api.Count = 0
    min_available: api.Count | None = None
    partition_policy: _PartitionPolicy | None = None


class _VolcanoSpec(Record):
    tasks: tuple[_VolcanoTask, ...]
    min_available: api.Count = 0
    queue: str = "default"
    scheduler_name: str = "volcano"
    priority_class_name: str = ""
    network_topology: NetworkTopology | None = None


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
    scalable = scalable_part(manifest, names)
    labels = {"job-name": manifest.name, "job-namespace": manifest.namespace, "queue-name": spec.queue}
    for index, (name, task) in enumerate(zip(names, spec.tasks, strict=True)):
        count = scaled(manifest, task.replicas, f"spec.tasks[{index}].replicas") if name == scalable else task.replicas
        minimums[name] = count if task.min_available is None else min(task.min_available, count)
        pod = replace(
            task.template.spec,
            scheduler_name=task.template.spec.scheduler_name or spec.scheduler_name,
            priority_class_name=task.template.spec.priority_class_name or spec.priority_class_name,
        )
        confinements = of_volcano(spec.network_topology)
        if partitions := task.partition_policy:
            confinements += of_volcano(partitions.network_topology, name, partitions.partition_size)
        parts.append(
            Part(
                replace(task.template, spec=pod),
                count,
                f"{manifest.name}-{name}",
                f"spec.tasks[{index}].template",
                role={_VOLCANO + "task-spec": name},
                labels=prefixed(_VOLCANO, labels),
                index_labels=(_VOLCANO + "task-index",),
                completions=count,
                waits=True,
                task=name,
                podset=name,
                confinements=confinements,
            )
        )
    minimum = spec.min_available or sum(minimums.values())
    binding = tuple(sorted(each for each in minimums.items() if each[1])) if minimum >= sum(minimums.values()) else ()
    return one_gang(manifest, parts, minimum, task_minimums=binding)
