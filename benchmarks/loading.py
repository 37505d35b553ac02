"""How long a dump of realistic pods takes to load: `python -m benchmarks.loading [--pods N ...] [--formats json yaml]`.

Each load runs in a process of its own, and is timed from its start to its end.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.measure import process

PODS_PER_NODE, PODS_PER_WORKLOAD = 30, 25
STAMP = "2026-03-01T12:00:00Z"


def node(name, zone):
    room = {"cpu": "63770m", "memory": "252Gi", "ephemeral-storage": "95Gi", "pods": "110"}
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "topology.kubernetes.io/zone": zone}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "uid": f"uid-{name}", "labels": labels},
        "spec": {},
        "status": {"allocatable": room, "capacity": dict(room)},
    }


def pod():
    """A running pod of a Deployment, as the API server returns it. Each @word@ is filled in for each pod."""
    token, image = "kube-api-access-@short@", "registry.example/shop/@app@:1.42.0"
    mount = {"mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "name": token, "readOnly": True}
    resources = {"limits": {"memory": "2Gi"}, "requests": {"cpu": "@cpu@m", "memory": "1Gi"}}
    probe = {
        "failureThreshold": 3,
        "httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"},
        "periodSeconds": 10,
    }
    container = {
        "env": [{"name": f"SETTING_{number}", "value": f"value-{number}-of-@app@"} for number in range(6)],
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "livenessProbe": probe,
        "name": "app",
        "ports": [{"containerPort": 8080, "name": "http", "protocol": "TCP"}],
        "readinessProbe": probe,
        "resources": resources,
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "volumeMounts": [mount],
    }
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"items": [{"key": "ca.crt", "path": "ca.crt"}], "name": "kube-root-ca.crt"}},
        {"downwardAPI": {"items": [{"fieldRef": {"fieldPath": "metadata.namespace"}, "path": "namespace"}]}},
    ]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "@app@-7d9c6b5f4d", "uid": "uid-@app@"}
    conditions = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "annotations": {"cni.projectcalico.org/podIP": "@ip@/32", "prometheus.io/scrape": "true"},
            "creationTimestamp": STAMP,
            "generateName": "@app@-7d9c6b5f4d-",
            "labels": {"app": "@app@", "pod-template-hash": "7d9c6b5f4d", "team": "shop"},
            "name": "@app@-7d9c6b5f4d-@short@",
            "namespace": "@namespace@",
            "ownerReferences": [{**owner, "blockOwnerDeletion": True, "controller": True}],
            "resourceVersion": "v@short@",
            "uid": "0b0f6a52-5d1e-4c57-9d53-000000@short@",
        },
        "spec": {
            "containers": [container],
            "dnsPolicy": "ClusterFirst",
            "enableServiceLinks": True,
            "nodeName": "@node@",
            "preemptionPolicy": "PreemptLowerPriority",
            "priority": 0,
            "restartPolicy": "Always",
            "schedulerName": "default-scheduler",
            "securityContext": {},
            "serviceAccountName": "default",
            "terminationGracePeriodSeconds": 30,
            "tolerations": [
                {
                    "effect": "NoExecute",
                    "key": f"node.kubernetes.io/{key}",
                    "operator": "Exists",
                    "tolerationSeconds": 300,
                }
                for key in ("not-ready", "unreachable")
            ],
            "volumes": [{"name": token, "projected": {"defaultMode": 420, "sources": sources}}],
        },
        "status": {
            "conditions": [
                {"lastProbeTime": None, "lastTransitionTime": STAMP, "status": "True", "type": each}
                for each in conditions
            ],
            "containerStatuses": [
                {
                    "allocatedResources": resources["requests"],
                    "containerID": "containerd://" + "5e" * 29 + "@short@",
                    "image": image,
                    "imageID": "registry.example/shop/@app@@sha256:" + "c4" * 32,
                    "lastState": {},
                    "name": "app",
                    "ready": True,
                    "resources": resources,
                    "restartCount": 0,
                    "started": True,
                    "state": {"running": {"startedAt": STAMP}},
                    "volumeMounts": [mount],
                }
            ],
            "hostIP": "@ip@",
            "phase": "Running",
            "podIP": "@ip@",
            "podIPs": [{"ip": "@ip@"}],
            "qosClass": "Burstable",
            "startTime": STAMP,
        },
    }


def write_dump(path, pods):
    """Writes a List as kubectl lays it out, except that JSON is not indented."""
    is_json = path.suffix == ".json"

    def text(item):
        # The placeholders are spelled with letters while YAML is written, so that they need no quotes.
        plain = json.dumps(item).replace("@@", "@ATAT").replace("@", "ZZ")
        written = plain if is_json else yaml.dump([json.loads(plain)], Dumper=yaml.CSafeDumper, width=1000)
        return written.replace("ZZ", "@").replace("ATAT", "@")

    nodes, separator, pattern = max(1, pods // PODS_PER_NODE), "," * is_json, text(pod())
    with path.open("w") as out:
        out.write('{"apiVersion": "v1", "items": [' if is_json else "apiVersion: v1\nitems:\n")
        out.write(separator.join(text(node(f"node-{index}", f"zone-{index % 3}")) for index in range(nodes)))
        for index in range(pods):
            workload, item = index // PODS_PER_WORKLOAD, pattern
            for key, value in {
                "app": f"app-{workload}",
                "namespace": f"team-{workload % 200}",
                "cpu": str(100 + workload % 1500),
                "short": f"x{index:05x}",
                "ip": f"10.{index >> 16}.{index >> 8 & 255}.{index & 255}",
                "node": f"node-{index % nodes}",
            }.items():
                item = item.replace(f"@{key}@", value)
            out.write(separator + item)
        out.write('], "kind": "List"}' if is_json else "kind: List\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, nargs="+", default=[15_000, 150_000])
    parser.add_argument("--formats", nargs="+", choices=["json", "yaml"], default=["json", "yaml"])
    options = parser.parse_args()
    print(f"{'format':8}{'pods':>10}{'file MB':>10}{'seconds':>10}{'peak MB':>10}")
    for suffix in options.formats:
        for pods in options.pods:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"dump.{suffix}")
                write_dump(path, pods)
                program = f"import podfit, sys; assert len(podfit.load(sys.argv[1]).snapshot.pods) == {pods}"
                run, size = process(sys.executable, "-c", program, path), path.stat().st_size
                print(
                    f"{suffix:8}{pods:10,}{size / 1e6:10.0f}{run.seconds:10.1f}{run.peak_bytes / 1e6:10.0f}", flush=True
                )


if __name__ == "__main__":
    main()
