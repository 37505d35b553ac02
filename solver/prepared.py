"""From a snapshot to the solver's problem, and from its arrays back to pods."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.encode import Encoding
from podfit.encoding.gangs import with_history
from podfit.encoding.model import Snapshot, workload_name
from podfit.encoding.state import bound_state
from podfit.solver.implied_limits import implied_columns
from podfit.solver.problem import Problem
from podfit.solver.sequential.daemons import charge_daemons


class Prepared:
    """Arrays of pods hold indices into `snapshot.pods`. Pending DaemonSet pods are charged before all others."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.encoding = Encoding(snapshot)
        if implied := implied_columns(self.encoding):
            self.encoding = Encoding(snapshot, implied)
        state, self.bound_pods, self.bound = bound_state(self.encoding)
        self.signature_of = self.encoding.signatures.of_pod
        pending = self.by_priority(np.flatnonzero(self.encoding.node_of_pod == -1))
        daemon = np.array([template.daemon for template in self.encoding.templates], bool)
        targeted = daemon[self.signature_of[pending]]
        targeted[targeted] = [
            snapshot.pods[pod].target in self.encoding.nodes.index for pod in pending[targeted].tolist()
        ]
        daemons = pending[targeted]
        charged, self.daemons = charge_daemons(state, self.signature_of[daemons], self.targets(daemons))
        self.daemon_pods = daemons[charged]
        self.stuck_daemons = np.delete(daemons, charged)
        self.queued = pending[~targeted]
        """The pods of `problem.queue`."""
        self.problem = Problem(state, self.signature_of[self.queued], with_history(snapshot))

    def by_priority(self, pods: Ints) -> Ints:
        """In queue order: the highest priority first, and otherwise as given."""
        return pods[np.argsort(-self.encoding.priority[self.signature_of[pods]], kind="stable")]

    def targets(self, daemons: Ints) -> Ints:
        return np.array(
            [self.encoding.nodes.index[self.snapshot.pods[pod].target] for pod in daemons.tolist()], np.int64
        )

    def names(self, pods: Ints) -> list[str]:
        every = self.snapshot.pods
        return [every[pod].name for pod in pods.tolist()]

    @cached_property
    def workloads(self) -> tuple[list[str], Ints]:
        """The names of the workloads, and (pods,) the workload of each."""
        twins, twin = np.unique(self.encoding.signatures.twin_of_pod, return_inverse=True)
        numbers: dict[str, int] = {}
        of_twin = [
            numbers.setdefault(workload_name(self.snapshot.pods[pod].template), len(numbers)) for pod in twins.tolist()
        ]
        return list(numbers), np.array(of_twin, np.int64)[twin]

    @property
    def warnings(self) -> list[str]:
        snapshot = self.snapshot
        devices = self.encoding.devices
        guessed = devices and any(pod.node and pod.template.spec.gpu_share and not pod.devices for pod in snapshot.pods)
        return [
            *snapshot.warnings,
            *["Running pods that share a GPU and do not say which are taken to be packed tightly."] * bool(guessed),
        ]
