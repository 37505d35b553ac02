"""The objects that shape new pods, indexed so that a batch is assembled without those of other namespaces and nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds.storage import Storage
from podfit.scenarios.workloads.templates import TemplateBuilder

_NAMESPACED = (("", "PersistentVolumeClaim"), ("", "LimitRange"))
_NAMESPACE = ("", "Namespace")
_CSI_NODE = ("storage.k8s.io", "CSINode")
_VOLUME = ("", "PersistentVolume")


class SharedObjects:
    """The `builder` has read all the manifests. Its webhooks and its catalog of volumes serve every batch."""

    def __init__(self, manifests: Iterable[Manifest], builder: TemplateBuilder) -> None:
        self.builder = builder
        self._everywhere: list[Manifest] = []
        self._of_namespace: defaultdict[str, list[Manifest]] = defaultdict(list)
        self._of_node: dict[str, Manifest] = {}
        for manifest in manifests:
            kind = manifest.identity[:2]
            if kind == _NAMESPACE or kind in _NAMESPACED:
                self._of_namespace[manifest.namespace or manifest.name].append(manifest)
            elif kind == _CSI_NODE:
                self._of_node[manifest.name] = manifest
            elif kind != _VOLUME:
                self._everywhere.append(manifest)

    def lend_to(self, builder: TemplateBuilder, manifests: Sequence[Manifest]) -> None:
        """For a builder that has only the `manifests` of `bearing_on`, and its batch."""
        builder.storage = Storage(manifests, self.builder.storage.catalog)
        builder.webhooks = self.builder.webhooks

    def bearing_on(self, namespaces: Iterable[str], nodes: Iterable[str]) -> list[Manifest]:
        return [
            *self._everywhere,
            *(each for namespace in namespaces for each in self._of_namespace.get(namespace, ())),
            *(self._of_node[name] for name in nodes if name in self._of_node),
        ]
