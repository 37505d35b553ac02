import json

import msgspec
import pytest

import podfit
from podfit import InputError, load
from podfit.scenarios.formats.excerpts import RESOURCES, excerpt
from tests.builders import container, deployment, node, nodes, owned_by, pod, resource, taint, template, toleration
from tests.devices import builders as dra
from tests.scenarios.helpers import (
    caveats,
    limit_range,
    live,
    pending,
    requests_of,
    template_of,
    with_metadata,
    with_spec,
)
from tests.scenarios.test_gangs import QUEUE, domains, leader_worker_set, pytorch, ray, sizes
from tests.scenarios.test_gpu_systems import hami_node
from tests.scenarios.test_gpus import hami

GPU = "nvidia.com/gpu"
MI = 2**20
TRAINER = "trainer.kubeflow.org/v1alpha1"
LWS = "leaderworkerset.sigs.k8s.io/"
TWO_NODES = nodes("n", 2, cpu=8, gpu=8)
LEAK = "hunter2"


def stage(name, count, after=None, status="Complete", **fields):
    spec = {"parallelism": count, "completions": count, "template": template(**fields)}
    return {"name": name, "template": {"spec": spec}, "dependsOn": after and [{"name": after, "status": status}]}


def job_set(*stages, **spec):
    return resource("jobset.x-k8s.io/v1alpha2", "JobSet", "j", spec={"replicatedJobs": list(stages), **spec})


def job_set_pod(job, index, node_name, **fields):
    labels = {"jobset-name": "j", "replicatedjob-name": job, "job-index": "0"}
    labels = {f"jobset.sigs.k8s.io/{key}": value for key, value in labels.items()}
    made = live(pod(f"j-{job}-0-{index}", node=node_name, labels=labels, **fields))
    return owned_by(resource("batch/v1", "Job", f"j-{job}-0"), [made])


def fits(*objects):
    return podfit.place(load(*objects), deterministic=True).conclusion


def survives(*objects):
    return podfit.drain(load(*objects), "n-0", deterministic=True).conclusion


# JobSet


@pytest.mark.parametrize(("first", "second", "expected"), [(2, 2, True), (1, 2, True), (1, 3, False), (3, 1, False)])
def test_stages_need_room_one_at_a_time(first, second, expected):
    assert fits(TWO_NODES, job_set(stage("a", first, gpu=8), stage("b", second, "a", gpu=8))) is expected


def test_jobs_that_only_wait_to_be_ready_run_together():
    assert fits(TWO_NODES, job_set(stage("a", 2, gpu=8), stage("b", 1, "a", "Ready", gpu=8))) is False
    in_order = {"startupPolicyOrder": "InOrder"}
    assert fits(TWO_NODES, job_set(stage("a", 2, gpu=8), stage("b", 1, gpu=8), startupPolicy=in_order)) is False
    stages = stage("a", 2, gpu=8), stage("b", 1, "a", gpu=8), stage("c", 1, "b", "Ready", gpu=8)
    assert fits(TWO_NODES, job_set(*stages))


def test_two_jobs_of_one_stage_cannot_both_take_the_same_room():
    assert not fits(TWO_NODES, job_set(stage("a", 2, gpu=8), stage("b", 2, "a", gpu=8), stage("c", 1, "a", gpu=8)))


@pytest.mark.parametrize("small", [{"cpu": 9}, {"cpu": 1, "nodeSelector": {"pool": "none"}}])
def test_a_small_stage_that_has_no_node_is_no_yes(small):
    assert not fits(TWO_NODES, job_set(stage("a", 2, cpu=1, gpu=8), stage("b", 1, "a", **small)))


def test_a_stage_does_not_borrow_a_toleration():
    tainted = nodes("n", 2, gpu=8, taints=[taint(GPU)])
    train = stage("b", 2, "a", cpu=1, gpu=8, tolerations=[toleration(GPU)])
    assert not fits(tainted, job_set(stage("a", 1, cpu=1), train))
    assert fits(tainted, node("plain"), job_set(stage("a", 1, cpu=1), train))


def test_stages_that_are_counted_together_give_no_false_no():
    assert fits(TWO_NODES, job_set(stage("a", 2, cpu=6, gpu=8), stage("b", 2, "a", cpu=7))) is None


def claimed_gpus(count):
    templates = [dra.template("one", dra.request()), dra.template("two", dra.request(count=2))]
    return [dra.nvidia_classes(), dra.gpu_node("n", count), templates]


def test_each_pod_of_a_later_stage_needs_its_own_claimed_device():
    one = dra.uses("one")
    wider = job_set(stage("a", 1, cpu=8, **one), stage("b", 4, "a", cpu=1, **one))
    assert not fits(claimed_gpus(1), wider)
    assert fits(claimed_gpus(5), wider)
    assert fits(claimed_gpus(1), job_set(stage("a", 1, cpu=8, **one), stage("b", 1, "a", cpu=1, **one)))


