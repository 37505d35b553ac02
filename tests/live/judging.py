"""What came of an action, read from the cluster's objects. Each judge returns its complaints: none means yes."""

from collections import Counter

from tests.live.view import condition, has_taint, is_daemon, is_running, is_terminating, is_unscheduled, node_of
from tests.oracle.objects import dig, key_of, quantity


def _matters(pod):
    """A pod of negative priority is a placeholder, which is there to give way."""
    return pod["spec"]["priority"] >= 0


def _running_by_workload(view, without=()):
    pods = [pod for pod in view["Pod"] if is_running(pod) and _matters(pod) and node_of(pod) not in without]
    return Counter(view.workload_of(pod) for pod in pods if not is_daemon(pod))


def pods_missing(before, after, lost=(), excused=()):
    """The workloads, but for the `excused`, that run fewer pods outside the `lost` nodes than they ran in all."""
    missing = _running_by_workload(before) - _running_by_workload(after, lost)
    missing = {workload: count for workload, count in missing.items() if workload not in excused}
    return [f"{kind} {name} lacks {count} of its pods" for (kind, name), count in sorted(missing.items())]


def pods_preempted(ended):
    victims = [pod for pod in ended if condition(pod, "DisruptionTarget").get("reason") == "PreemptionByScheduler"]
    return sorted({f"{key_of(pod)} was preempted" for pod in victims if _matters(pod)})


def pods_not_evicted(before, after, drained):
    """The pods that `kubectl drain` would still be waiting for."""
    to_evict = {pod["metadata"]["uid"] for pod in before["Pod"] if node_of(pod) in drained and not is_daemon(pod)}
    return [f"{key_of(pod)} was not evicted" for pod in after["Pod"] if pod["metadata"]["uid"] in to_evict]


def is_quota_overrun(before, after):
    """Whether a pod was created since `before`, and the pods that run or wait exceed a quota. It has them all."""
    earlier = {pod["metadata"]["uid"] for pod in before["Pod"]}
    pods = [pod for pod in after["Pod"] if not is_terminating(pod) and pod["status"]["phase"] in ("Pending", "Running")]
    if all(pod["metadata"]["uid"] in earlier for pod in pods):
        return False
    used = quota_usage(pods)
    limits = [each for quota in after["ResourceQuota"] for each in quota["spec"]["hard"].items()]
    return any(used[key] > quantity(most) for key, most in limits)


def quota_usage(pods):
    """By the keys that the suite's quotas limit."""
    containers = [each for pod in pods for each in pod["spec"]["containers"]]
    return {
        "pods": len(pods),
        "requests.cpu": sum(quantity(dig(each, "resources", "requests", "cpu", default=0)) for each in containers),
    }


def may_yet_preempt(view):
    return any(is_unscheduled(pod) and _matters(pod) for pod in view["Pod"])


def is_fully_up(view):
    """Whether every workload runs all the pods that it asks for."""
    if not all(map(is_running, view["Pod"])):
        return False
    jobs_run = all(job["status"].get("active") == job["spec"]["parallelism"] for job in view["Job"])
    workloads = [(kind, obj) for kind in ROLLOUT_CHECKS for obj in view[kind]]
    return jobs_run and all(ROLLOUT_CHECKS[kind](obj) and _is_observed(obj) for kind, obj in workloads)


def nodes_are_ready(view):
    return not any(has_taint(node, "node.kubernetes.io/not-ready", "NoSchedule") for node in view["Node"])


def pods_not_running(view, bare_pods):
    """The pods that wait, those of the `bare_pods` that are gone, and whether any workload lacks pods besides."""
    complaints = [
        f"{key_of(pod)} is {pod['status']['phase']} ({condition(pod, 'PodScheduled').get('message', 'bound')})"
        for pod in view["Pod"]
        if not is_running(pod)
    ]
    complaints += [f"{key} is gone" for key in sorted(set(map(key_of, bare_pods)) - set(map(key_of, view["Pod"])))]
    if not complaints and not is_fully_up(view):
        failed = [f"Job {key_of(job)} has failed" for job in view["Job"] if condition(job, "Failed")]
        return failed or ["a workload lacks some of its pods"]
    return complaints


def rollouts_unfinished(before, after):
    """The new and the changed workloads that `kubectl rollout status` would still be waiting for."""
    unchanged = {_version(obj) for kind in ROLLOUT_CHECKS for obj in before[kind]}
    return [
        f"{kind} {key_of(obj)} has not rolled out"
        for kind, has_rolled_out in ROLLOUT_CHECKS.items()
        for obj in after[kind]
        if _version(obj) not in unchanged and not (_is_observed(obj) and has_rolled_out(obj))
    ]


def _version(workload):
    return workload["metadata"]["uid"], workload["metadata"]["generation"]


def _counts(workload):
    return Counter({name: value for name, value in workload["status"].items() if isinstance(value, int)})


def _is_observed(workload):
    return _counts(workload)["observedGeneration"] >= workload["metadata"]["generation"]


def _deployment_has_rolled_out(deployment):
    counts = _counts(deployment)
    wanted = deployment["spec"]["replicas"]
    return counts["replicas"] == counts["updatedReplicas"] == counts["availableReplicas"] == wanted


def _stateful_set_has_rolled_out(stateful_set):
    counts = _counts(stateful_set)
    wanted = stateful_set["spec"]["replicas"]
    partition = dig(stateful_set, "spec", "updateStrategy", "rollingUpdate", "partition", default=0)
    return counts["readyReplicas"] == wanted and counts["updatedReplicas"] >= wanted - partition


def _daemon_set_has_rolled_out(daemon_set):
    counts = _counts(daemon_set)
    return min(counts["updatedNumberScheduled"], counts["numberAvailable"]) >= counts["desiredNumberScheduled"]


ROLLOUT_CHECKS = {
    "Deployment": _deployment_has_rolled_out,
    "StatefulSet": _stateful_set_has_rolled_out,
    "DaemonSet": _daemon_set_has_rolled_out,
}
