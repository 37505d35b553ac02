"""Pods with no owner, as the objects that Karmada propagates."""

from __future__ import annotations

import msgspec

from podfit.scenarios.formats.objects import ObjectReader
from podfit.scenarios.inventory import Draft, Identity, Inventory, Manifest
from podfit.scenarios.kinds import api


def pod_manifest(key: str, draft: Draft) -> Manifest:
    """The pod called `namespace/name`, with no node and no status."""
    namespace, _, name = key.partition("/")
    metadata = api.Metadata(name, namespace=namespace, labels=dict(draft.labels), annotations=dict(draft.annotations))
    document = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": draft.spec}
    return Manifest(Identity("", "Pod", namespace, name), metadata, msgspec.json.encode(document), draft.place)


def read_pod_manifest(manifest: Manifest) -> Inventory:
    """What a member cluster is given for a `pod_manifest`."""
    inventory = Inventory()
    ObjectReader(inventory, manifest.namespace).read(manifest.json, manifest.source)
    return inventory
