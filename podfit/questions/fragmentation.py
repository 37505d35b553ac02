"""How many of the free GPUs could a request of each size really use, and what strands the rest?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from podfit.answer import Answer, Frame, Section
from podfit.encoding.arrays import UNLIMITED, Ints
from podfit.encoding.errors import InputError
from podfit.encoding.resources import POD_SLOT
from podfit.encoding.spec import CPU, GPU, MEMORY, WHOLE_DEVICE
from podfit.output.tables import Table
from podfit.output.text import amount, counted, number
from podfit.questions.largest_gang import nested_domains, topology_levels
from podfit.questions.parts.running import Running
from podfit.scenarios.formats.quantity import Quantity, amounts
from podfit.searching import DEFAULT_TIME_LIMIT, searching, stop_warnings
from podfit.solver.prepared import Prepared

if TYPE_CHECKING:
    from podfit.scenarios.cluster import Cluster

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
_COMMONEST_SHARES, _LARGEST_SIZE = 3, 10**6


class _Request(NamedTuple):
    """`pods` equal pods. `gpus` is in thousandths, for each."""

    gpus: int
    pods: int
    cpu: int
    memory: int


def fragmentation(
    cluster: Cluster,
    *,
    sizes: str | Sequence[float] = (),
    cpu_per_gpu: Quantity | None = None,
    memory_per_gpu: Quantity | None = None,
    level: str | Sequence[str] = (),
    time_limit: float = DEFAULT_TIME_LIMIT,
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
        The node label that a gang must stay within; of several, the narrowest. By default as for `largest_gang`.
    """
    given = {name: value for name, value in ((CPU, cpu_per_gpu), (MEMORY, memory_per_gpu)) if value is not None}
    per_gpu, asked = amounts(given, "per GPU"), _thousandths(sizes)
    with searching(time_limit, seed, deterministic) as budget:
        prepared = Prepared(cluster.snapshot)
        running = Running(prepared, budget, seed)
    return Fragmentation(prepared, running, asked, per_gpu, topology_levels(cluster, level), stop_warnings(budget))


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


