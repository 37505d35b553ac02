"""What is read first of any object: its kind, its name, and whether it counts at all."""

from __future__ import annotations

import msgspec
from msgspec import Raw

from podfit.encoding.errors import InputError
from podfit.scenarios.inventory import Inventory
from podfit.scenarios.kinds import api
from podfit.scenarios.workloads.hooks import is_left_out_of_release

ABSENT = Raw(b"null")


class RawMetadata(msgspec.Struct, rename="camel", gc=False, forbid_unknown_fields=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: Raw = ABSENT
    annotations: Raw = ABSENT
    owner_references: Raw = ABSENT
    deletion_timestamp: str | None = None
    creation_timestamp: str | None = None
    deletion_grace_period_seconds: Raw = ABSENT
    finalizers: Raw = ABSENT
    generation: int | None = None
    managed_fields: Raw = ABSENT
    resource_version: Raw = ABSENT
    self_link: Raw = ABSENT


class Head(msgspec.Struct, rename="camel", gc=False, forbid_unknown_fields=True):
    """A well-formed object, with its bulk left undecoded."""

    metadata: RawMetadata
    api_version: str = ""
    kind: str = ""
    spec: Raw = ABSENT
    status: Raw = ABSENT


decode_head = msgspec.json.Decoder(Head).decode


def is_unused_hook(inventory: Inventory, annotations: dict[str, str]) -> bool:
    """Whether it is a hook that no release runs. The inventory then gets a warning."""
    if not is_left_out_of_release(annotations):
        return False
    inventory.warnings.append("Hooks for tests, deletion, rollback or failure are not counted.")
    return True


def name_of(inventory: Inventory, metadata: api.Metadata | RawMetadata) -> str:
    """An object with only a `generateName` takes the inventory's next number."""
    if metadata.name:
        if "/" in metadata.name:
            raise InputError(f"metadata.name: {metadata.name!r} is not a name")
        return metadata.name
    if not metadata.generate_name:
        raise InputError("metadata.name: missing")
    inventory.generated += 1
    return f"{metadata.generate_name}{inventory.generated:05}"
