"""Pods on nodes, as arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Ints, ranks_within


@dataclass(frozen=True, eq=False)
class Bindings:
    """An entry for each pod. A plan is one of these, in the order of binding."""

    signature: Ints = field(default_factory=NO_INTS.copy)
    node: Ints = field(default_factory=NO_INTS.copy)
    devices: Ints = field(default_factory=NO_INTS.copy)
    """A bit for each GPU of the node that the pod takes from; 0 where GPUs are not shared."""

    @staticmethod
    def of(signature: int | Ints | Sequence[int], nodes: Ints | Sequence[int]) -> Bindings:
        """With no devices."""
        signatures = np.empty(len(nodes), np.int64)
        signatures[:] = signature
        return Bindings(signatures, np.asarray(nodes, np.int64), np.zeros(len(nodes), np.int64))

    @staticmethod
    def join(parts: Iterable[Bindings]) -> Bindings:
        columns = zip(*((part.signature, part.node, part.devices) for part in (Bindings(), *parts)), strict=True)
        return Bindings(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.node)

    def __getitem__(self, chosen: Ints | Bools | slice) -> Bindings:
        return Bindings(self.signature[chosen], self.node[chosen], self.devices[chosen])

    def rows(self) -> Iterator[tuple[int, int, int]]:
        """Each pod's signature, node and devices."""
        return zip(self.signature.tolist(), self.node.tolist(), self.devices.tolist(), strict=True)

    def counts(self, signatures: int) -> Ints:
        """(signatures,): the pods of each."""
        return np.bincount(self.signature, minlength=signatures)

    def positions_in(self, queue: Ints) -> Ints:
        """Where each pod stands in a queue of signatures, if equal pods take their nodes in the queue's order."""
        order = np.argsort(queue, kind="stable")
        found: Ints = order[np.searchsorted(queue[order], self.signature) + ranks_within(self.signature)]
        return found


def device_numbers(bits: int) -> list[int]:
    return [number for number in range(bits.bit_length()) if bits >> number & 1]
