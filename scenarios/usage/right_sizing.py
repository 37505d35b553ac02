"""The what-if that takes requests from recommendations or from measured use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from math import ceil, floor
from typing import TypeAlias

from podfit.encoding.caveats import listing
from podfit.encoding.errors import InputError
from podfit.encoding.spec import CPU, MEMORY
from podfit.scenarios import edits
from podfit.scenarios.admission.limit_ranges import tightest_bounds, tightest_ratio
from podfit.scenarios.admission.mutating.vertical_autoscalers import read_vertical_autoscalers
from podfit.scenarios.admission.pods import Admission
from podfit.scenarios.admission.requests import ContainerResources, container_resources
from podfit.scenarios.assembly import Assembly
from podfit.scenarios.demand import owner_name
from podfit.scenarios.formats.quantity import Quantity, format_amount
from podfit.scenarios.formats.shares import share_of
from podfit.scenarios.formats.sources import Source, flattened
from podfit.scenarios.inventory import Inventory, RequestChange
from podfit.scenarios.kinds import api
from podfit.scenarios.notes import Notes
from podfit.scenarios.targets import Target, TargetIndex
from podfit.scenarios.usage.matching import SubjectMatcher
from podfit.scenarios.usage.reading import read_samples
from podfit.scenarios.usage.samples import Sample, Subject
from podfit.scenarios.usage.utilisation_targets import utilisation_targets

VPA = "vpa"
"""Stands for the VerticalPodAutoscalers of the input, where a file could be named."""
_MARGIN_OF_USE = Fraction(15, 100)
"""What the VerticalPodAutoscaler's recommender adds by default."""
_STEPS = {CPU: Fraction(1, 1000), MEMORY: Fraction(2**20)}
"""Requests are rounded up to whole millicores and mebibytes."""
_Containers: TypeAlias = list[ContainerResources]


def right_size(
    inventory: Inventory,
    index: TargetIndex,
    assembly: Assembly,
    sources: Sequence[Source],
    margin: float | str | None,
    namespace: str,
) -> None:
    """Changes the inventory. `namespace` is for a name that several namespaces have."""
    sizing = _RightSizing(inventory, index, assembly, None if margin is None else share_of("margin", margin))
    given = list(flattened(sources))
    exports = [each for each in given if not is_vpa(each)]
    if exports:
        sizing.add_samples(read_samples(exports, assembly.snapshot.namespaces), namespace)
    if len(exports) < len(given) or not given:
        sizing.add_autoscalers()
    sizing.apply()


def is_vpa(source: Source) -> bool:
    return isinstance(source, str) and source.lower() == VPA


