"""How a batch queue changes a pod's template: it adds flavors, or a gate that keeps the pod from the scheduler."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from podfit.encoding.caveats import Caveat
from podfit.encoding.model import Template
from podfit.encoding.queues import ADMISSION_GATE, QueueHold, Queues, RecordedWorkload, with_flavors

UNDECIDED = ("queue-quota", "kueue-flavors", "kueue-tolerations")
"""The ids of the caveats that a queued pod has until its admission is worked out."""


def as_submitted(template: Template, record: RecordedWorkload | None, queues: Queues) -> Template:
    """The template without the node labels that Kueue gave to a pod of a dump, and would take back on evicting it."""
    if record is None or not record.cluster_queue:
        return template
    flavors = [queues.flavors.get(name) for each in record.pod_sets for _, name in each.flavors]
    added = {key for each in flavors if each for key in (*dict(each.node_labels), *each.levels)}
    added -= {key for each in record.pod_sets for key, _ in each.spec.node_selector}
    selector = tuple(each for each in template.spec.node_selector if each[0] not in added)
    if selector == template.spec.node_selector:
        return template
    return replace(template, spec=replace(template.spec, node_selector=selector))


def as_decided(template: Template) -> Template:
    """The template without the caveats that it has only until its admission is worked out."""
    return without_caveats(template, UNDECIDED)


def without_caveats(template: Template, ids: Collection[str]) -> Template:
    caveats = tuple(each for each in template.caveats if each.id not in ids)
    replacement = template.replacement and without_caveats(template.replacement, ids)
    return replace(template, caveats=caveats, replacement=replacement)


def with_caveats(template: Template, caveats: tuple[Caveat, ...]) -> Template:
    replacement = template.replacement and with_caveats(template.replacement, caveats)
    return replace(template, caveats=template.caveats + caveats, replacement=replacement)


def as_admitted(template: Template, flavors: Iterable[str], queues: Queues) -> Template:
    """The template of a pod that is admitted with those flavors."""
    given = [queues.flavors[name] for name in flavors if name in queues.flavors]
    replacement = template.replacement and replace(
        template.replacement, spec=with_flavors(template.replacement.spec, given)
    )
    return as_decided(replace(template, spec=with_flavors(template.spec, given), replacement=replacement))


def with_hold(template: Template, hold: QueueHold) -> Template:
    """The template of a pod that its queue keeps from the scheduler."""
    spec = replace(template.spec, gates=(*template.spec.gates, ADMISSION_GATE))
    return replace(as_decided(template), spec=spec, hold=hold)


def without_hold(template: Template) -> Template:
    """Undoes the gate and the hold that `with_hold` adds."""
    gates = tuple(each for each in template.spec.gates if each != ADMISSION_GATE)
    return replace(template, spec=replace(template.spec, gates=gates), hold=None)
