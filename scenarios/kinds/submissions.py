"""Which of Kueue's queues a pod goes through, and as part of which workload and pod set."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from podfit.encoding.queues import Flavor, Submission, TopologyMode
from podfit.encoding.spec import Amounts, PodSpec
from podfit.scenarios.formats.decoding import Unchecked
from podfit.scenarios.inventory import Draft, Manifest
from podfit.scenarios.kinds.gangs import KUEUE_GROUP
from podfit.scenarios.kinds.kueue_configuration import Configuration, read_configuration
from podfit.scenarios.kinds.kueue_workloads import POD_GROUP
from podfit.scenarios.kinds.queues import GROUP, PriorityClassObject, read_queues
from podfit.scenarios.workloads.controllers import CronJobSpec, Object
from podfit.scenarios.workloads.expansion import QUEUE, Part, annotated_count, digest

_PREFIX = GROUP + "/"
_DEFAULT = "default"
"""The LocalQueue, and the WorkloadPriorityClass, of whatever names none."""
_JOB_KINDS = frozenset(
    (
        *("Job", "CronJob", "JobSet", "MPIJob", "PyTorchJob", "TFJob", "JAXJob", "XGBoostJob", "PaddleJob", "TrainJob"),
        *("RayJob", "RayCluster", "RayService", "AppWrapper", "SparkApplication"),
    )
)
"""Kueue keeps these suspended, and reads their templates. Of any other kind it gates the pods."""
_GROUPING_KINDS = _JOB_KINDS | {"StatefulSet", "LeaderWorkerSet"}


class SubmittedPod(NamedTuple):
    """A pod and what it belongs to."""

    draft: Draft
    manifest: Manifest | None
    part: Part | None
    gang: str

    @property
    def kind(self) -> str:
        """The kind of its workload, or `Pod` if Kueue has no integration for that."""
        if self.manifest and self.manifest.identity.group != "batch.volcano.sh":
            return self.manifest.kind
        return self.draft.owner.kind if self.draft.owner and not self.manifest else "Pod"

    @property
    def own_labels(self) -> Mapping[str, str]:
        """The labels of its workload's object, and then its own."""
        return dict(self.draft.labels) | _labels(self.manifest)


class SoleFlavors(NamedTuple):
    flavors: tuple[Flavor, ...] = ()
    caveat_ids: tuple[str, ...] = ()
    """It has some if the queue offers several flavors that lead to different nodes."""


class _RunPolicy(Unchecked):
    suspend: bool = False


class _JobSpec(Unchecked):
    suspend: bool = False
    run_policy: _RunPolicy | None = None


def awaits_admission(pod: SubmittedPod) -> bool:
    """Whether a pod that names one of Kueue's queues has yet to pass it, as far as the pod and its job show."""
    if pod.draft.admitted:
        return is_gated(pod.draft)
    if pod.manifest and pod.manifest.live and pod.kind in _JOB_KINDS - {"CronJob"}:
        spec = pod.manifest.read(Object[_JobSpec]).spec
        return spec.suspend or bool(spec.run_policy and spec.run_policy.suspend)
    return True


def is_gated(draft: Draft) -> bool:
    return any(gate.name.startswith(_PREFIX) for gate in draft.spec.scheduling_gates)


