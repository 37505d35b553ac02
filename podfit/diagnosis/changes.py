"""Changes to a cluster that might let its pending pods in. Each keeps the pods and nodes at their indices."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.constraints import Attraction, Capacity, Exclusion, Mask, Skew
from podfit.encoding.daemons import daemon_pods
from podfit.encoding.model import Node, Snapshot, Template, workload_name
from podfit.encoding.nodes import CORDON, NodeTable, tolerates
from podfit.encoding.spec import CPU, HOSTNAME, PodSpec, Taint, Toleration
from podfit.encoding.state import State
from podfit.output.text import counted
from podfit.scenarios.formats.quantity import format_amount
from podfit.scenarios.notes import listing
from podfit.solver.prepared import Prepared


@dataclass(frozen=True)
class Change:
    kind: str
    text: str
    targets: list[str]
    """The nodes or the workloads by name; for new nodes, the one that each is like."""
    apply: Callable[[Snapshot], Snapshot]

    @property
    def size(self) -> int:
        return len(self.targets)


def together(changes: Sequence[Change]) -> Change:
    def apply(snapshot: Snapshot) -> Snapshot:
        for change in changes:
            snapshot = change.apply(snapshot)
        return snapshot

    kind = changes[0].kind if len(changes) == 1 else "several"
    return Change(
        kind, "; and ".join(each.text for each in changes), [name for each in changes for name in each.targets], apply
    )


def more_nodes(models: Sequence[Node]) -> Change:
    """One new node like each of the models, with its DaemonSet pods."""

    def apply(snapshot: Snapshot) -> Snapshot:
        added = [_like(model, f"{model.name}+{len(snapshot.nodes) + at}") for at, model in enumerate(models)]
        table = NodeTable(added)
        daemons = [pod for template in snapshot.daemon_sets for pod in daemon_pods(template, table)]
        return dataclasses.replace(snapshot, nodes=(*snapshot.nodes, *added), pods=(*snapshot.pods, *daemons))

    counts = Counter(sorted(model.name for model in models)).most_common()
    parts = ", ".join(f"{count:,} like {name}" for name, count in counts)
    text = f" like {counts[0][0]}" if len(counts) == 1 else f" ({parts})"
    return Change(
        "add_nodes", f"add {counted(len(models), 'more node')}{text}", sorted(model.name for model in models), apply
    )


def _like(model: Node, name: str) -> Node:
    return replace(model, name=name, labels={**model.labels, HOSTNAME: name}, images=())


def uncordon(names: Sequence[str]) -> Change:
    def apply(snapshot: Snapshot) -> Snapshot:
        chosen = set(names)
        nodes = tuple(
            replace(node, unschedulable=False, taints=tuple(each for each in node.taints if each != CORDON))
            if node.name in chosen
            else node
            for node in snapshot.nodes
        )
        return dataclasses.replace(snapshot, nodes=nodes)

    return Change("uncordon", f"uncordon {listing(names)}", list(names), apply)


def edit_pods(kind: str, text: str, workloads: Sequence[str], edit: Callable[[Template], Template]) -> Change:
    """An edit to the pending pods of some workloads. `text` has `{}` for their names."""

    def apply(snapshot: Snapshot) -> Snapshot:
        templates = {id(pod.template): pod.template for pod in snapshot.pods if not pod.node}
        edited = {key: edit(each) for key, each in templates.items() if workload_name(each) in workloads}
        pods = tuple(
            replace(pod, template=edited[id(pod.template)]) if not pod.node and id(pod.template) in edited else pod
            for pod in snapshot.pods
        )
        return dataclasses.replace(snapshot, pods=pods)

    return Change(kind, listing(workloads).join(text.rsplit("{}", 1)), list(workloads), apply)


def _in_spec(edit: Callable[[PodSpec], PodSpec]) -> Callable[[Template], Template]:
    return lambda template: replace(template, spec=edit(template.spec))


def lower_request(workload: str, resource: str, old: int, new: int) -> Change:
    def lowered(spec: PodSpec) -> PodSpec:
        requests = tuple((name, min(amount, new) if name == resource else amount) for name, amount in spec.requests)
        return replace(spec, requests=requests)

    text = f"lower the {resource} request of {{}} from {format_amount(resource, old)} to {format_amount(resource, new)}"
    return edit_pods("lower_request", text, [workload], _in_spec(lowered))


def request_steps(resource: str, amount: int) -> list[int]:
    """Round amounts below a request, falling, down to half of it."""
    step = 10 ** max(int(math.log10(amount)) - 1, 0) if resource == CPU else 2 ** max(amount.bit_length() - 7, 0)
    return list(range((amount - 1) // step * step, (amount - 1) // 2, -step))


_MOST_SIGNATURES = 200
"""How many of the shapes that are left are asked for a rule to lift."""


def relaxations(prepared: Prepared, state: State, left: Ints) -> list[Change]:
    """Each lifts one rule that may be keeping out some of the pods `left`. `state` is where the plan ends."""
    snapshot, (names, workload_of) = prepared.snapshot, prepared.workloads
    found: dict[tuple[str, str], tuple[Callable[[Template], Template], dict[str, None]]] = {}
    empty, nodes = State(prepared.encoding), prepared.encoding.nodes
    cordoned = np.zeros(len(nodes), bool)
    for signature in np.unique(prepared.signature_of[left])[:_MOST_SIGNATURES].tolist():
        rules = prepared.encoding.rules(signature)
        roomy = np.logical_and.reduce(
            [each.passes(empty, signature) for each in rules.changing if isinstance(each, Capacity)]
        )
        owners = np.unique(workload_of[left[prepared.signature_of[left] == signature]]).tolist()
        cordoned |= nodes.cordoned & roomy & nodes.selected_by(prepared.encoding.templates[signature].spec)
        for kind, text, edit in (*_of_nodes(state, signature, roomy), *_of_pods(state, signature)):
            found.setdefault((kind, text), (edit, {}))[1].update(dict.fromkeys(names[each] for each in owners))
    changes = [edit_pods(kind, text, list(owners), edit) for (kind, text), (edit, owners) in found.items()]
    closed = [snapshot.nodes[node].name for node in np.flatnonzero(cordoned).tolist()]
    return [uncordon(closed)] * bool(closed) + changes


Relaxation = tuple[str, str, Callable[[Template], Template]]


def _of_nodes(state: State, signature: int, roomy: Bools) -> Iterator[Relaxation]:
    nodes, spec = state.encoding.nodes, state.encoding.templates[signature].spec
    selected = nodes.selected_by(spec)
    for code in np.unique(nodes.taint_codes[roomy & ~nodes.cordoned & (selected if selected.any() else True)]).tolist():
        hard = (each for each in nodes.taint_sets[code] if each.effect != "PreferNoSchedule")
        taints = [each for each in hard if not tolerates(spec.tolerations, each)]
        if taints and not any(each.by_kubernetes for each in taints):
            words = ", ".join(f"{each.key}{'=' * bool(each.value)}{each.value}:{each.effect}" for each in taints)
            yield "tolerate", f"tolerate the taint {words} in {{}}", _in_spec(partial(_tolerating, taints))
    if (roomy & ~selected).any():
        for label in spec.node_selector:
            text = f"drop {'='.join(label)} from the node selector of {{}}"
            yield "relax_selector", text, _in_spec(partial(_not_selecting, label))
        if spec.required_nodes is not None:
            edit = _in_spec(lambda spec: replace(spec, required_nodes=None))
            yield "relax_selector", "make the required node affinity of {} a preferred one", edit


def _tolerating(taints: Sequence[Taint], spec: PodSpec) -> PodSpec:
    more = (Toleration(each.key, "Equal", each.value, each.effect) for each in taints)
    return replace(spec, tolerations=(*spec.tolerations, *more))


def _not_selecting(label: tuple[str, str], spec: PodSpec) -> PodSpec:
    return replace(spec, node_selector=tuple(each for each in spec.node_selector if each != label))


def _of_pods(state: State, signature: int) -> Iterator[Relaxation]:
    template, rules = state.encoding.templates[signature], state.encoding.rules(signature)
    barring = {
        (each.plugin, type(each))
        for each in rules.filters
        if isinstance(each, Attraction | Exclusion | Skew | Mask) and not each.passes(state, signature).all()
    }
    if ("InterPodAffinity", Exclusion) in barring and any(not term.weight for term in template.spec.anti_affinity):
        edit = _in_spec(lambda spec: replace(spec, anti_affinity=()))
        yield "relax_rule", "make the pod anti-affinity of {} preferred", edit
    if ("InterPodAffinity", Attraction) in barring or any(not term.weight for term in template.spec.affinity):
        yield "relax_rule", "make the pod affinity of {} preferred", _in_spec(lambda spec: replace(spec, affinity=()))
    for key in dict.fromkeys(each.topology_key for each in template.spec.spread if each.hard):
        yield "relax_rule", f"use ScheduleAnyway for the spread over {key} of {{}}", _in_spec(partial(_soft, key))
    if ("NodePorts", Exclusion) in barring:
        yield "relax_rule", "drop the host ports of {}", _in_spec(lambda spec: replace(spec, host_ports=()))
    if any(each.required for each in template.colocations):
        yield "relax_rule", "make the required topology of {} preferred", lambda each: replace(each, colocations=())


def _soft(key: str, spec: PodSpec) -> PodSpec:
    return replace(
        spec, spread=tuple(replace(one, hard=False) if one.topology_key == key else one for one in spec.spread)
    )
