"""How each scheduler's users ask that some pods stay in one rack or block, before the topology is looked up."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from podfit.scenarios.formats.decoding import Record, Unchecked
from podfit.scenarios.kinds import api

KAI = "kai.scheduler/"
VOLCANO_NETWORK = "volcano.sh/network-topology-"


class Confinement(NamedTuple):
    """The pods of one group belong in one domain of a level."""

    system: Literal["label", "kai", "volcano", "koordinator"]
    """Whose objects say what the level is. For `label` it is a node label, and needs none."""
    level: str
    required: bool = True
    topology: str = ""
    """The name of KAI's Topology."""
    group: str = ""
    """Tells the group from the others of its workload or its PodGroup."""
    size: int = 0
    """If it is not 0, each run of so many pods, by their index, is a group of its own."""
    exclusive: bool = False


class NetworkTopology(Record):
    """Volcano's."""

    mode: Literal["hard", "soft"] = "hard"
    highest_tier_allowed: api.Count | None = None
    highest_tier_name: str = ""


class KaiConstraint(Record):
    topology: str = ""
    required_topology_level: str = ""
    preferred_topology_level: str = ""


class _TopologyKey(Record):
    key: api.Key


class SchedulingConstraints(Unchecked):
    """Kubernetes' own."""

    topology: tuple[_TopologyKey, ...] = ()


def of_kubernetes(constraints: SchedulingConstraints | None, group: str = "") -> tuple[Confinement, ...]:
    return tuple(Confinement("label", each.key, group=group) for each in (constraints.topology if constraints else ()))


def of_volcano(network: NetworkTopology | None, group: str = "", size: int = 0) -> tuple[Confinement, ...]:
    """The level is a tier's number or name, or empty where neither is stated."""
    if network is None:
        return ()
    tier = network.highest_tier_name if network.highest_tier_allowed is None else str(network.highest_tier_allowed)
    return (Confinement("volcano", tier, network.mode == "hard", group=group, size=size),)


def of_volcano_keys(given: Mapping[str, str], tier_key: str) -> tuple[Confinement, ...]:
    """From a pod's annotations or a RayCluster's labels. Any mode but `soft` is hard."""
    mode = given.get(VOLCANO_NETWORK + "mode")
    tier = given.get(VOLCANO_NETWORK + tier_key)
    if mode is None and tier is None:
        return ()
    return (Confinement("volcano", tier or "", (mode or "").lower() != "soft"),)


def of_kai(constraint: KaiConstraint, group: str = "", size: int = 0) -> tuple[Confinement, ...]:
    levels = ((constraint.required_topology_level, True), (constraint.preferred_topology_level, False))
    return tuple(
        Confinement("kai", level, required, constraint.topology, group, size) for level, required in levels if level
    )


def annotated_for_kai(annotations: Mapping[str, str], stem: str = "topology") -> KaiConstraint:
    """`stem` is `segment-topology` for the constraint on each segment."""
    return KaiConstraint(
        annotations.get(KAI + "topology", ""),
        annotations.get(f"{KAI}{stem}-required-placement", ""),
        annotations.get(f"{KAI}{stem}-preferred-placement", ""),
    )