class Submissions:
    """Kueue's objects in a cluster, and what they make of each pod."""

    def __init__(self, manifests: Sequence[Manifest], unlisted: Collection[str]) -> None:
        given = read_configuration(manifests)
        self._configuration = given or Configuration()
        self.queues = read_queues(manifests, given, unlisted)
        self._priorities = {
            each.name: each.read(PriorityClassObject).value
            for each in manifests
            if each.identity[:2] == (GROUP, "WorkloadPriorityClass")
        }
        self._namespaces = {
            each.name: each.metadata.labels for each in manifests if each.identity[:2] == ("", "Namespace")
        }

    def queue_of(self, pod: SubmittedPod) -> str | None:
        """The name of its LocalQueue: empty if it needs one and has none, and None if Kueue leaves it alone."""
        draft = pod.draft
        if self.queues is None:
            return draft.queue or dict(draft.labels).get(QUEUE)
        if not self._configuration.manages_namespace(draft.namespace, self._namespaces.get(draft.namespace, {})):
            return None
        labels = pod.own_labels
        if named := draft.queue or labels.get(QUEUE) or labels.get(_PREFIX + "local-queue-name"):
            return named
        is_new = not (draft.admitted or (pod.manifest and pod.manifest.live and pod.kind != "CronJob"))
        if not is_new or pod.kind == "DaemonSet" or draft.is_mirror or not self._has_integration(pod.kind):
            return None
        if f"{draft.namespace}/{_DEFAULT}" in self.queues.local_queues:
            return _DEFAULT
        return "" if self._configuration.manage_jobs_without_queue_name else None

    def _has_integration(self, kind: str) -> bool:
        """Without a configuration, all are taken to be on, as in Kueue's own manifests."""
        names = {each.rpartition("/")[2] for each in self._configuration.integrations.frameworks}
        return not names or "pod" in names or kind.lower().removeprefix("cron") in names

    def reads_template(self, pod: SubmittedPod) -> bool:
        """Whether Kueue counts the pod by its job's template, and so without what webhooks add."""
        return pod.kind in _JOB_KINDS and self._is_admitted_whole(pod)

    def _is_admitted_whole(self, pod: SubmittedPod) -> bool:
        """A job whose pods name the queue, and which itself does not, is admitted pod by pod."""
        if pod.kind not in _GROUPING_KINDS:
            return False
        return bool(pod.draft.queue) or QUEUE not in dict(pod.draft.labels) or QUEUE in _labels(pod.manifest)

    def of(self, pod: SubmittedPod, queue: str, requests: Amounts, priority: int) -> Submission:
        """`requests` and `priority` are the pod's own."""
        draft = pod.draft
        annotations = dict(draft.annotations)
        stated = pod.own_labels.get(_PREFIX + "priority-class", "")
        is_job = pod.manifest is not None and pod.manifest.identity[:2] == ("batch", "Job")
        own_annotations = pod.manifest.metadata.annotations if pod.manifest and is_job else {}
        return Submission(
            f"{draft.namespace}/{queue}",
            self._workload(pod),
            self._pod_set(pod, annotations),
            self._configuration.charged(requests),
            self._priorities.get(stated or _DEFAULT, priority),
            annotated_count(own_annotations, _PREFIX + "job-min-parallelism") or 0,
            _topology(annotations),
            is_released=draft.admitted and not is_gated(draft),
            missing_priority_class="" if stated in self._priorities else stated,
            topology_mode=_topology_mode(annotations),
        )

    def _workload(self, pod: SubmittedPod) -> str:
        draft = pod.draft
        if group := dict(draft.labels).get(KUEUE_GROUP) or dict(draft.annotations).get(KUEUE_GROUP):
            return f"{POD_GROUP}/{draft.namespace}/{group}"
        if draft.row:
            return f"{POD_GROUP}/{pod.gang}" if pod.gang else ""
        if not self._is_admitted_whole(pod):
            return ""
        if pod.manifest is None:
            return f"{pod.kind}/{draft.namespace}/{draft.owner.name}" if draft.owner else ""
        if pod.kind == "LeaderWorkerSet" and pod.part:
            return f"{pod.kind}/{pod.manifest.key}/{pod.part.unit}"
        if pod.kind == "CronJob" and draft.owner and draft.owner.kind == "Job":
            return f"Job/{draft.namespace}/{draft.owner.name}"
        return f"{pod.kind}/{pod.manifest.key}"

    def _pod_set(self, pod: SubmittedPod, annotations: Mapping[str, str]) -> str:
        if shared := annotations.get(_PREFIX + "podset-group-name"):
            return shared
        if pod.part and self._is_admitted_whole(pod):
            return pod.part.podset or "main"
        # Kueue makes a pod set of each shape in a group of plain pods.
        spec = pod.draft.spec
        stated = dict(pod.draft.labels).get(_PREFIX + "podset") or annotations.get(_PREFIX + "role-hash")
        return stated or digest([each.resources for each in spec.containers], spec.node_selector, spec.tolerations)

    def sole_flavors(self, spec: PodSpec, submission: Submission) -> SoleFlavors:
        """The flavors that the pod gets, if it is admitted, whatever else runs."""
        flavors = []
        caveat_ids = []
        asked = {name for name, _ in submission.requests}
        for resources, offered in self._offered(submission.local_queue):
            suited = [
                flavor
                for flavor in offered
                if all(dict(flavor.node_labels).get(key, value) == value for key, value in spec.node_selector)
            ]
            if asked.isdisjoint(resources) or not suited:
                continue
            if len({(each.node_labels, each.tolerations) for each in suited}) == 1:
                flavors.append(suited[0])
            else:
                caveat_ids.append("kueue-flavors")
                if any(flavor.tolerations for flavor in suited):
                    caveat_ids.append("kueue-tolerations")
        return SoleFlavors(tuple(flavors), tuple(caveat_ids))

    def topologies(self, local_queue: str) -> set[str]:
        """The names of the Topologies that a LocalQueue's flavors have."""
        return {flavor.topology for _, offered in self._offered(local_queue) for flavor in offered}

    def _offered(self, local_queue: str) -> list[tuple[tuple[str, ...], list[Flavor]]]:
        """The resources and the flavors of each resource group."""
        queues = self.queues
        queue = queues.behind(local_queue) if queues else None
        if queues is None or queue is None:
            return []
        return [
            (group.resources, [queues.flavors.get(name, Flavor(name)) for name in group.flavors])
            for group in queue.groups
        ]


def _labels(manifest: Manifest | None) -> dict[str, str]:
    """A CronJob's are those that it gives to its Jobs."""
    if manifest and manifest.identity[:2] == ("batch", "CronJob"):
        return manifest.read(Object[CronJobSpec]).spec.job_template.metadata.labels
    return manifest.metadata.labels if manifest else {}


def _topology(annotations: Mapping[str, str]) -> str | None:
    for strength in ("required", "preferred", "slice-required"):
        if level := annotations.get(f"{_PREFIX}podset-{strength}-topology"):
            return level
    return "" if annotations.get(_PREFIX + "podset-unconstrained-topology") == "true" else None


def _topology_mode(annotations: Mapping[str, str]) -> TopologyMode:
    if any(key.startswith(_PREFIX + "podset-slice-") for key in annotations):
        return "sliced"
    if annotations.get(_PREFIX + "podset-required-topology"):
        return "required"
    return "preferred" if annotations.get(_PREFIX + "podset-preferred-topology") else "unconstrained"
