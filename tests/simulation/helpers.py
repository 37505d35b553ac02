"""Short ways to set up and read a simulation."""

import podfit
from tests import builders as b

KOORDINATOR = "gang.scheduling.koordinator.sh/"
POLICIES = ("kube", "optimal")


def lasting(seconds, startup=0):
    return {"podfit/duration": str(seconds), "podfit/startup": str(startup)}


def job(name, parallelism=1, completions=None, gang=False, mode=None, **fields):
    spec = {"parallelism": parallelism, "completions": completions, "completionMode": mode}
    annotations = {"scheduling.volcano.sh/group-min-member": str(parallelism)} if gang else None
    template = b.template(**{"restartPolicy": "Never", **fields})
    return b.resource("batch/v1", "Job", name, annotations=annotations, spec={**spec, "template": template})


def annotated(obj, **settings):
    """With Koordinator's annotations."""
    annotations = {KOORDINATOR + key.replace("_", "-"): value for key, value in settings.items()}
    return {**obj, "metadata": {**obj["metadata"], "annotations": annotations}}


def run(*objects, **options):
    return podfit.simulate(podfit.load(*objects), **options)


def stepper(*objects, **options):
    return podfit.Simulator(podfit.load(*objects), **options)


def column(result, name):
    """Of each pod's last life, by its short name."""
    result = result.result() if isinstance(result, podfit.Simulator) else result
    return {row["pod"].partition("/")[2]: row[name] for row in result.tables["pods"].rows()}


def bound(simulator):
    """The node of each pod that holds one now."""
    pods = (each for each in simulator.objects() if each["kind"] == "Pod")
    live = (each for each in pods if each["status"]["phase"] in ("Pending", "Running"))
    return {each["metadata"]["name"]: each["spec"]["nodeName"] for each in live if "nodeName" in each["spec"]}


def group(simulator, name="g"):
    status = simulator.status(f"PodGroup/{name}")["status"]
    return status["phase"], status["scheduled"]


def phases(result, name="g"):
    rows = result.tables["pod_groups"].rows()
    return [(row["time"], row["phase"], row["scheduled"]) for row in rows if row["group"] == f"default/{name}"]
