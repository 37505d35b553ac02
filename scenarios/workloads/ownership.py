"""Which workload a pod or an object belongs to, so that each pod of a dump counts once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from podfit.encoding.labels import matches
from podfit.encoding.owners import Owner
from podfit.scenarios.formats.decoding import Unchecked
from podfit.scenarios.inventory import Draft, Identity, Manifest
from podfit.scenarios.kinds import api, podspec
from podfit.scenarios.workloads.argo import ROLLOUT, rollout
from podfit.scenarios.workloads.controllers import CONTROLLERS, Object
from podfit.scenarios.workloads.expansion import ROLLOUT_HASH, TEMPLATE_HASH, Expander
from podfit.scenarios.workloads.job_kinds import OPERATORS
from podfit.scenarios.workloads.keda import SCALED_JOB, scaled_job
from podfit.scenarios.workloads.leader_worker_sets import LWS
from podfit.scenarios.workloads.pod_sets import POD_SET, strimzi_pod_set
from podfit.scenarios.workloads.postgres import POSTGRES_CLUSTER, postgres_cluster
from podfit.scenarios.workloads.ray import RAY_JOB, RAY_SERVICE
from podfit.scenarios.workloads.spark import APP_NAME, SPARK_APPLICATION
from podfit.scenarios.workloads.train_jobs import TRAIN_JOB

EXPANDERS: dict[tuple[str, str], Expander] = {
    **CONTROLLERS,
    **OPERATORS,
    ROLLOUT: rollout,
    SCALED_JOB: scaled_job,
    POD_SET: strimzi_pod_set,
    POSTGRES_CLUSTER: postgres_cluster,
}
_NAMED_BY_LABEL = (
    (LWS + "name", "leaderworkerset.x-k8s.io", "LeaderWorkerSet"),
    ("jobset.sigs.k8s.io/jobset-name", "jobset.x-k8s.io", "JobSet"),
    ("training.kubeflow.org/job-name", "kubeflow.org", "MPIJob"),
    ("jobset.sigs.k8s.io/jobset-name", *TRAIN_JOB),
    (APP_NAME, *SPARK_APPLICATION),
    ("scaledjob.keda.sh/name", *SCALED_JOB),
)
"""Operators that own their pods through other objects, which a dump may lack."""


class Selecting(Unchecked):
    selector: api.LabelSelector | None = None


def controller_of(owners: Iterable[api.OwnerReference]) -> api.OwnerReference | None:
    return next((owner for owner in owners if owner.controller), None)


def is_workload(manifest: Manifest) -> bool:
    return manifest.identity[:2] in EXPANDERS and not (manifest.lacks_template or manifest.delegated)


def is_node_agent(draft: Draft) -> bool:
    """Whether it is a DaemonSet's pod or a mirror pod."""
    return draft.owner is not None and draft.owner.kind in ("DaemonSet", "Node")


def stated_workload(draft: Draft) -> tuple[str, str] | None:
    """The kind and `namespace/name` of a pod's workload, as far as the pod alone shows them."""
    if draft.row is not None:
        return draft.row.kind, draft.row.name
    if draft.owner is None or draft.owner.kind == "Node":
        return None
    if deployment := _deployment_name(draft.owner, dict(draft.labels)):
        return "Deployment", f"{draft.namespace}/{deployment}"
    if rollout_name := _deployment_name(draft.owner, dict(draft.labels), ROLLOUT_HASH):
        return "Rollout", f"{draft.namespace}/{rollout_name}"
    return draft.owner.kind, f"{draft.namespace}/{draft.owner.name}"


def _deployment_name(owner: api.OwnerReference, labels: Mapping[str, str], hash_label: str = TEMPLATE_HASH) -> str:
    """The name of what a ReplicaSet was made for, which is its own without the hash; empty if it has none."""
    suffix = f"-{labels.get(hash_label)}"
    return owner.name.removesuffix(suffix) if owner.kind == "ReplicaSet" and owner.name.endswith(suffix) else ""


