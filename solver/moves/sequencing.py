"""Find the steps that lead to a layout."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Ints, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Exclusion, Skew
from podfit.solver.budget import Budget
from podfit.solver.moves.steps import Itinerary, Step, Walk
from podfit.solver.moves.task import NOWHERE, Task
from podfit.solver.verify.ordering import in_order

_MOST_EXPLORED_PODS, _MOST_STATES = 40, 3_000
_Places = tuple[tuple[int, int], ...]
"""The node and the devices of each running pod."""
_Key = tuple[tuple[int, tuple[int, int]], ...]


@dataclass(frozen=True)
class Sequenced:
    itinerary: Itinerary | None
    conclusive: bool
    """No itinerary to that outcome is shorter or, if there is none here, none exists."""
    stuck: Ints = field(default_factory=NO_INTS.copy)
    """The pods that could not get to their places."""


class Sequencer:
    def __init__(self, task: Task) -> None:
        self.task = task
        self._explorers: dict[bytes, _Explorer] = {}
        couplings, traits_of = task.couplings, task.encoding.signatures.traits_of
        wide = [
            each for each in couplings.holders if not isinstance(each, Exclusion) or not each.counter.topology.per_node
        ]
        self._tied: Bools = np.isin(traits_of, [traits for each in wide for traits in couplings.involved(each)])
        """(signatures,): those that matter beyond their own node."""
        self._opaque = bool(task.encoding.opaque_filters(task.signature))
        self._tied |= self._opaque

    def __call__(self, layout: Bindings, budget: Budget, thorough: bool = False) -> Sequenced:
        """With `thorough`, a small task whose pods cannot all go straight to their places is searched in full."""
        task = self.task
        if task.breach(layout):
            return Sequenced(None, True)
        layout = task.tidied(layout)
        displaced, walk = np.flatnonzero(task.displaced(layout)), Walk(task, task.used(layout))
        budget.count(5e-4 + 3e-7 * len(layout))
        if task.evicting:
            walk.lift_all(displaced)
            return self._finish(walk, layout, [(pod, NOWHERE, 0) for pod in displaced.tolist()], budget)
        # These free no room that another move needs, and nothing else depends on when they go.
        receives = np.bincount(layout.node[displaced], minlength=len(walk.open)) > 0
        easy = ~receives[task.initial.node[displaced]] & ~self._tied[task.signature[displaced]]
        steps, stuck = self._greedily(walk, layout, displaced[~easy], receives, budget)
        if thorough and (len(stuck) or len(steps) > np.count_nonzero(~easy)) and len(task.homes) <= _MOST_EXPLORED_PODS:
            explored = self._exhaustively(layout, budget)
            if explored.conclusive or explored.itinerary:
                return explored
        if len(stuck):
            return Sequenced(None, False, stuck)
        last = displaced[easy]
        last = last[np.argsort(task.initial.node[last], kind="stable")]
        walk.lift_all(last)
        if len(stuck := walk.refused(last, layout)):
            return Sequenced(None, False, stuck)
        walk.state.add(layout[last])
        steps += zip(last.tolist(), layout.node[last].tolist(), layout.devices[last].tolist(), strict=True)
        found = self._finish(walk, layout, steps, budget)
        return found if len(steps) == len(displaced) else Sequenced(found.itinerary, False, found.stuck)

    def _finish(self, walk: Walk, layout: Bindings, steps: list[Step], budget: Budget) -> Sequenced:
        """Bind the pending pods."""
        task, pods = self.task, np.flatnonzero(self.task.admitted(layout))
        if len(pods):
            ordered = in_order(task.problem, task.couplings, layout[pods], walk.state, budget)
            # Equal pods take the places of their signature in the order of binding.
            slots, theirs = layout[pods], ordered.pods
            order = np.empty_like(pods)
            order[np.lexsort((theirs.devices, theirs.node, theirs.signature))] = np.lexsort(
                (slots.devices, slots.node, slots.signature)
            )
            pods = pods[order]
            if len(stuck := walk.refused(pods, layout)):
                simple = all(map(task.couplings.is_simple, set(task.couplings.ordering_groups.values())))
                return Sequenced(None, bool(ordered.impossible) or (simple and not self._opaque), stuck)
        return Sequenced(Itinerary(layout, np.array(steps, np.int64).reshape(-1, 3), pods), True)

    def _greedily(
        self, walk: Walk, layout: Bindings, pods: Ints, receives: Bools, budget: Budget
    ) -> tuple[list[Step], Ints]:
        """The steps, and the pods that are left. Pods that free room for others go first, while there is most slack."""
        task, steps = self.task, list[Step]()
        pods = pods[np.argsort(self._turns(layout, pods), kind="stable")]
        goals: list[Step] = list(
            zip(pods.tolist(), layout.node[pods].tolist(), layout.devices[pods].tolist(), strict=True)
        )
        left = [goal for goal in goals if receives[task.initial.node[goal[0]]]]
        later = [goal for goal in goals if not receives[task.initial.node[goal[0]]]]
        parked: set[int] = set()
        demand, free = task.encoding.resources.demand[task.signature[pods]], walk.state.free
        needs = {
            pod: np.where(need > 0, need, np.iinfo(np.int64).min)
            for pod, need in zip(pods.tolist(), demand, strict=True)
        }

        def carry_out(goals: list[Step]) -> list[Step]:
            failed: list[Step] = []
            for goal in goals:
                pod, node, _ = goal
                roomy = walk.node[pod] == node or (free[node] >= needs[pod]).all()
                budget.count_arrays(40 if roomy else 3, len(free))
                (steps if roomy and walk.move(*goal) else failed).append(goal)
            return failed

        while (left or later) and budget.left:
            before = len(steps)
            left = carry_out(left)
            if len(steps) == before:
                later = carry_out(later)
            if len(steps) == before:
                if (detour := self._park(walk, left, later, parked, budget)) is None:
                    break
                steps.append(detour)
        return steps, np.array([goal[0] for goal in left + later], np.int64)

    def _turns(self, layout: Bindings, pods: Ints) -> Ints:
        """Pods under a spread constraint take turns among its domains, the one that keeps the fewest first."""
        task, turns = self.task, np.zeros_like(pods)
        if not task.couplings.ordering_groups or not len(pods):
            return turns
        traits = task.encoding.signatures.traits_of[task.signature[pods]]
        for each in task.couplings.touching(np.unique(traits).tolist()):
            if isinstance(each, Skew):
                rows, counted = (
                    np.flatnonzero(np.isin(traits, list(task.couplings.members[each]))),
                    each.counter.topology.counted,
                )
                kept = task.now.tally(each.counter).copy()
                np.subtract.at(kept, counted[task.initial.node[pods[rows]]], 1)
                domain = counted[layout.node[pods[rows]]]
                turns[rows] = kept[domain] + ranks_within(domain)
        return turns

    def _park(self, walk: Walk, left: list[Step], later: list[Step], parked: set[int], budget: Budget) -> Step | None:
        """Break a ring of pods that wait for each other: one goes to a spare place, and moves on from there."""
        wanted = np.zeros(len(walk.open), bool)
        wanted[[node for _, node, _ in left + later]] = True
        in_ring = np.zeros(len(walk.open), bool)
        in_ring[[node for _, node, _ in left]] = True
        blockers = [pod for pod, _, _ in left if pod not in parked and in_ring[walk.node[pod]]]
        for pod in sorted(blockers, key=lambda pod: -self.task.size[self.task.signature[pod]]):
            budget.count_arrays(40, len(wanted))
            walk.lift(pod)
            options = walk.options(pod)
            options[walk.node[pod]] = False
            if options.any():
                walk.put(pod, int(np.argmax(options * (3 - wanted - in_ring * 1))), 0)
                parked.add(pod)
                return pod, int(walk.node[pod]), int(walk.devices[pod])
            walk.put_back(pod)
        return None

    def _exhaustively(self, layout: Bindings, budget: Budget) -> Sequenced:
        task, used = self.task, self.task.used(layout)
        key = (used & (task.optional | task.choices.closable)).tobytes()
        if key not in self._explorers:
            self._explorers[key] = _Explorer(Walk(task, used))
        explorer, running = self._explorers[key], len(task.homes)
        steps = explorer.path_to(layout[:running], budget)
        if steps is None:
            return Sequenced(None, explorer.exhausted)
        walk = Walk(task, used)
        for step in steps:
            walk.lift(step[0])
            walk.put(*step)
        walk.node[running:], walk.devices[running:] = layout.node[running:], layout.devices[running:]
        return self._finish(walk, Bindings(task.signature, walk.node, walk.devices), steps, budget)


class _Explorer:
    """A breadth-first search of all that steps can reach, which goes on only as far as it is asked to."""

    def __init__(self, walk: Walk) -> None:
        self.walk, self.exhausted = walk, False
        self._signature = walk.task.homes.signature.tolist()
        start = tuple(zip(walk.task.homes.node.tolist(), walk.task.homes.devices.tolist(), strict=True))
        self._paths: dict[_Key, tuple[Step, ...]] = {self._key(start): ()}
        self._frontier = deque([start])
        self._at = start

    def _key(self, places: _Places) -> _Key:
        return tuple(sorted(zip(self._signature, places, strict=True)))

    def path_to(self, outcome: Bindings, budget: Budget) -> list[Step] | None:
        key = self._key(tuple(zip(outcome.node.tolist(), outcome.devices.tolist(), strict=True)))
        while key not in self._paths and self._frontier and len(self._paths) < _MOST_STATES and budget.left:
            places = self._frontier.popleft()
            path = self._paths[self._key(places)]
            for pod, node, devices in self._steps_from(places, budget):
                after = (*places[:pod], (node, devices), *places[pod + 1 :])
                if (reached := self._key(after)) not in self._paths:
                    self._paths[reached] = (*path, (pod, node, devices))
                    self._frontier.append(after)
        self.exhausted = not self._frontier
        return list(self._paths[key]) if key in self._paths else None

    def _steps_from(self, places: _Places, budget: Budget) -> Iterator[Step]:
        walk = self.walk
        changed = [pod for pod, (here, there) in enumerate(zip(self._at, places, strict=True)) if here != there]
        for pod in changed:
            walk.lift(pod)
            walk.put(pod, *places[pod])
        self._at = places
        for pod in {key: pod for pod, key in enumerate(zip(self._signature, places, strict=True))}.values():
            budget.count_arrays(60, len(walk.open))
            walk.lift(pod)
            for node in np.flatnonzero(walk.options(pod)).tolist():
                devices = 0
                if walk.task.encoding.devices:
                    walk.put(pod, node, 0)
                    devices = int(walk.devices[pod])
                    walk.lift(pod)
                yield pod, node, devices
            walk.put(pod, *places[pod])
