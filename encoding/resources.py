"""Requests and allocatable amounts as matrices."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.errors import InputError
from podfit.encoding.model import Node, Snapshot
from podfit.encoding.profile import Profile
from podfit.encoding.signatures import Signatures
from podfit.encoding.spec import CPU, GPU, MEMORY, PODS, WHOLE_DEVICE, GpuShare

FIRST_COLUMNS = (CPU, MEMORY, PODS)
POD_SLOT = FIRST_COLUMNS.index(PODS)
LARGEST = 2**56
"""64 Pi. The scores multiply by 100, and must stay within 64 bits."""
_MOST_SLOTS = 2**31
_NO_ATTACH_LIMIT = 2**31


class RuleColumn(NamedTuple):
    """A resource that stands for a rule."""

    name: str
    allocatable: Ints
    """(nodes,)."""
    demand: Ints
    """(signatures,)."""


@dataclass(frozen=True)
class ResourceTable:
    """The columns are, in this order: `FIRST_COLUMNS`, every other resource that a pod requests, one for each
    `ResourceRule`, one for each attach limit, and those that opaque filters imply.
    """

    names: tuple[str, ...]
    allocatable: Ints
    """(nodes, resources), stored by column."""
    demand: Ints
    """(signatures, resources). An attach column counts the volumes that the pod shares with no other."""
    scoring_demand: Ints
    """(signatures, 2): CPU and memory as the strategies score them."""
    drivers: Mapping[str, int]
    """The column of each CSI driver that has a limit on some node."""
    gpu_unit: int
    """What one GPU counts as in its column: 1, or `WHOLE_DEVICE` where any pod takes a share."""
    spec_columns: range
    """Those that the pods' specs request."""
    requested_columns: range
    """Those of the specs and of each `ResourceRule`: a pod passes where its demand is no more than what is free."""
    implied_columns: range
    """No filter reads these. They tell the optimizer what is proved to follow from opaque filters."""
    served_by_class: Mapping[int, Bools]
    """For the column of each extended resource that a DeviceClass serves, the nodes on which it counts devices."""

    def column(self, name: str) -> Ints:
        """(signatures,): the demand for one resource, which may be one that no pod requests."""
        return self.demand[:, self.names.index(name)] if name in self.names else np.zeros(len(self.demand), np.int64)

    def unit(self, name: str) -> int:
        return self.gpu_unit if name == GPU else 1


