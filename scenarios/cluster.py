"""A cluster as it was read, and what-ifs on it."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from podfit.encoding.errors import InputError
from podfit.encoding.model import Node, Snapshot
from podfit.encoding.profile import Profile
from podfit.encoding.spec import ZONE
from podfit.scenarios import disruptions, edits, merging
from podfit.scenarios.admission.requests import stated
from podfit.scenarios.assembly import AssembledParts, assemble
from podfit.scenarios.demand import scale_demand
from podfit.scenarios.formats.decoding import Document
from podfit.scenarios.formats.quantity import Quantity
from podfit.scenarios.formats.sheets import cell_text
from podfit.scenarios.formats.sources import Source, flattened
from podfit.scenarios.inventory import ConfiguredProfile, Inventory, Options, RequestChange
from podfit.scenarios.kinds import api
from podfit.scenarios.kinds.profiles import read_profiles
from podfit.scenarios.operators.making import with_made_objects
from podfit.scenarios.operators.running import as_given
from podfit.scenarios.reading import checked_options, collector_paused, flat_names, read_into
from podfit.scenarios.targets import TargetIndex
from podfit.scenarios.traces.splitting import room_for_jobs, with_jobs_split, without_jobs
from podfit.scenarios.usage.in_place import keep_in_place
from podfit.scenarios.usage.right_sizing import right_size

if TYPE_CHECKING:
    import polars


class Cluster:
    """Nodes and workloads, as `podfit.load` read them. It never changes: each what-if returns a changed copy.

    Look at it with `nodes`, `pods` and `objects`. Ask what if with `scale`, `scale_demand`, `set_requests`,
    `right_size`, `add`, `add_nodes`, `remove`, `remove_nodes`, `new_fleet`, `drain`, `outage`, `cordon`, `uncordon`,
    `bind`, `with_options` and `with_scheduler`::

        podfit.place(cluster.scale("web", 30).remove_nodes("node-3"))

    An object is named as `web`, `shop/web`, `Deployment/web` or `Deployment/shop/web`. The kind may be written as for
    kubectl, as in `deploy/web` or `pods/web-0`.
    """

    __slots__ = ("_assembly", "_before_admission", "_inventory", "_options")

    def __init__(self, inventory: Inventory, options: Options) -> None:
        self._options = options
        self._before_admission: Cluster | None = None
        with collector_paused():
            self._inventory = with_made_objects(inventory)
            if inventory.has_whole_jobs:
                around = assemble(without_jobs(self._inventory), options).snapshot
                self._inventory = with_jobs_split(self._inventory, room_for_jobs(around, inventory.nodes_on_offer))
            self._assembly = assemble(self._inventory, options)

    @property
    def snapshot(self) -> Snapshot:
        """The model that the questions work on."""
        return self._assembly.snapshot

    @property
    def nodes(self) -> polars.DataFrame:
        """A row for each node.

        The columns are `node`, `zone`, what is allocatable of `cpu` (cores), `memory` (bytes), `nvidia.com/gpu`, `pods`
        and each other resource, `unschedulable`, `price`, `labels` (a list of `key=value`) and `taints` (a list of
        `key=value:Effect`).
        """
        from podfit.scenarios.frames import node_frame

        return node_frame(self.snapshot)

    @property
    def pods(self) -> polars.DataFrame:
        """A row for each pod that holds or wants room, with those that controllers have yet to create.

        The columns are `pod` (`namespace/name`), `node` (null unless it is bound), `status` (`bound`, `pending`,
        `terminating`, or `refused` by the API server), `namespace`, `workload` and its `kind`, the effective request of
        `cpu` (cores), `memory` (bytes), `nvidia.com/gpu` (a share is a fraction) and each other resource, `priority`,
        `gang` and `labels` (a list of `key=value`).
        """
        from podfit.scenarios.frames import pod_frame

        return pod_frame(self.snapshot)

    @property
    def options(self) -> Options:
        """The options of `load` that it was read with."""
        return self._options

    @property
    def inventory(self) -> Inventory:
        """A copy of what was read, before controllers and admission."""
        inventory = self._inventory.copy()
        inventory.first_nodes = self._assembly.first_nodes
        return inventory

    @property
    def surge(self) -> Mapping[str, int]:
        """The extra pods that a rolling update of each Deployment needs, whether or not the `surge` option is on."""
        return dict(self._assembly.surge)

    @property
    def surge_pods(self) -> frozenset[str]:
        """The pods that the `surge` option added."""
        return self._assembly.surge_pods

    @property
    def pods_at_quota(self) -> frozenset[str]:
        """The pods of which a ResourceQuota would refuse one more."""
        return self._assembly.pods_at_quota

    @property
    def assembled_parts(self) -> AssembledParts:
        """What a simulation of it, or a pod that joins it, need not work out again."""
        return self._assembly.parts

    def objects(self, kind: str | None = None, group: str | None = None) -> list[Document]:
        """The objects other than Pods and Nodes, such as Karmada's, as plain dicts with their namespaces filled in."""
        documents = []
        for manifest in filter(None, map(as_given, self._inventory.manifests())):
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
        pending = (pod.template for pod in snapshot.pods if not pod.node)
        extras = {
            "refused pod": snapshot.refused,
            "gang": snapshot.gangs,
            "DaemonSet": snapshot.daemon_sets,
            "caveat": snapshot.caveats_for(pending, judges_workloads=False),
            "warning": snapshot.warnings,
        }
        counts |= {noun: len(items) for noun, items in extras.items() if items}
        parts = [f"1 {noun}" if count == 1 else f"{count:,} {noun}s" for noun, count in counts.items()]
        return f"Cluster({', '.join(parts)})"

    def _edited(self, edit: Callable[[Inventory], object]) -> Cluster:
        inventory = self.inventory
        edit(inventory)
        return Cluster(inventory, self._options)

    def _targets(self) -> TargetIndex:
        return TargetIndex(self._inventory, self._assembly.created)

    def scale(self, workload: str, replicas: int) -> Cluster:
        """Sets a workload's size, whatever its autoscaler says. For a training job it is the number of workers.

        Scaling down drops pending pods first, and then running ones.
        """
        # A frame's column of counts becomes one of floats as soon as it is multiplied.
        if isinstance(replicas, bool) or not isinstance(replicas, Real | int) or replicas < 0 or replicas % 1:
            raise InputError(f"replicas: {replicas!r} is not a whole number of 0 or more")
        return self._edited(lambda inventory: edits.scale(inventory, self._targets().find(workload), int(replicas)))

    def scale_demand(self, factor: float, *workloads: str | Iterable[str]) -> Cluster:
        """Multiplies the total size of the workloads, or of all but DaemonSets.

        Each is rounded up or down so that the totals follow the factor, and a larger factor never takes a pod away.
        A gang or a training job is copied whole. With no `workloads`, the jobs of a trace come so many times as fast.
        """
        return self._edited(
            lambda inventory: scale_demand(inventory, self._targets(), self._assembly, factor, flat_names(workloads))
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
        given: dict[str, Quantity] = {name: cell_text(value) for name, value in {**(requests or {}), **more}.items()}
        if not given:
            raise InputError("set_requests needs at least one request, such as cpu='2'")
        if 0 < stated(api.Resources(given), "set_requests")[0].get("memory", 0) < 2**20:
            raise InputError(f"memory: {given['memory']!r} is less than 1Mi; give a unit, as in '16Gi'")
        change = RequestChange(
            given, container, role.lower() if role.lower() in ("master", "worker", "launcher") else role
        )
        return self._edited(lambda inventory: edits.set_requests(inventory, self._targets().find(workload), change))

    def right_size(self, *sources: Source, margin: float | str | None = None) -> Cluster:
        """Takes CPU and memory requests from recommendations or from measured use. Pods stay on nodes that have room.

        A source is `"vpa"`, the default, for the input's VerticalPodAutoscalers; an export of KRR, Prometheus, Grafana
        or `kubectl top pods`; or a table. `margin`, such as `"20%"`, is by default 15% for use and none for advice.
        """
        namespace = self._options.namespace
        replaced = self._edited(
            lambda inventory: right_size(inventory, self._targets(), self._assembly, sources, margin, namespace)
        )
        return replaced._edited(
            lambda inventory: keep_in_place(inventory, self._inventory, self.snapshot, replaced._assembly)
        )

    def add(self, *sources: Source, nodes: Source = (), pods: Source = ()) -> Cluster:
        """Adds whatever `load` reads. As with `kubectl apply`, an object replaces its namesake."""
        empty = Inventory(generated=self._inventory.generated, clock_start=self._inventory.clock_start)
        added = read_into(empty, self._options, sources, nodes, pods)
        return self._edited(lambda inventory: merging.apply(inventory, added))

    def add_nodes(self, *sources: Source) -> Cluster:
        """Adds nodes, as in `add_nodes({"name": "gpu", "count": 4, "cpu": 96, "memory": "768Gi"})`."""
        return self.add(nodes=sources)

    def remove(self, *names: str | Iterable[str]) -> Cluster:
        """Removes workloads with their pods, single pods, or other objects. A controller replaces its removed pod."""
        return self._edited(lambda inventory: edits.remove(inventory, self._targets(), flat_names(names)))

    def remove_nodes(self, *names: str | Iterable[str]) -> Cluster:
        """Removes nodes. Their pods become pending, except mirror, DaemonSet and ownerless pods, which are gone."""
        return self._edited(lambda inventory: disruptions.remove_nodes(inventory, self.snapshot, flat_names(names)))

    def new_fleet(self) -> Cluster:
        """Takes all nodes away and keeps every workload, so that `size` plans a whole fleet for them.

        All pods become pending, ownerless ones too. `snapshot.former` is the cluster as it was, with its nodes.
        """
        inventory = self.inventory
        disruptions.leave_all_nodes(inventory, self.snapshot)
        zones = self._options.zones or sorted(
            {node.labels[ZONE] for node in self.snapshot.nodes if ZONE in node.labels}
        )
        return Cluster(inventory, msgspec.structs.replace(self._options, zones=tuple(zones)))

    def drain(self, *names: str | Iterable[str]) -> Cluster:
        """Cordons nodes and evicts their pods. Those whose disruption budget allows no eviction stay."""
        return self._edited(lambda inventory: disruptions.drain(inventory, self.snapshot, flat_names(names)))

    def outage(self, *names: str | Iterable[str]) -> Cluster:
        """Makes nodes unreachable. They remain spread domains, and the pods that are evicted become pending."""
        return self._edited(lambda inventory: disruptions.start_outage(inventory, flat_names(names)))

    def cordon(self, *names: str | Iterable[str]) -> Cluster:
        """Closes nodes to new pods."""
        return self._edited(lambda inventory: edits.cordon(inventory, flat_names(names), True))

    def uncordon(self, *names: str | Iterable[str]) -> Cluster:
        """Opens cordoned nodes to new pods again."""
        return self._edited(lambda inventory: edits.cordon(inventory, flat_names(names), False))

    def bind(self, placements: Any) -> Cluster:
        """Binds pods to nodes, unchecked: a mapping of pod to node, an answer, or its `placements` frame.

        An answer about this very cluster is carried out whole, with any evictions and new nodes, as by its `apply`.
        """
        if hasattr(placements, "placements"):
            asked_of = getattr(placements, "cluster", None)
            if (
                isinstance(asked_of, Cluster)
                and self in (asked_of, asked_of._before_admission)
                and hasattr(placements, "apply")
            ):
                applied: Cluster = placements.apply()
                return applied
            placements = placements.placements
        devices = {}
        if not isinstance(placements, Mapping):
            if not {"pod", "node"} <= set(getattr(placements, "columns", ())):
                raise InputError(
                    f"cannot bind a {type(placements).__name__}: give a mapping of pod to node, a frame with the "
                    "columns `pod` and `node`, or an answer that has `placements`; `apply()` carries out other plans"
                )
            if column := next((name for name in ("devices", "device") if name in placements.columns), None):
                devices = dict(zip(placements["pod"], placements[column].to_list(), strict=True))
            placements = dict(zip(placements["pod"], placements["node"], strict=True))
        return self._edited(lambda inventory: edits.bind(inventory, placements, devices, self._assembly.created))

    def with_options(self, **changes: Any) -> Cluster:
        """The same input under other options of `load`, as in `with_options(hpa="max", surge=True)`."""
        options = checked_options(msgspec.structs.asdict(self._options) | changes)
        if options.columns != self._options.columns:
            raise InputError("columns: the tables have been read already; pass it to `load`")
        if options.namespace == self._options.namespace:
            return Cluster(self._inventory, options)
        return Cluster(edits.in_namespace(self._inventory, options.namespace), options)

    def with_scheduler(self, *sources: Source | Profile) -> Cluster:
        """Puts KubeSchedulerConfigurations or profiles in place of the input's.

        The first profile also serves every pod whose `schedulerName` has none.
        """
        chosen: list[ConfiguredProfile] = []
        for source in flattened(sources):
            if isinstance(source, Profile):
                chosen.append(ConfiguredProfile(source))
            else:
                chosen += read_profiles(read_into(Inventory(), self._options, [source]).manifests()).values()
        if not chosen:
            raise InputError("with_scheduler needs a KubeSchedulerConfiguration or a Profile, and found none")
        return self._edited(lambda inventory: setattr(inventory, "profiles", tuple(chosen)))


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
    columns: Mapping[str, str] | Sequence[str] | str = (),
    kubernetes_version: str | None = None,
) -> Cluster:
    """Reads a cluster, which every question takes and which has the what-ifs as methods.

    Parameters
    ----------
    sources
        Files and folders of manifests, dumps and tables, `-` for standard input, objects or table rows as dicts,
        polars or pandas frames, other clusters, and lists of these.
    nodes
        A table of nodes, or any other source whose tables hold nodes.
    pods
        A table of pods, or any other source whose tables hold pods.
    namespace
        For objects that name none.
    hpa
        The size of workloads that have a HorizontalPodAutoscaler or one of KEDA's ScaledObjects, and of ScaledJobs.
    surge
        Add the extra pods that a rolling update of every Deployment needs.
    training_gangs
        Take the pods of a PyTorchJob, a JobSet and the like as a gang.
    release_terminating
        Count the room of terminating pods as free.
    zones
        Dealt out in turn to the nodes of tables; and where a catalog's nodes can be bought.
    columns
        The headers that your tables have for podfit's columns, as in "job=id,arrival=queued,ignore=gpu_time".
    kubernetes_version
        The control plane's, such as "1.36". By default a snapshot's, else the newest kubelet's, else 1.34.

    Examples
    --------
    >>> load("dump.json", "release/", hpa="max")
    >>> load(nodes={"name": "big", "count": 3, "cpu": 16, "memory": "64Gi"}, pods=frame)
    """
    options = checked_options(
        {
            "namespace": namespace,
            "hpa": hpa,
            "surge": surge,
            "training_gangs": training_gangs,
            "release_terminating": release_terminating,
            "zones": zones,
            "columns": columns,
            "kubernetes_version": kubernetes_version,
        }
    )
    return Cluster(read_into(Inventory(), options, sources, nodes, pods, needs_columns=True), options)


