"""Which claimed devices are GPUs, or partitions of one. Only their drivers' conventions tell."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from fractions import Fraction

from podfit.encoding.dra.devices import Device
from podfit.encoding.dra.selectors import verdict
from podfit.encoding.model import Node
from podfit.encoding.spec import GPU, GPU_MODEL, WHOLE_DEVICE, DeviceRequest, PodSpec

NVIDIA_DRIVER = "gpu.nvidia.com"
_NOT_WHOLE = ("mig", "vfio", "amdgpu-partition")
MIG_RESOURCE = "nvidia.com/mig-"
"""With a profile, the extended resource under which a device plugin offers its partitions."""
_USUAL_SLICES = 7
"""The compute slices of an A100, an H100 and their successors."""
_HAS_FOUR_SLICES = re.compile(
    r"\bA30\b|RTX[ -]PRO[ -]6000|\b(1g\.6|2g\.12|4g\.24|2g\.48|4g\.96)gb", flags=re.IGNORECASE
)
"""The A30 and the RTX PRO 6000, by their names or by a profile that no GPU with seven slices has."""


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
    """How many compute slices there are in a MIG profile."""
    slices = re.search(r"([1-7])g\.", profile)
    return int(slices[1]) if slices else 0


def slices_of_parent(device: Device) -> int:
    """The compute slices of the GPU that a partition is part of."""
    return _slices_of_gpu(_text(device, "productName"), mig_profile(device))


def slices_of_plugin_gpus(node: Node) -> int:
    """The compute slices of each GPU whose partitions a node's device plugin offers."""
    products = (value for key, value in node.labels.items() if key.endswith(".product") or key == GPU_MODEL)
    return _slices_of_gpu(*products, *(name for name in node.allocatable if name.startswith(MIG_RESOURCE)))


def _slices_of_gpu(*products_and_profiles: str) -> int:
    return 4 if any(map(_HAS_FOUR_SLICES.search, products_and_profiles)) else _USUAL_SLICES


def claimable_gpus(node: Node) -> int:
    """The whole GPUs that a node publishes."""
    return sum(map(is_whole_gpu, node.devices.devices)) if node.devices else 0


def gpu_count(node: Node) -> int:
    """The whole GPUs that pods can get on a node, from its device plugin or else by claims."""
    return node.allocatable.get(GPU) or claimable_gpus(node)


class GpuRequests:
    """How many GPUs a pod gets by its claims and as MIG partitions, on the first node that suits each request."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._machines = list({node.devices.hardware: node.devices for node in nodes if node.devices}.values())
        self._first_with = {name: node for node in reversed(nodes) for name in node.allocatable}

    def thousandths(self, spec: PodSpec) -> int:
        """A request for `nvidia.com/gpu` is not among them."""
        claimed = (each for claim in spec.device_claims if not claim.extended_resource for each in claim.requests)
        gpus = [next(filter(None, map(self._claimed, alternatives)), Fraction()) for alternatives in claimed]
        gpus += [self._partition(name) * count for name, count in spec.requests if name.startswith(MIG_RESOURCE)]
        return int(sum(gpus) * WHOLE_DEVICE)

    def _partition(self, resource: str) -> Fraction:
        node = self._first_with.get(resource)
        return Fraction(compute_slices(resource), slices_of_plugin_gpus(node) if node else _slices_of_gpu(resource))

    def _claimed(self, request: DeviceRequest) -> Fraction:
        for machine in () if request.admin_access else self._machines:
            sizes = [_part_of_gpu(device) for device in machine.devices if verdict(request.selectors, device).passes]
            if any(sizes):
                return request.count * sizes[0] or sum(sizes, Fraction())
        return Fraction()


def _part_of_gpu(device: Device) -> Fraction:
    if is_whole_gpu(device):
        return Fraction(1)
    return Fraction(compute_slices(mig_profile(device)), slices_of_parent(device))
