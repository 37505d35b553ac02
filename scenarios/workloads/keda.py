"""KEDA's ScaledObjects and ScaledJobs."""

from __future__ import annotations

from msgspec.structs import replace

from podfit.scenarios.formats.decoding import Record
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.workloads.controllers import JobSpec, Object, job_part
from podfit.scenarios.workloads.expansion import Expansion, scaled

SCALED_OBJECT = ("keda.sh", "ScaledObject")
SCALED_JOB = ("keda.sh", "ScaledJob")
KEDA_ANNOTATIONS = "autoscaling.keda.sh/"


class _ScaledTarget(Record):
    name: str
    kind: str = "Deployment"


class ScaledObjectSpec(Record):
    scale_target_ref: _ScaledTarget
    min_replica_count: api.Count = 0
    max_replica_count: api.Count = 100
    idle_replica_count: api.Count | None = None


class ScaledJobSpec(Record):
    job_target_ref: JobSpec
    min_replica_count: api.Count = 0
    max_replica_count: api.Count = 100


def is_on(manifest: Manifest, switch: str) -> bool:
    """Whether an annotation such as `paused` is set. KEDA takes any value that is not a plain no for a yes."""
    return manifest.metadata.annotations.get(KEDA_ANNOTATIONS + switch, "false").lower() not in ("false", "f", "0")


def pods_of_one_job(spec: ScaledJobSpec) -> int:
    return job_part("", "", spec.job_target_ref).count


def scaled_job(manifest: Manifest) -> Expansion:
    """All its Jobs as one part. Its size is a number of pods, which `Autoscalers` sets."""
    spec = manifest.read(Object[ScaledJobSpec]).spec
    part = job_part(manifest.namespace, manifest.name, spec.job_target_ref)
    part = replace(
        part,
        count=scaled(manifest, part.count, "spec.maxReplicaCount"),
        field="spec.jobTargetRef.template",
        labels={**part.labels, "scaledjob.keda.sh/name": manifest.name},
        index_labels=(),
        completions=None,
    )
    return Expansion((part,))
