"""The GPUs of each node, and what each pod takes of them, where any pod takes a share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import UNLIMITED, Ints
from podfit.encoding.errors import InputError
from podfit.encoding.model import Node, Template
from podfit.encoding.spec import GPU, WHOLE_DEVICE, GpuShare

MOST_DEVICES = 62
"""A pod's devices are the bits of one integer."""


@dataclass(frozen=True)
class Devices:
    """A device has compute and memory. Where every share takes the same part of both, `parts` is 1, else 2."""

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
        need: Ints = self.thousandths[signature] * self.size[nodes] // WHOLE_DEVICE + self.amounts[signature]
        return need

    def empty(self) -> Ints:
        """(nodes, devices, parts): what is free with no pods. A device that is not installed has -1."""
        exists = np.arange(max(int(self.installed.max(initial=0)), 1)) < self.installed[:, None]
        return np.where(exists[:, :, None], self.size[:, None, :], -1)


def tabulate_devices(nodes: Sequence[Node], templates: Sequence[Template]) -> Devices | None:
    """None where no pod takes a share: whole GPUs are then a resource like any other."""
    if not any(template.spec.gpu_share for template in templates):
        return None
    for node in nodes:
        if node.allocatable.get(GPU, 0) > MOST_DEVICES:
            raise InputError(f"Node {node.name}: {GPU}: a node that shares its GPUs can have {MOST_DEVICES} at most")
    shares = [
        template.spec.gpu_share or GpuShare(WHOLE_DEVICE, WHOLE_DEVICE, 0, dict(template.spec.requests).get(GPU, 0))
        for template in templates
    ]
    parts = 2 if any(share.compute != share.memory or share.memory_bytes for share in shares) else 1
    sizes = np.array([(WHOLE_DEVICE, node.gpu_memory or WHOLE_DEVICE) for node in nodes], np.int64).reshape(-1, 2)
    return Devices(
        sizes[:, :parts],
        np.array([node.allocatable.get(GPU, 0) for node in nodes], np.int64),
        np.array([min(share.devices, MOST_DEVICES + 1) for share in shares]),
        np.array([(share.compute, share.memory) for share in shares])[:, :parts],
        np.array([(0, share.memory_bytes) for share in shares])[:, :parts],
    )


def device_copies(free: Ints, need: Ints, count: int) -> Ints:
    """How many pods fit on each set of devices. `free` is (sets, devices, parts) and `need` (sets, parts)."""
    need = need[:, None, :]
    each: Ints = np.where(free < need, 0, np.where(need > 0, free // np.maximum(need, 1), UNLIMITED)).min(axis=2)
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
