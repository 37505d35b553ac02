"""How many of the free GPUs could a request of each size really use, and what strands the rest?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from podfit.answer import Answer, Figure, Frame
from podfit.arguments import assumed_ids, search_options, takes_one_input
from podfit.claims import Findings, Scope, pending_templates
from podfit.encoding.arrays import UNLIMITED, Ints
from podfit.encoding.dra.gpus import GpuRequests, compute_slices
from podfit.encoding.errors import InputError
from podfit.encoding.model import Snapshot
from podfit.encoding.resources import POD_SLOT
from podfit.encoding.spec import CPU, GPU, MEMORY, WHOLE_DEVICE
from podfit.encoding.state import State
from podfit.output.placements import pending_warnings
from podfit.output.tables import Section, Table
from podfit.output.text import amount, counted, number
from podfit.questions.free_devices import FreeDevices, free_devices
from podfit.questions.queueing import through_queues
from podfit.questions.shared_parameters import describes_shared_parameters
from podfit.questions.topology import Levels, topology_levels
from podfit.questions.untried import keeps_time_limit
from podfit.scenarios.cluster import Cluster, as_cluster
from podfit.scenarios.formats.quantity import Quantity, amounts
from podfit.scenarios.formats.sources import Source
from podfit.searching import DEFAULT_TIME_LIMIT, FixedWork, searching, stop_warnings
from podfit.solver.prepared import Prepared, prepare_in_queue_order
from podfit.solver.running import schedule_pending

CAUSES = ("closed", "part_used", "scattered", "cpu", "memory", "pods", "topology")
"""In the order in which they are charged, so that each free GPU has one."""
_WORDS = {
    "closed": "nodes that take no pods",
    "part_used": "part-used devices",
    "scattered": "too few being on one node",
    "cpu": "a lack of CPU",
    "memory": "a lack of memory",
    "pods": "a lack of pod slots",
    "topology": "too few being in one domain",
}
_REQUEST_COLUMNS = {"gpus": float, "pod_count": int, "pod_cpu": int, "pod_memory": int}
_RESULT_COLUMNS = {"fit": int, "usable": float} | dict.fromkeys(CAUSES, float)
_COMMONEST_SHARES = 3
_LARGEST_SIZE = 10**6


class _Request(NamedTuple):
    """`pods` equal pods. `gpus` is in thousandths, for each."""

    gpus: int
    pods: int
    cpu: int
    memory: int


@takes_one_input
@keeps_time_limit
@describes_shared_parameters
def fragmentation(
    cluster: Cluster | Source,
    *,
    sizes: str | Sequence[float] = (),
    cpu_per_gpu: Quantity | None = None,
    memory_per_gpu: Quantity | None = None,
    level: str | Sequence[str] = (),
    assume: str | Sequence[str] = (),
    time_limit: float | timedelta = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
) -> Fragmentation:
    """Split the free GPUs, for each size of request, into those that such requests could use and those stranded.

    Parameters
    ----------
    sizes
        In GPUs: a fraction of one device, a pod's whole number, or more than a node has, for a gang of whole nodes.
    cpu_per_gpu, memory_per_gpu
        What a request needs beside its GPUs. By default, what the cluster's own pods of the nearest size ask for.
    level
        The label or tier that a gang must stay within; of several, the narrowest. By default as for `largest_gang`.
    """
    given = {name: str(value) for name, value in ((CPU, cpu_per_gpu), (MEMORY, memory_per_gpu)) if value is not None}
    per_gpu = amounts(given, "per GPU")
    asked = _thousandths(sizes)
    assumed = assumed_ids(assume)
    options = search_options(time_limit, seed, deterministic)
    cluster, _ = through_queues(as_cluster(cluster))
    levels = topology_levels(cluster, level)
    with searching(options, FixedWork(cluster.snapshot, least=2.5, late=2)) as budget:
        prepared = prepare_in_queue_order(cluster.snapshot)
        running = schedule_pending(prepared, budget, options.seed)
    free = _FreeGpus(prepared, running.state, levels, free_devices(prepared, running))
    notes = [*prepared.warnings, *pending_warnings(running), *stop_warnings(budget)]
    if not free.shapes and len(per_gpu) < 2:
        notes.append("No pod asks for a GPU, so a request needs only the CPU and the memory that you state.")
    return Fragmentation(
        prepared.snapshot, free, free.table(asked, per_gpu), running.finished, assumed, budget.used, notes
    )


def _thousandths(sizes: str | Sequence[float]) -> list[int]:
    found = []
    for size in filter(None, sizes.split(",")) if isinstance(sizes, str) else np.atleast_1d(sizes).tolist():
        try:
            value = float(size)
        except (TypeError, ValueError):
            value = 0.0
        if not 1 / WHOLE_DEVICE <= value <= _LARGEST_SIZE or (value > 1 and value % 1):
            raise InputError(f"sizes: {size!r} is neither a fraction of one GPU nor a whole number of them")
        found.append(round(value * WHOLE_DEVICE))
    return sorted(set(found))


class _FreeGpus:
    """The GPUs that are free in a state, and what a request of a given size could make of them."""

    def __init__(self, prepared: Prepared, state: State, levels: Levels, others: dict[int, FreeDevices]) -> None:
        """`others` are the nodes' claimed and partitioned GPUs."""
        encoding = prepared.encoding
        nodes = prepared.snapshot.nodes
        self._state = state
        installed = np.array([min(node.allocatable.get(GPU, 0), _LARGEST_SIZE) for node in nodes], np.int64)
        self._whole, self._gaps = self._free_gpus(installed)
        self._add_others(installed, others)
        if not installed.any():
            raise InputError(f"no node has {GPU} or a ResourceSlice of GPUs, so there are no GPUs to look at")
        self.installed = installed
        self.total = float(self._whole.sum() + self._gaps.sum() / WHOLE_DEVICE)
        unhealthy = [any(each.by_kubernetes and each.is_hard for each in node.taints) for node in nodes]
        self._open = ~encoding.nodes.cordoned & ~np.array(unhealthy)
        self.level = levels.names[-1] if levels.names else None
        self.caveats = levels.caveats
        self._domains = [rows for level, _, rows in levels.domains(encoding.nodes) if level == self.level]
        self._largest_pod = int(installed.max())
        self._node_size = Counter(installed[installed > 0].tolist()).most_common(1)[0][0]
        requests = GpuRequests(nodes)
        claimed = np.array([requests.thousandths(each.spec) for each in encoding.templates], np.int64)
        self._partition_sizes = set(claimed.tolist())
        """A MIG partition is no share that could go on any GPU, so `partitions` answers for it."""
        self.shapes = self._shapes_in_use(prepared, claimed)
        self.partitions = self._partitions(others)

    def table(self, sizes: list[int], per_gpu: dict[str, int]) -> Table:
        """A row for each size of request, in thousandths of a GPU; with no sizes, for the usual ones."""
        requests = [self._request(size, per_gpu) for size in sizes or self._default_sizes(self.installed)]
        return Table.of_rows(_REQUEST_COLUMNS | _RESULT_COLUMNS, map(self._row, requests))

    def _free_gpus(self, installed: Ints) -> tuple[Ints, Ints]:
        """(nodes,) the untouched devices, and (nodes, devices) the thousandths left on each of the others."""
        state = self._state
        encoding = state.encoding
        if encoding.devices:
            left = np.maximum(encoding.devices.thousandths_left(state.devices, slice(None)), 0)
            return np.count_nonzero(left == WHOLE_DEVICE, axis=1), left % WHOLE_DEVICE
        if GPU in encoding.resources.names:
            installed = np.clip(state.free[:, encoding.resources.names.index(GPU)], 0, installed)
        return installed.copy(), np.zeros((len(installed), 1), np.int64)

    def _add_others(self, installed: Ints, others: dict[int, FreeDevices]) -> None:
        gaps = np.zeros((len(installed), max((len(each.gaps) for each in others.values()), default=0)), np.int64)
        for row, each in others.items():
            installed[row] += each.installed
            self._whole[row] += each.whole
            gaps[row, : len(each.gaps)] = each.gaps
        self._gaps = np.hstack([self._gaps, gaps])

    def _partitions(self, others: dict[int, FreeDevices]) -> Table:
        fit: Counter[str] = Counter()
        nodes: Counter[str] = Counter()
        for row, each in others.items():
            for profile, count in each.partitions.items():
                fit[profile] += count if self._open[row] else 0
                nodes[profile] += bool(count and self._open[row])
        profiles = sorted(fit, key=lambda profile: (compute_slices(profile), profile))
        return Table.of_rows(
            {"profile": str, "free": int, "nodes": int}, [(each, fit[each], nodes[each]) for each in profiles]
        )

    def _shapes_in_use(self, prepared: Prepared, claimed: Ints) -> dict[int, tuple[int, ...]]:
        """For each size of the cluster's own GPU pods: how many there are, and the CPU and memory of the median one."""
        resources = prepared.encoding.resources
        pods = resources.demand[prepared.signature_of, :2]
        sizes = (resources.column(GPU) * (WHOLE_DEVICE // resources.unit(GPU)) + claimed)[prepared.signature_of]
        shapes = {}
        for size in np.unique(sizes[sizes > 0]).tolist():
            alike = np.sort(pods[sizes == size], axis=0)
            shapes[size] = (len(alike), *alike[len(alike) // 2].tolist())
        return shapes

    def _default_sizes(self, installed: Ints) -> list[int]:
        """The commonest shares; powers of two up to a node; and with a topology, doubling gangs up to a domain."""
        shares = sorted(
            (size for size in self.shapes if size < WHOLE_DEVICE and size not in self._partition_sizes),
            key=lambda size: -self.shapes[size][0],
        )
        whole = {2**power for power in range(self._largest_pod.bit_length())} | {self._largest_pod}
        widest = max((int(installed[rows].sum()) for rows in self._domains), default=0)
        gangs = {self._node_size << power for power in range(1, (widest // self._node_size).bit_length())}
        return sorted({*shares[:_COMMONEST_SHARES], *(size * WHOLE_DEVICE for size in whole | gangs)})

    def _request(self, size: int, per_gpu: dict[str, int]) -> _Request:
        pods = 1
        if size > self._largest_pod * WHOLE_DEVICE:
            each = next(n for n in range(self._node_size, 0, -1) if size // WHOLE_DEVICE % n == 0) * WHOLE_DEVICE
            pods = size // each
            size = each
        nearest = min(self.shapes, key=lambda other: abs(np.log(other / size)), default=size)
        usual = dict(zip((CPU, MEMORY), self.shapes.get(nearest, (0, 0, 0))[1:], strict=True))
        needs = (
            per_gpu[name] * size // WHOLE_DEVICE if name in per_gpu else usual[name] * size // nearest for name in usual
        )
        return _Request(size, pods, *(min(need, 2**62) for need in needs))

    def _row(self, request: _Request) -> tuple[Any, ...]:
        """A row of `sizes`. `left` holds the thousandths of a GPU that remain usable after each of `CAUSES` in turn."""
        size = request.gpus
        free = self._state.free
        whole = self._whole * self._open
        gaps = self._gaps * self._open[:, None]
        if size < WHOLE_DEVICE:
            fit = whole * (WHOLE_DEVICE // size) + (gaps // size).sum(axis=1)
            on_devices = int(fit.sum()) * size
        else:
            fit = whole * WHOLE_DEVICE // size
            on_devices = int(whole.sum()) * WHOLE_DEVICE
        everything = int(self._whole.sum()) * WHOLE_DEVICE + int(self._gaps.sum())
        left = [everything, int(whole.sum()) * WHOLE_DEVICE + int(gaps.sum()), on_devices, int(fit.sum()) * size]
        # A node's loss goes to the resource that it is shortest of.
        needs = ((0, request.cpu), (1, request.memory), (POD_SLOT, 1))
        room = np.array(
            [np.maximum(free[:, at], 0) // need if need else np.full(len(fit), UNLIMITED) for at, need in needs]
        )
        lost = np.maximum(fit - room.min(axis=0), 0)
        for shortest in range(len(needs)):
            left.append(left[-1] - int(lost[room.argmin(axis=0) == shortest].sum()) * size)
        fit = fit - lost
        groups = self._domains if request.pods > 1 and self._domains else [np.arange(len(fit))]
        count = sum(int(fit[rows].sum()) // request.pods for rows in groups)
        left.append(count * request.pods * size)
        stranded = (-np.diff(left) / WHOLE_DEVICE).tolist()
        return size * request.pods / WHOLE_DEVICE, *request[1:], count, left[-1] / WHOLE_DEVICE, *stranded


class Fragmentation(Answer):
    """The answer of `fragmentation`. Amounts of GPUs are in devices, and `value` is `free`.

    It is a yes if a request of every size fits.
    """

    question = "fragmentation"
    gpus = Figure[int]("How many GPUs the nodes have.")
    free = Figure[float | None]("How many are free once the pending pods are placed; None if the time ran out first.")
    level = Figure[str | None]("The node label, or tier of HyperNodes, that gangs stay within.")
    sizes = Frame(
        "A row for each size of request: its `gpus`, `pod_count`, `pod_cpu` and `pod_memory`; how many such requests "
        "`fit`; the GPUs `usable` by them; and those stranded as `closed`, `part_used` or `scattered`, or for lack of "
        "`cpu`, `memory`, `pods` or `topology`. From `fit` on they are null when `free` is."
    )
    partitions = Frame(
        "A row for each MIG `profile`: how many partitions are `free` on the nodes that take pods if no other profile "
        "is asked for, and on how many `nodes`. It is empty when `free` is null."
    )

    def __init__(
        self,
        snapshot: Snapshot,
        free: _FreeGpus,
        sizes: Table,
        finished: bool,
        assumed: Collection[str],
        seconds: float,
        warnings: list[str],
    ) -> None:
        self.gpus = int(free.installed.sum())
        self.level = free.level
        self.free = free.total if finished else None
        self._free_at_most = free.total
        super().__init__(
            Findings(
                shown=all(sizes.columns["fit"]) if finished else None,
                scopes=[Scope(snapshot, pending_templates(snapshot), judges_workloads=False, met=free.caveats)],
                assumed=assumed,
                value=self.free,
                seconds=seconds,
            )
        )
        if not finished:
            blank = {name: [None] * len(sizes) for name in _RESULT_COLUMNS}
            sizes = Table(sizes.schema, list((sizes.columns | blank).values()))
        self.tables = {
            "sizes": sizes,
            "partitions": free.partitions if finished else Table.of_rows(free.partitions.schema, []),
        }
        self.warnings = warnings

    def _say_found(self) -> str:
        if self.free is None:
            most = f"{number(self._free_at_most)} of {counted(self.gpus, 'GPU')}"
            return f"the search ended before the pending pods were placed. At most {most} are free."
        free = f"{number(self.free)} of {counted(self.gpus, 'GPU')} are free"
        if not self.free:
            return f"{free}."
        rows = self.tables["sizes"].rows()
        largest_pod = next((row for row in reversed(rows) if row["pod_count"] == 1), rows[0])
        cause = max(CAUSES, key=largest_pod.__getitem__)
        rest = f"; most of the rest are stranded by {_WORDS[cause]}" if largest_pod[cause] else ""
        usable = number(largest_pod["usable"])
        return f"{free}. Requests for {counted(largest_pod['gpus'], 'GPU')} could use {usable}{rest}."

    def summary(self) -> Iterator[str | Section]:
        if self.free is None:
            return
        columns = self.tables["sizes"].columns
        shown = {
            "GPUs": columns["gpus"],
            "pods": columns["pod_count"],
            "CPU each": [amount(CPU, each) for each in columns["pod_cpu"]],
            "memory each": [amount(MEMORY, each) for each in columns["pod_memory"]],
            "fit": columns["fit"],
            "usable": columns["usable"],
        } | {f"lost: {cause}": columns[cause] for cause in CAUSES if any(columns[cause])}
        within = f"; gangs stay within one {self.level}" if self.level else ""
        yield Section(f"Free GPUs by size of request{within}", Table(dict.fromkeys(shown, str), list(shown.values())))
        if len(self.tables["partitions"]):
            yield Section("Free MIG partitions, if only one profile is asked for", self.tables["partitions"])
