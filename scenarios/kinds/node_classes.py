"""Karpenter's node classes, as far as they decide what room a new node has and where it can be."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec
from msgspec import field
from msgspec.structs import replace

from podfit.encoding.errors import InputError
from podfit.encoding.model import Node
from podfit.encoding.spec import CPU, MEMORY, PODS, Taint
from podfit.scenarios.formats.decoding import Document, Unchecked, convert, decode, located, plain
from podfit.scenarios.formats.quantity import Quantity, amounts
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.kinds.nodes import TaintObject
from podfit.scenarios.kinds.user_data import USER_DATA, UserData, read_user_data
from podfit.scenarios.workloads.expansion import count_in

_DEFAULT_EVICTION_THRESHOLD = 100 * 2**20


class _Kubelet(Unchecked):
    max_pods: int | str | None = None
    """Like a reserved amount, it may be an expression."""
    pods_per_core: api.Count = 0
    kube_reserved: dict[str, Quantity] = {}
    system_reserved: dict[str, Quantity] = {}
    eviction_hard: dict[str, Quantity] = {}
    reserved_cpus: str = field(default="", name="reservedSystemCPUs")


class _NodeClassSpec(Unchecked):
    kubelet: _Kubelet = field(default_factory=_Kubelet)
    max_pods: api.Count | None = None
    """Where an AKSNodeClass has it."""


class _Bootstrap(Unchecked):
    ami_family: str = ""
    user_data: str = ""


class _WholeNodeClass(Unchecked):
    spec: _Bootstrap = field(default_factory=_Bootstrap)


class _Subnet(Unchecked):
    zone: str = ""


class _NodeClassStatus(Unchecked):
    subnets: tuple[_Subnet, ...] = ()


class NodeClassObject(Unchecked):
    spec: _NodeClassSpec = field(default_factory=_NodeClassSpec)
    status: _NodeClassStatus = field(default_factory=_NodeClassStatus)


class NodeClass(NamedTuple):
    """By default, one that sets nothing."""

    zones: tuple[str, ...] = ()
    """Those in which it has a subnet; none if that is not known."""
    max_pods: int | None = None
    pods_per_core: int = 0
    kube_reserved: Mapping[str, int] = {}
    system_reserved: Mapping[str, int] = {}
    eviction_bytes: int = _DEFAULT_EVICTION_THRESHOLD
    eviction_share: float = 0.0
    """Of the memory, where the threshold is a percentage."""
    name: str = ""
    labels: Mapping[str, str] = {}
    taints: tuple[Taint, ...] = ()
    unread: tuple[str, ...] = ()
    """The settings of the kubelet that it makes in a script or by an expression. Only its nodes show the result."""

    def applied_to(self, node: Node, capacity: Mapping[str, int]) -> Node:
        """The node with no more room than its kubelet would leave. As given, it has the cloud's default reserves."""
        room = dict(node.allocatable)
        threshold = max(self.eviction_bytes, int(self.eviction_share * capacity.get(MEMORY, 0)))
        for name, evicting, by_default in ((CPU, 0, 0), (MEMORY, threshold, _DEFAULT_EVICTION_THRESHOLD)):
            if name in room:
                left = room[name] + by_default
                if name in self.kube_reserved:
                    left = capacity[name] - self.kube_reserved[name]
                room[name] = max(min(room[name], left - self.system_reserved.get(name, 0) - evicting), 0)
        for most in (self.max_pods, self.pods_per_core * (capacity[CPU] // 1000) or None):
            if most is not None:
                room[PODS] = min(room.get(PODS, most), most)
        return node if room == node.allocatable else replace(node, allocatable=room)


def user_data_note(node_class: msgspec.Raw) -> dict[str, str]:
    """The annotation that stands for its `userData` in a snapshot; empty if that sets nothing."""
    found = _user_data(decode(node_class, _WholeNodeClass, trusted=True))
    return {} if found == UserData() else {USER_DATA: msgspec.json.encode(found).decode()}


def _user_data(given: _WholeNodeClass) -> UserData:
    return read_user_data(given.spec.user_data, is_custom=given.spec.ami_family == "Custom")


def read_node_class(manifest: Manifest) -> NodeClass:
    given = manifest.read(NodeClassObject)
    with located(manifest.place):
        saved = manifest.metadata.annotations.get(USER_DATA)
        user_data = convert(plain(saved), UserData) if saved else _user_data(manifest.read(_WholeNodeClass))
        own = msgspec.to_builtins(given.spec.kubelet)
        path = "spec.kubelet" if user_data.kubelet.keys() <= own.keys() else "spec.userData or spec.kubelet"
        kubelet = convert(_merged(user_data.kubelet, own), _Kubelet, path)
        threshold = str(kubelet.eviction_hard.get("memory.available", _DEFAULT_EVICTION_THRESHOLD))
        is_share = threshold.endswith("%")
        return NodeClass(
            tuple(sorted({each.zone for each in given.status.subnets} - {""})),
            given.spec.max_pods if kubelet.max_pods is None else count_in(str(kubelet.max_pods)),
            kubelet.pods_per_core,
            _reserved(kubelet.kube_reserved, f"{path}.kubeReserved"),
            _reserved(kubelet.system_reserved, f"{path}.systemReserved"),
            0 if is_share else amounts({MEMORY: threshold}, f"{path}.evictionHard")[MEMORY],
            _share(threshold, f"{path}.evictionHard") if is_share else 0.0,
            manifest.name,
            user_data.labels,
            tuple(map(_taint, user_data.taints)),
            (*user_data.unread_settings, *_unread(kubelet)),
        )


def _merged(of_user_data: Document, own: Document) -> Document:
    """The node class's own settings win, resource by resource."""
    merged = dict(of_user_data)
    for key, value in own.items():
        earlier = merged.get(key)
        merged[key] = earlier | value if isinstance(earlier, dict) and isinstance(value, dict) else value
    return merged


def _unread(kubelet: _Kubelet) -> Iterator[str]:
    if kubelet.max_pods is not None and count_in(str(kubelet.max_pods)) is None:
        yield "maxPods"
    for name, given in (("kubeReserved", kubelet.kube_reserved), ("systemReserved", kubelet.system_reserved)):
        if any(_is_expression(given[each]) for each in (CPU, MEMORY) if each in given):
            yield name
    if kubelet.reserved_cpus:
        yield "reservedSystemCPUs"


def _is_expression(amount: Quantity) -> bool:
    return re.search(r"[_(*/+]|vcpus", str(amount)) is not None


def _taint(text: str) -> Taint:
    rest, _, effect = text.rpartition(":")
    key, _, value = rest.partition("=")
    given = convert({"key": key, "value": value, "effect": effect}, TaintObject, "spec.userData: a taint")
    return Taint(given.key, given.value, given.effect)


def _reserved(given: Mapping[str, Quantity], path: str) -> dict[str, int]:
    stated = (name for name in (CPU, MEMORY) if name in given and not _is_expression(given[name]))
    return amounts({name: given[name] for name in stated}, path)


def _share(percentage: str, path: str) -> float:
    number = percentage.removesuffix("%")
    if not number.replace(".", "", 1).isdecimal():
        raise InputError(f"{path}: {percentage!r} is not a percentage")
    return min(float(number), 100) / 100
