"""What podfit decides for a random case, in the terms in which Kueue's decisions are recorded.

A state has a word for each job so far: `-` if it waits, or else its GPUs' flavor and its number of pods, as in `b3`. A
`!` follows if the job had quota in the state before, and was evicted since.
"""

import hashlib
import json
from collections import Counter

import podfit
from podfit.solver.queues.admitted import admit
from tests.builders import namespace, node
from tests.queues.objects import GPU, PRIORITY, QUEUE, configuration, workload
from tests.queues.random_cases import FLAVORS, PRIORITIES, SHARED


def digest(case):
    return hashlib.blake2b(json.dumps([SHARED, case]).encode(), digest_size=4).hexdigest()


def cluster_of(case, is_fair):
    """With a node for each flavor that has room for everything."""
    nodes = [node(each, cpu=1000, gpu=1000, labels={"model": each}) for each in FLAVORS]
    settings = configuration(fairSharing={}) if is_fair else configuration()
    return [*nodes, namespace(case.namespace), settings, *SHARED, *case.queues]


def name_of(job):
    return f"{job['metadata']['namespace']}/{job['metadata']['name']}"


def word(flavors, is_evicted):
    """`flavors` has that of each pod that is admitted."""
    (flavor,) = set(flavors) or {""}
    return (f"{flavor}{len(flavors)}" if flavors else "-") + "!" * is_evicted


def one_by_one(case, is_fair):
    """The state after each of the early jobs, in a simulation."""
    simulator = podfit.Simulator(cluster_of(case, is_fair))
    states = []
    for count, job in enumerate(case.one_by_one, 1):
        since = simulator.now
        running = {pod.template.gang for pod in simulator._plane.cluster.pods.values() if pod.node}
        simulator.apply(job).advance(60)
        cluster = simulator._plane.cluster
        evicted = {name for time, event, name, *_ in cluster.history.log if event == "Evicted" and time >= since}
        pods = [pod for pod in cluster.pods.values() if pod.node]
        names = map(name_of, case.one_by_one[:count])
        states.append(
            " ".join(
                word([pod.node for pod in pods if pod.template.gang == each], each in evicted & running)
                for each in names
            )
        )
        simulator.advance(1)
    return states


def dumped(case, state, stamps):
    """The early jobs with their Workloads. `stamps` has for each when it got its quota, and the rank of its uid."""
    objects = []
    for number, (job, its_word, (reserved, rank)) in enumerate(
        zip(case.one_by_one, state.split(), stamps, strict=True)
    ):
        labels = job["metadata"]["labels"]
        fields = {"priority": PRIORITIES[labels[PRIORITY]], "created": number, "uid": str(rank)}
        if its_word[0] != "-":
            queue = f"{case.namespace}-{labels[QUEUE]}"
            groups = next(each for each in case.queues if each["metadata"]["name"] == queue)["spec"]["resourceGroups"]
            flavors = {
                name: its_word[0] if GPU in group["coveredResources"] else "plain"
                for group in groups
                for name in group["coveredResources"]
            }
            fields |= {"queue": queue, "flavors": flavors, "pods": int(its_word[1]), "reserved": 100 + reserved}
        objects += [job, workload(job, **fields)]
    return objects


def at_once(case, is_fair, early):
    """The state once the late jobs have come to a cluster with the `early` objects."""
    admitted = admit(podfit.load(cluster_of(case, is_fair), early, case.at_once).snapshot)
    let_through = Counter(pod.template.gang for pod in admitted.snapshot.pods if not pod.template.hold)
    words = {
        each.job: word([min(each.flavors, default="")] * let_through[each.job], bool(each.evicted_for))
        for each in admitted.jobs
    }
    return " ".join(words[name_of(job)] for job in (*case.one_by_one, *case.at_once))
