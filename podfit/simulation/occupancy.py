"""The encoding and the state that every cycle works on. They are made again only for a new kind of pod or node."""

from __future__ import annotations

import dataclasses
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from hashlib import blake2b
from itertools import islice

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import device_numbers
from podfit.encoding.encode import Encoding
from podfit.encoding.model import Claim, Node, Pod, Snapshot, Template
from podfit.encoding.nodes import CORDON
from podfit.encoding.spec import GPU
from podfit.encoding.state import State
from podfit.events.pods import PodRun
from podfit.scenarios.applying import NewPod

SERVICES = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "LeaderWorkerSet")
"""The kinds whose pods are made again even when they succeed."""
_LEAST_FORESIGHT = 500


def is_lasting(template: Template) -> bool:
    """Whether no wait would see a pod end."""
    serves = template.workload is not None and template.workload.kind in SERVICES
    return template.mirror or template.daemon or (serves and template.duration is None)


class Live:
    """Each version of a node that is known or expected has a row, and only the current one is present."""

    encoding: Encoding
    state: State
    lasting: State
    """With only the pods that never end."""
    ties: Ints
    node_numbers: Ints
    """(rows,): a number for each node's name, which stays the same in every encoding."""

    def __init__(self, seed: int) -> None:
        self.nodes: dict[str, Node] = {}
        self.seated: dict[str, dict[PodRun, None]] = {}
        self.setting = Snapshot()
        self.rows: dict[str, int] = {}
        self.numbers: dict[str, int] = {}
        self.encodings = self.arrivals = 0
        self.epoch = 0
        """Goes up with each new encoding and each change to the nodes."""
        self.contents = self.lasting_contents = 0
        """Within an epoch, equal where the same pods are on the same nodes."""
        self._seed, self._stale = seed, True
        self.pods: dict[PodRun, None] = {}
        self._claims: dict[str, Claim] = {}
        self._users: Counter[str] = Counter()
        self._sole: set[str] = set()
        """The claims that are encoded as having one user."""
        self._versions: dict[str, list[tuple[Node, int]]] = {}
        self._expected: deque[tuple[float, NewPod]] = deque()
        self._imminent: list[NewPod] = []
        self._signatures: dict[Hashable, int] = {}
        self._read_keys: set[str] | None = set()
        self._sharer: Template | None = None
        """Once GPUs are shared they stay so, lest pods forget their devices."""
        self._priorities: Counter[int] = Counter()
        self._held_by: dict[int, Ints] = {}
        """For each priority, (rows, resources): what its pods take up."""

    def expect_later(self, pods: Iterable[tuple[float, NewPod]]) -> None:
        """Pods that are encoded ahead of their time. Any other still works, at the price of a new encoding."""
        pods = list(pods)
        self._expected = deque(sorted([*self._expected, *pods], key=lambda each: each[0])) if pods else self._expected
        self._sharer = self._sharer or next(
            (new.pod.template for _, new in pods if new.pod.template.spec.gpu_share), None
        )

    def expect_soon(self, pods: Iterable[NewPod]) -> None:
        self._imminent += pods

    def expect_node(self, node: Node) -> None:
        versions = self._versions.setdefault(node.name, [])
        self.numbers.setdefault(node.name, len(self.numbers))
        if all(node != each for each, _ in versions):
            versions.append((node, -1))

    def expect_cordon(self, name: str, unschedulable: bool) -> None:
        for node, _ in list(self._versions.get(name, ())):
            self.expect_node(cordoned(node, unschedulable))

    def change_setting(self, setting: Snapshot) -> None:
        self._stale |= setting != self.setting
        self.setting = setting

    def change_claims(self, claims: dict[str, Claim]) -> bool:
        changed = not claims.items() <= self._claims.items()
        self._stale |= changed
        self._claims |= claims
        return changed

    def set_node(self, name: str, node: Node | None) -> None:
        """The pods of a node that goes must have left it."""
        pods = list(self.seated.get(name, ()))
        for pod in pods:
            self._change(pod, -1)
        self.epoch += 1
        self.rows.pop(name, None)
        if node is None:
            del self.nodes[name], self.seated[name]
        else:
            self.expect_node(node)
            self.nodes[name], self.rows[name] = node, next(row for each, row in self._versions[name] if each == node)
            self.seated.setdefault(name, {})
            self._stale |= self.rows[name] < 0
        if not self._stale:
            self._set_present()
        for pod in pods:
            self._change(pod, 1)

    def track(self, pod: PodRun) -> None:
        template, known = pod.template, pod.source.claims
        self.pods[pod] = None
        self.arrivals += 1
        if template.claims:
            self.change_claims(
                {name: known[name] for name in template.claims if name in known and name not in self._claims}
            )
            self._users.update(template.claims)
            self._stale |= any(self._users[name] > 1 and name in self._sole for name in template.claims)
        if template.spec.gpu_share:
            self._sharer = template
        if not self._stale:
            pod.signature = self._signatures.get(self._key(template, pod.terminating), -1)
            self._stale = pod.signature < 0

    def untrack(self, pod: PodRun) -> None:
        self.unseat(pod)
        del self.pods[pod]
        self._users.subtract(pod.template.claims)

    def seat(self, pod: PodRun, node: str, devices: int = 0, *, placed: bool = False) -> None:
        """With `placed`, the solver has put the pod in the state already."""
        pod.seat, pod.devices = node, devices
        self.seated[node][pod] = None
        self._change(pod, 1, placed)

    def unseat(self, pod: PodRun) -> None:
        if pod.seat:
            self._change(pod, -1)
            del self.seated[pod.seat][pod]
            pod.seat = ""

    def reseat(self, pod: PodRun, node: str, devices: int) -> bool:
        """Seats a pod where it was before, if it still passes there."""
        if node not in self.rows or not self.state.feasible(pod.signature)[row := self.rows[node]]:
            return False
        shared = self.encoding.devices
        if shared and (self.state.devices[row, device_numbers(devices)] < shared.need(pod.signature, row)).any():
            devices = 0
        self.seat(pod, node, devices)
        return True

    @contextmanager
    def without(self, pods: Iterable[PodRun]) -> Iterator[None]:
        """For a look at the state that changes nothing."""
        seats = [(pod, pod.seat, pod.devices) for pod in pods if pod.seat]
        for pod, _, _ in seats:
            self.unseat(pod)
        yield
        for seat in seats:
            self.seat(*seat)

    def only(self, node: str) -> Bools:
        only: Bools = np.arange(len(self.ties)) == self.rows[node]
        return only

    def has_pods_below(self, priority: int) -> bool:
        return bool(self._priorities) and min(self._priorities) < priority

    def clearable(self, signatures: Iterable[int]) -> Bools:
        """(rows,): those that would have the resources for one of the pods without those of lower priority."""
        nodes = np.zeros(len(self.ties), bool)
        for signature in set(signatures):
            lower = [self._held_by[each] for each in self._priorities if each < self.encoding.priority[signature]]
            held, demand = sum(lower, np.zeros_like(self.state.free)), self.encoding.resources.demand[signature]
            nodes |= held.any(axis=1) & (self.state.free + held >= demand)[:, demand > 0].all(axis=1)
        return nodes

    def refresh(self, now: float) -> None:
        """Must come before any use of the state or of a signature."""
        if not self._stale:
            return
        samples = self._samples(now)
        nodes = [node for versions in self._versions.values() for node, _ in versions]
        snapshot = dataclasses.replace(self.setting, nodes=tuple(nodes), pods=tuple(samples), claims=dict(self._claims))
        self.encoding = Encoding(snapshot)
        self.state, self.lasting = State(self.encoding), State(self.encoding)
        self._stale, self.epoch, self.encodings = False, self.epoch + 1, self.encodings + 1
        self._number_rows(nodes)
        signatures = self.encoding.signatures
        self._read_keys = None if any(each.plugins for each in snapshot.profiles) else signatures.read_keys
        keys = (self._key(pod.template, pod.terminating) for pod in samples)
        self._signatures = dict(zip(keys, signatures.of_pod.tolist(), strict=True))
        of_object = dict(
            zip((id(pod.template) + pod.terminating for pod in samples), signatures.of_pod.tolist(), strict=True)
        )
        for pod in self.pods:
            pod.signature = of_object[id(pod.template) + pod.terminating]
        self.contents = self.lasting_contents = 0
        self._priorities, self._held_by = Counter(), {}
        # Pods whose devices are not known take what is left, the largest first.
        for pod in sorted((pod for pod in self.pods if pod.seat), key=lambda pod: (not pod.devices, -_share(pod))):
            self._change(pod, 1)

    def _samples(self, now: float) -> list[Pod]:
        """A pod for each template that is in use, is due soon or was used lately; two where claims are shared.

        How far it looks grows with the cost of an encoding, so that the cost for each pod stays the same.
        """
        while self._expected and self._expected[0][0] < now:
            self._expected.popleft()
        reach = max(_LEAST_FORESIGHT, 2 * len(self.pods) + len(self._versions))
        coming = [*self._imminent, *(new for _, new in islice(self._expected, reach))]
        for new in coming:
            self._claims |= {
                name: new.claims[name]
                for name in new.pod.template.claims
                if name in new.claims and name not in self._claims
            }
        recent = self.encoding.templates[:reach] if self.encodings else []
        templates = [*(new.pod.template for new in coming), *recent, *filter(None, [self._sharer])]
        # They are bound, so that an ordered workload gets no signatures of its own: its controller keeps the order.
        samples = {
            id(pod.template) + pod.terminating: Pod("", pod.template, "-", terminating=pod.terminating)
            for pod in self.pods
        }
        for template in templates:
            samples.setdefault(id(template), Pod("", template, "-"))
        users = self._users + Counter(name for new in coming for name in new.pod.template.claims)
        self._imminent, self._sole = (
            [],
            {name for pod in samples.values() for name in pod.template.claims if users[name] < 2},
        )
        return [*samples.values(), *(pod for pod in samples.values() if not self._sole.issuperset(pod.template.claims))]

    def _number_rows(self, nodes: list[Node]) -> None:
        """Ties depend on the seed and the nodes' names alone, so a new encoding does not change them."""
        rows = iter(range(len(nodes)))
        self._versions = {name: [(node, next(rows)) for node, _ in each] for name, each in self._versions.items()}
        self.rows = {
            name: next(row for each, row in self._versions[name] if each == node) for name, node in self.nodes.items()
        }
        self.node_numbers = np.array([self.numbers[node.name] for node in nodes], np.int64)
        lots = [blake2b(f"{self._seed} {node.name}".encode(), digest_size=8).digest() for node in nodes]
        self.ties = np.frombuffer(b"".join(lots), "<u8").argsort(kind="stable").argsort()
        self._set_present()

    def _set_present(self) -> None:
        present = np.zeros(len(self.ties), bool)
        present[list(self.rows.values())] = True
        self.state.set_present(present)
        self.lasting.set_present(present)

    def _key(self, template: Template, terminating: bool) -> Hashable:
        """Templates with one key have one signature."""
        if self._read_keys is None:
            return template, terminating
        return (
            template.spec,
            template.namespace,
            tuple([label for label in template.labels if label[0] in self._read_keys]),
            template.workload and template.workload.spread_selector,
            (template.gang, template.task, template.claims, template.colocations, template.daemon, terminating),
        )

    def _change(self, pod: PodRun, sign: int, placed: bool = False) -> None:
        if sign > 0 and pod.devices.bit_length() > self.nodes[pod.seat].allocatable.get(GPU, 0):
            pod.devices = 0
        if self._stale:
            return
        signature, row, priority = pod.signature, self.rows[pod.seat], pod.priority
        if sign < 0:
            self.state.unbind(signature, row, pod.devices)
        elif not placed:
            pod.devices = self.state.bind(signature, row, pod.devices)
        mark = sign * hash((signature, row, pod.devices))
        self.contents += mark
        if pod.node and is_lasting(pod.template):
            (self.lasting.bind if sign > 0 else self.lasting.unbind)(signature, row, pod.devices)
            self.lasting_contents += mark
        if priority not in self._held_by:
            self._held_by[priority] = np.zeros_like(self.state.free)
        self._held_by[priority][row] += sign * self.encoding.resources.demand[signature]
        self._priorities[priority] += sign
        if not self._priorities[priority]:
            del self._priorities[priority]

    def confirm(self, pod: PodRun) -> None:
        """Makes a binding of a pod's seat."""
        pod.node = pod.seat
        if is_lasting(pod.template) and not self._stale:
            self.lasting.bind(pod.signature, self.rows[pod.seat], pod.devices)
            self.lasting_contents += hash((pod.signature, self.rows[pod.seat], pod.devices))


def cordoned(node: Node, unschedulable: bool) -> Node:
    taints = tuple(taint for taint in node.taints if unschedulable or taint != CORDON)
    return replace(node, unschedulable=unschedulable, taints=taints)


def _share(pod: PodRun) -> int:
    share = pod.template.spec.gpu_share
    return max(share.compute, share.memory, share.memory_bytes) if share else 2**63
