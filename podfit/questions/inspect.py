"""What did you read?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from podfit.answer import Answer, Figure, Frame
from podfit.arguments import assumed_ids, takes_one_input
from podfit.claims import Findings, Scope, pending_templates
from podfit.encoding.model import Pod, Snapshot, Template, workload_name
from podfit.encoding.spec import CPU, GPU, MEMORY, WHOLE_DEVICE
from podfit.output.tables import Section, Table
from podfit.output.text import amount, counted
from podfit.questions.device_list import device_list
from podfit.questions.queueing import through_queues
from podfit.questions.shared_parameters import describes_shared_parameters
from podfit.scenarios.cluster import Cluster, as_cluster
from podfit.scenarios.formats.sources import Source


@takes_one_input
@describes_shared_parameters
def inspect(cluster: Cluster | Source, *, assume: str | Sequence[str] = ()) -> Inspection:
    """Count what the cluster has and wants."""
    assumed = assumed_ids(assume)
    cluster, _ = through_queues(as_cluster(cluster))
    return Inspection(cluster.snapshot, sum(cluster.surge.values()), assumed)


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
    """The answer of `inspect`. CPU is in millicores, memory in bytes and GPUs in devices.

    Its caveats are those that bear on placing the pending pods, and it is a yes unless one hides demand or a rule.
    """

    question = "inspect"
    nodes = Figure[int]("How many nodes there are.")
    bound_pods = Figure[int]("How many pods have a node.")
    pending_pods = Figure[int]("How many pods want one, not counting DaemonSet pods.")
    requests = Figure[dict[str, float]]("What the pending pods request in all.")
    bound_requests = Figure[dict[str, float]]("What the bound pods request in all.")
    allocatable = Figure[dict[str, int]]("What the nodes offer in all.")
    gangs = Figure[list[int]]("The minimum size of each gang, smallest first.")
    daemonsets = Figure[int]("How many DaemonSets there are.")
    surge_pods = Figure[int](
        "How many more pods a rolling update of every Deployment needs. They are pending only with the `surge` option."
    )
    workloads = Frame("`workload`, `kind`, and its `bound` and `pending` pods.")
    devices = Frame(
        "`driver`, `product`, `nodes`, `devices`, `allocated`, `tainted`: what ResourceSlices publish. "
        "Partitions that overlap each count, and the devices of a network have 0 `nodes`."
    )
    refused = Frame("`pod`, `message`: pods that the API server would not admit. They are not counted as pending.")

    def __init__(self, snapshot: Snapshot, surge_pods: int, assumed: Collection[str]) -> None:
        scope = Scope(snapshot, pending_templates(snapshot), judges_workloads=False)
        super().__init__(Findings(shown=True, scopes=[scope], assumed=assumed))
        self.surge_pods = surge_pods
        bound = _by_template([pod for pod in snapshot.pods if pod.node])
        waiting = _by_template([pod for pod in snapshot.pods if not pod.node])
        pending = [(template, count) for template, count in waiting if not template.daemon]
        self.nodes = len(snapshot.nodes)
        self.bound_pods = sum(count for _, count in bound)
        self.pending_pods = sum(count for _, count in pending)
        self.requests = _requests(pending)
        self.bound_requests = _requests(bound)
        allocatable: Counter[str] = Counter()
        for node in snapshot.nodes:
            allocatable.update(node.allocatable)
        self.allocatable = dict(allocatable)
        self.gangs = sorted(gang.min_member for gang in snapshot.gangs.values())
        self.daemonsets = len(snapshot.daemon_sets)
        self.warnings = list(snapshot.warnings)
        counts: dict[tuple[str, str], list[int]] = {}
        for column, groups in enumerate((bound, waiting)):
            for template, count in groups:
                key = workload_name(template), template.workload.kind if template.workload else "Pod"
                counts.setdefault(key, [0, 0])[column] += count
        rows = [(*key, *counts[key]) for key in sorted(counts, key=lambda key: counts[key][::-1], reverse=True)]
        self.tables = {
            "workloads": Table.of_rows({"workload": str, "kind": str, "bound": int, "pending": int}, rows),
            "devices": device_list(snapshot),
            "refused": Table.of_rows(
                {"pod": str, "message": str}, [(each.pod.name, each.message) for each in snapshot.refused]
            ),
        }

    def _say_found(self) -> str:
        counts = [(self.nodes, "node"), (self.bound_pods, "bound pod"), (self.pending_pods, "pending pod")]
        counts += [each for each in ((len(self.gangs), "gang"), (self.daemonsets, "DaemonSet")) if each[0]]
        return f"read {', '.join(counted(*each) for each in counts)}."

    def summary(self) -> Iterator[str | Section]:
        if self.surge_pods:
            yield f"Rolling out every Deployment at once takes {counted(self.surge_pods, 'more pod')}; see --surge."
        totals: tuple[Mapping[str, float], ...] = (self.allocatable, self.bound_requests, self.requests)
        rows = [
            (name, *(amount(name, each.get(name, 0)) for each in totals))
            for name in self.requests | self.bound_requests
        ]
        yield Section(
            "Resources", Table.of_rows(dict.fromkeys(("resource", "allocatable", "bound", "pending"), str), rows)
        )
        yield Section("Devices", self.tables["devices"])
        yield Section("Workloads", self.tables["workloads"])
        yield Section("Refused", self.tables["refused"])
