"""The caveats of pods for which it matters what a table or a catalog leaves out of a node."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.dra.devices import Device
from podfit.encoding.model import Node, Template, workload_name
from podfit.encoding.new_nodes import DEFAULT_DISK, node_requirements
from podfit.encoding.node_labels import ARCH, ARCH_KEYS
from podfit.encoding.spec import DISK, PODS, PodSpec
from podfit.scenarios.caveats.devices import selector_caveats


class UnstatedFacts:
    """Of some completed nodes, those whose architecture nothing tells, whose disk is the default, or whose
    accelerators may be claimed."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        without_arch: dict[str, None] = {}
        self._with_default_disk: dict[frozenset[tuple[str, int]], Node] = {}
        self._without_devices: dict[str, None] = {}
        self._devices: dict[Device, None] = {}
        for node in nodes:
            if node.devices:
                self._devices.update(dict.fromkeys(node.devices.devices))
            elif any("/" in name and "gpu" in name for name in node.allocatable):
                self._without_devices[node.name] = None
            if ARCH not in node.labels:
                without_arch[node.name] = None
            if node.allocatable.get(DISK) == DEFAULT_DISK:
                self._with_default_disk.setdefault(frozenset(node.allocatable.items()), node)
        self._without_arch = tuple(without_arch)

    def caveats_of(self, template: Template) -> Iterator[Caveat]:
        if self._without_arch:
            operators = {each.operator for each in node_requirements(template.spec) if each.key in ARCH_KEYS}
            if operators - {"NotIn", "DoesNotExist"}:
                yield caveat("arch-of-daemon-sets" if template.daemon else "arch-wanted", *self._without_arch)
            if operators & {"NotIn", "DoesNotExist"}:
                yield caveat("arch-avoided", *self._without_arch)
        if claims := template.spec.device_claims:
            yield from selector_caveats(claims, self._devices, workload_name(template))
            if self._without_devices and any(claim.requests and not claim.extended_resource for claim in claims):
                yield caveat("devices-of-new-nodes", *self._without_devices)
        if self._with_default_disk and any(name == DISK for name, _ in template.spec.requests):
            short = [node.name for node in self._with_default_disk.values() if _disk_fills_first(template.spec, node)]
            if short:
                yield caveat("disk-unknown", *dict.fromkeys(short))


def _disk_fills_first(spec: PodSpec, node: Node) -> bool:
    """Whether a larger disk would let the node hold more such pods."""
    copies = {name: node.allocatable.get(name, 0) // amount for name, amount in (*spec.requests, (PODS, 1))}
    return copies.pop(DISK) < min(copies.values())
