"""Which types of a large catalog no fleet needs, because another type is at least as good in every way.

A type dominates another if it has no limit of its own and, in every zone of the other, is offered

- with the same taints, and with labels that no rule of a pod, a DaemonSet or a volume can tell from the other's,
- with at least as much of everything that a pod asks for,
- at a price that is no higher, and taking no more of any limit that types share.

Putting one node of it in place of each node of the other then leaves every plan valid: the nodes are as many, in the
same domains, and run the same DaemonSet pods. So the cheapest fleet, and every bound on it, stays as it was, also
among fleets of a few pools. Two small nodes are never replaced by a large one, which anti-affinity may forbid.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from podfit.encoding.arrays import UNLIMITED, Bools, Ints, split_by
from podfit.encoding.dra.layouts import layouts_of
from podfit.encoding.model import Node, Snapshot, Template, distinct_templates
from podfit.encoding.node_labels import BETA_FORMS
from podfit.encoding.nodes import NodeTable
from podfit.encoding.offerings import Offerings
from podfit.encoding.resources import LARGEST
from podfit.encoding.rules.declared_features import has_features
from podfit.encoding.spec import CPU, GPU, HOSTNAME, MEMORY, PODS, REGION, ZONE, NodeTerm, selector_of
from podfit.encoding.storage import Claim

_PLACE_KEYS = (ZONE, REGION, BETA_FORMS[ZONE], BETA_FORMS[REGION])


def undominated(snapshot: Snapshot, offerings: Offerings) -> Bools:
    """(offerings,): those to keep. A type is kept in all of its zones or in none, and of equal types the first."""
    if not len(offerings) or any(profile.plugins for profile in snapshot.profiles):
        # A user's own plugin may read anything of a node.
        return np.ones(len(offerings), bool)
    templates = _templates(snapshot)
    nodes = [offering.node for offering in offerings]
    shared = [-limit.weights for limit in offerings.shared]
    merits = np.column_stack([-offerings.price, _room(snapshot, templates, nodes), *shared])
    types, first, type_of = np.unique(offerings.type_of, return_index=True, return_inverse=True)
    classes = _classes(snapshot, templates, nodes)
    shared_only = Offerings(list(offerings), np.full_like(offerings.most, UNLIMITED), offerings.scale, offerings.shared)
    is_limited = (offerings.most < shared_only.most)[types]
    dominated_by = np.tile(~is_limited, (len(types), 1))
    for members in split_by(classes, int(classes.max()) + 1):
        as_good = np.ones((len(members), len(members)), bool)
        for merit in merits[members].T:
            as_good &= merit[None, :] >= merit[:, None]
        covered_by = np.zeros((len(members), len(types)), bool)
        covered_by[:, type_of[members]] = as_good
        for number, covering in zip(type_of[members].tolist(), covered_by, strict=True):
            dominated_by[number] &= covering
    # The best types come first. Whatever the order, a type is dropped only for one that is kept.
    kept = np.zeros(len(types), bool)
    for number in np.lexsort([first, is_limited, *-merits[first].T[::-1]]).tolist():
        kept[number] = not (dominated_by[number] & kept).any()
    return kept[type_of]


def _templates(snapshot: Snapshot) -> list[Template]:
    """The templates of every pod that may come to a new node, or whose rules keep others from one."""
    templates = distinct_templates((*snapshot.pods, *snapshot.foreseen))
    return [*templates, *(each.replacement for each in templates if each.replacement), *snapshot.daemon_sets]


def _room(snapshot: Snapshot, templates: Sequence[Template], nodes: Sequence[Node]) -> Ints:
    """(nodes, resources): the amounts that some pod needs, attach limits among them."""
    names = {CPU, MEMORY, PODS}
    for spec in {template.spec for template in templates}:
        names.update(name for name, _ in spec.requests)
        if spec.gpu_share:
            names.add(GPU)
    names.update(name for gang in snapshot.gangs.values() for name, _ in gang.min_resources)
    columns = [[min(node.allocatable.get(name, 0), LARGEST) for node in nodes] for name in sorted(names)]
    for driver in sorted({claim.driver for claim in snapshot.claims.values()} - {""}):
        columns.append([dict(node.attach_limits).get(driver, LARGEST) for node in nodes])
    return np.array(columns, np.int64).T


def _classes(snapshot: Snapshot, templates: Sequence[Template], nodes: Sequence[Node]) -> Ints:
    """(nodes,): the same number for the nodes that differ in nothing but room, as far as any rule can tell."""
    table = NodeTable(nodes)
    columns = [table.taint_codes]
    columns += [table.domains(key) for key in set(_topology_keys(snapshot, templates))]
    requirements = {each for term in _node_terms(snapshot, templates) for each in term.expressions}
    columns += [table.labels.select((each,)).astype(np.int64) for each in requirements if each.key != HOSTNAME]
    if any(template.spec.gpu_share for template in templates):
        columns.append(np.array([node.gpu_memory for node in nodes], np.int64))
    if any(template.spec.uses_gpus for template in templates):
        setups = {setup: number for number, setup in enumerate({node.gpu_sharing for node in nodes})}
        columns.append(np.array([setups[node.gpu_sharing] for node in nodes], np.int64))
    for features in {template.spec.required_features for template in templates} - {()}:
        columns.append(np.array([has_features(node, features) for node in nodes], np.int64))
    if claims := {claim for template in templates for claim in template.spec.device_claims}:
        columns.append(layouts_of(table, snapshot.network_devices, claims)[1])
    classes = np.zeros(len(nodes), np.int64)
    for column in columns:
        if (column != column[0]).any():
            codes = np.unique(column, return_inverse=True)[1]
            classes = np.unique(classes * len(nodes) + codes, return_inverse=True)[1]
    return classes


def _topology_keys(snapshot: Snapshot, templates: Sequence[Template]) -> Iterator[str]:
    """The labels of which each value counts."""
    yield from _PLACE_KEYS
    for template in templates:
        spec = template.spec
        yield from (term.topology_key for term in (*spec.affinity, *spec.anti_affinity))
        yield from (constraint.topology_key for constraint in spec.spread)
        yield from (label for colocation in template.colocations for label in colocation.labels)
    for profile in snapshot.profiles:
        yield from (constraint.topology_key for constraint in profile.default_spread or ())
    for claim in snapshot.claims.values():
        yield from claim.topology_keys


def _node_terms(snapshot: Snapshot, templates: Sequence[Template]) -> Iterator[NodeTerm]:
    """Every term by which something selects or prefers nodes."""
    for spec in {template.spec for template in templates}:
        yield NodeTerm(selector_of(spec.node_selector))
        yield from (*(spec.required_nodes or ()), *spec.preferred_nodes)
    for profile in snapshot.profiles:
        yield from (*(profile.added_required_nodes or ()), *profile.added_preferred_nodes)
    yield from (term for each in templates for claim in each.spec.device_claims for term in claim.allocated_on or ())
    yield from _volume_terms(list(snapshot.claims.values()))


def _volume_terms(claims: Sequence[Claim]) -> Iterator[NodeTerm]:
    for claim in claims:
        yield from claim.node_affinity or ()
    for provisioning in {claim.provisioning for claim in claims if claim.provisioning}:
        yield from provisioning.allowed_topologies or ()
        yield from (term for volume in provisioning.volumes for term in volume.node_affinity or ())
        yield from (NodeTerm(capacity.nodes or ()) for capacity in provisioning.capacities or ())
