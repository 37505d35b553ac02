"""Which pods take up room on which nodes now, both by name and as the solver's `State`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple, TypeVar

import numpy as np

from podfit.controllers.replicas import SERVICES
from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings, device_numbers
from podfit.encoding.encode import Encoding
from podfit.encoding.model import Node, Template
from podfit.encoding.resources import POD_SLOT
from podfit.encoding.spec import GPU
from podfit.encoding.state import State
from podfit.events.pods import PodRun
from podfit.simulation.claimed_devices import ClaimedDevices
from podfit.simulation.encoder import Encoder
from podfit.simulation.node_versions import NO_ROW, NodeVersions

T = TypeVar("T")


class Occupant(NamedTuple):
    """Where a pod was, so that it can be put back."""

    pod: PodRun
    host: str
    devices: int


class SummedRequests(NamedTuple):
    """Of some pods, on each of their nodes."""

    rows: Ints
    by_priority: dict[int, Ints]
    """Each is (rows, resources)."""
    for_scoring: Ints
    """(rows, 2)."""
    fingerprint: int


def occupants(pods: Iterable[PodRun]) -> list[Occupant]:
    """Of those of the pods that take up room."""
    return [Occupant(pod, pod.host, pod.devices) for pod in pods if pod.host]


def never_ends(template: Template) -> bool:
    """Whether no wait would see such a pod end."""
    if template.mirror or template.daemon:
        return True
    return template.duration is None and template.workload is not None and template.workload.kind in SERVICES


class Occupancy:
    """Call `refresh` before using the encoding, a state, a row or a pod's signature."""

    encoding: Encoding
    state: State
    """Of each node, only the row of its current version is present."""
    permanent_state: State
    """With only the bound pods that never end."""
    _claimed: ClaimedDevices
    ties: Ints
    """(rows,): the order in which nodes with equal scores win."""
    node_numbers: Ints
    """(rows,): each row's entry in `NodeVersions.numbers`."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.encoder = Encoder()
        self.versions = NodeVersions()
        self.nodes: dict[str, Node] = {}
        self.rows: dict[str, int] = {}
        self.pods: dict[PodRun, None] = {}
        """All that have not ended."""
        self.pods_on: dict[str, dict[PodRun, None]] = {}
        """For each node, the pods that take up room on it, bound or not."""
        self.freed: set[str] = set()
        """The nodes that a pod has left since the backlog last cleared this."""
        self.changed_traits: set[int] = set()
        """Of the pods that have come to a node or left one since the backlog last cleared this."""
        self.changed_rows: set[int] = set()
        """Those that a pod has come to, been bound to or left since the search for victims last cleared this."""
        self._watchers: list[Callable[[PodRun, int, int], None]] = []
        self._views: dict[Callable[[Occupancy], Any], Any] = {}
        self.encodings = 0
        """How many there have been."""
        self.arrivals = 0
        """How many pods have been added."""
        self.epoch = 0
        """Goes up with each new encoding and each change to the nodes."""
        self.fingerprint = 0
        """Of `state`. Within an epoch, it is equal whenever like pods are on the same nodes."""
        self.permanent_fingerprint = 0
        self._pods_by_priority: dict[int, int] = {}
        self._used_by_priority: defaultdict[int, Ints] | None = None

    def set_node(self, node: Node) -> None:
        """Adds a node or changes one. Its pods stay on it."""
        pods = self.pods_on.setdefault(node.name, {})
        for pod in pods:
            self._unbind(pod)
        old_row = self.rows.get(node.name, NO_ROW)
        self.versions.add(node)
        self.nodes[node.name] = node
        self.rows[node.name] = self.versions.row_of(node)
        if self.rows[node.name] == NO_ROW:
            self.encoder.stale = True
        self._node_changed(old_row, self.rows[node.name])
        for pod in pods:
            self._bind(pod)

    def remove_node(self, name: str) -> None:
        """Its pods must have left it."""
        del self.nodes[name], self.pods_on[name]
        self._node_changed(self.rows.pop(name), NO_ROW)

    def add(self, pod: PodRun) -> None:
        self.pods[pod] = None
        self.arrivals += 1
        self.encoder.add(pod)

    def remove(self, pod: PodRun) -> None:
        self.vacate(pod)
        del self.pods[pod]
        self.encoder.remove(pod)

    def mark_terminating(self, pod: PodRun) -> None:
        """A bound pod keeps its room, and no longer counts for spreading."""
        host = pod.host
        self.vacate(pod)
        pod.terminating = True
        self.encoder.sign(pod)
        self.occupy(pod, host, pod.devices)

    def occupy(self, pod: PodRun, node: str, devices: int = 0, *, in_state: bool = False) -> None:
        """The pod takes up room on a node, with no check. With `in_state`, the solver has put it there already."""
        pod.host = node
        pod.devices = devices
        self.pods_on[node][pod] = None
        if in_state:
            pod.held_devices = None
            self._claimed.take(pod, self.rows[node])
            self._count(pod, 1)
        else:
            self._bind(pod)

    def occupy_again(self, occupant: Occupant) -> bool:
        """Puts a pod back where it was, if it still passes the filters there."""
        pod, node, devices = occupant
        row = self.rows.get(node)
        if row is None or not self.state.feasible(pod.signature)[row]:
            return False
        shared = self.encoding.devices
        if shared and (self.state.devices[row, device_numbers(devices)] < shared.need(pod.signature, row)).any():
            devices = 0
        self.occupy(pod, node, devices)
        return True

    def vacate(self, pod: PodRun) -> None:
        if pod.host:
            self._unbind(pod)
            del self.pods_on[pod.host][pod]
            self.freed.add(pod.host)
            pod.host = ""

    def confirm(self, pod: PodRun) -> None:
        """Binds a pod to the node on which it takes up room."""
        pod.node = pod.host
        if not self.encoder.stale:
            self.changed_rows.add(self.rows[pod.host])
            self._count_if_permanent(pod, 1)

    @contextmanager
    def without(self, pods: Iterable[PodRun]) -> Iterator[None]:
        """For a look at the state without those pods. The caller must leave the state as it finds it."""
        absent = occupants(pods)
        for each in absent:
            self.vacate(each.pod)
        yield
        for each in absent:
            self.occupy(*each)

    def requests_of(self, pods: Sequence[PodRun]) -> SummedRequests:
        """The pods must take up room."""
        resources = self.encoding.resources
        signatures = np.array([pod.signature for pod in pods], np.int64)
        hosts = np.array([self.rows[pod.host] for pod in pods], np.int64)
        rows, position = np.unique(hosts, return_inverse=True)

        def summed(demand: Ints, chosen: Bools | slice) -> Ints:
            total = np.zeros((len(rows), demand.shape[1]), np.int64)
            np.add.at(total, position[chosen], demand[signatures[chosen]])
            return total

        priorities = self.encoding.priority[signatures]
        by_priority = {each: summed(resources.demand, priorities == each) for each in set(priorities.tolist())}
        mark = hash((signatures.tobytes(), hosts.tobytes()))
        return SummedRequests(rows, by_priority, summed(resources.scoring_demand, slice(None)), mark)

    @contextmanager
    def without_requests(self, requests: SummedRequests, *, apart_from: SummedRequests) -> Iterator[None]:
        """As if some pods asked for nothing, which is far cheaper than `without`. Rules still count them."""
        self._free(requests, 1)
        self._free(apart_from, -1)
        yield
        self._free(requests, -1)
        self._free(apart_from, 1)

    def _free(self, requests: SummedRequests, sign: int) -> None:
        self.fingerprint += sign * requests.fingerprint
        for priority, amounts in requests.by_priority.items():
            self._used_by(priority)[requests.rows] -= sign * amounts
            self.state.free[requests.rows] += sign * amounts
        self.state.scoring_free[requests.rows] += sign * requests.for_scoring

    def watch(self, watcher: Callable[[PodRun, int, int], None]) -> None:
        """Tells it of each pod and its row, with 1 if the pod is or comes there and -1 if it leaves.

        That lasts until the next encoding, and begins with a pass over all pods, so a watcher belongs in a `view`.
        """
        self._watchers.append(watcher)
        for name, pods in self.pods_on.items():
            for pod in pods:
                watcher(pod, self.rows[name], 1)

    def view(self, kind: Callable[[Occupancy], T]) -> T:
        """`kind(self)`, made once for each encoding."""
        if kind not in self._views:
            self._views[kind] = kind(self)
        view: T = self._views[kind]
        return view

    def no_rows(self) -> Bools:
        return np.zeros(len(self.ties), bool)

    def only(self, node: str) -> Bools | None:
        """(rows,): that node alone. None if there is no such node, as for a pod that has no target."""
        if node not in self.rows:
            return None
        rows = self.no_rows()
        rows[self.rows[node]] = True
        return rows

    def has_pods_below(self, priority: float) -> bool:
        return bool(self._pods_by_priority) and min(self._pods_by_priority) < priority

    def used_below(self, priority: float) -> dict[int, Ints]:
        """(rows, resources) for each lower priority that a pod on a node has."""
        return {each: self._used_by(each) for each in self._pods_by_priority if each < priority}

    def worth_preempting(self, signatures: Iterable[int]) -> Bools:
        """(rows,): those that have pods of lower priority, and without them the resources for one of these pods."""
        rows = self.no_rows()
        for signature in set(signatures):
            lower = self.used_below(self.encoding.priority[signature]).values()
            is_worth = self.no_rows()
            for used in lower:
                is_worth |= used[:, POD_SLOT] > 0
            for column, request in enumerate(self.encoding.resources.demand[signature].tolist()):
                if request:
                    is_worth &= sum((used[:, column] for used in lower), self.state.free[:, column]) >= request
            rows |= is_worth
        return rows

    def refresh(self, now: float) -> None:
        """Encodes the cluster again if it has a kind of pod or node that the last encoding lacks."""
        if not self.encoder.stale:
            return
        nodes = self.versions.assign_rows()
        self.encoding = self.encoder.encode(nodes, self.pods, now)
        self.encodings += 1
        self.rows = {name: self.versions.row_of(node) for name, node in self.nodes.items()}
        self.node_numbers = np.array([self.versions.numbers[node.name] for node in nodes], np.int64)
        self.ties = _tie_order(nodes, self._seed)
        self.state = State(self.encoding)
        self.permanent_state = State(self.encoding)
        self._claimed = ClaimedDevices(self.encoding)
        self.fingerprint = 0
        self.permanent_fingerprint = 0
        self._pods_by_priority.clear()
        self._used_by_priority = None
        self.epoch += 1
        self._watchers.clear()
        self._views.clear()
        present = self.no_rows()
        present[list(self.rows.values())] = True
        self._set_present(present)
        hosted = [pod for pod in self.pods if pod.host]
        if self.encoding.devices or self.encoding.claims:
            # Pods whose devices are not known take what is left, the largest first.
            for pod in sorted(hosted, key=_binding_order):
                self._bind(pod)
        elif hosted:
            self._bind_all(hosted)

    def _bind_all(self, pods: list[PodRun]) -> None:
        """As `_bind` does for each, where no single devices are followed. The fingerprints count from here."""
        for pod in pods:
            pod.devices = 0
        signatures = np.array([pod.signature for pod in pods], np.int64)
        rows = np.array([self.rows[pod.host] for pod in pods], np.int64)
        no_devices = np.zeros(len(pods), np.int64)
        self.state.add(Bindings(signatures, rows, no_devices))
        is_permanent = np.array([bool(pod.node) and never_ends(pod.template) for pod in pods])
        self.permanent_state.add(Bindings(signatures[is_permanent], rows[is_permanent], no_devices[is_permanent]))
        self._pods_by_priority = dict(Counter(pod.priority for pod in pods))

    def _used_by(self, priority: int) -> Ints:
        """(rows, resources): the requests of the pods of a priority. They are followed once they are asked for."""
        if self._used_by_priority is None:
            self._used_by_priority = defaultdict(partial(np.zeros_like, self.state.free))
            pods = [pod for on_node in self.pods_on.values() for pod in on_node]
            signatures = np.array([pod.signature for pod in pods], np.int64)
            rows = np.array([self.rows[pod.host] for pod in pods], np.int64)
            priorities = np.array([pod.priority for pod in pods], np.int64)
            for each in self._pods_by_priority:
                chosen = priorities == each
                np.add.at(
                    self._used_by_priority[each], rows[chosen], self.encoding.resources.demand[signatures[chosen]]
                )
        return self._used_by_priority[priority]

    def _node_changed(self, old_row: int, new_row: int) -> None:
        self.epoch += 1
        if not self.encoder.stale:
            present = self.state.present.copy()
            for row, is_present in ((old_row, False), (new_row, True)):
                if row != NO_ROW:
                    present[row] = is_present
            self._set_present(present)

    def _set_present(self, present: Bools) -> None:
        self.state.set_present(present)
        self.permanent_state.set_present(present)

    def _bind(self, pod: PodRun) -> None:
        """Adds a pod to the state. If its host no longer has its GPUs, it gets others."""
        if pod.devices.bit_length() > self.nodes[pod.host].allocatable.get(GPU, 0):
            pod.devices = 0
        if not self.encoder.stale:
            self._claimed.take(pod, self.rows[pod.host])
            pod.devices = self._claimed.bind(self.state, pod, self.rows[pod.host])
            self._count(pod, 1)

    def _unbind(self, pod: PodRun) -> None:
        if not self.encoder.stale:
            self._claimed.release(pod, self.rows[pod.host])
            self._claimed.unbind(self.state, pod, self.rows[pod.host])
            self._count(pod, -1)

    def _count(self, pod: PodRun, sign: int) -> None:
        """Follows a change of `state` in all that is kept beside it."""
        row = self.rows[pod.host]
        priority = pod.priority
        self.changed_traits.add(self.encoding.traits_of[pod.signature])
        self.changed_rows.add(row)
        for watcher in self._watchers:
            watcher(pod, row, sign)
        self.fingerprint += sign * self._fingerprint_of(pod, row)
        if pod.node:
            self._count_if_permanent(pod, sign)
        if self._used_by_priority is not None:
            self._used_by_priority[priority][row] += sign * self.encoding.resources.demand[pod.signature]
        if pods := self._pods_by_priority.get(priority, 0) + sign:
            self._pods_by_priority[priority] = pods
        else:
            del self._pods_by_priority[priority]

    def _fingerprint_of(self, pod: PodRun, row: int) -> int:
        """A tuple's hash is nearly linear in its items, so sums of them are often equal when two pods change places."""
        as_tuple = hash((pod.signature, row, pod.devices, self._claimed.mark(pod)))
        return hash(as_tuple.to_bytes(8, signed=True))

    def _count_if_permanent(self, pod: PodRun, sign: int) -> None:
        if not never_ends(pod.template):
            return
        row = self.rows[pod.host]
        self.permanent_fingerprint += sign * self._fingerprint_of(pod, row)
        if sign > 0:
            self._claimed.bind(self.permanent_state, pod, row)
        else:
            self._claimed.unbind(self.permanent_state, pod, row)


def _tie_order(nodes: list[Node], seed: int) -> Ints:
    """It depends on the seed and the nodes' names alone, so a new encoding does not change who wins a tie."""
    draws = [blake2b(f"{seed} {node.name}".encode(), digest_size=8).digest() for node in nodes]
    return np.frombuffer(b"".join(draws), "<u8").argsort(kind="stable").argsort()


def _binding_order(pod: PodRun) -> tuple[object, ...]:
    held = pod.held_devices
    return held is None or held.allocation is None, held.turn if held else 0, not pod.devices, -_gpu_share(pod)


def _gpu_share(pod: PodRun) -> int:
    """For sorting: a pod that shares no GPU comes above any that does."""
    share = pod.template.spec.gpu_share
    return max(share.compute, share.memory, share.memory_bytes) if share else 2**63
