"""What some nodes of a cluster have in common."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from podfit.encoding import node_labels
from podfit.encoding.dra.devices import DeviceSet
from podfit.encoding.dra.gpus import claimable_gpus
from podfit.encoding.model import GpuSharing, Node
from podfit.encoding.node_labels import BETA_FORMS, ON_DEMAND, capacity_type_of, well_known
from podfit.encoding.node_states import as_new
from podfit.encoding.spec import DISK, GPU, Taint


class LikeNodes:
    """Some nodes of a cluster, and what they all have in common."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes

    @cached_property
    def labels(self) -> dict[str, str]:
        """Without those that are one node's own."""
        if not self.nodes:
            return {}
        first = self.nodes[0]
        shared = dict(first.labels)
        for node in self.nodes[1:]:
            shared = {key: value for key, value in shared.items() if node.labels.get(key) == value}
        return {key: value for key, value in shared.items() if not node_labels.identifies_node(key, value, first.name)}

    @cached_property
    def keys(self) -> set[str]:
        """The labels that any of them has."""
        return {key for node in self.nodes for key in node.labels}

    @cached_property
    def taints(self) -> list[Taint]:
        """Without those that tell of a node's state."""
        if not self.nodes:
            return []
        return [taint for taint in as_new(self.nodes[0]).taints if all(taint in node.taints for node in self.nodes)]

    @cached_property
    def allocatable(self) -> dict[str, int]:
        """The least that any has, of each resource that all have."""
        names = self.nodes[0].allocatable if self.nodes else ()
        least = {name: min(node.allocatable.get(name, 0) for node in self.nodes) for name in names}
        return {name: amount for name, amount in least.items() if amount}

    @cached_property
    def disk(self) -> int:
        """The smallest among those that state one; 0 if none does."""
        return min(filter(None, (node.allocatable.get(DISK) for node in self.nodes)), default=0)

    @cached_property
    def attach_limits(self) -> dict[str, int]:
        """The lowest limit that any has, for each driver."""
        limits = {limit for node in self.nodes for limit in node.attach_limits}
        return dict(sorted(limits, reverse=True))

    @cached_property
    def gpu_sharing(self) -> GpuSharing:
        """The forms of request that any serves, with the fewest cores and slots that any has. There must be a node."""
        setups = {node.gpu_sharing for node in self.nodes}
        return GpuSharing(
            tuple(sorted({system for each in setups for system in each.systems})),
            min(each.compute for each in setups),
            min(filter(None, (each.slots for each in setups)), default=0),
            has_mig_mode=any(each.has_mig_mode for each in setups),
            models=tuple(sorted({model for each in setups for model in each.models})),
        )

    @cached_property
    def devices(self) -> DeviceSet | None:
        """The devices that most of the nodes publish.

        A node whose driver has not started yet has none, and does not count.
        """
        sets = [node.devices for node in self.nodes if node.devices]
        if not sets:
            return None
        kinds = [each.hardware for each in sets]
        return sets[kinds.index(Counter(kinds).most_common(1)[0][0])].as_new()

    @cached_property
    def offer_gpus_twice(self) -> bool:
        """Whether some publish their GPUs for claims, and all of those have a device plugin as well."""
        publishing = [node for node in self.nodes if claimable_gpus(node)]
        return bool(publishing) and all(node.allocatable.get(GPU) for node in publishing)

    def value(self, key: str) -> str:
        """The value of a label that has a beta form, if all that state one agree; else empty."""
        values = self._well_known[key]
        return next(iter(values)) if len(values) == 1 else ""

    def values(self, key: str) -> set[str]:
        """Every value that they have of a label with a beta form."""
        return self._well_known[key]

    @cached_property
    def _well_known(self) -> dict[str, set[str]]:
        return {key: {well_known(node.labels, key) for node in self.nodes} - {""} for key in BETA_FORMS}

    @cached_property
    def capacity_types(self) -> set[str]:
        """A node that does not say is on demand."""
        return {capacity_type_of(node.labels) or ON_DEMAND for node in self.nodes}

    def grouped(self, key: str) -> dict[str, LikeNodes]:
        """Those that have each value of a label with a beta form."""
        groups = defaultdict(list)
        for node in self.nodes:
            if value := well_known(node.labels, key):
                groups[value].append(node)
        return {value: LikeNodes(nodes) for value, nodes in groups.items()}