class Fragmentation(Answer):
    """The answer of `fragmentation`. Amounts of GPUs are in devices."""

    question = "fragmentation"
    sizes = Frame()
    """`gpus`; `pod_count`, `pod_cpu`, `pod_memory`; how many requests `fit`; the GPUs `usable`; and `CAUSES`."""

    def __init__(
        self,
        prepared: Prepared,
        running: Running,
        sizes: list[int],
        per_gpu: dict[str, int],
        levels: list[str],
        notes: list[str],
    ) -> None:
        encoding, self._state, self._finished = prepared.encoding, running.state, running.finished
        nodes = prepared.snapshot.nodes
        installed = np.array([min(node.allocatable.get(GPU, 0), _LARGEST_SIZE) for node in nodes], np.int64)
        if not installed.any():
            raise InputError(f"no node has {GPU}, so there are no GPUs to look at")
        self._whole, self._gaps = self._free_gpus(installed)
        self._open = ~encoding.nodes.cordoned & np.array(
            [
                not any(each.by_kubernetes and each.effect != "PreferNoSchedule" for each in node.taints)
                for node in nodes
            ]
        )
        self.level = levels[-1] if levels else None
        """The node label that gangs stay within."""
        self._domains = [rows for level, _, rows in nested_domains(encoding.nodes, levels) if level == self.level]
        self._largest_pod = int(installed.max())
        self._node_size = Counter(installed[installed > 0].tolist()).most_common(1)[0][0]
        self._shapes = self._shapes_in_use(prepared)
        self.gpus, self.free = int(installed.sum()), float(self._whole.sum() + self._gaps.sum() / WHOLE_DEVICE)
        requests = [self._request(size, per_gpu) for size in sizes or self._default_sizes(installed)]
        schema = {"gpus": float, "pod_count": int, "pod_cpu": int, "pod_memory": int, "fit": int, "usable": float}
        self.tables = {"sizes": Table.of_rows(schema | dict.fromkeys(CAUSES, float), map(self._row, requests))}
        if not self._shapes and len(per_gpu) < 2:
            notes.append("No pod asks for a GPU, so a request needs only the CPU and the memory that you state.")
        self.warnings = prepared.warnings + running.warnings + notes

    def _free_gpus(self, installed: Ints) -> tuple[Ints, Ints]:
        """(nodes,) the untouched devices, and (nodes, devices) the thousandths left on each of the others."""
        state, encoding = self._state, self._state.encoding
        if encoding.devices:
            left = np.maximum((state.devices * WHOLE_DEVICE // encoding.devices.size[:, None, :]).min(axis=2), 0)
            return np.count_nonzero(left == WHOLE_DEVICE, axis=1), left % WHOLE_DEVICE
        if GPU in encoding.resources.names:
            installed = np.clip(state.free[:, encoding.resources.names.index(GPU)], 0, _LARGEST_SIZE)
        return installed, np.zeros((len(installed), 1), np.int64)

    def _shapes_in_use(self, prepared: Prepared) -> dict[int, tuple[int, ...]]:
        """For each size of the cluster's own GPU pods: how many there are, and the CPU and memory of the median one."""
        resources = prepared.encoding.resources
        pods = resources.demand[prepared.signature_of, :2]
        sizes = (resources.column(GPU) * (WHOLE_DEVICE // resources.unit(GPU)))[prepared.signature_of]
        shapes = {}
        for size in np.unique(sizes[sizes > 0]).tolist():
            alike = np.sort(pods[sizes == size], axis=0)
            shapes[size] = (len(alike), *alike[len(alike) // 2].tolist())
        return shapes

    def _default_sizes(self, installed: Ints) -> list[int]:
        """The commonest shares; powers of two up to a node; and with a topology, doubling gangs up to a domain."""
        shares = sorted((size for size in self._shapes if size < WHOLE_DEVICE), key=lambda size: -self._shapes[size][0])
        whole = {2**power for power in range(self._largest_pod.bit_length())} | {self._largest_pod}
        widest = max((int(installed[rows].sum()) for rows in self._domains), default=0)
        gangs = {self._node_size << power for power in range(1, (widest // self._node_size).bit_length())}
        return sorted({*shares[:_COMMONEST_SHARES], *(size * WHOLE_DEVICE for size in whole | gangs)})

    def _request(self, size: int, per_gpu: dict[str, int]) -> _Request:
        pods = 1
        if size > self._largest_pod * WHOLE_DEVICE:
            each = next(n for n in range(self._node_size, 0, -1) if size // WHOLE_DEVICE % n == 0) * WHOLE_DEVICE
            size, pods = each, size // each
        nearest = min(self._shapes, key=lambda other: abs(np.log(other / size)), default=size)
        usual = dict(zip((CPU, MEMORY), self._shapes.get(nearest, (0, 0, 0))[1:], strict=True))
        needs = (
            per_gpu[name] * size // WHOLE_DEVICE if name in per_gpu else usual[name] * size // nearest for name in usual
        )
        return _Request(size, pods, *(min(need, 2**62) for need in needs))

    def _row(self, request: _Request) -> tuple[Any, ...]:
        """Each cause takes its toll of what the ones before it have left. Thousandths, until the end."""
        size, free = request.gpus, self._state.free
        whole, gaps = self._whole * self._open, self._gaps * self._open[:, None]
        if size < WHOLE_DEVICE:
            fit = whole * (WHOLE_DEVICE // size) + (gaps // size).sum(axis=1)
            on_devices = int(fit.sum()) * size
        else:
            fit, on_devices = whole * WHOLE_DEVICE // size, int(whole.sum()) * WHOLE_DEVICE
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

    @property
    def proved_yes(self) -> bool:
        """A request of every size fits."""
        return self._finished and all(self.tables["sizes"].columns["fit"])

    @property
    def verdict(self) -> str:
        free = f"{number(self.free)} of {counted(self.gpus, 'GPU')} are free"
        rows = self.tables["sizes"].rows()
        row = [each for each in rows if each["pod_count"] == 1][-1:] or rows[:1]
        if not self.free:
            return f"{free}."
        cause = max(CAUSES, key=row[0].__getitem__)
        rest = f"; most of the rest are stranded by {_WORDS[cause]}" if row[0][cause] else ""
        return f"{free}. Requests for {counted(row[0]['gpus'], 'GPU')} could use {number(row[0]['usable'])}{rest}."

    def figures(self) -> dict[str, Any]:
        return {"gpus": self.gpus, "free": self.free, "level": self.level}

    def summary(self) -> Iterator[str | Section]:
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