def test_stages_that_ask_only_for_claimed_devices_give_no_false_no():
    stages = stage("a", 1, **dra.uses("one")), stage("b", 1, "a", **dra.uses("two"))
    assert fits(claimed_gpus(2), job_set(*stages)) is None


def test_a_whole_gpu_does_not_fit_in_the_room_of_a_share():
    share = hami(gpumem=1000)
    cluster = [hami_node(devices=1), pod("running", node="n", **share)]
    assert not fits(cluster, job_set(stage("a", 1, cpu=1, **share), stage("b", 1, "a", gpu=1)))
    assert fits(cluster, job_set(stage("a", 1, cpu=1, **share), stage("b", 1, "a", **share)))


@pytest.mark.parametrize(("count", "expected"), [(100, True), (200, None)])
def test_a_stage_of_small_pods_keeps_to_the_pod_limit(count, expected):
    stages = stage("a", count, cpu="10m"), stage("b", 1, "a", cpu=8)
    assert fits(node("n", cpu=8), job_set(*stages)) is expected


def test_a_stage_has_only_the_pod_slots_that_are_free():
    stages = stage("a", 5, cpu="10m"), stage("b", 1, "a", cpu=8)
    others = [pod(f"other-{number}", node="n") for number in range(3)]
    assert fits(node("n", cpu=8, pods=8), others, job_set(*stages))
    assert not fits(node("n", cpu=8, pods=7), others, job_set(*stages))


@pytest.mark.parametrize(("default", "expected"), [(1, True), (3, False)])
def test_stages_are_compared_after_admission(default, expected):
    stages = stage("a", 4), stage("b", 1, "a", cpu=8)
    assert bool(fits(node("n", cpu=8), limit_range(defaultRequest={"cpu": default}), job_set(*stages))) is expected


def test_a_dump_in_the_middle_of_its_stages():
    given = job_set(stage("a", 2, gpu=8), stage("b", 2, "a", gpu=8))
    first = [job_set_pod("a", index, f"n-{index}", gpu=8) for index in range(2)]
    second = [job_set_pod("b", index, f"n-{index}", gpu=8) for index in range(2)]
    assert pending(load(TWO_NODES, live(given), first)) == []
    assert pending(load(TWO_NODES, live(given), second)) == []
    done = live(given, replicatedJobsStatus=[{"name": "a", "succeeded": 1}])
    assert pending(load(TWO_NODES, done)) == ["j-b-0-0", "j-b-0-1"]
    assert survives(nodes("n", 3, gpu=8), done, second)
    assert survives(TWO_NODES, done, second) is False


def test_a_simulation_runs_stages_in_turn():
    timed = {"gpu": 8, "annotations": {"podfit/duration": "60"}}
    run = podfit.simulate(load(TWO_NODES, job_set(stage("a", 1, **timed), stage("b", 2, "a", **timed))))
    assert sorted(run.pods["bound_at"].to_list()) == [0, 60, 60]
    assert run.conclusion
    assert (
        podfit.simulate(load(TWO_NODES, job_set(stage("a", 1, gpu=8), stage("b", 3, "a", gpu=8)))).conclusion is False
    )


def test_a_dependency_on_no_earlier_job_is_an_error():
    with pytest.raises(InputError, match=r"replicatedJobs\[1\].dependsOn: no earlier job is named 'trian'.*'train'"):
        fits(job_set(stage("train", 1), stage("b", 1, "trian")))


def test_a_job_set_s_claim_goes_to_the_jobs_that_mount_it():
    mounting = stage("a", 2, containers=[container(volumeMounts=[{"name": "data"}])])
    policies = [{"templates": [{"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"]}}]}]
    cluster = load(job_set(mounting, stage("b", 1), volumeClaimPolicies=policies))
    assert [each.template.claims for each in cluster.snapshot.pods] == [("default/data-j",), ("default/data-j",), ()]


# LeaderWorkerSet


def with_group(given, **fields):
    return with_spec(given, leaderWorkerTemplate={**given["spec"]["leaderWorkerTemplate"], **fields})


def test_each_pod_of_a_leader_worker_set_has_its_claims():
    cluster = load(with_group(leader_worker_set(), volumeClaimTemplates=[{"metadata": {"name": "d"}}]))
    assert template_of(cluster, "g-1").claims == ("default/d-g-1",)
    assert template_of(cluster, "g-1-2").claims == ("default/d-g-1-2",)


