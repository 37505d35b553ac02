"""Which claimed devices are GPUs, or partitions of one. Only their drivers' conventions tell."""

from __future__ import annotations

import re
from collections.abc import Iterable

from podfit.encoding.dra.devices import Device
from podfit.encoding.dra.selectors import verdict
from podfit.encoding.model import Node
from podfit.encoding.spec import GPU, WHOLE_DEVICE, DeviceRequest, PodSpec

NVIDIA_DRIVER = "gpu.nvidia.com"
_NOT_WHOLE = ("mig", "vfio", "amdgpu-partition")
MIG_RESOURCE = "nvidia.com/mig-"
"""With a profile, the extended resource under which a device plugin offers its partitions."""
MIG_SLICES = 7
"""The compute slices of an A100, an H100 and their successors."""


def _text(device: Device, name: str) -> str:
    attribute = device.attribute(f"{device.driver}/{name}")
    return str(attribute[2]) if attribute else ""


def is_whole_gpu(device: Device) -> bool:
    return device.driver.startswith("gpu.") and _text(device, "type") not in _NOT_WHOLE


def whole_gpus_of(drivers: Iterable[str]) -> str:
    """`is_whole_gpu` as a selector, for the devices of those drivers."""
    return " || ".join(
        f"(device.driver == {name!r} && !(device.attributes[{name!r}].?type.orValue('') in {list(_NOT_WHOLE)}))"
        for name in sorted(drivers)
    )


def mig_profile(device: Device) -> str:
    """Such as `3g.20gb`; empty for any other device."""
    return _text(device, "profile") if device.driver == NVIDIA_DRIVER and _text(device, "type") == "mig" else ""


def compute_slices(profile: str) -> int:
    """Those of a MIG profile."""
    slices = re.search(r"([1-7])g\.", profile)
    return int(slices[1]) if slices else 0


def claimable_gpus(node: Node) -> int:
    """The whole GPUs that a node publishes."""
    return sum(map(is_whole_gpu, node.devices.devices)) if node.devices else 0


def gpu_count(node: Node) -> int:
    """The whole GPUs that pods can get on a node, from its device plugin or else by claims."""
    return node.allocatable.get(GPU) or claimable_gpus(node)


class GpuRequests:
    """How many GPUs a pod gets by its claims and as MIG partitions, on the first node that suits each request."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._machines = list({node.devices.hardware: node.devices for node in nodes if node.devices}.values())

    def thousandths(self, spec: PodSpec) -> int:
        """A request for `nvidia.com/gpu` is not among them."""
        claimed = (each for claim in spec.device_claims if not claim.extended_resource for each in claim.requests)
        slices = sum(next(filter(None, map(self._slices, alternatives)), 0) for alternatives in claimed)
        slices += sum(compute_slices(name) * count for name, count in spec.requests if name.startswith(MIG_RESOURCE))
        return slices * WHOLE_DEVICE // MIG_SLICES

    def _slices(self, request: DeviceRequest) -> int:
        for machine in () if request.admin_access else self._machines:
            sizes = [
                MIG_SLICES if is_whole_gpu(device) else compute_slices(mig_profile(device))
                for device in machine.devices
                if verdict(request.selectors, device).passes
            ]
            if any(sizes):
                return request.count * sizes[0] or sum(sizes)
        return 0
