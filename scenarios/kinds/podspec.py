"""From the API's placement rules to the model's."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from podfit.encoding.errors import InputError
from podfit.encoding.spec import (
    HostPort,
    Labels,
    NodeTerm,
    PodTerm,
    Requirement,
    Selector,
    SpreadConstraint,
    Toleration,
    selector_of,
)
from podfit.encoding.versions import HOST_NETWORK_IN_USER_NAMESPACE, RESTART_ALL_CONTAINERS
from podfit.scenarios.formats.interning import interned
from podfit.scenarios.kinds import api

UNKNOWN_FIELDS = "podfit/unknown-fields"
"""An annotation that names the fields of a live pod's spec which Kubernetes 1.37 does not have."""
BIND_MOUNTS = "podfit/bind-mount-options"
"""An annotation on an object whose containers have `bindMountOptions`."""
_HAS_BIND_MOUNTS = re.compile(rb'"bindMountOptions"\s*:\s*\[\s*"').search
_NUMERIC_OPERATORS = ("Gt", "Lt")
_KNOWN_FIELDS = frozenset((*api.PodSpec.__struct_encode_fields__, *api.UNREAD_POD_FIELDS))
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw] | None).decode


def pairs(mapping: Mapping[str, str]) -> Labels:
    return tuple(sorted(map(interned, mapping.items())))


def _requirements(requirements: Iterable[api.LabelRequirement | api.NodeRequirement]) -> Selector:
    result = []
    for each in requirements:
        wanted = {"In": "some", "NotIn": "some", "Gt": "one", "Lt": "one"}.get(each.operator, "no")
        if bool(each.values) == (wanted == "no") or (wanted == "one" and len(each.values) > 1):
            raise InputError(f"matchExpressions: operator {each.operator} on {each.key!r} takes {wanted} values")
        result.append(Requirement(each.key, each.operator, each.values))
    return tuple(result)


def selector(given: api.LabelSelector | None) -> Selector | None:
    return None if given is None else selector_of(pairs(given.match_labels)) + _requirements(given.match_expressions)


def node_term(term: api.NodeSelectorTerm, weight: int = 0) -> NodeTerm:
    return NodeTerm(_requirements(term.match_expressions), _requirements(term.match_fields), weight)


def required_nodes(affinity: api.NodeAffinity | None) -> tuple[NodeTerm, ...] | None:
    if affinity is None or affinity.required is None:
        return None
    return tuple(map(node_term, affinity.required.node_selector_terms))


def preferred_nodes(affinity: api.NodeAffinity | None) -> tuple[NodeTerm, ...]:
    return tuple(node_term(each.preference, each.weight) for each in affinity.preferred) if affinity else ()


def pod_terms(affinity: api.PodAffinity | None) -> tuple[PodTerm, ...]:
    if affinity is None:
        return ()
    weighted = [(term, 0) for term in affinity.required]
    weighted += [(each.pod_affinity_term, each.weight) for each in affinity.preferred]
    return tuple(
        PodTerm(
            selector(term.label_selector),
            term.topology_key,
            term.namespaces,
            selector(term.namespace_selector),
            term.match_label_keys,
            term.mismatch_label_keys,
            weight,
        )
        for term, weight in weighted
    )


def spread(constraints: Sequence[api.SpreadConstraint]) -> tuple[SpreadConstraint, ...]:
    return tuple(
        SpreadConstraint(
            selector(each.label_selector),
            each.topology_key,
            each.max_skew,
            hard=each.when_unsatisfiable == "DoNotSchedule",
            min_domains=each.min_domains,
            honor_node_affinity=each.node_affinity_policy == "Honor",
            honor_taints=each.node_taints_policy == "Honor",
            match_label_keys=each.match_label_keys,
        )
        for each in constraints
    )


def tolerations(given: Iterable[api.Toleration]) -> tuple[Toleration, ...]:
    """All but the `numeric_tolerations`."""
    return tuple(
        Toleration(
            each.key,
            "Exists" if each.operator == "Exists" else "Equal",
            each.value,
            each.effect,
            each.toleration_seconds,
        )
        for each in given
        if each.operator not in _NUMERIC_OPERATORS
    )


def numeric_tolerations(given: Iterable[api.Toleration]) -> list[str]:
    """As text, those with an operator that came after Kubernetes 1.34 and is not modelled."""
    return [f"{each.key} {each.operator} {each.value}" for each in given if each.operator in _NUMERIC_OPERATORS]


def host_ports(spec: api.PodSpec) -> tuple[HostPort, ...]:
    """Those of containers and sidecars. Under `hostNetwork` each container port is a host port."""
    sidecars = [each for each in spec.init_containers if each.restart_policy == "Always"]
    return tuple(
        HostPort(number, port.protocol or "TCP", port.host_ip or "0.0.0.0")
        for container in (*sidecars, *spec.containers)
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0))
    )


def required_features(spec: api.PodSpec) -> tuple[str, ...]:
    """What a node has to declare, from Kubernetes 1.36, to be given the pod."""
    features = []
    rules = (rule for container in spec.init_containers + spec.containers for rule in container.restart_policy_rules)
    if any(rule.action == "RestartAllContainers" for rule in rules):
        features.append(RESTART_ALL_CONTAINERS)
    if spec.host_network and spec.host_users is False:
        features.append(HOST_NETWORK_IN_USER_NAMESPACE)
    return tuple(features)


def unknown_fields(spec: bytes | msgspec.Raw) -> dict[str, str]:
    """The annotation `UNKNOWN_FIELDS` for a pod's spec in JSON; empty if all its fields are known."""
    unknown = (_decode_fields(spec) or {}).keys() - _KNOWN_FIELDS
    return {UNKNOWN_FIELDS: ",".join(sorted(unknown))} if unknown else {}


def bind_mount_note(data: bytes | msgspec.Raw) -> dict[str, str]:
    """The annotation `BIND_MOUNTS` for an object or a spec in JSON; empty if no mount has such options."""
    return {BIND_MOUNTS: "true"} if _HAS_BIND_MOUNTS(data) else {}


def unknown_keys(spec: api.PodSpec, annotations: Mapping[str, str]) -> list[str]:
    """The fields of a pod that podfit does not know, whether a manifest has them or the API server has stored them."""
    keys = {*spec.unknown_keys, *annotations.get(UNKNOWN_FIELDS, "").split(",")}
    keys.update(key for container in spec.init_containers + spec.containers for key in container.unknown_keys)
    return sorted(keys - {""})
