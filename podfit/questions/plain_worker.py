"""The worker of `largest_gang` when no job is given: it asks for GPUs and nothing else."""

from __future__ import annotations

from collections import Counter
from typing import Any

from podfit.arguments import whole_number
from podfit.encoding.dra.gpus import claimable_gpus, gpu_count, is_whole_gpu, whole_gpus_of
from podfit.encoding.errors import InputError
from podfit.encoding.spec import GPU
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.kinds.resource_api import GROUP

_METADATA = {"name": "worker", "namespace": "podfit"}
_CLASS = "whole-gpus.podfit"


def plain_worker(cluster: Cluster, gpus: int | None, notes: list[str]) -> list[dict[str, Any]]:
    """The objects of a worker that asks only for GPUs.

    It tolerates the taints of GPU nodes, but not those that Kubernetes puts on an unhealthy node.

    It asks for `nvidia.com/gpu`, unless a claim reaches more of the cluster's GPUs.
    """
    nodes = cluster.snapshot.nodes
    by_plugin = [node for node in nodes if node.allocatable.get(GPU)]
    by_claim = [node for node in nodes if claimable_gpus(node)]
    if not by_plugin and not by_claim:
        raise InputError(f"no node has {GPU} or a ResourceSlice of GPUs; describe the gang with --add")
    classes = cluster.objects("DeviceClass", GROUP) if by_claim else []
    if by_plugin and any((each.get("spec") or {}).get("extendedResourceName") == GPU for each in classes):
        claims = False
        holders = [node for node in nodes if gpu_count(node)]
    else:
        claims = sum(map(claimable_gpus, by_claim)) > sum(map(gpu_count, by_plugin))
        holders = by_claim if claims else by_plugin
        if len(holders) < len({node.name for node in (*by_claim, *by_plugin)}):
            way = "a device claim" if claims else GPU
            notes.append(f"A worker asks for its GPUs by {way}, which some GPU nodes do not offer; see --add.")
    count = (
        Counter(map(gpu_count, holders)).most_common(1)[0][0] if gpus is None else whole_number("gpus", gpus, least=1)
    )
    keys = {taint.key for node in holders for taint in node.taints if not taint.by_kubernetes}
    spec = {
        "containers": [{"name": "worker", "resources": {} if claims else {"limits": {GPU: str(count)}}}],
        "tolerations": [{"key": key, "operator": "Exists"} for key in sorted(keys)],
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": _METADATA, "spec": spec}
    if not claims:
        return [pod]
    spec["resourceClaims"] = [{"name": "gpus", "resourceClaimTemplateName": _METADATA["name"]}]
    drivers = {each.driver for node in holders if node.devices for each in node.devices.devices if is_whole_gpu(each)}
    selectors = [{"cel": {"expression": whole_gpus_of(drivers)}}]
    requests = [{"name": "gpus", "exactly": {"deviceClassName": _CLASS, "count": count}}]
    version = {"apiVersion": f"{GROUP}/v1"}
    return [
        {**version, "kind": "DeviceClass", "metadata": {"name": _CLASS}, "spec": {"selectors": selectors}},
        {
            **version,
            "kind": "ResourceClaimTemplate",
            "metadata": _METADATA,
            "spec": {"spec": {"devices": {"requests": requests}}},
        },
        pod,
    ]
