"""A job that a trace states as a whole becomes a gang: a pod for each of its nodes, or pods that fit the nodes."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import isqrt

import numpy as np
from msgspec.structs import replace

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.errors import InputError
from podfit.encoding.model import Node, Snapshot, Workload
from podfit.encoding.nodes import tolerates
from podfit.encoding.spec import CPU, GPU, PODS, Amounts, Toleration
from podfit.scenarios.formats.quantity import format_amount
from podfit.scenarios.inventory import Draft, Entry, Identity, Inventory, PodRecord, WholeJob
from podfit.scenarios.kinds import api, podspec
from podfit.scenarios.kinds.gangs import TABLE_GANG
from podfit.scenarios.limits import MAX_PODS

_MOST_PODS_OF_A_JOB = 100_000


def without_jobs(inventory: Inventory) -> Inventory:
    entries = {key: entry for key, entry in inventory.entries.items() if _whole_job(entry) is None}
    return dataclasses.replace(inventory, entries=entries)


def room_for_jobs(snapshot: Snapshot, on_offer: Iterable[Node] = ()) -> list[Node]:
    """The cluster's nodes and those that may be bought, which get no name, less their DaemonSet and static pods."""
    taken: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for pod in snapshot.pods:
        if pod.template.daemon or pod.template.mirror:
            taken[pod.node or pod.target].update(dict(pod.template.spec.requests))
    on_new_nodes: Counter[str] = Counter()
    for template in snapshot.daemon_sets:
        on_new_nodes.update(dict(template.spec.requests))
    offered = [replace(_less(node, on_new_nodes), name="") for node in on_offer]
    return [*(_less(node, taken[node.name]) for node in snapshot.nodes), *offered]


def _less(node: Node, taken: Mapping[str, int]) -> Node:
    return replace(
        node, allocatable={name: max(have - taken.get(name, 0), 0) for name, have in node.allocatable.items()}
    )


def with_jobs_split(inventory: Inventory, nodes: Sequence[Node]) -> Inventory:
    """Each job in as many pods as suits those nodes. A node with no name stands for any number like it.

    A job that has a bound pod stays as it is.
    """
    splitter = _Splitter(nodes)
    bound = {record.draft.row for record in inventory.pods() if record.node}
    done: set[Workload | None] = set()
    entries: dict[str | Identity, Entry] = {}
    for key, entry in inventory.entries.items():
        job = _whole_job(entry)
        if job is None or not isinstance(entry, PodRecord) or entry.draft.row in bound:
            entries[key] = entry
            continue
        pods = splitter.pods_for(job, entry.draft.spec.node_selector, podspec.tolerations(entry.draft.spec.tolerations))
        if pods == job.pods:
            entries[key] = entry
        elif entry.draft.row not in done:
            done.add(entry.draft.row)
            if len(entries) + pods > MAX_PODS:
                raise InputError(f"{entry.source}: the input asks for more than the limit of {MAX_PODS:,} pods")
            for record in splitter.records(entry, job, pods):
                other = inventory.entries.get(record.name)
                if isinstance(other, PodRecord) and other.draft.row != entry.draft.row:
                    raise InputError(f"{entry.source}: its pod {record.name} has the name of {other.source}")
                entries[record.name] = record
    return dataclasses.replace(inventory, entries=entries)


def caveats_of_splitting(drafts: Iterable[Draft]) -> Iterator[Caveat]:
    """For the jobs that have more pods than they ask for nodes, and that may be one process of many threads."""
    for draft in drafts:
        job = draft.whole_job
        if job and draft.row and not job.is_known_to_spread and job.pods > job.least_pods:
            yield caveat("trace-split", draft.row.name.partition("/")[2])


def _whole_job(entry: Entry) -> WholeJob | None:
    return entry.draft.whole_job if isinstance(entry, PodRecord) and not entry.draft.copied else None


