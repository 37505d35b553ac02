"""Carries out an upgrade's runbook on plain objects, down every choice of node. It shares no code with the solver."""

import itertools

from tests.builders import HOST, taint
from tests.oracle.objects import key_of
from tests.oracle.world import World

CORDON = taint("node.kubernetes.io/unschedulable")
"""The node controller sets it on a cordoned node. These nodes have no other taint."""


class Stuck(Exception):
    pass


class Cluster:
    """A state is a frozenset of (pod, node). Every pod belongs to the ReplicaSet of its `app`."""

    def __init__(self, objects):
        self.world = World(objects)
        self.pods = {pod.name: pod for pod, _ in self.world.bound} | self.world.pending
        self.start = frozenset((pod.name, node.name) for pod, node in self.world.bound)
        self.old = list(self.world.nodes)
        twins = [_twin(obj) for obj in objects if obj["kind"] == "Node"]
        self.nodes = self.world.nodes | World(twins).nodes

    def choices(self, pod, state, existing, cordoned):
        """The nodes that pass every filter. kube-scheduler takes one of them."""
        self.world.nodes = {name: self.nodes[name] for name in existing}
        for name in existing:
            self.nodes[name].cordoned = name in cordoned
            self.nodes[name].taints = [CORDON] if name in cordoned else []
        placed = [(self.pods[each], self.nodes[node]) for each, node in state]
        return [name for name in sorted(existing) if not self.world.refusal(self.pods[pod], self.nodes[name], placed)]

    def evicted(self, pod, state, existing, cordoned):
        without = frozenset(each for each in state if each[0] != pod)
        return [without | {(pod, node)} for node in self.choices(pod, without, existing, cordoned)]

    def carry_out(self, runbook, choose=lambda pod, states: states, lucky_waves=0):
        """The most extra nodes at once. Raises Stuck if any choice of nodes strands a pod, after the lucky waves."""
        states = {self.start}
        existing = set(self.old)
        cordoned = set()
        surge = 0

        def evict(pod, state):
            after = self.evicted(pod, state, existing, cordoned)
            if not after and number >= lucky_waves:
                raise Stuck(f"no node for {pod}")
            return choose(pod, after)

        def evict_all(workload, state, drained):
            left = [pod for pod, node in state if node in drained and self.workload(pod) == workload]
            if not left:
                return {state}
            return {end for after in evict(min(left), state) for end in evict_all(workload, after, drained)}

        for number, wave in enumerate(runbook.waves):  # noqa: B007
            assert set(wave.gone) <= cordoned
            existing = existing - set(wave.gone) | {node.name for node in wave.new_nodes}
            assert len(existing) >= len(self.old)
            surge = max(surge, len(existing) - len(self.old))
            cordoned |= {*wave.cordoned, *wave.drained}
            for step in wave.evictions:
                assert all((step.pod, step.node) in state for state in states)
                states = {after for state in states for after in evict(step.pod, state)}
            for step in wave.later_evictions:
                states = {end for state in states for end in evict_all(step.workload, state, wave.drained)}
            assert not any(node in wave.drained for state in states for _, node in state)
        assert states
        assert existing == set(self.nodes) - set(self.old)
        return surge

    def workload(self, pod):
        return f"default/{self.pods[pod].labels['app']}"

    def fewest_waves(self, surge):
        """With any waves, any order of evictions and the luckiest nodes; None if even that never finishes."""
        level = {(self.start, frozenset(), frozenset())}
        for waves in range(1, len(self.old) + 1):
            level = {after for each in level for after in self._after_any_wave(*each, surge)}
            if any(len(gone) == len(self.old) for _, gone, _ in level):
                return waves
        return None

    def _after_any_wave(self, state, gone, ahead, surge):
        left = [name for name in self.old if name not in gone]
        for surged in _subsets([name for name in left if name not in ahead], 0, surge - len(ahead)):
            existing = {*left, *(f"new-{name}-1" for name in (*gone, *ahead, *surged))}
            for drained, cordons_all in itertools.product(_subsets(left, 1, len(left)), (False, True)):
                cordoned = left if cordons_all else drained
                seen = {state}
                waiting = [state]
                while waiting:
                    now = waiting.pop()
                    pods = [pod for pod, node in now if node in drained]
                    if not pods:
                        yield now, gone | drained, (ahead | surged) - drained
                    found = {after for pod in pods for after in self.evicted(pod, now, existing, cordoned)} - seen
                    seen |= found
                    waiting += found


def _subsets(names, least, most):
    return [frozenset(each) for size in range(least, most + 1) for each in itertools.combinations(names, size)]


def _twin(node):
    name = f"new-{key_of(node).removeprefix('default/')}-1"
    return {**node, "metadata": {"name": name, "labels": {**node["metadata"]["labels"], HOST: name}}}
