"""An operator's init container may ask for more than the pod that it is added to."""

import pytest

from podfit import load, place
from tests import builders as b


def template(**requests):
    return {"spec": {"containers": [{"name": "main", "image": "own", "resources": {"requests": requests}}]}}


def requests_of(job, role):
    pod = next(each for each in load(b.node("n"), job).snapshot.pods if role in each.name)
    return dict(pod.template.spec.requests)


@pytest.mark.parametrize(
    ("roles", "cpu", "expected"),
    [(["Master", "Worker"], "10m", 50), (["Master", "Worker"], 1, 1000), (["Worker"], "10m", 10)],
)
def test_a_pytorch_worker_waits_for_its_master(roles, cpu, expected):
    specs = {role: {"template": template(cpu=cpu)} for role in roles}
    job = b.resource("kubeflow.org/v1", "PyTorchJob", "job", spec={"pytorchReplicaSpecs": specs})
    assert requests_of(job, "worker")["cpu"] == expected


def test_a_ray_worker_waits_for_its_head():
    small = template(cpu="100m", memory="1Gi")
    spec = {"headGroupSpec": {"template": small}, "workerGroupSpecs": [{"replicas": 1, "template": small}]}
    cluster = b.resource("ray.io/v1", "RayCluster", "ray", spec=spec)
    assert requests_of(cluster, "worker") == {"cpu": 200, "memory": 2**30}
    assert requests_of(cluster, "head")["cpu"] == 100


@pytest.mark.parametrize(
    ("version", "expected"),
    [("v1", {"cpu": 1000, "memory": 2**29, "ephemeral-storage": 5 * 2**30}), ("v2beta1", {"cpu": 1000})],
)
def test_only_the_first_mpi_operator_delivers_kubectl(version, expected):
    specs = {"Launcher": {"template": template(cpu=1)}}
    job = b.resource(f"kubeflow.org/{version}", "MPIJob", "job", spec={"mpiReplicaSpecs": specs})
    assert requests_of(job, "launcher") == expected


def test_kueue_counts_only_what_the_job_states():
    quota = {"name": "any", "resources": [{"name": "cpu", "nominalQuota": 4}]}
    covered = {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [quota]}]}
    group = "kueue.x-k8s.io/v1beta1"
    queues = [
        b.resource(group, "ResourceFlavor", "any"),
        b.resource(group, "ClusterQueue", "all", spec=covered),
        b.resource(group, "LocalQueue", "lab", spec={"clusterQueue": "all"}),
    ]
    specs = {role: {"template": template(cpu=1)} for role in ("Master", "Worker")}
    labels = {"kueue.x-k8s.io/queue-name": "lab"}
    job = b.resource("kubeflow.org/v1", "PyTorchJob", "job", None, labels, spec={"pytorchReplicaSpecs": specs})
    assert place(load(b.node("n"), queues, job)).conclusion
