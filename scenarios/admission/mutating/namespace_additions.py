"""What admission is expected to add to a workload whose own pods do not show it, going by the rest of its namespace."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from podfit.scenarios.admission.mutating.additions import Sidecar
from podfit.scenarios.admission.observations import NamespaceObservation, Observations, WorkloadObservation
from podfit.scenarios.kinds import api

_ENOUGH_WITNESSES = 2
"""What a single workload got may follow from a label or an annotation of its own, and not from its namespace."""


class ExpectedAdditions(NamedTuple):
    """Containers, by name, and scheduling rules that a new pod gets beyond its template."""

    sidecars: Mapping[str, Sidecar] = {}
    tolerations: tuple[api.Toleration, ...] = ()
    node_selector: Mapping[str, str] = {}

    def found_in(self, spec: api.PodSpec) -> ExpectedAdditions:
        names = {each.name for each in spec.all_containers}
        return ExpectedAdditions(
            {name: each for name, each in self.sidecars.items() if name in names},
            tuple(each for each in self.tolerations if each in spec.tolerations),
            {key: value for key, value in self.node_selector.items() if spec.node_selector.get(key) == value},
        )

    def without(self, other: ExpectedAdditions) -> ExpectedAdditions:
        return ExpectedAdditions(
            {name: each for name, each in self.sidecars.items() if name not in other.sidecars},
            tuple(each for each in self.tolerations if each not in other.tolerations),
            {key: value for key, value in self.node_selector.items() if other.node_selector.get(key) != value},
        )


class NamespaceAdditions:
    def __init__(self, observations: Observations) -> None:
        self._namespaces = observations.namespaces

    def expected(
        self, namespace: str, workload: WorkloadObservation | None
    ) -> tuple[ExpectedAdditions, ExpectedAdditions]:
        """What every workload of the namespace got, and the part of that which is in doubt.

        A workload that has pods is expected to get only what they have.
        """
        if namespace not in self._namespaces:
            return ExpectedAdditions(), ExpectedAdditions()
        observed = self._namespaces[namespace]
        expected = _added_to_all(observed)
        if workload is not None:
            for pod in workload.pods:
                expected = expected.found_in(pod.spec)
            return expected, ExpectedAdditions()
        if observed.witnesses >= _ENOUGH_WITNESSES:
            return expected, ExpectedAdditions()
        return expected, expected.without(self._added_everywhere)

    @cached_property
    def _added_everywhere(self) -> ExpectedAdditions:
        """Most webhooks pass over `kube-system`."""
        namespaces = [each for name, each in self._namespaces.items() if name != "kube-system"]
        cluster = NamespaceObservation([workload for each in namespaces for workload in each.workloads])
        return _added_to_all(cluster) if cluster.witnesses >= _ENOUGH_WITNESSES else ExpectedAdditions()


def _added_to_all(observed: NamespaceObservation) -> ExpectedAdditions:
    return ExpectedAdditions(observed.sidecars, tuple(observed.tolerations.values()), observed.node_selector)
