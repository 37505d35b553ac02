"""KubeRay's RayCluster, and the RayJob and RayService that each make one."""

from __future__ import annotations

from msgspec import field
from msgspec.structs import replace

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.decoding import Record, Unchecked
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.workloads.confinements import annotated_for_kai, of_kai, of_volcano_keys
from podfit.scenarios.workloads.controllers import JobSpec, Object, job_part
from podfit.scenarios.workloads.expansion import Expansion, Part, is_held, scaled
from podfit.scenarios.workloads.operator_gangs import one_gang, prefixed, scalable_part
from podfit.scenarios.workloads.operator_init_containers import RAY_WORKER, with_init_container

RAY_CLUSTER = ("ray.io", "RayCluster")
RAY_JOB = ("ray.io", "RayJob")
RAY_SERVICE = ("ray.io", "RayService")
_RAY = "ray.io/"
_ENDED = ("Complete", "Failed", "ValidationFailed")
_SUBMITTER_RESOURCES = api.Resources({"cpu": "500m", "memory": "200Mi"}, {"cpu": "1", "memory": "1Gi"})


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


class _RayJobSpec(Record):
    ray_cluster_spec: RaySpec | None = None
    cluster_selector: dict[str, str] = {}
    submitter_pod_template: api.PodTemplate | None = None
    submission_mode: str = "K8sJobMode"
    suspend: bool = False


class _RayJobStatus(Unchecked):
    job_deployment_status: str = ""


class RayJob(Record):
    spec: _RayJobSpec
    status: _RayJobStatus = field(default_factory=_RayJobStatus)


class RayServiceSpec(Record):
    ray_cluster_config: RaySpec
    suspend: bool = False


def ray_cluster(manifest: Manifest) -> Expansion:
    spec = manifest.read(Object[RaySpec]).spec
    return Expansion() if is_held(manifest, spec.suspend) else _cluster(manifest, spec, "spec", manifest.name)


def ray_service(manifest: Manifest) -> Expansion:
    spec = manifest.read(Object[RayServiceSpec]).spec
    if is_held(manifest, spec.suspend or spec.ray_cluster_config.suspend):
        return Expansion()
    return _cluster(manifest, spec.ray_cluster_config, "spec.rayClusterConfig", manifest.name)


def ray_job(manifest: Manifest) -> Expansion:
    """A RayJob's cluster, and the pod that submits the work.

    A cluster that exists counts as it is, even after the job.
    """
    given = manifest.read(RayJob)
    spec = given.spec
    status = manifest.replaced.read(RayJob).status if manifest.replaced else given.status
    is_over = status.job_deployment_status in _ENDED or is_held(manifest, spec.suspend)
    if live := manifest.based_on:
        cluster = _cluster(manifest, live.read(Object[RaySpec]).spec, "spec.rayClusterSpec", live.name)
    elif is_over or spec.cluster_selector:
        cluster = Expansion()
    elif spec.ray_cluster_spec is None:
        raise InputError("spec.rayClusterSpec: missing, and there is no clusterSelector")
    else:
        cluster_spec = spec.ray_cluster_spec
        if spec.submission_mode == "SidecarMode":
            cluster_spec = _with_head_container(cluster_spec, "ray-job-submitter", _SUBMITTER_RESOURCES)
        cluster = _cluster(manifest, cluster_spec, "spec.rayClusterSpec", manifest.name)
    if is_over or spec.submission_mode != "K8sJobMode":
        return cluster
    image = cluster.parts[0].template.spec.containers[0].image if cluster.parts else ""
    default = api.PodSpec((api.Container("ray-job-submitter", image, _SUBMITTER_RESOURCES),))
    job = JobSpec(spec.submitter_pod_template or api.PodTemplate(spec=default), completions=1)
    # It is created once the cluster is ready, so it is not of the gang.
    submitter = replace(
        job_part(manifest.namespace, manifest.name, job),
        prefix=f"{manifest.name}-submitter",
        field="spec.submitterPodTemplate",
        role={"job-name": manifest.name},
        task="submitter",
        podset="submitter",
    )
    return replace(cluster, parts=(*cluster.parts, submitter))


def _with_head_container(spec: RaySpec, name: str, resources: api.Resources) -> RaySpec:
    head = spec.head_group_spec.template
    added = [api.Container(name, each.image, resources) for each in head.spec.containers[:1]]
    head = replace(head, spec=replace(head.spec, containers=(*head.spec.containers, *added)))
    return replace(spec, head_group_spec=replace(spec.head_group_spec, template=head))


def _cluster(manifest: Manifest, spec: RaySpec, root: str, name: str) -> Expansion:
    """The pods of a RayCluster called `name`, whose spec the manifest has under `root`."""
    if not spec.head_group_spec.template.spec.containers:
        raise InputError(f"{root}.headGroupSpec.template.spec.containers: a pod needs at least one container")
    of_cluster = of_volcano_keys(manifest.metadata.labels, "highest-tier-allowed")

    def part(template: api.PodTemplate, count: int, group: str, kind: str, path: str) -> Part:
        labels = prefixed(_RAY, {"cluster": name, "node-type": kind, "is-ray-node": "yes"})
        prefix = f"{name}-head" if kind == "head" else f"{name}-{group}-worker"
        return Part(
            template,
            count,
            prefix,
            f"{path}.template",
            {_RAY + "group": group},
            labels,
            task=kind if kind == "head" else group,
            podset=group,
            confinements=of_cluster + of_kai(annotated_for_kai(template.metadata.annotations), group),
        )

    if spec.enable_in_tree_autoscaling:
        resources = spec.autoscaler_options.resources or api.Resources(limits={"cpu": "500m", "memory": "512Mi"})
        spec = _with_head_container(spec, "autoscaler", resources)
    parts = [part(spec.head_group_spec.template, 1, "headgroup", "head", f"{root}.headGroupSpec")]
    minimum = 1
    scalable = scalable_part(manifest, [group.group_name for group in spec.worker_group_specs])
    for index, group in enumerate(spec.worker_group_specs):
        if not group.suspend:
            path = f"{root}.workerGroupSpecs[{index}]"
            replicas = min(max(group.replicas, group.min_replicas), group.max_replicas)
            replicas = scaled(manifest, replicas, path) if group.group_name == scalable else replicas
            template = with_init_container(group.template, RAY_WORKER)
            parts.append(part(template, replicas * group.num_of_hosts, group.group_name, "worker", path))
            minimum += min(group.min_replicas, replicas) * group.num_of_hosts
    return one_gang(manifest, parts, minimum if spec.enable_in_tree_autoscaling else None)
