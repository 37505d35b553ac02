"""Shared GPUs, in the terms of Koordinator, KAI and HAMi. All become shares of physical `nvidia.com/gpu` devices."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from math import ceil
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from podfit.encoding.errors import InputError
from podfit.encoding.spec import GPU, WHOLE_DEVICE, GpuShare, Labels, PodSpec
from podfit.scenarios.admission.requests import ContainerResources
from podfit.scenarios.formats.decoding import Unchecked, located
from podfit.scenarios.formats.quantity import parse_quantity
from podfit.scenarios.kinds import api
from podfit.scenarios.workloads.expansion import annotated_count

MIB = 2**20
PERCENT = WHOLE_DEVICE // 100
HAMI_REGISTER = "hami.io/node-nvidia-register"
HAMI_ALLOCATED = "hami.io/vgpu-devices-allocated"
KOORDINATOR_ALLOCATED = "scheduling.koordinator.sh/device-allocated"
_HAMI_MEMORY = "nvidia.com/gpumem"
_HAMI_PERCENT = "nvidia.com/gpumem-percentage"
_HAMI_CORES = "nvidia.com/gpucores"
_HAMI = (_HAMI_MEMORY, _HAMI_PERCENT, _HAMI_CORES)
_KOORD_GPU = "koordinator.sh/gpu"
_KOORD_CORE = "koordinator.sh/gpu-core"
_KOORD_RATIO = "koordinator.sh/gpu-memory-ratio"
_KOORD_MEMORY = "koordinator.sh/gpu-memory"
_KOORD_SHARED = "koordinator.sh/gpu.shared"
_KOORDINATOR = (_KOORD_GPU, _KOORD_CORE, _KOORD_RATIO, _KOORD_MEMORY, _KOORD_SHARED)
_SHARING = frozenset(_HAMI + _KOORDINATOR)
_KAI_GROUP = "runai-gpu-group"
_KAI_RESERVATIONS = ("kai-resource-reservation", "runai-reservation")
UNREAD_ANNOTATIONS = ("alibabacloud.com/gpu", "nvidia.com/use-gpu", "nvidia.com/nouse-gpu")


class _HamiDevice(Unchecked):
    count: int = 0
    devmem: int = 0
    health: bool = False


class _Minor(Unchecked):
    minor: int = 0


class _Allocation(Unchecked):
    gpu: tuple[_Minor, ...] = ()


class NodeGpus(NamedTuple):
    memory: int = 0
    """Bytes on each device."""
    split: int = 0
    """The most pods that HAMi lets share one device; 0 without HAMi."""


def node_gpus(room: dict[str, int], metadata: api.Metadata) -> NodeGpus:
    """Rewrites `room` to count physical devices. HAMi advertises each device many times, and Koordinator as 100."""
    memory = metadata.labels.get("nvidia.com/gpu.memory", "")
    found = NodeGpus(int(memory) * MIB if re.fullmatch("[0-9]{1,9}", memory) else 0)
    if register := metadata.annotations.get(HAMI_REGISTER):
        devices = [device for device in _hami_devices(register) if device.health]
        room[GPU] = len(devices)
        if devices:
            found = NodeGpus(min(each.devmem for each in devices) * MIB, min(each.count for each in devices))
    elif devices_stated := (room.get(_KOORD_RATIO) or room.get(_KOORD_CORE) or room.get(_KOORD_GPU, 0)) // 100:
        room[GPU] = devices_stated
        found = NodeGpus(room.get(_KOORD_MEMORY, 0) // devices_stated or found.memory)
    for name in _SHARING.intersection(room):
        del room[name]
    return found


def _hami_devices(register: str) -> list[_HamiDevice]:
    try:
        if register.lstrip().startswith("["):
            return msgspec.json.decode(register, type=list[_HamiDevice])
        rows = [device.split(",") for device in register.split(":") if device.strip()]
        return [_HamiDevice(int(row[1]), int(row[2]), row[6] == "true") for row in rows]
    except (ValueError, IndexError, msgspec.DecodeError):
        raise InputError(f"metadata.annotations.{HAMI_REGISTER}: not a list of devices") from None


def assigned_devices(labels: Labels, annotations: Mapping[str, str]) -> tuple[str, ...]:
    """What a bound pod's scheduler calls the devices that it was given: their numbers, or other names."""
    if text := annotations.get(KOORDINATOR_ALLOCATED):
        try:
            return tuple(str(each.minor) for each in msgspec.json.decode(text, type=_Allocation).gpu)
        except msgspec.DecodeError:
            raise InputError(f"metadata.annotations.{KOORDINATOR_ALLOCATED}: not a list of devices") from None
    if text := annotations.get(HAMI_ALLOCATED):
        return tuple(dict.fromkeys(each.partition(",")[0] for each in re.split("[:;]", text) if each))
    if "gpu-fraction" in annotations or "gpu-memory" in annotations:
        return tuple(value for key, value in labels if key.startswith(_KAI_GROUP))
    return ()