class _Splitter:
    """Works out each size of job once."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._pods: dict[object, int] = {}
        self._rooms: dict[object, tuple[np.ndarray, np.ndarray]] = {}
        self._specs: dict[tuple[int, Amounts], api.PodSpec] = {}

    def pods_for(self, job: WholeJob, selector: Mapping[str, str], tolerations: tuple[Toleration, ...]) -> int:
        if job.is_fixed:
            return min(job.least_pods, _MOST_PODS_OF_A_JOB)
        key = (job.requests, job.least_pods, tolerations, *selector.items())
        if key not in self._pods:
            room, counts = self._room(tuple(name for name, _ in job.requests), selector, tolerations)
            self._pods[key] = self._fewest_pods(job, room, counts)
        return self._pods[key]

    def records(self, record: PodRecord, job: WholeJob, pods: int) -> Iterator[PodRecord]:
        old = record.draft
        assert old.row is not None
        annotations = job.annotations
        if pods > 1 and TABLE_GANG not in dict(annotations):
            annotations += ((TABLE_GANG, old.row.name.partition("/")[2]),)
        split = replace(job, pods=pods)
        for requests, indexes in _shares(job.requests, pods):
            draft = replace(old, spec=self._spec(old, requests), annotations=annotations, whole_job=split)
            for index in indexes:
                yield replace(record, name=f"{old.row.name}-{index}" if pods > 1 else old.row.name, draft=draft)

    def _spec(self, draft: Draft, requests: Amounts) -> api.PodSpec:
        key = (id(draft.spec), requests)
        if key not in self._specs:
            stated = {name: format_amount(name, amount) for name, amount in requests}
            container = replace(draft.spec.containers[0], resources=api.Resources(dict(stated), dict(stated)))
            self._specs[key] = replace(draft.spec, containers=(container,))
        return self._specs[key]

    def _fewest_pods(self, job: WholeJob, room: np.ndarray, counts: np.ndarray) -> int:
        """The fewest that the nodes can hold all at once; failing that, the fewest of which each fits some node."""
        totals = np.array([amount for _, amount in job.requests], float)
        if not len(room) or not len(totals):
            return next(_pod_counts(job, 1))
        fewest = int(np.ceil(totals / room[:, 1:]).max(axis=1).min())
        each_fits = None
        for pods in _pod_counts(job, fewest):
            held = counts @ np.minimum((room[:, 1:] // np.ceil(totals / pods)).min(axis=1), room[:, 0])
            if held >= pods:
                return pods
            if held and each_fits is None:
                each_fits = pods
                if (counts @ room[:, 1:] < totals).any():
                    break
        return each_fits or next(_pod_counts(job, fewest))

    def _room(
        self, resources: tuple[str, ...], selector: Mapping[str, str], tolerations: tuple[Toleration, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each size of node that a job may use: its pod slots and those resources, and how many there are.

        If all are closed to the job, all count, since a flavor's tolerations or a later event may open them.
        """
        key = (resources, tolerations, *selector.items())
        if key not in self._rooms:
            selected = [node for node in self._nodes if selector.items() <= node.labels.items()]
            equipped = [node for node in selected if all(node.allocatable.get(name) for name in resources)]
            sizes: Counter[tuple[int, ...]] = Counter()
            for node in [node for node in equipped if _is_open(node, resources, tolerations)] or equipped:
                size = tuple(node.allocatable.get(name, 0) for name in (PODS, *resources))
                sizes[size] += 1 if node.name else _MOST_PODS_OF_A_JOB
            room = np.array(list(sizes), float).reshape(len(sizes), 1 + len(resources))
            self._rooms[key] = room, np.array(list(sizes.values()), float)
        return self._rooms[key]


def _is_open(node: Node, resources: tuple[str, ...], tolerations: tuple[Toleration, ...]) -> bool:
    """Whether no cordon or taint keeps a job off. Admission may tolerate a taint named for one of its resources."""
    return not node.unschedulable and all(
        not taint.is_hard or taint.key in resources or tolerates(tolerations, taint) for taint in node.taints
    )


def _pod_counts(job: WholeJob, fewest: int) -> Iterator[int]:
    """Into how many equal pods the job can be split, in rising order; at least one. Each pod gets whole GPUs."""
    requests = dict(job.requests)
    fewest = min(max(fewest, job.least_pods), _MOST_PODS_OF_A_JOB)
    if gpus := min(requests.get(GPU, 0), _MOST_PODS_OF_A_JOB**2):
        small = [each for each in range(1, isqrt(gpus) + 1) if not gpus % each]
        divisors = [each for each in sorted({*small, *(gpus // each for each in small)}) if each <= _MOST_PODS_OF_A_JOB]
        return iter([each for each in divisors if each >= fewest] or divisors[-1:])
    # A process has a core at the least, so a job that needs much memory for one core stays one pod.
    most = min(max(requests.get(CPU, 0) // 1000, job.least_pods, 1), _MOST_PODS_OF_A_JOB)
    return iter(range(min(fewest, most), most + 1))


def _shares(requests: Amounts, pods: int) -> Iterator[tuple[Amounts, range]]:
    """What a pod requests, and the indexes of such pods. 8 GPUs over 3 pods are 3, 3 and 2; all else is rounded up."""
    share = {name: -(-amount // pods) for name, amount in requests}
    larger = dict(requests).get(GPU, 0) % pods or pods
    yield tuple(share.items()), range(larger)
    if larger < pods:
        share[GPU] -= 1
        yield tuple((name, amount) for name, amount in share.items() if amount), range(larger, pods)
