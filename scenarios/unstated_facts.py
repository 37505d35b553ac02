"""The caveats of pods for which it matters what a table or a catalog leaves out of a node."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.model import Node, Template
from podfit.encoding.new_nodes import DEFAULT_DISK, node_requirements
from podfit.encoding.node_labels import ARCH, ARCH_KEYS
from podfit.encoding.spec import DISK, PODS, PodSpec


class UnstatedFacts:
    """Of some completed nodes, those whose architecture nothing tells, and those whose disk is the default."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        without_arch: dict[str, None] = {}
        self._with_default_disk: dict[frozenset[tuple[str, int]], Node] = {}
        for node in nodes:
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
        if self._with_default_disk and any(name == DISK for name, _ in template.spec.requests):
            short = [node.name for node in self._with_default_disk.values() if _disk_fills_first(template.spec, node)]
            if short:
                yield caveat("disk-unknown", *dict.fromkeys(short))


def _disk_fills_first(spec: PodSpec, node: Node) -> bool:
    """Whether a larger disk would let the node hold more such pods."""
    copies = {name: node.allocatable.get(name, 0) // amount for name, amount in (*spec.requests, (PODS, 1))}
    return copies.pop(DISK) < min(copies.values())
