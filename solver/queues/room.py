"""The nodes as Kueue's topology-aware scheduling sees them: it admits only what it can pack on a flavor's nodes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Pod, Snapshot
from podfit.encoding.queues import Queues
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.local.packing import PackingRanking
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem
from podfit.solver.queues.membership import Members, as_submitted, flavor_choices, pod_set_name, released
from podfit.solver.queues.workloads import FlavorAssignment, QueuedWorkload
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
        """With a signature for each queued pod under each choice of flavors."""
        variants = {}
        for members in self._members.values():
            for template in {id(pod.template): pod.template for pod in members.pods}.values():
                submitted = as_submitted(template, members.record, self._queues)
                for flavors in flavor_choices(template, self._queues):
                    if (key := (id(template), frozenset(flavors))) not in variants:
                        variants[key] = Pod("", released(submitted, flavors, self._queues))
        prepared = Prepared(dataclasses.replace(self._snapshot, foreseen=tuple(variants.values())))
        self._signature_of = dict(zip(variants, prepared.encoding.signatures.of_foreseen.tolist(), strict=True))
        row_of = {name: row for row, name in enumerate(prepared.names(prepared.bound_pods))}
        for workload, members in self._members.items():
            if rows := [row_of[pod.name] for pod in members.pods if pod.name in row_of]:
                self._placed[workload] = prepared.bound[np.array(rows)]
        return prepared.problem.start

    def _plan(self, workload: QueuedWorkload, assignment: FlavorAssignment) -> Bindings | None:
        """Its pods, packed tightly; None unless all have a node."""
        signatures = []
        for pod_set, flavors, count in zip(workload.pod_sets, assignment.flavors, assignment.pods, strict=True):
            pods = [pod for pod in self._members[workload].pods if pod_set_name(pod.template) == pod_set.name]
            signatures += [self._signature_of[id(pod.template), frozenset(flavors)] for pod in pods[:count]]
        if not signatures:
            return Bindings()
        problem = Problem(self._state, np.array(signatures, np.int64), self._snapshot.gangs)
        budget = Budget(math.inf, deterministic=True)
        plan = sequential_pass(problem, budget, ranking=PackingRanking(problem, True)).plan
        return plan if len(plan) == len(signatures) else None
