"""The caveats of pods that use GPUs, where HAMi, Volcano or gpushare may do more than the model of shares says."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from math import inf

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.gpu_choices import acceptance
from podfit.encoding.model import Node, Pod
from podfit.encoding.nodes import NodeTable
from podfit.encoding.spec import GPU, WHOLE_DEVICE, GpuChoice, GpuShare, PodSpec
from podfit.scenarios.caveats.nodes import nodes_open_to
from podfit.scenarios.kinds.held_gpus import HeldGpus


class GpuCaveats:
    """A pod has those of the nodes that serve its form of request, and that its rules let it on to."""

    def __init__(self, nodes: Collection[Node], pods: Iterable[Pod], held: HeldGpus) -> None:
        self._pods = pods
        self._held = held
        self._nodes = [node for node in nodes if node.allocatable.get(GPU) or node.gpu_sharing.is_understated]
        self._devices = {(node.gpu_memory, node.gpu_sharing) for node in self._nodes}
        self._in_mig_mode = NodeTable([node for node in self._nodes if node.gpu_sharing.has_mig_mode])
        self._understated = NodeTable(
            [node for node in self._nodes if node.gpu_sharing.is_understated or node.name in held.overcounted]
        )
        self._filling_memory: dict[tuple[int, int], float] = {}

    def caveats_of(self, spec: PodSpec, subject: str) -> Iterator[Caveat]:
        if not spec.uses_gpus:
            return
        system = spec.gpu_system or "whole"
        for table, caveat_id in ((self._in_mig_mode, "gpu-mig-mode"), (self._understated, "gpus-understated")):
            if names := [node.name for node in nodes_open_to(spec, table) if system in node.gpu_sharing.systems]:
                yield caveat(caveat_id, *names)
        if spec.gpu_choice:
            yield from self._of_choice(spec, spec.gpu_choice, subject)
        devices = [(memory, sharing) for memory, sharing in self._devices if system in sharing.systems]
        share = spec.gpu_share
        if share is None and self._held.holding_less:
            yield caveat("gpus-held-less", *self._held.holding_less)
        if share and self._held.holding_more:
            yield caveat("gpus-held-more", *self._held.holding_more)
        if share and share.memory_bytes and not all(memory for memory, _ in devices):
            yield caveat("gpu-memory-unknown", subject)
        registered = [(memory, sharing.compute) for memory, sharing in devices if sharing.slots]
        if share and not share.compute and any(self._may_find_no_cores(share, *each) for each in registered):
            yield caveat("gpu-cores-used-up", subject)
        if (spec.gpu_system or registered) and self._has_unequal_shares:
            yield caveat("gpu-choice", subject)

    def _of_choice(self, spec: PodSpec, choice: GpuChoice, subject: str) -> Iterator[Caveat]:
        """The model lets a pod on to any GPU of a node that has enough which it accepts, and on to no unknown ones."""
        system = spec.gpu_system or "whole"
        nodes = [node for node in nodes_open_to(spec, self._table) if system in node.gpu_sharing.systems]
        verdicts = {node.name: acceptance(choice, node) for node in nodes}
        for verdict, caveat_id in (("some", "gpus-partly-accepted"), ("unknown", "gpu-models-unknown")):
            if names := [name for name in verdicts if verdicts[name] == verdict]:
                yield caveat(caveat_id, *names)
        if choice.models or choice.barred_models:
            yield caveat("gpu-models-of-new-nodes", subject)

    @cached_property
    def _table(self) -> NodeTable:
        return NodeTable(self._nodes)

    @cached_property
    def _users(self) -> list[PodSpec]:
        specs = {id(pod.template): pod.template.spec for pod in self._pods}.values()
        return [spec for spec in specs if spec.uses_gpus]

    @cached_property
    def _has_unequal_shares(self) -> bool:
        """Whether the device that one pod is given can decide if another fits."""
        needs = {(spec.gpu_share, dict(spec.requests).get(GPU)) for spec in self._users}
        shares = [spec.gpu_share for spec in self._users if spec.gpu_share and spec.gpu_system]
        return bool(shares) and (len(needs) > 1 or shares[0].devices > 1)

    def _may_find_no_cores(self, share: GpuShare, memory: int, compute: int) -> bool:
        """Whether other shares could use up exactly the cores of a device, and leave the memory for this one.

        HAMi and Volcano then refuse a pod that asks for no cores, although they would have taken it before those.
        """
        if (memory, compute) not in self._filling_memory:
            self._filling_memory[memory, compute] = self._least_memory_to_fill(memory, compute)
        return self._filling_memory[memory, compute] + share.bytes_of(memory) <= memory

    def _least_memory_to_fill(self, memory: int, compute: int) -> float:
        """A share with all the cores of an unscaled device has it alone in the model too, and is left out."""
        shares = {spec.gpu_share for spec in self._users if spec.gpu_share and spec.gpu_share.compute}
        least: dict[int, float] = {0: 0}
        for share in shares:
            if share.compute == compute == WHOLE_DEVICE:
                continue
            for cores, taken in list(least.items()):
                for more in range(cores + share.compute, min(compute, 100 * WHOLE_DEVICE) + 1, share.compute):
                    taken += share.bytes_of(memory)
                    least[more] = min(least.get(more, inf), taken)
        return least.get(compute, inf)
