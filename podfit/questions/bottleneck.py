"""Name the resource or the rule that keeps one more pod out."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.constraints import Attraction, Capacity, Filter, Mask
from podfit.encoding.spec import GPU, PODS
from podfit.encoding.state import State

_RULES = {
    "SchedulingGates": "scheduling gates",
    "NodeUnschedulable": "cordon",
    "TaintToleration": "taint",
    "NodeAffinity": "node selector or affinity",
    "NodePorts": "host port",
    "SharedDevices": f"{GPU} on one device",
    "VolumeRestrictions": "ReadWriteOncePod volume",
    "NodeVolumeLimits": "volume attachments",
    "VolumeBinding": "volume location",
    "VolumeZone": "volume location",
    "PodTopologySpread": "topology spread",
    "GangTopology": "gang topology",
}


def _name(rule: Filter, reason: str) -> str:
    if rule.plugin == "NodeResourcesFit":
        return reason.removeprefix("Insufficient ") if reason.startswith("Insufficient ") else PODS
    if rule.plugin == "InterPodAffinity":
        return "pod affinity" if isinstance(rule, Attraction) else "pod anti-affinity"
    return _RULES.get(rule.plugin, rule.plugin)


class Obstacles:
    """What keeps a pod off each node: a fixed rule if there is one, else a resource, else another pod's presence."""

    def __init__(self, state: State, signature: int) -> None:
        rules = state.encoding.rules(signature)
        eligible = rules.allowed & state.present
        found: dict[tuple[int, str], Bools] = {}
        for rule in rules.filters:
            kind = 0 if isinstance(rule, Mask) else 1 if isinstance(rule, Capacity) else 2
            for reason, nodes in rule.refusals(state, signature):
                key = kind, _name(rule, reason)
                found[key] = found.get(key, False) | (nodes & (eligible if kind else state.present))
        # Of two resources that a node lacks, the one that more nodes lack is blamed.
        keys = sorted(found, key=lambda key: (key[0], -np.count_nonzero(found[key]) * bool(key[0])))
        self.names = [name for _, name in keys]
        self.of_node: Ints = np.full(len(eligible), -1)
        """(nodes,): an index into `names`, or -1."""
        for number, key in reversed(list(enumerate(keys))):
            self.of_node[found[key]] = number
        self.nodes: list[int] = np.bincount(self.of_node + 1, minlength=len(keys) + 1)[1:].tolist()
        """How many nodes each of `names` holds for."""
        blamed = [(kind, count, name) for (kind, name), count in zip(keys, self.nodes, strict=True) if count]
        self.chief = max(blamed)[2] if blamed else "" if state.present.any() else "no nodes"
        """A rule that keeps the pod off a node with room; else what most of the nodes that it may use lack."""
