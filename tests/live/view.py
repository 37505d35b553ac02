"""A cluster's objects at one moment, and what their fields mean."""

import json
from functools import cached_property

from tests.oracle.objects import dig, key_of

GROUPS = {
    "Node": "/api/v1",
    "Pod": "/api/v1",
    "PersistentVolumeClaim": "/api/v1",
    "ResourceQuota": "/api/v1",
    "Deployment": "/apis/apps/v1",
    "ReplicaSet": "/apis/apps/v1",
    "StatefulSet": "/apis/apps/v1",
    "DaemonSet": "/apis/apps/v1",
    "Job": "/apis/batch/v1",
    "PodDisruptionBudget": "/apis/policy/v1",
}


def path_of(kind, obj):
    """The object's address in the API."""
    metadata = obj["metadata"]
    scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    return f"{GROUPS[kind]}{scope}/{kind.lower()}s/{metadata['name']}"


def name_of(obj):
    return obj["metadata"]["name"]


def node_of(pod):
    return pod["spec"].get("nodeName")


def condition(obj, kind):
    """The object's condition of that type, or an empty dict."""
    return next((each for each in dig(obj, "status", "conditions", default=()) if each["type"] == kind), {})


def is_ready(obj):
    return condition(obj, "Ready").get("status") == "True"


def is_terminating(pod):
    return "deletionTimestamp" in pod["metadata"]


def is_running(pod):
    return pod["status"]["phase"] == "Running" and not is_terminating(pod)


def is_unscheduled(pod):
    return not node_of(pod) and not is_terminating(pod)


def controller_of(obj):
    """The reference to the object's controller, or an empty dict."""
    return next((each for each in obj["metadata"].get("ownerReferences", ()) if each.get("controller")), {})


def is_daemon(pod):
    return controller_of(pod).get("kind") == "DaemonSet"


def has_taint(node, key, effect):
    return any((each["key"], each["effect"]) == (key, effect) for each in node["spec"].get("taints", ()))


class View:
    """`view["Pod"]` lists the pods. A kind is read when first asked for, so `freeze` a view that is to be kept."""

    def __init__(self, api):
        self._api = api
        self._lists = {}

    def __getitem__(self, kind):
        if kind not in self._lists:
            self._lists[kind] = json.loads(self._api.call("GET", f"{GROUPS[kind]}/{kind.lower()}s"))["items"]
        return self._lists[kind]

    def freeze(self):
        for kind in GROUPS:
            self[kind]
        return self

    @cached_property
    def nodes(self):
        return {name_of(node): node for node in self["Node"]}

    @cached_property
    def fingerprint(self):
        """Equal for two views between which nothing happened. The scheduler's message on a pod may be reworded."""
        pods = {
            (
                pod["metadata"]["uid"],
                node_of(pod),
                pod["status"]["phase"],
                pod["status"].get("nominatedNodeName"),
                is_ready(pod),
                is_terminating(pod),
            )
            for pod in self["Pod"]
        }
        others = {obj["metadata"]["resourceVersion"] for kind in GROUPS if kind != "Pod" for obj in self[kind]}
        return pods, others

    def workload_of(self, pod):
        """The kind and `namespace/name` of the pod's topmost controller, or of the pod itself."""
        owner = controller_of(pod)
        if not owner:
            return "Pod", key_of(pod)
        for replica_set in self["ReplicaSet"]:
            if replica_set["metadata"]["uid"] == owner["uid"]:
                owner = controller_of(replica_set) or owner
        return owner["kind"], f"{pod['metadata']['namespace']}/{owner['name']}"