def tabulate(
    snapshot: Snapshot,
    signatures: Signatures,
    declared: Sequence[RuleColumn] = (),
    implied: Sequence[RuleColumn] = (),
    devices_for: Callable[[str], Ints | None] | None = None,
) -> ResourceTable:
    """`devices_for` is as `ClaimTable.served_by_class`."""
    specs = [template.spec for template in signatures.templates]
    shares = {spec.gpu_share for spec in specs if spec.gpu_share}
    requested = {name for spec in specs for name, _ in spec.requests} | ({GPU} if shares else set())
    requested |= {"ephemeral-storage"} & {name for profile in snapshot.profiles for name in _scored(profile)}
    spec_names = [*FIRST_COLUMNS, *sorted(requested - set(FIRST_COLUMNS))]
    column = {name: number for number, name in enumerate(spec_names)}
    limited = {driver for node in snapshot.nodes for driver, _ in node.attach_limits}
    drivers = sorted(limited & {claim.driver for traits in signatures.traits for claim in traits.claims})
    of_rules = [*declared, *(_attach_column(driver, snapshot.nodes, signatures) for driver in drivers), *implied]
    names = (*spec_names, *(each.name for each in of_rules))

    allocatable = np.zeros((len(snapshot.nodes), len(names)), np.int64, order="F")
    served_by_class = {}
    for name, number in column.items():
        allocatable[:, number] = [min(node.allocatable.get(name, 0), LARGEST) for node in snapshot.nodes]
        if devices_for and (devices := devices_for(name)) is not None:
            served_by_class[number] = devices >= 0
            allocatable[:, number] += np.maximum(devices, 0)
    np.minimum(allocatable[:, POD_SLOT], _MOST_SLOTS, out=allocatable[:, POD_SLOT])
    demand = np.zeros((len(specs), len(names)), np.int64)
    for row, spec in enumerate(specs):
        profile = snapshot.profile_of(spec)
        for name, amount in spec.requests:
            demand[row, column[name]] = 0 if _ignores(profile, name) else min(amount, LARGEST + 1)
    demand[:, POD_SLOT] = 1
    for number, each in enumerate(of_rules, len(spec_names)):
        allocatable[:, number] = each.allocatable
        demand[:, number] = each.demand
    _refuse_inexact(names, allocatable, demand, signatures)
    if shares:
        pooled = _pooled_shares(shares, snapshot.nodes)
        allocatable[:, column[GPU]] *= WHOLE_DEVICE
        demand[:, column[GPU]] = np.minimum(demand[:, column[GPU]], _MOST_SLOTS) * WHOLE_DEVICE
        demand[:, column[GPU]] += [pooled[spec.gpu_share] if spec.gpu_share else 0 for spec in specs]
    scoring = np.array([[min(amount, LARGEST) for amount in spec.scoring_requests] for spec in specs], np.int64)
    first_driver = len(spec_names) + len(declared)
    return ResourceTable(
        names,
        allocatable,
        demand,
        scoring_demand=scoring.reshape(-1, 2),
        drivers={driver: number for number, driver in enumerate(drivers, first_driver)},
        gpu_unit=WHOLE_DEVICE if shares else 1,
        spec_columns=range(len(spec_names)),
        requested_columns=range(first_driver),
        implied_columns=range(first_driver + len(drivers), len(names)),
        served_by_class=served_by_class,
    )


def _attach_column(driver: str, nodes: Sequence[Node], signatures: Signatures) -> RuleColumn:
    limits = [dict(node.attach_limits).get(driver, _NO_ATTACH_LIMIT) for node in nodes]
    unshared = [sum(claim.driver == driver and not claim.name for claim in each.claims) for each in signatures.traits]
    return RuleColumn(f"attachable-volumes-{driver}", np.array(limits), np.array(unshared)[signatures.traits_of])


def _scored(profile: Profile) -> tuple[str, ...]:
    return (*profile.balanced_resources, *(name for name, _ in profile.scored_resources))


def _ignores(profile: Profile, name: str) -> bool:
    group, slash, _ = name.partition("/")
    return bool(slash) and (name in profile.ignored_resources or group in profile.ignored_resource_groups)


def _refuse_inexact(names: Sequence[str], allocatable: Ints, demand: Ints, signatures: Signatures) -> None:
    """Cutting an amount down to `LARGEST` changes no answer unless the pods could fill what is left of it."""
    totals = np.bincount(signatures.of_pod, minlength=len(demand)).astype(float) @ demand
    for column in np.flatnonzero((totals >= LARGEST) & (allocatable == LARGEST).any(axis=0)).tolist():
        raise InputError(f"{names[column]}: both a node and the pods' requests reach 64Pi, the most that podfit counts")


def _pooled_shares(shares: set[GpuShare], nodes: Sequence[Node]) -> dict[GpuShare, int]:
    """What each share counts as in the GPU column: its compute or its memory, whichever the shares use more of.

    Each of the two adds up to at most one device on every GPU, which the greater of the two for each pod need not.
    """
    largest = max((node.gpu_memory for node in nodes), default=0)
    most_compute = max((node.gpu_sharing.compute for node in nodes), default=WHOLE_DEVICE)
    compute = {share: share.compute * WHOLE_DEVICE // most_compute * share.devices for share in shares}
    memory = {
        share: (share.memory + (share.memory_bytes * WHOLE_DEVICE // largest if largest else 0)) * share.devices
        for share in shares
    }
    return max(compute, memory, key=lambda amounts: sum(amounts.values()))
