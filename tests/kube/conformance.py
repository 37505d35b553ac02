"""Compare podfit, and the plain checker, with what the real scheduler did."""

from collections import Counter

import podfit
from tests.builders import GANG_LABEL, as_list, csi_driver
from tests.kube.clusters import DRIVERS
from tests.kube.referee import trace, verify
from tests.oracle import World, bind, faults
from tests.oracle.objects import key_of

NO_ATTACHING = [csi_driver(name, attachRequired=False) for name in DRIVERS]
"""podfit also keeps the pods of a ReadWriteOnce disk on one node, which is no rule of the scheduler's."""


def check(plane, objects):
    """Everything on one cluster. Returns the sentences of disagreement, and counts of what was compared."""
    attempts = trace(plane, objects)
    found, counts = disagreements(objects, attempts), Counter(clusters=1)
    for attempt in attempts:
        counts["attempts"] += 1
        counts["messages"] += "message" in attempt
        counts["scores"] += sum(map(len, attempt["scores"].values()))
    for policy in ("kube", "optimal"):
        answer = podfit.place(podfit.load(*objects, *NO_ATTACHING), policy=policy, fixes=False, time_limit=1)
        placements = answer.to_dict()["placements"]
        refused = verify(plane, objects, placements, top_scored=policy == "kube")
        refused += faults(objects + NO_ATTACHING, placements)
        found += [f"{policy} policy: {sentence}" for sentence in refused]
        counts[f"{policy} placements"] += len(placements)
    return found, counts


def disagreements(objects, attempts):
    """Follow a trace, and at each attempt compare the feasible nodes, each plugin's scores and the message."""
    found, placements, world = [], [], World(objects + NO_ATTACHING)
    for step, attempt in enumerate(attempts):
        pod = attempt["pod"]
        cluster = podfit.load(as_list(at_turn_of(pod, bind(objects, placements)) + NO_ATTACHING))
        feasible, scores = ranking(cluster, pod)
        pairs = {
            "feasible nodes": (feasible, attempt["feasible"]),
            "the plain checker's feasible nodes": (world.feasible(pod), attempt["feasible"]),
        }
        if feasible == attempt["feasible"] and len(feasible) > 1:
            # The scheduler leaves out a plugin that has nothing to say.
            zeros = [0] * len(feasible)
            for plugin in sorted({*scores, *attempt["scores"]}):
                pairs[plugin] = scores.get(plugin, zeros), attempt["scores"].get(plugin, zeros)
        if "message" in attempt:
            unplaced = podfit.place(cluster, policy="kube", fixes=False).to_dict()["unplaced"]
            pairs["message"] = [row["message"] for row in unplaced], [attempt["message"]]
        else:
            placements.append(attempt)
            world.bound.append((world.pending[pod], world.nodes[attempt["node"]]))
        found += [
            f"step {step}, {pod}, {what}: {ours}, but kube-scheduler has {theirs}"
            for what, (ours, theirs) in pairs.items()
            if ours != theirs
        ]
    return found


def at_turn_of(pod, objects):
    """The cluster with `pod` as its only pending pod, and no gangs, as the scheduler sees it."""

    def alone(obj):
        labels = {key: value for key, value in obj["metadata"].get("labels", {}).items() if key != GANG_LABEL}
        return {**obj, "metadata": {**obj["metadata"], "labels": labels}}

    return [
        alone(obj) if obj["kind"] == "Pod" else obj
        for obj in objects
        if obj["kind"] != "PodGroup" and (obj["kind"] != "Pod" or obj["spec"].get("nodeName") or key_of(obj) == pod)
    ]


def ranking(cluster, pod):
    """What `explain` says, in the form of a trace: the sorted feasible nodes, and plugin -> the score of each."""
    rows = [row for row in podfit.explain(cluster, pod).to_dict()["nodes"] if row["feasible"]]
    rows.sort(key=lambda row: row["node"])
    plugins = {plugin for row in rows for plugin in row["scores"]}
    return [row["node"] for row in rows], {plugin: [row["scores"][plugin] for row in rows] for plugin in plugins}
