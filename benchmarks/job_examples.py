"""Puts the example files of an operator's repository to `place`, and counts those that get a definite answer.

Each runs on 16 large nodes with the labels, extended resources and devices that it asks for.
"""

import argparse
import re
from pathlib import Path

import podfit
from podfit.encoding.new_nodes import node_requirements
from podfit.scenarios.formats.documents import read_documents
from tests import builders as b
from tests.devices import builders as d

HAS_WORKLOAD = re.compile(r"containers:|^kind: (SparkApplication|ScheduledSparkApplication|TrainJob)", re.MULTILINE)
TOPOLOGY_LEVEL = re.compile(
    r"(?:(?:exclusive|required|preferred)-topology|nodeLabel|topology:\s+- key): *[\"']?([\w./-]+)"
)
DEVICE_CLASS = re.compile(r"deviceClassName: *([\w.-]+)")


def suitable_nodes(sources, text):
    """Each label that pods select has a value that they accept, and each level of a topology has four domains."""
    labels = {"nvidia.com/gpu.memory": "81920"}
    resources = {}
    for pod in podfit.load(sources).snapshot.pods:
        spec = pod.template.spec
        resources |= {name: 64 for name, _ in spec.requests if "/" in name and name != b.GPU}
        for each in node_requirements(spec):
            if each.operator in ("In", "Exists"):
                labels[each.key] = min(each.values, default="")
    classes = set(DEVICE_CLASS.findall(text))
    if "kind: ComputeDomain" in text:
        classes.add("compute-domain-default-channel.nvidia.com")
    objects = [d.device_class(name, f"device.driver == '{name}'") for name in classes]
    for index in range(16):
        name = f"node-{index}"
        domains = {key: f"domain-{index // 4}" for key in TOPOLOGY_LEVEL.findall(text) if key != b.HOST}
        objects.append(
            b.node(name, 256, "2Ti", 8, labels=domains | labels, resources=resources | {"ephemeral-storage": "4Ti"})
        )
        objects += [d.resource_slice(name, [d.device(f"device-{at}") for at in range(8)], each) for each in classes]
    return objects


def companions(path, workloads):
    """The other manifests of a folder that has only one workload, such as its claims and its PodGroup."""
    others = sorted(set(path.parent.glob("*.yaml")) - {path})
    siblings = [each for each in others if "\nmetadata:" in each.read_text()]
    return [] if workloads.intersection(siblings) else siblings


def job_of(runtime):
    reference = {"name": runtime["metadata"]["name"], "kind": runtime["kind"]}
    return b.resource("trainer.kubeflow.org/v1alpha1", "TrainJob", "job", spec={"runtimeRef": reference})


def answer(path, workloads):
    """A runtime by itself gets a job, and a job gets the runtimes of the other files."""
    files = [path, *companions(path, workloads)]
    text = "".join(each.read_text() for each in files)
    objects = []
    if "trainer.kubeflow.org" in text:
        own = read_documents(path)
        runtimes = [each for other in sorted(workloads - {path}) for each in read_documents(other)]
        objects = [each for each in runtimes if each["kind"].endswith("TrainingRuntime")]
        if not any(each["kind"] == "TrainJob" for each in own):
            objects = [job_of(own[0])]
    sources = [*files, *objects]
    return podfit.place(podfit.load(suitable_nodes(sources, text), sources), fixes=False, assume="queues-absent")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.job_examples", description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    files = [path for folder in parser.parse_args().folders for path in folder.rglob("*.yaml")]
    workloads = {path for path in files if HAS_WORKLOAD.search(path.read_text())}
    conclusions = []
    for path in sorted(workloads):
        try:
            plan = answer(path, workloads)
            conclusion, verdict = plan.conclusion, plan.verdict
        except podfit.InputError as error:
            conclusion, verdict = None, str(error)
        conclusions.append(conclusion)
        if not conclusion:
            print(f"{path}: {verdict}")
    print(f"Of {len(conclusions)} examples, {conclusions.count(True)} fit and {conclusions.count(False)} do not")


if __name__ == "__main__":
    main()
