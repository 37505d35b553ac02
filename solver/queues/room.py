"""The nodes as Kueue's topology-aware scheduling sees them: it admits only what it can pack on a flavor's nodes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Pod, Snapshot, distinct_templates
from podfit.encoding.queues import Queues
from podfit.encoding.spec import HOSTNAME
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.local.packing import PackingRanking
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem
from podfit.solver.queues.membership import Members, flavor_choices, pod_set_name
from podfit.solver.queues.templates import as_admitted, as_submitted
from podfit.solver.queues.topology_fit import TopologyTree
from podfit.solver.queues.workloads import FlavorAssignment, PodSet, QueuedWorkload
from podfit.solver.sequential.scheduler import sequential_pass


class NodeRoom:
    """The `TopologyRoom` of a snapshot. It encodes the cluster only once it is asked something."""

    def __init__(self, snapshot: Snapshot, queues: Queues, members: Mapping[QueuedWorkload, Members]) -> None:
        self._snapshot = snapshot
        self._queues = queues
        self._members = members
        self._placed: dict[QueuedWorkload, Bindings] = {}
        self._signature_of: dict[tuple[int, frozenset[str]], int] = {}
        """By the id of a template and the names of its flavors."""
        self._changes: list[tuple[QueuedWorkload, FlavorAssignment | None]] = []
        """The admissions and evictions that the state does not show yet."""
        self._trees: dict[tuple[str, ...], TopologyTree] = {}
        self.packed: set[QueuedWorkload] = set()
        """The workloads under a Topology that were packed tightly, as Kueue's way of placing them is not modelled."""

    def fits(self, workload: QueuedWorkload, assignment: FlavorAssignment, without: Collection[QueuedWorkload]) -> bool:
        state = self._current_state()
        gone = Bindings.join([self._placed[each] for each in without if each in self._placed])
        state.remove(gone)
        plan = self._plan(workload, assignment)
        state.add(gone)
        return plan is not None

    def occupy(self, workload: QueuedWorkload) -> None:
        self._changes.append((workload, workload.assignment))

    def vacate(self, workload: QueuedWorkload) -> None:
        self._changes.append((workload, None))

    def _current_state(self) -> State:
        state = self._state
        for workload, assignment in self._changes:
            if workload in self._placed:
                state.remove(self._placed.pop(workload))
            if assignment and (plan := self._plan(workload, assignment)):
                self._placed[workload] = state.add(plan)
        self._changes.clear()
        return state

    @cached_property
    def _state(self) -> State:
        """The nodes with their bound pods. It has a signature for each queued pod under each choice of flavors."""
        variants = {}
        for members in self._members.values():
            for template in distinct_templates(members.pods):
                submitted = as_submitted(template, members.record, self._queues)
                for flavors in flavor_choices(template, self._queues):
                    if (key := (id(template), frozenset(flavors))) not in variants:
                        variants[key] = Pod("", as_admitted(submitted, flavors, self._queues))
        prepared = Prepared(dataclasses.replace(self._snapshot, foreseen=tuple(variants.values())))
        self._signature_of = dict(zip(variants, prepared.encoding.signatures.of_foreseen.tolist(), strict=True))
        row_of = {name: row for row, name in enumerate(prepared.names(prepared.bound_pods))}
        for workload, members in self._members.items():
            if rows := [row_of[pod.name] for pod in members.pods if pod.name in row_of]:
                self._placed[workload] = prepared.bound[np.array(rows)]
        return prepared.problem.start

    def _plan(self, workload: QueuedWorkload, assignment: FlavorAssignment) -> Bindings | None:
        """Nodes for the workload's pods; None unless all get one."""
        signatures = []
        for pod_set, flavors, count in zip(workload.pod_sets, assignment.flavors, assignment.pods, strict=True):
            pods = [pod for pod in self._members[workload].pods if pod_set_name(pod.template) == pod_set.name]
            signatures.append([self._signature_of[id(pod.template), frozenset(flavors)] for pod in pods[:count]])
        if not any(signatures):
            return Bindings()
        trees = [
            tree
            for each in zip(workload.pod_sets, assignment.flavors, signatures, strict=True)
            if (tree := self._tree_for(*each))
        ]
        if len(trees) == len(signatures):
            return self._as_kueue_assigns(workload.pod_sets, signatures, trees)
        if any(self._levels_of(each) is not None for each in assignment.flavors):
            self.packed.add(workload)
        queue = np.array([each for part in signatures for each in part], np.int64)
        problem = Problem(self._state, queue, self._snapshot.gangs)
        budget = Budget(math.inf, deterministic=True)
        plan = sequential_pass(problem, budget, ranking=PackingRanking(problem, True)).plan
        return plan if len(plan) == len(queue) else None

    def _as_kueue_assigns(
        self, pod_sets: Sequence[PodSet], signatures: Sequence[list[int]], trees: Sequence[TopologyTree]
    ) -> Bindings | None:
        """One pod set after another, with no going back."""
        state = self._state
        parts = []
        for pod_set, pods, tree in zip(pod_sets, signatures, trees, strict=True):
            nodes = tree.nodes_for(len(pods), state.copies(pods[0]), pod_set.topology_mode, pod_set.topology)
            if nodes is None:
                break
            parts.append(state.add(Bindings.of(pods[0], nodes)))
        plan = Bindings.join(parts)
        state.remove(plan)
        return plan if len(parts) == len(pod_sets) else None

    def _tree_for(self, pod_set: PodSet, flavors: Sequence[str], signatures: Sequence[int]) -> TopologyTree | None:
        """None for a pod set that has slices or a leader, and under a Topology that does not end in the host."""
        levels = self._levels_of(flavors)
        if not levels or levels[-1] != HOSTNAME or pod_set.topology_mode == "sliced" or len(set(signatures)) != 1:
            return None
        if levels not in self._trees:
            self._trees[levels] = TopologyTree(self._state.encoding.nodes.nodes, levels)
        return self._trees[levels]

    def _levels_of(self, flavors: Sequence[str]) -> tuple[str, ...] | None:
        """The levels of the flavors' Topology: None if none has one, and empty if the input lacks it."""
        known = filter(None, map(self._queues.flavors.get, flavors))
        return next((each.levels for each in known if each.topology), None)
