"""What a control plane lacks without machines: kubelets, and a storage driver that makes zonal disks."""

import contextlib
from datetime import UTC, datetime
from http import HTTPStatus

from tests.builders import ZONE, requirement, resource
from tests.kube.control_plane import RefusalError
from tests.live.view import is_terminating, name_of, node_of, path_of
from tests.oracle.objects import dig, key_of

DISK_DRIVER = "disk.csi.test"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


@contextlib.contextmanager
def unless_overtaken():
    """Let a request fail because its object has changed, gone or been made since it was read."""
    try:
        yield
    except RefusalError as refusal:
        if refusal.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            raise


class Kubelets:
    """They start each bound pod, which is ready at once, and end each deleted one."""

    def __init__(self, api):
        self._api = api
        self.silent = set()
        """The names of the nodes whose kubelets do nothing."""
        self.ended = []
        """Each pod that has been ended, as it last was."""
        self._leased = set()

    def act(self, view):
        for pod in view["Pod"]:
            if not node_of(pod) or node_of(pod) in self.silent:
                continue
            if is_terminating(pod):
                self.end(pod)
            elif pod["status"]["phase"] == "Pending" and not _waits_for_disk(pod, view):
                self.report(pod, "Running", ready=True)

    def report(self, pod, phase, ready):
        state = {"type": "Ready", "status": str(ready), "lastTransitionTime": "2020-01-01T00:00:00Z"}
        patch = {
            "metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]},
            "status": {"phase": phase, "conditions": [state]},
        }
        with unless_overtaken():
            self._api.call("PATCH", f"{path_of('Pod', pod)}/status", patch)

    def end(self, pod):
        """A Job's finalizer keeps the pod until its phase is final."""
        if pod["metadata"].get("finalizers") and pod["status"]["phase"] != "Failed":
            self.report(pod, "Failed", ready=False)
        else:
            self.ended.append(pod)
            self.delete_by_force(pod)

    def delete_by_force(self, pod):
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        with unless_overtaken():
            self._api.call("DELETE", path_of("Pod", pod), options)

    def send_heartbeats(self, nodes):
        spec = {"renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")}
        for name in nodes - self.silent:
            if name in self._leased:
                self._api.call("PATCH", f"{LEASES}/{name}", {"spec": spec})
            else:
                self._api.call("POST", LEASES, resource("coordination.k8s.io/v1", "Lease", name, spec=spec))
                self._leased.add(name)


def _claims_of(pod):
    volumes = pod["spec"].get("volumes", ())
    names = [each["persistentVolumeClaim"]["claimName"] for each in volumes if "persistentVolumeClaim" in each]
    return {f"{pod['metadata']['namespace']}/{name}" for name in names}


def _waits_for_disk(pod, view):
    """Whether a pod on another node still has one of its disks, each of which attaches to one node at a time."""
    claims = _claims_of(pod)
    return bool(claims) and any(
        other["status"]["phase"] == "Running" and node_of(other) != node_of(pod) and claims & _claims_of(other)
        for other in view["Pod"]
    )


def provision_disks(api, view):
    """Make a volume for each claim that the scheduler has chosen a node for, in the zone of that node."""
    for claim in view["PersistentVolumeClaim"]:
        node = dig(claim, "metadata", "annotations", "volume.kubernetes.io/selected-node")
        if not node or claim["spec"].get("volumeName"):
            continue
        zone = view.nodes[node]["metadata"]["labels"][ZONE]
        spec = {
            "accessModes": claim["spec"]["accessModes"],
            "capacity": claim["spec"]["resources"]["requests"],
            "storageClassName": claim["spec"]["storageClassName"],
            "claimRef": {field: claim["metadata"][field] for field in ("namespace", "name", "uid")},
            "csi": {"driver": DISK_DRIVER, "volumeHandle": key_of(claim)},
            "nodeAffinity": {
                "required": {"nodeSelectorTerms": [{"matchExpressions": [requirement(ZONE, "In", zone)]}]}
            },
        }
        volume = resource("v1", "PersistentVolume", f"{claim['metadata']['namespace']}-{name_of(claim)}", spec=spec)
        with unless_overtaken():
            api.call("POST", "/api/v1/persistentvolumes", volume)