@pytest.mark.parametrize(
    ("size", "policy", "expected"),
    [(4, "LeaderWorker", [2, 2]), (5, "LeaderWorker", [2, 3]), (5, "LeaderExcluded", [2, 2])],
)
def test_subgroups_have_a_domain_each(size, policy, expected):
    given = with_spec(leader_worker_set({LWS + "subgroup-exclusive-topology": "rack"}), replicas=1)
    given = with_group(given, size=size, subGroupPolicy={"subGroupSize": 2, "subGroupPolicyType": policy})
    cluster = load(given)
    assert domains(cluster) == [(count, "rack", True, True) for count in expected]
    running = [
        live(pod(each.name.partition("/")[2], node="n-0", labels=dict(each.template.labels)))
        for each in cluster.snapshot.pods
    ]
    assert pending(load(TWO_NODES, live(given), owned_by(live(given), running))) == []


# TrainJob


def step(name, label=None, after=None, status="Complete", **fields):
    made = stage(name, 1, after, status, containers=[container("node", **fields)])
    made["template"]["metadata"] = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": label} if label else {}}
    return made


def runtime(*steps, kind="ClusterTrainingRuntime", **spec):
    jobs = list(steps) or [step("node", "trainer", cpu=1)]
    spec = {"mlPolicy": {"numNodes": 2}, "template": {"spec": {"replicatedJobs": jobs}}, **spec}
    return resource(TRAINER, kind, "r", spec=spec)


def train_job(count=None, gpu=8, **spec):
    trainer = {"numNodes": count, "resourcesPerNode": {"limits": {GPU: gpu}}, "env": [{"name": "A", "value": LEAK}]}
    return resource(TRAINER, "TrainJob", "j", spec={"runtimeRef": {"name": "r"}, "trainer": trainer, **spec})


def test_a_train_job_sizes_its_runtime():
    assert sizes(load(runtime(), train_job())) == [(2, 2)]
    cluster = load(runtime(), train_job(3))
    assert sizes(cluster) == [(3, 3)]
    assert requests_of(cluster, "j-node-0-2") == {"cpu": 1000, GPU: 8}
    assert len(pending(cluster.scale("j", 5))) == 5
    own = train_job(runtimeRef={"name": "r", "kind": "TrainingRuntime"})
    assert len(pending(load(runtime(kind="TrainingRuntime"), own))) == 2
    assert "runtime is not in the input" in caveats(load(runtime(), own))["operator-pods"].message


@pytest.mark.parametrize(("as_node", "gpus"), [(True, [8, 8, 8]), (False, [0, 0, 0, 8])])
def test_an_mpi_launcher_may_be_one_of_the_nodes(as_node, gpus):
    steps = step("node"), step("launcher", "trainer", "node", "Ready")
    cluster = load(runtime(*steps, mlPolicy={"mpi": {"runLauncherAsNode": as_node}}), train_job(3))
    assert [requests_of(cluster, name).get(GPU, 0) for name in pending(cluster)] == gpus


SELECTING = {"nodeSelector": {"pool": "a"}}
PATCHED_JOB = {"name": "node", "template": {"spec": {"template": {"spec": SELECTING}}}}


@pytest.mark.parametrize(
    "change",
    [
        {"runtimePatches": [{"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [PATCHED_JOB]}}}}]},
        {"podTemplateOverrides": [{"targetJobs": [{"name": "node"}], "spec": SELECTING}]},
        {"podSpecOverrides": [{"targetJobs": [{"name": "node"}], **SELECTING}]},
    ],
)
def test_patches_and_overrides(change):
    spec = template_of(load(runtime(), train_job(**change)), "j-node-0-0").spec
    assert (spec.node_selector, dict(spec.requests)) == ((("pool", "a"),), {"cpu": 1000, GPU: 8})
    assert not caveats(load(runtime(), train_job(**change)))


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"resourceClaims": [{"name": "gpu"}]}, "resourceClaims"),
        ({"containers": [{"name": "node", "env": [{"name": "A"}], "resources": {"limits": {GPU: 1}}}]}, "resources"),
    ],
)
def test_an_unknown_field_of_a_patch_is_a_caveat(change, key):
    job = train_job(podTemplateOverrides=[{"targetJobs": [{"name": "node"}], "spec": change}])
    assert f": {key} of default/j" in caveats(load(runtime(), job))["unknown-pod-field"].message


def test_an_unknown_field_of_the_trainer_is_a_caveat():
    job = train_job()
    job["spec"]["trainer"] = {"nodes": 3, "numProcPerNode": 8, "command": ["train"]}
    assert ": nodes of default/j" in caveats(load(runtime(), job))["unknown-pod-field"].message


