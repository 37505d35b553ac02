"""A cluster with copies of some pods added to it.

A copy is what applying the same objects under another name would make. Its gangs, its topology groups, the claims
that come with it and the labels that spell out a job's name are its own. All other labels stay, so the copies and the
cluster's pods see each other's spread and affinity rules, as replicas do.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence

from podfit.encoding.arrays import Ints
from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.errors import InputError
from podfit.encoding.model import Gang, Pod, Snapshot, workload_name
from podfit.encoding.spec import PODS
from podfit.encoding.storage import Claim
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.copier import Copier, copy_name
from podfit.scenarios.originals import Original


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


def add_copies(cluster: Snapshot, original: Original, copies: Sequence[Sequence[Pod]]) -> Copied:
    """The cluster with pending copies of the original, and with any DaemonSets that come with it.

    `copies` has the original's pods for each copy, as its queue would admit them.

    A copy counts only when it is whole, so its own gangs have nothing to add. With a required topology it is made
    one gang, so that its pods choose their domains together.
    """
    alone = original.snapshot
    copiers: dict[int, Copier] = {}
    running = {workload_name(each) for each in cluster.daemon_sets}
    daemons = (pod for pod in alone.pods if pod.template.daemon)
    pods = [*cluster.pods, *(pod for pod in daemons if workload_name(pod.template) not in running)]
    first = len(pods)
    claims = {**alone.claims, **cluster.claims}
    gangs = dict(cluster.gangs)
    named = {claim.name for pod in original.pods for claim in pod.template.spec.device_claims}
    claim_users = {name: users for name, users in cluster.claim_users.items() if name not in named}
    for number, its_pods in enumerate(copies, 1):
        if id(its_pods) not in copiers:
            copiers[id(its_pods)] = Copier(alone, its_pods, original.drafts, original.own_claims)
        copier = copiers[id(its_pods)]
        pods += copier.pods(number)
        claim_users.update((copy_name(name, number), users) for name, users in alone.claim_users.items())
        claims.update((each.name, each) for each in copier.claims(number))
        if gang := copier.gang(number):
            gangs[gang] = Gang(gang, len(original.pods))
    snapshot = dataclasses.replace(
        cluster,
        pods=tuple(pods),
        claims=claims,
        claim_users=claim_users,
        gangs=gangs,
        namespaces={**alone.namespaces, **cluster.namespaces},
        services=tuple(dict.fromkeys(cluster.services + alone.services)),
        profiles=alone.profiles,
        warnings=tuple(dict.fromkeys(cluster.warnings + alone.warnings)),
        caveats=cluster.caveats + alone.caveats,
        defaults=cluster.defaults + alone.defaults,
    )
    return Copied(snapshot, first, len(copies))


def with_copies(cluster: Cluster, original: Original, count: int) -> Cluster:
    """The cluster with `count` pending copies to keep, as workloads and gangs named `NAME-copy-N`."""
    if not count:
        return cluster
    inventory = cluster.inventory
    running = {workload_name(each) for each in cluster.snapshot.daemon_sets}
    for manifest in original.shared_objects:
        if not (manifest.kind == "DaemonSet" and manifest.key in running):
            inventory.entries.setdefault(manifest.identity, manifest)
    copier = Copier(original.snapshot, original.pods, original.drafts, original.own_claims)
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
