"""Seeded random queues and jobs, on which the decisions of a real Kueue are recorded.

Changing what a seed gives makes the recording useless, and the test of its digest says so.
"""

import random
from typing import NamedTuple

from tests.builders import node_affinity, resource, taint, toleration
from tests.queues.objects import GPU, VERSION, flavor, group, job, priority

PRIORITIES = {"low": 1, "mid": 5, "high": 9}
FLAVORS = ("a", "b", "c")
SHARED = [
    flavor("a", {"model": "a"}),
    flavor("b", {"model": "b"}),
    flavor("c", {"model": "c"}, nodeTaints=[taint("spot")]),
    flavor("plain"),
    *(priority(name, value) for name, value in PRIORITIES.items()),
]
"""The objects that all cases have."""
MOST_JOBS = 9


class Case(NamedTuple):
    namespace: str
    queues: list
    """Its Cohorts, ClusterQueues and LocalQueues."""
    one_by_one: list
    """Jobs of which each comes once Kueue has dealt with the one before."""
    at_once: list
    """Jobs that then reach the scheduler together."""


def random_case(seed):
    draw = random.Random(seed)
    name = f"s{seed}"
    flavors = FLAVORS[: draw.choice([1, 1, 2, 2, 3])]
    layout = draw.choice(["gpu", "gpu", "together", "apart", "pods"])
    depth = draw.choice([0, 1, 1, 1, 2, 2])
    cohorts = [[], ["top"], ["left", "right", "top"]][depth]
    objects = [_cohort(draw, name, each, flavors, layout) for each in cohorts]
    names = [f"q{number}" for number in range(draw.randint(2, 4) if depth else draw.randint(1, 2))]
    for each in names:
        spec = _queue_spec(draw, flavors, layout, bool(depth))
        if depth:
            spec["cohortName"] = f"{name}-{draw.choice(cohorts)}"
        objects.append(resource(VERSION, "ClusterQueue", f"{name}-{each}", spec=spec))
        objects.append(resource(VERSION, "LocalQueue", each, name, spec={"clusterQueue": f"{name}-{each}"}))
    # The early jobs crowd into few queues, so that those borrow and the later ones have something to reclaim.
    crowded = names[: draw.randint(1, len(names))]
    early = [
        _job(draw, f"early{number}", name, draw.choice(crowded), flavors, layout, ["low", "low", "mid", "mid", "high"])
        for number in range(draw.randint(3, MOST_JOBS))
    ]
    late = [
        _job(draw, f"late{number}", name, draw.choice(names), flavors, layout, ["low", "mid", "mid", "high", "high"])
        for number in range(draw.randint(1, 4))
    ]
    return Case(name, objects, early, late)


def _quota(draw, sizes, in_cohort):
    quota = {"nominalQuota": draw.choice(sizes)}
    if in_cohort and draw.random() < 0.25:
        quota["borrowingLimit"] = draw.randint(0, max(sizes))
    if in_cohort and draw.random() < 0.25:
        quota["lendingLimit"] = draw.randint(0, quota["nominalQuota"])
    return quota


def _groups(draw, flavors, layout, in_cohort, gpus=(0, 2, 4, 4, 6, 8)):
    by_flavor = {each: {GPU: _quota(draw, gpus, in_cohort)} for each in draw.sample(flavors, len(flavors))}
    for quotas in by_flavor.values() if layout in ("together", "pods") else ():
        quotas["cpu" if layout == "together" else "pods"] = _quota(draw, (4, 8, 12), in_cohort)
    groups = [group(by_flavor)]
    if layout == "apart":
        groups.append(group({"plain": {"cpu": _quota(draw, (6, 12, 20), in_cohort)}}))
    return groups


def _cohort(draw, case, name, flavors, layout):
    spec = {"fairSharing": {"weight": draw.choice([1, 1, 2])}}
    if name != "top":
        spec["parentName"] = f"{case}-top"
    if draw.random() < 0.3:
        spec["resourceGroups"] = _groups(draw, flavors, layout, name != "top", gpus=(0, 2, 4))
    return resource(VERSION, "Cohort", f"{case}-{name}", spec=spec)


def _queue_spec(draw, flavors, layout, in_cohort):
    preemption = {
        "withinClusterQueue": draw.choice(["Never", "LowerPriority", "LowerPriority", "LowerOrNewerEqualPriority"]),
        "reclaimWithinCohort": draw.choice(["Never", "LowerPriority", "Any", "Any"]),
    }
    if preemption["reclaimWithinCohort"] != "Never" and draw.random() < 0.35:
        threshold = {"maxPriorityThreshold": 1} if draw.random() < 0.5 else {}
        preemption["borrowWithinCohort"] = {"policy": "LowerPriority", **threshold}
    fungibility = {key: draw.choice(["MayStopSearch", "TryNextFlavor"]) for key in ("whenCanBorrow", "whenCanPreempt")}
    if set(fungibility.values()) == {"TryNextFlavor"}:
        fungibility["preference"] = draw.choice(["BorrowingOverPreemption", "PreemptionOverBorrowing"])
    return {
        "namespaceSelector": {} if draw.random() < 0.96 else {"matchLabels": {"team": "other"}},
        "queueingStrategy": draw.choice(["BestEffortFIFO", "BestEffortFIFO", "StrictFIFO"]),
        "stopPolicy": "None" if draw.random() < 0.95 else "Hold",
        "resourceGroups": _groups(draw, flavors, layout, in_cohort),
        "preemption": preemption,
        "flavorFungibility": fungibility,
        "fairSharing": {"weight": draw.choice([1, 1, 2, 3])},
    }


def _job(draw, name, namespace, queue, flavors, layout, priorities):
    fields = {}
    if layout in ("together", "apart") or draw.random() < 0.02:
        fields["cpu"] = draw.choice([1, 1, 2])
    if (chance := draw.random()) < 0.12:
        fields["nodeSelector"] = {"model": draw.choice(flavors)}
    elif chance < 0.2 and len(flavors) > 1:
        fields["affinity"] = node_affinity("model", "NotIn", draw.choice(flavors))
    if draw.random() < 0.6:
        fields["tolerations"] = [toleration("spot")]
    pods = draw.choice([1, 1, 2, 2, 3, 4])
    least = draw.randint(1, pods - 1) if pods > 1 and draw.random() < 0.15 else None
    return job(name, queue, pods, draw.choice([1, 1, 2]), draw.choice(priorities), namespace, least, **fields)
