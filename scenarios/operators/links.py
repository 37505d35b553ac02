"""Workloads whose pods depend on other objects: an Argo Rollout with a `workloadRef`, and a CloudNativePG Cluster."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import msgspec
from msgspec.structs import replace

from podfit.scenarios.inventory import Identity, Manifest
from podfit.scenarios.operators.job_links import link_jobs
from podfit.scenarios.operators.running import RunningWorkloads
from podfit.scenarios.workloads.argo import ROLLOUT, RolloutSpec
from podfit.scenarios.workloads.controllers import Object
from podfit.scenarios.workloads.postgres import POSTGRES_CLUSTER, ROLE_LABEL, PostgresCluster


def link_workloads(manifests: Mapping[Identity, Manifest], running: RunningWorkloads) -> dict[Identity, Manifest]:
    """The objects that change once each such workload knows of the others."""
    linked = list(link_jobs(manifests))
    for identity, manifest in manifests.items():
        if identity[:2] == ROLLOUT:
            linked += _linked_rollout(manifest, manifests, running)
        elif identity[:2] == POSTGRES_CLUSTER:
            linked.append(_with_instances(manifest, running))
    return {each.identity: each for each in linked if each != manifests[each.identity]}


def _linked_rollout(
    rollout: Manifest, manifests: Mapping[Identity, Manifest], running: RunningWorkloads
) -> Iterator[Manifest]:
    """The Rollout with the workload that lends it its template, and that workload if the Rollout scales it down."""

    def referenced_by(version: Manifest) -> Manifest | None:
        reference = version.read(Object[RolloutSpec]).spec.workload_ref
        if reference is None:
            return None
        return manifests.get(Identity("apps", reference.kind, rollout.namespace, reference.name))

    reference = rollout.read(Object[RolloutSpec]).spec.workload_ref
    workload = referenced_by(rollout)
    # A release that changes only the Deployment updates the live Rollout.
    is_updated = rollout.live and workload is not None and not workload.live
    old = rollout if is_updated else rollout.replaced
    if old is not None and old.referenced is None and (lender := referenced_by(old)):
        old = replace(old, referenced=lender.replaced or lender, lacks_template=False)
    if old is not None and old.referenced is None and old.read(Object[RolloutSpec]).spec.workload_ref:
        old = None
    lender = workload and replace(workload, scale=None, requests=())
    lacks_template = reference is not None and workload is None
    is_live = rollout.live and not is_updated
    yield replace(rollout, referenced=lender, lacks_template=lacks_template, live=is_live, replaced=old)
    if reference is None or workload is None or workload.kind != "Deployment" or rollout.live or rollout.replaced:
        return
    # Under `onsuccess` the Deployment's pods hold their room until all of the Rollout's run.
    holds_room = reference.scale_down == "onsuccess" and running.pods(*workload.identity[1:])
    if reference.scale_down in ("onsuccess", "progressively") and not holds_room:
        yield replace(workload, scale=0)


def _with_instances(cluster: Manifest, running: RunningWorkloads) -> Manifest:
    """The Cluster with the names of its instances in its status: the live object's, or else those of its pods."""
    status = (cluster.replaced or cluster).read(PostgresCluster).status
    pods = {record.name.partition("/")[2]: dict(record.draft.labels) for record in running.pods(*cluster.identity[1:])}
    primaries = (name for name, labels in pods.items() if labels.get(ROLE_LABEL, labels.get("role")) == "primary")
    status = replace(
        status,
        instance_names=tuple(sorted({*status.instance_names, *pods})),
        current_primary=status.current_primary or next(primaries, ""),
    )

    def with_status(version: Manifest) -> Manifest:
        if version.read(PostgresCluster).status == status:
            return version
        return replace(version, json=msgspec.json.encode(version.document() | {"status": status}))

    return replace(with_status(cluster), replaced=cluster.replaced and with_status(cluster.replaced))
