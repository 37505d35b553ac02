"""ResourceClaims that are allocated already: which running pod holds each, and which stay allocated with none."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace as replace_field

from msgspec.structs import replace

from podfit.encoding.dra.devices import DeviceSet, Grant, HeldDevices
from podfit.encoding.model import Node, Pod
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.inventory import Inventory, Manifest, PodRecord
from podfit.scenarios.kinds import resource_api as dra
from podfit.scenarios.kinds.resource_claims import ResourceClaims
from podfit.scenarios.kinds.resource_slices import NETWORK, thousandths


def owner_of_claim(manifest: Manifest) -> str:
    """The pod that a claim was made for; empty for one that pods name."""
    owners = manifest.metadata.owner_references
    return next((f"{manifest.namespace}/{each.name}" for each in owners if each.kind == "Pod" and each.controller), "")


class AllocatedClaims:
    """The ResourceClaims of an inventory that are allocated.

    Call `with_held_devices`, and only then `with_reserved`.
    """

    def __init__(self, claims: ResourceClaims, inventory: Inventory) -> None:
        self._claims = claims
        self._inventory = inventory
        self._manifests = claims.objects[dra.CLAIM]
        self._results: dict[str, dra.AllocationResult] = {}
        self._made_for: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """For each pod, the key of the claim of each entry of its `resourceClaims`; "" for extended resources."""
        self.kept: dict[str, dra.AllocationResult] = {}
        """Those that no change to the cluster's pods frees."""
        self.idle: set[str] = set()
        """Those of them that nothing uses. The scheduler frees such a claim when a pod that names it finds no node."""
        self._unaccounted: dict[str, None] = {}
        in_use = self._named_by_bound_pods() if self._manifests else set()
        for key, manifest in self._manifests.items():
            status = manifest.read(dra.ClaimState).status
            if status.allocation is None:
                continue
            self._results[key] = status.allocation
            consumers = [
                f"{manifest.namespace}/{each.name}" if each.resource == "pods" else "" for each in status.reserved_for
            ]
            if owner := owner_of_claim(manifest):
                annotations = manifest.metadata.annotations
                entry = annotations.get(dra.POD_CLAIM_NAME, "" if dra.FOR_EXTENDED_RESOURCES in annotations else key)
                self._made_for[owner][entry] = key
                consumers.append(owner)
            if any(map(self._is_outside, consumers)):
                self.kept[key] = status.allocation
            elif not owner and key not in in_use and not any(map(self._has_left, consumers)):
                self.kept[key] = status.allocation
                self.idle.add(key)

    def _named_by_bound_pods(self) -> set[str]:
        drafts = {record.draft for record in self._inventory.pods() if record.node and not record.finished}
        return {
            f"{each.namespace}/{entry.resource_claim_name}" for each in drafts for entry in each.spec.resource_claims
        }

    def _is_outside(self, consumer: str) -> bool:
        """Whether the input lacks a consumer that may still exist. One that a what-if has removed does not."""
        inventory = self._inventory
        may_be_removed = (inventory.pods_changed or inventory.former is not None) and inventory.has_running_pods
        return not consumer or (consumer not in inventory.entries and not may_be_removed)

    def _has_left(self, consumer: str) -> bool:
        record = self._inventory.entries.get(consumer)
        return not isinstance(record, PodRecord) or record.finished or record.recreated

    def with_held_devices(self, pods: Sequence[Pod], nodes: Mapping[str, Node]) -> list[Pod]:
        """The pods, with what the input shows of the devices of those that are bound."""
        result = list(pods)
        for row, pod in enumerate(pods):
            spec = pod.template.spec
            if pod.node in nodes and (spec.resource_claims or spec.device_claims or pod.name in self._made_for):
                record = self._inventory.entries.get(pod.name)
                if isinstance(record, PodRecord) and (held := self._held_by(pod, record, nodes[pod.node])):
                    result[row] = replace(pod, held_devices=held)
        return result

    def _held_by(self, pod: Pod, record: PodRecord, node: Node) -> HeldDevices | None:
        claims = pod.template.spec.device_claims
        if record.turn:
            return HeldDevices(pod.node, turn=record.turn) if claims else None
        made = dict(self._made_for.get(pod.name, ()))
        keys = []
        for name, entry in self._claims.entries_of(record.draft).items():
            key = name if "/" in name else made.pop(name, "")
            if entry.claim is not None:
                keys.append(key)
            elif key in self._results:
                self._unaccounted[key] = None
            else:
                return HeldDevices(pod.node, missing="claim")
        served = [
            each for each in claims if each.extended_resource and not node.allocatable.get(each.extended_resource)
        ]
        for claim in claims[len(keys) :]:
            keys.append(made.pop("", "") if claim in served and len(served) == 1 else "")
        allocation = []
        for claim, key in zip(claims, keys, strict=False):
            if not claim.requests or (claim.extended_resource and claim not in served):
                allocation.append(tuple[Grant, ...]())
            elif key in self._results:
                grants = list(self._grants(key))
                if all(host in (pod.node, NETWORK) for host, _ in grants):
                    allocation.append(tuple([grant for _, grant in grants]))
        if len(allocation) < len(claims):
            return HeldDevices(pod.node, missing="allocation") if record.draft.admitted and record.node else None
        self._unaccounted.update(dict.fromkeys(made.values()))
        return HeldDevices(pod.node, tuple(allocation)) if claims else None

    def _grants(self, key: str) -> Iterator[tuple[str, Grant]]:
        """Each with its device's node. A device that is no longer published is left out."""
        numbers = self._claims.published.numbers
        for each in self._results[key].devices.results:
            if not each.admin_access and (found := numbers.get((each.driver, each.pool, each.device))):
                consumed = []
                if each.consumed_capacity:
                    with located(self._manifests[key].place):
                        consumed = sorted(
                            (name, thousandths(amount)) for name, amount in each.consumed_capacity.items()
                        )
                yield found[0], Grant(found[1], tuple(consumed))

    def with_reserved(self, nodes: Mapping[str, Node]) -> tuple[dict[str, Node], DeviceSet]:
        """The nodes that change once the devices that no pod accounts for are set aside, and the network's devices."""
        reserved = defaultdict(list)
        for key in {**self.kept, **self._unaccounted}:
            for host, grant in self._grants(key):
                reserved[host].append(grant)
        changed = {
            name: replace(node, devices=replace_field(node.devices, reserved=tuple(sorted(grants))))
            for name, grants in reserved.items()
            if (node := nodes.get(name)) and node.devices
        }
        return changed, replace_field(self._claims.published.network, reserved=tuple(sorted(reserved[NETWORK])))


def claim_users(pods: Iterable[Pod]) -> dict[str, int]:
    """How many pods name each ResourceClaim.

    A DaemonSet has more pods with every new node, so its claims are left out.
    """
    users: Counter[str] = Counter()
    of_daemons = set()
    for pod in pods:
        for claim in pod.template.spec.device_claims:
            users[claim.name] += 1
            if pod.template.daemon:
                of_daemons.add(claim.name)
    return {name: count for name, count in users.items() if name and name not in of_daemons}
