import json

import msgspec
import pytest

import podfit
from podfit import load
from podfit.scenarios.formats.excerpts import RESOURCES, excerpt
from tests.builders import container, deployment, live, node, owned_by, pod, resource, template, with_metadata
from tests.scenarios.helpers import caveats, pending, requests_of
from tests.scenarios.job_builders import (
    GPU,
    LEAK,
    MI,
    SELECTING,
    TWO_NODES,
    job_set,
    job_set_pod,
    running_spark,
    runtime,
    spark,
    stage,
    survives,
    train_job,
)
from tests.scenarios.test_gangs import QUEUE, pytorch, ray, sizes


def ray_job(**spec):
    workers = [{"groupName": "w", "replicas": 1, "template": template(gpu=8)}]
    cluster = {"headGroupSpec": {"template": template(cpu=1)}, "workerGroupSpecs": workers}
    return resource("ray.io/v1", "RayJob", "j", spec={"rayClusterSpec": cluster, "runtimeEnvYAML": LEAK, **spec})


def ray_service():
    return resource("ray.io/v1", "RayService", "j", spec={"rayClusterConfig": ray_job()["spec"]["rayClusterSpec"]})


def ray_children(owner, name="j-abcde"):
    """The live RayCluster of a job or a service, and its pods."""
    cluster = live(resource("ray.io/v1", "RayCluster", name, spec=ray_job()["spec"]["rayClusterSpec"]))
    head = pod(f"{name}-head", cpu=1, node="n-1", labels={"ray.io/group": "headgroup"})
    worker = pod(f"{name}-w", gpu=8, node="n-0", labels={"ray.io/group": "w"})
    return owned_by(owner, [cluster]), owned_by(cluster, [live(head), live(worker)])


def test_a_ray_job_s_submitter():
    cluster = load(ray_job())
    assert sizes(cluster) == [(2, 2)]
    assert requests_of(cluster, "j-submitter-0") == {"cpu": 500, "memory": 200 * MI}
    assert requests_of(load(ray_job(submitterPodTemplate=template(cpu=2))), "j-submitter-0") == {"cpu": 2000}
    assert len(pending(load(ray_job(submissionMode="HTTPMode")))) == 2
    assert requests_of(load(ray_job(submissionMode="SidecarMode")), "j-head-0")["cpu"] == 1500
    assert pending(load(ray_job(clusterSelector={"ray.io/cluster": "other"}))) == ["j-submitter-0"]


def test_a_ray_job_that_has_ended_keeps_only_a_cluster_that_exists():
    ended = live(ray_job(), jobDeploymentStatus="Complete")
    assert pending(load(ended)) == []
    assert len(pending(load(ended, ray_children(ended)[0]))) == 2


def test_a_ray_service_in_an_upgrade_has_both_clusters():
    service = live(ray_service())
    assert sizes(load(ray_service())) == [(2, 2)]
    assert len(pending(load(TWO_NODES, service, ray_children(service), ray_children(service, "j-fghij")[0]))) == 2


def test_a_jax_job():
    specs = {"Worker": {"replicas": 3, "template": template()}}
    assert sizes(load(resource("kubeflow.org/v1", "JAXJob", "j", spec={"jaxReplicaSpecs": specs}))) == [(3, 3)]
    for kind, field in (("XGBoostJob", "xgbReplicaSpecs"), ("PaddleJob", "paddleReplicaSpecs")):
        assert sizes(load(resource("kubeflow.org/v1", kind, "j", spec={field: specs}))) == [(3, 3)]


def app_wrapper(*objects, **spec):
    components = [{"template": each} for each in objects]
    return resource("workload.codeflare.dev/v1beta2", "AppWrapper", "j", spec={"components": components, **spec})