def read_objects(sources: Source, cluster: Cluster) -> Inventory:
    """What the sources hold, read to be applied to that cluster."""
    return read_into(Inventory(generated=cluster._inventory.generated), cluster.options, sources)


def with_jobs_fitted(cluster: Cluster, on_offer: Callable[[], Iterable[Node]]) -> Cluster:
    """The cluster with the jobs of its traces split for the nodes `on_offer` too. Itself, if it has no such jobs."""
    if not cluster._inventory.has_whole_jobs:
        return cluster
    return cluster._edited(lambda inventory: setattr(inventory, "nodes_on_offer", tuple(on_offer())))


def after_admission(cluster: Cluster, snapshot: Snapshot, evicted_workloads: Iterable[str]) -> Cluster:
    """The cluster with the snapshot that its queues make of it. The pods that they evict are pending in what-ifs too.

    `evicted_workloads` names the Workload objects that no longer hold their quota.
    """
    after = copy.copy(cluster)
    after._before_admission = cluster
    after._assembly = dataclasses.replace(cluster._assembly, snapshot=snapshot)
    after._inventory = cluster._inventory.copy()
    edits.requeue(after._inventory, [pod.name for pod in snapshot.pods if not pod.node], evicted_workloads)
    return after


def as_cluster(source: Cluster | Source) -> Cluster:
    """A cluster as it is, or else what `load` makes of the source under its default options."""
    return source if isinstance(source, Cluster) else load(source)
