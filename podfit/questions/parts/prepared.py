"""From a snapshot to the solver's problem, and from its arrays back to pods."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings, device_numbers
from podfit.encoding.encode import Encoding
from podfit.encoding.gangs import with_history
from podfit.encoding.model import Snapshot, Template
from podfit.encoding.problem import Problem
from podfit.encoding.state import bound_state
from podfit.solver.sequential.daemons import charge_daemons
from podfit.tables import Table

_NAME_LABELS = ("app.kubernetes.io/name", "app", "k8s-app")


class Prepared:
    """Arrays of pods hold indices into `snapshot.pods`. Pending DaemonSet pods are charged before all others."""

    def __init__(self, snapshot: Snapshot, optional: Bools | None = None) -> None:
        self.snapshot, self.encoding = snapshot, Encoding(snapshot)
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
        self.daemon_pods, self.stuck_daemons = daemons[charged], np.delete(daemons, charged)
        self.queued = pending[~targeted]
        """The pods of `problem.queue`."""
        self.problem = Problem(state, self.signature_of[self.queued], with_history(snapshot), optional)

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

    def placements(self, pods: Ints, bindings: Bindings) -> Table:
        """`device` is there when GPUs are shared: a share's GPU by number, or the first of its `devices`."""
        names = self.encoding.nodes.names
        columns = [self.names(pods), [names[node] for node in bindings.node.tolist()]]
        if not self.encoding.devices:
            return Table({"pod": str, "node": str}, columns)
        devices = [device_numbers(bits) for bits in bindings.devices.tolist()]
        shared = [self.encoding.templates[each].spec.gpu_share for each in bindings.signature.tolist()]
        first = [numbers[0] if share and numbers else None for numbers, share in zip(devices, shared, strict=True)]
        return Table({"pod": str, "node": str, "device": int, "devices": list[int]}, [*columns, first, devices])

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
        snapshot, devices = self.snapshot, self.encoding.devices
        guessed = devices and any(pod.node and pod.template.spec.gpu_share and not pod.devices for pod in snapshot.pods)
        return [
            *snapshot.unmodelled,
            *snapshot.warnings,
            *["Running pods that share a GPU and do not say which are taken to be packed tightly."] * bool(guessed),
        ]


def workload_name(template: Template) -> str:
    """Pods with no owner go by their gang or their app label."""
    if template.workload:
        return template.workload.name
    labels = dict(template.labels)
    app = next((labels[key] for key in _NAME_LABELS if key in labels), "(other pods)")
    return template.gang or f"{template.namespace}/{app}"
