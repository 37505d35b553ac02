"""A cluster as it was read, and what-ifs on it."""

from __future__ import annotations

import gc
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any, Literal

import msgspec

from podfit.encoding.errors import InputError
from podfit.encoding.model import NodeType, Snapshot
from podfit.encoding.profile import Profile
from podfit.scenarios import edits
from podfit.scenarios.admission.requests import stated
from podfit.scenarios.assembly import assemble
from podfit.scenarios.demand import scale_demand
from podfit.scenarios.formats.decoding import Document, suggestion
from podfit.scenarios.formats.quantity import Quantity
from podfit.scenarios.formats.sources import Source, SourceReader, flattened, read_sheet
from podfit.scenarios.formats.tables import read_catalog
from podfit.scenarios.inventory import Inventory, Options, RequestChange
from podfit.scenarios.kinds import api
from podfit.scenarios.kinds.profiles import Configured, read_profiles


class Cluster:
    """Nodes and workloads. It never changes: each what-if returns a changed copy.

    A workload, a pod or any other object is named as `web`, `shop/web`, `Deployment/web` or `Deployment/shop/web`.
    """

    __slots__ = ("_assembly", "_inventory", "_options")

    def __init__(self, inventory: Inventory, options: Options) -> None:
        self._inventory, self._options = inventory, options
        with _collector_paused():
            self._assembly = assemble(inventory, options)

    @property
    def snapshot(self) -> Snapshot:
        """The model that the questions work on."""
        return self._assembly.snapshot

    @property
    def options(self) -> Options:
        return self._options

    @property
    def inventory(self) -> Inventory:
        """A copy of what was read, before controllers and admission."""
        return self._inventory.copy()

    @property
    def surge(self) -> Mapping[str, int]:
        """The extra pods that a rolling update of each Deployment needs, whether or not the `surge` option is on."""
        return dict(self._assembly.surge)

    @property
    def surge_pods(self) -> frozenset[str]:
        """The pods that the `surge` option added."""
        return self._assembly.surge_pods

    def objects(self, kind: str | None = None, group: str | None = None) -> list[Document]:
        """The objects other than Pods and Nodes, such as Karmada's, as plain dicts with their namespaces filled in."""
        documents = []
        for manifest in self._inventory.manifests():
            if kind in (None, manifest.kind) and group in (None, manifest.identity.group):
                document = msgspec.json.decode(manifest.json)
                names = {"name": manifest.name} | ({"namespace": manifest.namespace} if manifest.namespace else {})
                documents.append(
                    document | {"kind": manifest.kind, "metadata": (document.get("metadata") or {}) | names}
                )
        return documents

    def __repr__(self) -> str:
        snapshot = self.snapshot
        bound = sum(bool(pod.node) for pod in snapshot.pods)
        counts = {"node": len(snapshot.nodes), "bound pod": bound, "pending pod": len(snapshot.pods) - bound}
        extras = {
            "refused pod": snapshot.refused,
            "gang": snapshot.gangs,
            "DaemonSet": snapshot.daemon_sets,
            "warning": snapshot.warnings,
        }
        counts |= {noun: len(items) for noun, items in extras.items() if items}
        return f"Cluster({', '.join(f'{count:,} {noun}' + 's' * (count != 1) for noun, count in counts.items())})"

    def _edited(self, edit: Callable[[Inventory], object]) -> Cluster:
        inventory = self.inventory
        edit(inventory)
        return Cluster(inventory, self._options)

    def _directory(self) -> edits.Directory:
        return edits.Directory(self._inventory, self._assembly.created)

    def scale(self, workload: str, replicas: int) -> Cluster:
        """Sets a workload's size, whatever its autoscaler says. For a training job it is the number of workers.

        Scaling down drops pending pods first, and then running ones.
        """
        if isinstance(replicas, bool) or not isinstance(replicas, Integral | int) or replicas < 0:
            raise InputError(f"replicas: {replicas!r} is not a whole number of 0 or more")
        return self._edited(lambda inventory: edits.scale(inventory, self._directory().find(workload), int(replicas)))

    def scale_demand(self, factor: float, *workloads: str) -> Cluster:
        """Multiplies the size of the workloads, or of all but DaemonSets, and rounds each up.

        Single pods, such as the rows of a trace, are copied in turn until there are that many times as many.
        """
        return self._edited(
            lambda inventory: scale_demand(inventory, self._directory(), self._assembly, factor, workloads)
        )

    def set_requests(
        self,
        workload: str,
        requests: Mapping[str, Quantity] | None = None,
        *,
        container: str = "",
        role: str = "",
        **more: Quantity,
    ) -> Cluster:
        """Changes requests, as in `set_requests("web", cpu="2")` or `set_requests("web", {"nvidia.com/gpu": 1})`.

        They go to the first container, unless `container` names another, and to every part of a training job, unless
        `role` names one. Running pods are replaced by pending ones.
        """
        given: dict[str, Quantity] = {name: str(value) for name, value in {**(requests or {}), **more}.items()}
        if not given:
            raise InputError("set_requests needs at least one request, such as cpu='2'")
        if 0 < stated(api.Resources(given), "set_requests")[0].get("memory", 0) < 2**20:
            raise InputError(f"memory: {given['memory']!r} is less than 1Mi; give a unit, as in '16Gi'")
        change = RequestChange(
            given, container, role.lower() if role.lower() in ("master", "worker", "launcher") else role
        )
        return self._edited(lambda inventory: edits.set_requests(inventory, self._directory().find(workload), change))

    def add(self, *sources: Source, nodes: Source = (), pods: Source = ()) -> Cluster:
        """Adds whatever `load` reads. As with `kubectl apply`, an object replaces its namesake."""
        added = _read(Inventory(generated=self._inventory.generated), self._options, sources, nodes, pods)
        return self._edited(lambda inventory: inventory.apply(added))

    def add_nodes(self, *sources: Source) -> Cluster:
        """Adds nodes, as in `add_nodes({"name": "gpu", "count": 4, "cpu": 96, "memory": "768Gi"})`."""
        return self.add(nodes=sources)

    def remove(self, *names: str) -> Cluster:
        """Removes workloads with their pods, single pods, or other objects. A controller replaces its removed pod."""
        return self._edited(lambda inventory: edits.remove(inventory, self._directory(), flattened(names)))

    def remove_nodes(self, *names: str) -> Cluster:
        """Removes nodes. Their pods become pending, except mirror, DaemonSet and ownerless pods, which are gone."""
        return self._edited(lambda inventory: edits.remove_nodes(inventory, list(flattened(names))))

    def cordon(self, *names: str) -> Cluster:
        """Closes nodes to new pods."""
        return self._edited(lambda inventory: edits.cordon(inventory, list(flattened(names)), True))

    def uncordon(self, *names: str) -> Cluster:
        return self._edited(lambda inventory: edits.cordon(inventory, list(flattened(names)), False))

    def bind(self, placements: Any) -> Cluster:
        """Binds pods to nodes, unchecked: a mapping of pod to node, or the `placements` frame of a plan."""
        devices = {}
        if not isinstance(placements, Mapping):
            if column := next((name for name in ("devices", "device") if name in placements.columns), None):
                devices = dict(zip(placements["pod"], placements[column].to_list(), strict=True))
            placements = dict(zip(placements["pod"], placements["node"], strict=True))
        return self._edited(lambda inventory: edits.bind(inventory, placements, devices, self._assembly.created))

    def with_options(self, **changes: Any) -> Cluster:
        """The same input under other options of `load`, as in `with_options(hpa="max", surge=True)`."""
        options = _options(msgspec.structs.asdict(self._options) | changes)
        if options.namespace == self._options.namespace:
            return Cluster(self._inventory, options)
        return Cluster(edits.in_namespace(self._inventory, options.namespace), options)

    def with_scheduler(self, *sources: Source | Profile) -> Cluster:
        """Puts KubeSchedulerConfigurations or profiles in place of the input's.

        The first profile also serves every pod whose `schedulerName` has none.
        """
        chosen: list[Configured] = []
        for source in flattened(sources):
            if isinstance(source, Profile):
                chosen.append(Configured(source))
            else:
                chosen += read_profiles(_read(Inventory(), self._options, [source]).manifests()).values()
        if not chosen:
            raise InputError("with_scheduler needs a KubeSchedulerConfiguration or a Profile, and found none")
        return self._edited(lambda inventory: setattr(inventory, "profiles", tuple(chosen)))


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Loading makes many objects and no cycles, so the cycle collector would only scan them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read(inventory: Inventory, options: Options, sources: Source, nodes: Source = (), pods: Source = ()) -> Inventory:
    reader = SourceReader(inventory, options.namespace)
    with _collector_paused():
        reader.read([sources])
        reader.read([nodes], "node")
        reader.read([pods], "pod")
    return inventory


