"""A cluster with copies of some pods added to it.

A copy is what applying the same objects under another name would make. Its gangs, its topology groups, the claims
that come with it and the labels that spell out a job's name are its own. All other labels stay, so the copies and the
cluster's pods see each other's spread and affinity rules, as replicas do.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import Ints
from podfit.encoding.model import Claim, Gang, Pod, Snapshot, Template, workload_name
from podfit.encoding.spec import PodTerm, Requirement, SpreadConstraint
from podfit.scenarios.copies import Original
from podfit.solver.prepared import Prepared

Term = TypeVar("Term", PodTerm, SpreadConstraint)
_MARK = "podfit/copy"
_NAMING_LABELS = {
    *("job-name", "controller-uid", "batch.kubernetes.io/job-name", "batch.kubernetes.io/controller-uid"),
    *("training.kubeflow.org/job-name", "volcano.sh/job-name", "ray.io/cluster"),
    *("jobset.sigs.k8s.io/jobset-name", "jobset.sigs.k8s.io/job-key"),
    *("leaderworkerset.sigs.k8s.io/name", "leaderworkerset.sigs.k8s.io/group-key"),
    *("scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io", "kueue.x-k8s.io/pod-group-name"),
}


class Copied:
    """The encoded cluster with `count` copies pending after its own pods.

    A copy counts only when it is whole, so its own gangs have nothing to add. With a required topology it is made
    one gang, so that its pods choose their domains together.
    """

    def __init__(self, cluster: Snapshot, original: Original, count: int) -> None:
        self._original, self._grouped = (
            original,
            any(one.required for pod in original.pods for one in pod.template.colocations),
        )
        self._names = {label for pod in original.pods for label in pod.template.labels if label[0] in _NAMING_LABELS}
        alone, claims = original.snapshot, dict(original.snapshot.claims) | dict(cluster.claims)
        running = {workload_name(each) for each in cluster.daemon_sets}
        daemons = (pod for pod in alone.pods if pod.template.daemon)
        pods = [*cluster.pods, *(pod for pod in daemons if workload_name(pod.template) not in running)]
        self.first = len(pods)
        """The index of the first pod of a copy."""
        templates = {id(pod.template): pod.template for pod in original.pods}
        for number in range(1, count + 1):
            own = {key: self._template(template, number) for key, template in templates.items()}
            pods += [Pod(copy_name(pod.name, number), own[id(pod.template)]) for pod in original.pods]
            claims.update((each.name, each) for each in self._claims(number))
        names = (copy_name(_MARK, number) for number in range(1, count * self._grouped + 1))
        self.prepared = Prepared(
            dataclasses.replace(
                cluster,
                pods=tuple(pods),
                claims=claims,
                gangs={**cluster.gangs, **{name: Gang(name, len(original.pods)) for name in names}},
                namespaces={**alone.namespaces, **cluster.namespaces},
                services=tuple(dict.fromkeys(cluster.services + alone.services)),
                profiles=alone.profiles,
                warnings=tuple(dict.fromkeys(cluster.warnings + alone.warnings)),
                caveats=cluster.caveats + alone.caveats,
            )
        )
        self.signatures: Ints = self.prepared.signature_of[self.first :].reshape(count, -1)
        """(copies, pods of one)."""

    @property
    def alike(self) -> bool:
        """Whether no rule tells one copy from another."""
        return bool(np.array_equal(self.signatures[0], self.signatures[1]))

    def _claims(self, number: int) -> Iterable[Claim]:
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

        spec, own = template.spec, self._original.own_claims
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
            gang=copy_name(_MARK, number) if self._grouped else "",
            # This keeps it from sharing a signature with a pod of the cluster.
            task=_MARK,
            claims=tuple(copy_name(name, number) if name in own else name for name in template.claims),
            colocations=tuple(replace(each, group=copy_name(each.group, number)) for each in template.colocations),
        )


def copy_name(name: str, number: int) -> str:
    return f"{name}-copy-{number}"
