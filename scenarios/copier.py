"""The pods, gangs and claims that applying the same objects under another name would make."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from podfit.encoding.model import Gang, Pod, Snapshot, Template
from podfit.encoding.spec import DeviceClaim, PodTerm, Requirement, SpreadConstraint
from podfit.encoding.storage import Claim
from podfit.scenarios.inventory import Draft, PodRecord

Term = TypeVar("Term", PodTerm, SpreadConstraint)
_MARK = "podfit/copy"
_NAMING_LABELS = {
    *("job-name", "controller-uid", "batch.kubernetes.io/job-name", "batch.kubernetes.io/controller-uid"),
    *("training.kubeflow.org/job-name", "volcano.sh/job-name", "ray.io/cluster"),
    *("jobset.sigs.k8s.io/jobset-name", "jobset.sigs.k8s.io/job-key"),
    *("leaderworkerset.sigs.k8s.io/name", "leaderworkerset.sigs.k8s.io/group-key"),
    *("scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io", "kueue.x-k8s.io/pod-group-name"),
}


class Copier:
    """Makes the pods and the claims of each copy of some of a snapshot's pods, by the copy's number from 1.

    `drafts` has those of the pods, by name. Each copy has its own of `own_claims`, and shares the other claims.
    """

    def __init__(
        self, snapshot: Snapshot, pods: Sequence[Pod], drafts: Mapping[str, Draft], own_claims: Collection[str]
    ) -> None:
        self._snapshot = snapshot
        self._pods = pods
        self._drafts = drafts
        self._own_claims = own_claims
        self._templates = {id(pod.template): pod.template for pod in pods}
        templates = self._templates.values()
        self._is_confined = any(each.required for template in templates for each in template.colocations)
        self._names = {label for template in templates for label in template.labels if label[0] in _NAMING_LABELS}

    def gang(self, number: int) -> str:
        """The name of the gang that a copy is; empty if it needs none."""
        return copy_name(_MARK, number) if self._is_confined else ""

    def pods(self, number: int) -> list[Pod]:
        own = {key: self._template(template, number) for key, template in self._templates.items()}
        return [Pod(copy_name(pod.name, number), own[id(pod.template)]) for pod in self._pods]

    def records(self, number: int) -> Iterator[PodRecord]:
        """The pods as they are kept in a cluster: each in the copy of its own workload and gang."""
        drafts: dict[int, Draft] = {}
        for pod in self._pods:
            template = pod.template
            if id(template) not in drafts:
                workload = template.workload
                if workload:
                    workload = replace(workload, name=copy_name(workload.name, number))
                gang = template.gang and copy_name(template.gang, number)
                copied = replace(self._template(template, number), workload=workload, gang=gang, task=template.task)
                drafts[id(template)] = replace(
                    self._drafts[pod.name],
                    labels=copied.labels,
                    owner=None,
                    row=workload,
                    implicit_namespace=False,
                    copied=copied,
                )
            draft = drafts[id(template)]
            yield PodRecord(copy_name(pod.name, number), draft, draft.place, arrival=pod.arrival)

    def own_gangs(self, number: int) -> Iterator[Gang]:
        """The copies of the gangs that the original's pods belong to."""
        gangs = self._snapshot.gangs
        for name in dict.fromkeys(template.gang for template in self._templates.values()):
            if name in gangs:
                linked = tuple(copy_name(each, number) for each in gangs[name].linked)
                yield replace(gangs[name], name=copy_name(name, number), linked=linked)

    def claims(self, number: int) -> Iterable[Claim]:
        for name in self._own_claims:
            claim = self._snapshot.claims[name]
            yield replace(claim, name=copy_name(name, number), volume=claim.volume and copy_name(claim.volume, number))

    def _device_claim(self, claim: DeviceClaim, number: int) -> DeviceClaim:
        """A copy has its own of each claim that comes with the original. With one pod, that needs no name."""
        users = self._snapshot.claim_users.get(claim.name)
        return claim if users is None else replace(claim, name=copy_name(claim.name, number) if users > 1 else "")

    def _template(self, template: Template, number: int) -> Template:
        def renamed(key: str, value: str) -> str:
            return copy_name(value, number) if (key, value) in self._names else value

        def reaimed(terms: tuple[Term, ...]) -> tuple[Term, ...]:
            return tuple(replace(term, selector=term.selector and tuple(map(aimed, term.selector))) for term in terms)

        def aimed(each: Requirement) -> Requirement:
            return replace(each, values=tuple(renamed(each.key, value) for value in each.values))

        spec = template.spec
        own = self._own_claims
        if self._names:
            spec = replace(
                spec,
                affinity=reaimed(spec.affinity),
                anti_affinity=reaimed(spec.anti_affinity),
                spread=reaimed(spec.spread),
            )
        submission = template.submission
        if submission and submission.workload:
            submission = replace(submission, workload=copy_name(submission.workload, number))
        if self._snapshot.claim_users:
            spec = replace(spec, device_claims=tuple(self._device_claim(each, number) for each in spec.device_claims))
        return replace(
            template,
            submission=submission,
            spec=spec,
            labels=tuple((key, renamed(key, value)) for key, value in template.labels),
            workload=template.workload and replace(template.workload, ordered=False),
            gang=self.gang(number),
            # This keeps it from sharing a signature with a pod of the cluster.
            task=_MARK,
            claims=tuple(copy_name(name, number) if name in own else name for name in template.claims),
            colocations=tuple(replace(each, group=copy_name(each.group, number)) for each in template.colocations),
        )


def copy_name(name: str, number: int) -> str:
    """What a pod, a workload, a gang or a claim is called in the copy of that number."""
    return f"{name}-copy-{number}"