class DeviceNumbers:
    """Gives each name of a device a number on its node."""

    def __init__(self) -> None:
        self._numbers: dict[str, dict[str, int]] = {}

    def of(self, node: str, names: Sequence[str], count: int) -> tuple[int, ...]:
        """Empty if the node has too few devices for the names to be right."""
        known = self._numbers.setdefault(node, {})
        for name in names:
            if name not in known:
                own = int(name) if re.fullmatch("[0-9]{1,4}", name) and int(name) < count else None
                used = set(known.values())
                free = next(number for number in range(len(used) + 1) if number not in used)
                known[name] = free if own is None or own in used else own
        numbers = tuple(known[name] for name in names)
        return numbers if max(numbers) < count else ()


def with_share(
    spec: PodSpec,
    needs: Sequence[ContainerResources],
    annotations: Mapping[str, str],
    namespace: str,
    stated: GpuShare | None,
) -> tuple[PodSpec, str]:
    """The spec with its share of GPUs taken out of its requests, and the id of its caveat, if it has one."""
    requests = dict(spec.requests)
    share = stated
    caveat_id = ""
    if any(key.startswith(UNREAD_ANNOTATIONS) for key in annotations):
        caveat_id = "gpu-annotations"
    if namespace in _KAI_RESERVATIONS and GPU in requests:
        # KAI holds each shared device with a pod of its own. The pods that share it are counted in its place.
        del requests[GPU]
    elif any(name in requests for name in _KOORDINATOR):
        share = _koordinator(requests)
    elif any(name in requests for name in _HAMI):
        shares = [
            _hami(each.requests) for each in needs if not _SHARING.isdisjoint(each.requests) or GPU in each.requests
        ]
        share = max(shares, key=lambda each: (each.memory, each.memory_bytes))
        if len(shares) > 1:
            share = replace(share, devices=sum(each.devices for each in shares))
            caveat_id = "hami-containers"
        requests.pop(GPU, None)
    elif "gpu-fraction" in annotations or "gpu-memory" in annotations:
        share = _kai(annotations)
    elif share is None:
        return spec, caveat_id
    if share is not None and share.memory >= WHOLE_DEVICE:
        requests[GPU] = requests.get(GPU, 0) + share.devices
        share = None
    kept = tuple(sorted(pair for pair in requests.items() if pair[0] not in _SHARING))
    return replace(spec, requests=kept, gpu_share=share), caveat_id


def _koordinator(requests: Mapping[str, int]) -> GpuShare:
    """Amounts are totals over the devices, and percentages above 100 ask for whole ones."""
    core = requests.get(_KOORD_GPU) or requests.get(_KOORD_CORE, 0)
    ratio = requests.get(_KOORD_GPU) or requests.get(_KOORD_RATIO, 0)
    devices = requests.get(_KOORD_SHARED) or max(1, ceil(max(core, ratio) / 100))
    if core % devices or ratio % devices or (_KOORD_SHARED not in requests and devices > 1 and max(core, ratio) % 100):
        raise InputError("resources: Koordinator takes a GPU percentage up to 100, or the same amount for each device")
    memory = 0 if ratio else requests.get(_KOORD_MEMORY, 0) // devices
    return GpuShare(core // devices * PERCENT, ratio // devices * PERCENT, memory, devices)


def _hami(requests: Mapping[str, int]) -> GpuShare:
    """Amounts are for each device. With no memory stated a container gets all of it, and so does one with all cores."""
    memory = requests.get(_HAMI_MEMORY, 0) * MIB
    cores = min(requests.get(_HAMI_CORES, 0), 100)
    if memory:
        percent = 0
    elif cores == 100:
        percent = 100
    else:
        percent = min(requests.get(_HAMI_PERCENT) or 100, 100)
    return GpuShare(cores * PERCENT, percent * PERCENT, memory, requests.get(GPU) or 1)


def _kai(annotations: Mapping[str, str]) -> GpuShare:
    devices = annotated_count(annotations, "gpu-fraction-num-devices") or 1
    if "gpu-fraction" not in annotations:
        return GpuShare(memory_bytes=(annotated_count(annotations, "gpu-memory") or 0) * MIB, devices=devices)
    with located("annotation gpu-fraction"):
        fraction = parse_quantity(annotations["gpu-fraction"])
        if not 0 < fraction <= 1:
            raise InputError(f"{annotations['gpu-fraction']!r} is not above 0 and at most 1")
    part = ceil(fraction * WHOLE_DEVICE)
    return GpuShare(part, part, devices=devices)
