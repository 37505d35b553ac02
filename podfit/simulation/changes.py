"""Carries out a scenario's events: objects are applied, deleted, failed, completed and scaled, and nodes change."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from podfit.controllers.replicas import WorkloadKey
from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.model import Node
from podfit.encoding.node_loss import UNREACHABLE
from podfit.encoding.node_states import recovered, with_taints
from podfit.events.clock import TimerKind
from podfit.events.pods import PodRun
from podfit.events.waking import ClusterEvent
from podfit.federation.bare_pods import pod_manifest
from podfit.federation.scheduler import Federation
from podfit.scenarios.files.events import ScenarioEvent
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.inventory import Inventory, Manifest, Options
from podfit.scenarios.kinds.queue_limits import configures_queues
from podfit.scenarios.names import short_name
from podfit.scenarios.over_time.applying import AppliedObjects, NewPod
from podfit.scenarios.over_time.object_store import ObjectStore
from podfit.scenarios.over_time.steady_workloads import SteadyWorkloads
from podfit.scenarios.settled_nodes import settle_nodes
from podfit.simulation.cluster import SimulatedCluster
from podfit.simulation.drains import Drains
from podfit.simulation.node_versions import cordoned
from podfit.simulation.nodes import remove_node, set_node, start_evictions
from podfit.simulation.pod_updates import update_pod
from podfit.simulation.targets import Target, Targets


class EventRunner:
    def __init__(self, cluster: SimulatedCluster, federation: Federation, options: Options) -> None:
        self._cluster = cluster
        self._federation = federation
        self.store = ObjectStore(options)
        self._targets = Targets(cluster, self.store)
        self.drains = Drains(cluster)
        self.warnings: dict[str, None] = {}
        self.caveats: dict[Caveat, None] = {}
        """Those of the whole cluster, from every batch of objects."""
        self.defaults: dict[Caveat, None] = {}
        self.events_ahead = 0
        """How many of the scheduled events have yet to happen."""
        self.arrivals_ahead = 0
        """How many pods have an arrival time that has yet to come."""

    def start(self, objects: Inventory, steady: SteadyWorkloads | None = None) -> AppliedObjects:
        """Takes in the cluster as it is at time 0. Joining nodes are ready, and those being deleted are drained."""
        cluster = self._cluster
        settled = settle_nodes(objects, cluster.warnings)
        self.caveats |= dict.fromkeys(settled.caveats)
        objects.nodes |= {name: replace(objects.nodes[name], node=node) for name, node in settled.changed.items()}
        applied = self.apply(objects, existing=True, steady=steady)
        for name in sorted(settled.leaving):
            self.drains.start(name, then_delete=True)
        for record in objects.pods():
            pod = cluster.pods.get(record.name) if record.nominated else None
            if pod and pod.waiting and record.nominated in cluster.nodes.keys() - settled.leaving:
                cluster.occupancy.occupy(pod, record.nominated)
                cluster.hold(pod, "nominated")
        return applied

    def schedule(self, events: list[ScenarioEvent]) -> None:
        """Each event will be carried out at its time. Faults in what they apply are found now."""
        self._rehearse(events)
        self.events_ahead += len(events)
        for event in events:
            self._cluster.clock.at(event.at, TimerKind.EVENT, partial(self._carry_out_scheduled, event))

    def carry_out(self, event: ScenarioEvent) -> None:
        self._cluster.restarts.note_advance()
        with located(event.place):
            if event.objects is not None:
                for manifest in event.objects.manifests():
                    if (
                        configures_queues(manifest)
                        and (stored := self.store.get(manifest))
                        and stored.json != manifest.json
                    ):
                        self._doubt_queue_change(manifest)
                self.apply(event.objects)
            for name in event.names:
                target = self._targets.find(name, event.action)
                if target is None:
                    self._cluster.warnings.add("Events were skipped, as what they name was gone by then: {}.", name)
                else:
                    self._act_on(target, event)
        start_evictions(self._cluster)
        self._cluster.gangs.recount()

    def apply(
        self, objects: Inventory, *, existing: bool = False, steady: SteadyWorkloads | None = None
    ) -> AppliedObjects:
        """`existing` objects are the cluster as it is at the start. Its `steady` workloads are left to the caller."""
        # A row with no replicas is read as one pod, which is then kept only as the pattern for scaling up.
        patterns = {each.name: each for each in objects.idle.values() if each.name not in objects.entries}
        if patterns:
            objects = objects.copy()
            objects.entries.update(patterns.items())
        applied = self.store.apply(objects, steady)
        self.enact(applied, patterns, existing=existing)
        return applied

    def enact(self, applied: AppliedObjects, patterns: Container[str] = (), *, existing: bool = False) -> None:
        """Changes the cluster by objects that have been assembled. The pods named in `patterns` are not created."""
        self._cluster.restarts.note_advance()
        self._take_background(applied)
        for node in applied.nodes:
            set_node(self._cluster, node)
        propagated = self._propagate(applied)
        self._declare_gangs(applied, propagated)
        left_to_controller = propagated | self._declare_workloads(applied, propagated)
        arrivals = {}
        for new in applied.pods:
            if new.pod.name in patterns:
                self._cluster.controllers.declare_empty(new)
            elif new.created and self._is_made_elsewhere(new, left_to_controller):
                continue
            elif new.pod.arrival and not self._cluster.chance:
                time = self._cluster.now + new.pod.arrival
                arrivals[id(new.pod.template)] = (time, new)
                self.arrivals_ahead += 1
                self._cluster.clock.at(time, TimerKind.EVENT, partial(self._arrive, new))
            else:
                self._create_or_update(new, existing=existing)
        if existing:
            self._cluster.occupancy.encoder.expect_later(arrivals.values())

    def delete(self, target: Target) -> None:
        if isinstance(target, PodRun):
            self._cluster.delete(target, "deleted")
        elif isinstance(target, Node):
            self._targets.deleted.add(target.name)
            remove_node(self._cluster, target.name)
        elif isinstance(target, Manifest):
            self._targets.deleted.add(target.key)
            if configures_queues(target):
                self._doubt_queue_change(target)
            self._delete_object(target)
        else:
            self._targets.deleted.add(target.name)
            self._remove_workload(target)

    def _rehearse(self, events: Iterable[ScenarioEvent]) -> None:
        """Applies the events' objects to a copy of the store, so that their pods and nodes can be encoded early."""
        store = self.store.rehearsal()
        occupancy = self._cluster.occupancy
        arrivals = []
        for event in events:
            if event.objects is not None:
                with located(event.place):
                    applied = store.apply(event.objects)
                pods = {id(new.pod.template): new for new in (*applied.pods, *_patterns_of(applied))}
                arrivals += [(event.at + new.pod.arrival, new) for new in pods.values()]
                for node in applied.nodes:
                    occupancy.versions.add(node)
            elif event.action in ("cordon", "uncordon", "drain"):
                for name in event.names:
                    occupancy.versions.add_cordoned(short_name(name), event.action != "uncordon")
            elif event.action == "outage":
                for name in event.names:
                    occupancy.versions.add_unreachable(short_name(name))
        occupancy.encoder.expect_later(arrivals)

    def _doubt_queue_change(self, manifest: Manifest) -> None:
        """A pod keeps the queue that it was read with, as do those that its controller makes later."""
        queued = (pod for pod in self._cluster.occupancy.pods if pod.template.share)
        if self.arrivals_ahead or any(pod.waiting or pod.template.workload for pod in queued):
            self.caveats[caveat("queue-order", f"the change to {manifest.kind} {manifest.name} during the run")] = None

    def _carry_out_scheduled(self, event: ScenarioEvent) -> None:
        self.events_ahead -= 1
        self.carry_out(event)

    def _act_on(self, target: Target, event: ScenarioEvent) -> None:
        cluster = self._cluster
        outcome = "failed" if event.action == "fail" else "succeeded"
        if event.action == "delete" or (event.action == "fail" and isinstance(target, Node)):
            self.delete(target)
        elif isinstance(target, Node):
            self._act_on_node(target, event.action)
        elif isinstance(target, PodRun):
            cluster.end(target, outcome)
        elif event.action == "scale":
            self._scale(target, event.replicas)
        else:
            for pod in cluster.controllers.pods_of(_key_of(target)):
                cluster.end(pod, outcome)

    def _act_on_node(self, node: Node, action: str) -> None:
        cluster = self._cluster
        if action == "drain":
            self.drains.start(node.name)
        elif action == "outage":
            set_node(cluster, with_taints(node, [UNREACHABLE]), "NodeUnreachable")
            cluster.cut_off[node.name] = None
        elif action == "recover":
            set_node(cluster, recovered(node), "NodeRecovered")
        else:
            set_node(cluster, cordoned(node, action == "cordon"), f"{action.capitalize()}ed")

    def _take_background(self, applied: AppliedObjects) -> None:
        """Takes in the objects that are neither pods, nodes nor workloads: budgets, claims, quotas and the like."""
        cluster = self._cluster
        encoder = cluster.occupancy.encoder
        self.warnings |= dict.fromkeys(applied.warnings)
        self.caveats |= dict.fromkeys(applied.caveats)
        self.defaults |= dict.fromkeys(applied.defaults)
        if applied.background and encoder.set_background(applied.background):
            cluster.history.changes += 1
        if applied.background and not cluster.chance:
            cluster.kueue.set_queues(applied.background)
        if applied.storage:
            storage = applied.storage.builder.storage
            for pod in cluster.occupancy.pods:
                if pod.template.claims and pod.waiting:
                    storage.claims_of(pod.source.built.draft, pod.name)
            if encoder.update_claims(dict(storage.claims)):
                cluster.history.changes += 1
                cluster.queue.notify(ClusterEvent(), cluster.now)
            cluster.controllers.retry_refused()
        if applied.quotas:
            cluster.set_quotas(applied.quotas)

    def _propagate(self, applied: AppliedObjects) -> set[WorkloadKey]:
        """Hands Karmada its objects and the workloads that its policies select. Returns those of this batch."""
        if self._federation.apply(applied.karmada):
            for key, workload in list(self._cluster.controllers.objects.items()):
                if self._federation.propagate(workload):
                    self._remove_workload(key)
            for pod in list(self._cluster.occupancy.pods):
                if self._propagate_pod(pod.source):
                    self._cluster.delete(pod, "deleted")
        return {_key_of(each.manifest) for each in applied.workloads if self._federation.propagate(each)}

    def _propagate_pod(self, new: NewPod) -> bool:
        """Whether it is a pod with no owner that a policy selects, so that it runs in a member cluster."""
        template = new.pod.template
        if (
            not self._federation.is_in_use
            or template.workload
            or template.mirror
            or new.pod.phase in ("Succeeded", "Failed")
        ):
            return False
        manifest = pod_manifest(new.pod.name, new.built.draft)
        if not self._federation.propagate_pod(manifest, new):
            return False
        self.store.put(manifest)
        return True

    def _declare_gangs(self, applied: AppliedObjects, propagated: set[WorkloadKey]) -> None:
        implied_by = {name: _key_of(each.manifest) for each in applied.workloads for name in each.gangs}
        for name, gang in applied.gangs.items():
            if implied_by.get(name) not in propagated:
                self._cluster.gangs.declare(gang, implied=name in implied_by)
                self._cluster.history.changes += 1

    def _declare_workloads(self, applied: AppliedObjects, propagated: set[WorkloadKey]) -> set[WorkloadKey]:
        """Returns those whose pods are not to be created all at once: they existed before, are ordered, or roll."""
        controllers = self._cluster.controllers
        gradual = set()
        for workload in applied.workloads:
            key = _key_of(workload.manifest)
            self._cluster.history.tell_watchers("/".join(key))
            if key in propagated:
                continue
            if not controllers.declare(workload) or workload.ordered or workload.is_under_way or workload.edits:
                gradual.add(key)
        for pattern in applied.daemon_sets:
            if WorkloadKey.of_pod(pattern) not in propagated:
                controllers.declare_daemon_set(pattern)
        return gradual

    def _is_made_elsewhere(self, new: NewPod, left_to_controller: set[WorkloadKey]) -> bool:
        """Whether a pod that a workload wants is for a controller or a member cluster to create."""
        is_daemon = bool(new.pod.target)
        return is_daemon or WorkloadKey.of_pod(new) in left_to_controller or new.pod.name in self._cluster.pods

    def _arrive(self, new: NewPod) -> None:
        self.arrivals_ahead -= 1
        self._cluster.restarts.note_advance()
        self._create_or_update(new, existing=False)

    def _create_or_update(self, new: NewPod, *, existing: bool) -> None:
        cluster = self._cluster
        if self._propagate_pod(new):
            return
        old = cluster.pods.get(new.pod.name)
        if old and old.ended_at is None:
            update_pod(cluster, old, new)
            return
        if old:
            cluster.delete(old, "replaced")
        replicas = cluster.controllers.replicas_for(new)
        if cluster.create(new, replicas, existing=existing) is None and replicas:
            cluster.controllers.replicated.pod_refused(replicas, new)

    def _delete_object(self, manifest: Manifest) -> None:
        self._cluster.history.note_change("Deleted", f"{manifest.kind}/{manifest.key}")
        for made in self.store.made_from(manifest):
            self._delete_object(made)
        for name in self.store.gangs_of(manifest):
            self._cluster.gangs.delete(name)
        self._take_background(self.store.delete(manifest))
        self._federation.delete(manifest)
        if self._cluster.controllers.has(_key_of(manifest)):
            self._remove_workload(_key_of(manifest))

    def _remove_workload(self, key: WorkloadKey) -> None:
        """With its pods, and the gangs that it implies."""
        if workload := self._cluster.controllers.remove(key):
            for name in workload.gangs:
                self._cluster.gangs.delete(name)

    def _scale(self, target: Manifest | WorkloadKey, size: int) -> None:
        controllers = self._cluster.controllers
        key = _key_of(target)
        self._cluster.history.note_change("Scaled", "/".join(key), message=f"to {size}")
        scaled_in_place = controllers.has(key) and controllers.scale(key, size)
        if not isinstance(target, Manifest):
            return
        if scaled_in_place:
            self.store.put(replace(target, scale=size))
        else:
            self.apply(Inventory(entries={target.identity: replace(target, scale=size)}))


def _patterns_of(applied: AppliedObjects) -> Iterator[NewPod]:
    """A pod like those that each controller will make. A new revision has labels that no assembled pod shows."""
    yield from applied.daemon_sets
    for workload in applied.workloads:
        if workload.revision and workload.manifest.kind != "DaemonSet":
            for part in workload.parts:
                yield workload.pod_at(part, part.first)


def _key_of(workload: Manifest | WorkloadKey) -> WorkloadKey:
    return WorkloadKey.of_manifest(workload) if isinstance(workload, Manifest) else workload