def test_initializers_run_before_the_trainer():
    steps = step("data", "dataset-initializer", cpu=8), step("node", "trainer", "data", cpu=8)
    assert fits(TWO_NODES, runtime(*steps), train_job(2))
    assert fits(TWO_NODES, runtime(*steps), train_job(3)) is False
    gathering = runtime(*steps, podGroupPolicy={"coscheduling": {}})
    assert set(caveats(load(gathering, train_job()))) == {"gang-of-stages"}


def test_a_runtime_s_network_topology_is_required():
    policy = {"volcano": {"networkTopology": {"highestTierAllowed": 1}}}
    assert set(caveats(load(runtime(podGroupPolicy=policy), train_job()))) == {"topology-missing"}


def test_a_train_job_in_the_other_questions():
    cluster = load(nodes("n", 4, gpu=8), runtime())
    assert podfit.headroom(cluster, train_job(2)).copies == 2
    assert podfit.simulate(cluster, events=[{"at": 5, "apply": train_job(4)}]).conclusion
    assert podfit.simulate(cluster, events=[{"at": 5, "apply": train_job(5)}]).conclusion is False


# Ray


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


# Spark


def spark(conf=None, driver=None, executor=None, **spec):
    conf = {"spark.hadoop.fs.s3a.secret.key": LEAK, **(conf or {})}
    spec = {"type": "Scala", "sparkConf": conf, "driver": driver or {}, "executor": executor or {}, **spec}
    return resource("sparkoperator.k8s.io/v1beta2", "SparkApplication", "j", spec=spec)


@pytest.mark.parametrize(
    ("given", "mebibytes"),
    [
        (spark(), 1024 + 384),
        (spark(executor={"memory": "8g"}), 8192 + 819),
        (spark(executor={"memory": "8G"}, type="Python"), 8192 + 3276),
        (spark(executor={"memory": "8g", "memoryOverhead": "100"}), 8192 + 100),
        (spark({"spark.executor.memory": "8g"}, memoryOverheadFactor="0.25"), 8192 + 2048),
        (spark({"spark.executor.memoryOverheadFactor": "1"}, memoryOverheadFactor="0.5"), 2048),
        (spark({"spark.executor.pyspark.memory": "512"}, type="Python"), 1024 + 409 + 512),
        (spark({"spark.memory.offHeap.enabled": "true", "spark.memory.offHeap.size": "1g"}), 1024 + 384 + 1024),
    ],
)
def test_an_executor_s_memory(given, mebibytes):
    assert requests_of(load(given), "j-exec-0") == {"cpu": 1000, "memory": mebibytes * MI}


def test_a_spark_pod_s_other_fields():
    executor = {"cores": 4, "coreRequest": "500m", "gpu": {"name": GPU, "quantity": 2}, "sidecars": [container("s", 1)]}
    cluster = load(spark({"spark.kubernetes.executor.node.selector.pool": "a"}, {"cores": 2}, executor))
    assert requests_of(cluster, "j-driver")["cpu"] == 2000
    assert requests_of(cluster, "j-exec-0") == {"cpu": 1500, "memory": 1408 * MI, GPU: 2}
    assert template_of(cluster, "j-exec-0").spec.node_selector == (("pool", "a"),)
    assert set(caveats(load(spark({"spark.kubernetes.executor.podTemplateFile": "a.yaml"})))) == {"spark-settings"}
    with pytest.raises(InputError, match=r"SparkApplication default/j: spark.driver.memory: '4Gi' is not a size"):
        fits(spark(driver={"memory": "4Gi"}))


def test_dynamic_allocation():
    given = spark(dynamicAllocation={"enabled": True, "minExecutors": 1, "initialExecutors": 3, "maxExecutors": 9})
    assert [len(pending(load(given, hpa=each))) - 1 for each in ("min", "current", "max")] == [1, 3, 9]
    assert "autoscaler-growth" in caveats(load(spark({"spark.dynamicAllocation.enabled": "true"}), hpa="max"))


def running_spark(driver_node="n-1"):
    application = live(spark(executor={"gpu": {"name": GPU, "quantity": 8}}), applicationState={"state": "RUNNING"})
    labels = {"sparkoperator.k8s.io/app-name": "j"}
    driver = live(pod("j-driver", cpu=1, node=driver_node, labels={**labels, "spark-role": "driver"}))
    executor = live(pod("j-4f2a-exec-1", gpu=8, node="n-0", labels={**labels, "spark-role": "executor"}))
    return [application, *owned_by(application, [driver]), *owned_by(driver, [executor])]


def test_a_spark_driver_that_is_never_restarted_does_not_survive_a_drain():
    assert not survives(TWO_NODES, running_spark("n-0"))
    run = podfit.simulate(load(TWO_NODES, running_spark("n-0")), events=[{"at": 5, "drain": "n-0"}])
    assert sum("driver" in name for name in run.pods["pod"]) == 1


# AppWrapper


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


# Dumps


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
