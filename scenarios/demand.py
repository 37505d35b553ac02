"""Demand times a factor, dealt out to the workloads in whole pods and whole gangs.

Each workload has a fixed *phase* from 0 up to 1, and at a factor `f` its size is `size * f - phase`, rounded up. So it
gets the whole number just below or just above its share, and never shrinks as `f` rises. The phases of the workloads of
one size are evenly spaced, and spread over small and large pods alike, so the totals follow `f`. Ten single replicas
have the phases 0, 0.1, ... 0.9, and at 1.3 three of them get a second pod.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import count, islice
from math import ceil, inf
from numbers import Real

from msgspec.structs import replace

from podfit.encoding.errors import InputError
from podfit.encoding.gangs import linked_groups
from podfit.encoding.model import ROW, Pod
from podfit.encoding.node_loss import Fate, fate
from podfit.encoding.owners import owner_of
from podfit.encoding.spec import CPU, GPU, MEMORY
from podfit.scenarios import edits
from podfit.scenarios.assembly import Assembly
from podfit.scenarios.copier import Copier, copy_name
from podfit.scenarios.inventory import Draft, Inventory
from podfit.scenarios.limits import MAX_PODS
from podfit.scenarios.targets import Target, TargetIndex
from podfit.scenarios.traces.arrivals import scale_arrivals, trace_pods
from podfit.scenarios.workloads.job_kinds import OPERATORS

_GOLDEN_STEP = Fraction(610, 987)
"""However many of its multiples are taken, their fractional parts are close to evenly spaced."""


@dataclass(eq=False)
class GrowingWorkload:
    """A workload or a bare pod, which grows pod by pod; or the workloads of a gang, which are copied together."""

    targets: list[Target]
    pods: list[Pod]
    """Those that it has today, with a node or without."""
    is_gang: bool
    phase: Fraction = Fraction(0)

    @property
    def name(self) -> str:
        return self.pods[0].template.gang or self.targets[0].key

    @property
    def size(self) -> int:
        """In steps: pods, or copies of a gang."""
        return 1 if self.is_gang else len(self.pods)

    @property
    def is_job(self) -> bool:
        """Whether less demand may do away with it. A service keeps one pod."""
        return self.is_gang or (self.size == 1 and self.targets[0].kind in ("Pod", "Job", ROW))

    def size_at(self, factor: Fraction) -> int:
        least = 0 if self.is_job or not factor else 1
        return max(ceil(self.size * factor - self.phase), least)

    def first_multiple(self, step: int, parts: int) -> int:
        """The least factor, in multiples of `1 / parts`, at which it has added step number `step`, from 0."""
        numerator, denominator = self.phase.as_integer_ratio()
        return parts + parts * (step * denominator + numerator) // (self.size * denominator) + 1


class Demand:
    """The workloads that a factor applies to: those of `names`, or else all but DaemonSets and mirror pods."""

    def __init__(self, index: TargetIndex, assembly: Assembly, names: Sequence[str] = ()) -> None:
        self._index = index
        self._assembly = assembly
        self.workloads = _workloads(index, assembly)
        if names:
            self.workloads = self.named(names)
        _deal_phases(self.workloads)

    def named(self, names: Iterable[str]) -> list[GrowingWorkload]:
        chosen = {str(self._index.find(name)) for name in names}
        if daemons := sorted(name for name in chosen if name.startswith("DaemonSet/")):
            raise InputError(f"{daemons[0]}: a DaemonSet cannot be scaled: it has a pod on each eligible node")
        return [each for each in self.workloads if not chosen.isdisjoint(map(str, each.targets))]

    def leave_out(self, workloads: Collection[GrowingWorkload]) -> None:
        """Those workloads keep their size, and the factor applies to the total of the others."""
        left_out = set(workloads)
        self.workloads = [each for each in self.workloads if each not in left_out]
        _deal_phases(self.workloads)

    def scale(self, inventory: Inventory, factor: Fraction) -> None:
        total = sum(len(each.pods) for each in self.workloads)
        if total * factor > MAX_PODS:
            raise InputError(f"{float(factor):g} times {total:,} pods are more than the limit of {MAX_PODS:,}")
        self.resize(inventory, {each: each.size_at(factor) for each in self.workloads})

    def resize(
        self, inventory: Inventory, sizes: Mapping[GrowingWorkload, int]
    ) -> dict[GrowingWorkload, list[list[str]]]:
        """Changes the inventory. Returns the names of the pods of each added step, where no controller creates them."""
        added = {}
        drafts = _Drafts(inventory, self._assembly)
        for workload, size in sizes.items():
            if size == workload.size:
                continue
            if not workload.is_gang:
                added[workload] = [[name] for name in edits.scale(inventory, workload.targets[0], size)]
            elif size:
                added[workload] = list(self._add_copies(inventory, workload, drafts, size - 1))
            else:
                edits.remove(inventory, self._index, map(str, workload.targets))
        return added

    def _add_copies(
        self, inventory: Inventory, gang: GrowingWorkload, drafts: _Drafts, copies: int
    ) -> Iterator[list[str]]:
        snapshot = self._assembly.snapshot
        mounted = {name for pod in gang.pods for name in pod.template.claims if name in snapshot.claims}
        own_claims = sorted(name for name in mounted if snapshot.claims[name].single_node)
        copier = Copier(snapshot, gang.pods, drafts.of(gang.pods), own_claims)
        free = (number for number in count(1) if copy_name(gang.pods[0].name, number) not in inventory.entries)
        for number in islice(free, copies):
            records = list(copier.records(number))
            inventory.entries.update((record.name, record) for record in records)
            inventory.claims_of_copies += tuple(copier.claims(number))
            inventory.gangs_of_copies += tuple(replace(each, satisfied=False) for each in copier.own_gangs(number))
            yield [record.name for record in records]


class _Drafts:
    """Finds the drafts of a snapshot's pods."""

    def __init__(self, inventory: Inventory, assembly: Assembly) -> None:
        self._records = (*inventory.pods(), *assembly.created)

    @cached_property
    def _by_pod(self) -> dict[str, Draft]:
        return {record.name: record.draft for record in self._records}

    def of(self, pods: Iterable[Pod]) -> dict[str, Draft]:
        """By pod, as drafts of new pods, which quotas may refuse."""
        return {pod.name: replace(self._by_pod[pod.name], admitted=False) for pod in pods}


