"""The autoscalers that add pods when a workload's use rises above a share of its requests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from podfit.encoding.spec import CPU
from podfit.scenarios.formats.decoding import Unchecked
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.workloads import keda
from podfit.scenarios.workloads.autoscalers import HORIZONTAL, AutoscalerSpec
from podfit.scenarios.workloads.controllers import Object


class _TriggerSettings(Unchecked):
    type: str = ""
    value: str | float = ""


class _Trigger(Unchecked):
    type: str = ""
    metric_type: str = ""
    metadata: _TriggerSettings | None = None


class _Triggers(Unchecked):
    triggers: tuple[_Trigger, ...] = ()


def utilisation_targets(manifests: Iterable[Manifest]) -> dict[str, dict[str, int]]:
    """By `Kind/namespace/name` and resource, the lowest target in percent. It is 0 where it is not stated."""
    targets: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for manifest in manifests:
        if manifest.identity[:2] == HORIZONTAL:
            spec = manifest.read(Object[AutoscalerSpec]).spec
            workload = f"{spec.scale_target_ref.kind}/{manifest.namespace}/{spec.scale_target_ref.name}"
            found = _of_autoscaler(spec)
        elif manifest.identity[:2] == keda.SCALED_OBJECT:
            reference = manifest.read(Object[keda.ScaledObjectSpec]).spec.scale_target_ref
            workload = f"{reference.kind}/{manifest.namespace}/{reference.name}"
            found = _of_triggers(manifest.read(Object[_Triggers]).spec.triggers)
        else:
            continue
        for resource, percent in found:
            targets[workload][resource] = min(percent, targets[workload].get(resource, percent))
    return dict(targets)


def _of_autoscaler(spec: AutoscalerSpec) -> Iterator[tuple[str, int]]:
    """With no metrics an autoscaler goes by CPU. But snapshots of 0.1 lack them, so the target is unknown."""
    if not spec.metrics:
        yield CPU, spec.target_cpu_utilization_percentage
    for metric in spec.metrics:
        if source := metric.resource or metric.container_resource:
            percent = source.target.average_utilization if source.target else source.target_average_utilization
            if percent:
                yield source.name, percent


def _of_triggers(triggers: Iterable[_Trigger]) -> Iterator[tuple[str, int]]:
    for trigger in triggers:
        settings = trigger.metadata or _TriggerSettings()
        if (trigger.metric_type or settings.type) == "Utilization":
            value = str(settings.value).removesuffix(".0")
            yield trigger.type, int(value) if value.isdecimal() and len(value) < 10 else 0
