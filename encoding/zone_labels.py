"""The labels that a node gets from its zone, as the nodes of a cluster show them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

from podfit.encoding import node_labels
from podfit.encoding.like_nodes import LikeNodes
from podfit.encoding.node_labels import BETA_FORMS
from podfit.encoding.spec import REGION, ZONE


class ZoneLabels:
    """`required_keys` are the labels that the cluster's pods and volumes ask for."""

    def __init__(self, machines: LikeNodes, required_keys: set[str]) -> None:
        self._machines = machines
        self._required_keys = required_keys
        self._by_zone = machines.grouped(ZONE)

    def added_to(self, stated: Mapping[str, str], zone: str) -> dict[str, str]:
        """A node's labels with those of that zone, which may be empty, and of its region."""
        labels = dict(stated)
        neighbours = self._by_zone.get(zone, LikeNodes(()))
        if zone:
            labels[ZONE] = zone
            for key, is_zone_name in self.keys.items():
                if value := zone if is_zone_name else self._zone_labels[zone].get(key):
                    labels.setdefault(key, value)
        if region := neighbours.value(REGION) or node_labels.region_of_zone(zone) or self._machines.value(REGION):
            labels.setdefault(REGION, region)
        return labels

    def zone_with_id(self, zone_id: str) -> str:
        """The name that this cluster has for an AWS zone such as `use1-az1`; empty if no node tells."""
        zones = self._zone_labels.items()
        return next((zone for zone, labels in zones if labels.get(node_labels.AWS_ZONE_ID) == zone_id), "")

    @cached_property
    def _zone_labels(self) -> defaultdict[str, dict[str, str]]:
        """For each zone, the labels about zones on which its nodes agree. Not every node need have them."""
        keys = [key for key in self._machines.keys if _is_about_zones(key)]
        by_zone: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for zone, like in self._by_zone.items():
            for key in keys:
                values = {node.labels[key] for node in like.nodes if key in node.labels}
                if len(values) == 1:
                    by_zone[zone][key] = values.pop()
        return by_zone

    @cached_property
    def keys(self) -> dict[str, bool]:
        """The labels that follow from a node's zone, and whether each has the zone's own name as its value."""
        keys = dict.fromkeys(self._required_keys.intersection(node_labels.DRIVER_ZONE_KEYS), True)
        for zone, labels in self._zone_labels.items():
            for key, value in labels.items():
                keys[key] = keys.get(key, True) and value == zone
        return dict(sorted(keys.items()))


def _is_about_zones(key: str) -> bool:
    return key not in (*BETA_FORMS, *BETA_FORMS.values()) and key.lower().endswith(
        ("zone", "zone-id", "/region", "-region")
    )