class _RightSizing:
    """Collects figures for the workloads that have pods, and then changes their requests."""

    def __init__(self, inventory: Inventory, index: TargetIndex, assembly: Assembly, margin: Fraction | None) -> None:
        self._inventory = inventory
        self._margin = margin
        self._manifests = list(inventory.manifests())
        self._ranges = Admission(self._manifests).ranges
        self._utilisation = utilisation_targets(self._manifests)
        self._notes = Notes()
        self._targets: dict[str, Target] = {}
        self._owners: dict[str, Target] = {}
        self._fixed: set[str] = set()
        """The workloads that have no template to change, such as static pods."""
        self._specs: defaultdict[str, dict[int, api.PodSpec]] = defaultdict(dict)
        self._samples: defaultdict[str, list[Sample]] = defaultdict(list)
        drafts = {record.name: record.draft for record in (*inventory.pods(), *assembly.created)}
        snapshot = assembly.snapshot
        for pod in snapshot.pods_and_refused:
            if pod.terminating or pod.name not in drafts:
                continue
            name = owner_name(pod)
            if name not in self._targets:
                self._targets[name] = index.find(name)
            target = self._owners[pod.name] = self._targets[name]
            draft = drafts[pod.name]
            self._specs[name][id(draft.spec)] = draft.spec
            if pod.template.mirror or draft.copied or (pod.template.daemon and target.manifest is None):
                self._fixed.add(name)

    def add_samples(self, samples: Sequence[Sample], namespace: str) -> None:
        subjects = dict.fromkeys(sample.subject for sample in samples)
        matched = SubjectMatcher(self._owners).match(subjects, namespace)
        matched = {subject: target for subject, target in matched.items() if self._has_container(target, subject)}
        unmatched = [str(subject) for subject in subjects if subject not in matched]
        if not matched:
            raise InputError(f"no row matches a pod or a workload of the input: {listing(unmatched)}")
        if unmatched:
            self._inventory.warnings.append(
                f"No pod or container of the input matches {len(unmatched):,} of the {len(subjects):,} names in the "
                f"table of use: {listing(unmatched)}."
            )
        for sample in samples:
            if sample.subject in matched:
                self._samples[str(matched[sample.subject])].append(sample)

    def _has_container(self, target: Target, subject: Subject) -> bool:
        specs = self._specs[str(target)].values()
        containers = (each for spec in specs for each in spec.all_containers)
        return not subject.container or any(each.name == subject.container for each in containers)

    def add_autoscalers(self) -> None:
        """For the workloads that have no figure yet."""
        autoscalers = read_vertical_autoscalers(self._manifests, even_off=True)
        if not any(each.has_recommendation for each in autoscalers.values()):
            raise InputError("the input has no VerticalPodAutoscaler with a recommendation in its status")
        for name, target in self._targets.items():
            if name not in self._samples and (autoscaler := autoscalers.get((target.kind, target.key))):
                for container, resource, amount in autoscaler.recommendations():
                    exact = Fraction(amount, 1000) if resource == CPU else amount
                    self._samples[name].append(Sample(Subject(container=container), resource, exact, True))

    def apply(self) -> None:
        kept = []
        for name, target in self._targets.items():
            if name in self._fixed or name not in self._samples:
                kept.append(target.key)
                continue
            if changes := list(self._changes(target)):
                edits.set_requests(self._inventory, target, *changes)
        total = len(self._targets)
        summary = f"Right-sizing takes the requests of {total - len(kept):,} of {total:,} workloads from its figures."
        if kept:
            summary += f" Unchanged ({len(kept):,}): {listing(kept)}."
        self._inventory.warnings += [summary, *self._notes.sentences()]

    def _changes(self, target: Target) -> Iterator[RequestChange]:
        specs = self._specs[str(target)].values()
        shapes = [self._running_containers(target, spec) for spec in specs]
        containers = {each.name: each for shape in shapes for each in shape}
        requests: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for resource in (CPU, MEMORY):
            for container, amount in self._wanted(target, resource, shapes).items():
                requests[container][resource] = self._within_ranges(target, resource, amount)
        for name, wanted in requests.items():
            limits = self._limits(target, containers[name], wanted)
            if limits or any(each.name == name and _differs(each, wanted) for shape in shapes for each in shape):
                yield RequestChange(_as_text(wanted), name, limits=_as_text(limits), if_present=True)
        if stated := {resource for spec in specs if spec.resources for resource in spec.resources.requests}:
            # A pod-level request wins over the containers', so it has to follow them.
            measured = stated.intersection(resource for each in requests.values() for resource in each)
            after = [each.requests | requests.get(name, {}) for name, each in containers.items()]
            totals = {resource: sum(each.get(resource, 0) for each in after) for resource in sorted(measured)}
            if totals:
                yield RequestChange(_as_text(totals))

    def _running_containers(self, target: Target, spec: api.PodSpec) -> _Containers:
        containers = [each for each in container_resources(spec) if each.sidecar or not each.init]
        for limit_range in self._ranges.get(target.namespace, ()):
            containers = limit_range.with_defaults(containers)
        return containers

    def _wanted(self, target: Target, resource: str, shapes: Sequence[_Containers]) -> dict[str, int]:
        """By container, the largest figure with its margin. One for a whole pod is shared out as its requests are."""
        samples = [each for each in self._samples[str(target)] if each.resource == resource]
        percent = self._utilisation.get(str(target), {}).get(resource)
        if samples and percent == 0:
            sentence = f"The {resource} request stays, as an autoscaler with an unknown target goes by it, for {{}}."
            self._notes.add(sentence, target.key)
            return {}
        largest: defaultdict[str, Fraction] = defaultdict(Fraction)
        for sample in samples:
            factor = self._factor(sample)
            if percent and Fraction(100, percent) > factor:
                factor = Fraction(100, percent)
                self._notes.add(
                    f"The {resource} request is kept high enough that the autoscaler adds no pods, for {{}}.",
                    target.key,
                )
            largest[sample.subject.container] = max(largest[sample.subject.container], sample.amount * factor)
        of_pod = largest.pop("", None)
        if of_pod is not None and not largest:
            for container, share in _shares(shapes, resource):
                largest[container] = max(largest[container], of_pod * share)
        running = {each.name for shape in shapes for each in shape}
        return {name: _rounded_up(resource, amount) for name, amount in largest.items() if name in running}

    def _factor(self, sample: Sample) -> Fraction:
        if self._margin is not None:
            return 1 + self._margin
        return Fraction(1) if sample.is_recommendation else 1 + _MARGIN_OF_USE

    def _within_ranges(self, target: Target, resource: str, amount: int) -> int:
        least, most = tightest_bounds(self._ranges.get(target.namespace, ()), "Container", resource)
        if 0 < most < amount:
            self._notes.add(f"A LimitRange holds the {resource} request below what is needed, for {{}}.", target.key)
            return most
        return max(amount, least)

    def _limits(self, target: Target, container: ContainerResources, requests: Mapping[str, int]) -> dict[str, int]:
        """The limits that must change, to stay above the requests and within the LimitRanges' ratio to them."""
        limits = {}
        for resource, request in requests.items():
            if limit := container.limits.get(resource):
                ratio = tightest_ratio(self._ranges.get(target.namespace, ()), "Container", resource)
                allowed = max(min(limit, floor(request * ratio)) if ratio else limit, request)
                if allowed != limit:
                    limits[resource] = allowed
        return limits


def _differs(container: ContainerResources, requests: Mapping[str, int]) -> bool:
    return not requests.items() <= container.requests.items()


def _shares(shapes: Iterable[_Containers], resource: str) -> Iterator[tuple[str, Fraction]]:
    """Each container's part of its pod's request. Where none asks for any, the first has it all."""
    for shape in shapes:
        asked = {each.name: each.requests[resource] for each in shape if each.requests.get(resource)}
        asked = asked or {next(each.name for each in shape if not each.init): 1}
        yield from ((name, Fraction(amount, sum(asked.values()))) for name, amount in asked.items())


def _rounded_up(resource: str, amount: Fraction) -> int:
    """Cores or bytes in the model's unit, and never 0."""
    steps = max(ceil(amount / _STEPS[resource]), 1)
    return steps if resource == CPU else steps * 2**20


def _as_text(amounts: Mapping[str, int]) -> dict[str, Quantity]:
    return {resource: format_amount(resource, amount) for resource, amount in amounts.items()}
