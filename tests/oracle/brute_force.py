"""Try every assignment in every binding order."""

import json

from tests.oracle.world import World


class BruteForce:
    """All that valid plans can reach. It suits about eight pending pods on four nodes.

    The filters depend on where pods are and not on how they got there, so it is enough to visit each reachable state
    once. Pods that differ only in name are bound in the order of the input.
    """

    def __init__(self, objects):
        self.world = world = World(objects)
        self.assignments = []
        """One for each outcome: pod name -> node name, in an order that passes."""
        alike = {}
        for pod in world.pending.values():
            alike.setdefault(json.dumps([pod.namespace, pod.labels, pod.annotations, pod.owner, pod.spec]), []).append(
                pod
            )
        groups = list(alike.values())
        start = ((),) * len(groups)
        seen, stack = {start}, [(start, [])]
        while stack:
            state, steps = stack.pop()
            if not world.short_gangs([pod for pod, _ in steps]):
                self.assignments.append({pod.name: node.name for pod, node in steps})
            placed = world.bound + steps
            for index, (group, hosts) in enumerate(zip(groups, state, strict=True)):
                if len(hosts) == len(group):
                    continue
                pod = group[len(hosts)]
                for node in world.nodes.values():
                    after = (*state[:index], tuple(sorted((*hosts, node.name))), *state[index + 1 :])
                    if after not in seen and not world.refusal(pod, node, placed):
                        seen.add(after)
                        stack.append((after, [*steps, (pod, node)]))

    @property
    def places_all(self):
        return any(len(assignment) == len(self.world.pending) for assignment in self.assignments)

    def outcomes(self, maximize="pods"):
        """Priority -> value, highest first, for each set of pods that can be admitted together."""
        admissible = {frozenset(assignment) for assignment in self.assignments}
        return [self.world.values([self.world.pending[name] for name in names], maximize) for names in admissible]

    def optimum(self, maximize="pods"):
        """Priority -> value in the lexicographically best outcome, highest first."""
        return max(self.outcomes(maximize), key=lambda outcome: list(outcome.values()))

    def best(self, priority, floors, maximize="pods"):
        """The most that one tier can have while each tier of `floors` (priority -> value) has at least its value."""
        outcomes = self.outcomes(maximize)
        return max(outcome[priority] for outcome in outcomes if all(outcome[p] >= v for p, v in floors.items()))