def scale_demand(
    inventory: Inventory, index: TargetIndex, assembly: Assembly, factor: float, names: Sequence[str]
) -> None:
    if isinstance(factor, bool) or not isinstance(factor, Real) or not 0 <= float(factor) < inf:
        raise InputError(f"{factor!r} is not a factor of 0 or more")
    demand = Demand(index, assembly, names)
    if factor and not names and (records := trace_pods(inventory)):
        scale_arrivals(inventory, records, float(factor))
        in_trace = {record.name for record in records}
        demand.leave_out([each for each in demand.workloads if each.pods[0].name in in_trace])
    # As written, so that 1.1 times 10 is 11 and is not rounded up to 12.
    demand.scale(inventory, Fraction(str(factor)))


def owner_name(pod: Pod) -> str:
    """The `Kind/namespace/name` of a pod's workload, or of the pod if it has none."""
    return "/".join(owner_of(pod))


def _workloads(index: TargetIndex, assembly: Assembly) -> list[GrowingWorkload]:
    snapshot = assembly.snapshot
    pods_of: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in snapshot.pods_and_refused:
        if fate(pod.template, pod.terminating) is not Fate.GOES_WITH_NODE and pod.name not in assembly.surge_pods:
            pods_of[owner_name(pod)].append(pod)
    linked = linked_groups(snapshot.gangs)
    workloads: dict[object, GrowingWorkload] = {}
    for name, pods in pods_of.items():
        target = index.find(name)
        gang = next((pod.template.gang for pod in pods if pod.template.gang), "")
        has_roles = target.manifest is not None and target.manifest.identity[:2] in OPERATORS
        key = linked.get(gang, (gang,)) if gang else name
        workload = workloads.setdefault(key, GrowingWorkload([], [], bool(gang) or has_roles))
        workload.targets.append(target)
        workload.pods += pods
    return list(workloads.values())


def _deal_phases(workloads: Iterable[GrowingWorkload]) -> None:
    """The result depends on the workloads' sizes, requests and names, and not on their order in the input."""
    groups: defaultdict[tuple[int, bool], list[GrowingWorkload]] = defaultdict(list)
    for workload in workloads:
        groups[workload.size, workload.is_job].append(workload)
    for number, key in enumerate(sorted(groups, reverse=True)):
        offset = number * _GOLDEN_STEP % 1
        for rank, workload in enumerate(_in_turn(groups[key])):
            workload.phase = (rank + offset) / len(groups[key])


def _in_turn(workloads: Sequence[GrowingWorkload]) -> list[GrowingWorkload]:
    """In an order whose every beginning has about the same mix of requests as the whole."""
    by_shape: defaultdict[tuple[int, ...], list[GrowingWorkload]] = defaultdict(list)
    for workload in workloads:
        by_shape[_shape(workload)].append(workload)
    positions = {}
    for number, shape in enumerate(sorted(by_shape, reverse=True)):
        offset = (0.5 + number * float(_GOLDEN_STEP)) % 1
        alike = sorted(by_shape[shape], key=lambda each: str(each.targets[0]))
        positions.update({workload: (rank + offset) / len(alike) for rank, workload in enumerate(alike)})
    return sorted(positions, key=positions.__getitem__)


def _shape(workload: GrowingWorkload) -> tuple[int, ...]:
    """What all its pods request, the scarcest resource first."""
    requests = [dict(pod.template.spec.requests) for pod in workload.pods]
    return tuple(sum(each.get(resource, 0) for each in requests) for resource in (GPU, CPU, MEMORY))
