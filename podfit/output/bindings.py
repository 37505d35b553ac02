"""Placements as Kubernetes Bindings, for `kubectl create`. Those that would fail or do harm are left out."""

from __future__ import annotations

from collections import defaultdict
from enum import Enum
from typing import Any

from podfit.encoding.caveats import listing
from podfit.encoding.errors import InputError
from podfit.encoding.model import Pod
from podfit.output.protocols import AnswerData
from podfit.output.text import counted
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.existence import Existence

DEVICES = "podfit/devices"


class Unbindable(Enum):
    """Why a pod gets no Binding. Each value follows "as"."""

    RUNNING = "a running pod cannot be bound again, and the scheduler places its replacement"
    NOT_CREATED = "a pod must exist to be bound, and a controller chooses its pods' names; create it, then plan again"
    NEW_NODE = "a pod that is bound to a node which does not exist is deleted; add the nodes, then plan again"
    GATED = "the API server refuses to bind a pod that has a scheduling gate"
    UNBOUND_CLAIM = "a volume claim waits for the scheduler to pick the node, and a bound pod would never start"
    DEVICE_CLAIM = "only the scheduler allocates a resource claim, and a bound pod would never start"
    SHARED_GPU = "only its own scheduler hands out a share of a GPU, and a bound pod would not get one"
    NO_ROOM_YET = "other pods have to make way first, and a kubelet fails a pod that has no room; export a script (.sh)"
    GANG = "another member of its gang has none"


def bindings(answer: AnswerData) -> list[dict[str, Any]]:
    """A Binding for each placement that can have one, in order. Shared GPUs are named in an annotation."""
    if "placements" not in answer.tables:
        raise InputError(f"export: {answer.question} gives no placements; its tables export as .csv or .parquet")
    table = answer.tables["placements"]
    if "case" in table.columns and len(answer.tables["cases"]) > 1:
        raise InputError("export: the cases are alternatives, so Bindings can be made of one case only")
    obstacles = _obstacles(answer)
    return [_binding(row) for row in table.rows() if row["pod"] not in obstacles]


def left_out_of_bindings(answer: AnswerData) -> list[str]:
    """A sentence for each reason why some of an answer's moves and placements have no Binding."""
    if "placements" not in answer.tables:
        return []
    pods = defaultdict(list)
    for pod, obstacle in _obstacles(answer).items():
        pods[obstacle].append(pod)
    return [
        f"No Binding for {counted(len(names), 'pod')} ({listing(names)}), as {obstacle.value}."
        for obstacle, names in pods.items()
    ]


def _binding(row: dict[str, Any]) -> dict[str, Any]:
    namespace, _, name = row["pod"].partition("/")
    metadata: dict[str, Any] = {"name": name, "namespace": namespace}
    if row.get("device") is not None:
        metadata["annotations"] = {DEVICES: ",".join(map(str, row.get("devices") or [row["device"]]))}
    target = {"apiVersion": "v1", "kind": "Node", "name": row["node"]}
    return {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}


def _obstacles(answer: AnswerData) -> dict[str, Unbindable]:
    """By the name of the pod."""
    cluster: Cluster = vars(answer)["cluster"]
    existence = Existence(cluster)
    pods = {pod.name: pod for pod in cluster.snapshot.pods}
    tables = answer.tables
    found = dict.fromkeys(tables["moves"].columns["pod"] if "moves" in tables else (), Unbindable.RUNNING)
    must_make_way = bool(found or tables.get("evictions"))
    placements = tables["placements"].columns
    for name, node in zip(placements["pod"], placements["node"], strict=True):
        obstacle = _obstacle(cluster, existence, pods[name], node) if name in pods else Unbindable.NOT_CREATED
        if obstacle or must_make_way:
            found[name] = obstacle or Unbindable.NO_ROOM_YET
    gangs = {pods[name].template.gang for name in found if name in pods} - {""}
    for name in placements["pod"]:
        if name not in found and pods[name].template.gang in gangs:
            found[name] = Unbindable.GANG
    return found


def _obstacle(cluster: Cluster, existence: Existence, pod: Pod, node: str) -> Unbindable | None:
    if pod.node:
        return Unbindable.RUNNING
    record = existence.pod_object(pod.name)
    if record is None:
        return Unbindable.NOT_CREATED
    if not existence.has_node(node):
        return Unbindable.NEW_NODE
    # The snapshot's pod lacks the gates that Kueue lifts.
    if record.draft.spec.scheduling_gates:
        return Unbindable.GATED
    claims = cluster.snapshot.claims
    if any(name in claims and claims[name].waits_for_scheduler for name in pod.template.claims):
        return Unbindable.UNBOUND_CLAIM
    if record.draft.spec.resource_claims or pod.template.spec.device_claims:
        return Unbindable.DEVICE_CLAIM
    return Unbindable.SHARED_GPU if pod.template.spec.gpu_share and record.draft.admitted else None
