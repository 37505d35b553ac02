"""A cluster with copies of some pods added to it.

A copy is what applying the same objects under another name would make. Its gangs, its topology groups, the claims
that come with it and the labels that spell out a job's name are its own. All other labels stay, so the copies and the
cluster's pods see each other's spread and affinity rules, as replicas do.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeVar

from msgspec.structs import replace

from podfit.encoding.arrays import Ints
from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.errors import InputError
from podfit.encoding.model import Claim, Gang, Pod, Snapshot, Template, workload_name
from podfit.encoding.spec import PODS, PodTerm, Requirement, SpreadConstraint
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.copies import Original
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


@dataclasses.dataclass(frozen=True)
class Copied:
    """A cluster with copies pending after its own pods."""

    snapshot: Snapshot
    first: int
    """The index of the first pod of a copy."""
    count: int

    def by_copy(self, of_pod: Ints) -> Ints:
        """(copies, pods of one): the copies' part of an array that has an entry for each pod of the snapshot."""
        return of_pod[self.first :].reshape(self.count, -1)


def add_copies(cluster: Snapshot, original: Original, count: int) -> Copied:
    """The cluster with `count` pending copies of the original, and with any DaemonSets that come with it.

    A copy counts only when it is whole, so its own gangs have nothing to add. With a required topology it is made
    one gang, so that its pods choose their domains together.
    """
    alone = original.snapshot
    copier = _Copier(original)
    running = {workload_name(each) for each in cluster.daemon_sets}
    daemons = (pod for pod in alone.pods if pod.template.daemon)
    pods = [*cluster.pods, *(pod for pod in daemons if workload_name(pod.template) not in running)]
    first = len(pods)
    claims = {**alone.claims, **cluster.claims}
    gangs = dict(cluster.gangs)
    for number in range(1, count + 1):
        pods += copier.pods(number)
        claims.update((each.name, each) for each in copier.claims(number))
        if gang := copier.gang(number):
            gangs[gang] = Gang(gang, len(original.pods))
    snapshot = dataclasses.replace(
        cluster,
        pods=tuple(pods),
        claims=claims,
        gangs=gangs,
        namespaces={**alone.namespaces, **cluster.namespaces},
        services=tuple(dict.fromkeys(cluster.services + alone.services)),
        profiles=alone.profiles,
        warnings=tuple(dict.fromkeys(cluster.warnings + alone.warnings)),
        caveats=cluster.caveats + alone.caveats,
    )
    return Copied(snapshot, first, count)


def with_copies(cluster: Cluster, original: Original, count: int) -> Cluster:
    """The cluster with `count` pending copies to keep, as workloads and gangs named `NAME-copy-N`."""
    if not count:
        return cluster
    inventory = cluster.inventory
    running = {workload_name(each) for each in cluster.snapshot.daemon_sets}
    for manifest in original.shared_objects:
        if not (manifest.kind == "DaemonSet" and manifest.key in running):
            inventory.entries.setdefault(manifest.identity, manifest)
    copier = _Copier(original)
    claims: list[Claim] = []
    gangs: list[Gang] = []
    for number in range(1, count + 1):
        for record in copier.records(number):
            if inventory.entries.setdefault(record.name, record) is not record:
                raise InputError(f"add: there is a pod {record.name} already; give what is copied another name")
        claims += copier.claims(number)
        gangs += copier.own_gangs(number)
    inventory.claims_of_copies += tuple(claims)
    inventory.gangs_of_copies += tuple(gangs)
    return Cluster(inventory, cluster.options)


def min_resources_caveats(original: Original) -> list[Caveat]:
    """A gang's `minResources` holds for the first copy. For later ones it follows only if its pods ask for as much."""
    asked: Counter[tuple[str, str]] = Counter()
    for pod in original.pods:
        asked.update({(pod.template.gang, name): amount for name, amount in (*pod.template.spec.requests, (PODS, 1))})
    doubtful = []
    for name in dict.fromkeys(pod.template.gang for pod in original.pods):
        gang = original.snapshot.gangs.get(name)
        if gang and any(amount > asked[name, resource] for resource, amount in gang.min_resources):
            doubtful.append(name)
    return [caveat("gang-min-resources", *doubtful)] if doubtful else []


class _Copier:
    """Makes the pods and the claims of each copy, by its number from 1."""

    def __init__(self, original: Original) -> None:
        self._original = original
        self._templates = {id(pod.template): pod.template for pod in original.pods}
        templates = self._templates.values()
        self._is_confined = any(each.required for template in templates for each in template.colocations)
        self._names = {label for template in templates for label in template.labels if label[0] in _NAMING_LABELS}

    def gang(self, number: int) -> str:
        """The name of the gang that a copy is; empty if it needs none."""
        return copy_name(_MARK, number) if self._is_confined else ""

    def pods(self, number: int) -> list[Pod]:
        own = {key: self._template(template, number) for key, template in self._templates.items()}
        return [Pod(copy_name(pod.name, number), own[id(pod.template)]) for pod in self._original.pods]

    def records(self, number: int) -> Iterator[PodRecord]:
        """The pods as they are kept in a cluster: each in the copy of its own workload and gang."""
        drafts: dict[int, Draft] = {}
        for pod in self._original.pods:
            template = pod.template
            if id(template) not in drafts:
                workload = template.workload
                if workload:
                    workload = replace(workload, name=copy_name(workload.name, number))
                gang = template.gang and copy_name(template.gang, number)
                copied = replace(self._template(template, number), workload=workload, gang=gang, task=template.task)
                drafts[id(template)] = replace(
                    self._original.drafts[pod.name],
                    labels=copied.labels,
                    owner=None,
                    row=workload,
                    implicit_namespace=False,
                    copied=copied,
                )
            draft = drafts[id(template)]
            yield PodRecord(copy_name(pod.name, number), draft, draft.place)

    def own_gangs(self, number: int) -> Iterator[Gang]:
        """The copies of the gangs that the original's pods belong to."""
        gangs = self._original.snapshot.gangs
        for name in dict.fromkeys(template.gang for template in self._templates.values()):
            if name in gangs:
                linked = tuple(copy_name(each, number) for each in gangs[name].linked)
                yield replace(gangs[name], name=copy_name(name, number), linked=linked)

    def claims(self, number: int) -> Iterable[Claim]:
        for name in self._original.own_claims:
            claim = self._original.snapshot.claims[name]
            yield replace(claim, name=copy_name(name, number), volume=claim.volume and copy_name(claim.volume, number))

    def _template(self, template: Template, number: int) -> Template:
        def renamed(key: str, value: str) -> str:
            return copy_name(value, number) if (key, value) in self._names else value

        def reaimed(terms: tuple[Term, ...]) -> tuple[Term, ...]:
            return tuple(replace(term, selector=term.selector and tuple(map(aimed, term.selector))) for term in terms)

        def aimed(each: Requirement) -> Requirement:
            return replace(each, values=tuple(renamed(each.key, value) for value in each.values))

        spec = template.spec
        own = self._original.own_claims
        if self._names:
            spec = replace(
                spec,
                affinity=reaimed(spec.affinity),
                anti_affinity=reaimed(spec.anti_affinity),
                spread=reaimed(spec.spread),
            )
        return replace(
            template,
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
