"""The storage that a cluster offers: its classes, volumes, drivers and published capacities."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.json import encode

from podfit.encoding.labels import matches
from podfit.encoding.node_labels import BETA_FORMS
from podfit.encoding.resources import LARGEST
from podfit.encoding.spec import REGION, ZONE, NodeTerm, Requirement
from podfit.encoding.storage import Provisioning, StorageCapacity, Volume
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.formats.quantity import Quantity, amounts
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api, podspec, storage_drivers, volumes
from podfit.scenarios.kinds.storage_drivers import MIGRATED, NO_PROVISIONER
from podfit.scenarios.workloads.controllers import Object

_ZONE_LABELS = (ZONE, REGION, BETA_FORMS[ZONE], BETA_FORMS[REGION])
_DRIVER_OF_PROVISIONER = dict(MIGRATED.values())


class GivenVolume(NamedTuple):
    """A PersistentVolume of the input."""

    volume: Volume
    spec: volumes.VolumeSpec
    labels: dict[str, str]
    is_available: bool
    """It is not bound, released or being deleted. A `claimRef` may still reserve it."""


class StorageCatalog:
    """Says how a claim would get its volume. It knows nothing of pods."""

    def __init__(self, manifests: Sequence[Manifest]) -> None:
        self.classes: dict[str, volumes.StorageClass] = {}
        self.default_class = volumes.default_class(manifests)
        self.attach_limits: dict[str, tuple[tuple[str, int], ...]] = {}
        self.volumes: dict[str, GivenVolume] = {}
        self.named_volumes: set[str] = set()
        """Those that a claim names, which no other claim can have."""
        self.reserved: dict[str, str] = {}
        """By claim, the volume whose `claimRef` waits for it."""
        self._of_class: defaultdict[str, list[GivenVolume]] = defaultdict(list)
        self._drivers: dict[str, volumes.CsiDriverSpec] = {}
        self._nodes_of_driver: defaultdict[str, set[str]] = defaultdict(set)
        self._driver_topology: dict[str, tuple[str, ...]] = {}
        self._capacities: defaultdict[str, list[StorageCapacity]] = defaultdict(list)
        self._without_figures: set[str] = set()
        """The classes of capacities that state nothing else, as in the snapshots of podfit 0.1."""
        self._provisionings: dict[tuple[str, bytes], Provisioning] = {}
        self._interned: dict[Provisioning, Provisioning] = {}
        self._topologies: dict[str, tuple[str, ...] | None] = {}
        given_volumes = []
        for manifest in manifests:
            if manifest.identity[:2] == ("", "PersistentVolume"):
                given_volumes.append(manifest)
            elif manifest.identity.group == "storage.k8s.io":
                self._read(manifest)
        for manifest in given_volumes:
            self._read_volume(manifest)
        live_groups = {each.identity.group for each in manifests if (each.replaced or each).live}
        self.lists_all_classes = "storage.k8s.io" in live_groups or bool(self.classes and live_groups)
        """The input is of a live cluster, and shows its storage."""

    def _read(self, manifest: Manifest) -> None:
        match manifest.kind:
            case "StorageClass":
                self.classes[manifest.name] = manifest.read(volumes.StorageClass)
            case "CSIDriver":
                self._drivers[manifest.name] = manifest.read(volumes.CsiDriver).spec
            case "CSIStorageCapacity":
                given = manifest.read(volumes.CsiStorageCapacity)
                if given == volumes.CsiStorageCapacity(given.storage_class_name):
                    self._without_figures.add(given.storage_class_name)
                    return
                with located(manifest.place):
                    self._capacities[given.storage_class_name].append(_capacity(manifest.key, given))
            case "CSINode":
                drivers = manifest.read(Object[volumes.CsiNodeSpec]).spec.drivers or ()
                limits = [(each.name, each.allocatable.count) for each in drivers if each.allocatable.count is not None]
                self.attach_limits[manifest.name] = tuple(sorted(limits))
                for each in drivers:
                    self._nodes_of_driver[each.name].add(manifest.name)
                    if each.topology_keys:
                        self._driver_topology[each.name] = each.topology_keys

    def _read_volume(self, manifest: Manifest) -> None:
        # Applying a volume over its live namesake leaves it bound as it was.
        if manifest.replaced and manifest.replaced.live:
            manifest = manifest.replaced
        given = manifest.read(volumes.VolumeObject)
        spec = given.spec
        metadata = manifest.metadata
        driver, handle = (spec.csi.driver, spec.csi.volume_handle) if spec.csi else volumes.in_tree_disk(spec)
        with located(f"{manifest.place}: spec.nodeAffinity"):
            affinity = podspec.required_nodes(api.NodeAffinity(spec.node_affinity.required))
        with located(manifest.place):
            size = _bytes(spec.capacity.get("storage", 0), "spec.capacity")
        is_in_tree_block_device = bool(spec.iscsi or spec.rbd or spec.fc or spec.vsphere_volume)
        is_attached = self.attaches(driver) if driver else is_in_tree_block_device
        volume = Volume(
            manifest.name,
            size,
            handle or manifest.name,
            driver,
            affinity,
            podspec.pairs({key: value for key, value in metadata.labels.items() if key in _ZONE_LABELS}),
            local=spec.local is not None or spec.host_path is not None,
            single_node=is_attached and volumes.is_single_node(spec.access_modes),
        )
        phase = given.status.phase or ("" if manifest.live else "Available")
        is_available = phase in ("Pending", "Available") and not metadata.deletion_timestamp
        if spec.claim_ref and (is_available or not manifest.live):
            self.reserved[f"{spec.claim_ref.namespace}/{spec.claim_ref.name}"] = manifest.name
        self.volumes[manifest.name] = GivenVolume(volume, spec, metadata.labels, is_available)
        class_name = metadata.annotations.get(volumes.CLASS, spec.storage_class_name)
        self._of_class[class_name].append(self.volumes[manifest.name])

    def required_drivers(self) -> dict[str, set[str]]:
        """The drivers that keep their pods off nodes which lack them, each with the nodes that have it."""
        required = (name for name, spec in self._drivers.items() if spec.prevent_pod_scheduling_if_missing)
        return {name: self._nodes_of_driver[name] for name in required}

    def attaches(self, driver: str) -> bool:
        """Whether a driver's ReadWriteOnce volumes are kept to one node. Only attaching enforces that."""
        if driver in self._drivers:
            return self._drivers[driver].attach_required
        return not storage_drivers.is_file_system(driver)

    def driver_of(self, class_name: str) -> str:
        """Empty if neither the class nor one of its volumes is in the input."""
        if storage_class := self.classes.get(class_name):
            return _DRIVER_OF_PROVISIONER.get(storage_class.provisioner, storage_class.provisioner)
        return next((each.volume.driver for each in self._of_class.get(class_name, ()) if class_name), "")

    def is_static(self, class_name: str) -> bool:
        """Whether nothing makes volumes of a class. Of one that is not in the input, its volumes may show that."""
        if storage_class := self.classes.get(class_name):
            return storage_class.provisioner in ("", NO_PROVISIONER)
        known = self._of_class.get(class_name, ())
        return not class_name or any(each.is_available and not each.spec.claim_ref for each in known)

    def serves_access_modes(self, class_name: str, spec: api.ClaimSpec) -> bool | None:
        """Whether the class's provisioner makes volumes with a claim's access modes; None if that is in doubt."""
        if class_name in self.classes and "ReadWriteMany" in spec.access_modes and spec.volume_mode == "Filesystem":
            return storage_drivers.shares_file_systems(self.classes[class_name].provisioner)
        return True

    def lacks_capacities(self, class_name: str) -> bool:
        """Whether the class's driver publishes its free space, and the input has none of those figures."""
        driver = self._drivers.get(self.driver_of(class_name))
        is_tracked = driver.storage_capacity if driver else class_name in self._without_figures
        return is_tracked and not self._capacities

    @cached_property
    def lacks_volumes(self) -> bool:
        """Whether the input has no volume with a size. The snapshots of podfit 0.1 left out sizes and classes."""
        return not any(each.spec.capacity for each in self.volumes.values())

    def topology(self, class_name: str) -> tuple[str, ...] | None:
        """The `Claim.topology_keys` of a class's new volumes; None if the input does not show them."""
        if class_name not in self._topologies:
            self._topologies[class_name] = self._topology(class_name)
        return self._topologies[class_name]

    def _topology(self, class_name: str) -> tuple[str, ...] | None:
        storage_class = self.classes.get(class_name)
        driver = self.driver_of(class_name)
        if storage_class and storage_class.parameters.is_regional:
            return ()
        known = storage_drivers.known_topology(driver)
        if storage_class and known is not None:
            return known
        if class_name and (siblings := self._of_class.get(class_name)):
            return storage_drivers.topology_keys(key for each in siblings for key in _confining_labels(each.volume))
        if driver in self._driver_topology:
            # A driver of network storage may label each node with its name, and still serve them all.
            if storage_drivers.is_network_disk(driver):
                return ()
            return storage_drivers.topology_keys(self._driver_topology[driver])
        if storage_class and storage_class.allowed_topologies:
            terms = storage_class.allowed_topologies
            return storage_drivers.topology_keys(each.key for term in terms for each in term.match_label_expressions)
        return None

    def provisioning(self, class_name: str, spec: api.ClaimSpec, *, dynamic: bool) -> Provisioning:
        """One object for all the claims that the same storage suits, so that their pods share a signature."""
        key = (class_name, encode((spec, dynamic)))
        if key not in self._provisionings:
            size = _bytes(spec.resources.requests.get("storage", 0), "spec.resources.requests")
            capacities = self._tracked_capacities(class_name) if dynamic and size else None
            topologies = self.classes[class_name].allowed_topologies if class_name in self.classes else ()
            terms = tuple(
                NodeTerm(tuple(Requirement(each.key, "In", each.values) for each in term.match_label_expressions))
                for term in topologies
            )
            matching = self._matching_volumes(class_name, spec, size)
            made = Provisioning(
                class_name if matching or capacities else "",
                size if capacities else 0,
                matching,
                dynamic,
                terms or None,
                capacities,
            )
            self._provisionings[key] = self._interned.setdefault(made, made)
        return self._provisionings[key]

    def _tracked_capacities(self, class_name: str) -> tuple[StorageCapacity, ...] | None:
        driver = self._drivers.get(self.driver_of(class_name))
        is_tracked = driver.storage_capacity and bool(self._capacities) if driver else class_name in self._capacities
        return tuple(self._capacities.get(class_name, ())) if is_tracked else None

    def _matching_volumes(self, class_name: str, spec: api.ClaimSpec, size: int) -> tuple[Volume, ...]:
        """The free volumes that match a claim, the smallest first."""
        selector = podspec.selector(spec.selector) or ()
        found = [
            each.volume
            for each in self._of_class.get(class_name, ())
            if each.is_available
            and not each.spec.claim_ref
            and each.volume.name not in self.named_volumes
            and each.volume.size >= size
            and each.spec.volume_mode == spec.volume_mode
            and set(spec.access_modes).issubset(each.spec.access_modes)
            and matches(selector, each.labels)
        ]
        return tuple(sorted(found, key=lambda volume: volume.size))


def _bytes(quantity: Quantity, field: str) -> int:
    return min(amounts({"storage": quantity}, field)["storage"], LARGEST)


def _capacity(name: str, given: volumes.CsiStorageCapacity) -> StorageCapacity:
    free = None if given.capacity is None else _bytes(given.capacity, "capacity")
    largest = free or 0
    if given.maximum_volume_size is not None:
        largest = _bytes(given.maximum_volume_size, "maximumVolumeSize")
    return StorageCapacity(name, podspec.selector(given.node_topology), free, largest)


def _confining_labels(volume: Volume) -> set[str]:
    """The node labels of which a volume allows one value only. A regional disk allows several zones."""
    values: defaultdict[str, set[str]] = defaultdict(set)
    for term in volume.node_affinity or ():
        for each in (*term.expressions, *term.fields):
            if each.operator == "In":
                values[each.key].update(each.values)
    for key, value in volume.zones:
        values[key].update(value.split("__"))
    return {key for key, allowed in values.items() if len(allowed) == 1}
