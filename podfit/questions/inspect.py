"""What did you read?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from podfit.answer import Answer, Frame, Section
from podfit.encoding.model import Pod, Snapshot, Template, workload_name
from podfit.encoding.spec import CPU, GPU, MEMORY, WHOLE_DEVICE
from podfit.output.tables import Table
from podfit.output.text import amount, counted

if TYPE_CHECKING:
    from podfit.scenarios.cluster import Cluster


def inspect(cluster: Cluster) -> Inspection:
    """Count what the cluster has and wants."""
    return Inspection(cluster.snapshot, sum(cluster.surge.values()))


def _by_template(pods: list[Pod]) -> list[tuple[Template, int]]:
    templates = {id(pod.template): pod.template for pod in pods}
    return [(templates[key], count) for key, count in Counter(id(pod.template) for pod in pods).items()]


def _requests(groups: list[tuple[Template, int]]) -> dict[str, float]:
    totals: dict[str, float] = {CPU: 0, MEMORY: 0}
    thousandths = 0
    for template, count in groups:
        for name, each in template.spec.requests:
            totals[name] = totals.get(name, 0) + each * count
        if share := template.spec.gpu_share:
            thousandths += max(share.compute, share.memory) * share.devices * count
    if thousandths:
        totals[GPU] = (totals.get(GPU, 0) * WHOLE_DEVICE + thousandths) / WHOLE_DEVICE
    return totals


class Inspection(Answer):
    """The answer of `inspect`. CPU is in millicores, memory in bytes and GPUs in devices."""

    question = "inspect"
    workloads = Frame()
    """`workload`, `kind`, `bound`, `pending`."""
    refused = Frame()
    """`pod`, `message`: pods that the API server would not admit. They are not counted as pending."""

    def __init__(self, snapshot: Snapshot, surge_pods: int) -> None:
        self.surge_pods = surge_pods
        """How many more a rolling update of every Deployment needs. They are pending only with the `surge` option."""
        bound = _by_template([pod for pod in snapshot.pods if pod.node])
        waiting = _by_template([pod for pod in snapshot.pods if not pod.node])
        pending = [(template, count) for template, count in waiting if not template.daemon]
        self.nodes = len(snapshot.nodes)
        self.bound_pods, self.pending_pods = (sum(count for _, count in groups) for groups in (bound, pending))
        self.requests, self.bound_requests = _requests(pending), _requests(bound)
        self.allocatable: Counter[str] = Counter()
        for node in snapshot.nodes:
            self.allocatable.update(node.allocatable)
        self.gangs = sorted(gang.min_member for gang in snapshot.gangs.values())
        self.daemonsets = len(snapshot.daemon_sets)
        self._modelled, self.warnings = not snapshot.unmodelled, [*snapshot.unmodelled, *snapshot.warnings]
        counts: dict[tuple[str, str], list[int]] = {}
        for column, groups in enumerate((bound, waiting)):
            for template, count in groups:
                key = workload_name(template), template.workload.kind if template.workload else "Pod"
                counts.setdefault(key, [0, 0])[column] += count
        rows = [(*key, *counts[key]) for key in sorted(counts, key=lambda key: counts[key][::-1], reverse=True)]
        self.tables = {
            "workloads": Table.of_rows({"workload": str, "kind": str, "bound": int, "pending": int}, rows),
            "refused": Table.of_rows(
                {"pod": str, "message": str}, [(each.pod.name, each.message) for each in snapshot.refused]
            ),
        }

    @property
    def proved_yes(self) -> bool:
        return self._modelled

    @property
    def verdict(self) -> str:
        counts = [(self.nodes, "node"), (self.bound_pods, "bound pod"), (self.pending_pods, "pending pod")]
        counts += [each for each in ((len(self.gangs), "gang"), (self.daemonsets, "DaemonSet")) if each[0]]
        return f"Read {', '.join(counted(*each) for each in counts)}." + " Not all of it is modelled." * (
            not self._modelled
        )

    def figures(self) -> dict[str, Any]:
        return {
            "nodes": self.nodes,
            "bound_pods": self.bound_pods,
            "pending_pods": self.pending_pods,
            "requests": self.requests,
            "bound_requests": self.bound_requests,
            "allocatable": dict(self.allocatable),
            "gangs": self.gangs,
            "daemonsets": self.daemonsets,
            "surge_pods": self.surge_pods,
        }

    def summary(self) -> Iterator[str | Section]:
        if self.surge_pods:
            yield f"Rolling out every Deployment at once takes {counted(self.surge_pods, 'more pod')}; see --surge."
        totals = (self.allocatable, self.bound_requests, self.requests)
        rows = [
            (name, *(amount(name, each.get(name, 0)) for each in totals))
            for name in self.requests | self.bound_requests
        ]
        yield Section(
            "Resources", Table.of_rows(dict.fromkeys(("resource", "allocatable", "bound", "pending"), str), rows)
        )
        yield Section("Workloads", self.tables["workloads"])
        yield Section("Refused", self.tables["refused"])
