"""The caveats of a pod that depend on the rest of the cluster, and so are known only once all of it is assembled."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence

from msgspec.structs import replace

from podfit.encoding.caveats import Caveat, caveat, listing
from podfit.encoding.model import Pod, Template
from podfit.encoding.spec import GPU, WHOLE_DEVICE, GpuShare
from podfit.scenarios.inventory import Inventory
from podfit.scenarios.kinds.profiles import Profiles


class PodCaveats:
    def __init__(
        self,
        inventory: Inventory,
        profiles: Profiles,
        confined_gangs: Container[str],
        shared_claims: Mapping[str, Caveat],
    ) -> None:
        self._profiles = profiles
        self._confined_gangs = confined_gangs
        self._shared_claims = shared_claims
        self._gpus = {
            (each.node.gpu_memory, each.gpu_split)
            for each in inventory.nodes.values()
            if each.node.allocatable.get(GPU)
        }
        """Each kind of GPU: its memory, and the most pods that may share it."""

    def added_to_pods(self, pods: Sequence[Pod]) -> tuple[Pod, ...]:
        """The pods with these caveats in their templates. Pods that shared a template still do."""
        changed = {}
        for key, pod in {id(pod.template): pod for pod in reversed(pods)}.items():
            template = self.added_to(pod.template, pod.name)
            if template is not pod.template:
                changed[key] = template
        if not changed:
            return tuple(pods)
        return tuple(
            replace(pod, template=changed[id(pod.template)]) if id(pod.template) in changed else pod for pod in pods
        )

    def added_to(self, template: Template, pod: str = "") -> Template:
        """The template with these caveats. If it has no workload, they name the `pod`."""
        found = tuple(self._caveats(template, template.workload.name if template.workload else pod))
        return replace(template, caveats=template.caveats + found) if found else template

    def _caveats(self, template: Template, subject: str) -> Iterator[Caveat]:
        configured = self._profiles.of(template.spec.scheduler_name)
        if configured.unknown_filters:
            yield caveat("scheduler-filters", f"{configured.profile.name} ({listing(configured.unknown_filters)})")
        if template.gang in self._confined_gangs:
            yield caveat("gang-topology", template.gang)
        for name in template.claims:
            if name in self._shared_claims:
                yield self._shared_claims[name]
        if template.spec.gpu_share:
            yield from self._of_gpu_share(template.spec.gpu_share, subject)

    def _of_gpu_share(self, share: GpuShare, subject: str) -> Iterator[Caveat]:
        for memory, most_pods in self._gpus:
            if share.memory_bytes and not memory:
                yield caveat("gpu-memory-unknown", subject)
            part = max(share.compute, share.memory, WHOLE_DEVICE * share.memory_bytes / (memory or 1))
            if most_pods and part * (most_pods + 1) <= WHOLE_DEVICE:
                yield caveat("hami-pod-limit", subject)
