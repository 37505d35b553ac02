"""What binding pods does to a cluster."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from itertools import count

from msgspec.structs import replace

from podfit.encoding.arrays import Ints, distinct_objects
from podfit.encoding.bindings import Bindings, device_numbers
from podfit.encoding.dra.devices import HeldDevices
from podfit.encoding.model import DisruptionBudget, Node, Snapshot, Template
from podfit.encoding.nodes import NodeTable, only_node
from podfit.encoding.pod_index import PodIndex
from podfit.encoding.spec import HOSTNAME, NodeTerm, selector_of
from podfit.encoding.storage import Claim, Volume
from podfit.encoding.volume_supply import VolumeSupply


def with_pods_bound(snapshot: Snapshot, pods: Ints, bindings: Bindings) -> Snapshot:
    """The snapshot once the pending pods at those indices run where `bindings` has them. Every pod keeps its index.

    One that `awaits_deletion` has its room kept, but is not ready.
    """
    every = list(snapshot.pods)
    turns = count(1 + max([pod.held_devices.turn for pod in every if pod.held_devices], default=0))
    for pod, node, devices in zip(pods.tolist(), bindings.node.tolist(), bindings.devices.tolist(), strict=True):
        every[pod] = replace(
            every[pod],
            node=snapshot.nodes[node].name,
            phase="Running",
            target="",
            devices=tuple(device_numbers(devices)),
            unready=every[pod].awaits_deletion,
        )
        if every[pod].template.spec.device_claims:
            every[pod] = replace(every[pod], held_devices=HeldDevices(every[pod].node, turn=next(turns)))
    bound = distinct_objects(every[pod].template for pod in pods.tolist())
    claims = snapshot.claims
    if claims:
        steps = zip(pods.tolist(), bindings.node.tolist(), strict=True)
        users = first_users((every[pod].template, snapshot.nodes[node]) for pod, node in steps)
        claims = {**claims, **bind_claims(claims, users)}
    budgets = _with_current_status(snapshot.budgets, bound)
    return dataclasses.replace(snapshot, pods=tuple(every), claims=claims, budgets=budgets)


def first_users(pods: Iterable[tuple[Template, Node]]) -> dict[str, Node]:
    """For each claim of the pods, which come with their nodes, the node of the first that uses it."""
    first: dict[str, Node] = {}
    for template, node in pods:
        for name in template.claims:
            first.setdefault(name, node)
    return first


def bind_claims(claims: Mapping[str, Claim], first_nodes: Mapping[str, Node]) -> dict[str, Claim]:
    """The claims that change once a pod has run with each on its node in `first_nodes`, in that order.

    Each has the smallest volume that its node reaches or else a new one, which stays in that zone or on that node.
    """
    waiting = {name: node for name, node in first_nodes.items() if name in claims and claims[name].awaits_pod}
    if not waiting:
        return {}
    nodes = NodeTable(list({node.name: node for node in waiting.values()}.values()))
    supply = VolumeSupply(claims.values(), nodes)
    bound = {}
    for name, node in waiting.items():
        claim = claims[name]
        wanted = claim.provisioning
        row = nodes.index[node.name]
        if wanted and (volume := supply.take_volume(wanted, row)):
            bound[name] = replace(bound_to(claim, volume), consumed=((volume.name, 1),))
        elif wanted and (capacity := supply.take_space(wanted, row)):
            bound[name] = replace(_made_for(claim, node), consumed=((capacity.name, wanted.size),))
        else:
            bound[name] = _made_for(claim, node)
    return bound


def bound_to(claim: Claim, volume: Volume) -> Claim:
    """The claim once it has a volume that exists."""
    return Claim(
        claim.name,
        volume=volume.handle,
        driver=volume.driver,
        node_affinity=volume.node_affinity,
        zones=volume.zones,
        single_pod=claim.single_pod,
        single_node=volume.single_node,
        local=volume.local,
    )


def _made_for(claim: Claim, node: Node) -> Claim:
    """The claim once it has a new volume that the node reaches."""
    local = HOSTNAME in claim.topology_keys
    same_values = selector_of(tuple((key, node.labels[key]) for key in claim.topology_keys if key in node.labels))
    terms = claim.provisioning.allowed_topologies if claim.provisioning else None
    if local:
        terms = only_node(node.name)
    elif same_values:
        terms = (NodeTerm(same_values),)
    return replace(
        claim,
        volume=claim.volume or claim.name,
        node_affinity=terms,
        local=local,
        provisioning=None,
        topology_keys=(),
        waits_for_scheduler=False,
    )


def _with_current_status(
    budgets: Iterable[DisruptionBudget], bound: Collection[Template]
) -> tuple[DisruptionBudget, ...]:
    """The status of a budget is dropped if it selects one of the newly bound pods, which it has not counted."""
    index = PodIndex((template.namespace, template.labels) for template in bound)
    return tuple(
        replace(budget, status=None) if budget.status and index.select([budget.namespace], budget.selector) else budget
        for budget in budgets
    )
