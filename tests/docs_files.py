"""Stand-ins for the reader's own files, which the examples of the manual name."""

import gzip
import json
import shutil

import podfit
from tests.builders import as_list, deployment, gang, node, owned_by, pod, resource, scheduler_configuration
from tests.scenarios.helpers import vertical_autoscaler, workbook

TEXTS = {
    "nodes.csv": "name,count,cpu,memory\ngeneral,2,8,32Gi\n",
    "nodes.txt": "NAME   CPU   MEMORY\na      8     32Gi\n",
    "pods.txt": "NAME   CPU   MEMORY\napi    1     1Gi\n",
    "top.txt": "NAME       CPU(cores)   MEMORY(bytes)\nworker-1   90m          900Mi\n",
    "jobs.csv": "job,cpu,arrival,duration\nfirst,6,0s,2h\nsecond,6,10m,1h\n",
    "log.csv": "run,cpu,queued,took,gpu_time\nfirst,6,0s,120,0\n",
    "jobs.txt": (
        "JobID|Partition|Account|Submit|Start|Elapsed|Timelimit|State|AllocTRES|ReqTRES\n"
        "1|batch|lab|2024-03-01T08:00:00|2024-03-01T08:00:05|01:00:00|02:00:00|COMPLETED|cpu=4,mem=8G,node=1|\n"
        "2|batch|lab|2024-03-01T09:00:00|2024-03-01T09:00:05|01:00:00|02:00:00|COMPLETED|cpu=4,mem=8G,node=1|\n"
    ),
    "admission-config.yaml": (
        "apiVersion: pod-security.admission.config.k8s.io/v1\n"
        "kind: PodSecurityConfiguration\n"
        "defaults: {enforce: baseline}\n"
    ),
    "nightly/fits.yaml": "question: place\nfiles: [../prod.json]\n",
}


def objects_by_file():
    labels = {"rack": "r1", "block": "b1", "pool": "web", "node.kubernetes.io/instance-type": "a100-8"}
    zones = {"a": "zone-a", "spare": "zone-a", "b": "zone-b", "node-3": "zone-c"}
    hosts = [node(name, 32, "256Gi", gpu=8, zone=zone, labels=labels) for name, zone in zones.items()]
    worker = owned_by(resource("batch.example/v1", "Owner", "workers"), [pod("worker-1", 1, node="a")])
    cluster = [*hosts, deployment("web", 3, cpu=1), vertical_autoscaler({"cpu": "1"}, mode="Off"), *worker]
    job = gang("train", 2, cpu=4, gpu=8, topology="rack")
    levels = [{"nodeLabel": "block"}, {"nodeLabel": "rack"}]
    return {
        **dict.fromkeys(("dump.json", "prod.json", "cluster.json", "cluster.yaml", "support-bundle/all.json"), cluster),
        **dict.fromkeys(("job.yaml", "mpijob.yaml", "training.yaml", "trainjob.yaml"), job),
        **dict.fromkeys(("web.yaml", "release.yaml", "inference.yaml"), (deployment("front", 3, cpu=2),)),
        "nodes.json": hosts,
        "topology.yaml": [resource("kueue.x-k8s.io/v1beta1", "Topology", "default", spec={"levels": levels})],
        "scheduler.yaml": [scheduler_configuration()],
        "deploy/shop.yaml": [deployment("web", 2, "shop", cpu=1)],
    }


def write_workbook(path):
    tabs = {
        "Pods": [["name", "cpu", "memory"], ["api", 1, "1Gi"]],
        "Catalog": [["name", "cpu", "memory", "price"], ["small", 4, "16Gi", 0.2]],
    }
    path.write_bytes(workbook(**tabs))


def write_stand_ins(folder):
    manifests = {name: json.dumps(as_list(objects)) for name, objects in objects_by_file().items()}
    for name, text in (TEXTS | manifests).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    (folder / "cluster.json.gz").write_bytes(gzip.compress(manifests["cluster.json"].encode()))
    write_workbook(folder / "plan.xlsx")
    for name in ("instances.csv", "prices.csv"):
        shutil.copy(podfit.example("catalog.csv"), folder / name)