def test_an_app_wrapper_is_one_gang_of_its_components():
    service = resource("v1", "Service", "s")
    assert sizes(load(app_wrapper(pytorch(), deployment("d", 2), pod("p"), service))) == [(7, 7)]
    assert pending(load(app_wrapper(pod("p"), suspend=True))) == []
    assert pending(load(with_metadata(app_wrapper(pod("p"), suspend=True), labels=QUEUE))) == ["p"]
    assert "operator-pods" in caveats(load(app_wrapper(resource("example.com/v1", "Thing", "t"))))
    assert podfit.simulate(
        load(TWO_NODES, app_wrapper(deployment("a", 1, gpu=8), deployment("b", 1, gpu=8)))
    ).conclusion


def dumps():
    """Each has one pod with 8 GPUs, on n-0."""
    job = live(train_job(1))
    made = owned_by(job, [live(job_set(stage("node", 1, gpu=8)))])
    yield "TrainJob", [job, live(runtime()), *made, *job_set_pod("node", 0, "n-0", gpu=8)]
    yield "TrainJob alone", [job, live(runtime()), *job_set_pod("node", 0, "n-0", gpu=8)]
    for owner in (live(ray_job(), jobDeploymentStatus="Running"), live(ray_service())):
        cluster, running = ray_children(owner)
        if owner["kind"] == "RayJob":
            submitter = live(pod("j-x7k2p", cpu=1, node="n-1", labels={"job-name": "j"}))
            running += owned_by(resource("batch/v1", "Job", "j"), [submitter])
        yield owner["kind"], [owner, *cluster, *running]
        yield f"{owner['kind']} alone", [owner, *running]
    yield "SparkApplication", running_spark()
    wrapper = live(app_wrapper(ray()), phase="Running")
    cluster, running = ray_children(wrapper)
    yield "AppWrapper", [wrapper, *cluster, *running]


@pytest.mark.parametrize("dump", [pytest.param(objects, id=name) for name, objects in dumps()])
def test_a_running_job_counts_once_and_comes_back(dump):
    cluster = load(TWO_NODES, dump)
    assert (pending(cluster), caveats(cluster)) == ([], {})
    assert survives(TWO_NODES, dump)
    assert survives(TWO_NODES[0], node("n-1"), dump) is False
    run = podfit.simulate(cluster, events=[{"at": 5, "drain": "n-0"}])
    assert run.conclusion
    assert len(run.pods) == len(cluster.snapshot.pods) + 1


@pytest.mark.parametrize("dump", [pytest.param(objects, id=name) for name, objects in dumps()])
def test_applying_a_running_job_again_adds_nothing(dump):
    again = {**dump[0], "metadata": {"name": "j"}, "status": None}
    cluster = load(TWO_NODES, dump, again)
    assert (pending(cluster), caveats(cluster)) == ([], {})


@pytest.mark.parametrize("given", [[runtime(), train_job(1)], ray_job(), spark(), app_wrapper(pod("p", cpu=1))])
def test_nodes_are_bought_for_each_kind(given):
    catalog = [{"name": "g", "cpu": 64, "memory": "256Gi", GPU: 8, "price": 1}]
    assert podfit.size(load(given), catalog, policy="optimal", deterministic=True).value == 1


def test_a_snapshot_keeps_what_is_read_and_no_secret():
    secretive = deployment("d", containers=[container(cpu=1, env=[{"name": "A", "value": LEAK}])])
    wrapper = app_wrapper(secretive, resource("v1", "Secret", "s", stringData={"a": LEAK}))
    patched = train_job(podSpecOverrides=[{"targetJobs": [{"name": "node"}], **SELECTING}])
    whole = [live(each) for each in (runtime(), patched, ray_job(), spark({"spark.executor.cores": "3"}), wrapper)]
    resources = {each.name.partition(".")[0]: each for each in RESOURCES}
    cut = [excerpt(msgspec.Raw(json.dumps(each)), resources[each["kind"].lower() + "s"]) for each in whole]
    assert LEAK not in json.dumps(cut)
    assert load(cut).snapshot == load(whole).snapshot
