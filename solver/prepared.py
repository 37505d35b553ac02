"""From a snapshot to the solver's problem, and from its arrays back to pods."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.encode import Encoding
from podfit.encoding.gangs import with_history
from podfit.encoding.model import Snapshot, workload_name
from podfit.encoding.state import bound_state
from podfit.solver.implied_limits import implied_columns
from podfit.solver.problem import NOWHERE, Problem
from podfit.solver.sequential.daemons import charge_daemons, order_may_matter, refused_for_good


class Prepared:
    """A snapshot's encoding, and the problem of placing its pending pods.

    Arrays of pods hold indices into `snapshot.pods`. Pending DaemonSet pods are charged to their nodes before all
    others, unless the snapshot queues them: see `prepare_in_queue_order`.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.encoding = Encoding(snapshot)
        if implied := implied_columns(self.encoding):
            self.encoding = Encoding(snapshot, implied)
        state, self.bound_pods, self.bound = bound_state(self.encoding)
        self.signature_of = self.encoding.signatures.of_pod
        pending = self.by_priority(np.flatnonzero(self.encoding.node_of_pod == -1))
        daemon = np.array([template.daemon for template in self.encoding.templates], bool)
        targeted = (daemon & ~self.encoding.is_queued_daemon)[self.signature_of[pending]]
        targeted[targeted] = [
            snapshot.pods[pod].target in self.encoding.nodes.index for pod in pending[targeted].tolist()
        ]
        daemons = pending[targeted]
        charged, self.daemons = charge_daemons(state, self.signature_of[daemons], self.targets(daemons))
        self.daemon_pods = daemons[charged]
        """The charged pods. `daemons` has their bindings."""
        self.stuck_daemons = np.delete(daemons, charged)
        """Those that their nodes refused."""
        self.queued = pending[~targeted]
        """The pods of `problem.queue`."""
        self.problem = Problem(state, self.signature_of[self.queued], with_history(snapshot))

    def by_priority(self, pods: Ints) -> Ints:
        """In queue order: the highest priority first, and otherwise as given."""
        return pods[np.argsort(-self.encoding.priority[self.signature_of[pods]], kind="stable")]

    def targets(self, daemons: Ints) -> Ints:
        """The node that each of the DaemonSet pods is for."""
        return np.array(
            [self.encoding.nodes.index[self.snapshot.pods[pod].target] for pod in daemons.tolist()], np.int64
        )

    def targets_or_nowhere(self, pending: Ints) -> Ints:
        """For each of the pending pods that are not charged, the node that it is for; `NOWHERE` if it has a choice."""
        is_daemon = self.encoding.is_queued_daemon[self.signature_of[pending]] | np.isin(pending, self.stuck_daemons)
        targets = np.full(len(pending), NOWHERE)
        targets[is_daemon] = self.targets(pending[is_daemon])
        return targets

    def problem_of(self, pods: Ints) -> Problem:
        """The problem of placing only those pending pods, in that order."""
        return Problem(self.problem.start, self.signature_of[pods], self.problem.gangs)

    def pods_of(self, plan: Bindings) -> Ints:
        """The pod of each step of a plan for `problem`."""
        pods: Ints = self.queued[self.problem.positions(plan)]
        return pods

    @property
    def waiting_daemons(self) -> Ints:
        """The stuck DaemonSet pods that have room, and wait only for other pods, under affinity or spread."""
        stuck = self.stuck_daemons
        waiting: Ints = stuck[~refused_for_good(self.problem.start, self.signature_of[stuck], self.targets(stuck))]
        return waiting

    def names(self, pods: Ints) -> list[str]:
        every = self.snapshot.pods
        return [every[pod].name for pod in pods.tolist()]

    @cached_property
    def workloads(self) -> tuple[list[str], Ints]:
        """The names of the workloads, and (pods,) the workload of each."""
        first_pods, position = self.encoding.signatures.by_template()
        numbers: dict[str, int] = {}
        of_template = [
            numbers.setdefault(workload_name(self.snapshot.pods[pod].template), len(numbers))
            for pod in first_pods.tolist()
        ]
        return list(numbers), np.array(of_template, np.int64)[position]

    @property
    def warnings(self) -> list[str]:
        return list(self.snapshot.warnings)

    def contested_daemons(self, before: int | None = None) -> Ints:
        """The DaemonSet pods that a plan, or kube-scheduler, could treat otherwise than charging them first did.

        Only the pods ahead of index `before` in the snapshot have a claim to their room.
        """
        stuck = self.stuck_daemons
        if not len(self.daemon_pods) and not len(stuck):
            return stuck
        uncharged = self.problem.start
        if len(stuck):
            uncharged = uncharged.copy()
            uncharged.remove(self.daemons)
        hopeful = stuck[~refused_for_good(uncharged, self.signature_of[stuck], self.targets(stuck))]
        daemons = np.concatenate([self.daemon_pods, hopeful])
        pending = self.signature_of[np.concatenate([daemons, self.queued])]
        if len(hopeful) or order_may_matter(self.encoding, self.signature_of[daemons], pending):
            return daemons
        # A pod that is stuck for good may yet get in once running pods make way.
        rivals = np.concatenate([self.queued, stuck])
        rivals = rivals if before is None else rivals[rivals < before]
        priority = self.encoding.priority[self.signature_of]
        outranked: Ints = daemons[priority[daemons] < priority[rivals].max(initial=np.iinfo(np.int64).min)]
        return outranked

    def with_queued(self, daemons: Ints) -> Prepared:
        """The same cluster, in which those DaemonSet pods wait in the queue."""
        if not len(daemons):
            return self
        queued = self.snapshot.queued_daemons.union(self.names(daemons))
        return Prepared(replace(self.snapshot, queued_daemons=queued))


def prepare_in_queue_order(snapshot: Snapshot, before: int | None = None) -> Prepared:
    """A `Prepared` in which a DaemonSet pod is charged first only where that cannot change what fits.

    kube-scheduler takes a pod of higher priority before it, and tries it again once other pods have been bound. Among
    pods of its own priority it does come first. `before` is as for `Prepared.contested_daemons`.
    """
    prepared = Prepared(snapshot)
    return prepared.with_queued(prepared.contested_daemons(before))
