"""JobSets, TrainJobs and Spark applications, for the tests of several subjects."""

import podfit
from podfit import load
from tests.builders import container, live, nodes, owned_by, pod, resource, template

GPU = "nvidia.com/gpu"
MI = 2**20
TRAINER = "trainer.kubeflow.org/v1alpha1"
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


SELECTING = {"nodeSelector": {"pool": "a"}}


def spark(conf=None, driver=None, executor=None, **spec):
    conf = {"spark.hadoop.fs.s3a.secret.key": LEAK, **(conf or {})}
    spec = {"type": "Scala", "sparkConf": conf, "driver": driver or {}, "executor": executor or {}, **spec}
    return resource("sparkoperator.k8s.io/v1beta2", "SparkApplication", "j", spec=spec)


def running_spark(driver_node="n-1"):
    application = live(spark(executor={"gpu": {"name": GPU, "quantity": 8}}), applicationState={"state": "RUNNING"})
    labels = {"sparkoperator.k8s.io/app-name": "j"}
    driver = live(pod("j-driver", cpu=1, node=driver_node, labels={**labels, "spark-role": "driver"}))
    executor = live(pod("j-4f2a-exec-1", gpu=8, node="n-0", labels={**labels, "spark-role": "executor"}))
    return [application, *owned_by(application, [driver]), *owned_by(driver, [executor])]
