"""The GPUs of each node, and what each pod takes of them, where any pod takes a share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import UNLIMITED, Ints
from podfit.encoding.errors import InputError
from podfit.encoding.model import Node, Template
from podfit.encoding.spec import GPU, WHOLE_DEVICE

MOST_DEVICES = 62
"""A pod's devices are the bits of one integer."""
_NO_SLOT_LIMIT = 2**32
_SLOTS = 0
_COMPUTE = 1
"""Their places among three parts."""


@dataclass(frozen=True)
class Devices:
    """A device has slots for containers, compute and memory, in this order.

    `parts` is 3 where some node limits the slots. Otherwise it is 2, or 1 if every share takes the same part of the
    compute as of the memory.
    """

    size: Ints
    """(nodes, parts): one empty device of each node."""
    installed: Ints
    """(nodes,)."""
    count: Ints
    """(signatures,): how many devices a pod takes from."""
    thousandths: Ints
    """(signatures, parts): what it takes of each."""
    amounts: Ints
    """(signatures, parts): and on top of that, in the part's own unit."""

    def need(self, signature: int | Ints, nodes: int | Ints | slice) -> Ints:
        """(..., parts): what a pod takes from each of its devices on those nodes."""
        size = self.size[nodes]
        amounts = self.amounts[signature]
        need: Ints = self.thousandths[signature] * size // WHOLE_DEVICE + amounts
        if self._has_slots:
            # HAMi and Volcano leave a device to the pod that asks for all its cores, unless those are scaled.
            is_unscaled = (size[..., _COMPUTE] == WHOLE_DEVICE) & (size[..., _SLOTS] < _NO_SLOT_LIMIT)
            is_alone = is_unscaled & (amounts[..., _COMPUTE] == WHOLE_DEVICE)
            need = np.where(is_alone[..., None], np.maximum(need, size), need)
        return need

    def thousandths_left(self, free: Ints, nodes: Ints | slice) -> Ints:
        """(nodes, devices): the part of each device that a share could still get. It is negative if overfilled."""
        left = free * WHOLE_DEVICE // self.size[nodes, None, :]
        if self._has_slots:
            left[:, :, _SLOTS] = np.where(free[:, :, _SLOTS] > 0, WHOLE_DEVICE, left[:, :, _SLOTS])
        least: Ints = left.min(axis=2)
        return least

    def empty(self) -> Ints:
        """(nodes, devices, parts): what is free with no pods. A device that is not installed has -1."""
        exists = np.arange(max(int(self.installed.max(initial=0)), 1)) < self.installed[:, None]
        return np.where(exists[:, :, None], self.size[:, None, :], -1)

    @property
    def _has_slots(self) -> bool:
        return bool(self.size.shape[1] == 3)


def tabulate_devices(nodes: Sequence[Node], templates: Sequence[Template]) -> Devices | None:
    """None where no pod takes a share: whole GPUs are then a resource like any other."""
    shares = [template.spec.gpu_share for template in templates]
    if not any(shares):
        return None
    for node in nodes:
        if node.allocatable.get(GPU, 0) > MOST_DEVICES:
            raise InputError(f"Node {node.name}: {GPU}: a node that shares its GPUs can have {MOST_DEVICES} at most")
    sizes = [
        (node.gpu_sharing.slots or _NO_SLOT_LIMIT, node.gpu_sharing.compute, node.gpu_memory or WHOLE_DEVICE)
        for node in nodes
    ]
    if any(node.gpu_sharing.slots for node in nodes):
        parts = slice(None)
    elif any(share.compute != share.memory or share.memory_bytes for share in shares if share):
        parts = slice(_COMPUTE, None)
    else:
        parts = slice(_COMPUTE, _COMPUTE + 1)
    counts = [
        share.devices if share else dict(template.spec.requests).get(GPU, 0)
        for share, template in zip(shares, templates, strict=True)
    ]
    return Devices(
        np.array(sizes, np.int64).reshape(-1, 3)[:, parts],
        np.array([node.allocatable.get(GPU, 0) for node in nodes], np.int64),
        np.array([min(count, MOST_DEVICES + 1) for count in counts]),
        np.array([(0, 0, share.memory) if share else (WHOLE_DEVICE,) * 3 for share in shares])[:, parts],
        np.array([(share.slots, share.compute, share.memory_bytes) if share else (0, 0, 0) for share in shares])[
            :, parts
        ],
    )


def shares_per_device(free: Ints, need: Ints) -> Ints:
    """(..., devices): how often each has room for a need. `free` is (..., devices, parts) and `need` (..., parts)."""
    need = need[..., None, :]
    each: Ints = np.where(free < need, 0, np.where(need > 0, free // np.maximum(need, 1), UNLIMITED)).min(axis=-1)
    return each


def device_copies(free: Ints, need: Ints, count: int) -> Ints:
    """How many pods fit on each set of devices. `free` is (sets, devices, parts) and `need` (sets, parts)."""
    each = shares_per_device(free, need)
    if count == 1:
        return each @ np.ones(each.shape[1], np.int64)
    # A pod takes `count` different devices, so whichever j devices are roomiest, the rest must give it count - j.
    rest = np.cumsum(np.sort(each, axis=1), axis=1)[:, ::-1]
    if count > rest.shape[1]:
        return np.zeros(len(free), np.int64)
    most: Ints = (rest[:, :count] // np.arange(count, 0, -1)).min(axis=1)
    return most


def tightest_devices(free: Ints, need: Ints, count: int) -> Ints:
    """The `count` fullest devices of one node that have room; then, if too few have, the emptiest others."""
    fits = (free >= need).all(axis=1)
    left = free[:, -1]
    return np.lexsort((np.where(fits, left, -left), ~fits))[:count]
