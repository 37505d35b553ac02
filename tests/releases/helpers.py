"""Short ways to write a running cluster and a release."""

import podfit
from tests import builders as b
from tests.builders import with_spec


def rolling(obj, **limits):
    key = "strategy" if obj["kind"] == "Deployment" else "updateStrategy"
    return with_spec(obj, **{key: {"type": "RollingUpdate", "rollingUpdate": limits}})


def running(workload, nodes, revision="r1", unready=(), first=0):
    """The live workload, and a pod of its template on each of the nodes."""
    live = b.live(workload)
    kind, name = workload["kind"], workload["metadata"]["name"]
    template = workload["spec"]["template"]
    replica_set_labels = {"Deployment": "pod-template-hash", "Rollout": "rollouts-pod-template-hash"}
    label = replica_set_labels.get(kind, "controller-revision-hash")
    owner = b.resource("apps/v1", "ReplicaSet", f"{name}-{revision}") if kind in replica_set_labels else live
    pods = []
    for index, node in enumerate(nodes, first):
        pod = b.resource(
            "v1",
            "Pod",
            f"{name}-{index}" if kind == "StatefulSet" else f"{name}-{revision}-{index}",
            "default",
            labels={**template["metadata"]["labels"], label: revision},
            spec={**template["spec"], "nodeName": node},
            status={"phase": "Running", "conditions": [{"type": "Ready", "status": str(index not in unready)}]},
        )
        pods.append(b.live(pod))
    return [live, *b.owned_by(owner, pods)]


def roll(cluster, release, **options):
    """With work for a few trials of a small cluster, which are accepted as enough."""
    options = {"fixes": False, "deterministic": True, "time_limit": 0.07, **options}
    assumed = options.get("assume", ())
    options["assume"] = ["few-trials", *([assumed] if isinstance(assumed, str) else assumed)]
    return podfit.rollout(
        cluster if isinstance(cluster, podfit.Cluster) else podfit.load(cluster), apply=release, **options
    )


def only(answer):
    (row,) = answer.tables["workloads"].rows()
    return row


def fixes(cluster, release):
    answer = roll(cluster, release, fixes=True, time_limit=0.35)
    assert answer.finishes is False
    return {row["kind"]: row["change"] for row in answer.tables["fixes"].rows()}


def quota(**hard):
    return b.resource("v1", "ResourceQuota", "team", "default", spec={"hard": hard})