def _options(values: dict[str, Any]) -> Options:
    for name in values:
        if name not in Options.__struct_fields__:
            raise InputError(f"there is no option {name!r}{suggestion(name, Options.__struct_fields__)}")
    zones = values["zones"].split(",") if isinstance(values["zones"], str) else values["zones"] or ()
    if values["hpa"] not in ("current", "min", "max"):
        raise InputError(f"hpa: {values['hpa']!r} is not one of current, min and max")
    if not values["namespace"] or "/" in str(values["namespace"]):
        raise InputError(f"namespace: {values['namespace']!r} is not the name of a namespace")
    values["zones"] = tuple(filter(None, (str(zone).strip() for zone in zones)))
    return Options(**values)


def load(
    *sources: Source,
    nodes: Source = (),
    pods: Source = (),
    namespace: str = "default",
    hpa: Literal["current", "min", "max"] = "current",
    surge: bool = False,
    training_gangs: bool = True,
    release_terminating: bool = False,
    zones: Sequence[str] | str = (),
) -> Cluster:
    """Reads a cluster.

    Parameters
    ----------
    sources
        Files and folders of manifests, dumps and tables, `-` for standard input, objects or table rows as dicts,
        polars or pandas frames, other clusters, and lists of these.
    nodes, pods
        More sources, whose tables hold nodes, or pods.
    namespace
        For objects that name none.
    hpa
        The size of workloads that have a HorizontalPodAutoscaler.
    surge
        Add the extra pods that a rolling update of every Deployment needs.
    training_gangs
        Take the pods of a PyTorchJob, a JobSet and the like as a gang.
    release_terminating
        Count the room of terminating pods as free.
    zones
        Dealt out in turn to the nodes of tables.
    """
    options = _options(
        {
            "namespace": namespace,
            "hpa": hpa,
            "surge": surge,
            "training_gangs": training_gangs,
            "release_terminating": release_terminating,
            "zones": zones,
        }
    )
    return Cluster(_read(Inventory(), options, sources, nodes, pods), options)


def as_cluster(source: Cluster | Source) -> Cluster:
    """A cluster as it is, or else what `load` makes of the source under its default options."""
    return source if isinstance(source, Cluster) else load(source)


def load_catalog(source: Source, warn: Callable[[str], None] = warnings.warn) -> tuple[NodeType, ...]:
    """Reads node types from a table, a frame or dicts. `warn` is told of each column that is not read."""
    return read_catalog(read_sheet(source), warn)
