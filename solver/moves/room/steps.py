"""The steps of a plan for making room. Pods and nodes are indices into the snapshot's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias


@dataclass(frozen=True)
class EvictPod:
    """A pod is evicted while just these nodes are cordoned."""

    pod: int
    node: int
    cordoned: frozenset[int]
    returns: bool = True
    """Its replacement must find a node at once. Otherwise it waits like any pending pod."""


@dataclass(frozen=True)
class AdmitPods:
    """Just these nodes are cordoned. Then the user creates the `applied` pods, and the scheduler places what it can."""

    cordoned: frozenset[int] = frozenset()
    applied: tuple[int, ...] = ()


RoomStep: TypeAlias = EvictPod | AdmitPods


class Threat(NamedTuple):
    """A pending pod that would preempt a running one which no plan may disturb in that way."""

    pod: int
    victim: int