class Ownership:
    """Follows owner references up through the objects of the input."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self._manifests = {manifest.identity: manifest for manifest in manifests}
        self._groups: defaultdict[str, list[str]] = defaultdict(list)
        """The API groups in which the input has each kind."""
        for group, kind in dict.fromkeys(identity[:2] for identity in self._manifests):
            self._groups[kind].append(group)
        self._deployments: defaultdict[str, list[Manifest]] = defaultdict(list)
        self._made: defaultdict[tuple[str, str, str], list[Manifest]] = defaultdict(list)
        for manifest in self._manifests.values():
            if manifest.made and is_workload(manifest):
                maker = manifest.metadata.owner_references[0]
                self._made[maker.kind, manifest.namespace, maker.name].append(manifest)
            if manifest.identity[:2] == ("apps", "Deployment"):
                self._deployments[manifest.namespace].append(manifest)
        self._known: dict[tuple[object, ...], Manifest | None] = {}
        self._workloads: dict[Draft, Owner | None] = {}
        self.parents: set[Identity] = set()
        """The objects that own something that has been asked about."""

    def named_by(self, namespace: str, owner: api.OwnerReference) -> list[Manifest]:
        """The objects of a namespace that have the kind and the name of a reference, in any API group."""
        identities = [Identity(group, owner.kind, namespace, owner.name) for group in self._groups.get(owner.kind, ())]
        return [self._manifests[each] for each in identities if each in self._manifests]

    def of_pod(self, draft: Draft) -> Manifest | None:
        """The highest workload in the input above a pod."""
        if draft.owner is None:
            return None
        key = (draft.namespace, draft.owner, draft.labels)
        if key not in self._known:
            labels = dict(draft.labels)
            top = self._top(draft.namespace, draft.owner, labels)
            self._known[key] = top or self._described_by(draft.namespace, draft.owner, labels)
        return self._known[key]

    def workload_of(self, draft: Draft) -> Owner | None:
        """The highest workload above a pod, whether the input has its object or only the pod names it."""
        if draft not in self._workloads:
            top = self.of_pod(draft)
            self._workloads[draft] = (top.kind, top.key) if top else stated_workload(draft)
        return self._workloads[draft]

    def _described_by(self, namespace: str, owner: api.OwnerReference, labels: Mapping[str, str]) -> Manifest | None:
        """The workload by which a mapping describes a pod that its custom resource owns directly."""
        made = self._made.get((owner.kind, namespace, owner.name), [])
        if len(made) == 1:
            return made[0]
        selectors = ((each, podspec.selector(each.read(Object[Selecting]).spec.selector)) for each in made)
        return next((each for each, selector in selectors if matches(selector, labels)), None)

    def of_object(self, manifest: Manifest) -> Manifest | None:
        """The highest workload in the input above an object."""
        for owner in manifest.metadata.owner_references:
            # Some operators, such as Strimzi, do not mark their reference as the controller's.
            if not owner.controller and is_workload(manifest):
                self.parents.update(each.identity for each in self.named_by(manifest.namespace, owner))
        return self._top(
            manifest.namespace, controller_of(manifest.metadata.owner_references), manifest.metadata.labels
        )

    def _top(self, namespace: str, owner: api.OwnerReference | None, labels: Mapping[str, str]) -> Manifest | None:
        top = None
        seen = set()
        while owner is not None and (parent := self._parent(namespace, owner, labels)) and parent.identity not in seen:
            seen.add(parent.identity)
            top = parent if is_workload(parent) else top
            owner = controller_of(parent.metadata.owner_references)
            labels = {**labels, **parent.metadata.labels}
        self.parents |= seen
        return top

    def _parent(self, namespace: str, owner: api.OwnerReference, labels: Mapping[str, str]) -> Manifest | None:
        group = owner.api_version.rpartition("/")[0].replace("extensions", "apps")
        for found in self.named_by(namespace, owner):
            same_uid = not (owner.uid and found.metadata.uid) or owner.uid == found.metadata.uid
            if same_uid and (group == found.identity.group or not group):
                return found
        guesses = [Identity(group, kind, namespace, labels.get(label, "")) for label, group, kind in _NAMED_BY_LABEL]
        guesses.append(Identity("apps", "Deployment", namespace, _deployment_name(owner, labels)))
        guesses.append(Identity(*ROLLOUT, namespace, _deployment_name(owner, labels, ROLLOUT_HASH)))
        stem, _, time = owner.name.rpartition("-")
        if owner.kind == "Job" and time.isdigit():
            guesses.append(Identity("batch", "CronJob", namespace, stem))
        if owner.kind == "Job":
            guesses.append(Identity(*RAY_JOB, namespace, owner.name))
        if owner.kind == "RayCluster":
            guesses += (Identity(*kind, namespace, stem.removesuffix("-raycluster")) for kind in (RAY_JOB, RAY_SERVICE))
        for guess in guesses:
            if guess in self._manifests and (guess.kind, guess.name) != (owner.kind, owner.name):
                return self._manifests[guess]
        if owner.kind == "ReplicaSet" and not _deployment_name(owner, labels) and ROLLOUT_HASH not in labels:
            for deployment in self._deployments.get(namespace, ()):
                if matches(podspec.selector(deployment.read(Object[Selecting]).spec.selector), labels):
                    return deployment
        return None
