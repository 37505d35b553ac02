"""What is left for pods of a machine's raw size, by the formulas that EKS, GKE and AKS publish.

Allocatable is the machine's size, less what the hypervisor and the kernel keep, less `kube-reserved`, less the
threshold for eviction. Where the limit of pods is known only as a range, a node gets the least of it in pod slots, and
reserves for the most. So the result holds whichever limit it turns out to have.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import ceil, inf
from typing import NamedTuple

from podfit.encoding.node_labels import Cloud
from podfit.encoding.spec import CPU, MEMORY, PODS
from podfit.scenarios.price_sheets.eni_limits import PodRange, pods_of_type

_MI = 2**20
_EVICTION_MI = 100
_VM_OVERHEAD = 0.075
"""Of memory: what Karpenter's providers for AWS and Azure allow for the hypervisor and the kernel."""
_CPU_TIERS = ((1000, 0.06), (2000, 0.01), (4000, 0.005), (inf, 0.0025))
_AKS_CPU_TIERS = ((1000, 0.06), (2000, 0.04), (4000, 0.02), (inf, 0.01))
_GKE_MEMORY_TIERS = ((4096, 0.25), (8192, 0.2), (16384, 0.1), (131072, 0.06), (inf, 0.02))
_GKE_SHARED_CORE = ("e2-micro", "e2-small", "e2-medium")
_GKE_PODS = 110
_AKS_PODS = PodRange(30, 250)
"""The default depends on the network plugin."""


class Machine(NamedTuple):
    """A machine as its seller describes it."""

    name: str
    millicores: int
    memory_mib: float
    is_arm: bool = False
    max_pods: int | None = None
    """The kubelet's limit, if it is known."""
    eni_pods: int | None = None
    """How many pods its network interfaces have addresses for, if the sheet says."""


class _Room(NamedTuple):
    millicores: int
    memory_mib: float
    pods: int


def _tiered(amount: float, tiers: Sequence[tuple[float, float]]) -> float:
    """The sum of each tier's rate times the part of the amount in it. A tier is (where it ends, its rate)."""
    starts = [0, *(end for end, _ in tiers)]
    return sum(rate * max(min(amount, end) - start, 0) for start, (end, rate) in zip(starts, tiers, strict=False))


def _reserved_cpu(machine: Machine, tiers: Sequence[tuple[float, float]]) -> int:
    return ceil(round(_tiered(machine.millicores, tiers), 6))


def eks_pods(machine: Machine) -> PodRange:
    """What the VPC CNI has addresses for without prefix delegation."""
    if machine.eni_pods:
        return PodRange(machine.eni_pods, machine.eni_pods)
    return pods_of_type(machine.name, machine.millicores // 1000)


def eks_pod_cap(machine: Machine) -> int:
    """A managed node group allows no more pods, whatever its addresses."""
    return 110 if machine.millicores <= 30_000 else 250


def _eks(machine: Machine) -> _Room:
    """Some images reserve memory by the addresses and not by the kubelet's limit, so the greater of the two counts."""
    addresses = eks_pods(machine)
    pods = machine.max_pods or min(addresses.least, eks_pod_cap(machine))
    # The kernel of a Graviton keeps 64 MiB more.
    memory = machine.memory_mib - (64 if machine.is_arm else 0)
    reserved = ceil(memory * _VM_OVERHEAD) + 255 + 11 * max(pods, addresses.most)
    return _Room(machine.millicores - _reserved_cpu(machine, _CPU_TIERS), memory - reserved, pods)


def _gke(machine: Machine) -> _Room:
    pods = machine.max_pods or _GKE_PODS
    millicores = machine.millicores - _reserved_cpu(machine, _CPU_TIERS)
    if machine.name in _GKE_SHARED_CORE:
        # They show two CPUs, whatever share of them a price list gives.
        millicores = 2000 - 1060
    if pods > _GKE_PODS:
        millicores -= 400
    reserved = 255 if machine.memory_mib < 1024 else _tiered(machine.memory_mib, _GKE_MEMORY_TIERS)
    # Google publishes no figure for what the kernel keeps. A node of 7.5 GiB shows 202 MiB.
    overhead = 100 + 0.025 * machine.memory_mib
    return _Room(millicores, machine.memory_mib - overhead - reserved, pods)


def _aks(machine: Machine) -> _Room:
    """As of AKS 1.29."""
    pods = PodRange(machine.max_pods, machine.max_pods) if machine.max_pods else _AKS_PODS
    reserved = ceil(machine.memory_mib * _VM_OVERHEAD) + min(20 * pods.most + 50, machine.memory_mib / 4)
    return _Room(machine.millicores - _reserved_cpu(machine, _AKS_CPU_TIERS), machine.memory_mib - reserved, pods.least)


_FORMULAS: dict[Cloud, Callable[[Machine], _Room]] = {"aws": _eks, "gcp": _gke, "azure": _aks}


def allocatable_of(machine: Machine, cloud: Cloud | None) -> dict[str, int]:
    """CPU, memory and pods. Of an unknown cloud, the least of each that GKE or AKS would leave with as many pods."""
    if cloud is None:
        machine = machine._replace(max_pods=machine.max_pods or _GKE_PODS)
    rooms = [_FORMULAS[cloud](machine)] if cloud else [_gke(machine), _aks(machine)]
    return {
        CPU: max(min(room.millicores for room in rooms), 0),
        MEMORY: max(int(min(room.memory_mib for room in rooms)) - _EVICTION_MI, 0) * _MI,
        PODS: min(room.pods for room in rooms),
    }
